//! `follows`, as written or as it follows from the addresses that a step names.

use std::collections::BTreeMap;

use usher_model::ids::{PlanName, StepId};
use usher_model::spec::{Kind, OnChange, Step};
use usher_model::variables;

use super::places::StepPlaces;
use super::value::Value;
use super::{Group, Outline};
use crate::diagnostic::Problem;
use crate::report::quote;

pub(super) fn read(
    written: Option<Value<'_>>,
    (plan, outline): (&PlanName, &Outline<'_>),
    step: &Step,
    places: &StepPlaces,
) -> BTreeMap<StepId, OnChange> {
    if let Kind::Job(_) | Kind::Resource(_) = step.kind {
        return BTreeMap::new();
    }
    // Whether another plan's step is a service is not known here.
    let has_addresses = |need: &StepId| {
        need.plan != *plan
            || outline.steps.get(&need.step).is_some_and(|it| it.group == Group::Services)
    };
    let needs = || step.all_needs(plan).filter(has_addresses);
    let how = |need: &StepId| how_named(&variables::addresses_for(plan, need), step, places);
    let Some(written) = written else {
        return needs().filter_map(|need| how(&need).map(|how| (need, how))).collect();
    };
    let chosen = |item: Value<'_>| {
        let text = item.text()?;
        let id = if text.contains('/') {
            text.trim().to_owned()
        } else {
            format!("{plan}/{}", text.trim())
        };
        let need = needs().find(|need| need.to_string() == id).or_else(|| {
            let message = format!("{} is not a service that this step needs", quote(&text));
            item.refuse(
                Problem::UnknownStep,
                message,
                "list it under `needs` too, as it is written there",
            )
        })?;
        // A program that reads the variable by itself sees it only when it starts.
        let how = how(&need).unwrap_or(OnChange::Restart);
        Some((need, how))
    };
    written.items().into_iter().filter_map(chosen).collect()
}

/// What it takes to bring new addresses to all that names this variable. `None` if nothing does.
fn how_named(variable: &str, step: &Step, places: &StepPlaces) -> Option<OnChange> {
    let commands = places.snippets.iter().map(|snippet| &snippet.text);
    let by_process = commands.chain(step.context.env.values()).any(|text| text.contains(variable));
    let by_template = places.templates.iter().filter_map(|(name, (template, _))| {
        let file = step.files.get(name)?;
        let in_env =
            template.names.as_ref().is_ok_and(|names| names.env.keys.contains_key(variable));
        let in_addrs = file.template.as_ref()?.addrs.values().any(|it| it == variable);
        (in_env || in_addrs).then_some(file.on_change)
    });
    by_template.chain(by_process.then_some(OnChange::Restart)).max()
}
