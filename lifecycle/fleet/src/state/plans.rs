//! Plans and their revisions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter::successors;
use std::sync::Arc;

use usher_model::ids::{NodeName, PlanName, StepId};
use usher_model::spec::{Labels, Plan, Source};
use usher_model::time::WallTime;

use super::table::{Change, Table, record, stored};
use crate::record::{ForeignNeeds, PlanRecord, PlanRevision, PlanState, RevisionId, foreign_needs};
use crate::track::Groups;

const REVISIONS_KEPT: usize = 20;
const REMOVED_PLANS_KEPT: usize = 20;

record!(PlanRecord in "plan" by name: PlanName);
record!(PlanRevision in "revision" by id: RevisionId);

#[derive(Clone, Default)]
pub(crate) struct Plans {
    rows: Table<PlanRecord>,
    revisions: Table<PlanRevision>,
    /// For each step, the steps of other plans that need it.
    dependents: Groups<StepId, StepId>,
    /// For each plan, those that it needs.
    below: Groups<PlanName, PlanName>,
    /// For each plan, those that need it.
    above: Groups<PlanName, PlanName>,
}

impl Plans {
    pub fn get(&self, name: &PlanName) -> Option<&PlanRecord> {
        self.rows.get(name)
    }

    pub fn state(&self, name: &PlanName) -> Option<PlanState> {
        self.get(name).map(|record| record.state)
    }

    pub fn all(&self) -> impl Iterator<Item = &PlanRecord> {
        self.rows.range(..)
    }

    pub fn revision(&self, plan: &PlanName, number: u64) -> Option<&PlanRevision> {
        self.revisions.get(&RevisionId { plan: plan.clone(), number })
    }

    /// `None` if the plan is unknown or removed.
    pub fn latest(&self, plan: &PlanName) -> Option<&PlanRevision> {
        self.revision(plan, self.get(plan)?.revision)
    }

    /// The steps of other plans that need this one.
    pub fn dependents(&self, step: &StepId) -> impl Iterator<Item = &StepId> + use<'_> {
        self.dependents.keys(step)
    }

    /// The plans that need this one.
    pub fn above(&self, plan: &PlanName) -> impl Iterator<Item = &PlanName> + use<'_> {
        self.above.keys(plan)
    }

    pub fn tier(&self, plan: &PlanName) -> u16 {
        self.get(plan).map_or(0, |record| record.tier)
    }

    /// A shortest chain of plans from one to another, in which each needs the next.
    pub fn chain<'a>(&'a self, from: &'a PlanName, to: &PlanName) -> Option<Vec<&'a PlanName>> {
        let (mut queue, mut before) = (VecDeque::from([from]), BTreeMap::from([(from, None)]));
        while let Some(plan) = queue.pop_front() {
            if plan == to {
                let mut chain: Vec<_> = successors(Some(plan), |plan| before[plan]).collect();
                chain.reverse();
                return Some(chain);
            }
            for next in self.below.keys(plan) {
                before.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    Some(plan)
                });
            }
        }
        None
    }

    /// Oldest first.
    pub fn revisions(
        &self,
        plan: &PlanName,
    ) -> impl DoubleEndedIterator<Item = &PlanRevision> + use<'_> {
        let id = |number| RevisionId { plan: plan.clone(), number };
        self.revisions.range(id(0)..=id(u64::MAX))
    }

    /// The last revision that succeeded, or else the latest.
    pub fn last_installed(&self, plan: &PlanName) -> Option<&PlanRevision> {
        self.revisions(plan).rfind(|revision| revision.succeeded).or(self.latest(plan))
    }

    /// The last revision that succeeded before the latest and was never rolled back from. One that
    /// says the same as what is installed is the last choice, so that a second rollback goes further.
    pub fn rollback_target(&self, plan: &PlanName) -> Option<&PlanRevision> {
        let latest = self.latest(plan)?;
        let good = || {
            let earlier = self.revisions(plan).rev().skip(1);
            earlier.filter(|revision| revision.succeeded && !revision.rolled_back_from)
        };
        good().find(|earlier| !latest.succeeded || earlier.plan != latest.plan).or(good().next())
    }
}

/// Transitions.
impl Plans {
    pub fn add_revision(
        &mut self,
        plan: Arc<Plan>,
        source: Option<Arc<Source>>,
        created: WallTime,
    ) {
        let name = plan.name.clone();
        let mut record = self.get(&name).cloned().unwrap_or_else(|| PlanRecord::new(name.clone()));
        record.revision += 1;
        if let PlanState::Removed(_) = record.state {
            record.state = PlanState::New;
        }
        let id = RevisionId { plan: name, number: record.revision };
        let (succeeded, rolled_back_from) = (false, false);
        self.revisions.put(PlanRevision { id, plan, source, created, succeeded, rolled_back_from });
        self.rows.put(record);
    }

    /// The latest revision was applied again, from this.
    pub fn set_source(&mut self, name: &PlanName, source: Arc<Source>) {
        let Some(id) = self.latest(name).map(|latest| latest.id.clone()) else { return };
        self.revisions.edit(&id, |revision| revision.source = Some(source));
    }

    /// Adds a copy of an earlier revision. What it leaves is no rollback's target, under any number.
    pub fn roll_back(&mut self, target: PlanRevision, created: WallTime) {
        let PlanRevision { plan: to, source, .. } = target;
        let Some(latest) = self.latest(&to.name) else { return };
        let same = self.revisions(&to.name).filter(|it| it.plan == latest.plan && it.plan != to);
        let left = same.filter(|it| latest.succeeded || it.id == latest.id).map(|it| it.id.clone());
        for id in left.collect::<Vec<_>>() {
            self.revisions.edit(&id, |revision| revision.rolled_back_from = true);
        }
        self.add_revision(to, source, created);
    }

    /// Returns the numbers of the new run and of the latest revision.
    pub fn begin_run(&mut self, name: &PlanName, changes: bool) -> (u64, u64) {
        self.rows.edit(name, |record| {
            record.run += 1;
            if changes && record.state == PlanState::Installed {
                record.state = PlanState::Changing;
            }
        });
        self.get(name).map(|record| (record.run, record.revision)).unwrap_or_default()
    }

    pub fn set_needs(&mut self, name: &PlanName, needs: ForeignNeeds) {
        let change = self.rows.edit(name, |plan| plan.needs = needs);
        self.reindex(change);
    }

    pub fn raise_tier(&mut self, name: &PlanName, tier: u16) {
        self.rows.edit(name, |plan| plan.tier = plan.tier.max(tier));
    }

    fn reindex(&mut self, (old, new): Change<PlanRecord>) {
        if old.as_ref().map(|it| &it.needs) == new.as_ref().map(|it| &it.needs) {
            return;
        }
        for (record, listed) in [(old, None), (new, Some(()))] {
            let Some(PlanRecord { name, needs, .. }) = record.as_deref() else { continue };
            for (need, steps) in needs {
                self.below.set(name, &need.plan, listed);
                self.above.set(&need.plan, name, listed);
                for step in steps {
                    let dependent = StepId { plan: name.clone(), step: step.clone() };
                    self.dependents.set(need, &dependent, listed);
                }
            }
        }
    }

    pub fn set_home(&mut self, name: &PlanName, selector: Labels, node: NodeName) {
        self.rows.edit(name, |plan| {
            plan.homes.retain(|(other, _)| *other != selector);
            plan.homes.push((selector, node));
        });
    }

    pub fn mark_installed(&mut self, id: &RevisionId) {
        let Some(revision) = self.revisions.get(id) else { return };
        let selectors: BTreeSet<_> =
            revision.plan.steps.values().map(|it| it.nodes.clone()).collect();
        self.set_needs(&id.plan, foreign_needs(&revision.plan.steps));
        self.revisions.edit(id, |revision| revision.succeeded = true);
        self.rows.edit(&id.plan, |plan| {
            plan.state = PlanState::Installed;
            plan.homes.retain(|(selector, _)| selectors.contains(selector));
        });
    }

    /// A removal has taken a step away. Should it fail from here on, the next apply has to install.
    pub fn mark_partial(&mut self, name: &PlanName) {
        self.rows.edit(name, |plan| plan.state = PlanState::New);
    }

    /// Its revisions go at once, as they hold its `env`. Returns the plans that are now forgotten.
    pub fn mark_removed(&mut self, name: &PlanName, order: u64) -> Vec<PlanName> {
        self.rows
            .edit(name, |plan| (plan.state, plan.homes) = (PlanState::Removed(order), Vec::new()));
        self.set_needs(name, ForeignNeeds::new());
        self.drop_revisions(name, 0, &BTreeSet::new());
        let removed = self.all().filter_map(|plan| match plan.state {
            PlanState::Removed(order) => Some((order, plan.name.clone())),
            PlanState::New | PlanState::Installed | PlanState::Changing => None,
        });
        let oldest = removed.collect::<BTreeSet<_>>().into_iter().rev().skip(REMOVED_PLANS_KEPT);
        oldest.map(|(_, name)| name).inspect(|name| drop(self.rows.delete(name))).collect()
    }

    /// Keeps the latest few revisions, these, and the next rollback's.
    pub fn trim(&mut self, name: &PlanName, mut used: BTreeSet<u64>) {
        used.extend(self.rollback_target(name).map(|revision| revision.id.number));
        self.drop_revisions(name, REVISIONS_KEPT, &used);
    }

    fn drop_revisions(&mut self, name: &PlanName, kept: usize, used: &BTreeSet<u64>) {
        let old = self.revisions(name).rev().skip(kept).map(|revision| revision.id.clone());
        for id in old.filter(|id| !used.contains(&id.number)).collect::<Vec<_>>() {
            self.revisions.delete(&id);
        }
    }
}

stored!(Plans; indexed: rows; plain: revisions);
