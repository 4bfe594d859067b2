//! When a server counts as added, and when as drained.

use std::io::Write;

use usher_testkit::{Signal, pids};

use super::*;

async fn until_pending(router: &mut Haproxy, wanted: &Targets, addresses: &[SocketAddr]) {
    wait::until_async("just these are pending", async || {
        router.apply(wanted).await.unwrap();
        router.pending().into_keys().eq(BTreeSet::from_iter(addresses.iter().copied()))
    })
    .await;
}

#[tokio::test]
async fn a_server_that_gets_no_requests_is_pending_with_the_reason() {
    let lines = format!("balance roundrobin\nserver guide {} disabled check", address());
    for (options, words) in
        [("weight 0", "weight is 0"), ("track web/guide", "track"), ("check inter 1h", "")]
    {
        let (real, server) = (with_backend(&lines), address());
        let mut router = router(&real, With { options: Some(options), ..MASTER });
        wait::until_async(options, async || {
            router.apply(&targets(&[server], &[])).await.unwrap();
            router.pending().get(&server).is_some_and(|why| why.contains(words))
        })
        .await;
    }
}

#[tokio::test]
async fn only_the_last_working_server_waits_for_a_pending_one() {
    let (real, old, new) =
        (Real::start(), [Origin::start().await, Origin::start().await], address());
    let mut old = [old[0].address, old[1].address];
    old.sort();
    let mut router = router(&real, With { file: true, ..MASTER });
    router.apply(&targets(&[old[0], old[1], new], &[])).await.unwrap();
    real.command(&format!("set server {} weight 0", router.servers.name(new)));

    until_pending(&mut router, &targets(&[old[0], new], &[old[1]]), &[new]).await;
    assert_eq!(settled(&mut router, old[1]).await, Traffic::Idle);
    until_pending(&mut router, &targets(&[new], &old), &[new, old[0]]).await;
    assert!(real.serving().contains(&old[0]));
    assert!(fs::read_to_string(real.server_file()).unwrap().contains(&server_name(old[0])));

    real.command(&format!("set server {} weight 1", router.servers.name(new)));
    until_pending(&mut router, &targets(&[new], &old), &[]).await;
    assert_eq!(real.serving(), [new]);
}

#[tokio::test]
async fn a_server_with_checks_and_a_slow_start_counts_again_after_a_cancelled_drain() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let options = Some("check inter 100ms fall 1000 slowstart 1h disabled");
    let mut router = router(&real, With { file: true, options, ..MASTER });
    let serving = targets(&[origin.address], &[]);
    until_pending(&mut router, &serving, &[]).await;
    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    until_pending(&mut router, &serving, &[]).await;
    assert!(router.look(false).await.unwrap().backend.servers[0].health.is_enabled());
    real.reload();
    assert_eq!(real.serving(), [origin.address]);
}

#[tokio::test]
async fn a_stale_server_state_file_does_not_hold_a_server_down() {
    let dir = usher_testkit::temp_dir();
    let state = dir.path().join("state");
    let global = format!("server-state-file {}", state.display()).leak();
    let defaults = "load-server-state-from-file global";
    let real = Real::start_with(&HaproxyOptions { global, defaults, ..HaproxyOptions::default() });
    let (mut router, origin) =
        (router(&real, With { file: true, ..MASTER }), Origin::start().await);
    let serving = targets(&[origin.address], &[]);
    router.apply(&serving).await.unwrap();
    for order in ["state maint", "health down"] {
        real.command(&format!("set server {} {order}", router.servers.name(origin.address)));
        fs::write(&state, real.command("show servers state")).unwrap();
        real.reload();
        until_pending(&mut router, &serving, &[]).await;
        origin.request_through(real.address()).await.finish().await;
    }
}

#[tokio::test]
async fn options_that_haproxy_refuses_stay_out_of_the_server_file() {
    let real = Real::start();
    let mut router = router(&real, With { file: true, options: Some("bogus"), ..MASTER });
    assert!(fault(&mut router, &targets(&[address()], &[])).await.contains("'bogus'"));
    assert!(!fs::read_to_string(real.server_file()).unwrap().contains("bogus"));
}

#[tokio::test]
async fn a_reload_that_is_reading_the_files_holds_the_drain_with_no_master_socket_too() {
    let (real, server) = (Real::start(), address());
    let mut router = router(&real, With { file: true, ..PLAIN });
    router.apply(&targets(&[server], &[])).await.unwrap();
    let path = real.server_file().with_file_name("haproxy.cfg");
    let config = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    real.master().signal(Signal::USR2);
    // This returns once the master has opened it, and the master then waits for the text.
    let mut pipe = fs::File::options().write(true).open(&path).unwrap();
    fs::remove_file(&path).unwrap();
    fs::write(&path, &config).unwrap();

    router.apply(&targets(&[], &[server])).await.unwrap();
    assert_eq!(traffic(&mut router, server).await, Traffic::Busy);
    pipe.write_all(&config).unwrap();
    drop(pipe);
    wait::until_async("it has drained", async || {
        router.in_flight(&[server].into()).await.is_ok_and(|all| all[&server] == Traffic::Idle)
    })
    .await;
}

#[tokio::test]
async fn a_cut_is_not_forgotten_and_a_new_router_claims_nothing_of_what_it_has_not_seen() {
    let (mut real, origin) = (Real::start(), Origin::start().await);
    let draining = targets(&[], &[origin.address]);
    let (mut first, _request) = serving(&real, MASTER, &origin).await;
    first.apply(&draining).await.unwrap();
    real.restart();
    for _ in 0..2 {
        first.apply(&draining).await.unwrap();
        assert_eq!(settled(&mut first, origin.address).await, Traffic::Cut(workers::DIED));
    }
    let mut second = router(&real, MASTER);
    second.apply(&draining).await.unwrap();
    assert_eq!(traffic(&mut second, origin.address).await, Traffic::Unknown);
    assert_eq!(second.doubt(), drains::INHERITED);
}

#[tokio::test]
async fn an_old_worker_that_ends_before_its_hard_stop_has_cut_nothing() {
    let global = "hard-stop-after 10m";
    let real = Real::start_with(&HaproxyOptions { global, ..HaproxyOptions::default() });
    let origin = Origin::start().await;
    let (mut router, request) = serving(&real, MASTER, &origin).await;
    real.reload();
    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    assert_eq!(traffic(&mut router, origin.address).await, Traffic::Busy);
    request.finish().await;
    assert_eq!(settled(&mut router, origin.address).await, Traffic::Idle);
}

#[tokio::test]
async fn an_old_worker_that_is_killed_has_cut_its_requests_where_the_kernel_tells() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let (mut router, _request) = serving(&real, MASTER, &origin).await;
    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    let worker = real.workers()[0];
    real.reload();
    pids::signal(worker, Signal::KILL);

    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    let wanted = if version >= vec![6, 15] { Traffic::Cut(workers::DIED) } else { Traffic::Idle };
    assert_eq!(settled(&mut router, origin.address).await, wanted);
}
