//! A plan on its way to the leader, which may have variables to add to it.

use tonic::Code;
use usher_client::Client;
use usher_model::ids::PlanName;
use usher_plan::{File, Vars};
use usher_proto::v1::GetPlanRequest;

use super::apply::Apply;
use crate::error::Error;
use crate::operator::call;
use crate::plan_file::{Loaded, PlanFile, reported};

/// What becomes of the variables that the installed plan was given.
#[derive(Clone, Copy, clap::Args)]
pub struct EarlierVars {
    /// Keep each --var that the installed plan was given, unless it is given again
    #[arg(long, conflicts_with = "reset_vars")]
    reuse_vars: bool,
    /// Let each --var that is not given again go back to the plan's default
    #[arg(long)]
    reset_vars: bool,
}

pub struct Draft {
    pub name: PlanName,
    reset_vars: bool,
    stage: Stage,
}

enum Stage {
    Checked(Box<Loaded>),
    /// It cannot be checked without the installed plan's variables.
    Read(PlanFile, File),
}

impl Draft {
    /// Checks the plan here, where its file's name is known, and prints what is wrong with it.
    pub async fn read(file: PlanFile, earlier: EarlierVars) -> Result<Self, Error> {
        let EarlierVars { reuse_vars, reset_vars } = earlier;
        aside(move || {
            let loaded = match usher_plan::read(&file.path) {
                Ok(read) => {
                    let name = reuse_vars.then(|| usher_plan::name(&read.text, &file.vars()));
                    if let Some(name) = name.flatten() {
                        return Ok(Self { name, reset_vars, stage: Stage::Read(file, read) });
                    }
                    file.check_as(read, &file.vars())
                }
                Err(faults) => Err(faults),
            };
            let loaded = Box::new(reported(loaded)?);
            let name = loaded.checked.plan.name.clone();
            Ok(Self { name, reset_vars, stage: Stage::Checked(loaded) })
        })
        .await
    }

    pub async fn complete(self, client: &Client) -> Result<(Loaded, Apply), Error> {
        let Self { name, reset_vars, stage } = self;
        let loaded = match stage {
            Stage::Checked(loaded) => *loaded,
            Stage::Read(file, read) => {
                let earlier = installed_vars(client, name).await?;
                aside(move || {
                    let vars = usher_plan::reuse_vars(&read.text, &file.vars(), earlier);
                    reported(file.check_as(read, &vars))
                })
                .await?
            }
        };
        aside(move || {
            let mut apply = Apply::new(&loaded);
            apply.request.reset_vars = reset_vars;
            Ok((loaded, apply))
        })
        .await
    }
}

async fn installed_vars(client: &Client, plan: PlanName) -> Result<Vars, Error> {
    let request = GetPlanRequest { plan: plan.into(), revision: 0, only_vars: true };
    match call!(client, get_plan, request) {
        Err(error) if error.code() == Code::NotFound => Ok(Vars::new()),
        response => Ok(response?.vars),
    }
}

/// On another thread, so that Ctrl-C ends a wait for standard input or for a chart.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}
