//! `usher router run`.

mod helm;
mod kind;
mod scrapes;
mod seat;
mod stand_in;

use std::env;
use std::io::{self, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use usher_client::route::Router;
use usher_model::ids::{RouterId, StepId};
use usher_model::spec;
use usher_routers::{Controls, End, MetricsPort, Opened};
use usher_telemetry::notify;
use usher_tls::{Credentials, Role};

use self::helm::Helm;
use self::kind::Kind;
use self::scrapes::Scrapes;
use self::seat::Placed;
use crate::error::Error;
use crate::globals::Globals;
use crate::observe::{self, MetricsFlags};

const LETTING_GO: Duration = Duration::from_secs(5);

/// Apply a service's endpoints to a load balancer, and confirm its drains
///
/// SIGHUP executes the binary again. The built-in proxy loses no request by that, nor when a second
/// process with the same id and address takes over from it.
#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,

    /// The service to route (required). For xds, also several, joined with commas
    #[arg(long, global = true, value_name = "NAME/SERVICE", value_delimiter = ',')]
    service: Vec<StepId>,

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
    placed: Option<Placed>,
}

impl Args {
    fn order(self, globals: &Globals) -> Result<Order, Error> {
        let Some(mut balancer) = self.kind.balancer()? else { return Order::placed() };
        let missing = || Error::input("say which service to route, as in --service shop/web");
        let (service, rest) = self.service.split_first().ok_or_else(missing)?;
        balancer.also_route(service, rest.to_vec()).map_err(Error::Input)?;
        let router = spec::Router {
            service: service.clone(),
            port: self.port.unwrap_or_default(),
            balancer,
            forget_with_node: false,
            metrics_listen: self.metrics.metrics_listen,
        };
        let id = match self.id {
            Some(id) if id.as_str().contains('@') => {
                return Err(Error::Input(format!(
                    "--id {id}: only the routers of plans have an @ in their id; choose another"
                )));
            }
            Some(id) if id.principal() != id.as_str() => {
                return Err(Error::Input(format!("--id {id}: an id has no +; choose another")));
            }
            Some(id) => id,
            None => default_id(&router, globals)?,
        };
        Ok(Order { id, router, placed: None })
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
    if args.kind.is_errand() {
        let errand = env::var("USHER_ERRAND").unwrap_or_default();
        let answer = usher_routers::errand(&Order::placed()?.router, &errand).await;
        return writeln!(io::stdout(), "{}", answer.map_err(Error::failed)?).map_err(Error::failed);
    }
    let client = globals.client()?;
    let Order { id, router: spec::Router { service, port, balancer, metrics_listen, .. }, placed } =
        args.order(globals)?;
    let is_proxy = balancer.listens().is_some();
    let mut seat = seat::of(placed, globals, &client);
    seat.metrics = MetricsPort::new(metrics_listen);
    let refresh = metrics_listen.map(|_| observe::refresher(globals)).transpose()?;
    // A plan's router has its agent to hold it still, and the proxy keeps the id with its last set.
    let remembers = id.placement().is_none() && !is_proxy;
    let file = || seat.folder.join(id.as_str().replace('/', "+"));
    let memory = remembers.then(file).map(|file| file.with_added_extension("cluster"));
    let router = Router { id, service, port, transient: false, memory };

    let mut helm = Helm::new(is_proxy, &seat).map_err(Error::failed)?;
    let mut patient = false;
    loop {
        let open = async || Opened::new(router.clone(), &balancer, &seat).await;
        let mut opened = open().await;
        let took_over = opened.as_ref().is_ok_and(Opened::took_over);
        patient |= !took_over && helm.dismiss_stand_in();
        if patient && opened.is_err() {
            opened = once_free(open).await;
        }
        let opened = opened.map_err(Error::input)?;
        // Only a router that nothing relies on yet may fail for its metrics.
        if let Some(address) =
            metrics_listen.filter(|_| seat.unit.is_none() && !took_over && !patient)
        {
            seat.metrics.open().map_err(|error| observe::unusable(address, &error))?;
        }
        notify::ready();

        let controls = Controls::default();
        let scrapes = metrics_listen.zip(refresh.clone()).map(|(address, refresh)| {
            Scrapes::serve(address, seat.metrics.clone(), refresh, &controls.replaced)
        });
        let end = tokio::select! {
            end = opened.run(&client, &controls) => Some(end?),
            steered = helm.steer(&controls) => steered.map(|()| None)?,
        };
        if let Some(scrapes) = scrapes {
            scrapes.finish().await;
        }
        if !helm.goes_on(end).await? {
            return Ok(());
        }
        if let Some(End::Recalled { from }) = end {
            seat.port_from = Some(from);
        }
        patient = true;
    }
}

/// Tries again for as long as another process of this router may take to let go of a port.
async fn once_free<T, E>(attempt: impl AsyncFn() -> Result<T, E>) -> Result<T, E> {
    let give_up = Instant::now() + LETTING_GO;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < give_up => sleep(LETTING_GO / 100).await,
            outcome => return outcome,
        }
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
    let which = router.balancer.place().to_string();
    let (host, service) = (usher_client::host_name(), router.service.to_string());
    let parts = [router.balancer.kind(), &host, &service, &router.port, &which];
    let id = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(":");
    let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_./:".contains(c), "-");
    id.parse().map_err(|_| Error::input("the default id would be too long; give one with --id"))
}
