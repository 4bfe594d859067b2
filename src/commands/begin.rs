//! What the commands that begin or end a run share.

use serde::Serialize;
use usher_client::Client;
use usher_model::ids::StepName;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::interruptible;
use crate::{follow, output};

#[derive(clap::Args)]
pub struct RunFlags {
    /// Return once the run has begun; `usher wait` follows it
    #[arg(long, short)]
    pub detach: bool,

    /// Stop instances even where a router is silent. Overrides nothing else
    #[arg(long)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct Skip {
    /// Count this job as done
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    skip: Vec<StepName>,
}

impl Skip {
    pub fn names(&self) -> Vec<String> {
        self.skip.iter().map(StepName::to_string).collect()
    }
}

#[derive(clap::Args)]
pub struct Moves {
    /// Let this pinned service go to other nodes. Its data stays behind
    #[arg(long = "move", value_name = "SERVICE", value_delimiter = ',')]
    moves: Vec<StepName>,
}

impl Moves {
    pub fn names(&self) -> Vec<String> {
        self.moves.iter().map(StepName::to_string).collect()
    }
}

/// Makes a request safe to repeat when the leader changes before it has answered.
pub fn request_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The leader's answer to a request for a run.
pub struct Begun<'a, M> {
    pub response: &'a M,
    pub plan: &'a str,
    /// 0 if there was nothing to do.
    pub run: u64,
}

impl<M: Serialize> Begun<'_, M> {
    /// Reports the answer, and follows the run unless told to detach.
    pub async fn follow(
        self,
        flags: &RunFlags,
        client: &Client,
        globals: &Globals,
    ) -> Result<(), Error> {
        let Self { response, plan, run } = self;
        if run == 0 || flags.detach {
            return output::either(globals.json, response, |_| match run {
                0 => format!("{plan}: unchanged; nothing to do\n"),
                _ => format!("{plan}: run {run} has begun; follow it with `usher wait {plan}`\n"),
            });
        }
        follow::Board::new(globals).message(response);
        detachable(plan, follow::run(client, globals, plan, run)).await
    }
}

/// What `promote` and `resume` do with the run that they have let go on.
#[derive(clap::Args)]
pub struct Onward {
    /// Do not follow the run
    #[arg(long, short)]
    detach: bool,
}

impl Onward {
    pub async fn follow<M: Serialize>(
        &self,
        Begun { response, plan, run }: Begun<'_, M>,
        client: &Client,
        globals: &Globals,
    ) -> Result<(), Error> {
        if self.detach {
            return output::either(globals.json, response, |_| {
                format!("{plan}: run {run} goes on; follow it with `usher wait {plan}`\n")
            });
        }
        follow::Board::new(globals).message(response);
        detachable(plan, follow::stretch(client, globals, plan, run)).await
    }
}

/// Ctrl-C ends the following, and not the run.
pub async fn detachable<T>(
    plan: &str,
    following: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    interruptible(following).await.inspect_err(|error| {
        if matches!(error, Error::Interrupted) {
            output::note(format_args!(
                "\nDetached. The run goes on: follow it with `usher wait {plan}`, or end it with \
                 `usher cancel {plan}`."
            ));
        }
    })
}
