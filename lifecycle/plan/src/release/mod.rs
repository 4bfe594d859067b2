//! A plan together with the Kubernetes manifests that it names.

mod deadlock;
pub mod graph;

use std::collections::BTreeMap;
use std::sync::Arc;

use usher_manifests::{Bundle, Invalid, Remark, StepLink, Topic};
use usher_model::ids::StepName;
use usher_model::spec::{Manifests, Plan, Step};

use crate::diagnostic::Problem;
use crate::read::places::Places;
use crate::report::{Finding, Report};

/// What the caller found of one step's manifests.
pub enum Fetched {
    Objects(Bundle, Vec<Remark>),
    /// They are not on this machine, for this reason. The step's node may have them.
    Elsewhere(String),
    Invalid(Invalid),
    /// They could not be listed or rendered, for this reason.
    Failed(String),
}

/// What a plan's manifests add to it.
#[derive(Clone, Debug, Default)]
pub struct Release {
    /// In the inferred order.
    pub bundles: BTreeMap<StepName, Bundle>,
    /// The checked plan has them already. A coordinator, which reads only the text, must be told.
    pub links: Vec<StepLink>,
    /// The steps whose manifests are not here, each with the reason.
    pub elsewhere: BTreeMap<StepName, String>,
}

pub(crate) type Fetch<'a> = &'a mut dyn FnMut(&Step, &Manifests) -> Fetched;

pub(crate) fn check(
    plan: &mut Plan,
    places: &Places,
    fetch: Fetch<'_>,
    report: &Report,
) -> Release {
    let (mut release, mut remarks) = (Release::default(), Vec::new());
    for (name, step) in &plan.steps {
        let Some(manifests) = step.manifests() else { continue };
        let span = places.steps[name].name;
        match fetch(step, manifests) {
            Fetched::Objects(bundle, more) => {
                release.bundles.insert(name.clone(), bundle);
                remarks.extend(more);
            }
            Fetched::Elsewhere(why) => drop(release.elsewhere.insert(name.clone(), why)),
            Fetched::Invalid(Invalid { place, problem }) => {
                let finding = Finding::error(Problem::Manifest, problem).in_file(&place, "", "");
                report.add(finding.label(span, "it is among the manifests of this step"));
            }
            Fetched::Failed(why) => report.add(Finding::error(Problem::Manifest, why).at(span)),
        }
    }
    if report.has_errors() {
        return release;
    }
    let inferred = usher_manifests::infer(plan, &mut release.bundles);
    if let Err(why) = link_steps(plan, &inferred.links) {
        report.add(Finding::error(Problem::Deadlock, why));
    }
    for cycle in &inferred.cycles {
        report.add(deadlock::explain(cycle, &inferred.cycles, plan, places));
    }
    remarks.into_iter().chain(inferred.remarks).for_each(|remark| report.add(warning(remark)));
    Release { links: inferred.links, ..release }
}

/// Adds the order that was inferred from manifests to a checked plan.
pub fn link_steps(plan: &mut Plan, links: &[StepLink]) -> Result<(), String> {
    for StepLink { step, on, needs } in links {
        let is_known = plan.steps.contains_key(on);
        let Some(step) = plan.steps.get_mut(step).filter(|_| is_known).map(Arc::make_mut) else {
            return Err(format!(
                "the plan lacks `{step}` or `{on}`, between which an order is given"
            ));
        };
        if *needs { &mut step.needs } else { &mut step.uses }.insert(on.clone());
    }
    match links.is_empty() || crate::deadlocks(plan).is_empty() {
        true => Ok(()),
        false => Err("with the inferred order, steps of the plan wait for one another".to_owned()),
    }
}

fn warning(Remark { topic, message, help, objects }: Remark) -> Finding {
    let problem = match topic {
        Topic::Duplicate => Problem::DuplicateObject,
        Topic::HookNotRun => Problem::HookNotRun,
        Topic::BadWave => Problem::BadValue,
        Topic::StrandedHook => Problem::StrandedHook,
        Topic::Unordered => Problem::Deadlock,
        Topic::Unsteady => Problem::UnsteadyChart,
    };
    objects
        .into_iter()
        .fold(Finding::warning(problem, message).help(help), |finding, (what, place, words)| {
            finding.in_file(&place, what.to_string(), words)
        })
}
