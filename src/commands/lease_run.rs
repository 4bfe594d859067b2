//! `usher lease run`.

use std::ffi::OsString;
use std::time::Duration;

use usher_client::lease::{Lease, Lost};
use usher_client::{Client, Link};
use usher_model::agent::Exit;
use usher_model::ids::LeaseName;
use usher_model::text::printable;
use usher_process::{Launch, Process, Signals, exit_code};
use usher_proto::v1;

use crate::error::Error;
use crate::globals::Globals;
use crate::output;

/// How long the exit waits for a leader to take the lease back. Without one, it expires.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// Run a command only while holding a named lease
///
/// Waits for the lease, runs the command once with $USHER_FENCING_TOKEN, releases the lease, and exits
/// with the command's status. If the lease cannot be renewed, the command and its descendants are
/// killed before it can pass on, and the status is 1.
#[derive(clap::Args)]
pub struct Args {
    /// The lease's name
    name: LeaseName,
    /// How long the lease lasts with no renewal
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = usher_plan::duration)]
    ttl: Duration,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let client = globals.client()?;
    announce_wait(&client, &args.name).await?;
    let mut signals = Signals::listen().map_err(Error::failed)?;
    let host = rustix::system::uname();
    let holder = format!("{}:{}", host.nodename().to_string_lossy(), std::process::id());

    let mut lease = tokio::select! {
        lease = Lease::acquire(client, &args.name, &holder, args.ttl) => lease?,
        signal = signals.next_to_end() => return Err(Error::Exit(exit_code(&Exit::Signal(signal)))),
    };
    let result = run_command(&args, &mut lease, &mut signals).await;
    if !matches!(tokio::time::timeout(RELEASE_PATIENCE, lease.release()).await, Ok(Ok(()))) {
        output::note(format_args!("could not release lease {}; it will expire", args.name));
    }
    match result? {
        Exit::Code(0) => Ok(()),
        exit @ (Exit::NotStarted(_) | Exit::Unknown) => {
            output::note(format_args!("error: the command {}", printable(&exit.to_string())));
            Err(Error::Exit(exit_code(&exit)))
        }
        exit => Err(Error::Exit(exit_code(&exit))),
    }
}

/// Says who is in the way. It is also where a wrong address shows: later outages are waited out.
async fn announce_wait(client: &Client, name: &LeaseName) -> Result<(), Error> {
    let list =
        |link: Link| async move { link.leases().list_leases(v1::ListLeasesRequest {}).await };
    let leases = client.call(list).await?.leases;
    if let Some(v1::Lease { holder, .. }) = leases.iter().find(|lease| lease.name == name.as_str())
    {
        output::note(format_args!("waiting for lease {name}, which {} holds", printable(holder)));
    }
    Ok(())
}

/// Returns only when none of the command's processes is left.
async fn run_command(args: &Args, lease: &mut Lease, signals: &mut Signals) -> Result<Exit, Error> {
    // The shim keeps the deadline, so it holds even if this process is frozen.
    let launch = Launch::argv(&args.command)
        .env("USHER_FENCING_TOKEN", lease.token())
        .lease(lease.deadline());
    let process = Process::foreground(&launch).await.map_err(Error::failed)?;
    let forward = async {
        loop {
            process.forward(signals.next().await);
        }
    };
    let lost = tokio::select! {
        biased;
        ending = process.wait() => match ending.exit {
            Exit::LeaseLost => Lost::Expired,
            exit => return Ok(exit),
        },
        lost = lease.keep(|deadline| process.extend_lease(deadline)) => lost,
        never = forward => never,
    };
    process.kill();
    match process.wait().await.exit {
        // It ended by itself first.
        exit @ Exit::Code(_) => Ok(exit),
        _ => {
            Err(Error::Failed(format!("lost lease {}, and killed the command: {lost}", args.name)))
        }
    }
}
