//! A router as a process: opening its balancer, running, and stopping.

use std::future::pending;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Fault, Router};
use usher_client::{Client, Error};
use usher_kubernetes::router as kubernetes;
use usher_model::ids::UnitId;
use usher_model::spec;

use crate::claim::Claim;
use crate::exec::{Commands, Exec};
use crate::haproxy::{Haproxy, Settings};
use crate::http::Tenure;
use crate::nginx::Nginx;

/// What tells a built-in proxy from any other with its id and address.
#[derive(Clone, Debug)]
pub struct Seat {
    /// The plan's unit that it runs as.
    pub unit: Option<UnitId>,
    /// Where it keeps its last set, and other routers what they have added.
    pub folder: PathBuf,
    pub coordinators: Vec<String>,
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
    Recalled,
}

/// A router that is ready to run, and has changed no routes so far.
pub struct Opened {
    router: Router,
    balancer: Driven,
}

enum Driven {
    BuiltIn(Box<Tenure>),
    Outside(Box<dyn Balancer>, Option<Claim>),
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
            spec::Balancer::Http { listen, trusted_proxies } => {
                let tenure = Tenure::begin(&router, *listen, trusted_proxies.clone(), seat).await?;
                return Ok(Self { router, balancer: Driven::BuiltIn(Box::new(tenure)) });
            }
            spec::Balancer::Haproxy {
                socket,
                backend,
                master_socket,
                server_options,
                server_file,
            } => Box::new(Haproxy::new(Settings {
                socket,
                backend,
                master_socket: master_socket.as_deref(),
                server_options: server_options.as_deref(),
                server_file: server_file.as_deref(),
            })?),
            spec::Balancer::Nginx { upstream_file, pid_file, server_options } => {
                Box::new(Nginx::new(upstream_file, pid_file, server_options))
            }
            spec::Balancer::Exec { add, remove, drained, list } => {
                let commands = Commands {
                    add: add.clone(),
                    remove: remove.clone(),
                    drained: drained.clone(),
                    list: list.clone(),
                };
                Box::new(Exec::new(commands, file("added"), if_placed("balancers")))
            }
            spec::Balancer::PerNode(_) => {
                return Err(Fault("a router drives one balancer, not one on each node".into()));
            }
            spec::Balancer::Kubernetes { namespace, name, service_port, kubeconfig, context } => {
                Box::new(
                    kubernetes::Publisher::new(kubernetes::Settings {
                        service: router.service.clone(),
                        port: router.port.clone(),
                        namespace: namespace.clone(),
                        name: name.clone(),
                        service_port: *service_port,
                        kubeconfig: kubeconfig.clone(),
                        context: context.clone(),
                    })?
                    .remembering(if_placed("published")),
                )
            }
        };
        Ok(Self { router, balancer: Driven::Outside(balancer, claim) })
    }

    /// Whether it has its port from another process of the same router.
    pub fn took_over(&self) -> bool {
        matches!(&self.balancer, Driven::BuiltIn(tenure) if tenure.took_over())
    }

    /// Runs until it is stopped or replaced, even once it has been retired.
    ///
    /// A balancer outside this process is left as it is, and its router stays on record. The
    /// built-in one finishes its requests, and unless it was replaced its router then unregisters.
    pub async fn run(self, client: &Client, controls: &Controls) -> Result<End, Error> {
        let (mut balancer, claim) = match self.balancer {
            Driven::BuiltIn(tenure) => return tenure.run(self.router, client, controls).await,
            Driven::Outside(balancer, claim) => (balancer, claim),
        };
        let routing = self.router.run(client, balancer.as_mut(), pending());
        controls.stop.run_until_cancelled(routing).await.transpose()?;
        drop(claim);
        controls.stop.cancelled().await;
        Ok(End::Stopped)
    }
}
