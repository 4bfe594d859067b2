//! Against the real nginx.

use std::fs;

use futures_util::FutureExt;
use usher_testkit::{Nginx as Real, Signal, address, http, pids, wait};

use usher_client::route::Traffic;

use super::*;
use crate::fixtures::{Origin, Parrot, answers, fault, settled, targets, traffic, weighted};

fn router(real: &Real) -> Nginx {
    router_of(real.upstream_file().to_str().unwrap(), real.pid_file().to_str().unwrap())
}

/// Until then an old worker may take a request, and send it by the old routes.
fn wait_for_old_workers(real: &Real) {
    wait::until("only the new worker is left", || real.workers().len() == 1);
}

/// A router whose one server is `origin`.
async fn serving(real: &Real, origin: &Origin) -> Nginx {
    let mut router = router(real);
    router.apply(&targets(&[origin.address], &[])).await.unwrap();
    wait_for_old_workers(real);
    router
}

#[tokio::test]
async fn the_last_server_is_busy_until_the_old_worker_has_exited() {
    for origin in [Origin::start().await, Origin::on_ipv6().await] {
        let real = Real::start();
        let mut router = serving(&real, &origin).await;
        let request = origin.request_through(real.address()).await;

        router.apply(&targets(&[], &[origin.address])).await.unwrap();
        assert_eq!(traffic(&mut router, origin.address).await, Traffic::Busy);
        request.finish().await;
        assert_eq!(settled(&mut router, origin.address).await, Traffic::Idle);
        assert_eq!(http::get(real.address(), "/").unwrap().status, 502);
    }
}

#[tokio::test]
async fn the_router_is_told_once_when_the_old_worker_exits() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let mut router = serving(&real, &origin).await;
    let request = origin.request_through(real.address()).await;
    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    assert_eq!(router.changed().now_or_never(), None);

    request.finish().await;
    wait::within("it is told", router.changed()).await;
    assert_eq!(traffic(&mut router, origin.address).await, Traffic::Idle);
    assert_eq!(router.changed().now_or_never(), None);
}

#[tokio::test]
async fn a_worker_from_several_reloads_ago_holds_the_drain_even_for_a_new_router() {
    let (real, origin, other) = (Real::start(), Origin::start().await, address());
    let mut first = serving(&real, &origin).await;
    let request = origin.request_through(real.address()).await;
    first.apply(&targets(&[origin.address, other], &[])).await.unwrap();
    let draining = targets(&[other], &[origin.address]);
    first.apply(&draining).await.unwrap();
    wait::until("the worker in between has exited", || real.workers().len() == 2);

    let mut second = router(&real);
    second.apply(&draining).await.unwrap();
    for router in [&mut first, &mut second] {
        assert_eq!(traffic(router, origin.address).await, Traffic::Busy);
    }
    request.finish().await;
    assert_eq!(settled(&mut second, origin.address).await, Traffic::Idle);
}

#[tokio::test]
async fn a_worker_that_never_had_the_address_does_not_hold_its_drain() {
    let (real, origin, gone) = (Real::start(), Origin::start().await, address());
    let mut router = serving(&real, &origin).await;
    router.apply(&targets(&[origin.address], &[gone])).await.unwrap();
    let request = origin.request_through(real.address()).await;
    router.apply(&targets(&[origin.address, address()], &[gone])).await.unwrap();
    assert_eq!(traffic(&mut router, gone).await, Traffic::Idle);
    request.finish().await;
}

#[tokio::test]
async fn a_cut_is_not_forgotten_by_later_questions_reloads_or_routers() {
    let (real, origin) =
        (Real::start_with("worker_shutdown_timeout 200ms;", ""), Origin::start().await);
    let mut first = serving(&real, &origin).await;
    let _request = origin.request_through(real.address()).await;
    first.apply(&targets(&[], &[origin.address])).await.unwrap();
    let cut = Traffic::Cut(drain::SHUTDOWN_TIMEOUT);
    assert_eq!(settled(&mut first, origin.address).await, cut);

    let later = targets(&[address()], &[origin.address]);
    first.apply(&later).await.unwrap();
    assert_eq!(settled(&mut first, origin.address).await, cut);
    let mut second = router(&real);
    second.apply(&later).await.unwrap();
    assert_eq!(settled(&mut second, origin.address).await, cut);
}

#[tokio::test]
async fn a_drain_is_idle_only_within_the_timeout_and_with_a_log_to_show_it() {
    for (main, wanted) in [
        ("worker_shutdown_timeout 10m;", Traffic::Idle),
        ("error_log errors.log;", Traffic::Idle),
        ("error_log rotated.log;", Traffic::Unknown),
    ] {
        let (real, origin) = (Real::start_with(main, ""), Origin::start().await);
        let mut router = serving(&real, &origin).await;
        let request = origin.request_through(real.address()).await;
        router.apply(&targets(&[], &[origin.address])).await.unwrap();
        let _ = fs::remove_file(real.pid_file().with_file_name("rotated.log"));
        request.finish().await;
        assert_eq!(settled(&mut router, origin.address).await, wanted, "{main}");
    }
}

#[tokio::test]
async fn a_record_with_no_history_costs_no_reload_and_its_old_workers_are_waited_for() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let mut first = serving(&real, &origin).await;
    let (request, draining) =
        (origin.request_through(real.address()).await, targets(&[], &[origin.address]));
    first.apply(&draining).await.unwrap();
    let path = real.pid_file().with_file_name(".upstream.conf.usher");
    let mut record: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record.as_object_mut().unwrap().remove("history").unwrap();
    fs::write(path, record.to_string()).unwrap();

    let mut second = router(&real);
    second.apply(&draining).await.unwrap();
    assert_eq!((real.reloads(), traffic(&mut second, origin.address).await), (2, Traffic::Busy));
    request.finish().await;
    assert_eq!(settled(&mut second, origin.address).await, Traffic::Unknown);
    assert_ne!(second.doubt(), "");
}

#[tokio::test]
async fn many_changes_take_one_reload_and_no_change_takes_none() {
    let mut real = Real::start();
    let wanted = targets(&[address(), address(), address()], &[]);
    let mut first = router(&real);
    first.apply(&wanted).await.unwrap();
    first.apply(&wanted).await.unwrap();
    router(&real).apply(&wanted).await.unwrap();
    assert_eq!(real.reloads(), 1);

    real.restart();
    first.apply(&wanted).await.unwrap();
    assert_eq!(real.reloads(), 0);
}

#[tokio::test]
async fn a_failed_reload_is_a_fault_until_one_works_even_for_a_new_router() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let mut first = serving(&real, &origin).await;
    let good = fs::read_to_string(real.config_file()).unwrap();
    fs::write(real.config_file(), "nonsense").unwrap();

    let draining = targets(&[], &[origin.address]);
    assert!(fault(&mut first, &draining).await.contains("reload failed"));
    let mut second = router(&real);
    assert!(fault(&mut second, &draining).await.contains("reload failed"));
    origin.request_through(real.address()).await.finish().await;

    fs::write(real.config_file(), good).unwrap();
    second.apply(&draining).await.unwrap();
    assert_eq!(settled(&mut second, origin.address).await, Traffic::Idle);
}

#[tokio::test]
async fn a_master_that_is_slow_to_reload_is_waited_for() {
    let real = Real::start();
    let mut router = router(&real);
    real.master().freeze();
    let wanted = targets(&[address()], &[]);
    let mut apply = router.apply(&wanted);
    assert!(tokio::time::timeout(Duration::from_millis(800), &mut apply).await.is_err());
    real.master().thaw();
    apply.await.unwrap();
}

#[tokio::test]
async fn a_change_by_hand_is_undone_even_if_the_file_was_put_back() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let mut router = serving(&real, &origin).await;
    let ours = fs::read(real.upstream_file()).unwrap();
    let worker = real.workers()[0];
    fs::write(real.upstream_file(), format!("server {};", address())).unwrap();
    real.master().signal(Signal::HUP);
    wait::until("nginx has reloaded", || !pids::is_running(worker));
    fs::write(real.upstream_file(), ours).unwrap();

    router.apply(&targets(&[origin.address], &[])).await.unwrap();
    wait_for_old_workers(&real);
    origin.request_through(real.address()).await.finish().await;
}

#[tokio::test]
async fn a_file_that_nginx_does_not_include_is_a_fault_and_costs_one_reload() {
    let real = Real::start();
    let elsewhere = real.upstream_file().with_file_name("elsewhere.conf");
    let mut router = router_of(elsewhere.to_str().unwrap(), real.pid_file().to_str().unwrap());
    let wanted = targets(&[address()], &[]);
    for _ in 0..2 {
        assert!(fault(&mut router, &wanted).await.contains("include"));
    }
    assert_eq!(real.reloads(), 1);

    let config = fs::read_to_string(real.config_file()).unwrap();
    fs::write(real.config_file(), config.replace("upstream.conf", "elsewhere.conf")).unwrap();
    real.master().signal(Signal::HUP);
    wait::ok_async("the fault clears", async || router.apply(&wanted).await).await;
}

#[tokio::test]
async fn wrong_paths_are_explained_and_harm_nothing() {
    let real = Real::start();
    let path = |name: &str| real.pid_file().with_file_name(name).to_str().unwrap().to_owned();
    // This process would die of a SIGHUP.
    fs::write(path("stale.pid"), std::process::id().to_string()).unwrap();
    let config = fs::read(real.config_file()).unwrap();
    for (upstream_file, pid_file, words) in [
        ("upstream.conf", "missing.pid", "cannot read nginx's pid_file"),
        ("upstream.conf", "stale.pid", "does not name a running nginx"),
        ("missing/upstream.conf", "nginx.pid", "cannot write upstream_file"),
        ("nginx.conf", "nginx.pid", "would be lost"),
    ] {
        let mut router = router_of(&path(upstream_file), &path(pid_file));
        let fault = fault(&mut router, &Targets::default()).await;
        assert!(fault.contains(words), "{fault}");
    }
    assert_eq!((real.reloads(), fs::read(real.config_file()).unwrap()), (0, config));
}

fn router_of(upstream_file: &str, pid_file: &str) -> Nginx {
    let (upstream_file, pid_file) = (upstream_file.into(), pid_file.into());
    Nginx::new(&Settings { upstream_file, pid_file, server_options: String::new() })
}

#[tokio::test]
async fn a_canary_gets_its_share_and_then_the_users_weight_is_back() {
    let real = Real::start();
    let (canary, old) = (Parrot::with_status(201).await, Parrot::with_status(200).await);
    let [upstream_file, pid_file] =
        [real.upstream_file(), real.pid_file()].map(|path| path.to_str().unwrap().to_owned());
    let server_options = "weight=5 max_fails=0".into();
    let mut router = Nginx::new(&Settings { upstream_file, pid_file, server_options });
    let mut share = async |wanted: &Targets| {
        router.apply(wanted).await.unwrap();
        wait_for_old_workers(&real);
        let reloads = real.reloads();
        router.apply(wanted).await.unwrap();
        assert_eq!(real.reloads(), reloads);
        (answers(real.address(), 100, 201).await, fs::read_to_string(real.upstream_file()).unwrap())
    };
    let plain = targets(&[canary.address, old.address], &[]);
    let before = share(&plain).await;
    let (got, file) = share(&weighted(canary.address, 111, &[old.address])).await;
    assert!((9..=11).contains(&got) && file.matches("weight=").count() == 2, "{got}: {file}");
    assert_eq!((share(&plain).await, before.0), (before.clone(), 50));
}
