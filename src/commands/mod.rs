//! One module a command, each with its `Args` and a `run`.

mod agent;
mod apply;
mod backup;
mod begin;
mod cancel;
mod completions;
mod coordinator;
mod describe;
mod draft;
mod endpoints;
mod events;
mod exec;
mod get;
mod kubernetes;
mod leader;
mod lease;
mod lease_run;
mod logs;
mod manual;
mod node;
mod object_diff;
mod pause;
mod plan;
mod plan_diff;
mod promote;
#[cfg(test)]
mod reference;
mod reload;
mod remove;
mod restart;
mod restore;
mod resume;
mod rollback;
mod router;
mod router_run;
mod run;
mod runs;
mod scale;
mod status;
mod timeline;
mod tls;
mod ui;
mod up;
mod wait;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::interruptible;

// A variant's help is the doc comment of its `Args`.
#[derive(clap::Subcommand)]
pub enum Command {
    // Roles.
    Up(up::Args),
    Coordinator(coordinator::Args),
    Agent(agent::Args),
    Exec(exec::Args),
    #[command(hide = true)]
    Kubernetes(kubernetes::Args),

    // Plans and runs.
    Plan(plan::Args),
    #[command(flatten)]
    Operate(Operate),

    Ui(ui::Args),

    // Administration.
    Router(router::Args),
    Lease(lease::Args),
    Tls(tls::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Man(manual::Args),
}

/// The commands that only talk to the leader, and so may end at once on Ctrl-C.
#[derive(clap::Subcommand)]
pub enum Operate {
    Apply(apply::Args),
    Scale(scale::Args),
    Restart(restart::Args),
    Reload(reload::Args),
    Rollback(rollback::Args),
    Remove(remove::Args),
    Wait(wait::Args),
    Promote(promote::Args),
    Pause(pause::Args),
    Resume(resume::Args),
    Cancel(cancel::Args),
    Run(run::Args),
    Status(status::Args),
    Describe(describe::Args),
    Get(get::Args),
    Runs(runs::Args),
    Events(events::Args),
    Logs(logs::Args),
    Timeline(timeline::Args),
    Endpoints(endpoints::Args),
    Leader(leader::Args),
    Node(node::Args),
}

impl Command {
    pub async fn run(self, globals: &Globals) -> Result<(), Error> {
        match self {
            Self::Up(args) => up::run(args, globals).await,
            Self::Coordinator(args) => coordinator::run(args, globals).await,
            Self::Operate(command) => interruptible(command.run(globals)).await,
            Self::Plan(args) => plan::run(args, globals).await,
            Self::Ui(args) => ui::run(args, globals).await,
            Self::Router(args) => router::run(args, globals).await,
            Self::Agent(args) => agent::run(args, globals).await,
            Self::Exec(args) => exec::run(args, globals).await,
            Self::Lease(args) => lease::run(args, globals).await,
            Self::Tls(args) => tls::run(args, globals).await,
            Self::Kubernetes(args) => kubernetes::run(args).await,
            Self::Backup(args) => backup::run(args, globals).await,
            Self::Restore(args) => restore::run(args, globals).await,
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => manual::run(&args),
        }
    }

    /// Whether it has a coordinator, and so work for more than one thread. A proxy starts its own.
    pub fn is_parallel(&self) -> bool {
        matches!(self, Self::Coordinator(_) | Self::Up(_))
    }

    /// Whether it executes the binary again on SIGHUP, and so reads its signals from a descriptor.
    pub fn reloads(&self) -> bool {
        matches!(self, Self::Agent(_)) || matches!(self, Self::Router(args) if args.runs_one())
    }
}

impl Operate {
    async fn run(self, globals: &Globals) -> Result<(), Error> {
        match self {
            Self::Apply(args) => apply::run(args, globals).await,
            Self::Scale(args) => scale::run(args, globals).await,
            Self::Reload(args) => reload::run(args, globals).await,
            Self::Restart(args) => restart::run(args, globals).await,
            Self::Rollback(args) => rollback::run(args, globals).await,
            Self::Remove(args) => remove::run(args, globals).await,
            Self::Wait(args) => wait::run(args, globals).await,
            Self::Promote(args) => promote::run(args, globals).await,
            Self::Pause(args) => pause::run(args, globals).await,
            Self::Resume(args) => resume::run(args, globals).await,
            Self::Cancel(args) => cancel::run(args, globals).await,
            Self::Run(args) => run::run(args, globals).await,
            Self::Status(args) => status::run(args, globals).await,
            Self::Describe(args) => describe::run(args, globals).await,
            Self::Get(args) => get::run(args, globals).await,
            Self::Runs(args) => runs::run(args, globals).await,
            Self::Events(args) => events::run(args, globals).await,
            Self::Timeline(args) => timeline::run(args, globals).await,
            Self::Logs(args) => logs::run(args, globals).await,
            Self::Endpoints(args) => endpoints::run(args, globals).await,
            Self::Node(args) => node::run(args, globals).await,
            Self::Leader(_) => leader::run(globals).await,
        }
    }
}
