//! `usher restart`.

use usher_model::ids::{StepId, UnitId};
use usher_proto::v1::{RestartInstanceRequest, RestartRequest};

use super::begin::{Begun, RunFlags, request_id};
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;

/// Replace each instance of a service, without dropping a request
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME/SERVICE")]
    service: StepId,
    /// Only this instance, by its id or the number that ends it
    #[arg(long, value_name = "ID")]
    instance: Option<String>,
    #[command(flatten)]
    flags: RunFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    if let Some(id) = &args.instance {
        let instance = instance(&args.service, id)?.to_string();
        let request =
            RestartInstanceRequest { instance, force: args.flags.force, request_id: request_id() };
        let client = globals.client()?;
        let response = &call!(client, restart_instance, request)?;
        let begun = Begun { response, plan: &response.plan, run: response.run };
        return begun.follow(&args.flags, &client, globals).await;
    }
    let request = RestartRequest {
        service: args.service.into(),
        force: args.flags.force,
        request_id: request_id(),
    };
    let client = globals.client()?;
    let response = &call!(client, restart, request)?;
    let begun = Begun { response, plan: &response.plan, run: response.run };
    begun.follow(&args.flags, &client, globals).await
}

fn instance(service: &StepId, id: &str) -> Result<UnitId, Error> {
    let numbered = id.parse().ok().map(|serial| UnitId { step: service.clone(), serial });
    numbered.or(id.parse().ok()).filter(|unit| unit.step == *service).ok_or_else(|| {
        Error::input(format!(
            "--instance {id:?} is no instance of {service}; `usher status {}` lists them",
            service.plan
        ))
    })
}
