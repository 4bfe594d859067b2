//! Which call the balancer gets next, and what follows from its answer.

use std::mem;
use std::time::Duration;

use usher_model::backoff::Backoff;
use usher_model::ids::Revision;
use usher_model::route::Pending;
use usher_model::spec::Drain;
use usher_model::text;
use usher_model::time::{Now, Time};

use super::{Phase, Router};
use crate::routes::Routes;
use crate::{Call, Effect, Fault, InFlight, Notice};

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(2) };

/// How often in a row new endpoints may put off an inspection, lest a busy service starve its drains.
const POSTPONEMENTS: u32 = 3;

/// The most of a fault's text that is reported, in bytes.
const FAULT_LIMIT: usize = 1024;

/// The longest pause between applies while an address is pending.
const RECHECK: Duration = Duration::from_millis(250);

/// So many pending addresses are reported with their reason, so that the message stays small.
const REASONS: usize = 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Schedule {
    underway: Option<Underway>,
    /// The targets have changed since the last apply began.
    pub outdated: bool,
    /// The next check for drift or retry; once the balancer is emptied, its release.
    write_at: Option<Time>,
    inspect_at: Option<Time>,
    postponed: u32,
    polls: u32,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Underway {
    /// With the revision that it can confirm: none while retiring, or after a newer snapshot.
    Apply(Option<Revision>),
    Inspect,
    Release,
}

impl Schedule {
    /// A snapshot has come, for which no call so far can vouch.
    pub fn start_afresh(&mut self) {
        (self.outdated, self.inspect_at, self.postponed) = (true, None, 0);
        if let Some(Underway::Apply(revision)) = &mut self.underway {
            *revision = None;
        }
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.write_at.into_iter().chain(self.inspect_at).min().filter(|_| self.underway.is_none())
    }
}

impl Router {
    pub(super) fn drives(&self) -> bool {
        self.routes.is_some() && !matches!(self.phase, Phase::Released | Phase::Finished)
    }

    /// Makes the call that is due, if any is and the balancer is free for it.
    pub(super) fn call(&mut self, now: Now) {
        if !self.drives() {
            return;
        }
        let schedule = &mut self.schedule;
        let due = |at: Option<Time>| at.is_some_and(|at| at <= now.time);
        let urgent = schedule.outdated && schedule.postponed < POSTPONEMENTS;
        let emptied = self.phase == Phase::Emptied;
        match schedule.underway {
            None if emptied && due(schedule.write_at) => {
                self.begin(Underway::Release, Call::Release);
            }
            _ if emptied => {}
            Some(Underway::Inspect) | None if urgent => {
                let owed = schedule.underway.is_some() || schedule.inspect_at.is_some();
                schedule.postponed += u32::from(owed);
                self.apply(now);
            }
            None if due(schedule.inspect_at) => {
                schedule.inspect_at = None;
                self.begin(Underway::Inspect, Call::Inspect(self.drains.awaited()));
            }
            None if schedule.outdated || due(schedule.write_at) => self.apply(now),
            _ => {}
        }
    }

    fn apply(&mut self, now: Now) {
        let Some(routes) = &mut self.routes else { return };
        let retiring = self.phase != Phase::Routing;
        if retiring {
            routes.retire();
        }
        let (call, portless) = (routes.next_call(), routes.lacks_port());
        if !mem::replace(&mut self.portless, portless) && portless {
            self.effects.push(Effect::Notice(Notice::NoSuchPort));
        }
        if self.drains.begin_apply(routes.withdrawn(), routes.targets(), now.wall) {
            self.schedule.polls = 0;
        }
        let schedule = &mut self.schedule;
        (schedule.outdated, schedule.write_at, schedule.inspect_at) = (false, None, None);
        // What was applied before says nothing about the drains that this call takes up.
        self.applied = None;
        let revision = (!retiring).then_some(routes.revision());
        self.begin(Underway::Apply(revision), call);
    }

    fn begin(&mut self, underway: Underway, call: Call) {
        self.schedule.underway = Some(underway);
        self.effects.push(Effect::Call(call));
    }

    pub(super) fn on_applied(&mut self, now: Now, result: Result<Pending, Fault>) {
        let Some(Underway::Apply(revision)) = self.schedule.underway else { return };
        self.schedule.underway = None;
        self.pending = match result {
            Ok(pending) => bounded(pending),
            Err(fault) => return self.fail(now.time, fault),
        };
        self.applied = revision;
        self.drains.applied(self.profile.blind, &self.pending, now.wall);
        let recheck = (!self.pending.is_empty()).then_some(RECHECK);
        let pause = self.profile.drift_check.into_iter().chain(recheck).min();
        self.schedule.write_at = pause.map(|pause| now.time + pause);
        if self.drains.awaited().is_empty() {
            self.succeed(now.time);
        } else {
            self.schedule.inspect_at = Some(now.time);
        }
    }

    pub(super) fn on_inspected(&mut self, now: Now, result: Result<InFlight, Fault>) {
        if self.schedule.underway.take_if(|call| *call == Underway::Inspect).is_none() {
            return;
        }
        match result {
            Ok(in_flight) => self.drains.inspected(&in_flight, now.wall),
            Err(fault) => return self.fail(now.time, fault),
        }
        if let Some(cap) = self.profile.poll.filter(|_| !self.drains.awaited().is_empty()) {
            self.schedule.polls = self.schedule.polls.saturating_add(1);
            let pause = Backoff { first: cap / 8, cap }.after(self.schedule.polls);
            self.schedule.inspect_at = Some(now.time + pause);
        }
        self.succeed(now.time);
    }

    pub(super) fn on_released(&mut self, now: Time, result: Result<(), Fault>) {
        if self.schedule.underway.take_if(|call| *call == Underway::Release).is_none() {
            return;
        }
        match result {
            Ok(()) => self.phase = Phase::Released,
            Err(fault) => self.fail(now, fault),
        }
    }

    /// A balancer that fails and keeps saying that it has changed still has to wait out its pause.
    pub(super) fn on_changed(&mut self, now: Time) {
        if self.fault.is_none() && self.phase != Phase::Emptied {
            match self.schedule.underway {
                None => self.schedule.write_at = Some(now),
                Some(_) => self.schedule.outdated = true,
            }
        }
    }

    /// The balancer has been driven, and read if there was anything to ask.
    fn succeed(&mut self, now: Time) {
        (self.schedule.failures, self.schedule.postponed) = (0, 0);
        if self.fault.take().is_some() {
            self.effects.push(Effect::Notice(Notice::Recovered));
        }
        let followed = !self.schedule.outdated && self.pending.is_empty();
        if self.phase == Phase::Emptying && followed && self.drains.all_settled() {
            // Once it is off the record, nothing else will wait for the requests that it cannot see.
            let unseen = self.drains.any_unseen();
            let settle = if unseen { Drain::default().settle } else { Duration::ZERO };
            self.schedule.write_at = Some(now + settle);
            self.phase = Phase::Emptied;
        }
    }

    fn fail(&mut self, now: Time, Fault(text): Fault) {
        self.routes.iter_mut().for_each(Routes::doubt);
        self.schedule.postponed = 0;
        self.schedule.failures = self.schedule.failures.saturating_add(1);
        self.schedule.write_at = Some(now + RETRY.after(self.schedule.failures));
        let fault = Fault(text::head(&text, FAULT_LIMIT).to_owned());
        if self.fault.as_ref() != Some(&fault) {
            self.effects.push(Effect::Notice(Notice::Fault(fault.clone())));
            self.fault = Some(fault);
        }
    }
}

fn bounded(mut pending: Pending) -> Pending {
    for (index, why) in pending.values_mut().enumerate() {
        why.truncate(if index < REASONS { text::head(why, FAULT_LIMIT).len() } else { 0 });
    }
    pending
}
