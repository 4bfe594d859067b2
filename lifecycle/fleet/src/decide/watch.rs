//! `remove_when`: one watch for the step, whose word removes it or brings it back.

use usher_model::agent::{State as Reported, Verdict};
use usher_model::ids::Edition;

use super::place::{choose_nodes, no_node};
use super::{Decision, Move, needs};
use crate::record::{Installed, Life, Progress, Role, Unit};
use crate::state::{Rank, Tag};
use crate::{State, Wait};

pub(super) fn decide(state: &State, step: &Installed) -> Decision {
    let (id, leaving) = (&step.id, step.progress == Progress::Leaving);
    let target = step.target().filter(|(_, it)| it.spec.remove_when().is_some());
    let watches = state.roster.with(id, Tag::Watch).map(|watch| &state.units[&watch]);
    let (current, outdated): (Vec<&Unit>, Vec<&Unit>) = watches.partition(|watch| {
        let current = target.is_some_and(|(edition, _)| edition == watch.edition);
        current && !leaving && state.nodes.closure(&watch.node).is_none()
    });
    let mut decision = Decision::from(outdated.iter().map(|watch| Move::Stop(watch.id.clone())));
    let Some((edition, template)) = target else {
        decision.moves.extend(step.verdict.map(|_| Move::SetVerdict(id.clone(), None)));
        return decision;
    };
    let (next, wait) = match current.first() {
        _ if leaving => return decision,
        Some(watch) => hear(state, step, watch, edition),
        None => {
            let create = |node| Move::Create {
                step: id.clone(),
                node,
                role: Role::Watch,
                edition,
                slot: None,
            };
            (
                choose_nodes(state, id, &template.spec, &[], 1).pop().map(create),
                no_node(state, &template.spec),
            )
        }
    };
    decision.moves.extend(next);
    decision.wait(id, Rank::Vacant, step.awaits_verdict().then_some(wait));
    decision
}

/// With what to wait for while there is no verdict.
fn hear(state: &State, step: &Installed, watch: &Unit, edition: Edition) -> (Option<Move>, Wait) {
    if watch.life == Life::Pending {
        return match needs::of_unit(state, watch) {
            Some(wait) => (None, wait),
            None => (Some(Move::Start(watch.id.clone())), Wait::Verdict(String::new())),
        };
    }
    let remove = if let Some(Reported::Watching(verdict)) = watch.state() {
        match verdict {
            Verdict::Remove => Some(true),
            Verdict::Keep => Some(false),
            Verdict::Unclear => step.verdict.map(|(_, remove)| remove),
        }
    } else {
        None
    };
    let verdict = remove.map(|remove| Some((edition, remove))).filter(|it| *it != step.verdict);
    (verdict.map(|it| Move::SetVerdict(step.id.clone(), it)), Wait::Verdict(watch.complaint()))
}
