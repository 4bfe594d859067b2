//! `usher router`.

use usher_model::ids::RouterId;
use usher_proto::v1::{ForgetRouterRequest, ListRoutersRequest};

use super::router_run;
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::{output, show};

/// Routers: what keeps a load balancer in step with a service
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(Box<router_run::Args>),
    /// List the routers that drains wait for
    List,
    /// Declare a router gone for good, so that no drain waits for it
    Forget {
        id: RouterId,
    },
}

impl Args {
    pub fn runs_one(&self) -> bool {
        matches!(self.command, Command::Run(_))
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    match args.command {
        Command::Run(args) => router_run::run(*args, globals).await,
        Command::List => {
            let response = call!(globals.client()?, list_routers, ListRoutersRequest {})?;
            output::either(globals.json, &response, |response| {
                show::peers::routers(&response.routers)
            })
        }
        Command::Forget { id } => {
            let request = ForgetRouterRequest { id: id.to_string() };
            let response = call!(globals.client()?, forget_router, request)?;
            output::either(globals.json, &response, |_| format!("router {id} is forgotten\n"))
        }
    }
}
