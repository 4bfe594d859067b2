//! Traces, metrics and logs, as a collector, Prometheus and a person get them.

pub mod collector;
mod logs;
mod metrics;
mod monitoring;
mod prometheus;
mod proxies;
mod traces;
