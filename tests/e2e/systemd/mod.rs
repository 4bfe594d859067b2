//! The units and the drop-in in `deploy/systemd`, as they are shipped, under a real systemd.

mod agent;
mod exec;
mod gunicorn;
mod haproxy;
pub mod host;
mod notify;
mod router;
mod shutdown;
