//! Where the parts of a plan were written, for the checks that come after reading.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use usher_model::ids::{StepId, StepName};
use usher_model::spec::FileName;

use crate::contents::Template;
use crate::report::Span;
use crate::variables::Consumer;

/// Has an entry for every stage and step of its plan, and for every name that they list.
#[derive(Default)]
pub(crate) struct Places {
    pub stages: Vec<StagePlaces>,
    pub steps: BTreeMap<StepName, StepPlaces>,
}

pub(crate) struct StagePlaces {
    pub name: Span,
    pub wait_for: BTreeMap<StepName, Span>,
}

#[derive(Default)]
pub(crate) struct StepPlaces {
    pub name: Span,
    pub stage: Span,
    pub needs: BTreeMap<StepName, Span>,
    pub foreign_needs: BTreeMap<StepId, Span>,
    pub uses: BTreeMap<StepName, Span>,
    /// A router's `port`, or else its `service`.
    pub target: Span,
    pub rollout: KeyPlaces,
    /// One for each canary step.
    pub canary: Vec<KeyPlaces>,
    pub snippets: Vec<Snippet>,
    /// Each with the place of its path.
    pub templates: BTreeMap<FileName, (Rc<Template>, Span)>,
    /// The names under `env` whose values have shell syntax from a `--var`.
    pub not_for_scripts: BTreeSet<String>,
}

/// A mapping, and the values of the keys that are written in it.
#[derive(Default)]
pub(crate) struct KeyPlaces {
    pub whole: Span,
    pub keys: BTreeMap<String, Span>,
}

impl KeyPlaces {
    /// The whole, for a key that is left out.
    pub fn of(&self, key: &str) -> Span {
        self.keys.get(key).copied().unwrap_or(self.whole)
    }
}

/// A string command, or an argument of a list command, that holds a `$`.
pub(crate) struct Snippet {
    pub span: Span,
    pub text: String,
    pub consumer: Consumer,
    /// A shell will read it as code.
    pub is_script: bool,
    pub purpose: Purpose,
}

/// What a command runs for, which decides what it is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The step's own work.
    Work,
    /// It runs before the go, which brings addresses and the lease.
    Prepare,
    /// It asks about a running instance.
    Question,
    /// It asks about a canary.
    Check,
    /// It has the ports of the instance that failed, but not its lease.
    Diagnose,
    /// It belongs to no instance.
    RemoveWhen,
}

impl Purpose {
    pub fn of(key: &str) -> Self {
        match key {
            "prepare" => Self::Prepare,
            "permit" | "last" => Self::Question,
            "check" => Self::Check,
            _ => Self::Work,
        }
    }
}
