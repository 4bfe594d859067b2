//! `usher kubernetes`: what an agent runs for a `kubernetes` resource. SIGTERM simply ends it.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use usher_kubernetes::resource::{self, PATIENCE, Progress, Resource, Run};
use usher_model::agent;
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
    Prune,
    Delete,
    Diagnose,
    Watch,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (step, manifests) = order().ok_or_else(|| {
        Error::input("the environment describes no manifests; only an agent runs this command")
    })?;
    let (verb, label) = match args.verb {
        Verb::Apply => (agent::Verb::Apply, "waiting"),
        Verb::Prune => (agent::Verb::Prune, "waiting"),
        Verb::Delete => (agent::Verb::Delete, "waiting"),
        Verb::Diagnose => (agent::Verb::Diagnose, "waiting"),
        Verb::Watch => (agent::Verb::Watch, "drifted"),
    };
    let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let (blob, progress_file) = (path("USHER_BLOB"), path("USHER_PROGRESS"));
    let report = |progress| match progress {
        Progress::Waiting(reason) => {
            if !reason.is_empty() {
                output::note(format_args!("{label}: {reason}"));
            }
            if let Some(Err(error)) = progress_file.as_ref().map(|path| replace(path, &reason)) {
                output::note(format_args!("cannot write to $USHER_PROGRESS: {error}"));
            }
        }
        Progress::Did(what) => output::note(what),
    };
    let number = |name| env::var(name).ok()?.parse().ok();
    let agent = env::var("USHER_AGENT").ok();
    let resource = Resource {
        agent: agent.as_deref(),
        step: &step,
        manifests: &manifests,
        blob: blob.as_deref(),
        run: Run {
            is_upgrade: env::var("USHER_OCCASION").is_ok_and(|it| it != "install"),
            revision: number("USHER_REVISION"),
            restores: number("USHER_RESTORES"),
        },
        patience: PATIENCE,
        report: &report,
    };
    output::bytes(printable(&resource.perform(verb).await?).as_bytes())
}

fn order() -> Option<(StepId, Manifests)> {
    let variable = |name| env::var(name).ok();
    let step = StepId {
        plan: variable("USHER_PLAN")?.parse().ok()?,
        step: variable("USHER_STEP")?.parse().ok()?,
    };
    Some((step, serde_json::from_str(&variable("USHER_MANIFESTS")?).ok()?))
}

/// By a rename, so that the agent never reads half a line.
fn replace(path: &Path, line: &str) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, line)?;
    fs::rename(draft, path)
}

impl From<resource::Error> for Error {
    fn from(error: resource::Error) -> Self {
        match error {
            resource::Error::Failed(_) => Self::failed(error),
            resource::Error::Source(_) | resource::Error::Config(_) => Self::input(error),
        }
    }
}
