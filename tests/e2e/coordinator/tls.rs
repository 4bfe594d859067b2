//! A fleet under mutual TLS, set up with `usher tls`.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use futures_util::{StreamExt, stream};
use tokio::runtime::Runtime;
use usher_client::Link;
use usher_model::route::{self, Confirmation};
use usher_model::{agent, ids};
use usher_proto::FromRouter;
use usher_proto::v1::RouteRequest;
use usher_testkit::wait;

use crate::agents::pretended::{self, Pretended};
use crate::harness::{Fleet, Instance, Output, shop};
use crate::ui::Ui;

struct Secured {
    fleet: Fleet,
    address: String,
}

impl Secured {
    fn start() -> Self {
        let lab = Self { fleet: Fleet::empty(), address: usher_testkit::address().to_string() };
        lab.fleet.ok(&["tls", "init"]);
        for (role, name) in [("coordinator", "c1"), ("operator", "olga"), ("agent", "a")] {
            lab.issue(role, name, &[]);
        }
        lab.start_coordinator();
        lab
    }

    fn start_coordinator(&self) {
        let listen = ["--listen", &self.address, "--tls-dir", "data/ca/coordinator-c1"];
        let mut coordinator = self.fleet.command(&["coordinator", "--node-ttl", "2m"]);
        self.fleet.spawn_as("coordinator", coordinator.args(listen));
        self.fleet.wait_for_text(
            &self.by("data/ca/operator-olga", &["leader"]),
            &format!("{}\n", self.address),
        );
    }

    fn issue(&self, role: &str, name: &str, more: &[&str]) {
        self.fleet.ok(&[&["tls", "issue", "--role", role, "--name", name], more].concat());
    }

    fn by<'a>(&'a self, dir: &'a str, args: &[&'a str]) -> Vec<&'a str> {
        [&["--coordinator", &self.address, "--tls-dir", dir], args].concat()
    }

    fn run(&self, holder: &str, args: &[&str]) -> Output {
        self.fleet.run(&self.by(&format!("data/ca/{holder}"), args))
    }

    /// A connection with a new certificate of the service `shop/api`.
    fn link_as_api(&self, runtime: &Runtime) -> Link {
        self.issue("service", "shop/api", &["--out", "api"]);
        let link = pretended::link(self.address.parse().unwrap(), Some(self.fleet.path("api")));
        runtime.block_on(wait::within("it connects", link))
    }

    fn start_agent(&self) {
        let args = self.by("data/ca/agent-a", &["agent", "--node", "a"]);
        self.fleet.spawn_as("agent", &mut self.fleet.command(&args));
    }
}

#[test]
fn a_plan_with_a_router_rolls_under_tls_and_a_viewer_can_only_look() {
    let (lab, front): (_, SocketAddr) = (Secured::start(), usher_testkit::address());
    lab.start_agent();
    let router = format!("routers:\n  front: {{service: web, http: {{listen: '{front}'}}}}\n");
    lab.fleet.write("plan.yaml", &(shop(1) + &router));
    lab.run("operator-olga", &["apply", "plan.yaml"]).expect_code(0);
    lab.run("operator-olga", &["restart", "shop/web"]).expect_code(0);
    assert!(Instance::at(front).is_running());

    lab.issue("viewer", "vic", &[]);
    lab.run("viewer-vic", &["--json", "events", "shop"])
        .expect_code(0)
        .expect_text("operator olga");
    let steering = ["cancel", "promote", "pause", "resume"].map(|command| [command, "shop"]);
    for args in [["restart", "shop/web"], ["logs", "shop/web"]].into_iter().chain(steering) {
        let refused = lab.run("viewer-vic", &args).expect_code(3);
        refused.expect_text("viewer vic may not");
    }
}

/// Every kind of command prints the secret and fails.
const LEAKY: &str = "name: leaky
x-step: &step {env: {KEY: hunter2}, diagnose: echo $KEY}
services:
  probed: {<<: *step, run: sleep 600, ready: {run: echo $KEY; touch probed; false}}
  prepared: {<<: *step, run: sleep 600, prepare: echo $KEY; touch prepared; false}
  unclear: {<<: *step, run: sleep 600, remove_when: {run: echo $KEY; touch unclear; exit 9}}
jobs:
  job: {<<: *step, run: 'until test -e probed -a -e prepared -a -e unclear; do sleep 0.05; done; echo $KEY; false'}
";

#[test]
fn an_env_value_that_commands_print_reaches_no_viewer_event_or_coordinator_log() {
    let lab = Secured::start();
    lab.start_agent();
    lab.issue("viewer", "vic", &[]);
    lab.fleet.write("plan.yaml", LEAKY);
    lab.run("operator-olga", &["apply", "plan.yaml"]).expect_code(1).expect_text("hunter2");
    for command in ["status", "describe", "runs", "events", "timeline"] {
        let seen = lab.run("viewer-vic", &["--json", command, "leaky"]).expect_code(0).text();
        assert!(!seen.contains("hunter2"), "{seen}");
    }
    let ui = |dir| Ui::start(&lab.fleet, &lab.by(dir, &[]));
    let (viewer, operator) = (ui("data/ca/viewer-vic"), ui("data/ca/operator-olga"));
    assert!(operator.content("/plans/leaky/runs/1").contains("hunter2"));
    let logs = || viewer.content("/plans/leaky/logs/job");
    wait::matching("the logs are refused", logs, |it| it.contains("viewer vic may not"));
    for page in ["/", "/events", "/plans/leaky", "/plans/leaky/runs/1", "/plans/leaky/logs/job"] {
        let seen = viewer.content(page);
        assert!(seen.contains("leaky") && !seen.contains("hunter2"), "{seen}");
    }
    let command = format!("usher describe leaky --run 1 --coordinator {} --tls-dir /", lab.address);
    assert!(viewer.content("/").contains(&command), "{}", viewer.content("/"));
    assert!(
        logs().contains(&format!("{}</code>", lab.address)) && logs().contains("Add an operator")
    );
    lab.run("operator-olga", &["get", "leaky"]).expect_code(0).expect_text("hunter2");
    let restart = ["restart", "leaky/web", "--instance=1"];
    for command in [&["get", "leaky"][..], &["scale", "leaky/web", "1"], &restart] {
        lab.run("viewer-vic", command).expect_code(3);
    }
    assert!(!lab.fleet.process("coordinator").log().contains("hunter2"));
    // The agent logs the last line of a failing probe or `remove_when`, and no other output.
    let log = lab.fleet.process("agent").log();
    for line in log.lines().filter(|line| line.contains("hunter2")) {
        assert!(line.contains(": the probe ") || line.contains(": remove_when "), "{line}");
    }
}

#[test]
fn the_evidence_of_a_hang_and_of_a_failed_check_is_for_operators_alone() {
    let lab = Secured::start();
    lab.start_agent();
    lab.issue("viewer", "vic", &[]);
    let keys = "    env: {KEY: hunter2}
    live: {run: 'echo $KEY; ! rm hang', failures: 1, interval: 100ms, timeout: 30s}
    diagnose: echo stack $KEY
    rollout: {canary: {wait: 0s, check: echo check $KEY; false}}
";
    lab.fleet.write("plan.yaml", &(shop(1) + keys));
    lab.run("operator-olga", &["apply", "plan.yaml"]).expect_code(0);
    lab.fleet.write("hang", "");
    lab.fleet
        .wait_for_text(&lab.by("data/ca/viewer-vic", &["status"]), "Recent hangs\n  shop/web/");
    let evidence = "its diagnosis exited with status 0\n    | stack hunter2";
    lab.run("operator-olga", &["describe", "shop"]).expect_text(evidence);
    lab.fleet.wait_for_text(&lab.by("data/ca/viewer-vic", &["endpoints", "shop/web"]), ":");
    let upgrade = lab.run("operator-olga", &["apply", "plan.yaml", "--var=version=2"]);
    upgrade.expect_code(1).expect_text("| check hunter2");

    let described =
        lab.run("viewer-vic", &["describe", "shop"]).expect_text("its diagnosis exited");
    described.expect_text("the check of canary step 1 exited");
    for command in ["status", "describe", "wait", "events", "timeline"] {
        let seen = lab.run("viewer-vic", &["--json", command, "shop"]).text();
        assert!(seen.contains("shop/web") && !seen.contains("hunter2"), "{seen}");
    }
}

#[test]
fn whoever_is_turned_away_is_told_why() {
    let lab = Secured::start();
    lab.run("agent-a", &["agent", "--node", "b"]).expect_code(3).expect_text("speak for node b");

    lab.fleet.ok(&["tls", "init", "--tls-dir", "other"]);
    lab.issue("operator", "eve", &["--tls-dir", "other", "--out", "data/ca/eve"]);
    lab.run("eve", &["status"]).expect_code(3).expect_text("not signed by an authority in ca.crt");
    lab.fleet.write("data/ca/eve/ca.crt", &lab.fleet.read("data/ca/ca.crt"));
    lab.run("eve", &["status"]).expect_code(3).expect_text("does not trust");

    let listen = ["coordinator", "--listen", &lab.address, "--tls-dir", "data/ca/agent-a"];
    lab.fleet.run(&listen).expect_code(2).expect_text("--role coordinator");
}

#[test]
fn usher_exec_with_another_services_certificate_says_so_and_does_not_hold_sigterm_back() {
    let lab = Secured::start();
    lab.issue("service", "shop/api", &["--out", "data/ca/api"]);
    let port = format!("--port={}", usher_testkit::port());
    let args = ["exec", "--service=shop/web", &port, "--drain-deadline=1h", "--", "server"];
    let exec = lab.fleet.spawn_as("exec", &mut lab.fleet.command(&lab.by("data/ca/api", &args)));
    exec.wait_for_log("listening");
    exec.wait_for_log("may not register shop/web");
    assert_eq!(exec.terminate().code(), Some(143));
    assert!(exec.log().contains("no router ever had it, as it was not allowed"), "{}", exec.log());
}

#[test]
fn a_running_coordinator_takes_up_a_new_certificate_and_status_warns_while_it_is_short_lived() {
    let lab = Secured::start();
    let status = || lab.run("operator-olga", &["status"]).expect_code(0).text();
    lab.issue("coordinator", "c1", &["--valid-for", "2d"]);
    assert!(status().contains("the certificate of coordinator c1 expires at"));
    lab.issue("coordinator", "c1", &[]);
    assert!(!status().contains("expires"));

    // Only a server that presents the new certificate is accepted by a client of the new authority.
    fs::rename(lab.fleet.path("data/ca"), lab.fleet.path("data/old")).unwrap();
    lab.fleet.ok(&["tls", "init"]);
    lab.issue("coordinator", "c1", &[]);
    lab.issue("operator", "olga", &[]);
    status();
    lab.fleet.run(&lab.by("data/old/operator-olga", &["status"])).expect_code(3);
}

#[test]
fn a_service_that_runs_as_another_user_cannot_read_the_agents_key() {
    let lab = Secured::start();
    lab.start_agent();
    // Only usher's own modes stand in the way.
    fs::set_permissions(lab.fleet.dir(), fs::Permissions::from_mode(0o755)).unwrap();
    let job = "{user: nobody, run: cat plan.yaml data/ca/agent-a/tls.key}";
    lab.fleet.write("plan.yaml", &format!("name: peek\njobs:\n  peek: {job}\n"));
    let failed = lab.run("operator-olga", &["apply", "plan.yaml"]).expect_code(1);
    assert!(!failed.text().contains("PRIVATE KEY"));
    if rustix::process::geteuid().is_root() {
        failed.expect_text("tls.key: Permission denied");
    }
}

#[test]
fn bad_requests_for_certificates_are_refused_with_the_remedy() {
    let fleet = Fleet::empty();
    let issue = |more: &[&str]| fleet.run(&[&["tls", "issue"], more].concat()).expect_code(2);
    issue(&["--role", "agent", "--name", "a"]).expect_text("usher tls init");
    fleet.ok(&["tls", "init"]);
    fleet.run(&["tls", "init"]).expect_code(2).expect_text("exists");
    issue(&["--role", "admin", "--name", "a"]).expect_text("operator");
    issue(&["--role", "service", "--name", "web"]).expect_text("shop/web");
    issue(&["--role", "coordinator", "--name", "c", "--san", "c:7480"]).expect_text("no port");
    issue(&["--role", "agent", "--name", "a", "--valid-for", "30"]).expect_text("90d");
}

#[test]
fn a_revoked_holder_is_cut_off_and_stays_out_until_it_has_a_new_certificate() {
    let lab = Secured::start();
    lab.issue("viewer", "vic", &[]);
    lab.issue("viewer", "val", &[]);
    lab.start_agent();
    let follower = lab.fleet.spawn(&lab.by("data/ca/viewer-vic", &["events", "--follow"]));
    follower.wait_until("it follows", || follower.stdout().contains("joined"));

    let revoke = |name| lab.run("operator-olga", &["tls", "revoke", "--role=viewer", name]);
    revoke("--name=vik").expect_code(0).expect_text("check their spelling");
    revoke("--name=vic").expect_code(0).expect_text("Connections ended: 1.");
    assert_eq!(follower.wait().code(), Some(3));
    lab.run("viewer-vic", &["status"]).expect_code(3).expect_text("has been revoked");
    lab.run("viewer-val", &["events"]).expect_code(0).expect_text("viewer vic were revoked");
    let own = ["tls", "revoke", "--role=coordinator", "--name=c1"];
    lab.run("operator-olga", &own).expect_code(2).expect_text("change the authority");

    lab.fleet.ok(&["backup", "fleet.backup"]);
    assert!(lab.fleet.process("coordinator").terminate().success());
    lab.fleet.ok(&["restore", "fleet.backup", "--replace"]);
    lab.start_coordinator();
    lab.run("viewer-vic", &["status"]).expect_code(3).expect_text("has been revoked");
    lab.issue("viewer", "vic", &[]);
    lab.run("viewer-vic", &["status"]).expect_code(0);
}

#[test]
fn a_service_that_routes_another_and_confirms_nothing_stalls_no_rollout() {
    let (lab, runtime) = (Secured::start(), Runtime::new().unwrap());
    lab.start_agent();
    lab.fleet.write("plan.yaml", &shop(1).replace("deadline: 2m", "deadline: 3s"));
    lab.run("operator-olga", &["apply", "plan.yaml"]).expect_code(0);

    let hello = FromRouter::Hello(route::Hello {
        id: "idle".parse().unwrap(),
        process: ids::Nonce(1),
        service: "shop/web".parse().unwrap(),
        port: String::new(),
        kind: "client".into(),
        transient: true,
        cluster: None,
        abilities: Default::default(),
        unit: None,
    });
    let beats = stream::repeat(()).then(|()| async {
        tokio::time::sleep(route::HEARTBEAT).await;
        FromRouter::Confirmation(Confirmation::Heartbeat)
    });
    let requests = stream::iter([hello]).chain(beats).map(RouteRequest::from);
    let link = lab.link_as_api(&runtime);
    let mut updates = runtime.block_on(link.discovery().route(requests)).unwrap().into_inner();
    runtime.block_on(wait::within("it has a snapshot", updates.message())).unwrap().unwrap();

    lab.run("operator-olga", &["restart", "shop/web"]).expect_code(0).expect_text("assumed");
}

#[test]
fn a_service_cannot_take_the_name_of_a_node_that_has_yet_to_join() {
    let (lab, runtime) = (Secured::start(), Runtime::new().unwrap());
    let link = lab.link_as_api(&runtime);
    let hello = agent::Hello { guest: Some(Default::default()), ..pretended::hello("a") };
    let guest = runtime.block_on(wait::within("it is answered", Pretended::greet(&link, hello)));
    assert!(guest.is_none());
    lab.start_agent();
    lab.fleet.wait_for_text(&lab.by("data/ca/operator-olga", &["events"]), "node a joined");
}
