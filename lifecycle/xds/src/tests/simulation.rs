//! Rolls a service under model clients, and compares each verdict with what they really do.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use usher_model::time::Time;

use super::at;
use super::model::Model;
use crate::planted::{Bug, PLANTED};
use crate::*;

/// In milliseconds, as all times here.
const TICK: u64 = 20;
const LENGTH: u64 = 90_000;
/// The longest that a drain may take once nothing more goes wrong.
const LONGEST_DRAIN: u64 = 30_000;

struct World {
    rng: Rng,
    now: u64,
    audience: Audience,
    /// What the router has stored.
    ledger: BTreeMap<StreamId, String>,
    clients: Vec<Model>,
    /// When each client is to get a step, by the machine's word.
    wake: Vec<Option<Time>>,
    listing: Listing,
    ports: u16,
    /// When the drain under way began, or something last went wrong.
    since: u64,
    /// Those that were called clear.
    stopped: Vec<SocketAddr>,
    counting_until: u64,
    /// Nothing has gone wrong that could excuse a doubt.
    is_sound: bool,
}

impl World {
    fn time(&self) -> Time {
        Time(Duration::from_millis(self.now))
    }

    fn wake_all(&mut self) {
        self.wake.fill(Some(Time::default()));
    }

    fn publish(&mut self) {
        if self.audience.publish(self.time(), 0, self.listing.clone()) {
            self.wake_all();
        }
    }

    fn add_instance(&mut self) {
        self.ports += 1;
        self.listing.serving.insert(at(self.ports), 1000);
    }

    fn upset(&mut self, is_hostile: bool) {
        let (now, time, index) = (self.now, self.time(), self.rng.usize(..self.clients.len()));
        let (client, rng) = (&mut self.clients[index], &mut self.rng);
        let mut cut = |client: &mut Model, departure, until| {
            let connection = client.connection.take();
            connection.inspect(|it| self.audience.disconnect(time, it.id, departure));
            client.reconnect_at = until;
        };
        let choice = rng.u8(..if is_hostile { 9 } else { 4 });
        match choice {
            0 => self.counting_until = now + rng.u64(..30_000),
            // Its process ends, and another starts.
            1 => {
                cut(client, Departure::Closed, 0);
                *client = Model::new(rng);
            }
            2 if now >= client.frozen_until && client.connection.is_some() => {
                // A second cut before it is back would outlast what the machine assumes.
                let is_back = self.ledger.contains_key(&client.connection.as_ref().unwrap().feed);
                if is_back && !is_hostile {
                    cut(client, Departure::Closed, now + rng.u64(..1500));
                }
            }
            // An instance fails its probe, and is drained later.
            3 if self.listing.draining.is_empty() => {
                let (address, _) = self.listing.serving.pop_first().unwrap();
                self.add_instance();
                self.publish();
                self.listing.draining.insert(address);
                self.publish();
            }
            4 => cut(client, Departure::Lost, now + rng.u64(..40_000)),
            5 => client.refuses = !client.refuses,
            6 => client.reports = false,
            7 => client.frozen_until = now + rng.u64(..30_000),
            8 => self.restart(),
            _ => {}
        }
        self.is_sound &= choice < 4;
        self.since = now;
    }

    fn restart(&mut self) {
        self.audience = Audience::new(1);
        for (stream, name) in &self.ledger {
            self.audience.recall(self.time(), 0, *stream, name.clone());
        }
        for client in &mut self.clients {
            (client.connection, client.reconnect_at) = (None, self.now + self.rng.u64(..20_000));
        }
        self.publish();
    }

    /// Moves each client's messages, in both directions.
    fn deliver(&mut self) {
        let (now, time) = (self.now, self.time());
        for (client, wake) in self.clients.iter_mut().zip(&mut self.wake) {
            client.tick(now, TICK, &mut self.rng);
            let Some(connection) = &mut client.connection else { continue };
            while let Some(heard) =
                connection.reports.receive(now).or_else(|| connection.answers.receive(now))
            {
                self.audience.hear(time, connection.id, heard);
                *wake = Some(time);
            }
            if wake.is_some_and(|at| at <= time) {
                let (orders, next) = self.audience.step(time, connection.id);
                *wake = next;
                for order in orders {
                    let is_offer = matches!(order, Order::Offer { .. });
                    let pipe =
                        if is_offer { &mut connection.offers } else { &mut connection.requests };
                    pipe.send(now, &mut self.rng, order);
                }
            }
        }
        for entry in self.audience.take_entries() {
            match entry {
                Entry::Holds(_, stream, name) => self.ledger.insert(stream, name),
                Entry::Gone(_, stream) => self.ledger.remove(&stream),
            };
        }
    }

    fn roll(&mut self) -> Result<(), String> {
        let Some(&address) = self.listing.draining.first() else {
            if self.rng.u64(..2000) < TICK {
                self.add_instance();
                let (address, _) = self.listing.serving.pop_first().unwrap();
                self.listing.draining.insert(address);
                self.since = self.now;
                self.publish();
            }
            return Ok(());
        };
        match self.audience.verdict(self.time(), 0, address) {
            Verdict::Busy if self.now - self.since > LONGEST_DRAIN => {
                return Err("a drain is stuck".into());
            }
            Verdict::Busy => return Ok(()),
            Verdict::Doubtful(why) if self.is_sound => {
                return Err(format!("needless doubt: {why:?}"));
            }
            Verdict::Doubtful(_) => {}
            Verdict::Clear => self.stopped.push(address),
        }
        self.listing.draining.clear();
        self.publish();
        Ok(())
    }
}

/// Returns how many drains were clear.
fn run(seed: u64) -> Result<usize, String> {
    let mut rng = Rng::with_seed(seed);
    let clients: Vec<Model> = (0..rng.usize(1..4)).map(|_| Model::new(&mut rng)).collect();
    let mut world = World {
        rng,
        now: 0,
        audience: Audience::new(1),
        ledger: BTreeMap::new(),
        wake: vec![None; clients.len()],
        clients,
        listing: Listing::default(),
        ports: 0,
        since: 0,
        stopped: Vec::new(),
        counting_until: 0,
        is_sound: true,
    };
    (0..2).for_each(|_| world.add_instance());
    world.publish();
    while world.now < LENGTH {
        world.now += TICK;
        if world.rng.u64(..6000) < TICK {
            world.upset(seed % 2 == 1);
        }
        if world.now < world.counting_until && world.audience.take_counts(world.time(), 0).begins {
            world.wake_all();
        }
        world.audience.sweep(world.time());
        world.deliver();
        let fail = |what: String, now| format!("seed {seed}, at {now} ms: {what}");
        world.roll().map_err(|what| fail(what, world.now))?;
        if let Some(address) =
            world.stopped.iter().find(|at| world.clients.iter().any(|it| it.uses(at)))
        {
            return Err(fail(format!("{address} was called clear, and is in use"), world.now));
        }
    }
    let stored = world.ledger.into_iter().map(|(stream, name)| Entry::Holds(0, stream, name));
    let (stored, holders) = (Vec::from_iter(stored), world.audience.holders());
    assert!(
        stored.len() == holders.len() && holders.iter().all(|it| stored.contains(it)),
        "{seed}"
    );
    Ok(world.stopped.len())
}

/// `XDS_SEEDS=100000` at compile time runs more.
fn seeds() -> std::ops::Range<u64> {
    0..option_env!("XDS_SEEDS").map_or(300, |count| count.parse().unwrap())
}

#[test]
fn no_endpoint_in_use_is_called_clear_and_sound_clients_leave_no_doubt() {
    let clear: usize = seeds().map(|seed| run(seed).unwrap()).sum();
    assert!(clear > 5 * seeds().count(), "only {clear} drains were clear");
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, symptom) in [
        (Bug::ConfirmOnAck, "is in use"),
        (Bug::SkipNoReport, "is in use"),
        (Bug::HastyEnvoy, "is in use"),
        (Bug::ForgetTheAbsent, "is in use"),
        (Bug::TrustTheReturning, "is in use"),
        (Bug::NoNudge, "needless doubt"),
    ] {
        PLANTED.set(Some(bug));
        let failure = seeds().find_map(|seed| run(seed).err());
        assert!(failure.as_ref().is_some_and(|it| it.contains(symptom)), "{bug:?}: {failure:?}");
    }
}
