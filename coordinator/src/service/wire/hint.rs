//! The likely cause of a failure whose exit status and output say nothing.

use usher_fleet::record::{Action, Attempt, Finding, StepKind};
use usher_model::agent::Exit;

const QUIT: &str = "it ended by itself with status 0. It may have quit at the end of its input, which \
     is /dev/null (try `tail -f /dev/null | PROGRAM`), or have gone into the background (give it \
     its flag to stay in the foreground)";
const BUFFERED: &str = "it was killed before any output arrived. Many programs buffer their output \
     when it is not a terminal, and lose it when they are killed: for Python set PYTHONUNBUFFERED=1 \
     under `env`, and for others try `stdbuf -oL PROGRAM`";

pub fn of(action: &Action) -> &'static str {
    // The latest failures keep their output. Those that ended after the action did were stopped by usher.
    let mut failed = action.attempts.iter().rev().filter(|it| !it.succeeded && it.ending.is_some());
    let by_itself = |attempt: &&Attempt| action.ended.is_none() || attempt.ended <= action.ended;
    let Some(attempt) = failed.clone().find(by_itself).or_else(|| failed.next()) else { return "" };
    let Some(ending) = &attempt.ending else { return "" };
    // A release that got as far as serving was withdrawn for a reason that the report gives.
    let served =
        action.legs.last().is_some_and(|it| it.finding == Finding::Bad || it.instances > 0);
    match ending.exit {
        _ if action.withdrawn && served && !by_itself(&attempt) => "",
        Exit::Code(0) if action.kind == StepKind::Service && by_itself(&attempt) => QUIT,
        // A shell exits with 128 plus the number of the signal that killed its command.
        Exit::Signal(_) | Exit::TimedOut | Exit::Code(137 | 143) if ending.output.is_empty() => {
            BUFFERED
        }
        _ => "",
    }
}
