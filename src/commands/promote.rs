//! `usher promote`.

use usher_client::Link;
use usher_model::ids::{PlanName, StepName};
use usher_proto::field::or_empty;
use usher_proto::v1::PromoteRequest;

use super::begin::{Begun, Onward};
use super::describe::subject;
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::once;

/// End a canary step, and follow the run until it ends or waits for you again
///
/// A step that is still being watched skips the rest of its `wait` and `min_requests`, but not its
/// `check`. With no SERVICE it means the canaries at a step with `promote: manual`, or else all.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[/SERVICE]", value_parser = subject)]
    subject: (PlanName, Option<StepName>),

    /// Skip all that is left of the canary, its checks too. The judge still looks on
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    onward: Onward,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (client, (plan, service)) = (globals.client()?, args.subject);
    let request =
        PromoteRequest { plan: plan.to_string(), service: or_empty(service), full: args.full };
    let response = once(&client, async |link: Link| link.operator().promote(request).await).await?;
    let begun = Begun { response: &response, plan: plan.as_str(), run: response.run };
    args.onward.follow(begun, &client, globals).await
}
