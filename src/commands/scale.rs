//! `usher scale`.

use usher_model::ids::StepId;
use usher_proto::v1::ScaleRequest;

use super::begin::{Begun, Moves, RunFlags, request_id};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;

/// Change the number of a service's replicas, and nothing else
///
/// This makes a new revision and runs no job. The next `usher apply` sets the count to what its file
/// says, so change it there too.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME/SERVICE")]
    service: StepId,
    /// How many. At 0 a pinned service keeps its nodes
    #[arg(value_name = "N")]
    replicas: u32,
    #[command(flatten)]
    moves: Moves,
    #[command(flatten)]
    flags: RunFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let request = ScaleRequest {
        service: args.service.into(),
        replicas: Some(args.replicas),
        moves: args.moves.names(),
        force: args.flags.force,
        request_id: request_id(),
    };
    let client = globals.client()?;
    let response = &call!(client, scale, request)?;
    let begun = Begun { response, plan: &response.plan, run: response.run };
    begun.follow(&args.flags, &client, globals).await
}
