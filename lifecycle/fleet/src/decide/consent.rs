//! `stop.last` and `stop.permit`: a service's own say in which instance stops next, and when.
//!
//! The commands are those of the plan that is being applied, so an apply can add or mend them.

use std::time::Duration;

use usher_model::agent::{Ending, Exit};
use usher_model::ids::UnitId;
use usher_model::spec::Step;
use usher_model::text::head;

use super::Decision;
use super::ask::Ask;
use crate::planted::Bug;
use crate::record::Unit;
use crate::state::{Rank, Tag, Topic};
use crate::work::peers;
use crate::{State, Wait};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A permit is good for so long, and a refusal is followed by the next try after it.
const INTERVAL: Duration = Duration::from_secs(1);
const REASON_LIMIT: usize = 200;

pub(super) fn is_needed(spec: &Step) -> bool {
    spec.service().is_some_and(|it| it.stop.permit.is_some() || it.stop.last.is_some())
}

/// A release that was found bad has no say, unless it holds data.
pub(super) fn is_waived(state: &State, unit: &UnitId) -> bool {
    state.template_of(&state.units[unit]).is_some_and(|it| it.bad && !it.spec.is_pinned())
}

/// Whether it has said so since its service's last stop.
pub(super) fn leads(state: &State, unit: &UnitId) -> bool {
    let answer = state.questions.get(unit, Topic::Last).and_then(|it| it.answer.as_ref());
    answer.is_some_and(|ending| ending.exit == Exit::Code(0)) && !Bug::LeaderFirst.is_planted()
}

/// Whether it may drain now. Stops go one at a time, so that each answer allows for the last.
pub(super) fn is_given(state: &State, spec: &Step, unit: &Unit, decision: &mut Decision) -> bool {
    let Some(stop) = spec.service().map(|service| &service.stop) else { return true };
    if state.roster.any(&unit.id.step, Tag::Going) {
        return false;
    }
    let obstacle = state.nodes.absence(&unit.node).or(state.nodes.upgrade(&unit.node, spec));
    if obstacle.is_some() {
        decision.wait(&unit.id.step, Rank::Draining, obstacle);
        return false;
    }
    // A command that could not run, or was killed, has said neither yes nor no.
    let is_clear: fn(&Ending) -> bool = |it| matches!(it.exit, Exit::Code(0..=125));
    let permits: fn(&Ending) -> bool = |it| it.exit == Exit::Code(0) || Bug::NoPermit.is_planted();
    let questions = [
        (Topic::Last, "stop.last", &stop.last, is_clear),
        (Topic::Permit, "stop.permit", &stop.permit, permits),
    ];
    questions.into_iter().all(|(topic, key, command, suffices)| {
        let Some(command) = command else { return true };
        let expires = |it: &Ending| (topic == Topic::Permit || !suffices(it)).then_some(INTERVAL);
        // Those from its start may name a member that has since moved or gone, and is never well again.
        let env = peers(state, &unit.id.step, spec);
        let ask = Ask { env, ..Ask::new(unit, topic, command, TIMEOUT) };
        let answer = ask.answer(state, expires, decision);
        if answer.is_some_and(suffices) {
            return true;
        }
        let last = state.questions.get(&unit.id, topic).and_then(|it| it.answer.as_deref());
        let note = last.filter(|it| !suffices(it)).map(reason).unwrap_or_default();
        let wait = Wait::Consent { unit: unit.id.clone(), key, note };
        decision.wait(&unit.id.step, Rank::Draining, [wait]);
        false
    })
}

fn reason(Ending { exit, output }: &Ending) -> String {
    match output.lines().map(str::trim).rfind(|line| !line.is_empty()) {
        Some(line) if *exit != Exit::TimedOut => head(line, REASON_LIMIT).to_owned(),
        Some(_) | None => format!("it {exit}"),
    }
}
