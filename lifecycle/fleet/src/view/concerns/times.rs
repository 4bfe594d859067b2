//! When things began. Events outlast a leader's term, and its memory does not.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::ids::StepId;
use usher_model::time::{Time, WallTime};

use super::{About, Since};
use crate::State;
use crate::record::{Event, EventKind};

/// What a new leader finds within this time may have begun under an earlier one.
const TAKEOVER: Duration = Duration::from_secs(5);
/// Exits that are further apart are not one loop. It is well over the longest pause before a restart.
const CALM: Duration = Duration::from_secs(120);
const FEWEST_EXITS: usize = 3;

pub(super) struct Times<'a> {
    state: &'a State,
    latest: BTreeMap<(EventKind, About), WallTime>,
    /// The last run of exits of each step's present instances, oldest first.
    exits: BTreeMap<&'a StepId, Vec<&'a Event>>,
}

impl<'a> Times<'a> {
    pub fn new(state: &'a State) -> Self {
        use EventKind::{CanaryWaiting, NodeDrainFailed, NodeDrained, NodeLost, RunPaused};
        let kinds = [CanaryWaiting, NodeDrained, NodeDrainFailed, NodeLost, RunPaused];
        let mut times = Self { state, latest: BTreeMap::new(), exits: BTreeMap::new() };
        for event in state.events(0) {
            if kinds.contains(&event.kind) {
                times.latest.extend(about(event).map(|about| ((event.kind, about), event.time)));
            } else if let (EventKind::InstanceExited, Some(unit)) = (event.kind, &event.unit)
                && state.units.get(unit).is_some_and(|unit| unit.is_wanted())
            {
                let exits = times.exits.entry(&unit.step).or_default();
                if exits.last().is_some_and(|last| event.time.since(last.time) > CALM) {
                    exits.clear();
                }
                exits.push(event);
            }
        }
        times
    }

    pub fn latest(&self, kind: EventKind, about: &About) -> Option<WallTime> {
        self.latest.get(&(kind, about.clone())).copied()
    }

    /// Empty unless the step's instances keep exiting.
    pub fn crash_loop(&self, step: &StepId) -> &[&Event] {
        let goes_on = |exits: &&Vec<&Event>| {
            exits.len() >= FEWEST_EXITS
                && exits.last().is_some_and(|last| self.state.clock.wall().since(last.time) <= CALM)
        };
        self.exits.get(step).filter(goes_on).map_or(&[], Vec::as_slice)
    }

    /// For a time that only this leader's memory holds.
    pub fn noted(&self, time: WallTime) -> Since {
        Since { time, or_earlier: time.since(self.state.term.began) < TAKEOVER }
    }

    pub fn heard(&self, heard: Option<Time>) -> Option<Since> {
        let ago = u64::try_from((self.state.clock.now() - heard?).as_micros()).ok()?;
        Some(self.noted(WallTime(self.state.clock.wall().0.saturating_sub(ago))))
    }
}

fn about(event: &Event) -> Option<About> {
    Some(match (event.plan.clone(), event.step.clone()) {
        (Some(plan), Some(step)) => About::Step(StepId { plan, step }),
        (Some(plan), None) => About::Plan(plan),
        (None, _) => About::Node(event.node.clone()?),
    })
}
