//! Seeded traffic through a model of the built-in balancer.

use fastrand::Rng;
use usher_model::time::Time;

use super::*;
use crate::{Hangs, Sample};

/// In milliseconds, as are all times here.
const STEP: u64 = 10;
const NEVER: u64 = 1 << 40;

#[derive(Default)]
struct Instance {
    /// When each waiting request is answered.
    waiting: Vec<u64>,
    sample: Sample,
    owed: bool,
    fails: bool,
    requests: u64,
}

struct Service {
    hangs: Hangs,
    instances: Vec<Instance>,
    rng: Rng,
    now: u64,
    turn: usize,
    /// Requests a second.
    rate: u64,
    /// When an instance was first withdrawn.
    withdrawn: Option<u64>,
}

impl Service {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let instances = (0..rng.usize(2..9)).map(|_| Instance::default()).collect();
        let rate = rng.u64(100..400);
        Self { hangs: Hangs::default(), instances, rng, now: 0, turn: 0, rate, withdrawn: None }
    }

    fn silent(&self) -> Vec<SocketAddr> {
        self.hangs.silent().collect()
    }

    /// `latency` is that of a request to the instance with this index.
    fn run(&mut self, time: u64, mut latency: impl FnMut(usize, &mut Rng) -> u64) {
        for _ in 0..time / STEP {
            self.now += STEP;
            for _ in 0..(self.rate * STEP + self.rng.u64(..1000)) / 1000 {
                let index = self.pick();
                let instance = &mut self.instances[index];
                instance.waiting.push(self.now + latency(index, &mut self.rng));
                (instance.sample.sent, instance.owed) = (true, false);
                instance.requests += 1;
            }
            for Instance { waiting, sample, fails, .. } in &mut self.instances {
                let answers = waiting.extract_if(.., |due| *due <= self.now).count() as u64;
                sample.answers += answers;
                sample.bad_answers += if *fails { answers } else { 0 };
                sample.waiting = waiting.len() as u64;
            }
            if u128::from(self.now).is_multiple_of(Hangs::PERIOD.as_millis()) {
                self.observe();
            }
        }
    }

    fn pick(&mut self) -> usize {
        let (silent, serving): (Vec<usize>, Vec<usize>) =
            (0..self.instances.len()).partition(|&index| self.hangs.is_silent(&at(index as u16)));
        if let Some(&retried) = silent.iter().find(|&&index| self.instances[index].owed) {
            return retried;
        }
        self.turn += 1;
        let (own, other) =
            (serving[self.turn % serving.len()], serving[self.rng.usize(..serving.len())]);
        let [first, second] = [own, other].map(|index| &self.instances[index]);
        let yields = !first.owed && !second.fails && second.waiting.len() < first.waiting.len();
        if yields { other } else { own }
    }

    fn observe(&mut self) {
        let now = Time(Duration::from_millis(self.now));
        let samples = (0..).map(at).zip(&mut self.instances);
        let samples: Vec<_> = samples.map(|(at, it)| (at, mem::take(&mut it.sample))).collect();
        self.hangs.observe(now, &samples);
        for (address, instance) in (0..).map(at).zip(&mut self.instances) {
            instance.owed = self.hangs.is_owed(&address, now);
        }
        assert!(self.silent().len() * 2 <= self.instances.len(), "more than half are withdrawn");
        self.withdrawn = self.withdrawn.or(self.hangs.silent().next().map(|_| self.now));
    }
}

fn quick(_: usize, rng: &mut Rng) -> u64 {
    rng.u64(..60)
}

/// The first `count` instances answer nothing.
fn hung(count: usize) -> impl FnMut(usize, &mut Rng) -> u64 {
    move |index, rng| if index < count { NEVER } else { quick(index, rng) }
}

#[test]
fn a_hung_instance_is_withdrawn_in_three_seconds_tried_seldom_and_back_when_it_answers() {
    for seed in 0..40 {
        let mut service = Service::new(seed);
        service.run(1000 + seed * STEP, quick);
        service.run(3300, hung(1));
        assert_eq!(service.silent(), [at(0)], "seed {seed}");

        let before = service.instances[0].requests;
        service.run(40_000, hung(1));
        assert_eq!(service.instances[0].requests - before, 4, "seed {seed}");
        assert_eq!(service.silent(), [at(0)], "seed {seed}");
        service.run(31_000, quick);
        assert_eq!(service.silent(), [], "seed {seed}");
    }
}

#[test]
fn a_slow_service_loses_no_instance_even_one_that_has_just_joined() {
    for seed in 0..60 {
        let mut service = Service::new(seed);
        service.rate = [1, 5, 40][seed as usize % 3];
        let usual = service.rng.u64(2000..12_000);
        let slow = |_, rng: &mut Rng| rng.u64(usual / 2..usual * 3 / 2);
        service.run(25_000, slow);
        service.instances.push(Instance::default());
        service.run(25_000, slow);
        assert_eq!(service.withdrawn, None, "seed {seed}");
    }
}

#[test]
fn one_endless_request_withdraws_nothing_and_does_not_starve_its_instance() {
    for seed in 0..40 {
        let mut service = Service::new(seed);
        service.rate = [2, 20, 200][seed as usize % 3];
        service.instances[0].waiting.push(NEVER);
        service.run(30_000, |_, _| 0);
        assert_eq!(service.withdrawn, None, "seed {seed}");
        assert!(service.instances[0].requests > 0, "seed {seed}");
    }
}

#[test]
fn a_peer_that_fails_fast_does_not_make_a_slow_instance_look_hung() {
    let mut service = Service::new(0);
    service.instances = vec![Instance { fails: true, ..Instance::default() }, Instance::default()];
    service.run(20_000, |index, _| index as u64 * 8000);
    assert_eq!(service.withdrawn, None);
}

#[test]
fn at_most_half_are_withdrawn_also_when_the_set_shrinks() {
    for seed in 0..10 {
        let mut service = Service::new(seed);
        service.instances.resize_with(5, Instance::default);
        service.run(40_000, hung(3));
        assert_eq!(service.silent().len(), 2, "seed {seed}");
        let back = [4, 3, 1].map(|serving| service.hangs.limit(serving).len());
        assert_eq!((back, service.silent()), ([0, 1, 1], Vec::new()));
    }
}

#[test]
fn nothing_is_withdrawn_if_all_hang_or_stays_withdrawn_without_traffic() {
    let mut service = Service::new(0);
    service.run(10_000, hung(usize::MAX));
    assert_eq!(service.withdrawn, None);

    let mut service = Service::new(0);
    service.run(5000, hung(1));
    assert_eq!(service.silent(), [at(0)]);
    service.rate = 0;
    service.run(31_000, quick);
    assert_eq!(service.silent(), []);
}
