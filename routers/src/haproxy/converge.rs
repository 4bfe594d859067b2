//! From a look at the current worker to the orders that it needs.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use usher_client::route::{Fault, Pending, Targets};

use super::backend::Backend;
use super::{Haproxy, Look, SetUp};

/// Bounds the looks of one apply. A change takes up to four, and a reload may undo it.
const ROUNDS: usize = 10;

impl Haproxy {
    /// Brings the current worker and the server file into line.
    pub(super) async fn converge(&mut self, targets: &Targets) -> Result<Backend, Fault> {
        let (mut refused, mut weighed) = (Pending::new(), Ok(()));
        for round in 0..ROUNDS {
            let is_steady =
                targets.draining.is_empty() && self.proven.iter().eq(targets.serving.keys());
            let look = self.look(!is_steady).await?;
            // Weights first, so that a canary never gets more than its share.
            let reweighed = self.weigh(&self.weighing.to_give(&look), &mut weighed).await?;
            if self.put_in(targets, &look, &mut refused).await? || reweighed {
                continue;
            }
            self.judge(targets, &look, &refused);
            // First, so that no later reload brings a withdrawn server back. If it fails, requests
            // still go to the right place, but nothing is confirmed.
            let saved = self.save(targets).await;
            let ours = look.backend.ours().into_keys();
            let leaving =
                ours.filter(|at| !targets.serving.contains_key(at) && Some(*at) != self.stand_in);
            if !self.take_out(&leaving.collect(), &look).await?
                && !self.weigh(&self.weighing.to_restore(&look), &mut weighed).await?
            {
                self.repairs.applied(targets, round > 0 && is_steady);
                saved.and(weighed)?;
                self.weighing.settle();
                return Ok(look.backend);
            }
        }
        Err(Fault(format!(
            "the servers of backend {} keep changing back; is another router driving it?",
            self.servers.backend
        )))
    }

    /// Returns whether it took any order. A refusal goes to `weighed`, and holds up no withdrawal.
    async fn weigh(
        &self,
        weights: &[(SocketAddr, u32)],
        weighed: &mut Result<(), Fault>,
    ) -> Result<bool, Fault> {
        if weights.is_empty() || weighed.is_err() {
            return Ok(false);
        }
        *weighed = self.servers.weigh(weights).await?;
        Ok(true)
    }

    /// Adds and enables the serving addresses. Returns whether that took any order.
    async fn put_in(
        &mut self,
        targets: &Targets,
        look: &Look,
        refused: &mut Pending,
    ) -> Result<bool, Fault> {
        let (ours, mut changed) = (look.backend.ours(), false);
        for &address in targets.serving.keys() {
            match ours.get(&address) {
                Some(server) => changed |= self.servers.enable(address, server).await?,
                None if refused.contains_key(&address) => {}
                None => {
                    self.workers.remember_one(look.current, address);
                    refused
                        .extend(self.servers.add(address).await?.err().map(|why| (address, why)));
                    changed = true;
                }
            }
        }
        Ok(changed)
    }

    /// Finds the serving addresses that get no requests, and a stand-in if that is all of them.
    fn judge(&mut self, targets: &Targets, look: &Look, refused: &Pending) {
        let ours = look.backend.ours();
        let why_not = |address: &SocketAddr| {
            let Some(server) = ours.get(address) else { return refused.get(address).cloned() };
            let results = look.sessions.results(&server.name);
            let is_new = !self.proven.contains(address) && results.contains(&"INI");
            let why = server.obstacle().or(is_new.then_some("its first check has not ended"))?;
            let results = match &*results {
                [] => String::new(),
                results => format!(" ({})", results.join(", ")),
            };
            Some(format!("HAProxy holds {} back: {why}{results}", self.servers.name(*address)))
        };
        let serving = targets.serving.keys();
        self.pending = serving.clone().filter_map(|at| Some((*at, why_not(at)?))).collect();
        self.proven = serving.filter(|at| !self.pending.contains_key(at)).copied().collect();
        let works = |at: &SocketAddr| ours.get(at).is_some_and(|it| it.obstacle().is_none());
        let is_needed = self.proven.is_empty() && !self.pending.is_empty();
        self.stand_in = targets.draining.keys().copied().find(works).filter(|_| is_needed);
        let why = "it is the last server that HAProxy sends requests to";
        self.pending.extend(self.stand_in.map(|address| (address, why.to_owned())));
    }

    /// Takes each of these servers a step towards maintenance. Returns whether that took any order.
    pub(super) async fn take_out(
        &mut self,
        addresses: &BTreeSet<SocketAddr>,
        look: &Look,
    ) -> Result<bool, Fault> {
        let mut changed = false;
        for (address, server) in
            look.backend.ours().into_iter().filter(|(at, _)| addresses.contains(at))
        {
            let state = match (self.drains.get(address), look.sessions.counts(&server.name)) {
                _ if server.is_withdrawn() => None,
                (Some(drain), Some(counts)) => {
                    let closes =
                        drain.closes(look.current.id, !server.is_ready(), counts, &look.config);
                    if closes { Some("maint") } else { server.is_ready().then_some("drain") }
                }
                // Its instance has failed or gone.
                _ => Some("maint"),
            };
            changed |= self.servers.withdraw(address, server, state).await?;
        }
        Ok(changed)
    }

    pub(super) async fn save(&self, targets: &Targets) -> Result<(), Fault> {
        let stand_in = self.stand_in.filter(|address| targets.draining.contains_key(address));
        match self.server_file.as_ref().filter(|_| self.set_up != SetUp::Refused) {
            Some(file) => {
                let servers = targets.serving.keys().copied().chain(stand_in);
                file.keep(servers.map(|at| (at, self.weighing.wanted(&at))).collect()).await
            }
            None => Ok(()),
        }
    }
}
