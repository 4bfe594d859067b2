//! `usher router run`.

mod kind;

use std::env;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use usher_client::route::Router;
use usher_model::ids::{RouterId, StepId};
use usher_model::spec::{self, Balancer};
use usher_routers::Opened;
use usher_telemetry::notify;
use usher_tls::{Credentials, Role};

use self::kind::Kind;
use crate::error::Error;
use crate::globals::Globals;
use crate::observe::MetricsFlags;

/// Apply a service's endpoints to a load balancer, and confirm its drains
#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,

    /// The service to route (required)
    #[arg(long, global = true, value_name = "NAME/SERVICE")]
    service: Option<StepId>,

    /// A port's name, instead of the main port
    #[arg(long, global = true, value_name = "NAME")]
    port: Option<String>,

    /// The name under which it is on record; keep it across restarts [default: a router
    /// certificate's name, else made of the kind, the host, the service and the balancer]
    #[arg(long, global = true)]
    id: Option<RouterId>,

    #[command(flatten)]
    metrics: MetricsFlags,
}

/// What an agent hands to the router of a plan.
#[derive(serde::Deserialize)]
struct Order {
    id: RouterId,
    router: spec::Router,
}

impl Args {
    fn order(self, globals: &Globals) -> Result<Order, Error> {
        let Some(balancer) = self.kind.balancer()? else { return Order::placed() };
        let missing = || Error::input("say which service to route, as in --service shop/web");
        let service = self.service.ok_or_else(missing)?;
        let router = spec::Router { service, port: self.port.unwrap_or_default(), balancer };
        let id = match self.id {
            Some(id) if id.as_str().contains('@') => {
                return Err(Error::Input(format!(
                    "--id {id}: only the routers of plans have an @ in their id; choose another"
                )));
            }
            Some(id) => id,
            None => default_id(&router, globals)?,
        };
        Ok(Order { id, router })
    }
}

impl Order {
    fn placed() -> Result<Self, Error> {
        // The parser's message could quote a command, and so a secret.
        let order = env::var("USHER_ROUTER").ok().and_then(|json| serde_json::from_str(&json).ok());
        order.ok_or_else(|| Error::input("USHER_ROUTER describes no router; only an agent sets it"))
    }
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let _metrics = args.metrics.serve(globals).await?;
    let client = globals.client()?;
    let Order { id, router: spec::Router { service, port, balancer } } = args.order(globals)?;
    // A plan's router has its agent to hold it still, and the built-in proxy starts empty anyway.
    let remembers = id.placement().is_none() && !matches!(balancer, Balancer::Http { .. });
    let file = || globals.data_dir().join("routers").join(id.as_str().replace('/', "+"));
    let memory = remembers.then(file).map(|file| file.with_added_extension("cluster"));

    let mut terminate = signal(SignalKind::terminate()).map_err(Error::failed)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::failed)?;
    // Operators send it to reload, and a router that died of it would hold every drain back.
    let _ignored = signal(SignalKind::hangup()).map_err(Error::failed)?;
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let router = Router { id, service, port, transient: false, memory };
    let opened = Opened::new(router, &balancer).await.map_err(Error::input)?;
    notify::ready();

    let stop = CancellationToken::new();
    let forced = async {
        signalled().await;
        notify::stopping();
        stop.cancel();
        signalled().await;
    };
    tokio::select! {
        outcome = opened.run(&client, stop.clone()) => Ok(outcome?),
        () = forced => Err(Error::Interrupted),
    }
}

/// The same for the same command on the same host, and different for two routers of one service.
fn default_id(router: &spec::Router, globals: &Globals) -> Result<RouterId, Error> {
    if let Some(dir) = globals.tls_dir() {
        let identity = Credentials::open(&dir).map_err(Error::input)?.certificate().identity;
        if identity.role() == Role::Router {
            return identity.name().parse().map_err(Error::input);
        }
    }
    let which = match &router.balancer {
        Balancer::Http { listen, .. } => listen.to_string(),
        Balancer::Haproxy { socket, backend, .. } => format!("{socket}:{backend}"),
        Balancer::Nginx { upstream_file, .. } => upstream_file.clone(),
        Balancer::Exec { .. } => String::new(),
        Balancer::Kubernetes { context, namespace, name, .. } => {
            [context, namespace, name].into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
        }
    };
    let (host, service) = (usher_client::host_name(), router.service.to_string());
    let parts = [router.balancer.kind(), &host, &service, &router.port, &which];
    let id = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":");
    let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_./:".contains(c), "-");
    id.parse().map_err(|_| Error::input("the default id would be too long; give one with --id"))
}
