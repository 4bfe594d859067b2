//! Nodes, routers, leases and the fleet as a whole.

use usher_model::agent::State;
use usher_model::census::Census;
use usher_model::ids::{NodeName, RouterId};
use usher_model::text::list;

use super::{LeaseView, NodeView, RouterView, UnitView};
use crate::record::{Life, Node, Role, Unit};
use crate::timers::Timer;
use crate::{Fleet, Rejection};

impl Fleet {
    pub fn nodes(&self) -> Vec<NodeView<'_>> {
        self.db.nodes.values().map(|node| self.node_view(node)).collect()
    }

    pub fn node(&self, name: &NodeName) -> Result<NodeView<'_>, Rejection> {
        Ok(self.node_view(self.known_node(name)?))
    }

    fn node_view<'a>(&'a self, node: &'a Node) -> NodeView<'a> {
        let pulse = self.pulses.get(&node.name);
        NodeView {
            node,
            connected: self.agent_stream(&node.name).is_some(),
            silent_for: pulse.map(|pulse| self.now.time - pulse.heard).unwrap_or_default(),
            units: self.units_on(&node.name).filter_map(|unit| self.unit_view(unit)).collect(),
            strays: pulse.into_iter().flat_map(|pulse| pulse.strays.values()).collect(),
            waits: self.node_waits(node),
        }
    }

    /// `None` for what is of no interest to an operator.
    pub(super) fn unit_view<'a>(&'a self, unit: &'a Unit) -> Option<UnitView<'a>> {
        let service =
            self.spec_of(unit).and_then(|spec| spec.service()).filter(|_| !unit.is_task());
        let state = match (&unit.life, unit.state()) {
            (Life::Ended, _) => return None,
            _ if unit.role == Role::Watch => return None,
            _ if !self.db.is_present(&unit.node) => "lost",
            (Life::Draining(_) | Life::Retiring(_), _) => "draining",
            (Life::Stopping(_), _) | (_, Some(State::Stopping)) => "stopping",
            _ if unit.is_task() => "running",
            (Life::Pending, None | Some(State::Preparing)) => "preparing",
            (Life::Pending, _) if service.is_some_and(|service| service.singleton) => "standby",
            (Life::Pending, _) => "prepared",
            (_, Some(State::Restarting)) => "restarting",
            (_, Some(State::Exited)) => "exited",
            _ if self.gets_requests(unit) => "ready",
            _ if unit.proven => "unready",
            _ => "starting",
        };
        Some(UnitView {
            unit,
            state,
            address: self.db.nodes.get(&unit.node).map(|node| node.address),
            version: service.and_then(|service| service.version.as_deref()),
            message: match self.held_down(unit) {
                Some(wait) => format!("waiting for {wait}"),
                None => unit.complaint(),
            },
        })
    }

    pub fn routers(&self) -> Vec<RouterView<'_>> {
        self.db.routers.keys().filter_map(|id| self.router_view(id)).collect()
    }

    pub(super) fn router_view(&self, id: &RouterId) -> Option<RouterView<'_>> {
        let contact = self.contacts.get(id)?;
        let link = contact.link.as_ref();
        Some(RouterView {
            router: self.db.routers.get(id)?,
            state: match contact {
                _ if contact.silent => "silent",
                _ if contact.is_out() => "faulty",
                _ if contact.is_live() => "live",
                _ => "starting",
            },
            fault: link.and_then(|link| link.fault.as_deref()),
            applied: link.and_then(|link| link.applied),
            blind: link.is_some_and(|link| link.blind),
            silent_for: self.now.time - contact.heard,
        })
    }

    pub fn leases(&self) -> Vec<LeaseView<'_>> {
        let leases =
            self.db.leases.values().map(|lease @ crate::record::Lease { name, .. }| LeaseView {
                lease,
                remaining: self.timers.due(&Timer::Lease(name.clone())).unwrap_or_default()
                    - self.now.time,
                waiters: self
                    .waiters
                    .get(name)
                    .into_iter()
                    .flatten()
                    .map(|w| w.holder.as_str())
                    .collect(),
            });
        leases.collect()
    }

    /// What an operator should know, whichever plan they ask about.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.is_mass_silence() {
            warnings.push(format!(
                "{} of {} nodes are silent ({}), so the leader suspects its own network and lets none \
                 expire; `usher node forget` those that are really gone",
                self.silent_nodes.len(),
                self.pulses.len(),
                list(&self.silent_nodes.iter().collect::<Vec<_>>()),
            ));
        }
        let strays = self.db.nodes.keys().filter_map(|node| Some((node, self.pulses.get(node)?)));
        let strays = strays.filter(|(_, pulse)| !pulse.strays.is_empty());
        warnings.extend(strays.take(20).map(|(node, pulse)| {
            format!(
                "node {node} runs {}, unknown to this store and left running; \
                 `usher node drain {node}` stops it",
                list(&pulse.strays.keys().collect::<Vec<_>>())
            )
        }));
        warnings
    }

    pub fn census(&self) -> Census {
        let plans: Vec<_> =
            self.plan_names().iter().filter_map(|name| self.status(name).ok()).collect();
        let degraded = |conditions: &[super::Condition]| {
            conditions.iter().any(|condition| condition.kind == "Degraded" && condition.status)
        };
        let mut census = Census {
            plans: plans.len(),
            degraded_plans: plans.iter().filter(|plan| degraded(&plan.conditions)).count(),
            runs_under_way: self.schedules.len(),
            endpoints: self.db.units.values().filter(|unit| unit.is_serving()).count(),
            drains_under_way: self.barriers.len(),
            leases: self.db.leases.len(),
            mass_silence: self.is_mass_silence(),
            ..Census::default()
        };
        for node in self.db.nodes.values() {
            *census.nodes.entry(node.state()).or_default() += 1;
        }
        for router in self.routers() {
            *census.routers.entry(router.state).or_default() += 1;
        }
        census
    }
}
