//! Counts and weights.

use super::*;
use crate::fixtures::{Parrot, answers, counted, weighted};

/// Waits until the readings add up to these requests and errors, and then to no more.
async fn expect(counter: &mut dyn Counter, at: SocketAddr, wanted: (u64, u64)) {
    let mut sum = (0, 0);
    wait::ok_async(&format!("the counts are {wanted:?}"), async || {
        let counts = counted(counter).await.into_iter().filter(|count| count.0 == at);
        sum = counts.fold(sum, |sum, (_, requests, errors)| (sum.0 + requests, sum.1 + errors));
        if sum == wanted { Ok(()) } else { Err(sum) }
    })
    .await;
    assert_eq!(counted(counter).await, []);
}

fn weight(real: &Real, server: SocketAddr) -> u32 {
    let answer = real.command(&format!("get weight web/{}", server_name(server)));
    answer.split(' ').next().unwrap().parse().expect(&answer)
}

#[tokio::test]
async fn each_way_to_fail_counts_once() {
    let real = Real::start();
    let mut router = router(&real, PLAIN);
    let mut counter = router.counter().unwrap();
    assert!(counter.read().await.unwrap().idle);
    let cut = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut";
    for (server, errors) in [
        (Some(Parrot::with_status(200).await), 0),
        (Some(Parrot::with_status(404).await), 0),
        (Some(Parrot::with_status(500).await), 3),
        (Some(Parrot::saying(String::new()).await), 3),
        (Some(Parrot::saying(cut.into()).await), 3),
        (Some(Parrot::saying("no answer\r\n\r\n".into()).await), 3),
        (None, 3),
    ] {
        let at = server.as_ref().map_or_else(address, |server| server.address);
        router.apply(&targets(&[at], &[])).await.unwrap();
        answers(real.address(), 3, 200).await;
        expect(&mut *counter, at, (3, errors)).await;
    }
    router.release().await.unwrap();
    assert!(!counter.read().await.unwrap().idle, "the backend remembers deleted servers' requests");
}

#[tokio::test]
async fn a_failed_connection_counts_though_a_retry_hid_it_also_in_mode_tcp() {
    for defaults in ["", "mode tcp"] {
        let backend = "balance roundrobin\nretries 1\noption redispatch 1".into();
        let real = Real::start_with(&HaproxyOptions { defaults, backend, ..Default::default() });
        let (good, dead) = (Parrot::with_status(200).await, address());
        let mut router = router(&real, PLAIN);
        let [mut of_good, mut of_dead] = [(); 2].map(|()| router.counter().unwrap());
        router.apply(&targets(&[good.address, dead], &[])).await.unwrap();
        assert_eq!((counted(&mut *of_good).await, counted(&mut *of_dead).await), (vec![], vec![]));

        assert_eq!(answers(real.address(), 6, 200).await, 6);
        expect(&mut *of_good, good.address, (6, 0)).await;
        let counts = counted(&mut *of_dead).await;
        let (_, requests, errors) = counts.into_iter().find(|count| count.0 == dead).unwrap();
        assert!(requests == errors && (3..=6).contains(&errors), "{errors} of {requests}");
    }
}

#[tokio::test]
async fn counters_that_start_again_count_nothing_twice() {
    let (real, server) = (Real::start(), Parrot::with_status(500).await);
    let mut router = router(&real, With { file: true, ..MASTER });
    let (mut counter, wanted) = (router.counter().unwrap(), targets(&[server.address], &[]));
    router.apply(&wanted).await.unwrap();
    counted(&mut *counter).await;
    let mut send = async |count: usize| {
        answers(real.address(), count, 500).await;
        expect(&mut *counter, server.address, (count as u64, count as u64)).await;
    };
    send(5).await;
    wait::until_async("the server is deleted", async || {
        router.release().await.unwrap();
        !real.command("show servers state web").contains("usher-")
    })
    .await;
    router.apply(&wanted).await.unwrap();
    send(2).await;
    real.reload();
    send(0).await;
    send(3).await;
}

#[tokio::test]
async fn a_canary_has_its_share_at_once_and_after_drift_and_a_reload() {
    for with in [PLAIN, With { file: true, options: Some("weight 5"), ..MASTER }] {
        let real = Real::start();
        let (canary, old) = (Parrot::with_status(201).await, Parrot::with_status(200).await);
        let mut router = router(&real, with);
        let wanted = weighted(canary.address, 111, &[old.address]);
        let has_share = async || {
            assert_eq!([canary.address, old.address].map(|at| weight(&real, at)), [28, 252]);
            let got = answers(real.address(), 100, 201).await;
            assert!((8..=12).contains(&got), "{got}");
        };
        router.apply(&targets(&[old.address], &[])).await.unwrap();
        router.apply(&wanted).await.unwrap();
        has_share().await;

        real.command(&format!("set server {} weight 3", router.servers.name(old.address)));
        router.apply(&wanted).await.unwrap();
        has_share().await;

        real.reload();
        if !with.file {
            router.apply(&wanted).await.unwrap();
        }
        has_share().await;
    }
}

#[tokio::test]
async fn the_users_weights_come_back_even_after_a_reload_and_under_a_new_router() {
    for (defaults, options, own) in
        [("", None, 1), ("", Some("weight 5"), 5), ("default-server weight 20", None, 20)]
    {
        let real = Real::start_with(&HaproxyOptions { defaults, ..Default::default() });
        let (with, [canary, old]) =
            (With { file: true, options, ..MASTER }, [address(), address()]);
        let (mut first, plain) = (router(&real, with), targets(&[canary, old], &[]));
        first.apply(&plain).await.unwrap();
        let file = fs::read_to_string(real.server_file()).unwrap();
        first.apply(&weighted(canary, 250, &[old])).await.unwrap();
        real.reload();

        let mut second = router(&real, with);
        second.apply(&plain).await.unwrap();
        assert_eq!([canary, old].map(|at| weight(&real, at)), [own; 2]);
        assert_eq!(fs::read_to_string(real.server_file()).unwrap(), file);

        real.command(&format!("set server {} weight 7", second.servers.name(old)));
        second.apply(&plain).await.unwrap();
        router(&real, with).apply(&plain).await.unwrap();
        assert_eq!(weight(&real, old), 7, "the weights are the user's again");
    }
}

#[tokio::test]
async fn an_algorithm_that_has_become_static_is_a_fault_that_holds_up_no_withdrawal() {
    let (real, [canary, old, gone]) = (Real::start(), [address(), address(), address()]);
    let mut router = router(&real, With { file: true, ..MASTER });
    router.apply(&targets(&[canary, old, gone], &[])).await.unwrap();
    let file = fs::read_to_string(real.server_file()).unwrap();
    fs::write(real.server_file(), file.replace("roundrobin", "static-rr")).unwrap();
    real.reload();
    assert!(fault(&mut router, &weighted(canary, 250, &[old])).await.contains("is static"));
    assert!(!real.serving().contains(&gone));
}
