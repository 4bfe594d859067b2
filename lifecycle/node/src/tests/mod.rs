//! Scenarios, played against the machine with a clock and a journal in memory.

mod leases;
mod leaving;
mod readiness;
mod recovery;
mod rig;
mod routers;
mod starting;
mod stopping;
mod stream;
mod tasks;
