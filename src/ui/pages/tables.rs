//! The lists that are plain tables.

use std::collections::BTreeMap;

use maud::{Markup, html};
use usher_model::text::list;
use usher_proto::v1::{Event, Instance, Lease, Node, PlanSummary, Router, Run};

use super::parts::{
    clock, elapsed, instance_link, node_link, plan_link, run_link, step_link, table, text,
};
use crate::html::{badge, class, plain};
use crate::output::words::{count, duration, took};
use crate::show::peers::{labels, node_notes, router_note, sockets};
use crate::show::run::{Detail, exit, purpose, quote};

/// Its conditions, each in a word.
pub fn health(plan: &PlanSummary) -> Markup {
    let is = |kind| plan.conditions.iter().any(|it| it.r#type == kind && it.status);
    html! {
        span.states {
            (badge(if is("Available") { "available" } else { "unavailable" }))
            @if is("Degraded") { " " (badge("degraded")) }
            @if is("Progressing") { " " (badge("progressing")) }
        }
    }
}

pub fn plans(plans: &[PlanSummary]) -> Markup {
    let row = |plan: &PlanSummary| {
        let last = plan.run.as_ref().map(|run| html! {
            (run_link(&run.plan, run.number, format!("{}, {}", run.number, purpose(run)))) " " (badge(&run.state))
        });
        let ready = html! { @if plan.desired > 0 { (plan.ready) "/" (plan.desired) } };
        (
            plan.name.clone(),
            [
                plan_link(&plan.name),
                health(plan),
                ready,
                text(count(plan.revision)),
                last.unwrap_or_default(),
            ],
        )
    };
    table(["Plan", "State", "Ready", "Revision", "Last run"], plans.iter().map(row))
}

pub fn instances(instances: &[Instance]) -> Markup {
    let row = |it: &Instance| {
        let note = html! {
            (it.message)
            @if let Some(ending) = &it.last_exit {
                details { summary { "Last " (exit(ending)) } pre { (plain(&quote(&ending.output, Detail::Brief))) } }
            }
        };
        let cells = [
            instance_link(&it.id),
            badge(&it.state),
            text(&it.version),
            node_link(&it.node),
            text(sockets(it)),
            text(count(it.incarnation.saturating_sub(1))),
            elapsed(it.created),
            note,
        ];
        (it.id.clone(), cells)
    };
    let header = ["Instance", "State", "Version", "Node", "Address", "Restarts", "Age", "Note"];
    table(header, instances.iter().map(row))
}

pub fn nodes(nodes: &[Node], instances: &BTreeMap<String, u32>) -> Markup {
    let row = |node: &Node| {
        let cells = [
            node_link(&node.name),
            badge(&node.state),
            text(&node.address),
            text(instances.get(&node.name).unwrap_or(&0)),
            text(labels(node).join(", ")),
            text(node_notes(node).join("; ")),
        ];
        (node.name.clone(), cells)
    };
    table(["Node", "State", "Address", "Instances", "Labels", "Note"], nodes.iter().map(row))
}

pub fn routers(routers: &[Router]) -> Markup {
    let row = |it: &Router| {
        let cells = [
            text(&it.id),
            badge(&it.state),
            step_link(&it.service),
            text(&it.port),
            text(&it.kind),
            text(router_note(it)),
        ];
        (it.id.clone(), cells)
    };
    table(["Router", "State", "Service", "Port", "Kind", "Note"], routers.iter().map(row))
}

pub fn leases(leases: &[Lease]) -> Markup {
    let row = |it: &Lease| {
        let remaining = format!("{}s", duration(it.remaining).as_secs());
        let cells = [
            text(&it.name),
            text(&it.holder),
            text(it.token),
            elapsed(it.since),
            text(remaining),
            text(list(&it.waiters)),
        ];
        (it.name.clone(), cells)
    };
    table(["Lease", "Holder", "Token", "Held for", "Expires in", "Waiting"], leases.iter().map(row))
}

pub fn events(events: &[Event]) -> Markup {
    let row = |it: &Event| {
        let word = it.outcome.as_deref().or(it.kind.rsplit('_').next()).unwrap_or_default();
        let kind = match class(word) {
            "busy" if it.outcome.is_none() => html! { span.kind { (it.kind) } },
            class => html! { span.badge.(class) { (it.kind) } },
        };
        let about = match it.run {
            _ if it.plan.is_empty() => node_link(&it.node),
            0 => plan_link(&it.plan),
            run => run_link(&it.plan, run, format!("{}, run {run}", it.plan)),
        };
        (it.id.to_string(), [clock(it.time), kind, text(&it.message), about, text(&it.actor)])
    };
    table(["Time", "Kind", "Event", "Of", "By"], events.iter().map(row))
}

pub fn runs(runs: &[Run]) -> Markup {
    let row = |run: &Run| {
        let versions: Vec<_> =
            run.versions.iter().map(|(step, version)| format!("{step}={version}")).collect();
        let cells = [
            run_link(&run.plan, run.number, format!("{}, {}", run.number, purpose(run))),
            badge(&run.state),
            text(list(&versions)),
            clock(run.started),
            html! { span.age { (took(run.started, run.ended)) } },
            text(&run.actor),
            text(run.failure.as_ref().map_or("", |it| &it.message)),
        ];
        (run.number.to_string(), cells)
    };
    table(["Run", "State", "Versions", "Started", "Took", "By", "Failure"], runs.iter().map(row))
}
