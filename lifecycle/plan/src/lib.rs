//! Plan files: bytes in, a checked [`Plan`] or [`Diagnostics`] out.
//!
//! A file goes through four passes, each of which runs only if the one before found no error:
//! `source` decodes it, `yaml` builds a tree that knows its places, `read` turns the tree into a
//! plan key by key, and `verify` checks what involves more than one step. Time and memory are
//! linear in the size of the file with its aliases written out, which [`limits`] bounds.
//! Where the caller can get a plan's Kubernetes manifests, `release` then checks those.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod contents;
mod deadlock;
mod diagnostic;
mod diff;
mod duration;
pub mod graph;
mod language;
pub mod limits;
mod read;
mod release;
mod report;
mod restate;
mod schema;
mod shell;
mod source;
mod variables;
mod verify;
#[allow(clippy::wildcard_enum_match_arm, reason = "the parser's enums are open, and not usher's")]
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use usher_model::ids::PlanName;
use usher_model::spec::{Kind, Manifests, Plan, Provider, Resource, Source, Step};

use self::contents::Library;
pub use self::contents::{Beside, Contents};
pub use self::deadlock::{Deadlock, Link, Relation, deadlocks};
pub use self::diagnostic::{Diagnostic, Diagnostics, Label, Problem, Severity};
pub use self::diff::{Action, Diff, Field, StepDiff, diff};
pub use self::duration::duration;
pub use self::read::{balancer_from_flags, flag_name};
pub use self::release::{Fetched, Release, graph as object_graph, link_steps};
use self::report::Report;
pub use self::restate::{Restated, restate};
pub use self::schema::schema;
pub use self::source::{File, decode, decode_up_to, read};
pub use self::variables::{Vars, parse_var};

/// A plan that may be applied.
#[derive(Clone, Debug)]
pub struct Checked {
    pub plan: Plan,
    pub warnings: Diagnostics,
    pub source: Source,
    pub contents: Contents,
}

/// Reads and checks a plan alone: the files that it names count as empty. `file` only names it in
/// diagnostics.
pub fn check(file: &str, bytes: &[u8], vars: &Vars) -> Result<Checked, Diagnostics> {
    check_with_files(file, bytes, vars, None)
}

/// [`check`], with the files and templates of its steps, but not their manifests.
pub fn check_with_files(
    file: &str,
    bytes: &[u8],
    vars: &Vars,
    beside: Option<Beside<'_>>,
) -> Result<Checked, Diagnostics> {
    let elsewhere = |_: &Step, _: &Manifests| Fetched::Elsewhere(String::new());
    check_with_manifests(file, bytes, vars, beside, elsewhere).map(|(checked, _)| checked)
}

/// [`check_with_files`], and then the same for the manifests that `fetch` gets for each step. The plan gains
/// the `needs` and `uses` that follow from them.
pub fn check_with_manifests(
    file: &str,
    bytes: &[u8],
    vars: &Vars,
    beside: Option<Beside<'_>>,
    mut fetch: impl FnMut(&Step, &Manifests) -> Fetched,
) -> Result<(Checked, Release), Diagnostics> {
    let text = decode(file, bytes)?;
    let root = yaml::load(&text).map_err(|finding| finding.alone(file, &text))?;
    let (report, library) = (Report::default(), Library::new(beside));
    let passed = read::plan(&root, vars, &library, &report).and_then(|(mut plan, places)| {
        verify::plan(&plan, &places, &report, beside.is_some_and(|it| it.try_templates));
        let release = (!report.has_errors())
            .then(|| release::check(&mut plan, &places, &mut fetch, &report))?;
        (!report.has_errors()).then_some((plan, release))
    });
    let diagnostics = report.finish(file, &text);
    match passed {
        Some((plan, release)) => {
            let source = Source { text, vars: vars.clone(), defaults: read::defaults(&root) };
            let contents = library.into_contents();
            Ok((Checked { plan, warnings: diagnostics, source, contents }, release))
        }
        None => Err(diagnostics),
    }
}

/// The name of a plan, which may lack its other variables. `None` if [`check`] would not find it either.
pub fn name(text: &str, vars: &Vars) -> Option<PlanName> {
    read::name(&*yaml::load(text).ok()?, vars)
}

/// The variables that were `given`, and those of `earlier` that the plan still declares or uses.
pub fn reuse_vars(text: &str, given: &Vars, mut earlier: Vars) -> Vars {
    earlier.extend(given.clone());
    let strangers = yaml::load(text).map(|root| read::strangers(&root, &earlier));
    for name in strangers.unwrap_or_default().iter().filter(|name| !given.contains_key(*name)) {
        earlier.remove(name);
    }
    earlier
}

/// Records the digests of `kubernetes` resources' manifests, given by step name.
pub fn set_digests(plan: &mut Plan, digests: &BTreeMap<String, String>) {
    for (name, step) in &mut plan.steps {
        if let Some(digest) = digests.get(name.as_str())
            && let Kind::Resource(Resource { provider: Provider::Kubernetes(manifests), .. }) =
                &mut Arc::make_mut(step).kind
        {
            manifests.digest = Some(usher_model::text::head(digest, 128).to_owned());
        }
    }
}
