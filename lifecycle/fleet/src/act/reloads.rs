//! Ordering a reload, and what follows from its answer.

use std::time::Duration;

use usher_model::agent::{Order, Reloaded};
use usher_model::ids::{Edition, UnitId};

use super::nodes::instruct;
use super::{actions, record, units};
use crate::State;
use crate::planted::Bug;
use crate::record::{Attempt, Event, EventKind, Installed, Life, Reloading};
use crate::state::Deadline;
use crate::work::{assignment, environment};

/// The pause before files that `reload.check` has refused are tried again.
const RECHECK: Duration = Duration::from_secs(10);

pub(super) fn order(state: &mut State, id: &UnitId, edition: Edition, asked: bool) {
    let (number, aside) = (state.log.new_serial(), state.units[id].is_aside());
    state.units.reassign(id, edition);
    state.units.set_reload(id, Some(Reloading::Ordered { number, aside, asked }));
    send(state, id);
}

/// Sends the order that a unit has yet to answer.
pub(crate) fn send(state: &mut State, id: &UnitId) {
    let unit = &state.units[id];
    let Some(Reloading::Ordered { number, .. }) = unit.reload.filter(|_| unit.may_run()) else {
        return;
    };
    if let Some((assignment, spec)) = assignment(state, unit).zip(state.spec_of(unit)) {
        let (assignment, env) = (Box::new(assignment), environment(state, unit, spec));
        instruct(state, &unit.node.clone(), Order::Reload { assignment, number, env });
    }
}

pub(super) fn end(state: &mut State, id: &UnitId) {
    let unit = state.units[id].clone();
    state.units.set_reload(id, None);
    let (Some(Reloading::Ordered { asked, .. }), Some(status)) = (unit.reload, &unit.status) else {
        return;
    };
    let Some(Reloaded { number, failure, evidence, refused }) = status.reloaded.as_deref().cloned()
    else {
        return;
    };
    let is_known = |step: &Installed| step.templates.contains_key(&status.edition);
    if failure.is_some() && state.steps.get(&id.step).is_some_and(is_known) {
        state.units.reassign(id, status.edition);
    }
    if unit.is_wanted() {
        units::assign(state, id);
    }
    let Some(why) = failure else {
        state.units.brief(id, number);
        let message = format!("{id} on {} has reloaded", unit.node);
        return record(state, Event::new(EventKind::InstanceReloaded, message).of_unit(&unit));
    };
    if !matches!(unit.life, Life::Started | Life::Draining(_)) {
        return;
    }
    let action = state.runs.active(&id.step).filter(|it| asked && it.phase.halts()).cloned();
    let message =
        format!("the reload of {id} on {} failed, and it has its old files: {why}", unit.node);
    record(state, Event::new(EventKind::AttemptFailed, message.clone()).of_unit(&unit));
    // Files that have been withdrawn meanwhile are no loss.
    let is_still_wanted = |step: &Installed| {
        !step.is_halted() && step.target().is_some_and(|(edition, _)| edition == unit.edition)
    };
    if let Some(action) = action {
        let (now, of_reload) = (state.clock.wall(), evidence != status.last_exit);
        let attempt = Attempt {
            ended: Some(now),
            ending: evidence,
            of_reload,
            ..Attempt::new(&unit, 0, now)
        };
        if attempt.ending.is_some() {
            state.runs.add_attempt(&action, attempt);
        }
        actions::fail(state, &action, message);
    } else if refused && !Bug::ReplacedInVain.is_planted() {
        state.deadlines.set(&Deadline::Recheck(id.clone()), Some(state.clock.now() + RECHECK));
    } else if !asked || state.steps.get(&id.step).is_some_and(is_still_wanted) {
        state.units.set_reload(id, Some(Reloading::Failed));
    }
}
