//! `usher up`.

mod comeback;
mod place;
mod session;

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_agent::{Agent, Controls};
use usher_client::{Address, Client};
use usher_coordinator::Coordinator;
use usher_model::spec::Labels;
use usher_store::Location;

use self::place::Place;
use self::session::Session;
use super::begin::Skip;
use super::draft::{Draft, EarlierVars};
use crate::error::Error;
use crate::globals::Globals;
use crate::observe::MetricsFlags;
use crate::output;
use crate::plan_file::PlanFile;
use crate::signals::Stops;

const NODE: &str = "local";
/// After a signal, an operator's part that has not stirred for this long is blocked.
const STUCK: Duration = Duration::from_secs(3);

/// Run a plan on this machine, in the foreground
///
/// A coordinator, an agent and `usher apply` in one process, working in the plan's folder. Other
/// commands reach it through the data directory. Ctrl-C drains and stops everything in reverse order
/// and keeps resources; a second Ctrl-C stops it all at once. The next `usher up` brings it back.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: PlanFile,

    #[command(flatten)]
    earlier: EarlierVars,

    #[command(flatten)]
    skip: Skip,

    /// A label of the one node, for the plan's `nodes` selectors; repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = super::agent::parse_label)]
    labels: Vec<(String, String)>,

    /// If the run fails, leave what serves running and wait, instead of stopping it all
    #[arg(long)]
    stay: bool,

    #[command(flatten)]
    metrics: MetricsFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let _metrics = args.metrics.serve(globals).await?;
    let path = args.file.path.clone();
    let draft = Draft::read(args.file, args.earlier).await?;
    let (plan, skip) = (draft.name.clone(), args.skip.names());
    let mut stops = Stops::listen()?;
    // Under nohup, which takes the output off the terminal, a hang-up must stay ignored.
    if std::io::stdout().is_terminal() {
        stops = stops.and(SignalKind::hangup())?;
    }

    let data_dir = globals.data_dir();
    let place = Place::of(&path, &plan, &data_dir)?;
    let store = Location::Embedded(place.state.clone());
    let coordinator = Coordinator::open(usher_coordinator::Config::local(data_dir.clone(), store));
    let coordinator = coordinator.await?;
    let connection = usher_client::Config {
        coordinators: vec![Address::in_data_dir(&data_dir)],
        ..Default::default()
    };
    let agent = Agent::open(usher_agent::Config {
        node: NODE.parse().map_err(Error::failed)?,
        labels: Labels::from_iter(args.labels),
        address: Some(Ipv4Addr::LOCALHOST.into()),
        data_dir: place.state,
        outer_dir: Some(data_dir),
        dir: Some(place.folder),
        coordinator: connection.clone(),
    })
    .await?;
    let mut session = Session::new(Client::new(connection)?, globals, plan, args.stay);

    let (controls, stop) = (Controls::default(), CancellationToken::new());
    let (interrupted, agent_gone) = (CancellationToken::new(), CancellationToken::new());
    // Each has a task of its own, as the operator's part blocks while nobody reads its output. Whichever
    // of the three ends first, for whatever reason, sets the others winding down.
    let over = || interrupted.clone().drop_guard();
    let (coordinating, guard) = (coordinator.run(stop.clone()), over());
    let coordinate = tokio::spawn(async move {
        let _over = guard;
        coordinating.await
    });
    let (working, guards) =
        (agent.run(controls.clone()), (over(), agent_gone.clone().drop_guard()));
    let work = tokio::spawn(async move {
        let _over = guards;
        working.await
    });
    let _escalating = AbortOnDropHandle::new(tokio::spawn(escalate(
        stops,
        interrupted.clone(),
        controls.clone(),
    )));
    let heeded = CancellationToken::new();
    let leaving = leave_unheeded(interrupted.clone(), heeded.clone(), controls.clone());
    let _leaving = AbortOnDropHandle::new(tokio::spawn(leaving));
    let operate = async {
        let _over = stop.drop_guard_ref();
        let served = interrupted.run_until_cancelled(session.serve(draft, skip)).await;
        heeded.cancel();
        agent_gone.run_until_cancelled(session.cancel_run()).await;
        controls.leave.cancel();
        session.narrate_until(&agent_gone).await;
        served.unwrap_or_else(|| session.verdict())
    };
    let (coordinated, worked, operated) = tokio::join!(coordinate, work, operate);
    coordinated.map_err(Error::failed)??;
    worked.map_err(Error::failed)??;
    if controls.force.is_cancelled() { operated.and(Err(Error::Interrupted)) } else { operated }
}

/// Drains and stops the services even if the operator's part is stuck in a write.
async fn leave_unheeded(
    interrupted: CancellationToken,
    heeded: CancellationToken,
    controls: Controls,
) {
    interrupted.cancelled().await;
    if tokio::time::timeout(STUCK, heeded.cancelled()).await.is_err() {
        controls.leave.cancel();
    }
}

async fn escalate(mut stops: Stops, interrupted: CancellationToken, controls: Controls) {
    loop {
        stops.next().await;
        if interrupted.is_cancelled() || controls.leave.is_cancelled() {
            output::note("\nStopping everything at once.");
            controls.force.cancel();
        } else {
            output::note(
                "\nDraining and stopping, in reverse order. Ctrl-C again stops it all at once.",
            );
            interrupted.cancel();
        }
    }
}
