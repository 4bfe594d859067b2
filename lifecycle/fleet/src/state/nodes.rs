//! The nodes on record, and whether each can be heard.

use std::sync::Arc;
use std::time::Duration;

use smart_default::SmartDefault;
use usher_model::agent::{State, Status};
use usher_model::ids::{NodeName, StepId, UnitId};
use usher_model::spec::Step;
use usher_model::time::Time;

use super::table::{Change, Table, record, stored};
use crate::agenda::Subject;
use crate::planted::Bug;
use crate::record::{Cordon, Node, NodeState, Presence};
use crate::track::{Groups, Map, changing};
use crate::{StreamId, Wait};

const STRAYS_KEPT: usize = 1000;

record!(Node in "node" by name: NodeName,
    const SUBJECTS: &'static [fn(NodeName) -> Subject] = &[Subject::Node];
);

/// How the leader stands with a node whose lease is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Link {
    stream: Option<StreamId>,
    /// Its stream to this leader broke. One that has yet to find this leader is under no suspicion.
    broke: bool,
    /// It has not been heard for half a TTL.
    silent: bool,
    /// The round of the look at its `env_file`s that it has yet to answer.
    examining: Option<u64>,
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Nodes {
    rows: Table<Node>,
    /// Those that take work.
    open: Map<NodeName, Arc<Node>>,
    links: Map<NodeName, Link>,
    #[default(Map::of(&[Subject::NodeLiveness]))]
    heard: Map<NodeName, Time>,
    silent: Map<NodeName>,
    present: usize,
    /// Since when more than one node, and over half of all, have been silent.
    mass_silence: Map<(), Time>,
    /// No node expires before this, as most were silent a moment ago, or some are still arriving.
    spared_until: Time,
    /// When all nodes last had to find the leader: it took over or stalled, or most were silent.
    recalled: Time,
    /// The deadline of each node's drain.
    #[default(Map::of(&[Subject::Cordon]))]
    drains: Map<NodeName, Time>,
    /// What each runs that the store does not know.
    strays: Groups<NodeName, UnitId, Status>,
    strays_of: Groups<StepId, (NodeName, UnitId)>,
}

impl Nodes {
    pub fn get(&self, name: &NodeName) -> Option<&Node> {
        self.rows.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Node> {
        self.rows.range(..)
    }

    /// Those that take work and have the step's labels.
    pub fn eligible<'a>(&'a self, spec: &'a Step) -> impl Iterator<Item = &'a Node> {
        self.open.range(..).map(|(_, node)| &**node).filter(|node| spec.matches(&node.labels))
    }

    pub fn fits(&self, name: &NodeName, spec: &Step) -> bool {
        self.get(name).is_some_and(|node| spec.matches(&node.labels))
    }

    pub fn is_present(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(Node::is_present)
    }

    pub fn is_up(&self, name: &NodeName) -> bool {
        self.get(name).is_some_and(|node| node.presence == Presence::Up)
    }

    pub fn stream(&self, name: &NodeName) -> Option<StreamId> {
        self.links.get(name)?.stream
    }

    pub fn examining(&self, name: &NodeName) -> Option<u64> {
        self.links.get(name)?.examining
    }

    pub fn heard(&self, name: &NodeName) -> Option<Time> {
        self.heard.get(name).copied()
    }

    pub fn is_silent(&self, name: &NodeName) -> bool {
        self.links.get(name).is_some_and(|link| link.silent)
    }

    pub fn is_reachable(&self, name: &NodeName) -> bool {
        self.links.get(name).is_some_and(|link| link.stream.is_some() && !link.silent)
    }

    /// Whether it may be about to be lost.
    pub fn is_suspect(&self, name: &NodeName) -> bool {
        self.links.get(name).is_none_or(|link| link.silent || link.broke)
    }

    pub fn is_mass_silence(&self) -> bool {
        self.mass_silence.has(&())
    }

    pub fn silent(&self) -> impl Iterator<Item = &NodeName> {
        self.silent.keys()
    }

    /// How many have a running lease. No decision is woken when that changes.
    pub fn present(&self) -> usize {
        self.present
    }

    /// It only ever moves later, so a decision that waits for it needs no other waking.
    pub fn spared_until(&self) -> Time {
        self.spared_until
    }

    pub fn drain_deadline(&self, name: &NodeName) -> Option<Time> {
        self.drains.get(name).copied()
    }

    pub fn strays(&self, name: &NodeName) -> impl Iterator<Item = &Status> + use<'_> {
        self.strays.range(name, ..).map(|(_, status)| status)
    }

    pub fn strays_of(&self, step: &StepId) -> impl Iterator<Item = (&NodeName, &Status)> + use<'_> {
        self.strays_of.keys(step).filter_map(|(node, id)| Some((node, self.strays.get(node, id)?)))
    }

    /// The wait for a node that cannot act now; `None` if it can.
    pub fn absence(&self, name: &NodeName) -> Option<Wait> {
        let state = match self.get(name) {
            None => NodeState::Forgotten,
            Some(node) if !node.is_present() => node.state(),
            Some(_) if self.is_silent(name) => NodeState::Silent,
            Some(_) => return None,
        };
        Some(Wait::Node(name.clone(), state))
    }

    /// The wait for a node that takes no new work; `None` if it does.
    pub fn closure(&self, name: &NodeName) -> Option<Wait> {
        let node = self.get(name);
        let state = node.map_or(NodeState::Forgotten, Node::state);
        (!node.is_some_and(Node::takes_work)).then(|| Wait::Node(name.clone(), state))
    }

    /// The wait for a node whose agent would drop one of this step's keys; `None` if it knows them all.
    pub fn upgrade(&self, name: &NodeName, spec: &Step) -> Option<Wait> {
        let key = self.get(name)?.level.lacks(spec).filter(|_| !Bug::IgnoredLevel.is_planted())?;
        Some(Wait::Upgrade(name.clone(), key))
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.rows.subjects().chain(self.heard.subjects()).chain(self.drains.subjects())
    }
}

/// Transitions.
impl Nodes {
    fn edit(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let change = self.rows.edit(name, change);
        self.reindex(change);
    }

    fn reindex(&mut self, (old, new): Change<Node>) {
        if let Some(name) = old.as_ref().or(new.as_ref()).map(|node| node.name.clone()) {
            self.open.set(&name, new.filter(|node| node.takes_work()));
        }
    }

    fn set_link(&mut self, name: &NodeName, link: Option<Link>, now: Time, ttl: Duration) {
        self.links.set(name, link);
        self.present = self.links.len();
        self.silent.set(name, link.filter(|link| link.silent).map(drop));
        let mass = self.silent.len() > 1 && self.silent.len() * 2 > self.links.len();
        let since = self.mass_silence.get(&()).copied();
        self.mass_silence.set(&(), mass.then_some(since.unwrap_or(now)));
        if mass || since.is_some() {
            self.recalled = now;
        }
        // Leases have run out meanwhile, so those that are still away get a whole new one.
        if since.is_some_and(|since| now >= since + ttl / 2) {
            self.spared_until = now + ttl;
        }
    }

    pub fn admit(&mut self, node: Node) {
        let change = self.rows.put(node);
        self.reindex(change);
    }

    /// Starts its lease afresh. A new leader does so for each node, with no stream.
    pub fn expect(&mut self, name: &NodeName, stream: Option<StreamId>, now: Time, ttl: Duration) {
        // A large fleet can take longer than a TTL to find a new leader, or to return to one that
        // had stalled. No node expires while others are still arriving, up to a limit.
        const MOST_TTLS: u32 = 6;
        let awaited = |link: &Link| link.silent || (link.stream.is_none() && !link.broke);
        if self.links.get(name).is_some_and(awaited) {
            let until = (now + ttl / 5).min(self.recalled + ttl * MOST_TTLS);
            self.spared_until = self.spared_until.max(until);
        }
        self.heard.set(name, Some(now));
        self.clear_strays(name);
        self.set_link(name, Some(Link { stream, ..Link::default() }), now, ttl);
    }

    pub fn hear(&mut self, name: &NodeName, now: Time) {
        self.heard.edit(name, |heard| *heard = now);
    }

    /// The leader has only now begun to listen, or has been paused.
    pub fn recall(&mut self, now: Time) {
        self.recalled = now;
        self.heard.keys().cloned().collect::<Vec<_>>().iter().for_each(|it| self.hear(it, now));
    }

    pub fn set_silent(&mut self, name: &NodeName, silent: bool, now: Time, ttl: Duration) {
        let link = self.links.get(name).map(|link| Link { silent, ..*link });
        self.set_link(name, link, now, ttl);
    }

    pub fn disconnect(&mut self, name: &NodeName) {
        let mut disconnect = || self.links.edit(name, |it| (it.stream, it.broke) = (None, true));
        if Bug::LostWakeUp.is_planted() { drop(changing(disconnect)) } else { disconnect() }
    }

    pub fn examine(&mut self, name: &NodeName, round: Option<u64>) {
        self.links.edit(name, |link| link.examining = round);
    }

    pub fn begin_leaving(&mut self, name: &NodeName) {
        self.edit(name, |node| node.presence = Presence::Leaving);
    }

    /// Ends its lease.
    pub fn depart(&mut self, name: &NodeName, presence: Presence, now: Time, ttl: Duration) {
        self.edit(name, |node| node.presence = presence);
        self.heard.set(name, None);
        self.clear_strays(name);
        self.set_link(name, None, now, ttl);
    }

    /// Only for one that has departed.
    pub fn forget(&mut self, name: &NodeName) {
        self.drains.set(name, None);
        let change = self.rows.delete(name);
        self.reindex(change);
    }

    /// A drain's deadline starts afresh.
    pub fn set_cordon(&mut self, name: &NodeName, cordon: Option<Cordon>, now: Time) {
        let deadline = cordon.as_ref().map(|cordon| now + cordon.deadline);
        self.edit(name, |node| node.cordon = cordon);
        let draining = self.get(name).is_some_and(Node::is_draining);
        self.drains.set(name, deadline.filter(|_| draining));
    }

    pub fn note_stray(&mut self, name: &NodeName, status: Status) {
        let (id, ended) = (status.unit.clone(), matches!(status.state, State::Ended(_)));
        if self.strays.len(name) < STRAYS_KEPT || self.strays.get(name, &id).is_some() {
            self.set_stray(name, id, Some(status).filter(|_| !ended));
        }
    }

    /// It has been told to stop, and its agent will say so.
    pub fn note_stray_stopping(&mut self, name: &NodeName, id: &UnitId) {
        let status = self.strays.get(name, id).cloned();
        self.strays.set(name, id, status.map(|it| Status { state: State::Stopping, ..it }));
    }

    fn set_stray(&mut self, name: &NodeName, id: UnitId, status: Option<Status>) {
        let listed = status.as_ref().map(drop);
        self.strays.set(name, &id, status);
        self.strays_of.set(&id.step.clone(), &(name.clone(), id), listed);
    }

    fn clear_strays(&mut self, name: &NodeName) {
        let ids: Vec<UnitId> = self.strays.keys(name).cloned().collect();
        ids.into_iter().for_each(|id| self.set_stray(name, id, None));
    }
}

stored!(Nodes; indexed: rows);
