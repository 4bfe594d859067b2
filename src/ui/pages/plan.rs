//! One plan: its graph, its steps, their releases on trial and their drains.

use std::collections::HashSet;

use maud::{Markup, html};
use usher_model::ids::{PlanName, StepId};
use usher_proto::v1::List::{self, *};
use usher_proto::v1::{Answers, InstanceCount, Leg, PendingDrain, StepOutline, StepStatus};

use super::View;
use super::lists::section;
use super::parts::{
    clock, elapsed, instance_link, link, node_link, run_link, step_address, table, tally, text,
    trail,
};
use super::tables::health;
use crate::html::graph::{self, Look};
use crate::html::{badge, plain};
use crate::output::words::{duration, span};
use crate::show::run::{Detail, exit, purpose, quote};
use crate::show::status::readiness;
use crate::show::{release, status};
use crate::timeline::html::outcome;
use crate::ui::route::{Place, Scope, Whose};

pub const LISTS: [(List, u32); 9] = [
    (Plans, 1),
    (Concerns, 20),
    (Steps, 200),
    (Drains, 10),
    (Instances, 20),
    (Routers, 10),
    (Leases, 10),
    (Runs, 5),
    (Events, 10),
];

pub fn page(view: &View<'_>, name: &PlanName) -> Markup {
    let plan = view.all.plans.first().cloned().unwrap_or_default();
    html! {
        (trail(&Scope::Fleet))
        h1 { (name) " " (health(&plan)) }
        p #latest {
            @if let Some(run) = &plan.run {
                (run_link(&run.plan, run.number, format!("Run {}", run.number))) " (" (purpose(run)) ") " (outcome(run))
            } @else {
                "No plan is installed under this name: only `usher exec` or routers use it."
            }
        }
        ul #conditions {
            @for it in plan.conditions.iter().filter(|it| it.status != (it.r#type == "Available") && it.r#type != "Progressing") {
                li data-key=(it.r#type) { b { @if !it.status { "Not " } (it.r#type) } " (" (it.reason) "): " (it.message) }
            }
        }
        (section(view, Concerns, ""))
        @if view.all.outline.len() > 1 || view.all.outline.iter().any(|step| !step.needs.is_empty()) {
            section #graph { h2 { "Order" } (graph::svg(&view.all.outline, |step| look(view, step), &HashSet::new())) }
        }
        @for list in [Drains, Steps, Instances, Routers, Leases, Runs, Events] { (section(view, list, "")) }
    }
}

fn look(view: &View<'_>, outline: &StepOutline) -> Look {
    match view.all.steps.iter().find(|step| step.name == outline.name) {
        Some(step) => Look {
            state: step.state.clone(),
            detail: readiness(step),
            critical: false,
            link: Some(format!("#step-{}", step.name)),
        },
        None => Look {
            state: view.all.needed_states.get(&outline.name).cloned().unwrap_or_default(),
            link: step_address(&outline.name),
            ..Look::default()
        },
    }
}

pub fn steps(view: &View<'_>) -> Markup {
    html! { ul.steps { @for it in &view.all.steps { (step(view, it)) } } }
}

fn step(view: &View<'_>, step: &StepStatus) -> Markup {
    let Scope::Plan(plan) = &view.scope else { return html! {} };
    let id = step.name.parse().ok().map(|step| StepId { plan: plan.clone(), step });
    let counts: Vec<_> = view.all.counts.iter().filter(|it| it.step == step.name).collect();
    let alike = |a: &&InstanceCount, b: &&InstanceCount| {
        (a.revision, &a.version) == (b.revision, &b.version)
    };
    html! {
        li id={ "step-" (step.name) } {
            p.name {
                b { (step.name) } (badge(&step.state))
                span.minor { (step.kind) @if !readiness(step).is_empty() { ", " (readiness(step)) " ready" } }
                (link(id.map(|id| Place::Logs(id, Whose::All)), "Logs"))
            }
            div {
                @for group in counts.chunk_by(alike) {
                    @let InstanceCount { version, revision, .. } = group[0];
                    p.states data-key={ "revision " (revision) } {
                        span {
                            @if !version.is_empty() { "version " b { (version) } @if *revision > 0 { ", " } }
                            @if *revision > 0 { "revision " (revision) }
                        }
                        @for it in group { (tally(it.count, &it.state)) }
                    }
                }
                @if !step.message.is_empty() { p data-key="message" { (step.message) } }
                @if let Some(leg) = &step.trial { (trial(leg)) }
                @for wait in step.waits.iter().take(5) {
                    @if !step.message.ends_with(&wait.message) {
                        p.minor data-key=(wait.kind) { "waiting for " (wait.message) }
                    }
                }
                @for hang in &step.hangs {
                    div data-key=(hang.instance) {
                        p { (status::hang(hang)) }
                        @if let Some(it) = &hang.diagnosis {
                            pre { "its diagnosis " (exit(it)) "\n" (plain(&quote(&it.output, Detail::Brief))) }
                        }
                    }
                }
            }
        }
    }
}

fn trial(leg: &Leg) -> Markup {
    let side = |name: &str, answers: Option<Answers>| {
        let Answers { requests, errors } = answers.unwrap_or_default();
        let share =
            (requests > 0).then(|| format!("{:.1}%", 100.0 * errors as f64 / requests as f64));
        (
            name.to_owned(),
            [text(name), text(requests), text(errors), text(share.unwrap_or_default())],
        )
    };
    html! {
        div.trial data-key="trial" {
            p { b { "On trial: " } (release::name(leg)) ", since " (clock(leg.started)) ". So far: " (badge(&leg.finding)) }
            (table(["Release", "Requests", "Errors", "Failed"], [side("new", leg.new), side("old", leg.old)]))
            @if !leg.unjudged_routers.is_empty() {
                p.minor { "These routers cannot see answers: " (leg.unjudged_routers.join(", ")) }
            }
        }
    }
}

pub fn drains(drains: &[PendingDrain]) -> Markup {
    html! { ul.cards { @for it in drains { (drain(it)) } } }
}

fn drain(drain: &PendingDrain) -> Markup {
    let (all, confirmed): (u32, u32) =
        (drain.words.values().sum(), drain.words.get("drained").copied().unwrap_or(0));
    let word = |word| match word {
        "drained" => ("good", "confirmed", "it has no request in flight"),
        "withdrawn" => {
            ("busy", "withdrawn", "it sends no new request, and may have some in flight")
        }
        "blind" => ("busy", "withdrawn", "it sends no new request, and cannot see those in flight"),
        _ => ("bad", "not confirmed", "it may still send requests"),
    };
    let rows = drain.routers.iter().map(|it| {
        let (class, name, meaning) = word(it.word.as_str());
        (
            it.router.clone(),
            [
                text(&it.router),
                html! { span.badge.(class) { (name) } },
                text(meaning),
                text(&it.trouble),
            ],
        )
    });
    html! {
        li.card.busy data-key=(drain.instance) {
            p {
                b { (instance_link(&drain.instance)) } " on " (node_link(&drain.node)) " (" (drain.cause) "): "
                (confirmed) " of " (all) " routers have confirmed, after " (elapsed(drain.started))
                ". Its deadline is in " span.age { (span(duration(drain.remaining))) } "."
            }
            (table(["Router", "Word", "Meaning", "Trouble"], rows))
            @if all as usize > drain.routers.len() { p.minor { "And " (all as usize - drain.routers.len()) " more." } }
        }
    }
}
