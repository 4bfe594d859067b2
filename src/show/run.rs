//! Runs, and the evidence of their failures.

use console::style;
use usher_model::agent::Exit;
use usher_model::text::printable;
use usher_proto::v1::{Action, Attempt, DrainReport, Ending, Run};

use super::{indent, paragraphs, release, section};
use crate::output::Table;
use crate::output::words::{age, because, count, date, duration, safe, span, state, took, wall};

/// How much of the evidence to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The attempt that failed each action, and the end of its output.
    Brief,
    Full,
}

const BRIEF_LINES: usize = 20;
const WORDS_IN_A_CELL: usize = 4;

/// `upgrade to revision 4`.
pub fn purpose(run: &Run) -> String {
    match run.kind.as_str() {
        "install" => format!("install of revision {}", run.revision),
        "upgrade" => format!("upgrade to revision {}", run.revision),
        "rollback" => format!("rollback to revision {}", run.to_revision),
        "restart" if !run.instance.is_empty() => format!("restart of {}", safe(&run.instance)),
        "restart" => format!("restart of {}", safe(&run.step)),
        "reload" => format!("reload of {}", safe(&run.step)),
        "scale" => format!("scaling of {}", safe(&run.step)),
        "remove" => "removal".into(),
        other => safe(other),
    }
}

/// `succeeded in 4.1s`.
pub fn verdict(run: &Run) -> String {
    let (word, took) = (state(&run.state), took(run.started, run.ended));
    match run.state.as_str() {
        "running" => format!("has been {word} for {took}"),
        "succeeded" => format!("{word} in {took}"),
        "cancelled" => format!("was {word} after {took}"),
        _ => format!("{word} after {took}"),
    }
}

pub fn summary(run: &Run) -> String {
    let mut text = format!("Run {} ({}) {}", run.number, purpose(run), verdict(run));
    if run.ended.is_some() {
        text += &format!(", {} ago", age(run.ended));
    }
    if !run.actor.is_empty() {
        text += &format!("; asked for by {}", safe(&run.actor));
    }
    text.push('\n');
    if let Some(failure) = &run.failure {
        text += &indent(&safe(&failure.message));
    }
    if !run.paused_by.is_empty() {
        text += &format!("  It is paused, by {}.\n", safe(&run.paused_by));
    }
    if run.rolled_back_by != 0 {
        text += &format!("  Run {} is its rollback.\n", run.rolled_back_by);
    }
    text
}

pub fn list(runs: &[Run]) -> String {
    let row = |run: &Run| {
        let kind = match run.kind.as_str() {
            "restart" | "reload" | "rollback" | "scale" => purpose(run),
            kind => safe(kind),
        };
        let versions = run.versions.iter().map(|(step, version)| format!("{step}={version}"));
        [
            run.number.to_string(),
            kind,
            count(run.revision),
            few(versions.collect()),
            few(run.vars.clone()),
            state(&run.state),
            date(run.started),
            took(run.started, run.ended),
            safe(&run.actor),
            run.failure.as_ref().map(|failure| safe(&failure.message)).unwrap_or_default(),
        ]
    };
    let header = [
        "RUN", "KIND", "REVISION", "VERSIONS", "VARS", "STATE", "STARTED", "TOOK", "BY", "FAILURE",
    ];
    Table::new(header, runs.iter().map(row)).render()
}

/// As many as suit a cell.
fn few(mut words: Vec<String>) -> String {
    let more = words.split_off(words.len().min(WORDS_IN_A_CELL)).len();
    words.extend((more > 0).then(|| format!("+{more}")));
    safe(&words.join(","))
}

/// All that is on record about a run.
pub fn describe(run: &Run) -> String {
    let mut title = summary(run);
    if !run.trace_id.is_empty() {
        title += &format!("  Trace {}\n", safe(&run.trace_id));
    }
    let row = |action: &Action| {
        let waits = action.waits.first().map(|wait| format!("waiting for {}", wait.message));
        let note = safe(&waits.unwrap_or_else(|| action.message.clone()));
        [label(action), state(&action.state), took(action.started, action.ended), note]
    };
    let actions = Table::new(["STEP", "STATE", "TOOK", "NOTE"], run.actions.iter().map(row));
    let drains = run.actions.iter().flat_map(|action| &action.drains);
    let tallies =
        run.actions.iter().filter_map(|it| Some(format!("{}: {}", label(it), tally(it)?)));
    let drains: String = drains.map(drain).chain(tallies).map(|line| line + "\n").collect();
    let legs = run.actions.iter().flat_map(|it| release::history(it).map(|line| [label(it), line]));
    paragraphs([
        title,
        indent(&actions.render()),
        indent(&section("Releases", &Table::bare(legs).render())),
        indent(&section("Drains", &drains)),
        indent(&evidence(run, Detail::Full)),
    ])
}

/// The step's name, and what is done to it unless that is installing it.
pub fn label(action: &Action) -> String {
    let step = safe(&action.step);
    match action.phase.as_str() {
        "install" => step,
        "failure_jobs" => format!("{step} (on failure)"),
        phase => format!("{step} ({})", safe(phase)),
    }
}

/// `shop/web/3: clean in 52ms`.
pub fn drain(report: &DrainReport) -> String {
    let DrainReport { instance, outcome, reason, .. } = report;
    let took = span(duration(report.took));
    format!("{}: {} in {took}{}", safe(instance), state(outcome), because(reason))
}

/// `60 drains in all: 58 clean, 2 forced`, for an action with more drains than it keeps reports of.
pub fn tally(action: &Action) -> Option<String> {
    let total: usize = action.drain_outcomes.values().map(|count| *count as usize).sum();
    let counts = action.drain_outcomes.iter().map(|(it, count)| format!("{count} {}", state(it)));
    (total > action.drains.len())
        .then(|| format!("{total} drains in all: {}", counts.collect::<Vec<_>>().join(", ")))
}

/// Each failed action with its exit status, last output and diagnosis; the first failure first.
pub fn evidence(run: &Run, detail: Detail) -> String {
    let blamed = |action: &Action| {
        run.failure.as_ref().is_some_and(|it| it.phase == action.phase && it.step == action.step)
    };
    let (diagnoses, others): (Vec<_>, Vec<_>) =
        run.actions.iter().partition(|action| action.phase == "diagnose");
    let mut failed: Vec<_> =
        others.into_iter().filter(|action| action.state == "failed" || blamed(action)).collect();
    failed.sort_by_key(|action| !blamed(action));

    let failures = failed.into_iter().map(|action| {
        let title = format!("{} {} {}", safe(&action.kind), label(action), state(&action.state));
        let failed = match detail {
            Detail::Brief => Vec::from_iter(culprit(action)),
            Detail::Full => action.attempts.iter().filter(|attempt| !attempt.succeeded).collect(),
        };
        let hint = match action.hint.as_str() {
            "" => String::new(),
            hint => format!("  hint: {}\n", safe(hint)),
        };
        let checks = indent(&release::failed_checks(action, detail));
        format!("{title}{}\n{checks}{}{hint}", because(&action.message), attempts(failed, detail))
    });
    // A diagnosis is only worth its output, so that is never shortened.
    let diagnoses = diagnoses.into_iter().filter(|action| action.ended.is_some()).map(|action| {
        let trouble = if action.state == "done" { "" } else { action.message.as_str() };
        let attempts = attempts(action.attempts.iter().collect(), Detail::Full);
        format!("diagnosis of {}{}\n{attempts}", safe(&action.step), because(trouble))
    });
    paragraphs(failures.chain(diagnoses))
}

/// The attempt that failed the action. Those that ended after it did were stopped by usher, and of a
/// withdrawn release's instances the first has had the most requests.
fn culprit(action: &Action) -> Option<&Attempt> {
    let mut failed = action.attempts.iter().filter(|it| !it.succeeded && it.ending.is_some());
    let in_time = |it: &&Attempt| it.ended.is_some() && wall(it.ended) <= wall(action.ended);
    let last = failed.clone().filter(in_time).max_by_key(|it| wall(it.ended));
    last.or_else(|| if action.withdrawn { failed.next() } else { failed.next_back() })
}

fn attempts(attempts: Vec<&Attempt>, detail: Detail) -> String {
    let shown = attempts.into_iter().filter_map(|attempt| {
        Some(ending(&subject(attempt), &attempt.node, attempt.ending.as_ref()?, detail))
    });
    indent(&shown.collect::<String>())
}

/// What ended in an attempt.
pub fn subject(attempt: &Attempt) -> String {
    let whose = if attempt.of_reload { "a reload command of " } else { "" };
    format!("{whose}{}", attempt.instance)
}

/// `exited with status 3`.
pub fn exit(ending: &Ending) -> String {
    match ending.exit.clone().map(Exit::try_from) {
        Some(Ok(exit)) => safe(&exit.to_string()),
        _ => "ended".into(),
    }
}

/// How a process ended, and what it last wrote.
pub fn ending(instance: &str, node: &str, ending: &Ending, detail: Detail) -> String {
    let output = quote(&ending.output, detail);
    format!("{} on {} {}\n{output}", safe(instance), safe(node), exit(ending))
}

/// What a command wrote, with a mark before each line.
pub fn quote(output: &str, detail: Detail) -> String {
    let lines: Vec<_> = output.trim_end().lines().collect();
    let skipped = if detail == Detail::Brief { lines.len().saturating_sub(BRIEF_LINES) } else { 0 };
    let marked = |line: &&str| format!("{} {}\n", style("|").dim(), printable(line));
    lines[skipped..].iter().map(marked).collect()
}
