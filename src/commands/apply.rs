//! `usher apply`.

use usher_model::spec::Plan;
use usher_proto::v1::ApplyRequest;

use super::begin::{Begun, Moves, RunFlags, Skip, request_id};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::plan_file::PlanFile;

/// Install or upgrade a plan
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: PlanFile,
    #[command(flatten)]
    skip: Skip,
    #[command(flatten)]
    moves: Moves,
    #[command(flatten)]
    flags: RunFlags,
}

/// Checks the plan here, where its file's name is known, and prints what is wrong with it.
pub async fn request(file: PlanFile) -> Result<(Plan, ApplyRequest), Error> {
    let vars = file.vars();
    // On another thread, so that Ctrl-C ends a wait for standard input.
    let load = move || {
        let loaded = file.load()?;
        Ok::<_, Error>((file.digests(&loaded.checked.plan)?, loaded))
    };
    let (manifest_digests, loaded) =
        tokio::task::spawn_blocking(load).await.map_err(Error::failed)??;
    let request = ApplyRequest {
        yaml: loaded.text,
        vars,
        manifest_digests,
        request_id: request_id(),
        ..Default::default()
    };
    Ok((loaded.checked.plan, request))
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (plan, request) = request(args.file).await?;
    let (skip, moves) = (args.skip.names(), args.moves.names());
    let request = ApplyRequest { skip, moves, force: args.flags.force, ..request };
    let client = globals.client()?;
    let response = &call!(client, apply, request)?;
    let begun = Begun { response, plan: plan.name.as_str(), run: response.run };
    begun.follow(&args.flags, &client, globals).await
}
