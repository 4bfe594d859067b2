//! A router as a process: opening its balancer, running, and stopping.

use std::future::pending;
use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Fault, Router};
use usher_client::{Client, Error};
use usher_kubernetes::router::Publisher;
use usher_model::ids::UnitId;
use usher_model::route::RETIRED_LIMIT;
use usher_model::spec;
use usher_process::deputy::Deputy;

use crate::claim::Claim;
use crate::exec::Exec;
use crate::haproxy::Haproxy;
use crate::nginx::Nginx;
use crate::proxy::Tenure;
use crate::{MetricsPort, errand, http, tcp, xds};

/// What tells a built-in proxy from any other with its id and address.
#[derive(Clone, Default)]
pub struct Seat {
    /// The plan's unit that it runs as.
    pub unit: Option<UnitId>,
    /// Where it keeps its last set, and other routers what they have added.
    pub folder: PathBuf,
    pub coordinators: Vec<String>,
    /// The secret by which a plan's proxy knows its other processes, whatever their users.
    pub key: Option<String>,
    /// Where the proxy listens that may have its port.
    pub port_from: Option<SocketAddr>,
    /// For a former balancer that only the agent can reach.
    pub deputy: Option<Deputy>,
    /// From `--tls-dir`, for the clients of an xDS server.
    pub tls_dir: Option<PathBuf>,
    /// `--insecure`.
    pub insecure: bool,
    pub metrics: MetricsPort,
}

#[derive(Clone, Debug, Default)]
pub struct Controls {
    pub stop: CancellationToken,
    /// Cancelled by a built-in proxy, once another process has its port.
    pub replaced: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Stopped,
    /// Another process has its port, and its own requests have ended.
    Replaced,
    /// It is a plan's proxy that was replaced, but its successor has stopped first. Open it again.
    Recalled {
        /// Where that listens.
        from: SocketAddr,
    },
}

/// A router that is ready to run, and has changed no routes so far.
pub struct Opened {
    router: Router,
    balancer: Driven,
}

enum Driven {
    BuiltIn(Box<Tenure>),
    Outside(Box<dyn Balancer>, Option<Claim>),
    Xds(xds::Server),
}

impl Opened {
    /// Fails only for what trying again cannot mend, such as a port in use. A built-in proxy
    /// may have taken its port from another, which serves no longer: run it at once.
    pub async fn new(
        router: Router,
        balancer: &spec::Balancer,
        seat: &Seat,
    ) -> Result<Self, Fault> {
        let claim = Claim::take(&router, balancer).await?;
        let file = |ending: &str| {
            seat.folder.join(format!("{}.{ending}", router.id.as_str().replace('/', "+")))
        };
        let if_placed = |ending: &str| seat.unit.as_ref().map(|_| file(ending));
        let balancer: Box<dyn Balancer> = match balancer {
            spec::Balancer::Http(settings) => {
                let open = |host| http::open(host, settings.trusted_proxies.clone());
                let tenure = Tenure::begin(&router, settings.listen, seat, open).await?;
                return Ok(Self { router, balancer: Driven::BuiltIn(Box::new(tenure)) });
            }
            spec::Balancer::Tcp(settings) => {
                let open = |host| tcp::open(host, settings.idle, tcp::most_connections());
                let tenure = Tenure::begin(&router, settings.listen, seat, open).await?;
                return Ok(Self { router, balancer: Driven::BuiltIn(Box::new(tenure)) });
            }
            spec::Balancer::Xds(settings) => {
                let server = xds::Server::open(&router, settings, seat)?;
                return Ok(Self { router, balancer: Driven::Xds(server) });
            }
            spec::Balancer::Haproxy(settings) => {
                Box::new(Haproxy::new(settings, Some(file("weighted")))?)
            }
            spec::Balancer::Nginx(settings) => Box::new(Nginx::new(settings)),
            spec::Balancer::Exec(settings) => {
                let formers = if_placed("balancers").map(|file| (file, seat.deputy.clone()));
                Box::new(Exec::new(settings.clone(), file("added"), formers))
            }
            spec::Balancer::Kubernetes(settings) => Box::new(
                Publisher::new(settings.clone(), &router.service, &router.port)?
                    .remembering(if_placed("published"))
                    .succeeding(seat.deputy.clone().map(errand::predecessor)),
            ),
        };
        Ok(Self { router, balancer: Driven::Outside(balancer, claim) })
    }

    /// Whether it has its port from another process of the same router.
    pub fn took_over(&self) -> bool {
        matches!(&self.balancer, Driven::BuiltIn(tenure) if tenure.took_over())
    }

    /// Runs until it is stopped or replaced, or has been retired for [`RETIRED_LIMIT`].
    ///
    /// A balancer outside this process is left as it is, and its router stays on record. The
    /// built-in one finishes its requests, and unless it was replaced its router then unregisters.
    pub async fn run(self, client: &Client, controls: &Controls) -> Result<End, Error> {
        let routing = match self.balancer {
            Driven::BuiltIn(tenure) => return tenure.run(self.router, client, controls).await,
            Driven::Outside(mut balancer, _claim) => {
                let routing = self.router.run(client, balancer.as_mut(), pending());
                controls.stop.run_until_cancelled(routing).await
            }
            Driven::Xds(server) => controls.stop.run_until_cancelled(server.run(client)).await,
        };
        routing.transpose()?;
        let _ = timeout(RETIRED_LIMIT, controls.stop.cancelled()).await;
        Ok(End::Stopped)
    }
}
