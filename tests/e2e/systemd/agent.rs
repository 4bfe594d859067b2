//! `usher-agent.service`.

use std::net::SocketAddr;

use usher_testkit::{Load, wait};

use super::host::{Host, deploy};
use crate::harness::{Instance, Output, shop};

const AGENT: &str = "usher-agent";

/// Two servers, their proxy and a singleton, all under the agent.
fn busy_host() -> (Host, SocketAddr) {
    let (host, front) = (Host::boot(), usher_testkit::address());
    host.systemd.ctl(&["start", AGENT]);
    host.fleet.apply(&format!(
        "{}  billing: {{run: [server], port: auto, singleton: true}}
routers:
  front: {{service: web, http: {{listen: '{front}'}}}}",
        shop(2)
    ));
    host.wait_for_backends(front, 2);
    (host, front)
}

fn servers(host: &Host) -> Vec<Instance> {
    let endpoints = ["shop/web", "shop/billing"].map(|service| host.fleet.endpoints(service));
    endpoints.concat().into_iter().map(Instance::at).collect()
}

fn wait_for_connection(host: &Host, number: usize) {
    let connections =
        || host.systemd.journal(AGENT).matches("connected to the coordinator").count();
    wait::matching("the agent has connected", connections, |count| *count >= number);
}

#[test]
fn a_reload_a_restart_and_a_crash_stop_nothing_and_a_stop_drains() {
    let (host, front) = busy_host();
    let Host { fleet, systemd } = &host;
    let (before, load) = (servers(&host), Load::start(front));
    let slow = fleet.hold(front, "slow");
    assert_eq!(systemd.show(AGENT, "Delegate"), "yes");
    let cgroup = format!("/proc/{}/cgroup", slow.by.pid);
    Output::of(systemd.command("cat").arg(cgroup)).expect_text("/usher-agent.service/usher-");

    let kill = ["kill", "--kill-who=main", "--signal=KILL"];
    let orders =
        [(&["reload"][..], false), (&["restart"], true), (&kill, true), (&["try-restart"], true)];
    for (done, (order, is_new)) in orders.into_iter().enumerate() {
        let old = systemd.show(AGENT, "MainPID");
        systemd.ctl(&[order, &[AGENT]].concat());
        wait_for_connection(&host, done + 2);
        assert_eq!(systemd.show(AGENT, "MainPID") != old, is_new, "{order:?}");
        assert_eq!(servers(&host), before, "{order:?}");
    }
    assert_eq!(systemd.journal(AGENT).matches("Failed with result").count(), 1);
    assert_eq!(fleet.drain_outcomes("shop"), [""; 0]);
    load.stop().assert_no_loss();

    let stop = systemd.spawn_ctl(&["stop", AGENT]);
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    assert!(stop.is_running());
    slow.release().unwrap();
    assert!(stop.wait().success());
    assert!(!before.iter().any(|server| systemd.is_running(server.pid)));
    assert_eq!(systemd.show(AGENT, "Result"), "success");
    assert_eq!(systemd.show(AGENT, "ControlGroup"), "", "something is left in its cgroup");
}

#[test]
fn a_restart_of_every_unit_takes_up_new_flags_and_stops_nothing() {
    let (host, front) = busy_host();
    let (before, load) = (servers(&host), Load::start(front));
    host.configure("agent", "--node a --address 127.0.0.1 --label rack=seven");
    host.systemd.ctl(&["restart", AGENT, "usher-coordinator"]);
    host.fleet.wait_for_text(&["--json", "node", "list"], "seven");
    assert_eq!(servers(&host), before);
    load.stop().assert_no_loss();
}

#[test]
fn upgrading_the_package_stops_nothing_and_removing_it_drains() {
    let (host, front) = busy_host();
    let script = |name: &str, args: &[&str]| {
        let text = std::fs::read_to_string(deploy("debian").join(name)).unwrap();
        host.fleet.spawn_as(name, host.systemd.command("sh").args(["-c", &text, name]).args(args))
    };
    let (before, slow) = (servers(&host), host.fleet.hold(front, "slow"));
    assert!(script("prerm", &["upgrade", "0.2.0"]).wait().success());
    assert!(script("postinst", &["configure", "0.1.0"]).wait().success());
    wait_for_connection(&host, 2);
    assert_eq!(servers(&host), before);

    let removal = script("prerm", &["remove"]);
    host.fleet.wait_until_withdrawn("shop/web", slow.by.address);
    slow.release().unwrap();
    assert!(removal.wait().success());
    assert!(!before.iter().any(|server| host.systemd.is_running(server.pid)));
    assert_eq!(host.systemd.show("usher-coordinator", "ActiveState"), "inactive");
}

#[test]
fn steps_get_home_and_user_although_the_unit_has_neither() {
    let host = Host::boot();
    host.systemd.ctl(&["start", "usher-agent"]);
    host.fleet.apply("name: shop\njobs:\n  who: {run: [printenv, USER, HOME]}");
    let entry = Output::of(host.systemd.command("getent").args(["passwd", "0"])).stdout;
    let fields: Vec<_> = entry.split(':').collect();
    let expected = format!("{}\n{}\n", fields[0], fields[5]);
    assert_eq!(host.fleet.ok(&["logs", "shop/who"]).stdout, expected);
}
