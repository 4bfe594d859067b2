//! `usher describe`.

use usher_model::ids::{BadName, PlanName, StepId, StepName};
use usher_proto::field::or_empty;
use usher_proto::v1::{DescribeRequest, DescribeResponse};

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::show::run;
use crate::{output, show};

/// Show a plan or step with its last run, and the evidence of its last failure and of hangs
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[/STEP]", value_parser = subject)]
    subject: (PlanName, Option<StepName>),

    /// This run, as `usher runs` lists it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    run: Option<u64>,
}

pub fn subject(text: &str) -> Result<(PlanName, Option<StepName>), BadName> {
    if !text.contains('/') {
        return Ok((text.parse()?, None));
    }
    let StepId { plan, step } = text.parse()?;
    Ok((plan, Some(step)))
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let (plan, step) = args.subject;
    let request = DescribeRequest {
        plan: plan.to_string(),
        step: or_empty(step),
        run: args.run.unwrap_or(0),
    };
    let response = call!(globals.client()?, describe, request)?;
    output::either(globals.json, &response, |DescribeResponse { status, run, last_failure }| {
        let present = match status {
            Some(status) => show::status::describe(status),
            None => format!("{plan} has been removed.\n"),
        };
        show::paragraphs(
            [present].into_iter().chain(run.iter().chain(last_failure).map(run::describe)),
        )
    })
}
