//! `usher exec` around servers that speak to systemd themselves.

use std::net::SocketAddr;

use usher_testkit::{http, tool_path, wait};

use super::host::Host;
use crate::harness::Output;

fn main_program(host: &Host) -> String {
    let comm = format!("/proc/{}/comm", host.systemd.show("web", "MainPID"));
    Output::of(host.systemd.command("cat").arg(comm)).stdout.trim().to_owned()
}

#[test]
fn haproxy_says_mainpid_and_usher_stays_the_main_process_through_a_reload() {
    let (host, at) = (Host::boot(), usher_testkit::address());
    let (front, behind) = (host.start_router("front"), host.fleet.plain_server().address);
    let config = format!(
        "global\n maxconn 100\n nbthread 1\ndefaults\n mode http\n timeout connect 1m\n \
         timeout client 2m\n timeout server 2m\nlisten web\n bind {at}\n server one {behind}\n"
    );
    host.fleet.write("haproxy.cfg", &config);
    let settings = "Type=notify\nNotifyAccess=all\nExecReload=sh -c 'kill -USR2 $$MAINPID'";
    let haproxy = format!("{} -Ws -f haproxy.cfg", tool_path("haproxy").display());
    host.wrap_unit("web", settings, at, "", &haproxy);
    host.systemd.ctl(&["start", "web"]);

    let loaded = |times: usize| {
        let count = || host.systemd.journal("web").matches("Loading success").count();
        wait::equal("HAProxy has loaded", times, count);
        wait::equal("it is active", "active", || host.systemd.show("web", "ActiveState"));
        assert_eq!(main_program(&host), "usher");
    };
    loaded(1);
    host.systemd.ctl(&["reload", "web"]);
    loaded(2);
    host.wait_for_backends(front, 1);
    host.drains_at("stop", front);
}

/// `activated.py`, which drops its privileges, with its socket.
fn activated(settings: &str) -> (Host, SocketAddr) {
    let (host, at) = (Host::boot(), usher_testkit::address());
    host.fleet.write("activated.py", include_str!("activated.py"));
    host.systemd.unit("web.socket", &format!("[Socket]\nListenStream={at}\n"));
    let settings = format!("WatchdogSec=10min\nFileDescriptorStoreMax=1\nLimitCORE=0\n{settings}");
    host.wrap_unit("web", &settings, at, "--ready-http /", "python3 activated.py");
    host.systemd.ctl(&["start", "web.socket"]);
    host.systemd.ctl(&["start", "web"]);
    (host, at)
}

fn say(at: SocketAddr, notification: &str) -> String {
    http::get(at, &format!("/{notification}")).unwrap().body
}

#[test]
fn a_server_gets_its_sockets_and_its_watchdog_and_is_heard() {
    let (host, at) = activated("");
    let shows = |property: &str, value: &str| {
        wait::equal(property, value, || host.systemd.show("web", property));
    };
    assert_eq!(host.fleet.wait_for_endpoints("shop/web", 1), [at]);
    for (notification, property, value) in [
        ("STATUS=busy", "StatusText", "busy"),
        ("RELOADING=1", "ActiveState", "reloading"),
        ("READY=1", "ActiveState", "active"),
        ("FDSTORE=1", "NFileDescriptorStore", "1"),
    ] {
        say(at, notification);
        shows(property, value);
    }
    let fed = || host.systemd.show("web", "WatchdogTimestampMonotonic");
    let before = fed();
    say(at, "WATCHDOG=1");
    wait::until("the watchdog is fed", || fed() != before);

    host.systemd.ctl(&["restart", "web"]);
    assert_eq!(say(at, ""), "web.socket:state");

    // The server, and not usher, dies of the watchdog's SIGABRT, perhaps before it answers.
    let _ = http::get(at, "/WATCHDOG=trigger");
    wait::until("it is aborted", || host.systemd.journal("web").contains("exited, status=134"));
}

#[test]
fn a_server_is_heard_in_a_unit_that_can_write_no_file() {
    let (host, at) = activated("ProtectSystem=strict\nReadOnlyPaths=/tmp");
    say(at, "STATUS=busy");
    wait::equal("it is heard", "busy", || host.systemd.show("web", "StatusText"));
}
