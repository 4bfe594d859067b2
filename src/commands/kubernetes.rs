//! `usher kubernetes`: what an agent runs for a `kubernetes` resource. SIGTERM simply ends it.

use std::env;

use usher_kubernetes::resource::{self, Progress, Resource};
use usher_model::ids::StepId;
use usher_model::spec::Manifests;
use usher_model::text::printable;

use crate::error::Error;
use crate::output;

/// Work on the manifests that an agent describes in $USHER_MANIFESTS
#[derive(clap::Args)]
pub struct Args {
    verb: Verb,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verb {
    Apply,
    Delete,
    Diagnose,
    Prune,
    Watch,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (step, manifests) = order().ok_or_else(|| {
        Error::input("the environment describes no manifests; only an agent runs this command")
    })?;
    let report = |progress| match progress {
        Progress::Waiting(reason) => {
            output::note(format_args!("waiting: {reason}"));
            if let Ok(path) = env::var("USHER_PROGRESS") {
                let next = format!("{path}.new");
                let _ = std::fs::write(&next, reason).and_then(|()| std::fs::rename(&next, path));
            }
        }
        Progress::Did(what) => output::note(what),
    };
    let resource = Resource { step: &step, manifests: &manifests, report: &report };
    match args.verb {
        Verb::Apply => Ok(resource.apply().await?),
        // `apply` prunes by itself.
        Verb::Prune => Ok(()),
        Verb::Watch => std::future::pending().await,
        Verb::Delete => Ok(resource.delete().await?),
        Verb::Diagnose => output::bytes(printable(&resource.diagnose().await?).as_bytes()),
    }
}

fn order() -> Option<(StepId, Manifests)> {
    let variable = |name| env::var(name).ok();
    let step = StepId {
        plan: variable("USHER_PLAN")?.parse().ok()?,
        step: variable("USHER_STEP")?.parse().ok()?,
    };
    Some((step, serde_json::from_str(&variable("USHER_MANIFESTS")?).ok()?))
}

impl From<resource::Error> for Error {
    fn from(error: resource::Error) -> Self {
        match error {
            resource::Error::Failed(_) => Self::failed(error),
            resource::Error::Manifest(_) | resource::Error::Config(_) => Self::input(error),
        }
    }
}
