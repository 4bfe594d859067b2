//! Against the real HAProxy.

use std::fs;

use usher_testkit::http::Connection;
use usher_testkit::{Haproxy as Real, HaproxyOptions, Process, address, tool, wait};

use super::*;
use crate::fixtures::{Origin, Request, fault, settled, targets, traffic};

mod evidence;
mod races;
mod releases;
mod retries;

#[derive(Clone, Copy)]
struct With {
    master: bool,
    file: bool,
    options: Option<&'static str>,
}

const PLAIN: With = With { master: false, file: false, options: None };
const MASTER: With = With { master: true, ..PLAIN };

fn router(real: &Real, with: With) -> Haproxy {
    let [socket, master, file] =
        [real.socket(), real.master_socket(), real.server_file()].map(text);
    Haproxy::new(
        &Settings {
            master_socket: with.master.then_some(master),
            server_file: with.file.then_some(file),
            server_options: with.options.map(Into::into),
            ..settings(&socket)
        },
        Some(real.socket().with_file_name("weighted")),
    )
    .unwrap()
}

fn settings(socket: &str) -> Settings {
    Settings {
        socket: socket.into(),
        backend: "web".into(),
        master_socket: None,
        server_options: None,
        server_file: None,
    }
}

fn text(path: PathBuf) -> String {
    path.to_str().unwrap().to_owned()
}

fn with_backend(lines: &str) -> Real {
    Real::start_with(&HaproxyOptions { backend: lines.into(), ..HaproxyOptions::default() })
}

/// A router with `origin` in service, and a request in flight to it.
async fn serving(real: &Real, with: With, origin: &Origin) -> (Haproxy, Request) {
    let mut router = router(real, with);
    router.apply(&targets(&[origin.address], &[])).await.unwrap();
    (router, origin.request_through(real.address()).await)
}

#[tokio::test]
async fn a_server_is_busy_until_its_request_ends_and_is_then_deleted() {
    for origin in [Origin::start().await, Origin::on_ipv6().await] {
        let real = Real::start();
        let (mut router, request) = serving(&real, PLAIN, &origin).await;

        router.apply(&targets(&[], &[origin.address])).await.unwrap();
        assert_eq!(real.serving(), []);
        assert_eq!(traffic(&mut router, origin.address).await, Traffic::Busy);
        request.finish().await;
        assert_eq!(settled(&mut router, origin.address).await, Traffic::Idle);

        wait::until_async("the server is deleted", async || {
            router.release().await.unwrap();
            !real.command("show servers state web").contains("usher-")
        })
        .await;
    }
}

#[tokio::test]
async fn a_cancelled_drain_puts_the_server_back() {
    let (real, server) = (Real::start(), address());
    let mut router = router(&real, PLAIN);
    for step in [targets(&[server], &[]), targets(&[], &[server]), targets(&[server], &[])] {
        router.apply(&step).await.unwrap();
    }
    assert_eq!(real.serving(), [server]);
}

#[tokio::test]
async fn a_request_in_an_old_worker_holds_the_drain_even_for_a_new_router() {
    for with in [PLAIN, MASTER] {
        let (real, origin) = (Real::start(), Origin::start().await);
        let draining = targets(&[], &[origin.address]);
        let (mut first, request) = serving(&real, with, &origin).await;
        first.apply(&draining).await.unwrap();
        real.reload();

        let mut second = router(&real, with);
        for router in [&mut first, &mut second] {
            router.apply(&draining).await.unwrap();
            assert_eq!(traffic(router, origin.address).await, Traffic::Busy);
        }
        request.finish().await;
        for router in [&mut first, &mut second] {
            assert_eq!(settled(router, origin.address).await, Traffic::Idle);
        }
    }
}

#[tokio::test]
async fn an_old_worker_that_could_still_pick_the_server_holds_the_drain() {
    let (real, origin) = (Real::start(), Origin::start().await);
    let mut router = router(&real, MASTER);
    router.apply(&targets(&[origin.address], &[])).await.unwrap();
    let silent_client = Connection::open(real.address()).unwrap();
    wait::until("it is accepted", || real.command("show info").contains("CurrConns: 1\n"));
    real.reload();

    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    assert_eq!(traffic(&mut router, origin.address).await, Traffic::Busy);
    origin.request_on(silent_client).await.finish().await;
    assert_eq!(settled(&mut router, origin.address).await, Traffic::Idle);
}

#[tokio::test]
async fn an_old_worker_that_has_let_go_of_a_server_does_not_hold_its_drain() {
    let (real, origin, idle) = (Real::start(), Origin::start().await, address());
    let (mut router, request) = serving(&real, MASTER, &origin).await;
    router.apply(&targets(&[origin.address, idle], &[])).await.unwrap();
    router.apply(&targets(&[origin.address], &[idle])).await.unwrap();
    real.reload();
    assert_eq!(settled(&mut router, idle).await, Traffic::Idle);
    request.finish().await;
}

#[tokio::test]
async fn after_a_reload_with_no_master_it_waits_for_what_it_knows_and_claims_no_more() {
    let (dir, front, origin) = (usher_testkit::temp_dir(), address(), Origin::start().await);
    let socket = text(dir.path().join("admin.sock"));
    let config = format!(
        "global\n maxconn 20\n stats socket {socket} level admin\nlisten web\n mode http\n bind {front}\n"
    );
    fs::write(dir.path().join("cfg"), config).unwrap();
    let mut router = Haproxy::new(&settings(&socket), None).unwrap();
    let mut start = async |flags: &[&str]| {
        let mut command = tool("haproxy");
        let process = Process::spawn(
            "haproxy",
            command.current_dir(&dir).args(["-db", "-f", "cfg"]).args(flags),
        );
        wait::until_async("it answers", async || {
            router.look(false).await.is_ok_and(|look| look.current.pid == process.pid())
        })
        .await;
        router.apply(&targets(&[origin.address], &[])).await.unwrap();
        process
    };
    let old = start(&[]).await;
    let request = origin.request_through(front).await;
    let _new = start(&["-sf", &old.pid().to_string()]).await;

    router.apply(&targets(&[], &[origin.address])).await.unwrap();
    assert_eq!(traffic(&mut router, origin.address).await, Traffic::Busy);
    request.finish().await;
    assert_eq!(settled(&mut router, origin.address).await, Traffic::Unknown);
    assert_eq!(router.doubt(), workers::HIDDEN);
}

#[tokio::test]
async fn drift_is_repaired_whatever_caused_it() {
    let (mut real, server) = (Real::start(), address());
    let (mut router, wanted) = (router(&real, PLAIN), targets(&[server], &[]));
    router.apply(&wanted).await.unwrap();
    let name = router.servers.name(server);
    let orders = [
        "state maint".into(),
        "state drain".into(),
        format!("addr 127.0.0.1 port {}", usher_testkit::port()),
    ];
    for step in 0..orders.len() + 2 {
        match orders.get(step) {
            Some(order) => drop(real.command(&format!("set server {name} {order}"))),
            None if step == orders.len() => real.reload(),
            None => real.restart(),
        }
        assert_ne!(real.serving(), [server], "step {step} caused no drift");
        router.apply(&wanted).await.unwrap();
        assert_eq!(real.serving(), [server], "step {step}");
    }
}

#[tokio::test]
async fn a_new_router_changes_nothing_that_is_right() {
    let (real, server) = (Real::start(), address());
    let (with, wanted) = (With { file: true, ..MASTER }, targets(&[server], &[]));
    router(&real, with).apply(&wanted).await.unwrap();
    // A mark that deleting the server would lose.
    real.command(&format!("set server web/{} weight 7", server_name(server)));
    let written = || fs::metadata(real.server_file()).unwrap().modified().unwrap();
    let before = written();

    router(&real, with).apply(&wanted).await.unwrap();

    assert!(real.command(&format!("get weight web/{}", server_name(server))).starts_with("7 "));
    assert_eq!(written(), before);
}

#[tokio::test]
async fn the_server_file_keeps_the_servers_through_a_reload_and_a_restart() {
    let (mut real, kept, withdrawn) = (Real::start(), address(), address());
    let mut router = router(&real, With { file: true, options: Some("maxconn 9"), ..MASTER });
    router.apply(&targets(&[kept, withdrawn], &[])).await.unwrap();
    router.apply(&targets(&[kept], &[withdrawn])).await.unwrap();
    real.reload();
    assert_eq!(real.serving(), [kept]);
    real.restart();
    assert_eq!(real.serving(), [kept]);

    router.release().await.unwrap();
    assert!(!real.command("show servers state web").contains("usher-"));
    assert_eq!(
        fs::read_to_string(real.server_file()).unwrap(),
        "backend web\n    balance roundrobin\n"
    );
}

#[tokio::test]
async fn a_server_file_that_cannot_be_updated_confirms_nothing_but_routes_go_on() {
    let (real, server) = (Real::start(), address());
    fs::remove_file(real.server_file()).unwrap();
    let mut router = router(&real, With { file: true, ..MASTER });
    assert!(fault(&mut router, &targets(&[server], &[])).await.contains("server_file"));
    assert_eq!(real.serving(), [server]);
}

#[tokio::test]
async fn a_server_of_the_users_is_left_alone_and_its_address_never_counts_as_drained() {
    let theirs = address();
    let real = with_backend(&format!("server theirs {theirs}"));
    let mut router = router(&real, PLAIN);
    router.apply(&targets(&[], &[theirs])).await.unwrap();
    assert!(router.in_flight(&[theirs].into()).await.unwrap_err().0.contains("web/theirs"));
    router.release().await.unwrap();
    assert_eq!(real.serving(), [theirs]);
}

#[tokio::test]
async fn health_checks_in_the_options_are_switched_on() {
    let real = Real::start();
    let mut router = router(&real, With { options: Some("check inter 50ms fall 1"), ..PLAIN });
    let nothing_listens = targets(&[address()], &[]);
    router.apply(&nothing_listens).await.unwrap();
    wait::until("the check fails", || real.command("show stat web 4 -1").contains(",DOWN,"));
    router.apply(&nothing_listens).await.unwrap();
}

#[tokio::test]
async fn a_set_up_that_cannot_work_is_explained_before_any_endpoint() {
    let explained = async |mut router: Haproxy, words: &str| {
        let fault = fault(&mut router, &Targets::default()).await;
        assert!(fault.contains(words), "{fault}");
    };
    let good = Real::start();
    let socket = text(good.socket());
    let operator =
        Real::start_with(&HaproxyOptions { level: "operator", ..HaproxyOptions::default() });
    let other_master = text(operator.master_socket());

    explained(router(&operator, PLAIN), "level admin").await;
    explained(router(&with_backend("balance static-rr"), PLAIN), "balance roundrobin").await;
    explained(router(&good, With { options: Some("bogus"), ..PLAIN }), "'bogus'").await;
    for (settings, words) in [
        (Settings { backend: "nope".into(), ..settings(&socket) }, "no backend nope"),
        (settings(&format!("{socket}.missing")), "stats socket"),
        (settings(&other_master), "stats socket"),
        (Settings { master_socket: Some(socket.clone()), ..settings(&socket) }, "haproxy -S"),
        (
            Settings { master_socket: Some(other_master.clone()), ..settings(&socket) },
            "different HAProxies",
        ),
    ] {
        explained(Haproxy::new(&settings, None).unwrap(), words).await;
    }

    router(&good, MASTER).apply(&Targets::default()).await.unwrap();
    assert!(
        !good.command("show servers state web").contains("usher-"),
        "the check left its server"
    );
}

#[test]
fn settings_cannot_hold_a_second_command() {
    for text in ["web; show info", "web\nshow info", "web <<", "web\\"] {
        assert!(Haproxy::new(&Settings { backend: text.into(), ..settings("s") }, None).is_err());
        assert!(
            Haproxy::new(&Settings { server_options: Some(text.into()), ..settings("s") }, None)
                .is_err()
        );
    }
}
