//! `usher reload`.

use usher_model::ids::StepId;
use usher_proto::v1::ReloadRequest;

use super::begin::{Begun, RunFlags, request_id};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;

/// Have each instance of a service write its files afresh and reload, one at a time
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME/SERVICE")]
    service: StepId,
    /// Return once the run has begun; `usher wait` follows it
    #[arg(long, short)]
    detach: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let request = ReloadRequest { service: args.service.into(), request_id: request_id() };
    let client = globals.client()?;
    let response = &call!(client, reload, request)?;
    let begun = Begun { response, plan: &response.plan, run: response.run };
    begun.follow(&RunFlags { detach: args.detach, force: false }, &client, globals).await
}
