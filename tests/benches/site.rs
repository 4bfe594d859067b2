//! Coordinators as production runs them: on an etcd that waits for its disk, with mutual TLS and
//! the default TTLs.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use tokio::runtime::Runtime;
use tonic::Status;
use usher_client::{Address, Client, Config, Link};
use usher_proto::v1::{GetLeaderRequest, ListNodesRequest, Node};
use usher_testkit::{TempDir, wait};
use usher_tls::{Authority, Identity, Role};

use crate::harness::{Fleet, Output, Store};

pub const LEASE_TTL: Duration = Duration::from_secs(5);

pub struct Site {
    pub fleet: Fleet,
    pub runtime: Runtime,
    pub operator: Client,
    certificates: Certificates,
}

struct Certificates {
    authority: Authority,
    dir: TempDir,
}

impl Certificates {
    fn new() -> Self {
        // In memory: thousands are issued, and each would wait for the disk.
        let dir = TempDir::with_prefix_in("usher-", "/dev/shm").expect("a folder in /dev/shm");
        let expires = SystemTime::now() + Duration::from_hours(365 * 24);
        Self { authority: Authority::init(&dir.path().join("ca"), expires).unwrap(), dir }
    }

    fn of(&self, role: Role, name: &str) -> PathBuf {
        let dir = self.dir.path().join(role.as_str()).join(name);
        if !dir.exists() {
            let identity = Identity::new(role, name).unwrap();
            self.authority.issue(&identity, &[], self.authority.expires(), &dir).unwrap();
        }
        dir
    }

    fn client(&self, role: Role, name: &str, addresses: &[std::net::SocketAddr]) -> Client {
        let parse = |address| format!("{address}").parse::<Address>().unwrap();
        let coordinators = addresses.iter().map(parse).collect();
        let tls_dir = Some(self.of(role, name));
        let open = if role == Role::Agent { Client::without_pings } else { Client::new };
        open(Config { coordinators, tls_dir, insecure: false }).unwrap()
    }
}

impl Site {
    pub fn start(coordinators: usize) -> Self {
        let certificates = Certificates::new();
        let tls = format!("--tls-dir={}", certificates.of(Role::Coordinator, "c").display());
        let builder = Fleet::builder().store(Store::DurableEtcd).coordinators(coordinators);
        let fleet = builder.lease_ttl("5s").node_ttl("10s").args(&[&tls]).prepare();
        let operator = certificates.client(Role::Operator, "bench", fleet.addresses());
        let site = Self { fleet, runtime: Runtime::new().unwrap(), operator, certificates };
        for index in 0..coordinators {
            site.fleet.start_coordinator(index).wait_for_log("listening on");
        }
        site.leader();
        site
    }

    /// With a certificate and a connection of its own.
    pub fn client(&self, role: Role, name: &str) -> Client {
        self.certificates.client(role, name, self.fleet.addresses())
    }

    /// A service's connection to one coordinator, whether it leads or not.
    pub fn link_to(&self, coordinator: usize) -> Link {
        let address = &self.fleet.addresses()[coordinator..=coordinator];
        let client = self.certificates.client(Role::Service, "bench/client", address);
        wait::ok("a coordinator answers", || self.runtime.block_on(client.link()))
    }

    /// `usher ARGS`, with this certificate.
    pub fn command(&self, role: Role, name: &str, args: &[&str]) -> Command {
        let mut command = self.fleet.command(args);
        command.env("USHER_TLS_DIR", self.certificates.of(role, name));
        command
    }

    /// Runs an operator's command, which must succeed.
    pub fn ok(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(Role::Operator, "bench", args)).expect_code(0)
    }

    /// Calls the leader as an operator.
    pub fn call<T, F>(&self, call: impl FnMut(Link) -> F) -> T
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        self.runtime.block_on(self.operator.call(call)).expect("the leader answers")
    }

    /// The index of the coordinator that leads.
    pub fn leader(&self) -> usize {
        let leader =
            self.call(|link| async move { link.operator().get_leader(GetLeaderRequest {}).await });
        let mut addresses = self.fleet.addresses().iter();
        addresses.position(|address| address.to_string() == leader.address).expect("one of ours")
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.call(|link| async move { link.operator().list_nodes(ListNodesRequest {}).await }).nodes
    }

    /// The values of the leader's events of one kind.
    pub fn events(&self, kind: &str) -> Vec<serde_json::Value> {
        let mut events = self.ok(&["--json", "events"]).json_lines();
        events.retain(|event| event["kind"] == kind);
        events
    }
}
