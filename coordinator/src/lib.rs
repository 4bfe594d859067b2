//! The coordinator: it campaigns for leadership, drives [`usher_fleet::Fleet`] on a store while it
//! leads, and serves the gRPC API. It decides nothing about the fleet itself.
//!
//! A call goes from `server` (sockets and TLS) through `access` (roles and limits) to `service`
//! (the handlers), which ask `leader` (the loop that owns the fleet).

mod access;
mod error;
mod expiry;
mod leader;
mod limits;
mod server;
mod service;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use usher_client::Address;
use usher_fleet::Settings;
use usher_store::{Location, Store};
use usher_tls::{Credentials, Role};

pub use self::error::Error;
use self::expiry::Expiries;
use self::leader::Seat;
use self::server::{Listener, Server};
use self::service::Api;

pub struct Config {
    /// Holds the Unix socket.
    pub data_dir: PathBuf,
    pub store: Location,
    /// An address to serve at besides that socket.
    pub listen: Option<Address>,
    /// Where standbys send clients while this coordinator leads. By default, where it listens.
    pub advertise: Option<Address>,
    pub tls_dir: Option<PathBuf>,
    /// Allows TCP without `tls_dir`.
    pub insecure: bool,
    pub lease_ttl: Duration,
    pub node_ttl: Duration,
}

impl Config {
    /// Only on the socket in `data_dir`, with the default TTLs.
    pub fn local(data_dir: PathBuf, store: Location) -> Self {
        Self {
            data_dir,
            store,
            listen: None,
            advertise: None,
            tls_dir: None,
            insecure: false,
            lease_ttl: Duration::from_secs(5),
            node_ttl: Duration::from_secs(10),
        }
    }
}

/// A coordinator that has its sockets and its store, and is not serving yet.
pub struct Coordinator {
    listeners: Vec<Listener>,
    advertise: Address,
    credentials: Option<Credentials>,
    store: Store,
    lease_ttl: Duration,
    settings: Settings,
}

impl Coordinator {
    /// Does all that a wrong configuration can make fail.
    pub async fn open(config: Config) -> Result<Self, Error> {
        let credentials = credentials(&config)?;
        usher_tls::private::create_dir(&config.data_dir)
            .map_err(|cause| Error::DataDir { path: config.data_dir.clone(), cause })?;

        let local = Address::in_data_dir(&config.data_dir);
        let main = config.listen.as_ref().unwrap_or(&local);
        let mut listeners = vec![Listener::bind(main).await?];
        let advertise = advertised(config.advertise, listeners[0].address())?;
        let store = Store::open(config.store).await?;
        if *main != local {
            // Only a convenience here, and coordinators on etcd may share a data directory.
            match Listener::bind(&local).await {
                Ok(listener) => listeners.push(listener),
                Err(error) => tracing::warn!("serving only at {main}: {error}"),
            }
        }
        // A singleton must outlive the loss of a host that had both this leader and etcd's.
        let settings = Settings { node_ttl: config.node_ttl, singleton_ttl: config.node_ttl * 2 };
        Ok(Self { listeners, advertise, credentials, store, lease_ttl: config.lease_ttl, settings })
    }

    /// Serves until `stop`, or until something fails for good. Either way it has then given up its lease.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let Self { listeners, advertise, credentials, store, lease_ttl, settings } = self;
        let (campaigning, serving) = (stop.child_token(), CancellationToken::new());
        let seat = Seat::new(advertise.to_string(), store.standing());
        let expiries = Arc::new(Expiries::new(credentials.clone()));
        for warning in expiries.warnings() {
            tracing::warn!("{warning}");
        }
        let (reporter, health) = tonic_health::server::health_reporter();
        let api = Api::new(seat.clone(), store.clone(), expiries.clone());
        let routes = api.routes()?.add_service(health).prepare();
        let server = Arc::new(Server::new(routes, credentials, expiries, seat.revoked().clone()));

        let mut tasks = JoinSet::new();
        let report = service::health::report(seat.clone(), reporter);
        tasks.spawn(serving.clone().run_until_cancelled_owned(report).map(drop));
        for listener in listeners {
            tracing::info!("listening on {}", listener.address());
            tasks.spawn(server::serve(listener, server.clone(), serving.clone()));
        }
        let supervise = async {
            let mut outcome = Ok(());
            while let Some(ended) = tasks.join_next().await {
                campaigning.cancel();
                outcome = outcome.and(ended);
            }
            outcome
        };
        let lead = async {
            // The sockets close only after the lease is free, so no client finds neither.
            let _over = serving.drop_guard_ref();
            leader::lead(&store, &seat, lease_ttl, settings, &campaigning).await
        };
        let (led, served) = tokio::join!(lead, supervise);
        api.finish().await;
        led.and(served.map_err(Error::Task))
    }
}

/// The certificates for TCP, if it is to be secured.
fn credentials(config: &Config) -> Result<Option<Credentials>, Error> {
    let Some(address @ Address::Tcp { .. }) = &config.listen else { return Ok(None) };
    let Some(dir) = &config.tls_dir else {
        if !config.insecure {
            return Err(Error::Plaintext(address.clone()));
        }
        tracing::warn!("--insecure: whoever can reach {address} can run commands on every node");
        return Ok(None);
    };
    let credentials = Credentials::open(dir)?;
    match credentials.certificate().identity {
        holder if holder.role() == Role::Coordinator => Ok(Some(credentials)),
        holder => Err(Error::WrongRole { path: credentials.certificate_path(), holder }),
    }
}

fn advertised(given: Option<Address>, listening: &Address) -> Result<Address, Error> {
    let wildcard = |host: &str| host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    match (given, listening) {
        (Some(Address::Tcp { host, port }), _) if wildcard(&host) => {
            Err(Error::Unreachable(Address::Tcp { host, port }))
        }
        (Some(given), _) => Ok(given),
        (None, Address::Tcp { host, port }) if wildcard(host) => {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            tracing::info!("advertising {host}:{port}; --advertise changes that");
            Ok(Address::Tcp { host, port: *port })
        }
        (None, listening) => Ok(listening.clone()),
    }
}
