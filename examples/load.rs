//! Runs a command while keep-alive clients send `POST`s and never retry, and counts what was lost.

use std::net::SocketAddr;
use std::process::{Command, ExitCode};

use clap::Parser;
use usher_testkit::Load;

const CLIENTS: usize = 16;

#[derive(Parser)]
struct Args {
    /// Where to send requests
    address: SocketAddr,
    /// Go on after the command until so many have been sent
    #[arg(long, default_value_t = 0)]
    at_least: u64,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

fn main() -> std::io::Result<ExitCode> {
    let Args { address, at_least, command } = Args::parse();
    let load = Load::posting(address, CLIENTS, || || "/?ms=15");
    let status = Command::new(&command[0]).args(&command[1..]).status()?;
    while load.report().sent < at_least {
        load.wait_for_more();
    }
    let report = load.stop();
    println!("requests: {} sent, {} failed", report.sent, report.failed);
    for (failure, count) in &report.failures {
        println!("  {count}: {failure}");
    }
    Ok(if status.success() && report.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
