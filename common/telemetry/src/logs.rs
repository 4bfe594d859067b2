//! Log lines, as text or JSON, each with the id of the trace that it belongs to.

use std::fmt;
use std::str::FromStr;

use opentelemetry::trace::TraceContextExt;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{JsonFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};
use usher_model::text::{printable, printable_json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "text" | "" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("use `text` or `json`"),
        }
    }
}

pub(crate) fn layer<S, W>(format: LogFormat, filter: EnvFilter, writer: W) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a closed standard error on standard error would panic.
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(false)
        .log_internal_errors(false);
    let stock = tracing_subscriber::fmt::format();
    let layer = match format {
        LogFormat::Text => {
            layer.event_format(Line { format, stock: stock.with_target(false) }).boxed()
        }
        LogFormat::Json => {
            let stock = stock.json().flatten_event(true).with_current_span(false);
            layer.fmt_fields(JsonFields::new()).event_format(Line { format, stock }).boxed()
        }
    };
    layer.with_filter(filter)
}

/// A stock format, kept to one harmless line and given the trace's ids.
struct Line<F> {
    format: LogFormat,
    stock: F,
}

impl<S, N, F> FormatEvent<S, N> for Line<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        self.stock.format_event(context, Writer::new(&mut line), event)?;
        let line = line.trim_end();
        let ids = opentelemetry::Context::map_current(|current| {
            let span = current.span();
            let span = span.span_context();
            span.is_valid().then(|| (span.trace_id(), span.span_id()))
        });
        match (self.format, ids) {
            (LogFormat::Text, ids) => {
                out.write_str(&printable(line).replace('\n', "\\n"))?;
                if let Some((trace, _)) = ids {
                    write!(out, " trace_id={trace}")?;
                }
                writeln!(out)
            }
            (LogFormat::Json, Some((trace, span))) => {
                let open = printable_json(line.strip_suffix('}').unwrap_or(line));
                writeln!(out, r#"{open},"trace_id":"{trace}","span_id":"{span}"}}"#)
            }
            (LogFormat::Json, None) => writeln!(out, "{}", printable_json(line)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, pipe};
    use std::sync::Arc;

    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::trace::SdkTracerProvider;
    use tracing_subscriber::prelude::*;

    use super::*;
    use crate::trace;

    const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";

    /// One event within a trace, and one outside.
    fn log(format: LogFormat) -> Vec<String> {
        let (reader, writer) = pipe().unwrap();
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let subscriber = tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(tracer))
            .with(layer(format, EnvFilter::new("info"), Arc::new(writer)));
        tracing::subscriber::with_default(subscriber, || {
            let span = tracing::info_span!("stop");
            trace::set_parent(&span, format!("00-{TRACE_ID}-b7ad6b7169203331-01").parse().unwrap());
            span.in_scope(|| tracing::info!(text = %"a\n\x1b[2J\u{9b}\"", "within"));
            tracing::info!("outside");
        });
        BufReader::new(reader).lines().take(2).map(Result::unwrap).collect()
    }

    // One test, because two subscribers at once would race for the call sites' cached interest.
    #[test]
    fn an_event_is_one_harmless_line_that_names_its_trace() {
        let text = log(LogFormat::Text);
        assert!(text[0].ends_with(&format!("trace_id={TRACE_ID}")) && !text[0].contains('\x1b'));
        assert!(text[1].ends_with("outside"));

        let parse = |line: &String| serde_json::from_str(line).unwrap();
        let lines = log(LogFormat::Json);
        assert!(lines.iter().all(|line| line.is_ascii()));
        let json: Vec<serde_json::Value> = lines.iter().map(parse).collect();
        assert_eq!(
            (&json[0]["message"], &json[0]["trace_id"]),
            (&"within".into(), &TRACE_ID.into())
        );
        assert_eq!(json[0]["text"], "a\n\x1b[2J\u{9b}\"");
        assert!(json[1].get("trace_id").is_none());
    }
}
