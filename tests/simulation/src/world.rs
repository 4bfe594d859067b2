//! The clock, the queue of what happens next, and everything that it happens to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use usher_fleet::StreamId;
use usher_fleet::planted::Bug;
use usher_model::time::{Now, Time, WallTime};

use crate::chaos::Operator;
use crate::checks::Ledger;
use crate::coordinator::Coordinator;
use crate::host::Host;
use crate::net::Stream;
use crate::router::{LoadBalancer, RouterProcess};
use crate::store::Store;

/// Mistakes that can be planted in the engine, its driver and the store, to show that the checks bite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bugs {
    pub go_before_confirmation: bool,
    pub no_fencing: bool,
    pub send_before_store: bool,
    pub in_engine: Option<Bug>,
}

impl Bugs {
    /// Such a bug shows only in a run that meets instances from after a backup, which few stories have.
    pub fn needs_strays(self) -> bool {
        self.in_engine == Some(Bug::SparedStrays)
    }
}

/// A process that can be paused, or cut off from the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    Coordinator(usize),
    Agent(usize),
    Router(usize),
}

/// What an event has to wait out.
#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    Awake(Actor),
    /// A message: the receiver is awake, and neither it nor the sender is cut off.
    Path {
        from: Actor,
        to: Actor,
    },
    /// The store's side of a coordinator's request.
    Store(Actor),
}

type Event = (Needs, Box<dyn FnOnce(&mut World)>);

pub struct World {
    pub rng: fastrand::Rng,
    pub time: Time,
    pub wall_offset: u64,
    pub bugs: Bugs,
    /// Whether messages are delayed, repeated and lost.
    pub stormy: bool,
    pub paused: BTreeMap<Actor, Time>,
    pub cut: BTreeMap<Actor, Time>,
    pub store: Store,
    pub coordinators: Vec<Coordinator>,
    /// The first `nodes` have agents, and the rest are `usher exec`.
    pub hosts: Vec<Host>,
    pub nodes: usize,
    pub restores: u64,
    pub routers: Vec<RouterProcess>,
    pub balancers: BTreeMap<String, LoadBalancer>,
    pub streams: BTreeMap<StreamId, Stream>,
    pub operator: Operator,
    pub ledger: Ledger,
    pub violation: Option<String>,
    pub events: u64,
    pub verbose: bool,
    serial: u64,
    queue: BTreeMap<(Time, u64), Event>,
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl World {
    pub fn new(seed: u64, bugs: Bugs, verbose: bool) -> Self {
        let mut world = Self {
            rng: fastrand::Rng::with_seed(seed),
            time: Time(secs(1)),
            wall_offset: 1 << 50,
            bugs,
            stormy: false,
            paused: BTreeMap::new(),
            cut: BTreeMap::new(),
            store: Store::default(),
            coordinators: Vec::new(),
            hosts: Vec::new(),
            nodes: 0,
            restores: 0,
            routers: Vec::new(),
            balancers: BTreeMap::new(),
            streams: BTreeMap::new(),
            operator: Operator::default(),
            ledger: Ledger::default(),
            violation: None,
            events: 0,
            verbose,
            serial: 0,
            queue: BTreeMap::new(),
        };
        (0..2).for_each(|_| world.add_coordinator());
        world.nodes = if world.chance(60) { 3 } else { world.rng.usize(4..=7) };
        (0..world.nodes).for_each(|_| world.add_host());
        world
    }

    pub fn now(&self) -> Now {
        Now { time: self.time, wall: WallTime(self.wall_offset + self.time.0.as_micros() as u64) }
    }

    pub fn next_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(0..100) < percent
    }

    pub fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    pub fn at(&mut self, time: Time, needs: Needs, event: impl FnOnce(&mut Self) + 'static) {
        let key = (time.max(self.time), self.next_id());
        self.queue.insert(key, (needs, Box::new(event)));
    }

    pub fn after(
        &mut self,
        delay: Duration,
        needs: Needs,
        event: impl FnOnce(&mut Self) + 'static,
    ) {
        self.at(self.time + delay, needs, event);
    }

    /// The earliest time at which an event can happen, as far as faults go.
    pub fn free_at(&self, needs: Needs) -> Time {
        let until =
            |faults: &BTreeMap<Actor, Time>, actor| faults.get(&actor).copied().unwrap_or_default();
        match needs {
            Needs::Nothing => Time::default(),
            Needs::Awake(actor) => until(&self.paused, actor),
            Needs::Store(actor) => until(&self.cut, actor),
            Needs::Path { from, to } => {
                until(&self.paused, to).max(until(&self.cut, from)).max(until(&self.cut, to))
            }
        }
    }

    /// Runs until the condition holds, for at most so long. Returns whether it does.
    pub fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> bool {
        const MOST_EVENTS: u64 = 2_000_000;
        let end = self.time + limit;
        while self.violation.is_none() && !done(self) {
            let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= end) else {
                self.time = end;
                return false;
            };
            let ((time, order), (needs, event)) = entry.remove_entry();
            self.time = time;
            if self.free_at(needs) > time {
                // It keeps its number, and so its place among the messages of its stream.
                self.queue.insert((self.free_at(needs), order), (needs, event));
                continue;
            }
            self.events += 1;
            event(self);
            if self.events > MOST_EVENTS {
                self.violate(5, format_args!("the fleet never comes to rest"));
            }
        }
        self.violation.is_none()
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    pub fn say(&self, text: fmt::Arguments<'_>) {
        if self.verbose {
            println!("{:9.3} {text}", self.time.0.as_secs_f64());
        }
    }

    pub fn violate(&mut self, guarantee: u8, text: fmt::Arguments<'_>) {
        let at = self.time.0.as_secs_f64();
        self.violation.get_or_insert_with(|| format!("guarantee {guarantee}, at {at:.3}s: {text}"));
    }
}
