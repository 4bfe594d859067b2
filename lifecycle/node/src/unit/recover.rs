//! Picking a unit up from the journal, after the agent or its machine has restarted.

use std::sync::Arc;

use usher_model::agent::{Ending, Exit, Work};

use super::{Turn, Unit};
use crate::record::{Phase, Readiness, Stage, instance};
use crate::{Found, ProcessId};

impl Unit {
    pub fn recover(&mut self, turn: &mut Turn, found: &mut impl FnMut(&ProcessId) -> Found) {
        let rebooted = self.record.boot != turn.config.boot;
        self.record.boot = turn.config.boot.clone();
        let had_group = instance(&self.record.assignment).is_none_or(|it| it.stop.group);
        self.record.keeps_group.get_or_insert(had_group);
        // The last agent may have died between its journal and the signal.
        if let Some(reloading) =
            self.record.reloading.as_mut().filter(|it| it.stage == Stage::Settle)
        {
            reloading.stage = Stage::Tell;
        }
        let mut vanished = false;
        for process in self.record.processes() {
            let is_main = self.record.main() == Some(process.number);
            let ending = match found(&process) {
                Found::Ended(ending) => ending,
                Found::Running { pid } if !rebooted => {
                    self.pid = self.pid.or(Some(pid).filter(|_| is_main));
                    continue;
                }
                // After a reboot, no trace of a start does not mean that there was none.
                Found::Nothing if !rebooted && self.unspawn(is_main) => continue,
                Found::Nothing | Found::Running { .. } => {
                    Ending { exit: Exit::Unknown, output: String::new() }
                }
            };
            // Shims die with the agent when its container does, which is a reboot in all but name.
            vanished |= is_main && ending.exit == Exit::Unknown;
            let supervised = matches!(self.record.assignment.work, Work::Instance(_))
                && matches!(self.record.phase, Phase::Running { .. });
            if supervised && (rebooted || vanished) {
                self.record.last_exit = Some(Arc::new(ending));
            } else {
                self.exited(turn, process.number, ending);
            }
        }
        if rebooted || vanished {
            self.reboot(turn);
        } else {
            self.end_superseded(turn);
        }
    }

    /// Takes back a start that was journaled and never made. Returns false if it must have been made.
    fn unspawn(&mut self, is_main: bool) -> bool {
        match &mut self.record.phase {
            Phase::Preparing { .. } => self.record.phase = Phase::Reserving,
            Phase::Running { readiness: Readiness::NotYet, .. } => {
                self.record.phase = Phase::Prepared;
            }
            Phase::Stopping(stopping) if is_main => stopping.main = None,
            Phase::Stopping(stopping) => stopping.helper = None,
            Phase::Reserving
            | Phase::Queued
            | Phase::Retrying { .. }
            | Phase::Prepared
            | Phase::Running { .. }
            | Phase::Restarting { .. }
            | Phase::Exited
            | Phase::Verifying { .. }
            | Phase::Watching(_)
            | Phase::Ended(_) => return false,
        }
        true
    }

    /// What this unit needs may not be running yet, so it waits for another go.
    fn reboot(&mut self, turn: &mut Turn) {
        let record = &mut self.record;
        record.phase = match record.phase {
            Phase::Reserving | Phase::Queued | Phase::Preparing { .. } | Phase::Retrying { .. } => {
                Phase::Reserving
            }
            Phase::Prepared
            | Phase::Running { .. }
            | Phase::Restarting { .. }
            | Phase::Watching(_) => Phase::Prepared,
            Phase::Verifying { .. } => {
                record.phase = Phase::Verifying { since: turn.now.time };
                return;
            }
            Phase::Exited | Phase::Stopping(_) | Phase::Ended(_) => return,
        };
        record.go = None;
        record.crashes = 0;
        record.note.clear();
    }
}
