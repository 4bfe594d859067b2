//! The `xds` router, with Python's grpcio, grpcurl and Envoy as its clients.

mod doubts;
mod envoy;
mod rolls;
mod scripted;
mod settings;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::sync::watch;
use usher_testkit::{Process, Signal, pids, tool_path, wait};

use self::scripted::Manner;
use crate::harness::Fleet;

const ECHO: &str = "xds:///shop/echo";

/// Gives the fleet the tests' programs, and a `python3` that has grpcio.
fn equipped(fleet: Fleet) -> Fleet {
    symlink(tool_path("python3-grpc"), fleet.path("bin/python3")).unwrap();
    fleet.write("server.py", include_str!("server.py"));
    fleet.write("client.py", include_str!("client.py"));
    fleet
}

/// A service of `server.py`, on a named port, which replaces all its instances at once.
fn echo(name: &str, replicas: usize, rollout: &str) -> String {
    format!(
        "  {name}:
    run: [python3, server.py, '${{PORT_GRPC}}', '${{{{ version }}}}']
    replicas: {replicas}
    ports: {{grpc: auto}}
    ready: {{tcp: true}}
    drain: {{deadline: 50s, settle: 100ms}}
    rollout: {{surge: 100%, {rollout}}}
"
    )
}

/// The plan `shop`, with the router `mesh` for the services in `routed`.
fn plan(services: &str, routed: &str, listen: SocketAddr) -> String {
    format!(
        "name: shop
vars: {{version: 1}}
services:
{services}routers:
  mesh: {{service: [{routed}], port: grpc, xds: {{listen: '{listen}', bootstrap_file: xds.json}}}}
"
    )
}

/// Returns where the router listens.
fn installed(services: &str, routed: &str) -> (Fleet, SocketAddr) {
    let (fleet, listen) = (equipped(Fleet::start()), usher_testkit::address());
    fleet.agent("a");
    fleet.apply(&plan(services, routed, listen));
    (fleet, listen)
}

fn pids_of(fleet: &Fleet, step: &str) -> Vec<u32> {
    let status = fleet.json(&["status", "shop"]);
    let step = status["steps"].as_array().unwrap().iter().find(|it| it["name"] == step).unwrap();
    let instances = step["instances"].as_array().unwrap().iter();
    instances.filter_map(|it| it["pid"].as_u64()).map(|pid| pid as u32).collect()
}

/// A process that prints `KIND ok ANSWER` or `KIND lost WHY` for each call.
struct Caller {
    process: Arc<Process>,
    kinds: Vec<String>,
}

impl Caller {
    /// `client.py`, with a kind of call and a target for each channel.
    fn python(fleet: &Fleet, bootstrap: &str, channels: &[(&str, &str)]) -> Self {
        let mut command = fleet.program("python3");
        command.arg("client.py").args(channels.iter().map(|(kind, to)| format!("{kind}={to}")));
        let process = fleet.spawn_as("client.py", command.env("GRPC_XDS_BOOTSTRAP", bootstrap));
        Self { process, kinds: channels.iter().map(|it| it.0.into()).collect() }.once_calling()
    }

    /// A new process for each call, which takes a second.
    fn grpcurl(fleet: &Fleet) -> Self {
        let service = "service Echo { rpc Unary(Who) returns (Who); }";
        fleet.write(
            "echo.proto",
            &format!("syntax = 'proto3'; message Who {{ string who = 1; }} {service}"),
        );
        let script = format!(
            "for _ in $(seq 600); do
               said=$(\"$0\" -plaintext -connect-timeout 60 -proto echo.proto -H ms:1000 {ECHO} Echo/Unary 2>&1)
               case $? in 0) echo grpcurl ok $said;; *) echo grpcurl lost $said;; esac
             done"
        );
        let mut command = fleet.program("sh");
        command
            .args(["-fc", &script])
            .arg(tool_path("grpcurl"))
            .env("GRPC_XDS_BOOTSTRAP", "xds.json");
        Self { process: fleet.spawn_as("grpcurl", &mut command), kinds: vec!["grpcurl".into()] }
            .once_calling()
    }

    fn once_calling(self) -> Self {
        self.wait_for_more();
        self
    }

    fn lines(&self, kind: &str, outcome: &str) -> Vec<String> {
        let start = format!("{kind} {outcome} ");
        self.process
            .stdout()
            .lines()
            .filter_map(|it| it.strip_prefix(&start))
            .map(Into::into)
            .collect()
    }

    #[track_caller]
    fn wait_for_more(&self) {
        for kind in &self.kinds {
            let before = self.lines(kind, "ok").len();
            self.process.wait_until("a call succeeds", || self.lines(kind, "ok").len() > before);
        }
    }

    fn has_lost_each_kind(&self) -> bool {
        self.kinds.iter().all(|kind| !self.lines(kind, "lost").is_empty())
    }

    /// Also that each kind of call has reached at least so many processes.
    #[track_caller]
    fn assert_no_loss(&self, servers: usize) {
        self.wait_for_more();
        for kind in &self.kinds {
            let (answers, lost) = (self.lines(kind, "ok"), self.lines(kind, "lost"));
            println!("{kind}: {} calls answered, {} lost", answers.len(), lost.len());
            assert!(lost.is_empty(), "{kind} lost {lost:?}");
            assert!(BTreeSet::from_iter(&answers).len() >= servers, "{kind} got {answers:?}");
        }
    }
}

/// The control of a roll: the same signal with no drain, until each kind of call has had a loss.
fn assert_loss_without_drains(fleet: &Fleet, callers: &[&Caller]) {
    let has_lost = || callers.iter().all(|caller| caller.has_lost_each_kind());
    for _ in 0..5 {
        if !has_lost() {
            pids_of(fleet, "echo").into_iter().for_each(|pid| pids::signal(pid, Signal::TERM));
            // Twice, as the first to end may have been under way before the signal.
            (0..2).for_each(|_| callers.iter().for_each(|caller| caller.wait_for_more()));
        }
    }
    assert!(has_lost(), "the control has lost no call of some kind");
}

/// Runs until it is dropped.
struct Scripted {
    listed: watch::Receiver<Option<usize>>,
    _runtime: Runtime,
}

impl Scripted {
    /// Returns once it has endpoints. It is named after its service.
    #[track_caller]
    fn start(router: SocketAddr, service: &str, manner: Manner) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, (sender, listed)) = (runtime.unwrap(), watch::channel(None));
        runtime.spawn(scripted::follow(
            router,
            (service.into(), format!("shop/{service}")),
            manner,
            sender,
        ));
        wait::until("the client has endpoints", || listed.borrow().is_some());
        Self { listed, _runtime: runtime }
    }
}
