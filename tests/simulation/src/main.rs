//! Runs coordinators, agents and routers, on their real state machines, through random plans, commands
//! and faults. A seed replays exactly.
//!
//! `usher-simulation FROM..TO` runs those seeds. `usher-simulation SEED` tells the story of one.

mod actions;
mod budget;
mod chaos;
mod checks;
mod configuration;
mod coordinator;
mod foreign;
mod handover;
mod heal;
mod host;
mod net;
mod one_service;
mod outages;
mod plans;
mod process;
mod refusals;
mod releases;
mod resources;
mod router;
mod safety;
mod spreading;
mod store;
#[cfg(test)]
mod tests;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Mutex;

use crate::world::{Bugs, World};

/// The world at its end. It stops at the first guarantee that is broken.
fn simulate(seed: u64, bugs: Bugs, verbose: bool) -> World {
    usher_fleet::planted::plant(bugs.in_engine);
    let mut world = World::new(seed, bugs, verbose);
    let story = AssertUnwindSafe(|| {
        world.chaos();
        world.heal();
    });
    if catch_unwind(story).is_err() {
        world.violation = Some("a state machine panicked".to_owned());
    }
    world
}

/// The seeds that broke a guarantee, with what they broke; and how many events there were in all.
fn sweep(seeds: Range<u64>) -> (Vec<(u64, String)>, u64) {
    const ENOUGH: usize = 20;
    let (seeds, found) = (Mutex::new(seeds), Mutex::new((Vec::new(), 0)));
    let next = || seeds.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let world = simulate(seed, Bugs::default(), false);
                    let Ok(mut found) = found.lock() else { return };
                    found.1 += world.events;
                    world.violation.iter().for_each(|text| println!("seed {seed}: {text}"));
                    found.0.extend(world.violation.map(|violation| (seed, violation)));
                    if found.0.len() >= ENOUGH {
                        return;
                    }
                }
            });
        }
    });
    found.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let range = argument.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    let (failures, events) = match (argument.parse(), range) {
        (Ok(seed), _) => {
            let world = simulate(seed, Bugs::default(), true);
            world.violation.iter().for_each(|text| println!("seed {seed}: {text}"));
            (world.violation.map(|violation| (seed, violation)).into_iter().collect(), world.events)
        }
        (_, Some(seeds)) => sweep(seeds),
        _ => {
            eprintln!("usage: usher-simulation SEED | FROM..TO");
            return ExitCode::from(2);
        }
    };
    println!("seeds {argument}: {events} events, {} failed", failures.len());
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
