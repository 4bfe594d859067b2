//! A real etcd cluster on loopback.

use std::net::SocketAddr;

use crate::{Process, TempDir, address, http, temp_dir, tool, wait};

#[derive(Clone, Debug, Default)]
pub struct EtcdOptions {
    /// Serve clients on `https://`. The certificates go in `args`.
    pub tls: bool,
    /// Wait for the disk. Tests kill processes and never the machine, so they need not.
    pub durable: bool,
    /// More flags for every member.
    pub args: Vec<String>,
}

#[derive(Debug)]
pub struct Etcd {
    processes: Vec<Process>,
    members: Vec<Member>,
    options: EtcdOptions,
    dir: TempDir,
}

#[derive(Debug)]
struct Member {
    client: SocketAddr,
    peer: SocketAddr,
    /// Plain HTTP whatever clients use.
    metrics: SocketAddr,
}

impl Etcd {
    /// Starts a cluster of one or three members and waits until all are healthy.
    pub fn start(members: usize) -> Self {
        Self::start_with(members, EtcdOptions::default())
    }

    pub fn start_with(members: usize, options: EtcdOptions) -> Self {
        let member = |_| Member { client: address(), peer: address(), metrics: address() };
        let members = (0..members).map(member).collect();
        let mut etcd = Self { processes: Vec::new(), members, options, dir: temp_dir() };
        etcd.processes = (0..etcd.members.len()).map(|index| etcd.spawn(index)).collect();
        (0..etcd.members.len()).for_each(|index| etcd.wait_until_healthy(index));
        etcd
    }

    /// Each member's client URL.
    pub fn urls(&self) -> Vec<String> {
        let scheme = if self.options.tls { "https" } else { "http" };
        self.members.iter().map(|member| format!("{scheme}://{}", member.client)).collect()
    }

    /// A member's client address, to put a [`crate::Relay`] in front of.
    pub fn address(&self, member: usize) -> SocketAddr {
        self.members[member].client
    }

    /// A member's process, to kill, freeze or thaw.
    pub fn member(&self, member: usize) -> &Process {
        &self.processes[member]
    }

    /// Kills a member if it runs, and starts it again on its data. Does not wait for a quorum.
    pub fn restart(&mut self, member: usize) {
        self.processes[member].kill();
        self.processes[member] = self.spawn(member);
    }

    /// Waits until the member can serve a linearizable read.
    pub fn wait_until_healthy(&self, member: usize) {
        self.processes[member].wait_until("it is healthy", || {
            http::get(self.members[member].metrics, "/health").is_ok_and(|got| got.status == 200)
        });
    }

    /// The member that leads etcd itself. No member may be frozen.
    pub fn leader(&self) -> usize {
        wait::some("etcd has a leader", || {
            self.members.iter().position(|member| {
                http::get(member.metrics, "/metrics")
                    .is_ok_and(|got| got.body.contains("\netcd_server_is_leader 1"))
            })
        })
    }

    /// Runs `etcdctl`, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> String {
        let mut command = tool("etcdctl");
        command.env_clear().args(["--dial-timeout=30s", "--command-timeout=30s"]);
        command.arg("--endpoints").arg(self.urls().join(",")).args(args);
        let etcdctl = Process::spawn("etcdctl", &mut command);
        assert!(etcdctl.wait().success(), "etcdctl {args:?} failed");
        etcdctl.stdout()
    }

    /// Raises or clears the alarm by which etcd says that it is full. Really filling it would take
    /// an unknown number of writes.
    pub fn set_full(&self, full: bool) {
        let action = if full { "ACTIVATE" } else { "DEACTIVATE" };
        let body = format!(r#"{{"action": "{action}", "alarm": "NOSPACE", "memberID": "1"}}"#);
        wait::ok("etcd changes its alarm", || {
            let answer = http::Connection::open(self.address(0))
                .and_then(|mut etcd| etcd.request("POST", "/v3/maintenance/alarm", &body));
            if answer.as_ref().is_ok_and(|answer| answer.status == 200) {
                Ok(())
            } else {
                Err(answer)
            }
        });
    }

    /// Rises with every change to any key.
    pub fn revision(&self) -> u64 {
        let fields = self.ctl(&["get", "any", "--write-out=fields"]);
        let revision = fields.lines().find_map(|line| line.strip_prefix("\"Revision\" : "));
        revision.and_then(|revision| revision.parse().ok()).expect("etcdctl prints the revision")
    }

    fn spawn(&self, index: usize) -> Process {
        let (name, member, url) = (format!("m{index}"), &self.members[index], &self.urls()[index]);
        let peers = self.members.iter().enumerate();
        let cluster: Vec<_> = peers.map(|(n, peer)| format!("m{n}=http://{}", peer.peer)).collect();
        let mut command = tool("etcd");
        command.env_clear().current_dir(&self.dir).args([
            format!("--name={name}"),
            format!("--data-dir={name}"),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls=http://{}", member.peer),
            format!("--initial-advertise-peer-urls=http://{}", member.peer),
            format!("--listen-metrics-urls=http://{}", member.metrics),
            format!("--initial-cluster={}", cluster.join(",")),
        ]);
        command.args(["--logger=zap", "--log-level=warn", "--pre-vote"]);
        command.args((!self.options.durable).then_some("--unsafe-no-fsync"));
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        if self.members.len() == 1 {
            // A lone member cannot lose an election, so a short timeout only makes it start sooner.
            command.args(["--heartbeat-interval=40", "--election-timeout=200"]);
        }
        Process::spawn(&format!("etcd {name}"), command.args(&self.options.args))
    }
}
