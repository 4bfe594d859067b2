//! The judge's statistics, on seeded traffic.

use std::time::Duration;

use fastrand::Rng;
use usher_model::time::Time;

use crate::judge::{Judge, Standard};
use crate::record::Answers;

const COMPARE: Standard = Standard { compare: true, bound: None };

#[derive(Clone, Copy)]
struct Traffic {
    per_look: u64,
    /// The new side's share of the requests.
    share: f64,
    /// The error rates of the new and the old side.
    rates: (f64, f64),
    /// Each failure is this many requests in a row, on one side.
    burst: u64,
}

const USUAL: Traffic = Traffic { per_look: 100, share: 0.1, rates: (0.0, 0.0), burst: 1 };

/// How many of so many trials succeed, each with this chance. It takes a step for each success.
fn binomial(rng: &mut Rng, trials: u64, chance: f64) -> u64 {
    let (mut successes, mut at) = (0, 0.0);
    loop {
        at += ((1.0 - rng.f64()).ln() / (1.0 - chance).ln()).floor() + 1.0;
        if chance <= 0.0 || at > trials as f64 {
            return successes;
        }
        successes += 1;
    }
}

impl Traffic {
    fn side(self, rng: &mut Rng, requests: u64, rate: f64) -> Answers {
        let errors = binomial(rng, requests, rate / self.burst as f64) * self.burst;
        Answers { requests, errors: errors.min(requests) }
    }

    /// The new side's failed requests, if it is found bad within so many looks.
    fn judged(
        self,
        judge: &mut Judge,
        standard: Standard,
        looks: Looks,
        rng: &mut Rng,
    ) -> Option<u64> {
        looks.into_iter().find_map(|look| {
            let new = binomial(rng, self.per_look, self.share);
            let (new, old) = (
                self.side(rng, new, self.rates.0),
                self.side(rng, self.per_look - new, self.rates.1),
            );
            judge.note(new, old, standard, Time(Duration::from_millis(100 * look)));
            (judge.is_worse() || judge.is_over_bound()).then_some(judge.new.errors)
        })
    }

    /// For each of so many releases that is found bad.
    fn costs(self, releases: u64, looks: u64, standard: Standard) -> Vec<u64> {
        let one = |seed| {
            self.judged(&mut Judge::default(), standard, 0..looks, &mut Rng::with_seed(seed))
        };
        (0..releases).filter_map(one).collect()
    }
}

type Looks = std::ops::Range<u64>;

#[test]
fn at_most_one_of_a_thousand_equal_releases_is_failed() {
    let mut failed = Vec::new();
    for seed in 0..2000 {
        let rate = [0.0, 0.001, 0.01, 0.02, 0.05][seed % 5];
        let (share, burst) = ([0.1, 0.25][seed / 5 % 2], [1, 3, 5][seed / 10 % 3]);
        let traffic = Traffic { share, burst, rates: (rate, rate), ..USUAL };
        let rng = &mut Rng::with_seed(seed as u64);
        let cost = traffic.judged(&mut Judge::default(), COMPARE, 0..600, rng);
        failed.extend(cost.map(|_| (rate, share, burst)));
    }
    assert!(failed.len() <= 2, "{failed:?}");
}

#[test]
fn an_outage_of_two_looks_fails_no_release() {
    let (mut judge, rng) = (Judge::default(), &mut Rng::with_seed(1));
    assert_eq!(Traffic { rates: (1.0, 0.0), ..USUAL }.judged(&mut judge, COMPARE, 0..2, rng), None);
    assert!(judge.has_doubts());
}

#[test]
fn many_routers_that_see_one_burst_make_one_look() {
    let (mut judge, all) = (Judge::default(), Answers { requests: 10, errors: 10 });
    for router in 0..50 {
        let now = Time(Duration::from_millis(router));
        judge.note(all, Answers { requests: 30, errors: 0 }, COMPARE, now);
    }
    assert!(!judge.is_worse());
}

#[test]
fn a_release_that_fails_everything_or_a_fifth_is_found_out_soon() {
    for (rate, old, most) in [(1.0, 0.0, 60), (1.0, 0.01, 60), (0.2, 0.0, 40), (0.2, 0.01, 100)] {
        let traffic = Traffic { per_look: 30, share: 0.25, rates: (rate, old), burst: 1 };
        let costs = traffic.costs(200, 600, COMPARE);
        assert!(costs.len() == 200 && costs.iter().all(|it| *it <= most), "{rate}: {costs:?}");
    }
}

#[test]
fn one_request_to_a_look_is_enough() {
    let traffic = Traffic { per_look: 1, share: 0.25, rates: (1.0, 0.0), burst: 1 };
    assert_eq!(traffic.costs(100, 200, COMPARE).len(), 100);
}

#[test]
fn a_release_that_turns_bad_after_an_hour_is_found_out_within_two_seconds() {
    let (mut judge, rng) = (Judge::default(), &mut Rng::with_seed(1));
    let good = Traffic { rates: (0.01, 0.01), ..USUAL };
    assert_eq!(good.judged(&mut judge, COMPARE, 0..36_000, rng), None);
    let bad = Traffic { rates: (1.0, 0.01), ..USUAL };
    assert!(bad.judged(&mut judge, COMPARE, 36_000..36_020, rng).is_some());
}

#[test]
fn a_bound_holds_whatever_the_old_release_does() {
    let standard = Standard { compare: true, bound: Some(0.05) };
    assert_eq!(Traffic { rates: (0.3, 0.3), ..USUAL }.costs(100, 100, standard).len(), 100);
    assert_eq!(Traffic { rates: (0.02, 0.02), ..USUAL }.costs(100, 300, standard), [0; 0]);
}
