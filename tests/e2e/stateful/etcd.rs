//! `examples/etcd`, on a real etcd, under writes that are never retried.
//!
//! The writes go through a router, which a member is drained from before it stops.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use usher_testkit::http::{self, Connection};
use usher_testkit::{address, port, tool, wait};

use crate::harness::{Fleet, Output};

const PLAN: &str = include_str!("../../../examples/etcd/plan.yaml");
const NODES: [&str; 3] = ["127.0.0.2", "127.0.0.3", "127.0.0.4"];

/// Notes each start.
const ETCD: &str = r#"#!/bin/sh
echo "$USHER_ADDRESS" >> started
PATH=${PATH#*:} exec etcd --unsafe-no-fsync --election-timeout "$(cat election)" "$@"
"#;

/// etcd itself drops a write that reaches it while it hands the lead over, whoever asked it to. So
/// that one command falls between two writes.
const ETCDCTL: &str = r#"#!/bin/sh
PATH=${PATH#*:}
case "$*" in *move-leader*)
  echo "$USHER_ADDRESS" >> handovers
  exec flock writing etcdctl "$@"
esac
exec etcdctl "$@"
"#;

struct Cluster {
    fleet: Fleet,
    plan: String,
    ports: [u16; 2],
    front: SocketAddr,
}

impl Cluster {
    /// Its budget lets two members go at once, so that only the permit keeps the quorum.
    fn start(plan: &str, election: Duration) -> Self {
        for program in ["etcd", "etcdctl", "curl"] {
            tool(program);
        }
        let (fleet, front) = (Fleet::start(), address());
        fleet.write("election", &election.as_millis().to_string());
        for (name, script) in [("bin/etcd", ETCD), ("bin/etcdctl", ETCDCTL)] {
            fleet.write(name, script);
            fs::set_permissions(fleet.path(name), Permissions::from_mode(0o755)).unwrap();
        }
        for host in NODES {
            fleet.agent_with(&node(host), &["--address", host]);
        }
        let plan = format!("{plan}    rollout: {{max_unavailable: 2}}\n");
        let cluster = Self { fleet, plan, ports: [port(), port()], front };
        cluster.apply(1);
        let listen = format!("--listen={front}");
        cluster.fleet.spawn(&["router", "run", "http", "--service=etcd/member", "--id=a", &listen]);
        wait::until("it is routed", || {
            http::get(front, "/health").is_ok_and(|it| it.status == 200)
        });
        cluster
    }

    fn apply(&self, release: u32) {
        let [client, peer] = self.ports;
        let flags = [
            format!("--var=release={release}"),
            format!("--var=client_port={client}"),
            format!("--var=peer_port={peer}"),
        ];
        self.fleet.try_apply(&self.plan, &flags.each_ref().map(String::as_str)).expect_code(0);
    }

    fn client(&self, host: &str) -> SocketAddr {
        SocketAddr::new(host.parse().unwrap(), self.ports[0])
    }

    fn ctl(&self, host: &str, args: &[&str]) -> Output {
        let mut command = self.fleet.program(self.fleet.path("bin/etcdctl"));
        command.arg(format!("--endpoints={}", self.client(host))).arg("--command-timeout=30s");
        Output::of(command.args(args)).expect_code(0)
    }

    fn leader(&self) -> &'static str {
        let leads = |host: &&str| {
            http::get(self.client(host), "/metrics")
                .is_ok_and(|it| it.body.contains("\netcd_server_is_leader 1"))
        };
        wait::some("etcd has a leader", || NODES.into_iter().find(leads))
    }

    /// The lines that a file has gained since the last call.
    fn take(&self, file: &str) -> Vec<String> {
        let lines = self.fleet.read(file).lines().map(Into::into).collect();
        self.fleet.write(file, "");
        lines
    }

    /// Gives this member the lead, and returns the order in which `change` then replaced them all.
    #[track_caller]
    fn roll_led_by(&self, leader: &str, change: impl FnOnce()) -> Vec<String> {
        if self.leader() != leader {
            let status = self.ctl(leader, &["endpoint", "status"]).stdout;
            self.ctl(self.leader(), &["move-leader", status.split(", ").nth(1).unwrap()]);
        }
        let _ = (self.take("started"), self.take("handovers"));
        change();
        let order = self.take("started");
        assert_eq!((order.len(), &*order[2]), (3, leader), "{order:?}");
        assert_eq!(self.take("handovers"), [leader]);
        order
    }

    /// Writes one key over and over, until the sender is dropped or a write fails. Returns how often.
    fn write(&self) -> (mpsc::Sender<()>, JoinHandle<Result<u64, String>>) {
        let (front, lock) = (self.front, File::create(self.fleet.path("writing")).unwrap());
        let (going, stopped) = mpsc::channel();
        let writer = thread::spawn(move || {
            let mut written = 0;
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            {
                lock.lock().unwrap();
                let answer = Connection::open(front)
                    .and_then(|mut it| it.request("POST", "/v3/kv/put", r#"{"key": "YQ=="}"#));
                lock.unlock().unwrap();
                match answer {
                    Ok(answer) if answer.status == 200 => written += 1,
                    failure => return Err(format!("after {written} writes: {failure:?}")),
                }
            }
            Ok(written)
        });
        (going, writer)
    }
}

fn node(host: &str) -> String {
    host.replace("127.0.0.", "node")
}

#[test]
fn etcd_is_rolled_restarted_and_drained_leader_last_and_no_write_fails() {
    // Long enough that a busy machine causes no election.
    let cluster = Cluster::start(PLAN, Duration::from_secs(5));
    let fleet = &cluster.fleet;
    let (going, writer) = cluster.write();

    let order = cluster.roll_led_by(NODES[0], || cluster.apply(2));
    cluster.roll_led_by(&order[0], || drop(fleet.ok(&["restart", "etcd/member"])));

    let (leader, mut hosts) = (cluster.leader(), NODES);
    hosts.sort_by_key(|host| *host == leader);
    for host in hosts {
        fleet.ok(&["node", "drain", &node(host)]);
        assert!(Connection::open(cluster.client(host)).is_err());
        if host == leader {
            let second = fleet.run(&["node", "drain", &node(hosts[0]), "--deadline=3s"]);
            second.expect_code(1).expect_text("the quorum needs this member");
            fleet.ok(&["node", "resume", &node(hosts[0])]);
        }
        fleet.ok(&["node", "resume", &node(host)]);
        fleet.wait_for_endpoints("etcd/member", 3);
    }
    assert_eq!(cluster.take("started"), hosts);
    assert_eq!(cluster.take("handovers"), [leader]);

    drop(going);
    let written = writer.join().unwrap().unwrap();
    assert!(written > 0);
    for host in NODES {
        let key = cluster.ctl(host, &["get", "a", "--write-out=json"]).json();
        assert_eq!(key["kvs"][0]["version"], written);
    }
}

#[test]
fn without_the_permit_a_second_drain_costs_the_quorum_and_writes_fail() {
    let cluster = Cluster::start(PLAN.split("    stop:\n").next().unwrap(), Duration::from_secs(1));
    let (_going, writer) = cluster.write();
    for host in &NODES[..2] {
        cluster.fleet.ok(&["node", "drain", &node(host)]);
    }
    wait::until("a write fails", || writer.is_finished());
    writer.join().unwrap().unwrap_err();
}

#[test]
fn a_member_whose_node_is_forgotten_is_named_and_the_permit_still_counts_it() {
    let plan = PLAN.replace("replicas: 3", "replicas: all");
    let cluster = Cluster::start(&plan, Duration::from_secs(5));
    let (fleet, [gone, next, _]) = (&cluster.fleet, NODES.map(node));
    fleet.ok(&["node", "drain", &gone]);
    assert!(fleet.process(&format!("agent {gone}")).terminate().success());
    fleet
        .ok(&["node", "forget", &gone])
        .expect_text("etcd/member has lost ordinal 0 with its data");

    let second = fleet.run(&["node", "drain", &next, "--deadline=3s"]);
    second.expect_code(1).expect_text("the quorum needs this member");
    cluster.ctl(NODES[1], &["put", "a", "b"]);
}
