//! Installs manifests as a step of a plan.
//!
//! Each operation is safe to repeat and to drop at any point. None has a deadline of its own: what
//! may yet come right is retried, with the reason told to the caller, until the step's deadline
//! ends the process.

mod apply;
mod contents;
mod delete;
mod diagnose;
mod drift;
mod edits;
mod fields;
mod follow;
mod generated;
mod inventory;
mod keep;
mod object;
mod readiness;
mod record;
mod refusal;
mod secrets;
mod session;
mod stuck;
mod succession;
mod voice;
mod waves;
mod webhooks;

use std::path::Path;
use std::time::Duration;

use usher_manifests::Bundle;
use usher_model::agent::Verb;
use usher_model::ids::StepId;
use usher_model::spec::Manifests;

use self::session::Session;
use crate::cluster::ConfigError;
use crate::source::{self, SourceError};

/// The value of [`Resource::patience`] outside tests.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// What an operation has to say on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Why it does not go on, or for a watch, what has drifted. It is one line, empty if there is
    /// nothing, and is sent when it changes.
    Waiting(String),
    Did(String),
}

/// No variant holds a Secret's data.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// Waiting would not help.
    #[error("{0}")]
    Failed(String),
}

/// What the leader knows of the run that an operation is part of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// An earlier revision had this step.
    pub is_upgrade: bool,
    pub revision: Option<u64>,
    /// In a rollback, the revision that it goes back to.
    pub restores: Option<u64>,
}

/// A `kubernetes` resource of a plan.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub step: &'a StepId,
    pub manifests: &'a Manifests,
    /// The file with the revision's bundle, unless the manifests exist only on this node.
    pub blob: Option<&'a Path>,
    pub run: Run,
    /// Unique to the agent. Another fleet may have a step of the same name in the same cluster.
    pub agent: Option<&'a str>,
    /// How long to wait for a sign of life from a controller that may not exist. A webhook or an
    /// API server counts as down after a third of it.
    pub patience: Duration,
    pub report: &'a (dyn Fn(Progress) + Sync),
}

impl Resource<'_> {
    /// Only `Diagnose` returns any text, and `Watch` never returns.
    pub async fn perform(self, verb: Verb) -> Result<String, Error> {
        if verb == Verb::Watch {
            match drift::run(self).await {}
        }
        // Only an apply cannot do without the node's files, which may be gone by now.
        let bundle = match self.bundle() {
            Err(Error::Source(_)) if verb != Verb::Apply => None,
            other => Some(other?),
        };
        let session = Session::open(self, bundle.as_ref()).await?;
        let settled = match &bundle {
            Some(bundle) if verb == Verb::Apply => {
                session.insist(async || generated::settle(&session, bundle).await).await?
            }
            // The others need the values only for delete hooks and to hide them.
            Some(bundle) => generated::settle(&session, bundle).await.ok().flatten(),
            None => None,
        };
        let bundle = settled.map(|it| it.bundle).or(bundle);
        let outcome = match (verb, &bundle) {
            (Verb::Diagnose, _) => return diagnose::run(&session, bundle.as_ref()).await,
            (Verb::Apply, Some(bundle)) => apply::run(&session, bundle).await,
            (Verb::Prune, _) => delete::prune(&session).await,
            (Verb::Delete, _) => delete::run(&session, bundle.as_ref()).await,
            (Verb::Apply | Verb::Watch, _) => unreachable!("both have returned above"),
        };
        // A failure may have cut short a write that a webhook was told to let pass.
        let restored = webhooks::restore(&session).await.map_err(|it| session.failure(it));
        outcome.and(restored).map(|()| String::new())
    }

    fn bundle(&self) -> Result<Bundle, Error> {
        let Some(path) = self.blob else {
            return Ok(source::bundle(Path::new(""), self.manifests)?);
        };
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::Failed(format!(
                "cannot read the revision's manifests at {}: {why}",
                path.display()
            ))
        };
        let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
        Bundle::decode(&bytes).map_err(|error| unreadable(&error))
    }
}
