//! Which actions of a phase are due. Built from the stored actions, so a new leader gets the same.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::StepName;

use crate::Wait;
use crate::record::{Action, ActionId, ActionState, Phase, RunId};

pub(crate) struct Schedule {
    pub(crate) run: RunId,
    pub(crate) phase: Phase,
    /// For each active action, what it waits for.
    pub(crate) waits: BTreeMap<StepName, Vec<Wait>>,
    /// Of the plan's steps, in the phase that installs them.
    pub(super) ranks: BTreeMap<StepName, u32>,
    /// The actions that are not over.
    pub(super) left: BTreeSet<StepName>,
    /// The highest level that is open.
    open: usize,
    /// For each level, its stage's name, and the actions that open the next.
    gates: Vec<(Option<String>, Vec<StepName>)>,
    members: BTreeMap<usize, Vec<StepName>>,
    dependents: BTreeMap<StepName, Vec<StepName>>,
}

impl Schedule {
    /// Without `gates`, a level opens once the whole of the one before is over.
    pub(super) fn new<'a>(
        run: RunId,
        phase: Phase,
        actions: impl Iterator<Item = &'a Action>,
        gates: Option<Vec<(Option<String>, Vec<StepName>)>>,
    ) -> Self {
        let mut schedule = Self {
            run,
            phase,
            waits: BTreeMap::new(),
            ranks: BTreeMap::new(),
            left: BTreeSet::new(),
            open: 0,
            gates: Vec::new(),
            members: BTreeMap::new(),
            dependents: BTreeMap::new(),
        };
        for action in actions.filter(|action| !action.state.is_over()) {
            let name = &action.id.step;
            schedule.left.insert(name.clone());
            schedule.members.entry(action.level).or_default().push(name.clone());
            for before in action.needs.union(&action.uses) {
                schedule.dependents.entry(before.clone()).or_default().push(name.clone());
            }
            if action.state == ActionState::Active {
                schedule.waits.insert(name.clone(), Vec::new());
            }
        }
        schedule.gates = gates.unwrap_or_else(|| {
            let levels = schedule.members.keys().next_back().map_or(0, |last| last + 1);
            let members = |level| schedule.members.get(&level).cloned().unwrap_or_default();
            (0..levels).map(|level| (None, members(level))).collect()
        });
        schedule.open_gates();
        schedule
    }

    pub(super) fn action(&self, step: &StepName) -> ActionId {
        ActionId { run: self.run.clone(), phase: self.phase, step: step.clone() }
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = ActionId> {
        self.waits.keys().map(|step| self.action(step))
    }

    pub(super) fn unfinished(&self) -> Vec<ActionId> {
        self.left.iter().map(|step| self.action(step)).collect()
    }

    /// Whether it may wait for the units of any step to end.
    pub(crate) fn watches_all_units(&self) -> bool {
        matches!(self.phase, Phase::Remove | Phase::Halt)
    }

    /// Returns the actions of the levels that have opened.
    fn open_gates(&mut self) -> Vec<StepName> {
        let mut opened = Vec::new();
        while let Some((_, gate)) = self.gates.get_mut(self.open) {
            while gate.pop_if(|name| !self.left.contains(name)).is_some() {}
            if !gate.is_empty() {
                break;
            }
            self.open += 1;
            opened.extend(self.members.remove(&self.open).unwrap_or_default());
        }
        opened
    }

    /// Returns the actions that this may have freed.
    pub(super) fn finish(&mut self, step: &StepName) -> Vec<ActionId> {
        self.left.remove(step);
        self.waits.remove(step);
        let mut freed = self.dependents.remove(step).unwrap_or_default();
        freed.extend(self.open_gates());
        freed.iter().map(|step| self.action(step)).collect()
    }

    pub(super) fn is_due(&self, action: &Action) -> bool {
        action.level <= self.open && !action.needs.iter().any(|need| self.left.contains(need))
    }

    /// Those of these steps that are not over.
    pub(super) fn pending<'a>(
        &self,
        steps: impl IntoIterator<Item = &'a StepName>,
    ) -> Vec<StepName> {
        const ENOUGH: usize = 100;
        steps.into_iter().filter(|step| self.left.contains(*step)).take(ENOUGH).cloned().collect()
    }

    pub(crate) fn waits_of(&self, action: &Action) -> Vec<Wait> {
        if action.id != self.action(&action.id.step) || action.state.is_over() {
            return Vec::new();
        }
        match (self.waits.get(&action.id.step), self.gates.get(self.open)) {
            (Some(waits), _) => waits.clone(),
            (None, Some((stage, gate))) if action.level > self.open => {
                vec![Wait::Stage { stage: stage.clone(), steps: self.pending(gate) }]
            }
            (None, _) if self.is_due(action) => Vec::new(),
            (None, _) => vec![Wait::Needs(self.pending(&action.needs))],
        }
    }
}
