//! Nodes, routers, leases and the fleet as a whole.

use usher_model::agent::State as Reported;
use usher_model::ids::{NodeName, PlanName, RouterId};
use usher_model::text::list;

use super::{LeaseView, NodeView, RouterState, RouterView, UnitState, UnitView};
use crate::decide::node_waits;
use crate::decide::ready::{gets_requests, held_down};
use crate::record::{Life, Node, Unit};
use crate::{Rejection, State, StreamId};

impl State {
    pub fn nodes(&self) -> Vec<NodeView<'_>> {
        self.nodes.all().map(|node| self.node_view(node)).collect()
    }

    /// Each with whether its agent is connected. This is quick, as it looks at no instance.
    pub fn node_records(&self) -> impl Iterator<Item = (&Node, bool)> {
        self.nodes.all().map(|node| (node, self.agent_stream(&node.name).is_some()))
    }

    /// With the tasks under way.
    pub fn instances<'a>(&'a self, plan: Option<&'a PlanName>) -> Vec<UnitView<'a>> {
        match plan {
            Some(plan) => self.units.of_plan(plan).filter_map(|it| self.unit_view(it)).collect(),
            None => self.units.all().filter_map(|it| self.unit_view(it)).collect(),
        }
    }

    /// The last revision of its plan that describes the unit as it is.
    pub fn revision_of(&self, unit: &Unit) -> Option<u64> {
        let step = self.steps.get(&unit.id.step).filter(|_| unit.is_replica())?;
        Some(step.templates.get(&unit.edition)?.revision)
    }

    pub fn node(&self, name: &NodeName) -> Result<NodeView<'_>, Rejection> {
        Ok(self.node_view(self.known_node(name)?))
    }

    pub(crate) fn known_node(&self, name: &NodeName) -> Result<&Node, Rejection> {
        let unknown = || format!("there is no node {name}; `usher node list` shows them");
        self.nodes.get(name).ok_or_else(|| Rejection::NotFound(unknown()))
    }

    /// The stream of the node's agent, if it is connected.
    pub fn agent_stream(&self, name: &NodeName) -> Option<StreamId> {
        self.nodes.stream(name)
    }

    fn node_view<'a>(&'a self, node: &'a Node) -> NodeView<'a> {
        NodeView {
            node,
            connected: self.agent_stream(&node.name).is_some(),
            silent_for: self
                .nodes
                .heard(&node.name)
                .map(|heard| self.clock.now() - heard)
                .unwrap_or_default(),
            units: self.units.on(&node.name).filter_map(|unit| self.unit_view(unit)).collect(),
            strays: self.nodes.strays(&node.name).collect(),
            waits: node_waits(self, node),
        }
    }

    /// `None` for what is of no interest to an operator.
    pub(super) fn unit_view<'a>(&'a self, unit: &'a Unit) -> Option<UnitView<'a>> {
        let service =
            self.spec_of(unit).and_then(|spec| spec.service()).filter(|_| !unit.is_task());
        let state = match (&unit.life, unit.state()) {
            (Life::Ended, _) => return None,
            _ if unit.is_watch() => return None,
            _ if !self.nodes.is_present(&unit.node) => UnitState::Lost,
            (Life::Draining(_) | Life::Retiring(_), _) => UnitState::Draining,
            (Life::Stopping(_), _) | (_, Some(Reported::Stopping)) => UnitState::Stopping,
            _ if unit.is_task() => UnitState::Running,
            (Life::Pending, None | Some(Reported::Preparing)) => UnitState::Preparing,
            (Life::Pending, _) if service.is_some_and(|service| service.singleton) => {
                UnitState::Standby
            }
            (Life::Pending, _) => UnitState::Prepared,
            (_, Some(Reported::Restarting)) => UnitState::Restarting,
            (_, Some(Reported::Exited)) => UnitState::Exited,
            _ if gets_requests(self, unit) => UnitState::Ready,
            _ if unit.is_reloading() => UnitState::Reloading,
            _ if unit.served => UnitState::Unready,
            _ => UnitState::Starting,
        };
        Some(UnitView {
            unit,
            state,
            address: self.nodes.get(&unit.node).map(|node| node.address),
            version: service.and_then(|service| service.version.as_deref()),
            message: match held_down(self, unit) {
                Some(wait) => format!("waiting for {wait}"),
                None => unit.complaint(),
            },
        })
    }

    pub fn routers(&self) -> Vec<RouterView<'_>> {
        self.routers.all().filter_map(|router| self.router_view(&router.id)).collect()
    }

    pub(super) fn router_view(&self, id: &RouterId) -> Option<RouterView<'_>> {
        let contact = self.routers.contact(id)?;
        let link = contact.link.as_ref();
        Some(RouterView {
            router: self.routers.get(id)?,
            state: match contact {
                _ if contact.silent => RouterState::Silent,
                _ if contact.is_out() => RouterState::Faulty,
                _ if contact.is_live() => RouterState::Live,
                _ => RouterState::Starting,
            },
            fault: link.and_then(|link| link.fault.as_deref()),
            applied: link.and_then(|link| link.applied),
            blind: link.is_some_and(|link| link.blind),
            doubt: contact.doubt(),
            silent_for: self.clock.now() - self.routers.heard(id)?,
        })
    }

    pub fn leases(&self) -> Vec<LeaseView<'_>> {
        let leases = self.leases.all().map(|lease @ crate::record::Lease { name, .. }| LeaseView {
            lease,
            remaining: self.leases.expiry(name).unwrap_or_default() - self.clock.now(),
            waiters: self.leases.waiters(name).map(|w| w.holder.as_str()).collect(),
        });
        leases.collect()
    }

    /// What an operator should know, whichever plan they ask about.
    pub fn warnings(&self) -> Vec<String> {
        let full = self.term.full.iter().map(|why| format!("the last write failed: {why}"));
        let mut warnings: Vec<String> = full.collect();
        if self.nodes.is_mass_silence() {
            warnings.push(format!(
                "{} of {} nodes are silent ({}), so the leader suspects its own network and lets none \
                 expire; `usher node forget` those that are really gone",
                self.nodes.silent().count(),
                self.nodes.present(),
                list(&self.nodes.silent().collect::<Vec<_>>()),
            ));
        }
        let strays = self.nodes.all().map(|node| &node.name);
        let strays = strays.filter(|node| self.nodes.strays(node).next().is_some());
        warnings.extend(strays.take(20).map(|node| {
            format!(
                "node {node} runs {}, unknown to this store and left running; \
                 apply its plan as it should be now",
                list(&self.nodes.strays(node).map(|it| &it.unit).collect::<Vec<_>>())
            )
        }));
        warnings
    }
}
