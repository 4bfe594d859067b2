//! How a running usher is seen from outside: logs, traces, metrics and systemd's notifications.
//! It also holds the real clock, for the drivers of the pure state machines.
//!
//! Nothing here waits for a collector, a scraper or a log's reader: what they do not take in time is dropped.

mod accept;
pub mod clock;
mod export;
mod logs;
pub mod metrics;
pub mod notify;
pub mod rpc;
pub mod stderr;
pub mod trace;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use crate::accept::accept;
use crate::export::Exporter;
pub use crate::logs::LogFormat;

/// What a process tells [`init`] about itself.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Its `service.name`, unless the `OTEL_*` variables give one.
    pub service: &'a str,
    pub format: LogFormat,
    /// What to log unless `USHER_LOG` says otherwise, such as `info`.
    pub filter: &'a str,
    /// Whether it has work that must go on when nobody reads standard error.
    pub keeps_running: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "USHER_LOG is not a valid filter ({0}); use a level, as in `debug` or `info,usher_store=debug`"
    )]
    Filter(#[from] tracing_subscriber::filter::ParseError),
    #[error("logging was already set up in this process")]
    Twice,
    #[error("cannot start the thread that writes the log: {0}")]
    Writer(std::io::Error),
}

/// Keeps spans flowing to the collector, if there is one.
#[must_use = "call `shutdown` before exiting, or the last spans are lost"]
pub struct Telemetry {
    exporter: Option<Exporter>,
}

/// Sends logs to standard error, and spans where the `OTEL_*` variables say. Needs no runtime.
///
/// A mistake in those variables is logged, and never keeps a service down.
pub fn init(options: Options<'_>) -> Result<Telemetry, Error> {
    let filter = std::env::var("USHER_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = filter.as_deref().unwrap_or(options.filter).parse()?;
    // Spans get ids even with no collector, for the logs and for peers that have one.
    let (sampler, ignored) = export::sampler();
    let provider = SdkTracerProvider::builder()
        .with_sampler(sampler)
        .with_span_processor(export::Processor)
        .build();
    let spans = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer(export::SCOPE))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target("usher", Level::INFO));
    tracing_subscriber::registry()
        .with(spans)
        .with(logs::layer(options.format, filter, || stderr::Stderr))
        .try_init()
        .map_err(|_| Error::Twice)?;
    if options.keeps_running {
        stderr::detach().map_err(Error::Writer)?;
    }
    ignored.into_iter().for_each(export::warn);
    let exporter = Exporter::start(options.service).unwrap_or_else(|error| {
        tracing::warn!("traces are not exported: {error}");
        None
    });
    Ok(Telemetry { exporter })
}

impl Telemetry {
    /// Sends the last spans and log lines. The wait is bounded, whatever the collector and the reader do.
    pub fn shutdown(self) {
        if let Some(exporter) = self.exporter {
            exporter.finish();
        }
        stderr::flush();
    }
}
