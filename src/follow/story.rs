//! Turns the updates of a run into lines that say what has changed.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use console::style;
use tokio::time::Instant;
use usher_model::time::WallTime;
use usher_proto::v1::{Action, Run, Wait};

use super::Row;
use crate::output::words::{because, duration, safe, span, state, took, wall};
use crate::show::release;
use crate::show::run::{drain, exit, label, subject, tally};

/// Of an action's new waits, so many are told at once.
const WAITS_TOLD: usize = 3;
/// A wait that ends within this is not told.
pub const MOMENT: Duration = Duration::from_millis(500);

/// A wait that is told if it lasts.
struct Untold {
    wait: Wait,
    since: Option<WallTime>,
    due: Instant,
}

/// A run so far. An update that repeats what is known, as the first from a new leader does, adds no
/// line.
#[derive(Default)]
pub struct Story {
    run: Run,
    /// Where each action is in `run`, by phase and step.
    places: HashMap<(String, String), usize>,
    /// The time of the last line. Times never go back.
    told: WallTime,
    /// Of the longest label in the first phase. A later and longer one shifts only its own lines.
    width: usize,
    /// What it has been said to need from a person.
    commands: Vec<[String; 2]>,
    /// By the place of their action.
    untold: BTreeMap<usize, Vec<Untold>>,
    /// A time by the leader's clock, and when it was heard. This machine's clock may differ.
    heard: Option<(WallTime, Instant)>,
}

impl Story {
    pub fn has_begun(&self) -> bool {
        self.run.number != 0
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn into_run(self) -> Run {
        self.run
    }

    /// Given the time, it notes each new wait for [`Self::lasting`].
    pub fn update(&mut self, mut update: Run, now: Option<Instant>) -> Vec<String> {
        let changed = std::mem::replace(&mut update.actions, std::mem::take(&mut self.run.actions));
        self.run = update;

        let mut news = Vec::new();
        for action in changed {
            let actions = &mut self.run.actions;
            let place = *self
                .places
                .entry((action.phase.clone(), action.step.clone()))
                .or_insert_with(|| {
                    actions.push(Action::default());
                    actions.len() - 1
                });
            let label = label(&action);
            if action.phase == actions[0].phase || place == 0 {
                self.width = self.width.max(label.len());
            }
            let mut untold = self.untold.remove(&place).unwrap_or_default();
            if let Some(now) = now.filter(|_| action.state == "active") {
                let since = date(&mut self.heard, &actions[place], &action, now);
                note_waits(&mut untold, &actions[place], &action, since, now + MOMENT);
                self.untold.extend((!untold.is_empty()).then_some((place, untold)));
            }
            let lines = changes(&actions[place], &action);
            news.extend(lines.into_iter().map(|(time, text)| (time, label.clone(), text)));
            actions[place] = action;
        }

        let mut lines = self.lines(news);
        lines.extend(self.new_commands());
        lines
    }

    /// When the next wait will have lasted.
    pub fn due(&self) -> Option<Instant> {
        self.untold.values().flatten().map(|untold| untold.due).min()
    }

    /// A line for each wait that has now lasted more than a moment.
    pub fn lasting(&mut self, now: Instant) -> Vec<String> {
        let mut news = Vec::new();
        for (place, untold) in &mut self.untold {
            let due: Vec<_> = untold.extract_if(.., |it| it.due <= now).collect();
            let more = due.get(WAITS_TOLD);
            let more =
                more.map(|it| (it.since, format!("waiting for {} more", due.len() - WAITS_TOLD)));
            let told = due.iter().take(WAITS_TOLD).map(|it| (it.since, waiting(&it.wait)));
            let action = &self.run.actions[*place];
            news.extend(told.chain(more).map(|(time, text)| (time, label(action), text)));
        }
        self.untold.retain(|_, untold| !untold.is_empty());
        self.lines(news)
    }

    fn lines(&mut self, mut news: Vec<(Option<WallTime>, String, String)>) -> Vec<String> {
        // What has no time of its own, such as a step that never started, comes last.
        news.sort_by_key(|(time, ..)| (time.is_none(), *time));
        let (start, width) = (wall(self.run.started).unwrap_or_default(), self.width);
        let line = |(time, label, text): (Option<WallTime>, String, String)| {
            self.told = self.told.max(time.unwrap_or_default());
            format!("{:>7}  {label:width$}  {text}", style(span(self.told.since(start))).dim())
        };
        news.into_iter().map(line).collect()
    }

    fn new_commands(&mut self) -> Vec<String> {
        let waits = self.run.actions.iter().flat_map(|action| &action.waits);
        let told = std::mem::replace(&mut self.commands, release::commands(&self.run, waits));
        let (plan, number) = (safe(&self.run.plan), self.run.number);
        let line = |[command, what]: &[String; 2]| {
            let lead = style(format!("{plan}: run {number} waits for you:")).yellow().bold();
            format!("{lead} `{command}` {what}, and `usher cancel {plan}` halts the run")
        };
        self.commands.iter().filter(|it| !told.contains(it)).map(line).collect()
    }

    /// The actions under way, then those yet to start, each with what it waits for.
    pub fn present(&self) -> Vec<Row> {
        let with = |state| self.run.actions.iter().filter(move |action| action.state == state);
        let row = |action: &Action| {
            let doing = match telling(action).collect::<Vec<_>>().as_slice() {
                [] => String::new(),
                [wait] => waiting(wait),
                [wait, others @ ..] => format!("{}, and {} more", waiting(wait), others.len()),
            };
            let figures = action.trial.as_ref().and_then(release::figures);
            let figures = figures.map(|it| format!("; {it}")).unwrap_or_default();
            let text = format!("{:width$}  {doing}{figures}", label(action), width = self.width);
            Row { text, since: wall(action.started) }
        };
        with("active").chain(with("waiting")).map(row).collect()
    }
}

/// A full budget is the normal state of a rollout, and is worth telling only if nothing else moves.
fn telling(action: &Action) -> impl Iterator<Item = &Wait> {
    action.waits.iter().filter(|wait| wait.kind != "budget" || action.waits.len() == 1)
}

fn waiting(wait: &Wait) -> String {
    format!("waiting for {}", safe(&wait.message))
}

/// When the action's new waits began. The leader dates only its first wait, and only a change of topic.
fn date(
    heard: &mut Option<(WallTime, Instant)>,
    old: &Action,
    new: &Action,
    now: Instant,
) -> Option<WallTime> {
    let [before, stamp] =
        [old, new].map(|it| wall(it.waited.last().map_or(it.started, |wait| wait.started)));
    let reckoned = heard.map(|(time, at)| after(time, now - at));
    if stamp > reckoned {
        *heard = stamp.map(|stamp| (stamp, now));
    }
    if stamp == before { stamp.max(reckoned) } else { stamp }
}

fn after(time: WallTime, span: Duration) -> WallTime {
    WallTime(time.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
}

fn note_waits(
    untold: &mut Vec<Untold>,
    old: &Action,
    new: &Action,
    since: Option<WallTime>,
    due: Instant,
) {
    untold.retain(|it| telling(new).any(|wait| *wait == it.wait));
    let fresh = telling(new).filter(|wait| !telling(old).any(|it| it == *wait));
    untold.extend(fresh.map(|wait| Untold { wait: wait.clone(), since, due }));
}

fn changes(old: &Action, new: &Action) -> Vec<(Option<WallTime>, String)> {
    let mut lines = Vec::new();
    for leg in new.legs.iter().skip(old.legs.len()) {
        lines.push((wall(leg.ended), release::leg(leg)));
    }
    if new.withdrawn && !old.withdrawn {
        lines.push((wall(new.ended), release::WITHDRAWN.into()));
    }

    for report in new.drains.iter().filter(|report| !old.drains.contains(report)) {
        let ended = wall(report.started).map(|start| after(start, duration(report.took)));
        lines.push((ended, format!("drain of {}", drain(report))));
    }

    for problem in new.stop_problems.iter().skip(old.stop_problems.len()) {
        lines.push((wall(problem.time), safe(&problem.message)));
    }

    for attempt in new.attempts.iter().filter(|attempt| !attempt.succeeded) {
        let known =
            old.attempts.iter().any(|it| it.instance == attempt.instance && it.ending.is_some());
        if let (Some(ending), false) = (&attempt.ending, known) {
            let (instance, node) = (safe(&subject(attempt)), safe(&attempt.node));
            lines.push((wall(attempt.ended), format!("{instance} on {node} {}", exit(ending))));
        }
    }

    if new.state != old.state && !matches!(new.state.as_str(), "waiting" | "active") {
        let took = match (new.state.as_str(), took(new.started, new.ended)) {
            (_, took) if took.is_empty() || new.started == new.ended => String::new(),
            ("done", took) => format!(" in {took}"),
            (_, took) => format!(" after {took}"),
        };
        let text = match new.message.as_str() {
            "unchanged" if took.is_empty() => style("unchanged").dim().to_string(),
            message => format!("{}{took}{}", state(&new.state), because(message)),
        };
        lines.extend(tally(new).map(|tally| (wall(new.ended), tally)));
        lines.push((wall(new.ended), text));
    }
    lines
}

#[cfg(test)]
mod tests {
    use usher_proto::field::timestamp;

    use super::*;

    fn action(step: &str, state: &str, seconds: [Option<u64>; 2], wait: Option<&str>) -> Action {
        let [started, ended] = seconds.map(|time| timestamp(WallTime(time? * 1_000_000)));
        let waits = wait.iter().map(|&wait| Wait {
            kind: "ready".into(),
            message: wait.into(),
            ..Wait::default()
        });
        let (phase, step, state) = ("install".into(), step.into(), state.into());
        Action { phase, step, state, started, ended, waits: waits.collect(), ..Action::default() }
    }

    fn tell(story: &mut Story, actions: &[Action]) -> Vec<String> {
        let run = Run { number: 1, actions: actions.into(), ..Run::default() };
        let plain = |line: String| console::strip_ansi_codes(line.trim()).trim().to_owned();
        let now = Instant::now();
        let lines = [story.update(run, Some(now)), story.lasting(now + MOMENT)];
        lines.concat().into_iter().map(plain).collect()
    }

    #[test]
    fn a_wait_that_ends_within_a_moment_is_not_told() {
        let (mut story, start) = (Story::default(), Instant::now());
        for (wait, now) in
            [("web/1 to be prepared", start), ("web/1 to be ready", start + MOMENT / 2)]
        {
            let actions = vec![action("web", "active", [Some(0), None], Some(wait))];
            assert!(story.update(Run { actions, ..Run::default() }, Some(now)).is_empty());
        }
        assert!(story.lasting(start + MOMENT).is_empty());
        let lines = story.lasting(story.due().unwrap());
        assert!(matches!(&lines[..], [line] if line.ends_with("to be ready")), "{lines:?}");
        assert_eq!(story.due(), None);
    }

    #[test]
    fn a_wait_that_the_leader_did_not_date_has_its_own_time() {
        let (mut story, start) = (Story::default(), Instant::now());
        for (wait, seconds, time) in [("web/1 to be ready", 0, "2.0s"), ("a router", 3, "5.0s")] {
            let now = start + Duration::from_secs(seconds);
            let actions = vec![action("web", "active", [Some(2), None], Some(wait))];
            story.update(Run { actions, ..Run::default() }, Some(now));
            let lines = story.lasting(now + MOMENT);
            assert!(matches!(&lines[..], [line] if line.contains(time)), "{lines:?}");
        }
    }

    #[test]
    fn a_new_leaders_snapshot_tells_only_what_was_missed() {
        let mut story = Story::default();
        let db = action("db", "done", [Some(0), Some(2)], None);
        let web = action("web", "active", [Some(2), None], Some("web/1 to be ready"));
        assert_eq!(
            tell(&mut story, &[web.clone(), db.clone()])[..],
            ["2.0s  db   done in 2.0s", "2.0s  web  waiting for web/1 to be ready"]
        );
        assert!(tell(&mut story, &[db.clone(), web]).is_empty());

        let web = action("web", "done", [Some(2), Some(5)], None);
        assert_eq!(tell(&mut story, &[db, web]), ["5.0s  web  done in 3.0s"]);
    }

    #[test]
    fn an_action_that_an_update_leaves_out_stays_as_it_was() {
        let mut story = Story::default();
        let smoke = action("smoke", "waiting", [None, None], Some("db"));
        tell(&mut story, &[smoke, action("db", "waiting", [None, None], None)]);
        tell(&mut story, &[action("db", "active", [Some(1), None], None)]);
        let rows: Vec<_> = story.present().into_iter().map(|row| row.text).collect();
        assert_eq!(rows, ["db     ", "smoke  waiting for db"]);
    }
}
