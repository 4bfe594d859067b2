//! Leaving on SIGTERM: units stop a rank at a time, each instance through the leader's barrier.

use std::time::Duration;

use usher_model::agent::{Program, Report};
use usher_model::ids::UnitId;
use usher_model::time::Time;
use usher_model::trace::Trace;

use crate::link::Link;
use crate::record::{Phase, instance};
use crate::unit::{Notice, Unit};
use crate::{Node, Outcome};

/// Lets a go that the leader sent at the deadline arrive, with its better reason.
const TRANSIT: Duration = Duration::from_secs(1);
/// How long the leader has to answer `Left`, if it was answering before.
const FAREWELL: Duration = Duration::from_secs(5);
const HASTY_FAREWELL: Duration = Duration::from_secs(1);
/// After a second signal, not even a process that SIGKILL cannot end keeps the agent any longer.
const LAST_WAIT: Duration = Duration::from_secs(15);

pub(crate) struct Leaving {
    since: Time,
    seed: Option<Trace>,
    forced: bool,
    /// On this stream.
    told: Told,
    exit_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Nothing,
    Leaving,
    Left,
}

impl Leaving {
    pub fn announce_in_hello(&mut self) {
        self.told = Told::Leaving;
    }

    pub fn has_left(&self) -> bool {
        self.told == Told::Left
    }

    fn trace(&self, unit: &UnitId) -> Option<Trace> {
        let own = self.seed?.child(&unit.to_string());
        Some(Trace { trace_id: (own.trace_id ^ u128::from(own.span_id)).max(1), ..own })
    }
}

/// The greatest goes first: dependents before what they need, and routers last, as they have to
/// confirm the others' drains.
fn precedence(unit: &Unit) -> (bool, u32) {
    let assignment = &unit.record.assignment;
    let routes =
        instance(assignment).is_some_and(|it| matches!(it.program, Program::Router { .. }));
    (!routes, assignment.rank)
}

impl Node {
    pub(crate) fn leave(&mut self, seed: Option<Trace>) {
        if self.leaving.is_some() {
            return;
        }
        let since = self.now.time;
        self.leaving =
            Some(Leaving { since, seed, forced: false, told: Told::Nothing, exit_at: None });
        // First, so that the leader does not put their replacements here.
        self.tell(Told::Nothing, Told::Leaving, Report::Leaving);
        for id in self.select(|unit| !unit.is_in_use()) {
            self.with_unit(&id, |unit, turn| unit.stop(turn, None, None));
        }
    }

    pub(crate) fn bypassed(&mut self, how: &str) {
        self.leave(None);
        for id in self.select(|_| true) {
            self.with_unit(&id, |unit, turn| unit.signalled_by_another(turn, how));
        }
    }

    pub(crate) fn force(&mut self) {
        self.leave(None);
        if let Some(leaving) = &mut self.leaving {
            leaving.forced = true;
        }
        self.exit_within(LAST_WAIT);
        for id in self.select(|_| true) {
            self.with_unit(&id, Unit::force);
        }
    }

    pub(crate) fn advance_leaving(&mut self) {
        let over = |unit: &Unit| matches!(unit.record.phase, Phase::Exited | Phase::Ended(_));
        if self.guest.is_some() && self.units.values().all(over) {
            self.leave(None);
        }
        let Some(forced) = self.leaving.as_ref().map(|leaving| leaving.forced) else { return };
        self.tell(Told::Nothing, Told::Leaving, Report::Leaving);

        let mut turn = None;
        while turn != self.whose_turn() {
            turn = self.whose_turn();
            for id in self.select(|unit| Some(precedence(unit)) == turn) {
                self.see_off(&id);
            }
        }
        if turn.is_none() {
            self.tell(Told::Leaving, Told::Left, Report::Left);
            self.exit_within(match self.link {
                Link::Down => Duration::ZERO,
                Link::Up(_) if !forced => FAREWELL,
                Link::Hailing { .. } | Link::Up(_) => HASTY_FAREWELL,
            });
        }
        if self.exit_at().is_some_and(|at| at <= self.now.time) {
            self.finish(Outcome::Left { reported: false });
        }
    }

    pub(crate) fn leave_wake_at(&self) -> Option<Time> {
        self.leaving.as_ref()?;
        let notices = self.units.values().filter_map(|unit| unit.notice.as_ref());
        notices.map(|notice| self.force_at(notice)).chain(self.exit_at()).min()
    }

    fn whose_turn(&self) -> Option<(bool, u32)> {
        self.units.values().filter(|unit| !unit.record.has_ended()).map(precedence).max()
    }

    fn see_off(&mut self, id: &UnitId) {
        let (Some(leaving), Some(unit)) = (&self.leaving, self.units.get(id)) else { return };
        let serving = matches!(unit.record.phase, Phase::Running { .. });
        let Some(drain) = instance(&unit.record.assignment).filter(|_| serving).map(|it| it.drain)
        else {
            return self.with_unit(id, |unit, turn| unit.stop(turn, None, None));
        };
        let (now, led) = (self.now.time, self.link.is_up());
        // Time spent waiting for a coordinator counts for all ranks, so that the waits do not add up.
        let from = if led { now } else { leaving.since.max(self.led_until.unwrap_or_default()) };
        let first = unit.notice.is_none();
        let notice = unit.notice.unwrap_or_else(|| Notice {
            deadline: from + drain.deadline,
            trace: leaving.trace(id),
            given: false,
            sent: false,
        });
        let Notice { deadline, trace, given, sent } = notice;
        if first {
            self.with_unit(id, |unit, turn| {
                unit.notice = Some(notice);
                unit.seek_permit(turn, deadline);
            });
        }
        if let Some(why) = self.why_no_go(&notice) {
            return self.with_unit(id, |unit, turn| unit.stop(turn, trace, Some(&why)));
        }
        if !self.units[id].awaits_permit() && (!given || (led && !sent)) {
            let notice = Notice { given: true, sent: led, ..notice };
            self.with_unit(id, |unit, turn| unit.give_notice(turn, notice));
            let (within, min_available) = (deadline - now, self.min_available);
            self.report(Report::PreStop { unit: id.clone(), within, min_available, trace });
        }
    }

    /// `None` while a go may still come.
    fn why_no_go(&self, notice: &Notice) -> Option<String> {
        // An agent may have been known before it last started. A `usher exec` is new each time.
        let unknown = self.guest.is_some() && self.led_until.is_none();
        Some(match &self.denial {
            Some(denial) if unknown => format!("no router ever had it, as it was {denial}"),
            _ if self.now.time < self.force_at(notice) => return None,
            Some(denial) => format!("until the drain's deadline it was {denial}"),
            None if self.link.is_up() => {
                "the coordinator gave no go by the drain's deadline".into()
            }
            None => "no coordinator could be reached by the drain's deadline".into(),
        })
    }

    fn force_at(&self, notice: &Notice) -> Time {
        if self.link.is_up() { notice.deadline + TRANSIT } else { notice.deadline }
    }

    fn tell(&mut self, from: Told, to: Told, report: Report) {
        if let Some(leaving) = self.leaving.as_mut().filter(|leaving| leaving.told == from)
            && self.link.is_up()
        {
            leaving.told = to;
            self.report(report);
        }
    }

    fn exit_at(&self) -> Option<Time> {
        self.leaving.as_ref()?.exit_at
    }

    fn exit_within(&mut self, wait: Duration) {
        let at = self.now.time + wait;
        if let Some(leaving) = &mut self.leaving {
            leaving.exit_at = Some(leaving.exit_at.map_or(at, |earlier| earlier.min(at)));
        }
    }
}
