//! The dashboard, the alerts and the manual, against what a fleet exports.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use serde_json::Value;
use usher_testkit::{Signal, address, http, pids, tool};

use super::metrics::{scrape, wait_for_sample};
use super::prometheus::{ALERTS, Prometheus};
use crate::harness::{Fleet, Instance, Output, shop};

const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/guide/observability.md");
const WEB: &str = r#"plan="shop",service="web""#;

#[test]
fn promtool_finds_that_the_alerts_fire_when_they_should() {
    Output::of(tool("promtool").args(["check", "rules", ALERTS])).expect_code(0);
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/observability/alerts.test.yaml");
    Output::of(tool("promtool").args(["test", "rules", cases])).expect_code(0);
}

/// A plan with a proxy, and a Prometheus that scrapes every process.
struct Watched {
    fleet: Fleet,
    prometheus: Prometheus,
    plan: String,
    front: SocketAddr,
    targets: [SocketAddr; 3],
}

#[test]
fn prometheus_sees_each_value_move_and_every_panel_has_data() {
    let watched = Watched::install();
    watched.requests_are_counted();
    watched.an_instance_crashes();
    watched.the_service_goes_down();
    watched.a_canary_waits();
    watched.a_router_fails();
    watched.a_run_fails();
    watched.check_names();
    watched.check_dashboard();

    watched.fleet.ok(&["remove", "shop"]);
    watched.prometheus.sees("usher_plans", 0);
    watched.prometheus.finds(r#"absent({__name__=~"usher_.*",plan="shop"})"#);
}

impl Watched {
    fn install() -> Self {
        let fleet = Fleet::empty();
        let (front, targets @ [leader, agent, proxy]) = (address(), [(); 3].map(|()| address()));
        let prometheus = Prometheus::start(&fleet, &targets);
        fleet.ok(&["tls", "init", "--tls-dir=ca"]);
        fleet.ok(&["tls", "issue", "--tls-dir=ca", "--role=coordinator", "--name=c", "--out=tls"]);
        let listen = format!("--listen={}", address());
        let flag = |address| format!("--metrics-listen={address}");
        fleet.spawn(&["coordinator", "--tls-dir=tls", "--node-ttl=2m", &listen, &flag(leader)]);
        wait_for_sample(leader, "usher_leader 1");
        fleet.spawn(&["agent", "--node=a", "--address=127.0.0.1", &flag(agent)]);
        let plan = format!(
            "{}    rollout: {{canary: [{{instances: 1, wait: 0s, promote: manual}}]}}
routers:
  front: {{service: web, http: {{listen: '{front}'}}, metrics_listen: '{proxy}'}}
",
            shop(2)
        );
        fleet.apply(&plan);
        let watched = Self { fleet, prometheus, plan, front, targets };
        watched.web_has(&[("instances_ready", 2), ("instances_desired", 2), ("routers_down", 0)]);
        watched.web_has(&[("instance_restarts_total", 0), ("canary_waiting", 0)]);
        watched.web_has(&[("service_available", 1), ("service_degraded", 0)]);
        watched.plan_is([1, 0, 0]);
        watched.prometheus.sees(r#"usher_instances_ready{plan="shop",service="front"}"#, 1);
        watched.prometheus.sees("sum(usher_connected)", 2);
        watched.prometheus.sees("usher_router_endpoints", 2);
        watched.prometheus.sees(r#"usher_nodes{state="up"}"#, 1);
        watched
    }

    #[track_caller]
    fn web_has(&self, values: &[(&str, u32)]) {
        for (name, value) in values {
            self.prometheus.sees(&format!("usher_{name}{{{WEB}}}"), *value);
        }
    }

    #[track_caller]
    fn plan_is(&self, values: [u32; 3]) {
        for (name, value) in ["available", "progressing", "degraded"].into_iter().zip(values) {
            self.prometheus.sees(&format!(r#"usher_plan_{name}{{plan="shop"}}"#), value);
        }
    }

    /// Pending or firing.
    #[track_caller]
    fn raises(&self, alert: &str, labels: &str) {
        self.prometheus.sees(&format!(r#"ALERTS{{alertname="Usher{alert}",{labels}}}"#), 1);
    }

    fn requests_are_counted(&self) {
        self.web_has(&[("proxy_requests_total", 0)]);
        for path in ["/", "/", "/?ms=300"] {
            assert_eq!(http::get(self.front, path).unwrap().status, 200);
        }
        self.web_has(&[("proxy_requests_total", 3), ("proxy_latency_seconds_count", 3)]);
        self.prometheus.finds("usher_proxy_latency_seconds_sum >= 0.3");
        self.prometheus.finds(r#"usher_proxy_latency_seconds_bucket{le="0.25"} < 3"#);
        self.prometheus.sees("sum(usher_proxy_errors_total)", 0);
    }

    fn an_instance_crashes(&self) {
        pids::signal(Instance::at(self.front).pid, Signal::KILL);
        self.web_has(&[("instance_restarts_total", 1), ("instances_ready", 2)]);
    }

    fn the_service_goes_down(&self) {
        self.fleet.write("unready", "");
        self.web_has(&[("instances_ready", 0), ("service_available", 0), ("service_degraded", 1)]);
        self.plan_is([0, 0, 1]);
        self.prometheus.sees("usher_router_endpoints", 0);
        for _ in 0..4 {
            assert_eq!(http::get(self.front, "/").unwrap().status, 503);
        }
        self.prometheus.sees(r#"usher_proxy_errors_total{cause="no_instance"}"#, 4);
        for alert in ["ServiceIsDown", "ServiceIsDegraded", "RequestsAreFailing"] {
            self.raises(alert, WEB);
        }
        self.raises("PlanIsDegraded", r#"plan="shop""#);
        self.fleet.remove("unready");
        self.web_has(&[("instances_ready", 2), ("service_degraded", 0)]);
    }

    fn a_canary_waits(&self) {
        self.fleet.try_apply(&self.plan, &["--detach", "--var=version=2"]).expect_code(0);
        self.web_has(&[("canary_waiting", 1)]);
        self.plan_is([1, 1, 0]);
        self.raises("CanaryIsWaiting", WEB);
        self.fleet.ok(&["promote", "shop"]);
        self.web_has(&[("canary_waiting", 0)]);
        self.prometheus.sees(r#"usher_drain_duration_seconds_count{outcome="clean"}"#, 2);
        self.prometheus.sees(r#"usher_router_wait_seconds_count{router="shop/front@a"}"#, 2);
        self.prometheus.sees(r#"usher_run_duration_seconds_count{kind="upgrade"}"#, 1);
    }

    fn a_router_fails(&self) {
        let router = ["router", "run", "haproxy", "--service=shop/web", "--id=lb", "--backend=web"];
        let router =
            self.fleet.spawn(&[&router[..], &["--socket=missing", "--server-file=none"]].concat());
        self.web_has(&[("routers_down", 1)]);
        self.raises("RouterCannotConfirm", WEB);
        self.fleet.ok(&["scale", "shop/web", "1", "--force"]);
        self.web_has(&[("instances_desired", 1)]);
        self.raises("DrainWasNotClean", &format!(r#"{WEB},outcome="forced""#));
        router.terminate();
        self.fleet.ok(&["router", "forget", "lb"]);
        self.web_has(&[("routers_down", 0)]);
    }

    fn a_run_fails(&self) {
        let plan = format!("{}jobs:\n  migrate: {{run: exit 1}}\n", self.plan);
        let plan = plan.replace("replicas: 2", "replicas: 1");
        self.fleet.try_apply(&plan, &["--var=version=2"]).expect_code(1);
        self.raises("RunFailed", r#"plan="shop",service="migrate""#);
    }

    fn check_names(&self) {
        let pages = self.targets.map(scrape);
        for page in &pages {
            self.fleet.write("page", page);
            let mut check = self.fleet.program("sh");
            Output::of(check.args(["-c", "promtool check metrics < page"])).expect_code(0);
        }
        let all = pages.concat();
        let exported = names(&all);
        for used in [&fs::read_to_string(ALERTS).unwrap(), DASHBOARD] {
            assert_eq!(names(used).difference(&exported).collect::<Vec<_>>(), [&""; 0]);
        }
        let families = all.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names);
        let documented =
            MANUAL.lines().filter(|line| line.starts_with("| `usher_")).flat_map(names);
        assert_eq!(documented.collect::<BTreeSet<_>>(), families.collect());
    }

    /// Each query has had a result, with the labels that its legend uses.
    fn check_dashboard(&self) {
        let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
        let panels = dashboard["panels"].as_array().unwrap();
        for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let [query, legend] = ["expr", "legendFormat"].map(|it| target[it].as_str().unwrap());
            let query = query.replace("$__rate_interval", "1m").replace("$plan", "shop");
            let samples = self.prometheus.finds(&format!("count_over_time(({query})[10m:500ms])"));
            for (label, _) in legend.split("{{").filter_map(|part| part.split_once("}}")) {
                assert!(samples[0].labels.contains_key(label), "{query} has no {label}");
            }
        }
    }
}

/// The words in `text` that name a metric.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("usher_")).collect()
}
