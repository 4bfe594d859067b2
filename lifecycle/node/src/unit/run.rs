//! From assignment to running, and what follows an exit: ports, `prepare`, the go, leases, restarts.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{End, Ending, Exit, Program, Work};
use usher_model::backoff::Backoff;
use usher_model::ids::{Token, UnitId};
use usher_model::spec::{Port, Ports, Restart};
use usher_model::time::Time;

use super::launch::Ended;
use super::{Turn, Unit};
use crate::record::{Go, Phase, Readiness, instance, preparation};
use crate::{Action, Role};

const CAP: Duration = Duration::from_secs(15);
const PREPARE: Backoff = Backoff { first: Duration::from_millis(500), cap: CAP };
const RESTART: Backoff = Backoff { first: Duration::from_millis(100), cap: CAP };
/// A process that lasted this long is restarted as if it had never crashed before.
const STEADY: Duration = Duration::from_secs(10);

impl Unit {
    pub(super) fn reserve(&mut self, turn: &mut Turn) {
        if self.reserving || self.ask_for_ports(turn) {
            return;
        }
        let ports = instance(&self.record.assignment).into_iter().flat_map(|it| &it.ports);
        let fixed = ports.filter_map(|(name, port)| match port {
            Port::Fixed(number) => Some((name.clone(), *number)),
            Port::Auto => None,
        });
        self.record.ports = fixed.collect();
        self.queue();
    }

    /// Returns whether it has any `auto` port to ask for.
    fn ask_for_ports(&mut self, turn: &mut Turn) -> bool {
        let record = &self.record;
        let wanted = instance(&record.assignment).map(|it| it.ports.clone()).unwrap_or_default();
        self.reserving = wanted.values().any(|port| *port == Port::Auto);
        if self.reserving {
            let (unit, held) = (record.unit().clone(), record.ports.clone());
            turn.actions.push(Action::Reserve { unit, wanted, held });
        }
        self.reserving
    }

    pub fn reserved(&mut self, turn: &mut Turn, ports: Result<Ports, String>) {
        self.reserving = false;
        match (&self.record.phase, ports) {
            (Phase::Reserving, Ok(ports)) => {
                self.record.ports = ports;
                self.queue();
            }
            (Phase::Reserving, Err(why)) => {
                self.record.phase = Phase::Retrying { at: self.put_off(turn, &why) };
            }
            (Phase::Restarting { .. }, Ok(ports)) => self.record.ports = ports,
            _ => {}
        }
    }

    /// An instance is not to blame, so neither its `restart` policy nor its count of failures applies.
    /// A task's attempt fails, and `usher exec` leaves trying again to its supervisor.
    pub fn not_spawned(&mut self, turn: &mut Turn, number: u64, ending: Ending) {
        let supervised = instance(&self.record.assignment).is_some()
            && self.record.unit().serial < UnitId::FIRST_GUEST;
        let why = format!("its agent is short of something: it {}", ending.exit);
        match self.record.phase {
            Phase::Preparing { process, .. } if process == number => {
                self.record.phase = Phase::Retrying { at: self.put_off(turn, &why) };
            }
            Phase::Running { process, .. } if process == number && supervised => {
                self.record.phase = Phase::Restarting { at: self.put_off(turn, &why) };
            }
            Phase::Reserving
            | Phase::Queued
            | Phase::Preparing { .. }
            | Phase::Retrying { .. }
            | Phase::Prepared
            | Phase::Running { .. }
            | Phase::Restarting { .. }
            | Phase::Exited
            | Phase::Verifying { .. }
            | Phase::Watching(_)
            | Phase::Stopping(_)
            | Phase::Ended(_) => self.exited(turn, number, ending),
        }
    }

    /// Returns when to try again.
    fn put_off(&mut self, turn: &mut Turn, why: &str) -> Time {
        self.note(why);
        self.log(turn, true, why.to_owned());
        self.shortages = self.shortages.saturating_add(1);
        turn.now.time + PREPARE.after(self.shortages)
    }

    fn queue(&mut self) {
        if preparation(&self.record.assignment).is_some() {
            self.record.phase = Phase::Queued;
        } else {
            self.prepared();
        }
    }

    pub fn prepare(&mut self, turn: &mut Turn) {
        let assignment = self.record.assignment.clone();
        match preparation(&assignment).cloned() {
            Some(command) => {
                let program = Program::Command(command);
                let process = self.spawn(turn, Role::Prepare, program, assignment.trace);
                self.record.phase = Phase::Preparing { process, since: turn.now.time };
            }
            None => self.prepared(),
        }
    }

    pub(super) fn prepare_ended(&mut self, turn: &mut Turn, since: Time, ending: Ending) {
        let span = Ended::process(self.record.spawned, "prepare", since).judging(&ending.exit);
        self.end_span(turn, self.record.assignment.trace, span);
        if ending.exit == Exit::Code(0) { self.prepared() } else { self.retry(turn, ending) }
    }

    fn prepared(&mut self) {
        self.record.phase = Phase::Prepared;
        self.record.failures = 0;
        self.record.last_exit = None;
        self.record.note.clear();
    }

    fn retry(&mut self, turn: &mut Turn, ending: Ending) {
        self.note(&format!("prepare {}", ending.exit));
        self.log(turn, true, self.record.note.clone());
        self.record.failures = self.record.failures.saturating_add(1);
        self.record.last_exit = Some(Arc::new(ending));
        self.record.phase =
            Phase::Retrying { at: turn.now.time + PREPARE.after(self.record.failures) };
    }

    pub(super) fn retry_at(&mut self, turn: &Turn, at: Time) {
        if self.due(turn, at) {
            self.record.phase = Phase::Reserving;
        }
    }

    pub fn go(&mut self, turn: &mut Turn, go: Go) {
        if matches!(self.record.phase, Phase::Stopping(_) | Phase::Ended(_))
            || go.token < self.record.token()
        {
            return;
        }
        if go.token != self.record.token() {
            self.cover = None;
        }
        self.record.go = Some(go);
        self.end_superseded(turn);
    }

    /// A process whose token has been replaced runs under a lease that is gone.
    pub(super) fn end_superseded(&mut self, turn: &mut Turn) {
        if let Phase::Running { process, token, .. } = self.record.phase
            && token != self.record.token()
        {
            turn.actions.push(Action::Kill(self.record.process(process)));
        }
    }

    pub fn renew(&mut self, turn: &mut Turn, token: Token, sent: Time, ttl: Duration) {
        // The fifth that is left is for the kill, and for clocks that run at different rates.
        let until = sent + (ttl - ttl / 5);
        if self.record.token() != Some(token) || self.cover >= Some((token, until)) {
            return;
        }
        self.cover = Some((token, until));
        let superseded =
            matches!(self.record.phase, Phase::Running { token: own, .. } if own != Some(token));
        if let Some(number) = self.record.main().filter(|_| !superseded) {
            turn.actions.push(Action::Extend { process: self.record.process(number), until });
        }
    }

    pub(super) fn restart_at(&mut self, turn: &mut Turn, at: Time) {
        if !self.draining && self.due(turn, at) {
            self.start(turn);
        }
    }

    pub(super) fn start(&mut self, turn: &mut Turn) {
        let Some(&Go { token, trace, .. }) = self.record.go.as_ref() else { return };
        let covered = self.cover.is_some_and(|(_, until)| until > turn.now.time);
        if self.reserving || (token.is_some() && !covered) {
            return;
        }
        let program = match &self.record.assignment.work {
            Work::Instance(instance) => instance.program.clone(),
            Work::Task { program, .. } => Program::clone(program),
            Work::Watch(_) => {
                self.record.phase = Phase::Watching(None);
                return;
            }
        };
        self.record.incarnation.0 += 1;
        self.record.keeps_group = Some(false);
        self.record.hung = None;
        self.record.note.clear();
        let process = if turn.objection.is_some() {
            self.record.spawned += 1;
            self.record.spawned
        } else {
            self.spawn(turn, Role::Main(self.record.incarnation), program, trace)
        };
        let (since, readiness) = (turn.now.time, Readiness::NotYet);
        self.record.phase = Phase::Running { process, since, token, readiness };
        if let Some(why) = turn.objection.clone() {
            self.main_ended(turn, Ending { exit: Exit::NotStarted(why), output: String::new() });
            if let Phase::Restarting { at } = self.record.phase {
                self.due(turn, at);
            }
        }
    }

    pub fn started(&mut self, turn: &mut Turn, number: u64, pid: u32) {
        if self.record.main() == Some(number) {
            self.pid = Some(pid);
            self.shortages = 0;
            self.log(turn, false, format!("started as pid {pid}"));
        }
    }

    pub(super) fn supervise(&mut self, turn: &mut Turn, since: Time) {
        let assignment = self.record.assignment.clone();
        match assignment.work {
            Work::Instance(_) if self.pid.is_some() && self.record.hung().is_none() => {
                self.probe(turn, since);
                self.probe_live(turn);
            }
            Work::Task { timeout: Some(timeout), .. } if self.due(turn, since + timeout) => {
                self.time_out(turn);
            }
            Work::Instance(_) | Work::Task { .. } | Work::Watch(_) => {}
        }
    }

    /// Ends the span of the main process: an instance's when it is first ready, a task's when it exits.
    pub(super) fn end_main_span(&self, turn: &mut Turn, exit: Option<&Exit>) {
        let Phase::Running { process, since, readiness: Readiness::NotYet, .. } = self.record.phase
        else {
            return;
        };
        let name = if instance(&self.record.assignment).is_some() { "start" } else { "command" };
        let span = Ended::process(process, name, since).judging(exit.unwrap_or(&Exit::Code(0)));
        self.end_span(turn, self.record.go.as_ref().and_then(|go| go.trace), span);
    }

    pub(super) fn main_ended(&mut self, turn: &mut Turn, mut ending: Ending) {
        let Phase::Running { since, token, readiness, .. } = self.record.phase else { return };
        if token != self.record.token() {
            ending.exit = Exit::LeaseLost;
        }
        let (now, exit) = (turn.now.time, ending.exit.clone());
        let succeeded = exit == Exit::Code(0);
        self.end_main_span(turn, Some(&exit));
        // A guest is silent about it, as its own exit status says the same.
        self.log(
            turn,
            !succeeded && self.record.unit().serial < UnitId::FIRST_GUEST,
            exit.to_string(),
        );
        self.record.last_exit = Some(Arc::new(ending));
        let assignment = self.record.assignment.clone();
        let Some(instance) = instance(&assignment) else {
            let probed = matches!(assignment.work, Work::Task { ready: Some(_), .. });
            if succeeded {
                self.record.note.clear();
            }
            self.record.phase = if succeeded && probed {
                Phase::Verifying { since: now }
            } else {
                Phase::Ended(End { succeeded, ..End::default() })
            };
            return;
        };

        let record = &mut self.record;
        record.note.clear();
        if exit == Exit::LeaseLost {
            // Not its fault, so neither its policy nor a backoff applies. It waits for a renewal.
            record.phase = Phase::Restarting { at: now + RESTART.first };
            return;
        }
        let brief = now - since < STEADY;
        record.crashes = if brief { record.crashes.saturating_add(1) } else { 1 };
        if brief && matches!(instance.program, Program::Router { .. }) {
            // Its probe passes as soon as it has started, and says nothing of whether it works.
            record.failures = record.crashes;
        } else if readiness == Readiness::NotYet {
            record.failures = record.failures.saturating_add(1);
        }
        record.phase = match instance.restart {
            Restart::Never => Phase::Exited,
            Restart::OnFailure if succeeded => Phase::Exited,
            Restart::Always | Restart::OnFailure => {
                Phase::Restarting { at: now + RESTART.after(record.crashes) }
            }
        };
        if readiness == Readiness::NotYet && self.is_in_use() {
            // Something else may have taken one of its ports.
            self.ask_for_ports(turn);
        }
    }
}
