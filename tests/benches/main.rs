//! Measures usher beside its baselines. docs/internals/benchmarks.md has the method.

mod chain;
mod crowd;
mod drain;
mod etcd;
mod figures;
mod fleet;
mod handover;
#[expect(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod manifests;
mod memory;
mod nomad;
mod pages;
mod proxy;
mod rollout;
mod site;
mod tcp;
mod usage;
mod xds;

use std::{process, thread};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use usher_testkit::{Signal, pids};

use crate::figures::Targets;

type Benchmark = (&'static str, &'static str, fn(&mut Targets));

const BENCHMARKS: &[Benchmark] = &[
    ("drain", "SIGTERM to `usher exec`, until its child is signalled", drain::run),
    ("chain", "One step in a chain of 200 empty jobs", chain::run),
    ("handover", "SIGTERM to the leader, until the next leader's first write", handover::run),
    ("fleet", "5,000 agents with 50,000 endpoints", fleet::run),
    ("large", "10,000 agents with 100,000 endpoints", fleet::run_large),
    ("pages", "Live pages on 5,000 agents with 10,000 instances", pages::run),
    ("rollout", "Rolling restart behind HAProxy", rollout::run),
    ("memory", "An agent with 20 services", memory::run),
    ("nomad", "Beside Nomad", nomad::run),
    ("proxy", "The built-in proxy under wrk", proxy::run),
    ("tcp", "The `tcp` router under wrk", tcp::run),
    ("xds", "The xds router with 2,000 clients", xds::run),
    ("manifests", "Checking a release of Kubernetes manifests", manifests::run),
];

#[derive(Parser)]
struct Args {
    /// The benchmarks to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|(name, ..)| name)))]
    only: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the command of a `usher exec`, on this port.
    #[arg(long, hide = true)]
    child: Option<u16>,
    /// Be the inside of the sandbox of `nomad`.
    #[arg(long, hide = true)]
    beside_nomad: bool,
}

fn main() {
    let Args { only, child, beside_nomad, .. } = Args::parse();
    if let Some(port) = child {
        return drain::child(port);
    }
    usher_process::raise_file_limit();
    if beside_nomad {
        return nomad::in_sandbox();
    }
    thread::spawn(end_on_ctrl_c);
    let mut targets = Targets::default();
    for (name, title, run) in BENCHMARKS {
        if only.is_empty() || only.iter().any(|wanted| wanted == name) {
            println!("\n{title} ({name})");
            run(&mut targets);
        }
    }
    println!("\n{} targets met, {} missed", targets.met, targets.missed.len());
    targets.missed.iter().for_each(|what| println!("  missed: {what}"));
}

/// Agents, their services and HAProxy would else outlive it.
#[tokio::main(flavor = "current_thread")]
async fn end_on_ctrl_c() {
    if tokio::signal::ctrl_c().await.is_ok() {
        pids::kill_descendants();
        pids::signal(process::id(), Signal::KILL);
    }
}
