//! `usher resume`.

use usher_client::Link;
use usher_model::ids::PlanName;
use usher_proto::v1::ResumeRequest;

use super::begin::{Begun, Onward};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::once;

/// Let a paused run go on, and follow it until it ends or waits for you again
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME")]
    plan: PlanName,

    #[command(flatten)]
    onward: Onward,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (client, plan) = (globals.client()?, args.plan.as_str());
    let request = ResumeRequest { plan: plan.into() };
    // A repeat would be refused, which would say that nothing was changed.
    let response = once(&client, async |link: Link| link.operator().resume(request).await).await?;
    let begun = Begun { response: &response, plan, run: response.run };
    args.onward.follow(begun, &client, globals).await
}
