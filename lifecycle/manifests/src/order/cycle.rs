//! A deadlock, as a ring of things that wait for one another.

use usher_model::ids::StepName;

use super::cast::Cast;
use super::graph::{Event, Hop};
use crate::object::{Place, Reference};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle {
    /// Each waits for the waiter of the next, and the last for that of the first.
    pub waits: Vec<Wait>,
    /// False if it rests on a hint, or on something that the manifests do not show.
    pub certain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub waiter: Party,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Party {
    Object {
        step: Option<StepName>,
        reference: Reference,
        place: Place,
        is_hook: bool,
    },
    Step(StepName),
    /// The opening of this stage.
    Stage(usize),
}

/// Why something waits for the next thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// An object, for its step to start.
    InStep,
    /// A step, for one of its objects.
    Contains,
    Needs,
    Uses,
    /// A step, for its stage to open.
    Stage,
    /// A stage, for the one before it to open.
    Sequence,
    /// A stage, for a step in the gate of the one before it.
    Gate,
    /// An object, for one of an earlier wave or for an earlier hook.
    Wave,
    Namespace,
    /// An object, for the CRD or APIService that serves its kind.
    Kind,
    Account,
    /// A workload, for a binding or a role of its account.
    Rights,
    /// A workload, for what it mounts or takes variables from.
    Input,
    /// An object, for another that it names.
    Refers,
    /// A workload, for the Certificate whose Secret it mounts.
    Certificate {
        secret: String,
    },
    /// A workload, for the Certificate whose Secret its role lets it read by name.
    Hint {
        secret: String,
        role: String,
    },
    /// A webhook's workload, for something that it could read, or that could make what it mounts.
    MayNeed,
    /// A configuration or an APIService, for what answers behind it.
    Backend,
    /// An object or its pods, for what answers behind a webhook that guards them.
    Guard {
        configuration: String,
        pods: bool,
    },
    /// An object, for the configuration of a webhook that guards it.
    Checked,
    /// A webhook's configuration, because the webhook would keep its own workload from starting.
    Last,
}

impl Cycle {
    pub(super) fn new(cast: &Cast<'_>, path: &[Hop], certain: bool) -> Self {
        let mut waits = Vec::new();
        for (event, reason, step) in path {
            let waiter = match *event {
                Event::Member(at, _) => Some(Party::Object {
                    step: cast.steps[cast[at].step].0.cloned(),
                    reference: cast[at].object.reference.clone(),
                    place: cast[at].object.place.clone(),
                    is_hook: cast[at].is_hook,
                }),
                Event::Start(_) | Event::Done(_) => step.clone().map(Party::Step),
                Event::Open(stage) => Some(Party::Stage(stage)),
                Event::Wave(_) => None,
            };
            waits
                .extend(waiter.zip(reason.clone()).map(|(waiter, reason)| Wait { waiter, reason }));
        }
        Self { waits, certain }
    }

    /// Whether both wait for the same object: a missing CRD is one fault, however many need it.
    pub(super) fn has_the_cause_of(&self, other: &Self) -> bool {
        self.awaited(0) == other.awaited(0)
    }

    /// What the wait at this index is for.
    pub fn awaited(&self, index: usize) -> &Party {
        &self.waits[(index + 1) % self.waits.len()].waiter
    }
}
