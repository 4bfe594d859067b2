//! The name, help and labels of each metric.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::series::{Registrar, Series};
use super::{census, proxy};

pub(super) struct Metrics {
    registry: Registry,
    pub drains: Series<Histogram, 1>,
    pub router_waits: Series<Histogram, 1>,
    pub runs: Series<Histogram, 2>,
    pub census: census::Gauges,
    pub leader: Series<Gauge, 0>,
    pub elections: Counter,
    pub commits: Series<Histogram, 0>,
    pub store_errors: Series<Counter, 1>,
    pub etcd_uncompacted: Series<Gauge, 0>,
    pub rpcs: Series<Histogram, 2>,
    pub certificate_expiry: Series<Gauge, 0>,
    pub connected: Series<Gauge, 0>,
    pub restarts: Counter,
    pub endpoints: Series<Gauge, 0>,
    pub repairs: Counter,
    pub dropped_spans: Counter,
    pub dropped_log_lines: Counter,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut all = Registrar(Registry::with_prefix("usher"));
        all.0.register_collector(Box::new(proxy::Counts));
        Self {
            drains: all.series("drain_duration_seconds", "Drains that ended", ["outcome"], slow),
            router_waits: all.series(
                "router_wait_seconds",
                "How long drains waited for each router",
                ["router"],
                slow,
            ),
            runs: all.series("run_duration_seconds", "Runs that ended", ["kind", "outcome"], slow),
            census: census::Gauges::new(&mut all),
            leader: all.gauges("leader", "Whether this coordinator leads", []),
            elections: all.counter("elections", "Elections that this coordinator won"),
            commits: all.series("store_commit_duration_seconds", "Batches stored", [], fast),
            store_errors: all.series(
                "store_errors",
                "Failed commits and campaigns",
                ["kind"],
                Counter::default,
            ),
            etcd_uncompacted: all.gauges(
                "etcd_uncompacted",
                "Whether etcd is filling up with history",
                [],
            ),
            rpcs: all.series("rpc_duration_seconds", "gRPC calls served", ["method", "code"], fast),
            certificate_expiry: all.gauges(
                "certificate_expiry_timestamp_seconds",
                "When this process's certificate expires",
                [],
            ),
            connected: all.gauges("connected", "Whether there is a stream to the leader", []),
            restarts: all.counter("process_restarts", "Processes started again after an exit"),
            endpoints: all.gauges("router_endpoints", "Endpoints that this router serves", []),
            repairs: all.counter("balancer_repairs", "Times that a balancer's drift was repaired"),
            dropped_spans: all.counter("dropped_spans", "Spans that never reached the collector"),
            dropped_log_lines: all
                .counter("dropped_log_lines", "Lines that standard error did not take"),
            registry: all.0,
        }
    }

    /// In Prometheus's own text format, which unlike OpenMetrics every tool reads.
    pub(super) fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &self.registry);
        text
    }
}

fn fast() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0])
}

fn slow() -> Histogram {
    Histogram::new([0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0])
}
