//! The check on requests that the leader must refuse.

use usher_fleet::record::{Installed, Life, Role, Unit};
use usher_fleet::{Answer, Intent, Rejection, Request, RequestId};
use usher_model::agent::State;
use usher_model::ids::{NodeName, StepName};
use usher_model::spec::{Balancer, Plan, Router, Step};

use crate::world::World;

fn xds(spec: &Step) -> Option<&Router> {
    spec.router().filter(|it| matches!(it.balancer, Balancer::Xds(_)))
}

fn port(router: &Router) -> Option<u16> {
    router.address().map(|at| at.port())
}

impl World {
    /// Notes the harm that a request would do. Call it only while the store has all that the leader knows.
    pub fn foresee(&mut self, id: RequestId, request: &Request) {
        let harm = match request {
            Request::DrainNode { node, allow_outage: false, .. } => self.outage(node),
            Request::Run(Intent::Apply(plan), _) => self.stranding(plan),
            _ => None,
        };
        self.ledger.harms.extend(harm.map(|harm| (id.0, harm)));
    }

    /// 12: no such request is granted.
    pub fn check_reply(&mut self, id: RequestId, answer: &Result<Answer, Rejection>) {
        if let (Some(harm), Ok(_)) = (self.ledger.harms.remove(&id.0), answer) {
            self.violate(12, format_args!("a request was granted that {harm}"));
        }
    }

    fn outage(&self, node: &NodeName) -> Option<String> {
        self.store.nodes.get(node.as_str()).filter(|it| it.is_present() && !it.is_draining())?;
        let serves = |unit: &&Unit| {
            let is_ready = unit.status.as_ref().is_some_and(|it| it.state == State::Ready);
            unit.node == *node && unit.life == Life::Started && unit.discarded.is_none() && is_ready
        };
        let is_last = |unit: &&Unit| match (&unit.role, self.spec(unit)) {
            (Role::Instance, Some(spec)) => {
                let mut all = self.store.units.values();
                spec.is_pinned() && !all.any(|it| it.id.step == unit.id.step && it.node != *node)
            }
            (Role::Router, Some(spec)) => spec.router().is_some_and(|own| self.is_last(unit, own)),
            _ => false,
        };
        let last = self.store.units.values().filter(serves).find(is_last)?;
        Some(format!("takes {} away, which nothing stands in for", last.id))
    }

    /// Whether no router of its kind and port is on record anywhere else.
    fn is_last(&self, unit: &Unit, own: &Router) -> bool {
        let mut others = self.store.routers.values().filter(|it| it.service == own.service);
        let stands_in = others.any(|other| match other.id.placement() {
            _ if other.kind != own.balancer.kind() => false,
            Some((step, node)) => {
                let specs = self.store.step(&step).into_iter().flat_map(|it| it.templates.values());
                let mut routers = specs.filter_map(|it| it.spec.router());
                node != unit.node && routers.any(|it| port(it) == port(own))
            }
            None => true,
        });
        // While its kind changes, the record may still be that of its predecessor.
        let record = self.store.routers.get(&format!("{}@{}", unit.id.step, unit.node));
        !own.balancer.is_shared()
            && !stands_in
            && record.is_some_and(|it| it.kind == own.balancer.kind())
    }

    /// An xds router is installed, and the plan has in its place only one that no client knows of.
    pub fn stranding(&self, plan: &Plan) -> Option<String> {
        fn current(step: &Installed) -> Option<&Router> {
            xds(&step.templates.get(&step.current?)?.spec)
        }
        let steps = || self.store.steps.values().filter(|step| step.id.plan == plan.name);
        let stranded = steps().find(|step| {
            let Some(old) = current(step) else { return false };
            let is_new =
                |name: &StepName| !steps().any(|it| it.id.step == *name && current(it).is_some());
            match plan.steps.get(&step.id.step).and_then(|it| xds(it)) {
                Some(new) => port(new) != port(old),
                None => plan.steps.iter().any(|(name, spec)| {
                    xds(spec).is_some_and(|new| new.service == old.service) && is_new(name)
                }),
            }
        })?;
        Some(format!("strands the clients of {}", stranded.id))
    }
}
