//! The shape of a fleet's control plane.

use usher_testkit::{Etcd, EtcdOptions};

use super::Fleet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Embedded,
    /// One member.
    Etcd,
    /// Three members.
    EtcdCluster,
    /// One member that waits for the disk, as in production.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    DurableEtcd,
}

/// The leases are long unless a test asks otherwise, so that none expires on a busy machine.
pub struct Builder {
    store: Store,
    coordinators: usize,
    lease_ttl: &'static str,
    node_ttl: &'static str,
    args: Vec<String>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            store: Store::Embedded,
            coordinators: 1,
            lease_ttl: "20s",
            node_ttl: "2m",
            args: Vec::new(),
        }
    }
}

impl Builder {
    pub fn store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    pub fn coordinators(self, coordinators: usize) -> Self {
        Self { coordinators, ..self }
    }

    /// The leader's lease, on etcd.
    pub fn lease_ttl(self, lease_ttl: &'static str) -> Self {
        Self { lease_ttl, ..self }
    }

    pub fn node_ttl(self, node_ttl: &'static str) -> Self {
        Self { node_ttl, ..self }
    }

    /// More flags for every coordinator.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Starts the store and the coordinators, and waits until one leads.
    pub fn start(self) -> Fleet {
        let fleet = self.prepare();
        for index in 0..fleet.addresses().len() {
            fleet.start_coordinator(index);
        }
        fleet.leader();
        fleet
    }

    /// Starts the store but no coordinator: see [`Fleet::start_coordinator`].
    pub fn prepare(mut self) -> Fleet {
        let etcd = match self.store {
            Store::Embedded => None,
            Store::Etcd => Some(Etcd::start(1)),
            Store::EtcdCluster => Some(Etcd::start(3)),
            Store::DurableEtcd => {
                Some(Etcd::start_with(1, EtcdOptions { durable: true, ..EtcdOptions::default() }))
            }
        };
        self.args.push(format!("--node-ttl={}", self.node_ttl));
        if let Some(etcd) = &etcd {
            self.args.push(format!("--etcd={}", etcd.urls().join(",")));
            self.args.push(format!("--lease-ttl={}", self.lease_ttl));
        }
        let addresses = (0..self.coordinators).map(|_| usher_testkit::address()).collect();
        Fleet::new(etcd, addresses, self.args)
    }
}
