//! A standby's copy of the fleet, and the part of a takeover that it does beforehand.
//!
//! Most of a takeover is rating each unit in its step's roster, and that needs only the records.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::Epoch;
use usher_model::time::Now;

use crate::agenda::{Agenda, Subject};
use crate::decide::{Move, decide};
use crate::planted::Bug;
use crate::state::{LoadError, State};
use crate::track::{Changes, changing, reading};
use crate::{Fleet, act};

#[derive(Clone)]
pub struct Standby {
    state: State,
    agenda: Agenda,
    /// Those whose last decision had more to it than a rating, which is for a leader to act on.
    unfinished: BTreeSet<Subject>,
}

fn is_rehearsed(subject: &Subject) -> bool {
    matches!(subject, Subject::Layout(_) | Subject::Unit(_))
}

/// What `change` changes, less the new subjects that are for a leader.
fn rehearsed(change: impl FnOnce()) -> Changes {
    let mut changes = changing(change);
    changes.new.retain(is_rehearsed);
    changes
}

impl Standby {
    pub fn new(state: State) -> Self {
        let mut agenda = Agenda::default();
        agenda.push(state.subjects().filter(is_rehearsed));
        Self { state, agenda, unfinished: BTreeSet::new() }
    }

    /// Follows one write that the leader has stored. `None` deletes the record.
    pub fn apply(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), LoadError> {
        let mut applied = Ok(());
        self.agenda.wake(rehearsed(|| applied = self.state.apply(key, value)));
        applied
    }

    /// Makes up to `most` of the decisions that a takeover would, and returns how many it made. Call
    /// it only between whole batches.
    pub fn rehearse(&mut self, now: Now, most: usize) -> usize {
        self.state.clock.set(now);
        for made in 0..most {
            let Some(subject) = self.agenda.pop() else { return made };
            let (decision, reads) = reading(|| decide(&self.state, &subject));
            let reads = decision.is_some().then_some(reads);
            let decision = decision.unwrap_or_default();
            let count = decision.moves.len();
            let ratings: Vec<_> = decision.moves.into_iter().filter_map(rating).collect();
            if ratings.len() < count || !decision.waits.is_empty() {
                self.unfinished.insert(subject.clone());
            } else {
                self.unfinished.remove(&subject);
            }
            let rate = || ratings.into_iter().for_each(|it| act::carry_out(&mut self.state, it));
            self.agenda.decided(subject, reads, rehearsed(rate));
        }
        most
    }

    /// Flush the fleet before anything else.
    pub fn lead(mut self, epoch: Epoch, now: Now) -> Fleet {
        self.agenda.wake(rehearsed(|| act::take_over(&mut self.state, epoch, now)));
        let rest = self.state.subjects().filter(|it| !is_rehearsed(it));
        let (nodes, rest): (Vec<_>, Vec<_>) = rest.partition(|it| matches!(it, Subject::Node(_)));
        // Nothing is acted on until the roster is whole, with the slots that are bound to nodes.
        self.agenda.push(nodes);
        let decisions = self.rehearse(now, usize::MAX) as u64;
        self.agenda.push(rest);
        self.agenda.push(self.unfinished.into_iter().filter(|_| !Bug::HalfRehearsed.is_planted()));
        Fleet::new(self.state, self.agenda, decisions)
    }
}

/// The move as a standby makes it, if it only edits the roster.
fn rating(next: Move) -> Option<Move> {
    // Which node has which slot depends on the order of events, so it is worked out at the takeover.
    if let Move::KeepBoundSlots(step) = next {
        return Some(Move::SetSlots(step, BTreeMap::new()));
    }
    matches!(next, Move::Rate(..) | Move::SetSlots(..) | Move::BindSlot(..)).then_some(next)
}
