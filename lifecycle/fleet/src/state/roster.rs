//! Each step's slots, and its units sorted by their standing.
//!
//! Nothing here is stored. It is kept so that a decision about a step counts and picks its units
//! without walking them all.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use usher_model::ids::{NodeName, StepId, UnitId};

use crate::record::Cause;
use crate::track::{Groups, Map};

/// One of the sets that a unit can be in. Some sets are sorted, by the number given here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tag {
    /// It holds a slot. By slot.
    Keeper,
    /// A keeper that does not work yet, or any longer.
    Idle,
    /// A keeper whose `prepare` has not ended.
    Unprepared,
    /// A keeper that needs only room in the surge, or its lease, to start.
    Startable,
    /// It is what the plan asks for, but holds no slot.
    Unseated,
    /// It is on a lost node, and is kept until others do its work.
    Stranded,
    /// It is to go for this cause. By how much its going costs.
    Leaver(Cause),
    /// A node's drain displaced it, and that node is back in use.
    Homesick,
    /// It is being replaced on the node that it was displaced from.
    Returning,
    /// It is to leave a drained node, once what uses it there has.
    Deferred,
    /// A leaver that has the port or the data that a keeper waits for.
    InTheWay,
    /// It has a fixed port that its step's keepers need.
    Contender,
    /// It is not a keeper, and is the first such on a node that has none.
    Apart,
    /// It runs with no lease, though its service is now a singleton.
    Unleased,
    /// It uses up the surge.
    Running,
    /// It uses up the surge, and is being drained or stopped.
    Going,
    /// It runs a release that is on trial, and uses up the surge.
    New,
    /// It runs a release that is on trial, and is counted.
    NewCounted,
    /// It does its job: see `decide::ready`. By the revision that listed it.
    Working,
    /// It works, and counts towards the budget.
    Counted,
    /// It has never served, and has not failed yet. By its plan's revision.
    Starting,
    /// It will not get ready.
    Failing,
    /// It is an instance, of a plan or of `usher exec`, that has not ended.
    Member,
    /// A member that does not work, or has had SIGTERM.
    Moving,
    Watch,
    /// It runs with addresses that are out of date. By the serial at which it was briefed.
    Stale,
    /// It may run on, out of reach on a lost node. By the serial at which it was briefed.
    Unreachable,
    /// A keeper that is to reload. By its `Turn`.
    Outdated,
    Reloading,
}

/// The sets that a unit is in, each with its place there.
pub(crate) type Standing = Vec<(Tag, u64)>;

#[derive(Clone, Default)]
pub(crate) struct Roster {
    standings: Map<UnitId, Standing>,
    sets: Groups<(StepId, Tag), (u64, u64)>,
    /// Each slot that should be filled, with the node that it is bound to, if any.
    slots: Groups<StepId, u32, Option<NodeName>>,
    bound: Groups<(StepId, NodeName), u32>,
    vacant: Groups<StepId, u32>,
}

impl Roster {
    pub fn has(&self, id: &UnitId, tag: Tag) -> bool {
        self.standings.get(id).is_some_and(|tags| tags.iter().any(|(it, _)| *it == tag))
    }

    pub fn any(&self, step: &StepId, tag: Tag) -> bool {
        !self.sets.is_empty(&(step.clone(), tag))
    }

    pub fn count(&self, step: &StepId, tag: Tag) -> usize {
        self.sets.len(&(step.clone(), tag))
    }

    /// In the set's order, and then oldest first.
    pub fn with(&self, step: &StepId, tag: Tag) -> impl Iterator<Item = UnitId> + use<'_> {
        self.within(step, tag, 0..=u64::MAX)
    }

    pub fn within(
        &self,
        step: &StepId,
        tag: Tag,
        places: RangeInclusive<u64>,
    ) -> impl Iterator<Item = UnitId> + use<'_> {
        let (step, keys) = (step.clone(), (*places.start(), 0)..=(*places.end(), u64::MAX));
        let members = self.sets.range(&(step.clone(), tag), keys);
        members.map(move |((_, serial), ())| UnitId { step: step.clone(), serial: *serial })
    }

    /// `None` if the step has no such slot.
    pub fn slot(&self, step: &StepId, slot: u32) -> Option<Option<&NodeName>> {
        self.slots.get(step, &slot).map(Option::as_ref)
    }

    pub fn slots(
        &self,
        step: &StepId,
    ) -> impl DoubleEndedIterator<Item = (&u32, &Option<NodeName>)> + use<'_> {
        self.slots.range(step, ..)
    }

    pub fn slot_count(&self, step: &StepId) -> usize {
        self.slots.len(step)
    }

    pub fn slots_on(&self, step: &StepId, node: &NodeName) -> impl Iterator<Item = u32> + use<'_> {
        self.bound.keys(&(step.clone(), node.clone())).copied()
    }

    pub fn vacancies(&self, step: &StepId) -> impl Iterator<Item = u32> + use<'_> {
        self.vacant.keys(step).copied()
    }

    pub fn has_vacancy(&self, step: &StepId) -> bool {
        !self.vacant.is_empty(step)
    }

    pub fn rate(&mut self, id: &UnitId, standing: Standing) {
        if self.standings.get(id) == Some(&standing) {
            return;
        }
        let kept = Some(standing.clone()).filter(|tags| !tags.is_empty());
        let before = self.standings.set(id, kept).unwrap_or_default();
        let left = before.iter().filter(|it| !standing.contains(it)).map(|it| (*it, None));
        let joined = standing.iter().filter(|it| !before.contains(it)).map(|it| (*it, Some(())));
        for ((tag, place), member) in joined.chain(left) {
            self.sets.set(&(id.step.clone(), tag), &(place, id.serial), member);
            if let (Tag::Keeper, Ok(slot)) = (tag, u32::try_from(place)) {
                self.note_vacancy(&id.step, slot);
            }
        }
    }

    /// With `None`, the step has no such slot any more.
    pub fn set_slot(&mut self, step: &StepId, slot: u32, node: Option<Option<NodeName>>) {
        let bound = |node: Option<&NodeName>| Some(((step.clone(), node?.clone()), slot));
        let before = bound(self.slot(step, slot).flatten());
        self.bound.shift(before, bound(node.as_ref().and_then(Option::as_ref)));
        self.slots.set(step, &slot, node);
        self.note_vacancy(step, slot);
    }

    pub fn set_slots(&mut self, step: &StepId, slots: BTreeMap<u32, Option<NodeName>>) {
        if self.slots(step).eq(&slots) {
            return;
        }
        let closed = self.slots(step).map(|(slot, _)| *slot).filter(|it| !slots.contains_key(it));
        closed.collect::<Vec<_>>().into_iter().for_each(|slot| self.set_slot(step, slot, None));
        slots.into_iter().for_each(|(slot, node)| self.set_slot(step, slot, Some(node)));
    }

    pub fn keep_bound_slots(&mut self, step: &StepId) {
        let bound = self.slots(step).filter(|(_, node)| node.is_some());
        self.set_slots(step, bound.map(|(slot, node)| (*slot, node.clone())).collect());
    }

    fn note_vacancy(&mut self, step: &StepId, slot: u32) {
        let held = self.within(step, Tag::Keeper, slot.into()..=slot.into()).next().is_some();
        let vacant = !held && self.slot(step, slot).is_some();
        self.vacant.set(step, &slot, vacant.then_some(()));
    }
}
