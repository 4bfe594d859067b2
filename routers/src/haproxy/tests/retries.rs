//! Requests that wait to retry a connection, which no counter of HAProxy's shows.

use super::*;

/// A router with a server that refuses connections, and a client whose request keeps retrying it.
async fn retrying(with: With) -> (Real, Haproxy, SocketAddr, Connection) {
    let (real, server) = (with_backend("balance roundrobin\nretries 1000"), address());
    let mut router = router(&real, with);
    router.apply(&targets(&[server], &[])).await.unwrap();
    let mut client = Connection::open(real.address()).unwrap();
    client.send("GET", "/", "").unwrap();
    wait::until("it waits to retry", || real.command("show sess").contains(" scb=[3,"));
    (real, router, server, client)
}

#[tokio::test]
async fn a_server_is_deleted_only_once_no_request_will_retry_it() {
    let (real, mut router, server, client) = retrying(PLAIN).await;
    let is_there = || real.command("show servers state web").contains("usher-");
    router.apply(&Targets::default()).await.unwrap();
    router.release().await.unwrap();
    assert!(is_there(), "the next retry would crash HAProxy");

    Origin::at(server).await.receive(client).await.finish().await;
    wait::until_async("the server is deleted", async || {
        router.apply(&Targets::default()).await.unwrap();
        !is_there()
    })
    .await;
}

#[tokio::test]
async fn a_request_that_will_retry_holds_the_drain_also_from_an_old_worker() {
    for reloads in [false, true] {
        let (real, mut router, server, client) = retrying(MASTER).await;
        if reloads {
            router.apply(&Targets::default()).await.unwrap();
            real.reload();
        }
        router.apply(&targets(&[], &[server])).await.unwrap();
        assert_eq!(traffic(&mut router, server).await, Traffic::Busy);
        Origin::at(server).await.receive(client).await.finish().await;
        settled(&mut router, server).await;
    }
}
