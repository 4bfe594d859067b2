//! Where a one-off command runs, and with what.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{NodeName, StepId};
use usher_model::level::Level;
use usher_model::spec::{Context, Files, Port, Step};
use usher_model::variables;

use crate::record::{Node, Presence};
use crate::{Rejection, State, StreamId, work};

pub struct OneOff {
    pub node: NodeName,
    pub stream: StreamId,
    pub context: Context,
    /// Those that usher sets.
    pub variables: BTreeMap<String, String>,
    /// Of the pinned instance whose state folder is on that node.
    pub ordinal: Option<u32>,
    pub files: Files,
    /// What its templates see besides.
    pub stand_ins: BTreeMap<String, String>,
}

impl State {
    /// With no node, one that the step runs on if there is one.
    pub fn one_off(&self, id: &StepId, node: Option<&NodeName>) -> Result<OneOff, Rejection> {
        let spec = self.settled_spec(id).ok_or_else(|| self.no_step(id))?;
        if spec.service().is_none() && spec.job().is_none() {
            return Err(Rejection::Invalid(format!("{id} is neither a service nor a job")));
        }
        let pins = self.steps.get(id).map(|step| &step.pins).filter(|_| spec.is_pinned());
        let pins: Vec<(&u32, &NodeName)> = pins.into_iter().flatten().collect();
        let homes = self.plans.get(&id.plan).into_iter().flat_map(|plan| &plan.homes);
        let homes = homes.filter(|(selector, _)| spec.job().is_some() && *selector == spec.nodes);
        let hosts: BTreeSet<&NodeName> = (self.units.own(id, 0).map(|unit| &unit.node))
            .chain(pins.iter().map(|(_, node)| *node))
            .chain(homes.map(|(_, node)| node))
            .collect();

        let node = match node {
            Some(name) => {
                self.nodes.get(name).filter(|it| it.guest.is_none()).ok_or_else(|| {
                    Rejection::NotFound(format!("there is no node {name}; see `usher node list`"))
                })?
            }
            None => {
                // A pinned service's data is nowhere else.
                let spare = self.nodes.eligible(spec).filter(|_| pins.is_empty());
                let nodes = hosts.iter().filter_map(|name| self.nodes.get(name)).chain(spare);
                let rank = |node: &&Node| {
                    let is_away = self.listening(node).is_none();
                    (is_away, !hosts.contains(&node.name), is_old(node), !node.takes_work())
                };
                nodes.min_by_key(rank).ok_or_else(|| {
                    Rejection::Precondition(format!("no node that {id} may run on takes work"))
                })?
            }
        };
        let name = &node.name;
        let refuse = |why: String| Rejection::Precondition(format!("node {name} {why}"));
        // Other nodes are not to see its `env`.
        if !hosts.contains(name) && !spec.matches(&node.labels) {
            return Err(refuse(format!("does not have the labels that {id} asks for")));
        } else if is_old(node) {
            return Err(refuse("has an agent that is too old for `usher run`; upgrade it".into()));
        }
        let stream = self.listening(node).ok_or_else(|| refuse("is away, or leaving".into()))?;

        let ordinal = pins.iter().find(|(_, node)| *node == name).map(|(slot, _)| **slot);
        let mut env = work::addresses(self, id, spec);
        let mut stand_ins = stand_ins(id, spec, ordinal);
        stand_ins.extend(variables::cut_addresses(&mut env));
        env.extend(work::peers(self, id, spec));
        env.extend(ordinal.map(|it| (variables::ORDINAL.to_owned(), it.to_string())));
        env.extend([
            ("USHER_PLAN".to_owned(), id.plan.to_string()),
            ("USHER_STEP".to_owned(), id.step.to_string()),
            ("USHER_NODE".to_owned(), name.to_string()),
            ("USHER_ADDRESS".to_owned(), node.address.to_string()),
        ]);
        let (context, files) = (spec.context.clone(), spec.files.clone());
        Ok(OneOff {
            node: name.clone(),
            stream,
            context,
            variables: env,
            ordinal,
            files,
            stand_ins,
        })
    }

    /// The step as it was last installed whole, so never a release that is on trial or has failed, unless
    /// there is no other.
    fn settled_spec(&self, id: &StepId) -> Option<&Step> {
        let installed = self.steps.get(id).and_then(|it| it.templates.get(&it.current?));
        let revisions = [self.plans.last_installed(&id.plan), self.revision(&id.plan, None)];
        let mut planned = revisions.into_iter().flatten();
        match installed {
            Some(template) => Some(&template.spec),
            None => planned.find_map(|it| it.plan.steps.get(&id.step)).map(|step| &**step),
        }
    }

    fn listening(&self, node: &Node) -> Option<StreamId> {
        let is_up = node.presence == Presence::Up && self.nodes.is_reachable(&node.name);
        self.nodes.stream(&node.name).filter(|_| is_up)
    }
}

/// In place of what only an instance has, since a template that names it must still be rendered.
fn stand_ins(id: &StepId, spec: &Step, ordinal: Option<u32>) -> BTreeMap<String, String> {
    let ports = spec.service().into_iter().flat_map(|service| &service.ports);
    let ports = ports.map(|(name, port)| match port {
        Port::Fixed(number) => (variables::port(name), number.to_string()),
        Port::Auto => (variables::port(name), "0".to_owned()),
    });
    let others = [
        (variables::ORDINAL, ordinal.unwrap_or(0).to_string()),
        ("USHER_INSTANCE", format!("{id}/0")),
        ("USHER_FENCING_TOKEN", "0".to_owned()),
    ];
    ports.chain(others.map(|(name, value)| (name.to_owned(), value))).collect()
}

fn is_old(node: &Node) -> bool {
    node.level < Level(1)
}
