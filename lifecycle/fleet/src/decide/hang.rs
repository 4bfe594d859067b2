//! An instance whose `live` probe has failed. It is out of its service's set already, as it is not ready.

use super::ask::Ask;
use super::{Decision, Move};
use crate::planted::Bug;
use crate::record::{Installed, Life, Unit};
use crate::state::{Rank, Topic};
use crate::work::DIAGNOSE_TIMEOUT;
use crate::{State, Wait};

/// It keeps its slot until the evidence is stored. After a failed first install nothing would replace it.
pub(super) fn decide(state: &State, step: &Installed, unit: &Unit, decision: &mut Decision) {
    let Some(why) = unit.status.as_ref().and_then(|status| status.hung.clone()) else { return };
    let Some((_, target)) = step.target() else { return };
    if unit.life != Life::Started || unit.discarded.is_some() || !state.nodes.is_up(&unit.node) {
        return;
    }
    let mut diagnosis = None;
    if let Some(command) = target.spec.diagnose.as_ref().filter(|_| !Bug::NoEvidence.is_planted()) {
        let ask = Ask::new(unit, Topic::Diagnose, command, DIAGNOSE_TIMEOUT);
        diagnosis = ask.answer(state, |_| None, decision).cloned();
        if diagnosis.is_none() {
            return decision.wait(&step.id, Rank::Draining, [Wait::Diagnosis(unit.id.clone())]);
        }
    }
    let message = format!("{} on {} hung after it was ready: {why}", unit.id, unit.node);
    decision.moves.push(Move::NoteHang { unit: unit.id.clone(), why, diagnosis });
    let is_new = step.rolling().is_some_and(|rolling| rolling.has_made(unit));
    let action = is_new.then(|| state.runs.active(&step.id)).flatten();
    decision.moves.extend(action.map(|action| Move::Condemn(action.clone(), message)));
}
