//! `usher agent`.

use std::net::IpAddr;

use futures_util::FutureExt;
use futures_util::future::Fuse;
use tokio_util::sync::CancellationToken;
use usher_agent::{Agent, Config, Controls, Outcome};
use usher_model::ids::NodeName;
use usher_model::spec::Labels;
use usher_telemetry::notify;

use crate::error::Error;
use crate::globals::Globals;
use crate::observe::MetricsFlags;
use crate::reexec::Binary;
use crate::steering::{Request, Requests};

/// Run this node's share of every plan
///
/// SIGTERM or Ctrl-C drains and stops the node's instances, dependents first; a second one stops them
/// at once. SIGHUP executes the binary again, and SIGUSR2 exits. Both leave them running, as does a
/// crash.
#[derive(clap::Args)]
pub struct Args {
    /// This node's name, which no other live agent may have [default: the host name]
    #[arg(long, env = "USHER_NODE", value_name = "NAME")]
    node: Option<NodeName>,
    /// A label for plans' `nodes` selectors; repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Where routers reach this node's services [default: the address that reaches the coordinator]
    #[arg(long, env = "USHER_ADDRESS", value_name = "IP", value_parser = parse_address)]
    address: Option<IpAddr>,

    #[command(flatten)]
    metrics: MetricsFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let requests = Requests::open().map_err(Error::failed)?;
    let binary = Binary::running().map_err(Error::failed)?;
    let _metrics = args.metrics.serve(globals).await?;
    let config = args.config(globals)?;
    let mut controls = Controls::default();
    loop {
        let agent = Agent::open(config.clone()).await?;
        if !controls.leave.is_cancelled() {
            // With or without a coordinator: a boot must not wait for one.
            notify::ready();
        }
        let mut exit = false;
        let outcome = tokio::select! {
            outcome = agent.run(controls.clone()) => outcome?,
            error = steer(&requests, &controls, &binary, &mut exit) => return Err(Error::failed(error)),
        };
        match outcome {
            Outcome::Left => return Ok(()),
            // Told to stop while it let go of its processes, it takes them up again to drain them.
            Outcome::Detached if controls.leave.is_cancelled() => {}
            Outcome::Detached if exit => return Ok(()),
            Outcome::Detached => {
                let error = binary.execute();
                tracing::error!("cannot execute {binary}: {error}; carrying on as before");
            }
        }
        controls.detach = CancellationToken::new();
    }
}

impl Args {
    fn config(self, globals: &Globals) -> Result<Config, Error> {
        let mut labels = Labels::new();
        for (key, value) in self.labels {
            if labels.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
                return Err(Error::input(format!("the label {key} has two values; give it one")));
            }
        }
        let node = match self.node {
            Some(node) => node,
            None => usher_agent::host_name().parse().map_err(|error| {
                Error::input(format!("the host name {error}; name the node with --node"))
            })?,
        };
        let (data_dir, coordinator) = (globals.data_dir(), globals.config()?);
        Ok(Config {
            node,
            labels,
            address: self.address,
            data_dir,
            outer_dir: None,
            dir: None,
            coordinator,
        })
    }
}

/// Turns signals into `controls`, for as long as they can be read. Sets `exit` if the agent is to
/// detach for good, and not for a reload.
async fn steer(
    requests: &Requests,
    controls: &Controls,
    binary: &Binary,
    exit: &mut bool,
) -> std::io::Error {
    let mut trial = std::pin::pin!(Fuse::terminated());
    loop {
        let leaving = controls.leave.is_cancelled();
        tokio::select! {
            biased;
            request = requests.next() => match request {
                Err(error) => return error,
                Ok(Request::Stop) => stop(controls),
                Ok(Request::Reload | Request::Detach) if leaving => {}
                Ok(Request::Reload) => {
                    notify::reloading();
                    trial.set(binary.version().fuse());
                }
                Ok(Request::Detach) => {
                    tracing::info!("exiting, and leaving every process to the next agent");
                    *exit = true;
                    controls.detach.cancel();
                }
            },
            version = &mut trial, if !leaving => match version {
                Ok(version) => {
                    tracing::info!("executing {binary}, which is {version}");
                    controls.detach.cancel();
                }
                Err(exit) => {
                    tracing::error!("{binary} {exit}; carrying on as before");
                    notify::ready();
                }
            },
        }
    }
}

fn stop(controls: &Controls) {
    if controls.leave.is_cancelled() {
        tracing::warn!("stopping everything now");
        controls.force.cancel();
    } else {
        tracing::info!("draining this node's instances; a second signal stops them at once");
        notify::stopping();
        controls.leave.cancel();
    }
}

pub fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        _ if text.contains(char::is_control) => Err("a label cannot hold control characters"),
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err("write it as KEY=VALUE, as in role=db"),
    }
}

pub fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    match bare.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() || ip.is_multicast() => {
            Err("routers cannot connect to that; give one of this machine's own addresses")
        }
        Ok(ip) => Ok(ip),
        Err(_) => Err("give an IP address with no port, as in 10.0.0.7"),
    }
}

impl From<usher_agent::Error> for Error {
    fn from(error: usher_agent::Error) -> Self {
        use usher_agent::Error as Agent;
        match error {
            Agent::Config(error) => error.into(),
            Agent::Denied(error) => error.into(),
            Agent::Locked(_) | Agent::Refused { .. } => Self::input(error),
            _ => Self::failed(error),
        }
    }
}
