//! Logs, traces and metrics of the command that is running.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use clap::ArgMatches;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;
use usher_telemetry::metrics::{self, Endpoint};
use usher_telemetry::{LogFormat, Options, Telemetry, trace};
use usher_tls::Credentials;

use crate::error::Error;
use crate::globals::Globals;

/// For the commands that keep running.
#[derive(Clone, clap::Args)]
pub struct MetricsFlags {
    /// Serve Prometheus metrics at http://IP:PORT/metrics, to anyone who can reach it
    #[arg(long, global = true, value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,
}

impl MetricsFlags {
    /// Serves for as long as the result is kept.
    pub async fn serve(&self, globals: &Globals) -> Result<Option<AbortOnDropHandle<()>>, Error> {
        let Some(address) = self.metrics_listen else { return Ok(None) };
        let refresh = refresher(globals)?;
        let endpoint = Endpoint::bind(address).await.map_err(|error| unusable(address, &error))?;
        let serving = endpoint.serve(refresh, CancellationToken::new());
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(serving))))
    }
}

pub fn unusable(address: SocketAddr, error: &io::Error) -> Error {
    Error::Input(format!("cannot use --metrics-listen {address}: {error}"))
}

/// What to do before each scrape.
pub fn refresher(globals: &Globals) -> Result<impl Fn() + Clone + Send + Sync + use<>, Error> {
    let credentials = globals.tls_dir().map(|dir| Credentials::open(&dir).map(Arc::new));
    let credentials = credentials.transpose().map_err(Error::input)?;
    Ok(move || {
        if let Some(credentials) = &credentials {
            metrics::set_certificate_expiry(credentials.certificate().expires.into());
        }
    })
}

/// Starts logging and tracing as suits the command in `matches`, and gives the span to run it in.
pub fn start(matches: &ArgMatches, format: LogFormat) -> Result<(Telemetry, Span), Error> {
    let words = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let words: Vec<_> = words.map(|(word, _)| word).collect();
    // Commands that speak to a person, or share their output with a child, log only trouble.
    let role = match words[..] {
        ["coordinator", ..] => Some(("usher-coordinator", "warn,usher=info")),
        ["agent", ..] => Some(("usher-agent", "warn,usher=info")),
        ["router", "run", ..] => Some(("usher-router", "warn,usher=info")),
        ["exec", ..] => Some(("usher-exec", "warn")),
        ["up", ..] | ["lease", "run", ..] => Some(("usher", "warn")),
        _ => None,
    };
    // The Kubernetes client logs each retry, and quotes an answer that it cannot parse.
    let filter = if words.first() == Some(&"kubernetes") { "warn,kube_client=off" } else { "warn" };
    let (service, filter) = role.unwrap_or(("usher", filter));
    let telemetry =
        usher_telemetry::init(Options { service, format, filter, keeps_running: role.is_some() })
            .map_err(Error::input)?;
    // A role may run for months, and all that it does is not one trace.
    if role.is_some() {
        return Ok((telemetry, Span::none()));
    }
    let span = tracing::info_span!("command", otel.name = format!("usher {}", words.join(" ")));
    if let Some(parent) = trace::from_env() {
        trace::set_parent(&span, parent);
    }
    Ok((telemetry, span))
}
