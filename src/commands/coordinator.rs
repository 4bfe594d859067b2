//! `usher coordinator`.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use usher_client::Address;
use usher_coordinator::{Config, Coordinator};
use usher_store::Location;
use usher_telemetry::notify;

use crate::error::Error;
use crate::globals::Globals;
use crate::observe::MetricsFlags;
use crate::signals::Stops;
use crate::store_flags::StoreFlags;

/// Lead the fleet, or stand by to
///
/// It serves on a Unix socket in the data directory that only its owner can open, and also at
/// --listen. Several coordinators on one etcd elect a leader. SIGTERM hands the lead over at once and
/// stops no service.
#[derive(clap::Args)]
pub struct Args {
    /// Also serve at host[:7480] or unix:PATH. TCP needs --tls-dir or --insecure
    #[arg(long, env = "USHER_LISTEN", value_name = "ADDR")]
    listen: Option<Address>,

    /// Where standbys send clients while this one leads [default: --listen, with the host name in
    /// place of 0.0.0.0]
    #[arg(long, env = "USHER_ADVERTISE", value_name = "ADDR")]
    advertise: Option<Address>,

    /// How long after a leader's death a standby takes over, on etcd [default: 5s]
    #[arg(long, env = "USHER_LEASE_TTL", value_name = "D", value_parser = |text: &str| ttl(text, 2))]
    lease_ttl: Option<Duration>,

    /// How long a node may be silent before it counts as lost [default: 10s]
    #[arg(long, env = "USHER_NODE_TTL", value_name = "D", value_parser = |text: &str| ttl(text, 1))]
    node_ttl: Option<Duration>,

    #[command(flatten)]
    store: StoreFlags,

    #[command(flatten)]
    metrics: MetricsFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let _metrics = args.metrics.serve(globals).await?;
    let mut stops = Stops::listen()?;
    // Many send it after a renewal, though certificates are read again unasked.
    let _ignored = signal(SignalKind::hangup()).map_err(Error::failed)?;
    usher_process::raise_file_limit();
    let data_dir = globals.data_dir();
    let defaults = Config::local(data_dir.clone(), args.store.location(&data_dir)?);
    if args.lease_ttl.is_some() && matches!(defaults.store, Location::Embedded(_)) {
        tracing::warn!("--lease-ttl has no effect without --etcd: no other coordinator can lead");
    }
    let config = Config {
        listen: args.listen,
        advertise: args.advertise,
        tls_dir: globals.tls_dir(),
        insecure: globals.insecure,
        lease_ttl: args.lease_ttl.unwrap_or(defaults.lease_ttl),
        node_ttl: args.node_ttl.unwrap_or(defaults.node_ttl),
        ..defaults
    };
    let coordinator = Coordinator::open(config).await?;
    // A standby is ready too, and a boot must not wait for etcd.
    notify::ready();

    let stop = CancellationToken::new();
    let mut running = std::pin::pin!(coordinator.run(stop.clone()));
    tokio::select! {
        ended = &mut running => return Ok(ended?),
        () = stops.next() => tracing::info!("stopping; services keep running"),
    }
    notify::stopping();
    stop.cancel();
    Ok(running.await?)
}

fn ttl(text: &str, least: u64) -> Result<Duration, String> {
    match usher_plan::duration(text)? {
        ttl if (least..=86_400).contains(&ttl.as_secs()) => Ok(ttl),
        _ => Err(format!("it must be from {least}s to 24h")),
    }
}

impl From<usher_coordinator::Error> for Error {
    fn from(error: usher_coordinator::Error) -> Self {
        use usher_coordinator::Error::{Records, Reflection, Store, Task};
        match error {
            Store(error) => error.into(),
            Records(_) | Reflection(_) | Task(_) => Self::failed(error),
            _ => Self::input(error),
        }
    }
}
