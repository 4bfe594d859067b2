//! `usher pause`.

use usher_model::ids::PlanName;
use usher_proto::v1::PauseRequest;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;

/// Hold the run under way until `usher resume`
///
/// No further step starts, and no old instance begins to drain. Jobs and drains that have begun go
/// on, and so does the judge. After `rollout.hold` the run fails, and its releases are withdrawn.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME")]
    plan: PlanName,
}

pub async fn run(Args { plan }: Args, globals: &Globals) -> Result<(), Error> {
    let response = call!(globals.client()?, pause, PauseRequest { plan: plan.to_string() })?;
    output::either(globals.json, &response, |response| match response.run {
        0 => format!("{plan}: its run is paused already; `usher resume {plan}` continues it\n"),
        run => format!("{plan}: run {run} is paused; `usher resume {plan}` continues it\n"),
    })
}
