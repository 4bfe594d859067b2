//! `usher rollback`.

use usher_model::ids::PlanName;
use usher_proto::v1::RollbackRequest;

use super::begin::{Begun, Moves, RunFlags, Skip, request_id};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;

/// Install an earlier revision of a plan as a new one
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME")]
    plan: PlanName,
    /// The revision, as `usher runs` lists it [default: the last that succeeded before this one]
    #[arg(long, value_name = "REV", value_parser = clap::value_parser!(u64).range(1..))]
    to: Option<u64>,
    #[command(flatten)]
    skip: Skip,
    #[command(flatten)]
    moves: Moves,
    #[command(flatten)]
    flags: RunFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let request = RollbackRequest {
        plan: args.plan.into(),
        to_revision: args.to.unwrap_or(0),
        skip: args.skip.names(),
        moves: args.moves.names(),
        force: args.flags.force,
        request_id: request_id(),
    };
    let client = globals.client()?;
    let response = &call!(client, rollback, request)?;
    let begun = Begun { response, plan: &response.plan, run: response.run };
    begun.follow(&args.flags, &client, globals).await
}
