use usher_testkit::wait::until_async;

use super::*;

#[tokio::test]
async fn a_request_is_in_flight_until_its_streamed_response_ends() {
    let mut rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(POST, "order").await;
    rig.route(&[]).await;
    assert!(rig.is_busy().await);
    server.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n").await;
    client.read_to("first").await;
    assert!(rig.is_busy().await);
    server.write("4\r\nlast\r\n0\r\n\r\n").await;
    client.read_to("last\r\n0\r\n\r\n").await;
    rig.drained().await;
    assert_eq!(server.closed().await, "");
}

#[tokio::test]
async fn a_request_that_was_answered_early_is_in_flight_until_its_body_is_sent() {
    let mut rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(&POST.replace("order", "or"), "\r\n\r\nor").await;
    server.write(OK).await;
    client.read_to("done").await;
    rig.route(&[]).await;
    assert!(rig.is_busy().await);
    client.write("der").await;
    server.read_to("der").await;
    rig.drained().await;
}

#[tokio::test]
async fn idle_connections_are_closed_by_the_time_an_endpoint_is_withdrawn() {
    let mut rig = Rig::start().await;
    let (_slow_client, _slow_server, _) = rig.begin(POST, "order").await;
    let (_client, idle) = rig.exchange().await;
    rig.route(&[]).await;
    assert!(rig.is_busy().await);
    // A blocking read: the proxy shares this thread, so it cannot close anything later.
    let mut idle = idle.0.into_std().unwrap();
    idle.set_nonblocking(false).unwrap();
    idle.set_read_timeout(Some(usher_testkit::wait::BOUND)).unwrap();
    assert_eq!(std::io::Read::read(&mut idle, &mut [0]).unwrap(), 0);
}

#[tokio::test]
async fn a_request_from_before_a_cancelled_drain_holds_the_next_one() {
    let mut rig = Rig::start().await;
    let (client, mut server, _) = rig.begin(POST, "order").await;
    for routes in [&[][..], &[rig.back()], &[]] {
        rig.route(routes).await;
    }
    assert!(rig.is_busy().await);
    server.write(OK).await;
    rig.drained().await;
    drop(client);
}

#[tokio::test]
async fn a_request_whose_client_has_left_is_in_flight_until_the_endpoint_answers() {
    let mut rig = Rig::start().await;
    let (client, mut server, _) = rig.begin(POST, "order").await;
    rig.route(&[]).await;
    client.hang_up().await;
    rig.catch_up().await;
    assert!(rig.is_busy().await);
    server.write(OK).await;
    rig.drained().await;
    assert_eq!(rig.traffic().await, Traffic::Idle);
}

#[tokio::test]
async fn an_upgraded_connection_carries_both_ways_and_is_in_flight_until_it_closes() {
    let mut rig = Rig::start().await;
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let request = format!("GET /chat HTTP/1.1\r\nHost: shop\r\n{upgrade}");
    let (mut client, mut server, seen) = rig.begin(&request, "\r\n\r\n").await;
    assert!(seen.contains("connection: upgrade\r\n") && seen.contains("upgrade: websocket\r\n"));
    server.write(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}hello")).await;
    assert!(client.read_to("hello").await.contains("upgrade: websocket\r\n"));
    rig.route(&[]).await;
    client.write("ping").await;
    server.read_to("ping").await;
    assert!(rig.is_busy().await);
    drop(client);
    server.closed().await;
    drop(server);
    rig.drained().await;
}

#[tokio::test]
async fn a_proxy_that_stops_takes_no_more_connections_and_finishes_its_requests() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(POST, "order").await;
    let (mut idle, _) = rig.exchange().await;
    rig.stop.cancel();
    idle.closed().await;
    until_async("it stops listening", async || TcpStream::connect(rig.front).await.is_err()).await;
    assert!(!rig.served.is_finished());
    server.write(OK).await;
    assert!(client.closed().await.ends_with("done"));
    within("the proxy ends", rig.served).await.unwrap();
}
