//! Decisions: functions from the state to what should be done next about one subject.
//!
//! None of them changes anything, and none is called by another. Each is made again whenever
//! something that it read changes, so it need only find the next move.

mod action;
mod ask;
mod barrier;
mod budget;
mod canary;
mod consent;
mod eviction;
pub(crate) mod follow;
pub(crate) mod foreign;
mod halt;
pub(crate) mod handover;
mod hang;
mod liveness;
mod moves;
mod needs;
mod node;
pub(crate) mod pins;
mod place;
pub(crate) mod ready;
mod reload;
mod replica;
mod rollout;
mod router;
pub(crate) mod run;
mod slots;
pub(crate) mod spread;
mod strays;
mod tasks;
pub(crate) mod trial;
mod unit;
pub(crate) mod upkeep;
mod watch;

use usher_model::ids::StepId;

pub(crate) use self::action::{action_spec, deadline_of};
pub(crate) use self::ask::Ask;
pub(crate) use self::barrier::{cordon_of, drain_of, has_drained};
pub(crate) use self::moves::{Move, Task};
pub(crate) use self::node::node_waits;
pub(crate) use self::tasks::what_happened;
use crate::agenda::Subject;
use crate::state::Rank;
use crate::{State, Wait};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Decision {
    pub moves: Vec<Move>,
    /// They stand until the subject is next decided.
    pub waits: Vec<(StepId, Rank, Wait)>,
}

impl Decision {
    fn wait(&mut self, step: &StepId, rank: Rank, waits: impl IntoIterator<Item = Wait>) {
        self.waits.extend(waits.into_iter().map(|wait| (step.clone(), rank, wait)));
    }
}

impl<I: IntoIterator<Item = Move>> From<I> for Decision {
    fn from(moves: I) -> Self {
        Self { moves: moves.into_iter().collect(), waits: Vec::new() }
    }
}

/// `None` if the subject no longer exists.
pub(crate) fn decide(state: &State, subject: &Subject) -> Option<Decision> {
    match subject {
        Subject::NodeLiveness(name) => liveness::of_node(state, name),
        Subject::RouterLiveness(id) => liveness::of_router(state, id),
        Subject::Lease(name) => liveness::of_lease(state, name),
        Subject::Deadline(deadline) => liveness::of_deadline(state, deadline),
        Subject::Layout(id) => slots::layout(state, state.steps.get(id)?),
        Subject::Vacancies(id) => slots::fill(state, state.steps.get(id)?),
        Subject::Watch(id) => Some(watch::decide(state, state.steps.get(id)?)),
        Subject::Upkeep(id) => upkeep::decide(state, state.steps.get(id)?),
        Subject::Follow(id) => Some(follow::decide(state, state.steps.get(id)?)),
        Subject::Canaries(id) => canary::slots(state, id),
        Subject::Trial(id) => trial::decide(state, id),
        Subject::Rollout(id) => Some(rollout::decide(state, state.steps.get(id)?)),
        Subject::Spread(id) => Some(spread::decide(state, state.steps.get(id)?)),
        Subject::Needs(id) => foreign::watch(state, id),
        Subject::Node(name) => node::decide(state, name),
        Subject::Cordon(name) => node::cordon(state, name),
        Subject::Unit(id) => Some(unit::decide(state, state.units.get(id)?)),
        Subject::Eviction(id) => eviction::decide(state, id),
        Subject::Barrier(id) => barrier::decide(state, id),
        Subject::Router(id) => router::decide(state, id),
        Subject::Action(id) => action::decide(state, id),
        Subject::Run(plan) => run::decide(state, plan),
    }
}
