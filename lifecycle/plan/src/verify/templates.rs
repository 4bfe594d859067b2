//! Renders each template once, with made-up values for what only a node knows.

use std::collections::BTreeMap;

use usher_model::ids::StepName;
use usher_model::spec::{Plan, Replicas, Step};
use usher_model::variables;
use usher_template::{Cause, Names};

use super::environment::{INHERITED, given};
use crate::diagnostic::Problem;
use crate::read::places::StepPlaces;
use crate::read::template_fault;
use crate::report::{Finding, Report};

/// The most addresses that are made up for one service.
const ADDRESSES: u32 = 16;

pub(super) fn check(
    plan: &Plan,
    name: &StepName,
    places: &StepPlaces,
    report: &Report,
    render: bool,
) {
    let step = &*plan.steps[name];
    for (file, (template, span)) in &places.templates {
        let (Some(inputs), Ok(names)) = (&step.files[file].template, &template.names) else {
            continue;
        };
        let no_service = step.needs.iter().filter(|it| plan.steps[*it].service().is_none());
        if let Some((need, line)) =
            no_service.filter_map(|it| Some((it, names.addrs.keys.get(it.as_str())?))).next()
        {
            let message = format!("`{need}` is not a service, so it has no addresses");
            report.add(template.blame(Finding::error(Problem::Template, message), *line));
        } else if render
            && let Err(fault) =
                usher_template::render(&template.text, inputs, made_up(plan, step, names))
        {
            let is_exact = inputs.addrs.is_empty()
                && names.peers.is_none()
                && !names.env.whole
                && names.env.keys.keys().all(|it| step.context.env.contains_key(it));
            let is_certain = match fault.cause {
                Cause::Text => true,
                Cause::Unset => step.context.env_files.is_empty(),
                Cause::Values => is_exact,
            };
            let finding =
                template_fault(template, &fault, is_certain).label(*span, "for this step");
            report.add(match fault.cause {
                Cause::Unset => finding.help("set it under `env`, or give it a `| default(...)`"),
                Cause::Text | Cause::Values => finding,
            });
        }
    }
}

fn made_up(plan: &Plan, step: &Step, names: &Names) -> BTreeMap<String, String> {
    let addresses = |of: Option<&Step>| {
        let count = match of.map(|step| step.replicas) {
            Some(Replicas::Count(count)) => count.clamp(1, ADDRESSES),
            Some(Replicas::All) | None => ADDRESSES,
        };
        (1..=count).map(|it| format!("192.0.2.{it}:1")).collect::<Vec<_>>().join(",")
    };
    // An `env_file` may hold any name.
    let from_files = names.env.keys.keys().filter(|_| !step.context.env_files.is_empty()).cloned();
    let numbers = from_files.chain(INHERITED.map(str::to_owned)).map(|name| (name, "1".to_owned()));
    let own = given(step).map(|name| {
        let value = if name.starts_with(&variables::peers("")) {
            addresses(Some(step))
        } else {
            "0".to_owned()
        };
        (name, value)
    });
    let needed = step.all_needs(&plan.name).filter_map(|need| {
        let known = plan.steps.get(&need.step).filter(|_| need.plan == plan.name).map(|it| &**it);
        let is_service = known.is_none_or(|it| it.service().is_some());
        is_service.then(|| (variables::addresses_for(&plan.name, &need), addresses(known)))
    });
    numbers.chain(step.context.env.clone()).chain(own).chain(needed).collect()
}
