//! `usher runs`.

use usher_model::ids::PlanName;
use usher_proto::v1::ListRunsRequest;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::{output, show};

/// List a plan's runs, oldest first, with their versions and the names of their variables
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME")]
    plan: PlanName,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let response = call!(globals.client()?, list_runs, ListRunsRequest { plan: args.plan.into() })?;
    output::either(globals.json, &response, |response| show::run::list(&response.runs))
}
