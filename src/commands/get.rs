//! `usher get`.

use std::io::IsTerminal;

use usher_model::ids::PlanName;
use usher_model::text::printable;
use usher_proto::v1::GetPlanRequest;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;
use crate::output::words::safe;

/// Print an installed plan with its variables, ready to apply again
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME")]
    plan: PlanName,
    /// The revision, as `usher runs` lists it [default: the last that succeeded]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    revision: Option<u64>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (plan, revision) = (args.plan.into(), args.revision.unwrap_or(0));
    let request = GetPlanRequest { plan, revision, only_vars: false };
    let response = call!(globals.client()?, get_plan, request)?;
    output::either(globals.json, &response, |response| {
        response.notes.iter().for_each(|note| output::note(format_args!("note: {}", safe(note))));
        match std::io::stdout().is_terminal() {
            true => format!("{}\n", printable(response.yaml.trim_end())),
            false => response.yaml.clone(),
        }
    })
}
