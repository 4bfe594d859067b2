//! The timeline as HTML.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use maud::{Markup, html};
use usher_proto::v1::{Run, StepOutline};

use super::{Interval, PartKind, Timeline};
use crate::html::graph::{self, Look};
use crate::html::{class, facts, plain, standalone};
use crate::output::words::{date, span};
use crate::show::run::{label, purpose, verdict};

pub fn page(timeline: &Timeline, steps: &[StepOutline]) -> String {
    let title = format!("{}: run {}", timeline.run.plan, timeline.run.number);
    let body = html! {
        h1 { (title) " " (outcome(timeline.run)) }
        (summary(timeline))
        @if !steps.is_empty() { h2 { "Plan" } (plan(timeline, steps)) }
        h2 { "Timeline" }
        (waterfall(timeline, 0..usize::MAX))
    };
    standalone(&title, &body)
}

pub fn outcome(run: &Run) -> Markup {
    let verdict = if run.paused_by.is_empty() { plain(&verdict(run)) } else { "is paused".into() };
    html! { span.badge.(class(&run.state)) { (verdict) } }
}

pub fn summary(timeline: &Timeline) -> Markup {
    let run = timeline.run;
    facts([
        ("Purpose", purpose(run)),
        ("Started", date(run.started)),
        ("Asked for by", run.actor.clone()),
        ("Paused by", run.paused_by.clone()),
        ("Critical path", timeline.critical_names()),
        ("Trace", run.trace_id.clone()),
        ("Failure", run.failure.clone().unwrap_or_default().message),
    ])
}

/// The plan's graph, with what the run did to each step.
pub fn plan(timeline: &Timeline, steps: &[StepOutline]) -> Markup {
    // Of a step's lanes, the one that installs it is shown, or else its first.
    let mut lanes: Vec<_> = timeline.lanes.iter().zip(timeline.marks()).collect();
    lanes.sort_by_key(|(lane, _)| lane.action.phase != "install");
    let lanes: HashMap<_, _> =
        lanes.into_iter().rev().map(|it| (it.0.action.step.as_str(), it)).collect();
    let look = |step: &StepOutline| match lanes.get(step.name.as_str()) {
        Some(&(lane, critical)) => Look {
            state: lane.action.state.clone(),
            detail: lane.time.map(|time| span(time.length())).unwrap_or_default(),
            critical,
            link: None,
        },
        None => Look::default(),
    };
    let step = |lane: usize| timeline.lanes[lane].action.step.as_str();
    let critical: HashSet<_> =
        timeline.critical.windows(2).map(|pair| (step(pair[0]), step(pair[1]))).collect();
    graph::svg(steps, look, &critical)
}

/// The lanes with these indexes. Bars are SVG, as a strict content security policy allows no `style`.
pub fn waterfall(timeline: &Timeline, shown: Range<usize>) -> Markup {
    let percent = |time| format!("{:.3}%", timeline.place(time) * 100.0);
    let ticks = timeline.ticks(6);
    let cells = |bar: &str, time: Option<Interval>, note: &str| {
        html! {
            td.track {
                svg {
                    use href="#grid" {}
                    @if let Some(time) = time {
                        rect.bar.(bar) x=(percent(time.from)) width=(percent(time.length().max(timeline.length / 300))) {
                            title { "from " (span(time.from)) " to " (span(time.to)) }
                        }
                    }
                }
            }
            td.took { @if let Some(time) = time { (span(time.length())) } }
            td.note { (note) }
        }
    };
    let lanes = timeline.lanes.iter().zip(timeline.marks()).enumerate();
    html! {
        table.waterfall { tbody {
            tr.axis { th {} td.track { svg {
                defs { g #grid { @for &tick in &ticks {
                    line x1=(percent(tick)) x2=(percent(tick)) y2="100%" {}
                } } }
                @for &tick in &ticks { text x=(percent(tick)) y="13" { (span(tick)) } }
            } } td {} td {} }
            @for (index, (lane, critical)) in lanes.filter(|(index, _)| shown.contains(index)) {
                @let (name, state) = (label(lane.action), &lane.action.state);
                @if let Some(heading) = timeline.heading(index) {
                    tr.stage data-key={ "before " (name) } { th colspan="4" { (heading) } }
                }
                tr.lane data-key=(name) {
                    th scope="row" { (name) @if critical { " ★" } }
                    (cells(if critical && state == "done" { "critical" } else { class(state) }, lane.time, &timeline.note(lane)))
                }
                @for part in &lane.parts {
                    tr.part data-key={ (name) " " (part.time.from.as_micros()) " " (bar(part.kind)) } {
                        th {}
                        (cells(bar(part.kind), Some(part.time), &part.text))
                    }
                }
            }
        } }
        p.legend { "A step with ★ is on the critical path. Below each step are its waits, drains and failed attempts." }
    }
}

fn bar(kind: PartKind) -> &'static str {
    match kind {
        PartKind::Wait => "idle",
        PartKind::CleanDrain => "good",
        PartKind::Leg => "leg",
        PartKind::Trouble => "bad",
    }
}
