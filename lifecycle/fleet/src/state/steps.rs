//! The services, routers and resources that are installed.

use std::collections::{BTreeMap, BTreeSet};

use smart_default::SmartDefault;
use usher_model::ids::{Edition, NodeName, PlanName, StepId};
use usher_model::spec::Replicas;

use super::table::{Change, Table, record, stored};
use crate::agenda::Subject;
use crate::record::{
    Addresses, Installed, Progress, ResourceCopy, Rolling, Template, Trial, format1,
};
use crate::track::{Groups, Map};

record!(Installed in "step" by id: StepId,
    const SUBJECTS: &'static [fn(StepId) -> Subject] =
        &[Subject::Layout, Subject::Watch, Subject::Upkeep, Subject::Follow, Subject::Spread, Subject::Vacancies, Subject::Rollout];

    fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_value(format1::step(serde_json::from_slice(bytes)?))
    }
);

/// Sorts before every step of the plan, or is its first.
pub(super) fn first_step(plan: &PlanName) -> StepId {
    StepId { plan: plan.clone(), step: "0".parse().expect("a digit is a name") }
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Steps {
    rows: Table<Installed>,
    /// Those with `replicas: all`.
    everywhere: Map<StepId>,
    /// By the service that they follow.
    followers: Groups<StepId, StepId>,
    /// Those that need another plan's.
    #[default(Map::of(&[Subject::Needs]))]
    dependent: Map<StepId>,
}

impl Steps {
    pub fn get(&self, id: &StepId) -> Option<&Installed> {
        self.rows.get(id)
    }

    pub fn of_plan<'a>(&'a self, plan: &'a PlanName) -> impl Iterator<Item = &'a Installed> {
        self.rows.range(first_step(plan)..).take_while(move |step| step.id.plan == *plan)
    }

    pub fn everywhere(&self) -> impl Iterator<Item = &Installed> {
        self.everywhere.keys().filter_map(|id| self.get(id))
    }

    pub fn followers(&self, service: &StepId) -> impl Iterator<Item = &Installed> + use<'_> {
        self.followers.keys(service).filter_map(|id| self.get(id))
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.rows.subjects().chain(self.dependent.subjects())
    }
}

/// Transitions.
impl Steps {
    fn edit(&mut self, id: &StepId, change: impl FnOnce(&mut Installed)) {
        let change = self.rows.edit(id, change);
        self.reindex(change);
    }

    fn reindex(&mut self, (old, new): Change<Installed>) {
        if let Some(id) = old.as_ref().or(new.as_ref()).map(|step| &step.id) {
            let [from, to] = [&old, &new]
                .map(|step| BTreeSet::from_iter(step.iter().flat_map(|it| it.followed.keys())));
            for service in from.symmetric_difference(&to) {
                self.followers.set(service, id, to.contains(service).then_some(()));
            }
        }
        let template = new.as_ref().and_then(|step| step.template());
        let everywhere = template.filter(|it| it.spec.replicas == Replicas::All).map(drop);
        let dependent = template.filter(|it| !it.spec.foreign_needs.is_empty()).map(drop);
        if let Some(step) = old.as_ref().or(new.as_ref()) {
            self.everywhere.set(&step.id, everywhere);
            self.dependent.set(&step.id, dependent);
        }
    }

    /// With no template, the edition is one that it has. The pins of `unpinned` are given up.
    pub fn begin_rolling(
        &mut self,
        id: &StepId,
        revived: Option<Installed>,
        rolling: Rolling,
        template: Option<Template>,
        unpinned: &BTreeMap<u32, NodeName>,
    ) {
        let same_kind = |step: &&Installed| {
            let kind = |it: &Template| it.spec.kind.name();
            template.as_ref().is_none_or(|new| step.template().map(kind) == Some(kind(new)))
        };
        let known = self.get(id).filter(same_kind).cloned();
        let mut step = known.or(revived).unwrap_or_else(|| Installed::new(id.clone()));
        step.templates.extend(template.map(|template| (rolling.edition, template)));
        step.pins.retain(|slot, _| !unpinned.contains_key(slot));
        step.progress = Progress::Rolling(rolling);
        let change = self.rows.put(step);
        self.reindex(change);
    }

    pub fn hold(&mut self, id: &StepId, held: bool) {
        self.edit(id, |step| {
            if let Progress::Rolling(rolling) = &mut step.progress {
                rolling.held = held;
            }
        });
    }

    pub fn edit_trial(&mut self, id: &StepId, change: impl FnOnce(&mut Trial)) {
        self.edit(id, |step| {
            if let Progress::Rolling(Rolling { trial: Some(trial), .. }) = &mut step.progress {
                change(trial);
            }
        });
    }

    /// The edition that is being rolled out has been found bad.
    pub fn condemn(&mut self, id: &StepId) {
        self.edit(id, |step| {
            if let Some(edition) = step.rolling().map(|rolling| rolling.edition) {
                step.templates.entry(edition).and_modify(|template| template.bad = true);
            }
        });
    }

    /// The edition that was rolled out is now the current one, and a resource is on these nodes.
    pub fn adopt(&mut self, id: &StepId, targets: &[NodeName]) {
        self.edit(id, |step| {
            let Some(Rolling { edition, earlier_pins, .. }) = step.rolling().cloned() else {
                return;
            };
            (step.current, step.progress) = (Some(edition), Progress::Steady);
            if !step.template().is_some_and(|template| template.spec.is_pinned()) {
                step.pins.clear();
            }
            step.remember(earlier_pins);
            for node in targets {
                step.copies.entry(node.clone()).and_modify(|copy| copy.edition = edition);
            }
            // A resource that runs once is one thing, such as an account, wherever its commands ran.
            // When it moves, a `delete` on the old node would undo the `create` on the new one.
            let once = |edition| {
                step.templates
                    .get(&edition)
                    .is_some_and(|it| it.spec.replicas == Replicas::Count(1))
            };
            if once(edition) {
                step.copies.retain(|node, copy| targets.contains(node) || !once(copy.edition));
            }
        });
    }

    /// A slot that the run has moved goes back to its data, unless it serves on its new node. If its
    /// release is `withdrawn`, the step returns to its current edition.
    pub fn halt(&mut self, id: &StepId, serving: &BTreeSet<(u32, &NodeName)>, withdrawn: bool) {
        // With `replicas: all` any pin is a member, so one that never served must not stay.
        let everywhere = self.everywhere.has(id);
        self.edit(id, |step| {
            if let Some(earlier) = step.rolling().map(|rolling| rolling.earlier_pins.clone()) {
                let new = std::mem::replace(&mut step.pins, earlier.clone());
                for (slot, node) in new {
                    if serving.contains(&(slot, &node))
                        || !(everywhere || earlier.contains_key(&slot))
                    {
                        step.pins.insert(slot, node);
                    }
                }
                step.remember(earlier);
            }
            step.progress = if withdrawn { Progress::Steady } else { Progress::Halted };
        });
    }

    pub fn begin_leaving(&mut self, id: &StepId) {
        self.edit(id, |step| step.progress = Progress::Leaving);
    }

    /// A clean-up that had begun keeps the resource after all.
    pub fn stay(&mut self, id: &StepId) {
        if self.get(id).is_some_and(|step| step.progress == Progress::Leaving) {
            self.edit(id, |step| step.progress = Progress::Steady);
        }
    }

    pub fn remove(&mut self, id: &StepId) {
        let change = self.rows.delete(id);
        self.reindex(change);
    }

    pub fn set_pins(&mut self, id: &StepId, pins: BTreeMap<u32, NodeName>, former: Vec<NodeName>) {
        self.edit(id, |step| (step.pins, step.former_pins) = (pins, former));
    }

    pub fn set_verdict(&mut self, id: &StepId, verdict: Option<(Edition, bool)>) {
        self.edit(id, |step| {
            let was_removed = step.is_removed();
            step.verdict = verdict;
            if step.is_removed() != was_removed {
                step.lapses.clear();
            }
        });
    }

    pub fn set_followed(&mut self, id: &StepId, service: StepId, addresses: Option<Addresses>) {
        self.edit(id, |step| set(&mut step.followed, service, addresses));
    }

    pub fn set_lapse(&mut self, id: &StepId, node: &NodeName, lapse: Option<String>) {
        self.edit(id, |step| set(&mut step.lapses, node.clone(), lapse));
    }

    pub fn drop_edition(&mut self, id: &StepId, edition: Edition) {
        self.edit(id, |step| drop(step.templates.remove(&edition)));
    }

    pub fn set_copy(&mut self, id: &StepId, node: &NodeName, copy: Option<ResourceCopy>) {
        self.edit(id, |step| set(&mut step.copies, node.clone(), copy));
    }

    /// Whatever was on the node is gone with it.
    pub fn forget_node(&mut self, name: &NodeName) {
        for id in self.rows.range(..).map(|step| step.id.clone()).collect::<Vec<_>>() {
            self.edit(&id, |step| {
                step.pins.retain(|_, node| node != name);
                step.former_pins.retain(|node| node != name);
                step.copies.remove(name);
                step.lapses.remove(name);
                if let Progress::Rolling(rolling) = &mut step.progress {
                    rolling.earlier_pins.retain(|_, node| node != name);
                }
            });
        }
    }
}

stored!(Steps; indexed: rows);

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
