//! OTLP export.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use usher_testkit::wait;
use usher_tls::Credentials;

use super::collector::{Collector, Span};
use crate::harness::{Fleet, Output, Store, shop};

const SECRET: &str = "hunter2";

fn exporting(mut command: Command, collector: &Collector, protocol: &str) -> Command {
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address));
    command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    // Also how long an exiting process waits for the collector.
    command.env("OTEL_BSP_EXPORT_TIMEOUT", "30000");
    command
}

/// Each span of `trace` as its service and the names from the root down to it.
fn paths(spans: &[Span], trace: &str) -> BTreeSet<String> {
    let find = |id: &str| spans.iter().find(|span| span.trace == trace && span.id == id);
    let path = |span: &Span| {
        let line: Vec<_> = std::iter::successors(Some(span), |span| find(&span.parent)).collect();
        let names: Vec<_> = line.iter().rev().map(|span| span.name.as_str()).collect();
        let orphan = if line[line.len() - 1].parent.is_empty() { "" } else { "? > " };
        format!("{orphan}{} [{}]", names.join(" > "), span.service)
    };
    spans.iter().filter(|span| span.trace == trace).map(path).collect()
}

#[test]
fn a_rollout_is_one_trace_across_processes_and_a_change_of_leader() {
    let collector = Collector::start(None);
    let fleet = Fleet::builder().store(Store::Etcd).coordinators(2).prepare();
    let coordinator = |index, name, protocol| {
        let mut command = exporting(fleet.coordinator_command(index), &collector, protocol);
        command.env("OTEL_SERVICE_NAME", name).arg("--log-format=json");
        fleet.spawn_as(name, &mut command)
    };
    let old = coordinator(0, "old leader", "grpc");
    assert_eq!(fleet.leader(), 0);
    let new = coordinator(1, "new leader", "http/protobuf");
    fleet.spawn_as("agent", &mut exporting(fleet.agent_command("a", &[]), &collector, "grpc"));
    let front = usher_testkit::address();
    fleet.apply(&format!(
        "{}    stage: app
    rollout: {{canary: {{wait: 0s}}}}
    env: {{PASSWORD: {SECRET}}}
    pre_stop: [{{name: flush, run: 'echo $TRACEPARENT > hook-trace'}}]
stages: [app]
routers:
  front: {{stage: app, service: web, http: {{listen: '{front}'}}}}",
        shop(1)
    ));

    let slow = fleet.hold(front, "slow");
    let apply = fleet.command(&["apply", "plan.yaml", "--var", "version=2"]);
    let apply = fleet.spawn_as("apply", &mut exporting(apply, &collector, "http/protobuf"));
    fleet.wait_until_withdrawn("shop/web", slow.by.address);
    assert!(old.terminate().success());
    wait::equal("the standby leads", 1, || fleet.leader());
    slow.release().unwrap();
    assert!(apply.wait().success());

    let root = collector.spans().into_iter().find(|span| span.name == "usher apply").unwrap();
    let call = "usher apply > usher.v1.OperatorService/Apply";
    let served = format!("{call} > usher.v1.OperatorService/Apply");
    let run = format!("{served} > run upgrade shop");
    let step = format!("{run} > stage app > step web");
    let expected = BTreeSet::from([
        format!("{call} [usher]"),
        format!("{served} [old leader]"),
        format!("{run} [new leader]"),
        format!("{step} [new leader]"),
        format!("{step} > canary step 1 of 1 [old leader]"),
        format!("{step} > rollout [new leader]"),
        format!("{step} > start [usher-agent]"),
        format!("{step} > drain [new leader]"),
        format!("{step} > drain > wait for router [new leader]"),
        format!("{step} > drain > router.drain [usher-router]"),
        format!("{step} > drain > hook flush [usher-agent]"),
        format!("{step} > drain > signal [usher-agent]"),
        format!("{step} > drain > exit [usher-agent]"),
    ]);
    wait::matching(
        "the trace is whole",
        || paths(&collector.spans(), &root.trace),
        |paths| paths.is_superset(&expected) && !paths.iter().any(|path| path.starts_with('?')),
    );

    let spans = collector.spans();
    let hook = spans.iter().find(|span| span.name == "hook flush").unwrap();
    assert_eq!(fleet.read("hook-trace"), format!("00-{}-{}-01\n", root.trace, hook.id));
    let canary = spans.iter().find(|span| span.name == "canary step 1 of 1").unwrap();
    let release = ["finding", "new.requests", "new.errors", "old.requests", "old.errors"]
        .map(|key| canary.attributes[&format!("usher.release.{key}")].as_str());
    assert_eq!(release, ["inconclusive", "0", "0", "0", "0"]);
    let by_old = |span: &&Span| span.service == "old leader" && span.trace == root.trace;
    let served = spans.iter().filter(by_old).find(|span| span.name.ends_with("/Apply")).unwrap();
    let rpc = ["system", "service", "method", "grpc.status_code"]
        .map(|key| served.attributes[&format!("rpc.{key}")].as_str());
    assert_eq!(rpc, ["grpc", "usher.v1.OperatorService", "Apply", "0"]);
    assert_eq!((served.protocol, root.protocol), ("grpc", "http/protobuf"));
    assert!(!spans.iter().any(|span| span.text.contains(SECRET)));

    assert!(new.terminate().success());
    let log = new.stderr();
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_ne!(lines.filter(|line| line["trace_id"] == root.trace).count(), 0);
    assert!(!log.contains(SECRET));
}

#[test]
fn a_collector_that_never_answers_holds_up_no_rollout_and_no_exit() {
    let address = usher_testkit::address();
    let _silent = TcpListener::bind(address).unwrap();
    let fleet = Fleet::builder().prepare();
    let silenced = |mut command: Command, protocol| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"));
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_BSP_MAX_QUEUE_SIZE", "1");
        command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
        command
    };
    let mut coordinator = silenced(fleet.coordinator_command(0), "grpc");
    let coordinator = fleet.spawn_as("coordinator", &mut coordinator);
    fleet.leader();
    let agent = fleet.spawn_as("agent", &mut silenced(fleet.agent_command("a", &[]), "grpc"));
    fleet.apply(&shop(1));

    let restart =
        Output::of(&mut silenced(fleet.command(&["restart", "shop/web"]), "http/protobuf"));
    assert!(restart.succeeded());
    assert!(agent.terminate().success() && coordinator.terminate().success());
    // A command that had waited for the collector would have said that it gave up.
    let brief = Output::of(&mut silenced(fleet.command(&["plan", "schema"]), "http/protobuf"));
    assert!(!brief.expect_code(0).text().contains("dropping spans"));
}

#[test]
fn a_command_joins_its_callers_trace_over_mutual_tls() {
    let fleet = Fleet::empty();
    fleet.ok(&["tls", "init", "--tls-dir=ca"]);
    for (role, out) in [("coordinator", "collector"), ("viewer", "client")] {
        fleet.ok(&["tls", "issue", "--tls-dir=ca", "--role", role, "--name", out, "--out", out]);
    }
    let collector = Collector::start(Some(Credentials::open(&fleet.path("collector")).unwrap()));
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    for protocol in ["grpc", "http/protobuf"] {
        let mut command = exporting(fleet.command(&["plan", "schema"]), &collector, protocol);
        command.env("TRACEPARENT", format!("00-{trace}-{parent}-01")).envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{}", collector.address).as_str()),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "client/ca.crt"),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client/tls.crt"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "client/tls.key"),
        ]);
        Output::of(&mut command).expect_code(0);
        let span = collector.spans().pop().unwrap();
        assert_eq!((span.protocol, &*span.trace, &*span.parent), (protocol, trace, parent));
    }
}

#[test]
fn a_mistake_in_an_otel_variable_is_named_and_stops_nothing() {
    let fleet = Fleet::empty();
    let mut command = fleet.command(&["plan", "schema"]);
    Output::of(command.env("OTEL_TRACES_EXPORTER", "zipkin"))
        .expect_code(0)
        .expect_text("OTEL_TRACES_EXPORTER");
}

#[test]
fn spans_arrive_with_any_setting_that_the_specification_allows_or_ignores() {
    let (fleet, collector) = (Fleet::empty(), Collector::start(None));
    let mut lost = Vec::new();
    for protocol in ["grpc", "http/protobuf"] {
        for setting in [
            ("OTEL_TRACES_EXPORTER", "OTLP"),
            ("OTEL_TRACES_EXPORTER", "otlp,console"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", &protocol.to_uppercase()),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "smoke-signals"),
            ("OTEL_BSP_SCHEDULE_DELAY", "1s"),
            ("OTEL_BSP_EXPORT_TIMEOUT", "0"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", ""),
        ] {
            let before = collector.spans().len();
            let mut command = exporting(fleet.command(&["plan", "schema"]), &collector, protocol);
            command.envs([("OTEL_EXPORTER_OTLP_HEADERS", "key=a%20b"), setting]);
            Output::of(&mut command).expect_code(0);
            let arrived = collector.spans().get(before).is_some_and(|it| it.protocol == protocol);
            if !arrived || collector.headers().get("key").is_none_or(|key| key != "a b") {
                lost.push(format!("{protocol} with {setting:?}"));
            }
        }
    }
    assert!(lost.is_empty(), "{lost:#?}");
}
