//! What keeps each step from being as it should be, as the latest decisions gave it.

use std::collections::BTreeMap;

use usher_model::ids::StepId;
use usher_model::time::WallTime;

use crate::Wait;
use crate::agenda::Subject;
use crate::track::{Groups, Map};
use crate::wait::{MOST_WAITS, distinct};

/// Orders a step's waits, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rank {
    /// A pause, a promotion, or the judge.
    Trial,
    Draining,
    Starting,
    Stopping,
    Unstarted,
    Preparing,
    Vacant,
    Budget,
    /// A prepared replica waits for its turn. That is shown only if nothing else is.
    Turn,
}

#[derive(Clone, PartialEq, Eq)]
struct Given {
    waits: Vec<Wait>,
    /// When the first of them began.
    since: WallTime,
}

#[derive(Clone, Default)]
pub(crate) struct Waits {
    of_step: Groups<StepId, (Rank, Subject), Given>,
    given_by: Map<Subject, Vec<(StepId, Rank)>>,
}

impl Waits {
    pub fn is_empty(&self, step: &StepId) -> bool {
        self.of_step.is_empty(step)
    }

    /// The first few.
    pub fn of(&self, step: &StepId) -> Vec<Wait> {
        let mut all = self.of_step.range(step, ..).take(2 * MOST_WAITS).peekable();
        let only_turns = all.peek().is_some_and(|((rank, _), _)| *rank == Rank::Turn);
        let shown = all.filter(|((rank, _), _)| only_turns || *rank != Rank::Turn);
        distinct(shown.flat_map(|(_, given)| &given.waits).cloned())
    }

    /// When this leader began to wait for one of the first few.
    pub fn since(&self, step: &StepId, wait: &Wait) -> Option<WallTime> {
        let mut all = self.of_step.range(step, ..).take(2 * MOST_WAITS);
        all.find(|(_, given)| given.waits.contains(wait)).map(|(_, given)| given.since)
    }

    pub fn replace(&mut self, subject: &Subject, waits: Vec<(StepId, Rank, Wait)>, now: WallTime) {
        if waits.is_empty() && !self.given_by.has(subject) {
            return;
        }
        let mut sorted: BTreeMap<(StepId, Rank), Vec<Wait>> = BTreeMap::new();
        for (step, rank, wait) in waits {
            sorted.entry((step, rank)).or_default().push(wait);
        }
        let places = (!sorted.is_empty()).then(|| sorted.keys().cloned().collect());
        let before = self.given_by.set(subject, places).into_iter().flatten();
        for (step, rank) in before.filter(|place| !sorted.contains_key(place)) {
            self.of_step.set(&step, &(rank, subject.clone()), None);
        }
        for ((step, rank), waits) in sorted {
            let (place, waits) = ((rank, subject.clone()), distinct(waits));
            let goes_on = |old: &&Given| old.waits[0].is_like(&waits[0]);
            let since = self.of_step.get(&step, &place).filter(goes_on).map_or(now, |it| it.since);
            self.of_step.set(&step, &place, Some(Given { waits, since }));
        }
    }
}
