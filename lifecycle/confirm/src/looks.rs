//! When to read a balancer's counts, and what to report of them.

use std::mem;

use usher_model::route::{Confirmation, Count, LOOK};
use usher_model::time::Time;

use crate::{Reading, Tally, Targets};

#[derive(Clone, Debug, Default)]
pub(crate) struct Looks {
    /// When the next reading is due, while the leader wants them.
    due: Option<Time>,
    /// The leader has had the first report since it asked.
    has_baseline: bool,
    /// By the last reading.
    was_idle: bool,
    underway: bool,
    /// The reading under way began before the leader last asked.
    stale: bool,
}

impl Looks {
    pub fn start(&mut self, now: Time) {
        (self.due, self.has_baseline, self.stale) = (Some(now), false, self.underway);
    }

    pub fn stop(&mut self) {
        self.due = None;
    }

    pub fn wake_at(&self) -> Option<Time> {
        self.due.filter(|_| !self.underway)
    }

    /// Whether a reading is to begin now.
    pub fn begin(&mut self, now: Time) -> bool {
        let begins = self.wake_at().is_some_and(|due| due <= now);
        if begins {
            (self.due, self.underway) = (Some(now + LOOK), true);
        }
        begins
    }

    /// The report for a reading, which is `None` if it failed. The calls report such a fault.
    pub fn end(&mut self, reading: Option<Reading>, targets: &Targets) -> Option<Confirmation> {
        self.underway = false;
        let wanted = !mem::take(&mut self.stale) && self.due.is_some();
        let Reading { idle, tallies } = reading.filter(|_| wanted)?;
        // Traffic that begins is news even if none of it can be counted.
        let has_woken = mem::replace(&mut self.was_idle, idle) && !idle;
        if !mem::replace(&mut self.has_baseline, true) {
            return Some(Confirmation::Counts { idle, counts: Vec::new() });
        }
        let news = tallies.into_iter().filter(|(_, tally)| *tally != Tally::default());
        let counts =
            news.filter_map(|(address, Tally { requests, errors, silent, unanswered })| {
                let unit =
                    targets.serving.get(&address).or(targets.draining.get(&address))?.unit.clone();
                Some(Count { unit, requests: requests.max(errors), errors, silent, unanswered })
            });
        let counts: Vec<Count> = counts.collect();
        (has_woken || !counts.is_empty()).then_some(Confirmation::Counts { idle, counts })
    }
}
