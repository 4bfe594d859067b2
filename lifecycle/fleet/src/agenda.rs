//! What is to be decided next, and what each earlier decision waits for.

use std::collections::BTreeSet;

use slab::Slab;
use usher_model::ids::{LeaseName, NodeName, PlanName, RouterId, StepId, UnitId};
use usher_model::time::Time;

use crate::readers::{Place, Readers};
use crate::record::ActionId;
use crate::state::{Deadline, Lookup};
use crate::track::{Changes, Reads, Topic};

/// What one decision is about. A kind is decided only once all the kinds above it are at rest, so it
/// never sees their work half done.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    /// Whether a node is silent or lost.
    NodeLiveness(NodeName),
    /// Whether a router is silent or has expired.
    RouterLiveness(RouterId),
    /// Which slots a step has.
    Layout(StepId),
    /// What steps with `replicas: all` have on a node.
    Node(NodeName),
    /// A unit's standing in its step, and its endpoint.
    Unit(UnitId),
    /// Whether a router stays on record, and whether it counts requests.
    Router(RouterId),
    Lease(LeaseName),
    /// A step's `remove_when`.
    Watch(StepId),
    /// What a resource needs between runs.
    Upkeep(StepId),
    /// Which addresses a step's instances should have of the services that it follows.
    Follow(StepId),
    /// Which slots a canary step gives to the new release.
    Canaries(StepId),
    /// Whether a release on trial is bad, or may go further.
    Trial(StepId),
    /// Whether an instance that a node's drain displaced goes back.
    Spread(StepId),
    /// Who fills a step's vacant slots.
    Vacancies(StepId),
    /// Which of a step's replicas start and drain.
    Rollout(StepId),
    /// Whether a drain, or a router's retirement, is over.
    Barrier(UnitId),
    Action(ActionId),
    /// A run's gates and phases.
    Run(PlanName),
    /// Whether a node's drain is over.
    Cordon(NodeName),
    /// When a `usher exec` that has had SIGTERM begins to drain. It comes after all that drains
    /// replicas, so that it does not count on one that is about to go.
    Eviction(UnitId),
    /// Whether what a step needs of other plans is up, which only its plan's watchers are told.
    Needs(StepId),
    Deadline(Deadline),
}

impl Subject {
    /// Whether its decision only works out what is so, and starts or ends nothing that runs.
    pub fn observes(&self) -> bool {
        match self {
            Self::NodeLiveness(_) | Self::RouterLiveness(_) | Self::Layout(_) => true,
            Self::Node(_) | Self::Unit(_) => true,
            Self::Router(_) | Self::Lease(_) | Self::Watch(_) | Self::Vacancies(_) => false,
            Self::Eviction(_) | Self::Rollout(_) | Self::Barrier(_) | Self::Action(_) => false,
            Self::Canaries(_) | Self::Trial(_) | Self::Spread(_) | Self::Needs(_) => false,
            Self::Follow(_) => false,
            Self::Upkeep(_) | Self::Run(_) | Self::Cordon(_) | Self::Deadline(_) => false,
        }
    }
}

#[derive(Clone)]
struct Sleeper {
    subject: Subject,
    reads: Reads,
    /// It has been taken off the readers of some topic, as it is due anyway.
    struck: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Agenda {
    due: BTreeSet<Subject>,
    sleepers: Slab<Sleeper>,
    places: Lookup<Subject, usize>,
    readers: Readers,
    timers: BTreeSet<(Time, usize)>,
}

impl Agenda {
    pub fn pop(&mut self) -> Option<Subject> {
        self.due.pop_first()
    }

    pub fn push(&mut self, subjects: impl IntoIterator<Item = Subject>) {
        self.due.extend(subjects);
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn wake_by_time(&mut self, now: Time) {
        let rung = self.timers.range(..=(now, usize::MAX));
        self.due.extend(rung.map(|(_, place)| self.sleepers[*place].subject.clone()));
    }

    pub fn wake(&mut self, Changes { mut topics, new }: Changes) {
        topics.sort_unstable();
        topics.dedup();
        let mut woken = Vec::new();
        for topic in topics {
            let first = woken.len();
            if self.readers.wake(topic, &mut woken) {
                woken[first..]
                    .iter()
                    .for_each(|place| self.sleepers[*place as usize].struck = true);
            }
        }
        woken.sort_unstable();
        woken.dedup();
        self.due
            .extend(woken.into_iter().map(|place| self.sleepers[place as usize].subject.clone()));
        self.due.extend(new);
    }

    /// Files a subject whose decision has read this, and whose moves have made these changes.
    pub fn decided(&mut self, subject: Subject, reads: Option<Reads>, changes: Changes) {
        // Most moves change what their decision read. Noting thousands of reads would then be in vain.
        let was_read =
            |topic| reads.as_ref().is_some_and(|it| it.topics.binary_search(topic).is_ok());
        if changes.topics.iter().any(was_read) {
            self.due.insert(subject);
        } else {
            self.sleep(subject, reads);
        }
        self.wake(changes);
    }

    /// The subject is decided again once any of this changes. With `None`, it is gone.
    pub fn sleep(&mut self, subject: Subject, reads: Option<Reads>) {
        let place = *self.places.entry(subject).or_insert_with_key(|subject| {
            let (subject, reads) = (subject.clone(), Reads::default());
            self.sleepers.insert(Sleeper { subject, reads, struck: false })
        });
        let (gone, new) = (reads.is_none(), reads.unwrap_or_default());
        let Sleeper { reads: old, struck, .. } = &mut self.sleepers[place];
        if old.until != new.until {
            old.until.inspect(|until| _ = self.timers.remove(&(*until, place)));
            self.timers.extend(new.until.map(|until| (until, place)));
            old.until = new.until;
        }
        if *struck || old.topics != new.topics {
            let lacks = |reads: &Reads, topic: &Topic| reads.topics.binary_search(topic).is_err();
            let dropped = old.topics.iter().filter(|topic| lacks(&new, topic));
            dropped.for_each(|topic| self.readers.remove(*topic, place as Place));
            let added = new.topics.iter().filter(|topic| *struck || lacks(old, topic));
            added.for_each(|topic| self.readers.add(*topic, place as Place));
            // Shrinking in place would leave the heap full of small holes.
            (old.topics, *struck) = (new.topics.to_vec(), false);
        }
        if gone {
            self.places.remove(&self.sleepers.remove(place).subject);
        }
    }
}
