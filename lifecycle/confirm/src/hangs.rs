//! Which instances answer nothing while their peers do.
//!
//! No time limit fits every service, so the peers set the pace. A *round* begins when an instance has
//! been sent a request, and ends when the peers have answered twice as many as they had waiting,
//! which takes about twice their usual latency. An instance that answers nothing through three
//! rounds, each with a request of its own, is *silent*. Any answer clears it.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use usher_model::backoff::Backoff;
use usher_model::time::Time;

const ROUNDS: u32 = 3;

/// Just under three periods, so that a sample which comes a little early still ends the round.
const SHORTEST_ROUND: Duration = Duration::from_millis(700);

/// The pauses between the single requests with which a silent instance is tried again.
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), cap: Duration::from_secs(30) };

/// Once nothing has answered for so long, no instance is known to be worse than its peers.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// One instance since its last sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// It was sent a request.
    pub sent: bool,
    pub answers: u64,
    /// Answers that were errors. An instance that fails fast must not set the pace for the others.
    pub bad_answers: u64,
    /// The requests that wait for the head of an answer now.
    pub waiting: u64,
}

/// One balancer's view of its serving instances.
#[derive(Clone, Debug, Default)]
pub struct Hangs {
    suspects: BTreeMap<SocketAddr, Suspect>,
    silent: BTreeMap<SocketAddr, Silent>,
    last_answer: Time,
}

#[derive(Clone, Debug)]
struct Suspect {
    rounds: u32,
    round: Option<Round>,
    /// It has been sent a request that no round has used.
    asked: bool,
}

#[derive(Clone, Debug)]
struct Round {
    not_before: Time,
    /// How many more the peers must answer.
    answers: u64,
}

#[derive(Clone, Debug)]
struct Silent {
    retries: u32,
    retry_at: Time,
}

impl Hangs {
    /// How often to [`observe`](Self::observe).
    pub const PERIOD: Duration = Duration::from_millis(250);

    /// Takes a sample of every serving instance.
    pub fn observe(&mut self, now: Time, samples: &[(SocketAddr, Sample)]) {
        let (mut answers, mut waiting) = (0, 0);
        for (address, sample) in samples {
            answers += sample.answers.saturating_sub(sample.bad_answers);
            waiting += if self.is_silent(address) { 0 } else { sample.waiting };
        }
        if answers > 0 {
            self.last_answer = now;
        }
        for (address, sample) in samples {
            if sample.answers > 0 {
                self.forget(address);
            } else if let Some(silent) = self.silent.get_mut(address) {
                if sample.sent && silent.retry_at <= now {
                    *silent = Silent::after(silent.retries.saturating_add(1), now);
                }
            } else if sample.sent || sample.waiting > 0 || self.suspects.contains_key(address) {
                let new = Suspect { rounds: 0, round: None, asked: true };
                let suspect = self.suspects.entry(*address).or_insert(new);
                suspect.asked |= sample.sent;
                suspect.advance(now, answers, waiting - sample.waiting);
                if suspect.rounds >= ROUNDS && self.silent.len() < samples.len() / 2 {
                    self.suspects.remove(address);
                    self.silent.insert(*address, Silent::after(0, now));
                }
            }
        }
        if now - self.last_answer >= FORGET_AFTER {
            self.silent.clear();
            self.suspects.retain(|_, suspect| suspect.rounds < ROUNDS);
        }
    }

    /// It has left, or a new process has its address.
    pub fn forget(&mut self, address: &SocketAddr) {
        self.suspects.remove(address);
        self.silent.remove(address);
    }

    /// So many serve now. Returns the silent ones that go back in service, as at most half may be out.
    pub fn limit(&mut self, serving: usize) -> Vec<SocketAddr> {
        let excess: Vec<SocketAddr> = self.silent().skip(serving / 2).collect();
        excess.iter().for_each(|address| self.forget(address));
        excess
    }

    /// Those that are to get no requests, but for the ones that they [are owed](Self::is_owed).
    pub fn silent(&self) -> impl Iterator<Item = SocketAddr> {
        self.silent.keys().copied()
    }

    pub fn is_silent(&self, address: &SocketAddr) -> bool {
        self.silent.contains_key(address)
    }

    /// Whether it is to get one request, however many it has waiting, to show whether it answers.
    pub fn is_owed(&self, address: &SocketAddr, now: Time) -> bool {
        self.silent.get(address).is_some_and(|silent| silent.retry_at <= now)
            || self.suspects.get(address).is_some_and(|it| it.round.is_none() && it.rounds < ROUNDS)
    }
}

impl Suspect {
    /// With what its peers have answered since the last sample, and have waiting now.
    fn advance(&mut self, now: Time, answers: u64, waiting: u64) {
        if let Some(round) = &mut self.round {
            round.answers = round.answers.saturating_sub(answers);
            if round.answers > 0 || now < round.not_before {
                return;
            }
            (self.round, self.rounds) = (None, self.rounds + 1);
        }
        if self.rounds < ROUNDS && mem::take(&mut self.asked) {
            self.round = Some(Round { not_before: now + SHORTEST_ROUND, answers: 2 * waiting + 2 });
        }
    }
}

impl Silent {
    fn after(retries: u32, now: Time) -> Self {
        Self { retries, retry_at: now + RETRY.after(retries.saturating_add(1)) }
    }
}
