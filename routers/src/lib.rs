//! One module for each kind of load balancer, and the frame that runs any of them as a router.

mod claim;
mod errand;
mod exec;
#[cfg(test)]
mod fixtures;
mod frame;
mod haproxy;
mod http;
mod managed_file;
mod metrics_port;
mod nginx;
mod outcome;
mod proxy;
mod repairs;
mod status;
mod tcp;
mod weights;
mod xds;

pub use self::errand::errand;
pub use self::frame::{Controls, End, Opened, Seat};
pub use self::metrics_port::MetricsPort;
