//! How many of a step's replicas may run, and how many must be available.

use usher_model::spec::{Replicas, Step};

use super::ready::Strictness;
use crate::State;
use crate::planted::Bug;
use crate::record::Installed;
use crate::state::Tag;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Budget {
    /// How many should work.
    pub needed: usize,
    /// The most that may run.
    pub ceiling: usize,
    /// The fewest that must be available.
    pub floor: usize,
}

pub(super) fn of(state: &State, step: &Installed) -> Budget {
    let Some(spec) = step.template().map(|it| &it.spec).filter(|_| !step.is_going()) else {
        return Budget::default();
    };
    let desired = match spec.replicas {
        Replicas::Count(count) => count as usize,
        Replicas::All if step.target().is_none() && !spec.is_pinned() => {
            state.roster.count(&step.id, Tag::Keeper)
        }
        // No matching node is a wait, never a success.
        Replicas::All => state.roster.slot_count(&step.id).max(1),
    };
    let needed = if spec.is_singleton() { desired.min(1) } else { desired };
    let (surge, unavailable) = match spec.service() {
        Some(service) => service.rollout.budget(needed, can_overlap(state, step, spec, desired)),
        None => (1, 1),
    };
    let unavailable = unavailable + usize::from(Bug::LooseBudget.is_planted());
    Budget { needed, ceiling: desired + surge, floor: needed.saturating_sub(unavailable) }
}

/// Whether an old and a new instance can run together. With a fixed port that takes a spare node,
/// and a placement that found one has spread over more nodes than there are replicas.
fn can_overlap(state: &State, step: &Installed, spec: &Step, desired: usize) -> bool {
    let count = |tag| state.roster.count(&step.id, tag);
    let contested = || state.roster.any(&step.id, Tag::Contender);
    !spec.is_singleton()
        && !spec.is_pinned()
        && (!contested() || count(Tag::Keeper) + count(Tag::Apart) > desired)
}

/// How the budget judges additions.
pub(super) fn strictness(step: &Installed, of_silent: bool) -> Strictness {
    Strictness { of_silent, excused_until: step.rolling().map_or(0, |rolling| rolling.since) }
}
