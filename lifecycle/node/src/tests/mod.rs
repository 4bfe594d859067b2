//! Scenarios, played against the machine with a clock and a journal in memory.

mod asking;
mod hangs;
mod leases;
mod leaving;
mod readiness;
mod recovery;
mod reloads;
mod rig;
mod routers;
mod starting;
mod stopping;
mod stream;
mod tasks;
