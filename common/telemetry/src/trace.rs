//! Between the state machines' [`Trace`] values and `tracing`'s spans.

use std::sync::LazyLock;

use opentelemetry::trace::{
    SpanContext, SpanKind, Status, TraceContextExt, TraceFlags, TraceState,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{Config, SamplingDecision, SpanData};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use usher_model::trace::{Span, Trace};

use crate::export;

/// The first span of a new trace, sampled as `OTEL_TRACES_SAMPLER` says.
pub fn root() -> Trace {
    static SDK: LazyLock<Config> = LazyLock::new(Config::default);
    let id = SDK.id_generator.new_trace_id();
    let sampling = SDK.sampler.should_sample(None, id, "", &SpanKind::Internal, &[], &[]);
    Trace {
        trace_id: u128::from_be_bytes(id.to_bytes()),
        span_id: u64::from_be_bytes(SDK.id_generator.new_span_id().to_bytes()),
        sampled: sampling.decision == SamplingDecision::RecordAndSample,
    }
}

/// The span that this process was started within: `$TRACEPARENT`.
pub fn from_env() -> Option<Trace> {
    std::env::var("TRACEPARENT").ok()?.parse().ok()
}

/// The place of the span that is entered now.
pub fn current() -> Option<Trace> {
    of(&tracing::Span::current())
}

/// The place of `span`. `None` before [`crate::init`], and for a span below the `info` level.
pub fn of(span: &tracing::Span) -> Option<Trace> {
    let context = span.context();
    let span = context.span();
    let span = span.span_context();
    span.is_valid().then(|| Trace {
        trace_id: u128::from_be_bytes(span.trace_id().to_bytes()),
        span_id: u64::from_be_bytes(span.span_id().to_bytes()),
        sampled: span.is_sampled(),
    })
}

/// Makes `span` a child of `parent`. Call it before the span is entered or asked for its place.
pub fn set_parent(span: &tracing::Span, parent: Trace) {
    // It fails only for a span that nothing records, or one that has begun.
    let _ = span.set_parent(Context::new().with_remote_span_context(span_context(parent, true)));
}

/// Runs `work` so that what it logs names `trace`.
pub fn within<T>(trace: Option<Trace>, work: impl FnOnce() -> T) -> T {
    let context = |trace| Context::new().with_remote_span_context(span_context(trace, true));
    let _attached = trace.map(|trace| context(trace).attach());
    work()
}

/// Queues a span that a state machine ended, under the ids that the machine gave it. Never blocks.
pub fn export(span: Span) {
    let attributes = span.attributes.into_iter().map(|(key, value)| KeyValue::new(key, value));
    export::submit(SpanData {
        span_context: span_context(span.context, false),
        parent_span_id: span.parent.unwrap_or(0).into(),
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: span.name.into(),
        start_time: span.start.into(),
        // The wall clock can jump back, and a span may have begun on another machine.
        end_time: span.end.max(span.start).into(),
        attributes: attributes.collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: span.error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder(export::SCOPE).build(),
    });
}

fn span_context(trace: Trace, remote: bool) -> SpanContext {
    let flags = TraceFlags::default().with_sampled(trace.sampled);
    SpanContext::new(trace.trace_id.into(), trace.span_id.into(), flags, remote, TraceState::NONE)
}
