//! Traces, metrics and logs, as a collector, Prometheus and a person get them.

pub mod collector;
mod logs;
mod metrics;
mod traces;
