//! Moving a plan's router to the agent's binary after an upgrade.

use usher_model::agent::Program;
use usher_model::spec::Signal;

use super::{Turn, Unit};
use crate::Action;
use crate::record::{Phase, instance};

impl Unit {
    /// Call it only while a leader is there: a router that starts without one repairs no drift.
    pub fn renew_router(&mut self, turn: &mut Turn) {
        let Some(outdated) = self.outdated.take() else { return };
        let program = instance(&self.record.assignment).map(|instance| &instance.program);
        let Some(Program::Router { router, .. }) = program else { return };
        if !matches!(self.record.phase, Phase::Running { process, .. } if process == outdated) {
            return;
        }
        let process = self.record.process(outdated);
        let action = match router.balancer.listens() {
            Some(_) => Action::Renew(process),
            // It leaves its balancer as it is and stays on record, and the unit starts it again.
            None => Action::Signal { process, signal: Signal::TERM, group: false },
        };
        self.log(turn, false, "moving to the agent's binary".to_owned());
        turn.actions.push(action);
    }
}
