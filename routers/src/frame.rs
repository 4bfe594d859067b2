//! A router as a process: opening its balancer, running, and stopping.

use std::future::pending;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Fault, Router};
use usher_client::{Client, Error};
use usher_kubernetes::router as kubernetes;
use usher_model::spec;

use crate::exec::{Commands, Exec};
use crate::haproxy::{Haproxy, Settings};
use crate::http::{Proxy, Workers};
use crate::nginx::Nginx;

/// How long a proxy that has stopped tries to get off the record.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

/// A router that is ready to run, and has changed no routes so far.
pub struct Opened {
    router: Router,
    balancer: Box<dyn Balancer>,
    /// The load balancer itself, if it is the built-in one.
    proxy: Option<(Proxy, Workers)>,
}

impl Opened {
    /// Fails only for what trying again cannot mend, such as a port in use.
    pub async fn new(router: Router, balancer: &spec::Balancer) -> Result<Self, Fault> {
        let balancer: Box<dyn Balancer> = match balancer {
            spec::Balancer::Http { listen, trusted_proxies } => {
                let workers = Workers::start();
                let workers =
                    workers.map_err(|why| Fault(format!("cannot start threads: {why}")))?;
                let (proxy, balancer) = {
                    let _there = workers.handle.enter();
                    Proxy::bind(*listen, trusted_proxies.clone())?
                };
                tracing::info!("listening on {}", proxy.address().unwrap_or(*listen));
                return Ok(Self {
                    router,
                    balancer: Box::new(balancer),
                    proxy: Some((proxy, workers)),
                });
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
                let ledger = router.memory.as_ref().map(|file| file.with_extension("added"));
                Box::new(Exec::new(commands, ledger))
            }
            spec::Balancer::Kubernetes { namespace, name, service_port, kubeconfig, context } => {
                Box::new(kubernetes::Publisher::new(kubernetes::Settings {
                    service: router.service.clone(),
                    port: router.port.clone(),
                    namespace: namespace.clone(),
                    name: name.clone(),
                    service_port: *service_port,
                    kubeconfig: kubeconfig.clone(),
                    context: context.clone(),
                })?)
            }
        };
        Ok(Self { router, balancer, proxy: None })
    }

    /// Runs until `stop`, even once it has been retired.
    ///
    /// A balancer outside this process is left as it is, and its router stays on record. The
    /// built-in one finishes its requests, and its router then unregisters.
    pub async fn run(self, client: &Client, stop: CancellationToken) -> Result<(), Error> {
        let Self { router, mut balancer, proxy } = self;
        let id = router.id.clone();
        let Some((proxy, workers)) = proxy else {
            let routing = router.run(client, balancer.as_mut(), pending());
            stop.run_until_cancelled(routing).await.transpose()?;
            stop.cancelled().await;
            return Ok(());
        };
        let served = CancellationToken::new();
        let routing = async {
            router.run(client, balancer.as_mut(), served.cancelled()).await?;
            served.cancelled().await;
            Ok(())
        };
        let serving = async {
            if let Err(panic) = workers.handle.spawn(proxy.serve(stop)).await {
                std::panic::resume_unwind(panic.into_panic());
            }
            served.cancel();
            tokio::time::sleep(LEAVE_LIMIT).await;
            tracing::warn!(
                "no leader has taken this router off the record; start it again, or run `usher router forget {id}`"
            );
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = routing => outcome,
            outcome = serving => outcome,
        }
    }
}
