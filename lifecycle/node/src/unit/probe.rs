//! Readiness: when to probe, and what a run of results means.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Assignment, End, Work};
use usher_model::spec::{Check, Probe};
use usher_model::time::Time;

use super::{Pending, Turn, Unit};
use crate::Action;
use crate::record::{Phase, Readiness, instance};

/// The shortest pause between the probes of something that has just started.
const EAGER: Duration = Duration::from_millis(20);
/// A note is stored, so a short start makes none, and one that keeps changing is held back.
const FIRST_NOTE: Duration = Duration::from_secs(1);
const NEXT_NOTE: Duration = Duration::from_secs(5);
/// How long a server that has bound its port is given to accept connections too. Some never show that they do.
const LOADING: Duration = Duration::from_secs(10);

pub(super) struct Prober {
    pub next: Pending,
    /// When it began to wait for its first success; `None` once it has had it.
    eager_since: Option<Time>,
    passing_since: Option<Time>,
    failures: u32,
}

pub(super) enum Finding {
    /// It has passed for `stable_for`.
    Stable,
    Unsettled,
    Failed {
        why: String,
        too_often: bool,
    },
}

impl Prober {
    pub fn new(now: Time, eager_since: Option<Time>) -> Self {
        Self { next: Pending::At(now), eager_since, passing_since: None, failures: 0 }
    }

    /// Whether its last probe failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn take(&mut self, now: Time, probe: &Probe, result: Result<(), String>) -> Finding {
        let finding = match result {
            Ok(()) => {
                self.failures = 0;
                let since = *self.passing_since.get_or_insert(now);
                if now - since >= probe.stable_for { Finding::Stable } else { Finding::Unsettled }
            }
            Err(why) => {
                self.passing_since = None;
                self.failures = self.failures.saturating_add(1);
                Finding::Failed { why, too_often: self.failures >= probe.failures }
            }
        };
        if matches!(finding, Finding::Stable) {
            self.eager_since = None;
        }
        // A share of the wait so far: readiness is noticed 3% late at most, and a slow start costs little.
        let eager = self.eager_since.map(|since| ((now - since) / 32).max(EAGER));
        let mut next = now + eager.map_or(probe.interval, |eager| eager.min(probe.interval));
        if let (Finding::Unsettled, Some(since)) = (&finding, self.passing_since) {
            next = next.min(since + probe.stable_for);
        }
        self.next = Pending::At(next.max(now + Duration::from_millis(1)));
        finding
    }
}

/// The edition in force, or the one that waits for its probe to pass.
#[derive(Clone, Copy)]
enum Which {
    InForce,
    Candidate,
}

fn probe_of(assignment: &Assignment, which: Which, tries_live: bool) -> Option<&Probe> {
    match &assignment.work {
        Work::Instance(instance) if tries_live && matches!(which, Which::Candidate) => {
            instance.live.as_ref()
        }
        Work::Instance(instance) => Some(&instance.ready),
        Work::Task { ready, .. } => ready.as_ref(),
        Work::Watch(_) => None,
    }
}

impl Unit {
    /// It must pass before it counts, or a mistake in it would have every instance replaced at once.
    pub(super) fn new_live<'a>(&self, next: &'a Assignment) -> Option<&'a Probe> {
        let current = instance(&self.record.assignment)?.live.as_ref();
        instance(next)?.live.as_ref().filter(|live| Some(*live) != current)
    }

    /// Whether the candidate is at its `live` probe, which comes before its `ready`.
    fn tries_live(&self) -> bool {
        let candidate = self.record.candidate.as_ref();
        !self.live_proven && candidate.is_some_and(|next| self.new_live(next).is_some())
    }

    fn prober(&mut self, which: Which) -> Option<(Arc<Assignment>, &mut Option<Prober>)> {
        Some(match which {
            Which::InForce => (self.record.assignment.clone(), &mut self.prober),
            Which::Candidate => (self.record.candidate.clone()?, &mut self.candidate_prober),
        })
    }

    pub(super) fn probe(&mut self, turn: &mut Turn, since: Time) {
        let was_ready = self.record.was_ready();
        self.probe_if_due(turn, Which::Candidate, Some(turn.now.time));
        self.probe_if_due(turn, Which::InForce, Some(since).filter(|_| !was_ready));
    }

    fn probe_if_due(&mut self, turn: &mut Turn, which: Which, eager_since: Option<Time>) {
        let tries_live = self.tries_live();
        let Some((assignment, prober)) = self.prober(which) else { return };
        let Some(probe) = probe_of(&assignment, which, tries_live) else { return };
        let prober = prober.get_or_insert_with(|| Prober::new(turn.now.time, eager_since));
        let Pending::At(at) = prober.next else { return };
        // A note is about to be made.
        let slow = prober.eager_since.is_none_or(|since| turn.now.time - since >= FIRST_NOTE / 2);
        let is_young = prober.eager_since.is_some_and(|since| turn.now.time - since < LOADING);
        let starting = is_young && matches!(which, Which::InForce);
        if !self.due(turn, at) {
            return;
        }
        let check = self.new_check();
        let number = check.number;
        if let Some((_, Some(prober))) = self.prober(which) {
            prober.next = Pending::Check(number);
        }
        if probe.check == Check::Up {
            self.probed(turn, number, Ok(()));
            if let Some((_, &mut Some(Prober { next: Pending::At(at), .. }))) = self.prober(which) {
                self.due(turn, at);
            }
        } else {
            let scope = self.scope(turn, None);
            let pid = self.pid.filter(|_| slow);
            turn.actions.push(Action::Probe { check, probe: probe.clone(), scope, pid, starting });
        }
    }

    /// The prober that waits for this check, if one still does.
    fn asker(&mut self, number: u64) -> Option<(Which, Arc<Assignment>, &mut Prober)> {
        let asked = |prober: &Prober| prober.next == Pending::Check(number);
        let by_candidate = self.candidate_prober.as_ref().is_some_and(asked);
        let which = if by_candidate { Which::Candidate } else { Which::InForce };
        let (assignment, prober) = self.prober(which)?;
        Some((which, assignment, prober.as_mut().filter(|prober| asked(prober))?))
    }

    /// Neither a pass nor a failure: readiness and the count of failures stay as they are.
    pub fn not_probed(&mut self, turn: &mut Turn, number: u64, why: &str) {
        if self.is_live_check(number) {
            return self.live_probed(turn, None);
        } else if self.is_reload_check(number) {
            return self.reload_probed(turn, Err(why.to_owned()));
        }
        let tries_live = self.tries_live();
        let Some((which, assignment, prober)) = self.asker(number) else { return };
        let Some(probe) = probe_of(&assignment, which, tries_live) else { return };
        prober.next = Pending::At(turn.now.time + probe.interval.max(EAGER));
        let eager_since = prober.eager_since;
        let ready = matches!(self.record.phase, Phase::Running { readiness: Readiness::Ready, .. });
        // The note of one that has lapsed says whether it is only busy, which still holds.
        if !self.record.was_ready() || (ready && matches!(which, Which::Candidate)) {
            self.complain(turn, eager_since, why);
        }
    }

    pub fn probed(&mut self, turn: &mut Turn, number: u64, result: Result<(), String>) {
        if self.is_live_check(number) {
            return self.live_probed(turn, Some(result));
        } else if self.is_reload_check(number) {
            return self.reload_probed(turn, result);
        }
        let tries_live = self.tries_live();
        let Some((which, assignment, prober)) = self.asker(number) else { return };
        let Some(probe) = probe_of(&assignment, which, tries_live) else { return };
        let eager_since = prober.eager_since;
        let finding = prober.take(turn.now.time, probe, result);
        let ready = matches!(self.record.phase, Phase::Running { readiness: Readiness::Ready, .. });
        match (which, finding) {
            (_, Finding::Unsettled) => {}
            (Which::InForce, Finding::Stable) if ready => {}
            (Which::InForce, Finding::Stable) => self.become_ready(turn),
            (Which::InForce, Finding::Failed { why, too_often: true }) if ready => {
                self.set_readiness(Readiness::Lapsed);
                self.log(turn, true, format!("is no longer ready: {why}"));
                self.note(&why);
                self.noted = Some(turn.now.time);
            }
            (Which::InForce, Finding::Failed { why, .. }) if !ready => {
                self.complain(turn, eager_since, &why);
            }
            (Which::Candidate, Finding::Failed { why, .. }) if ready => {
                let probe = if tries_live { "`live` probe" } else { "probe" };
                self.complain(turn, eager_since, &format!("its new {probe} fails: {why}"));
            }
            (_, Finding::Failed { .. }) => {}
            (Which::Candidate, Finding::Stable) if tries_live => {
                (self.live_proven, self.candidate_prober) = (true, None);
            }
            (Which::Candidate, Finding::Stable) => {
                let old = std::mem::replace(&mut self.prober, self.candidate_prober.take());
                self.abandon(turn, old.map(|prober| prober.next));
                self.record.candidate = None;
                self.record.assignment = assignment;
                self.become_ready(turn);
            }
        }
    }

    pub(super) fn drop_candidate(&mut self, turn: &mut Turn) {
        self.live_proven = false;
        if self.record.candidate.take().is_some() {
            let prober = self.candidate_prober.take();
            self.abandon(turn, prober.map(|prober| prober.next));
            if self.record.hung().is_none() {
                self.record.note.clear();
            }
        }
    }

    pub(super) fn become_ready(&mut self, turn: &mut Turn) {
        self.end_main_span(turn, None);
        self.record.note.clear();
        self.record.failures = 0;
        self.noted = None;
        self.set_readiness(Readiness::Ready);
        if let Phase::Verifying { .. } = self.record.phase {
            self.record.phase = Phase::Ended(End { succeeded: true, ..End::default() });
        }
        self.log(turn, false, "is ready".to_owned());
    }

    fn set_readiness(&mut self, to: Readiness) {
        if let Phase::Running { readiness, .. } = &mut self.record.phase {
            *readiness = to;
        }
    }

    fn complain(&mut self, turn: &mut Turn, eager_since: Option<Time>, why: &str) {
        let now = turn.now.time;
        let early = eager_since.is_some_and(|since| now - since < FIRST_NOTE);
        if early || self.noted.is_some_and(|at| now - at < NEXT_NOTE) {
            return;
        }
        let before = self.record.note.clone();
        self.note(why);
        if self.record.note != before {
            self.noted = Some(now);
            self.log(turn, false, format!("waits for its probe: {}", self.record.note));
        }
    }
}
