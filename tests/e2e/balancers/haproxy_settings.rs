//! HAProxy's settings that can end a request, bring a server back or hold it down.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use usher_testkit::http::Connection;
use usher_testkit::{Haproxy, HaproxyOptions, Load, wait};

use super::haproxy::{finish_cleanly, stalled_restart};
use super::{SERVICE, assert_forced};
use crate::harness::{Fleet, Instance, shop};
use crate::routing::{installed, wait_until_held};

const CUTS: &str = "on-marked-down shutdown-sessions";
const STICKY: &str = "balance roundrobin\ncookie S insert dynamic\ndynamic-cookie-key secret";

/// The shop, with a router that has no `master_socket`.
fn plan(replicas: usize, haproxy: &Haproxy, server_options: &str) -> String {
    let (socket, file) = (haproxy.socket(), haproxy.server_file());
    let keys = format!("socket: {socket:?}, backend: web, server_file: {file:?}");
    let options = format!("server_options: 'maxconn 100 {server_options}'");
    format!(
        "{}routers:\n  front: {{service: web, haproxy: {{{keys}, {options}}}}}\n",
        shop(replicas)
    )
}

fn start(options: HaproxyOptions, server_options: &str) -> (Fleet, Haproxy) {
    let haproxy = Haproxy::start_with(&options);
    (installed(&plan(1, &haproxy, server_options)), haproxy)
}

fn with_backend(lines: &str) -> HaproxyOptions {
    HaproxyOptions { backend: lines.into(), ..HaproxyOptions::default() }
}

/// Who answers a request with this cookie, and the cookie that comes back.
fn visit(front: SocketAddr, cookie: &str) -> (Instance, Option<String>) {
    let (mut stream, mut answer) = (TcpStream::connect(front).unwrap(), String::new());
    stream.set_read_timeout(Some(wait::BOUND)).unwrap();
    write!(stream, "GET / HTTP/1.0\r\nCookie: {cookie}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let cookie =
        answer.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
    (Instance::parse(&answer), cookie.map(str::to_owned))
}

#[test]
fn shutdown_sessions_in_the_options_lets_requests_finish() {
    let (fleet, haproxy) = start(with_backend(STICKY), CUTS);
    let load = Load::start(haproxy.address());
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn shutdown_sessions_that_a_reload_takes_from_the_defaults_lets_requests_finish() {
    let defaults = "default-server on-marked-down shutdown-sessions";
    let (fleet, haproxy) = start(HaproxyOptions { defaults, ..with_backend(STICKY) }, "");
    haproxy.reload();
    let load = Load::start(haproxy.address());
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn an_agent_that_answers_ready_does_not_bring_a_drained_server_back() {
    let (agent, runtime) = (usher_testkit::address(), tokio::runtime::Runtime::new().unwrap());
    let listener = runtime.block_on(tokio::net::TcpListener::bind(agent)).unwrap();
    runtime.spawn(async move {
        while let Ok((mut check, _)) = listener.accept().await {
            let _ = tokio::io::AsyncWriteExt::write_all(&mut check, b"up ready\n").await;
        }
    });
    let options = format!("agent-check agent-port {} agent-inter 50ms", agent.port());
    let (fleet, haproxy) = start(HaproxyOptions::default(), &options);
    let load = Load::start(haproxy.address());
    let (slow, restart) = stalled_restart(&fleet, &haproxy);

    let answered = || {
        let answers = load.report().answers.into_iter();
        answers
            .filter(|(by, _)| Instance::parse(by) == slow.by)
            .map(|(_, count)| count)
            .sum::<u64>()
    };
    wait::until("many requests in a row have gone elsewhere", || {
        let before = answered();
        (0..10).for_each(|_| load.wait_for_more());
        answered() == before
    });
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn a_new_instance_that_haproxys_check_holds_down_does_not_replace_the_old_one() {
    let lines = "balance roundrobin\noption httpchk GET /\nhttp-check expect string version=1";
    let options = "check inter 100ms rise 1";
    let defaults = "option idle-close-on-response\ntimeout check 30s";
    let (fleet, haproxy) = start(HaproxyOptions { defaults, ..with_backend(lines) }, options);
    let old = Instance::at(haproxy.address());

    fleet.write("plan.yaml", &plan(1, &haproxy, options).replace("version: 1", "version: 2"));
    let apply = fleet.spawn(&["apply", "plan.yaml"]);
    wait::until("status names the check", || {
        assert!(apply.is_running(), "the run has ended");
        fleet.run(&["status", "shop"]).text().contains("is down by its `check`")
    });
    assert_eq!(Instance::at(haproxy.address()), old);

    let config = fs::read_to_string(haproxy.server_file()).unwrap();
    fs::write(fleet.path("draft"), config.replace("version=1", "version=")).unwrap();
    fs::rename(fleet.path("draft"), haproxy.server_file()).unwrap();
    haproxy.reload();
    assert!(apply.wait().success());
    assert_eq!(Instance::at(haproxy.address()).version, "2");
}

#[test]
fn reloads_lose_no_keep_alive_request_and_drains_are_clean() {
    let debian = HaproxyOptions { one_file: true, defaults: "", ..HaproxyOptions::default() };
    let (fleet, haproxy) = start(debian, "");
    let survives_a_reload = || {
        let mut idle = Connection::open(haproxy.address()).unwrap();
        idle.request("POST", "/", "order").unwrap();
        haproxy.reload();
        idle.request("POST", "/", "order").is_ok_and(|response| response.status == 200)
    };
    // The control: this worker started before the router had touched the file.
    assert!(!survives_a_reload());
    assert!(survives_a_reload());

    let load = Load::start(haproxy.address());
    for _ in 0..5 {
        haproxy.reload();
        load.wait_for_more();
    }
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    haproxy.reload();
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn a_dynamic_cookie_sticks_until_its_server_is_withdrawn() {
    let haproxy = Haproxy::start_with(&with_backend(STICKY));
    let (fleet, front) = (installed(&plan(2, &haproxy, "")), haproxy.address());
    let (first, cookie) = visit(front, "");
    let cookie = cookie.expect("a cookie");
    let answerers: BTreeSet<_> = (0..6).map(|_| visit(front, &cookie).0.pid).collect();
    assert_eq!(answerers, [first.pid].into());

    let held = ["one", "two"].map(|name| fleet.hold(front, name));
    let restart = fleet.spawn(&["restart", SERVICE]);
    let mut held = Vec::from(held);
    held.pop_if(|slow| slow.by != first)
        .or_else(|| Some(held.remove(0)))
        .unwrap()
        .release()
        .unwrap();
    wait_until_held(&fleet, &first);
    assert_ne!(visit(front, &cookie).0, first);
    held.remove(0).release().unwrap();
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn a_socket_that_numbers_its_messages_works() {
    let level = "admin severity-output number";
    let haproxy = Haproxy::start_with(&HaproxyOptions { level, ..HaproxyOptions::default() });
    let fleet = installed(&shop(1));
    super::run_haproxy_router(&fleet, &haproxy);
    wait::equal("HAProxy has the server", fleet.endpoints(SERVICE), || haproxy.serving());
    let load = Load::start(haproxy.address());
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    finish_cleanly(&fleet, slow, &restart, load);
}

#[test]
fn a_hard_stop_of_an_old_worker_forces_the_drain() {
    let global = "hard-stop-after 500ms";
    let (fleet, haproxy) = start(HaproxyOptions { global, ..HaproxyOptions::default() }, "");
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    haproxy.reload();
    assert!(restart.wait().success());
    assert!(slow.release().is_err());
    assert_forced(&fleet, "hard-stop-after");
}

#[test]
fn a_restart_of_haproxy_forces_the_drain() {
    let (fleet, mut haproxy) = start(HaproxyOptions::default(), "");
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    haproxy.restart();
    assert!(restart.wait().success());
    assert!(slow.release().is_err());
    assert_forced(&fleet, "killed or crashed");
}

#[test]
fn a_request_that_haproxy_times_out_forces_the_drain() {
    let (fleet, haproxy) = start(with_backend("balance roundrobin\ntimeout server 6s"), "");
    let (slow, restart) = stalled_restart(&fleet, &haproxy);
    assert!(restart.wait().success());
    assert_eq!(slow.release(), Err("status 504".into()));
    assert_forced(&fleet, "timeout server");
}

#[test]
fn a_backend_that_persists_to_withdrawn_servers_is_never_clean() {
    let haproxy = Haproxy::start_with(&with_backend(&format!("{STICKY}\noption persist")));
    let fleet = installed(&super::haproxy::plan(1, &haproxy));
    fleet.ok(&["restart", SERVICE]);
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);
}
