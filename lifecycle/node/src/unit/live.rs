//! `live`: finding that a process hangs. Replacing it is the leader's job, which first has it diagnosed.

use usher_model::spec::Probe;
use usher_model::text;

use super::{NOTE_LIMIT, Pending, Turn, Unit};
use crate::Action;
use crate::record::{Phase, Readiness, instance};

pub(super) struct Liveness {
    probe: Probe,
    pub next: Pending,
    failures: u32,
}

impl Unit {
    pub(super) fn probe_live(&mut self, turn: &mut Turn) {
        let assignment = self.record.assignment.clone();
        // A reload has a timeout of its own, and a replacement would get the files that are on trial.
        let counts = self.record.was_ready() && self.record.reloading.is_none();
        let probe = instance(&assignment).and_then(|it| it.live.as_ref()).filter(|_| counts);
        let outdated = self.liveness.take_if(|it| Some(&it.probe) != probe);
        self.abandon(turn, outdated.map(|it| it.next));
        let Some(probe) = probe else { return };
        let mut liveness = self.liveness.take().unwrap_or_else(|| Liveness {
            probe: probe.clone(),
            next: Pending::At(turn.now.time + probe.interval),
            failures: 0,
        });
        if let Pending::At(at) = liveness.next
            && self.due(turn, at)
        {
            let (check, scope) = (self.new_check(), self.scope(turn, None));
            liveness.next = Pending::Check(check.number);
            turn.actions.push(Action::Probe {
                check,
                probe: probe.clone(),
                scope,
                pid: None,
                starting: false,
            });
        }
        self.liveness = Some(liveness);
    }

    pub(super) fn is_live_check(&self, number: u64) -> bool {
        self.liveness.as_ref().is_some_and(|it| it.next == Pending::Check(number))
    }

    /// With no `result` the agent could not probe, and the count stays as it is.
    pub(super) fn live_probed(&mut self, turn: &mut Turn, result: Option<Result<(), String>>) {
        let Some(liveness) = &mut self.liveness else { return };
        liveness.next = Pending::At(turn.now.time + liveness.probe.interval);
        match result {
            None => {}
            Some(Ok(())) => liveness.failures = 0,
            Some(Err(_)) if liveness.failures + 1 < liveness.probe.failures => {
                liveness.failures += 1;
            }
            Some(Err(why)) => self.hang(turn, &why),
        }
    }

    fn hang(&mut self, turn: &mut Turn, why: &str) {
        self.abandon_checks(turn);
        if let Phase::Running { readiness, .. } = &mut self.record.phase {
            *readiness = Readiness::Lapsed;
        }
        self.record.hung = Some(text::head(why, NOTE_LIMIT).to_owned());
        self.note(&format!("it fails its `live` probe: {why}"));
        self.log(turn, true, self.record.note.clone());
    }
}
