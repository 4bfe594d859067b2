//! The way from an ended span to the collector: a bounded queue, and a thread that empties it.
//!
//! The SDK's own batch processor cannot drive an exporter that needs Tokio, and waits for the
//! collector at exit. This thread has its own runtime, so it also outlives the command's.

mod otlp;
mod settings;

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, Span, SpanData, SpanExporter, SpanProcessor};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::settings::{Env, Settings};
use crate::metrics;

/// The instrumentation scope of every span.
pub(crate) const SCOPE: &str = "usher";

static QUEUE: OnceLock<mpsc::Sender<SpanData>> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{name}={value:?}: {advice}")]
    Variable { name: String, value: String, advice: &'static str },
    #[error("cannot use {}: {why}", path.display())]
    Certificate { path: std::path::PathBuf, why: String },
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub(crate) fn warn(ignored: Error) {
    tracing::warn!("ignoring {ignored}");
}

/// With the settings that it ignored, to [`warn`] of once there is a log.
pub(crate) fn sampler() -> (Sampler, Vec<Error>) {
    let ignored = RefCell::new(Vec::new());
    let warn = &|error| ignored.borrow_mut().push(error);
    (settings::sampler(&Env { lookup: &variable, warn }), ignored.take())
}

/// Whether this process has a collector.
pub(crate) fn is_on() -> bool {
    QUEUE.get().is_some()
}

pub(crate) fn submit(span: SpanData) {
    if let Some(queue) = QUEUE.get()
        && span.span_context.is_sampled()
        && queue.try_send(span).is_err()
    {
        metrics::spans_dropped(1);
    }
}

/// Feeds `tracing`'s spans into the queue.
#[derive(Debug)]
pub(crate) struct Processor;

impl SpanProcessor for Processor {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        submit(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

pub(crate) struct Exporter {
    exiting: CancellationToken,
    /// Disconnects when the thread ends. Unlike a join, waiting for that can time out.
    ended: Receiver<()>,
    exit_wait: Duration,
}

impl Exporter {
    /// `None` if the environment names no collector.
    pub(crate) fn start(service: &str) -> Result<Option<Self>, Error> {
        let Some(settings) = Settings::read(&Env { lookup: &variable, warn: &warn })? else {
            return Ok(None);
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exporter = {
            let _within = runtime.enter();
            otlp::exporter(&settings, service)
        };
        // Dropping a runtime panics within another one.
        let exporter = match exporter {
            Ok(exporter) => exporter,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (queue, spans) = mpsc::channel(settings.queue);
        let (running, ended) = std::sync::mpsc::channel();
        let this = Self { exiting: CancellationToken::new(), ended, exit_wait: settings.exit_wait };
        let exiting = this.exiting.clone();
        std::thread::Builder::new().name("otlp".into()).spawn(move || {
            runtime.block_on(pump(spans, exporter, &settings, exiting));
            drop(running);
        })?;
        QUEUE.get_or_init(|| queue);
        Ok(Some(this))
    }

    pub(crate) fn finish(self) {
        self.exiting.cancel();
        let _ = self.ended.recv_timeout(self.exit_wait);
    }
}

/// Exports batches until the process is exiting and the queue is empty.
async fn pump(
    mut spans: mpsc::Receiver<SpanData>,
    exporter: impl SpanExporter,
    settings: &Settings,
    exiting: CancellationToken,
) {
    let mut failing = false;
    while let Some(batch) = next_batch(&mut spans, settings, &exiting).await {
        let count = batch.len();
        let problem = match tokio::time::timeout(settings.timeout, exporter.export(batch)).await {
            Ok(result) => result.err().map(|error| error.to_string()),
            Err(_) => Some("no answer in time".to_owned()),
        };
        if let Some(problem) = &problem {
            metrics::spans_dropped(count);
            if !failing {
                tracing::warn!(%problem, "dropping spans until the OTLP collector takes them again");
            }
        }
        failing = problem.is_some();
    }
}

async fn next_batch(
    spans: &mut mpsc::Receiver<SpanData>,
    settings: &Settings,
    exiting: &CancellationToken,
) -> Option<Vec<SpanData>> {
    let first = tokio::select! {
        biased;
        span = spans.recv() => span?,
        () = exiting.cancelled() => spans.try_recv().ok()?,
    };
    let mut batch = vec![first];
    let fill = async {
        while batch.len() < settings.batch
            && let Some(span) = spans.recv().await
        {
            batch.push(span);
        }
    };
    tokio::select! {
        biased;
        () = fill => {}
        () = tokio::time::sleep(settings.delay) => {}
        () = exiting.cancelled() => {}
    }
    Some(batch)
}
