//! The timeline as one page that needs no script, font or network.

use usher_model::text::printable;
use usher_proto::v1::StepOutline;

use super::{Interval, PartKind, Timeline, graph};
use crate::output::words::{date, span};
use crate::show::run::{label, purpose, verdict};

const STYLE: &str = include_str!("page.css");

/// Text that stays text, between tags and in a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

pub fn page(timeline: &Timeline, steps: &[StepOutline]) -> String {
    let run = timeline.run;
    let title = escape(&format!("{}: run {}", run.plan, run.number));
    let (state, verdict) = (escape(&run.state), escape(&console::strip_ansi_codes(&verdict(run))));
    let facts = [
        ("Purpose", purpose(run)),
        ("Started", date(run.started)),
        ("Asked for by", run.actor.clone()),
        ("Critical path", timeline.critical_names()),
        ("Trace", run.trace_id.clone()),
        ("Failure", run.failure.clone().unwrap_or_default().message),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let facts: String = facts
        .map(|(name, value)| format!("<div><dt>{name}</dt><dd>{}</dd></div>\n", escape(value)))
        .collect();
    let graph = match steps {
        [] => String::new(),
        steps => format!("<h2>Plan</h2>\n{}", graph::svg(timeline, steps)),
    };
    let waterfall = waterfall(timeline);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}</style>
<h1>{title} <span class="verdict {state}">{verdict}</span></h1>
<dl>
{facts}</dl>
{graph}<h2>Timeline</h2>
{waterfall}<p class="legend"><i class="bar done critical"></i>critical path <i class="bar done"></i>step
<i class="bar wait"></i>wait <i class="bar leg"></i>release on trial <i class="bar clean"></i>clean drain <i class="bar failed"></i>trouble</p>
</html>
"#
    )
}

fn waterfall(timeline: &Timeline) -> String {
    let percent = |time| format!("{:.3}%", timeline.place(time) * 100.0);
    let ticks = timeline.ticks(10);
    let tick = |&time| format!(r#"<span style="left:{}">{}</span>"#, percent(time), span(time));
    let axis: String = ticks.iter().map(tick).collect();
    let grid = ticks.get(1).map_or("100%".into(), |&time| percent(time));
    let row = |class: &str, name: &str, bar: &str, time: Option<Interval>, note: &str| {
        let (bar, took) = time.map_or_else(Default::default, |time| {
            let place = format!("left:{};width:{}", percent(time.from), percent(time.length()));
            let title = format!("from {} to {}", span(time.from), span(time.to));
            (
                format!(r#"<i class="bar {bar}" style="{place}" title="{title}"></i>"#),
                span(time.length()),
            )
        });
        format!(
            "<tr class=\"{class}\"><th>{}<td class=\"track\">{bar}<td class=\"took\">{took}<td>{}\n",
            escape(name),
            escape(note)
        )
    };

    let mut rows = format!("<tr><th><td class=\"axis\">{axis}<td><td>\n");
    for ((index, lane), critical) in timeline.lanes.iter().enumerate().zip(timeline.marks()) {
        if let Some(heading) = timeline.heading(index) {
            rows += &row("stage", &heading, "", None, "");
        }
        let bar = escape(&lane.action.state) + if critical { " critical" } else { "" };
        rows += &row("lane", &label(lane.action), &bar, lane.time, &timeline.note(lane));
        for part in &lane.parts {
            let bar = match part.kind {
                PartKind::Wait => "wait",
                PartKind::CleanDrain => "clean",
                PartKind::Leg => "leg",
                PartKind::Trouble => "failed",
            };
            rows += &row("part", "", bar, Some(part.time), &part.text);
        }
    }
    format!("<table style=\"--grid:{grid}\">\n{rows}</table>\n")
}
