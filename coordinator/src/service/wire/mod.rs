//! The fleet's views as the API's messages.

mod hint;
pub(super) mod overview;
mod release;
mod run;
mod status;

use usher_fleet::Wait;
use usher_model::agent::Ending;
use usher_proto::v1;

pub(super) use self::run::{event, listed_run, run, run_summary};
pub(super) use self::status::{bare_step, instance, lease, node, plan, router};
use crate::access::Caller;

/// Whether a message may carry what commands wrote, which can be anything, `env` values included.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Shown,
    Hidden,
}

impl From<&Caller> for Output {
    fn from(caller: &Caller) -> Self {
        if caller.sees_output() { Self::Shown } else { Self::Hidden }
    }
}

/// The only way in which a command's output gets into a message.
fn ending(ending: &Ending, output: Output) -> v1::Ending {
    let output = match output {
        Output::Shown => ending.output.clone(),
        Output::Hidden => String::new(),
    };
    Ending { exit: ending.exit.clone(), output }.into()
}

fn waits(waits: &[Wait]) -> Vec<v1::Wait> {
    let wait = |it: &Wait| v1::Wait {
        kind: it.kind().into(),
        message: it.to_string(),
        command: it.command().unwrap_or_default(),
    };
    waits.iter().map(wait).collect()
}

fn names(names: impl IntoIterator<Item: ToString>) -> Vec<String> {
    names.into_iter().map(|name| name.to_string()).collect()
}

pub(super) fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
