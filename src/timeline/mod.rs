//! A run laid out in time: what took how long, what it waited for, and which steps set the pace.

mod critical;
pub mod html;
mod terminal;
#[cfg(test)]
mod tests;

use std::time::Duration;

use usher_model::time::WallTime;
use usher_proto::v1::{Action, Run};

pub use self::html::page;
pub use self::terminal::waterfall;
use crate::output::words::{because, duration, safe, wall};
use crate::show::release;
use crate::show::run::{exit, label};

/// A wait shorter than this would be shown as 0ms.
const NOTICEABLE: Duration = Duration::from_millis(1);

pub struct Timeline<'a> {
    run: &'a Run,
    /// Never zero.
    length: Duration,
    /// One for each action, in the run's order.
    lanes: Vec<Lane<'a>>,
    /// Indexes of the lanes that the run's end had to wait for, first to last.
    critical: Vec<usize>,
}

struct Lane<'a> {
    action: &'a Action,
    /// `None` if it never started.
    time: Option<Interval>,
    /// The lane whose end let this one start.
    after: Option<usize>,
    /// By their start.
    parts: Vec<Part>,
}

/// Since the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Interval {
    from: Duration,
    to: Duration,
}

struct Part {
    time: Interval,
    kind: PartKind,
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PartKind {
    Wait,
    CleanDrain,
    /// A canary step, or the judged rolling of the rest.
    Leg,
    /// A drain that was not clean, an attempt that failed, or a leg that was bad.
    Trouble,
}

impl Interval {
    fn length(self) -> Duration {
        self.to.saturating_sub(self.from)
    }
}

impl<'a> Timeline<'a> {
    /// What is still under way is drawn up to `now`.
    pub fn new(run: &'a Run, now: WallTime) -> Self {
        let origin = wall(run.started).unwrap_or(now);
        let end = wall(run.ended).unwrap_or(now).since(origin);
        let mut lanes: Vec<_> =
            run.actions.iter().map(|action| Lane::new(action, origin, end)).collect();
        let critical = critical::trace(&mut lanes);
        let last = lanes.iter().filter_map(|lane| lane.time).map(|time| time.to).max();
        let length = end.max(last.unwrap_or_default()).max(NOTICEABLE);
        Self { run, length, critical, lanes }
    }

    /// `db → migrate → web`.
    fn critical_names(&self) -> String {
        let names: Vec<_> =
            self.critical.iter().map(|&lane| label(self.lanes[lane].action)).collect();
        names.join(" → ")
    }

    /// For each lane, whether it is on the critical path.
    fn marks(&self) -> Vec<bool> {
        let mut marks = vec![false; self.lanes.len()];
        self.critical.iter().for_each(|&lane| marks[lane] = true);
        marks
    }

    /// The title above a lane that begins a stage.
    fn heading(&self, index: usize) -> Option<String> {
        let stage = &self.lanes[index].action.stage;
        let before = index.checked_sub(1).map_or("", |before| &self.lanes[before].action.stage);
        (stage != before).then(|| match stage.as_str() {
            "" => "afterwards".into(),
            stage => format!("stage {}", safe(stage)),
        })
    }

    /// What let it start, or else how it went.
    fn note(&self, lane: &Lane) -> String {
        let Action { state, message, .. } = lane.action;
        let after = lane.after.map(|after| format!("after {}", label(self.lanes[after].action)));
        match (state.as_str(), lane.action.waits.first()) {
            ("waiting", Some(wait)) => format!("waiting for {}", safe(&wait.message)),
            ("done", _) if message.is_empty() => after.unwrap_or_default(),
            ("done", _) => safe(message),
            _ => format!("{}{}", safe(state), because(message)),
        }
    }

    /// Round times along the axis: at most `most`, and 0 besides.
    fn ticks(&self, most: u32) -> Vec<Duration> {
        let small = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(Duration::from_millis);
        let large = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];
        let mut steps = small.into_iter().chain(large.map(Duration::from_secs));
        let step = steps.find(|&step| step * most >= self.length).unwrap_or(self.length / most);
        (0..=most).map(|count| step * count).take_while(|&tick| tick <= self.length).collect()
    }

    /// From 0 to 1.
    fn place(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.length).min(1.0)
    }
}

impl<'a> Lane<'a> {
    fn new(action: &'a Action, origin: WallTime, end: Duration) -> Self {
        let at = |time| Some(wall(time)?.since(origin));
        let time = at(action.started)
            .map(|from| Interval { from, to: at(action.ended).unwrap_or(end).max(from) });
        let end = time.map_or(end, |time| time.to);

        let ends = action.waited.iter().skip(1).map(|next| at(next.started)).chain([Some(end)]);
        let waits = action.waited.iter().zip(ends).filter_map(|(wait, to)| {
            let time = Interval { from: at(wait.started)?, to: to? };
            let text = format!("waiting for {}", safe(&wait.message));
            (time.length() >= NOTICEABLE).then_some(Part { time, kind: PartKind::Wait, text })
        });
        let drains = action.drains.iter().filter_map(|report| {
            let from = at(report.started)?;
            let slowest = report.routers.iter().max_by_key(|it| {
                it.drained.or(it.applied).map_or(Duration::MAX, |time| duration(Some(time)))
            });
            let detail = match slowest {
                Some(slowest) if report.reason.is_empty() => {
                    format!(", last at router {}", safe(&slowest.router))
                }
                _ => because(&report.reason),
            };
            Some(Part {
                time: Interval { from, to: from + duration(report.took) },
                kind: if report.outcome == "clean" {
                    PartKind::CleanDrain
                } else {
                    PartKind::Trouble
                },
                text: format!(
                    "drain of {} was {}{detail}",
                    safe(&report.instance),
                    safe(&report.outcome)
                ),
            })
        });
        let failures =
            action.attempts.iter().filter(|attempt| !attempt.succeeded).filter_map(|attempt| {
                Some(Part {
                    time: Interval { from: at(attempt.started)?, to: at(attempt.ended)? },
                    kind: PartKind::Trouble,
                    text: format!(
                        "{} {}",
                        safe(&crate::show::run::subject(attempt)),
                        exit(attempt.ending.as_ref()?)
                    ),
                })
            });
        let legs = action.legs.iter().chain(&action.trial).filter_map(|leg| {
            Some(Part {
                time: Interval { from: at(leg.started)?, to: at(leg.ended).unwrap_or(end) },
                kind: if leg.finding == "bad" { PartKind::Trouble } else { PartKind::Leg },
                text: crate::html::plain(&release::leg(leg)),
            })
        });
        let mut parts: Vec<_> = legs.chain(waits).chain(drains).chain(failures).collect();
        parts.sort_by_key(|part| (part.time.from, part.kind != PartKind::Leg, part.time.to));
        Self { action, time, after: None, parts }
    }
}
