//! Measures usher beside its baselines. docs/benchmarks.md has the method.

mod figures;
#[expect(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod usage;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::figures::Targets;

type Benchmark = (&'static str, &'static str, fn(&mut Targets));

const BENCHMARKS: &[Benchmark] = &[];

#[derive(Parser)]
struct Args {
    /// The benchmarks to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|(name, ..)| name)))]
    only: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Args { only, .. } = Args::parse();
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
