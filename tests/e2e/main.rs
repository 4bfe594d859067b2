//! End-to-end tests: the real `usher` binary, with real stores, balancers and services.
//!
//! They are one test binary because linking is slow. Each topic is a module; [`harness`] shows how
//! to write a test.

pub mod harness;

mod agents;
mod balancers;
mod cli;
mod client;
mod configuration;
mod coordinator;
mod demo;
mod example_server;
mod kubernetes;
mod leases;
mod manifests;
mod manual;
mod observability;
mod package;
mod plan_files;
mod probes;
mod processes;
mod releases;
mod routing;
mod runs;
mod stateful;
mod stores;
mod systemd;
mod ui;
mod xds;
