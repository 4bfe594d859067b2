//! Named leases, of clients and of singletons, and who waits for them.

use std::time::Duration;

use imbl::{OrdMap, Vector};
use smart_default::SmartDefault;
use usher_model::ids::{LeaseName, NodeName, Nonce, UnitId};
use usher_model::time::Time;

use super::table::{Table, record, stored};
use crate::RequestId;
use crate::agenda::Subject;
use crate::record::{Holder, Lease};
use crate::track::{Groups, Map};

record!(Lease in "lease" by name: LeaseName);

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub request: RequestId,
    pub holder: String,
    pub claim: Nonce,
    pub ttl: Duration,
    pub actor: String,
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Leases {
    rows: Table<Lease>,
    /// When each expires, and the node whose heartbeats renew it if it is a singleton's.
    #[default(Map::of(&[Subject::Lease]))]
    terms: Map<LeaseName, (Time, Option<NodeName>)>,
    on_node: Groups<NodeName, LeaseName>,
    queues: OrdMap<LeaseName, Vector<Waiter>>,
    queued: OrdMap<RequestId, LeaseName>,
}

impl Leases {
    pub fn get(&self, name: &LeaseName) -> Option<&Lease> {
        self.rows.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Lease> {
        self.rows.range(..)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn held_by(&self, unit: &UnitId) -> Option<&Lease> {
        let lease = self.get(&LeaseName::of_singleton(&unit.step))?;
        matches!(&lease.holder, Holder::Singleton(holder) if holder == unit).then_some(lease)
    }

    /// Those of the singletons on this node.
    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Lease> + use<'_> {
        self.on_node.keys(node).filter_map(|name| self.get(name))
    }

    pub fn expiry(&self, name: &LeaseName) -> Option<Time> {
        self.terms.get(name).map(|(expiry, _)| *expiry)
    }

    pub fn waiters(&self, name: &LeaseName) -> impl Iterator<Item = &Waiter> {
        self.queues.get(name).into_iter().flatten()
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.terms.subjects()
    }

    /// It lasts a whole TTL from now.
    pub fn grant(&mut self, lease: Lease, node: Option<NodeName>, now: Time) {
        self.on_node.shift(None, node.clone().map(|node| (node, lease.name.clone())));
        self.terms.set(&lease.name, Some((now + lease.ttl, node)));
        self.rows.put(lease);
    }

    pub fn renew(&mut self, name: &LeaseName, now: Time) {
        if let Some(ttl) = self.get(name).map(|lease| lease.ttl) {
            self.terms.edit(name, |(expiry, _)| *expiry = now + ttl);
        }
    }

    /// Returns who is next in its queue.
    pub fn end(&mut self, name: &LeaseName) -> Option<Waiter> {
        let node = self.terms.set(name, None).and_then(|(_, node)| node);
        self.on_node.shift(node.map(|node| (node, name.clone())), None);
        self.rows.delete(name);
        let next = self.waiters(name).next()?.clone();
        self.abandon(next.request);
        Some(next)
    }

    /// A repeated call keeps its place. Returns the request that it supersedes.
    pub fn enqueue(&mut self, name: &LeaseName, waiter: Waiter) -> Option<RequestId> {
        self.queued.insert(waiter.request, name.clone());
        let queue = self.queues.entry(name.clone()).or_default();
        let Some(place) = queue.iter().position(|earlier| earlier.claim == waiter.claim) else {
            queue.push_back(waiter);
            return None;
        };
        let superseded = queue.set(place, waiter).request;
        self.queued.remove(&superseded);
        Some(superseded)
    }

    pub fn abandon(&mut self, request: RequestId) {
        let Some(name) = self.queued.remove(&request) else { return };
        let Some(mut queue) = self.queues.remove(&name) else { return };
        queue.retain(|waiter| waiter.request != request);
        self.queues.extend((!queue.is_empty()).then_some((name, queue)));
    }
}

stored!(Leases; plain: rows);
