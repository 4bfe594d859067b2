//! `usher apply`.

use std::sync::Arc;

use tonic::Code;
use usher_client::{Client, blob};
use usher_proto::v1::{ApplyRequest, ApplyResponse, InferredLink};

use super::begin::{Begun, Moves, RunFlags, Skip, request_id};
use super::draft::{Draft, EarlierVars};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;
use crate::output::words::safe;
use crate::plan_file::{Loaded, PlanFile};

/// Install or upgrade a plan
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: PlanFile,
    #[command(flatten)]
    earlier: EarlierVars,
    #[command(flatten)]
    skip: Skip,
    #[command(flatten)]
    moves: Moves,
    #[command(flatten)]
    flags: RunFlags,
}

/// How often blobs are uploaded for one apply. A new leader deletes those that no apply has named yet.
const UPLOADS: usize = 3;

/// A request, with the blobs that it names.
pub struct Apply {
    pub request: ApplyRequest,
    blobs: Vec<Arc<[u8]>>,
}

impl Apply {
    pub fn new(Loaded { checked, release }: &Loaded) -> Self {
        let inferred = release.links.iter().map(|link| InferredLink {
            step: link.step.to_string(),
            on: link.on.to_string(),
            needs: link.needs,
        });
        let mut request = ApplyRequest {
            yaml: checked.source.text.clone(),
            vars: checked.source.vars.clone(),
            inferred: inferred.collect(),
            files: checked
                .contents
                .read
                .iter()
                .map(|(path, it)| (path.clone(), it.to_vec()))
                .collect(),
            request_id: request_id(),
            ..Default::default()
        };
        let mut blobs = Vec::new();
        for (step, bundle) in &release.bundles {
            let bytes = bundle.encode();
            request.manifest_digests.insert(step.to_string(), bundle.digest());
            request.manifest_blobs.insert(step.to_string(), blob::Digest::of(&bytes).to_string());
            blobs.push(bytes.into());
        }
        Self { request, blobs }
    }

    /// Uploads the blobs only if the leader lacks one.
    pub async fn send(&self, client: &Client) -> Result<ApplyResponse, usher_client::Error> {
        for _ in 0..UPLOADS {
            match call!(client, apply, self.request) {
                Err(error) if error.code() == Code::NotFound => {}
                answer => return answer,
            }
            for bytes in &self.blobs {
                blob::put(client, bytes.clone()).await?;
            }
        }
        call!(client, apply, self.request)
    }
}

/// Says which counts an apply changes. With `--json` that is in the response.
pub fn tell_notes(response: &ApplyResponse, globals: &Globals) {
    for note in response.notes.iter().filter(|_| !globals.json) {
        output::note(format_args!("note: {}", safe(note)));
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let draft = Draft::read(args.file, args.earlier).await?;
    let client = globals.client()?;
    let (loaded, mut apply) = draft.complete(&client).await?;
    let plan = loaded.checked.plan;
    let (skip, moves) = (args.skip.names(), args.moves.names());
    apply.request = ApplyRequest { skip, moves, force: args.flags.force, ..apply.request };
    let response = &apply.send(&client).await?;
    tell_notes(response, globals);
    let begun = Begun { response, plan: plan.name.as_str(), run: response.run };
    begun.follow(&args.flags, &client, globals).await
}
