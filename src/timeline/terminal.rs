//! The timeline as text.

use std::time::Duration;

use console::{Style, style};

use super::{Interval, PartKind, Timeline};
use crate::output::Table;
use crate::output::words::{safe, span, tone};
use crate::show::paragraphs;
use crate::show::run::{label, purpose, verdict};

/// For a screen of so many columns. The notes on the right may run past them.
pub fn waterfall(timeline: &Timeline, columns: usize) -> String {
    let run = timeline.run;
    let chart = Chart { timeline, width: (columns * 3 / 10).clamp(20, 80) };
    let mut rows =
        vec![[String::new(), style(chart.axis()).dim().to_string(), String::new(), String::new()]];
    for ((index, lane), critical) in timeline.lanes.iter().enumerate().zip(timeline.marks()) {
        if let Some(heading) = timeline.heading(index) {
            rows.push([
                style(heading).dim().to_string(),
                String::new(),
                String::new(),
                String::new(),
            ]);
        }
        let (mark, colour) = match (critical, lane.action.state.as_str()) {
            (true, "done") => ('*', Style::new().magenta()),
            (true, state) => ('*', tone(state)),
            (false, "done") => (' ', Style::new().blue()),
            (false, state) => (' ', tone(state)),
        };
        rows.push([
            format!("{mark} {}", style(label(lane.action)).bold()),
            lane.time.map(|time| chart.bar(time, '█', &colour)).unwrap_or_default(),
            lane.time.map(length).unwrap_or_default(),
            timeline.note(lane),
        ]);
        rows.extend(lane.parts.iter().map(|part| {
            let (fill, colour) = match part.kind {
                PartKind::Wait => ('─', Style::new().dim()),
                PartKind::CleanDrain => ('▒', Style::new().green()),
                PartKind::Leg => ('░', Style::new().cyan()),
                PartKind::Trouble => ('▒', Style::new().red()),
            };
            let text = colour.apply_to(format!("  {}", part.text)).to_string();
            [String::new(), chart.bar(part.time, fill, &colour), length(part.time), text]
        }));
    }

    let path = timeline.critical_names();
    paragraphs([
        format!("{}: run {} ({}) {}\n", safe(&run.plan), run.number, purpose(run), verdict(run)),
        if timeline.lanes.is_empty() { String::new() } else { Table::bare(rows).render() },
        if path.is_empty() { path } else { format!("* Critical path: {path}\n") },
    ])
}

fn length(time: Interval) -> String {
    format!("{:>5}", span(time.length()))
}

struct Chart<'a> {
    timeline: &'a Timeline<'a>,
    width: usize,
}

impl Chart<'_> {
    fn column(&self, time: Duration) -> usize {
        (self.timeline.place(time) * self.width as f64).round() as usize
    }

    /// At least one cell, however short.
    fn bar(&self, time: Interval, fill: char, colour: &Style) -> String {
        let from = self.column(time.from).min(self.width - 1);
        let cells = self.column(time.to).saturating_sub(from).max(1);
        format!("{:from$}{}", "", colour.apply_to(fill.to_string().repeat(cells)))
    }

    fn axis(&self) -> String {
        let mut axis = String::new();
        for tick in self.timeline.ticks(self.width as u32 / 8) {
            let gap = self.column(tick).saturating_sub(axis.len());
            axis +=
                &format!("{:gap$}|{}", "", if tick.is_zero() { "0".into() } else { span(tick) });
        }
        axis
    }
}
