//! Every routine change in turn, to gunicorn under load, on a host that is set up from the manual.
//!
//! The agent runs `site/web`, with its routers in the plan. `shop/web` is three units under
//! `usher exec`, with routers that are units too. Each is behind both HAProxy and the built-in proxy.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use usher_testkit::http::Connection;
use usher_testkit::{Load, Report, address, tool_path, wait};

use super::haproxy::{self, CONFIG, MASTER_SOCKET, SOCKET};
use super::host::Host;
use crate::harness::Output;

/// Its default worker would close each connection after one request.
const GUNICORN: &str = "gunicorn --worker-class gthread --threads 8 app";
const REPLICAS: usize = 2;
const UNITS: [&str; 3] = ["web1", "web2", "web3"];

/// A balancer's port, under load from the first change to the last.
struct Front {
    name: &'static str,
    address: SocketAddr,
    load: Load,
    /// As of the end of the last phase.
    counted: Report,
}

struct Site {
    /// Of `site/web` and then of `shop/web`, each with HAProxy's first.
    fronts: [Front; 4],
    host: Host,
}

impl Site {
    fn start() -> Self {
        tool_path("gunicorn");
        let host = Host::boot();
        let Host { fleet, systemd } = &host;
        let (site_haproxy, site_proxy, shop_haproxy) = (address(), address(), address());
        fleet.write("app.py", include_str!("app.py"));
        haproxy::start(systemd, &[("site", site_haproxy), ("shop", shop_haproxy)]);

        systemd.ctl(&["start", "usher-agent"]);
        fleet.apply(&format!(
            "name: site
vars: {{version: v1}}
services:
  web:
    run: {GUNICORN} --bind 127.0.0.1:$PORT
    env: {{VERSION: '${{{{ version }}}}'}}
    replicas: {REPLICAS}
    port: auto
routers:
  proxy: {{service: web, http: {{listen: '{site_proxy}'}}}}
  haproxy:
    service: web
    haproxy: {{socket: {SOCKET}, backend: site, master_socket: {MASTER_SOCKET}, server_file: {CONFIG}}}"
        ));

        let shop_proxy = host.start_router("proxy");
        let flags = format!("--socket {SOCKET} --master-socket {MASTER_SOCKET}");
        let flags = format!("--service shop/web --backend shop {flags} --server-file {CONFIG}");
        host.configure("router-haproxy", &format!("haproxy {flags}"));
        systemd.ctl(&["start", "usher-router@haproxy"]);
        for unit in UNITS {
            let at = address();
            host.wrap(unit, at, "", &format!("{GUNICORN} --bind {at}"));
        }
        systemd.ctl(&[&["start"], &UNITS[..]].concat());

        let fronts = [
            ("site/web behind HAProxy", site_haproxy),
            ("site/web behind the proxy", site_proxy),
            ("shop/web behind HAProxy", shop_haproxy),
            ("shop/web behind the proxy", shop_proxy),
        ];
        let fronts = fronts.map(|(name, address)| {
            let serves =
                || usher_testkit::http::post(address, "/").is_ok_and(|it| it.status == 200);
            wait::until(&format!("{name} serves"), serves);
            Front { name, address, load: Load::start(address), counted: Report::default() }
        });
        let site = Self { fronts, host };
        site.wait_for_workers("v1", REPLICAS);
        site.wait_for_workers("unit", UNITS.len());
        site
    }

    /// Waits until so many workers of this version have answered, ever, through each of its balancers.
    fn wait_for_workers(&self, version: &str, count: usize) {
        let (site, shop) = self.fronts.split_at(2);
        for Front { name, load, .. } in if version == "unit" { shop } else { site } {
            let workers =
                || load.report().answers.keys().filter(|it| it.starts_with(version)).count();
            wait::equal(&format!("{name} has reached each worker of {version}"), count, workers);
        }
    }

    /// The pids of every gunicorn's master and worker.
    fn gunicorns(&self) -> BTreeSet<String> {
        let pids = Output::of(self.host.systemd.command("pgrep").arg("^gunicorn")).stdout;
        pids.lines().map(str::to_owned).collect()
    }

    /// Prints what was sent and lost since the last phase.
    fn count(&mut self, phase: &str) {
        for Front { name, load, counted, .. } in &mut self.fronts {
            load.wait_for_more();
            let now = load.report();
            let (sent, lost) = (now.sent - counted.sent, now.failed - counted.failed);
            println!("{phase}: {name}: {sent} sent, {lost} lost");
            *counted = now;
        }
    }

    /// Requires that no request has been lost so far, and so many drains of each service, all clean.
    #[track_caller]
    fn end_phase(&mut self, phase: &str, site_drains: usize, shop_drains: usize) {
        self.count(phase);
        for Front { name, counted, .. } in &self.fronts {
            assert_eq!(counted.failed, 0, "{phase}: {name}: {counted:#?}");
        }
        for (plan, drains) in [("site", site_drains), ("shop", shop_drains)] {
            let outcomes = self.host.fleet.drain_outcomes(plan);
            let events = || self.host.fleet.ok(&["events", plan]).stdout;
            assert_eq!(outcomes, vec!["clean"; drains], "{phase}: {}", events());
        }
    }

    fn reload_haproxy(&self) {
        haproxy::reload(&self.host.systemd);
        self.fronts[0].load.wait_for_more();
    }

    /// Reloads from the start of a roll to its end.
    fn roll_while_haproxy_reloads(&self, version: &str) {
        let fleet = &self.host.fleet;
        // The request keeps an old worker alive, and that keeps the first drain open across a reload.
        let mut slow = Connection::open(self.fronts[0].address).unwrap();
        slow.send("POST", "/hold", "order").unwrap();
        wait::until("a request is held", || fleet.path("held").exists());
        self.reload_haproxy();
        let old = fleet.endpoints("site/web");
        let roll = fleet.spawn(&["apply", "plan.yaml", "--var", &format!("version={version}")]);
        wait::until("a drain has begun", || {
            let serving = fleet.endpoints("site/web");
            self.reload_haproxy();
            old.iter().any(|server| !serving.contains(server))
        });
        assert!(roll.is_running());
        fleet.remove("held");
        assert_eq!(slow.receive().unwrap().status, 200);
        wait::until("the roll ends", || {
            self.reload_haproxy();
            !roll.is_running()
        });
        assert!(roll.wait().success());
    }

    fn replace_proxies(&self) {
        let Host { fleet, systemd } = &self.host;
        let old = systemd.show("usher-router@proxy", "MainPID");
        systemd.ctl(&["restart", "usher-router@proxy"]);
        assert_ne!(systemd.show("usher-router@proxy", "MainPID"), old);
        fleet.ok(&["restart", "site/proxy"]);
    }

    fn restart_agent(&self) {
        let systemd = &self.host.systemd;
        let connections =
            || systemd.journal("usher-agent").matches("connected to the coordinator").count();
        let (agent, before) = (systemd.show("usher-agent", "MainPID"), connections());
        systemd.ctl(&["restart", "usher-agent"]);
        wait::matching("the new agent has connected", connections, |now| *now > before);
        assert_ne!(systemd.show("usher-agent", "MainPID"), agent);
    }

    /// Sends every gunicorn SIGTERM with no drain, as systemd alone would, until each front has a loss.
    fn stop_without_drains(&self) {
        wait::until("each front has lost a request", || {
            // Some of them may have exited since they were listed.
            Output::of(self.host.systemd.command("kill").args(self.gunicorns()));
            self.fronts.iter().all(|front| front.load.report().failed > 0)
        });
    }
}

#[test]
fn no_routine_change_loses_a_request_and_a_stop_without_a_drain_does() {
    let mut site = Site::start();
    site.end_phase("start", 0, 0);

    site.host.fleet.ok(&["apply", "plan.yaml", "--var", "version=v2"]);
    site.wait_for_workers("v2", REPLICAS);
    site.end_phase("roll", REPLICAS, 0);

    (0..3).for_each(|_| site.reload_haproxy());
    site.end_phase("reloads", REPLICAS, 0);

    site.roll_while_haproxy_reloads("v3");
    site.wait_for_workers("v3", REPLICAS);
    site.end_phase("roll with reloads", 2 * REPLICAS, 0);

    let gunicorns = site.gunicorns();
    assert_eq!(gunicorns.len(), 2 * (REPLICAS + UNITS.len()));
    site.replace_proxies();
    site.end_phase("new proxies", 2 * REPLICAS, 0);

    site.restart_agent();
    site.end_phase("new agent", 2 * REPLICAS, 0);
    assert_eq!(site.gunicorns(), gunicorns);

    site.host.systemd.ctl(&[&["restart"], &UNITS[..]].concat());
    site.wait_for_workers("unit", 2 * UNITS.len());
    site.end_phase("three units at once", 2 * REPLICAS, UNITS.len());
    assert_eq!(site.gunicorns().intersection(&gunicorns).count(), 2 * REPLICAS);

    // The new agent and the plan's new proxy have not yet had to drain anything.
    site.host.fleet.ok(&["apply", "plan.yaml", "--var", "version=v4"]);
    site.wait_for_workers("v4", REPLICAS);
    site.end_phase("last roll", 3 * REPLICAS, UNITS.len());

    site.stop_without_drains();
    site.count("control");
    for Front { name, counted, .. } in &site.fronts {
        assert!(counted.failed > 0, "{name} cannot show a loss");
    }
}
