//! Whether a release fails more requests than it should. docs/guide/releases.md explains the test.
//!
//! Each test keeps a likelihood ratio, which is unlikely ever to grow large for a sound release,
//! however often it is looked at (Lindon and Malek, arXiv 2011.03567). Errors come in bursts, so a look
//! counts against a release no more than one error would, unless it continues an outage.

use std::time::Duration;

use usher_model::time::Time;

use crate::record::Answers;

/// Reports that come closer together make one look, so that many routers see one burst only once.
const SPACING: Duration = Duration::from_millis(80);
/// The most that a look can add, so that it takes at least five to fail a release.
const CAP: f64 = 1.2;
/// The most for the second and later looks of an outage, which so takes three.
const OUTAGE_CAP: f64 = 3.3;
/// Hours of good answers must not hide a release that then turns bad.
const FLOOR: f64 = -10.0;
const PROOF: f64 = 300.0;
const DOUBT: f64 = 1.2;
/// Fewer errors, or fewer requests with no answer, may be chance.
pub(crate) const SEVERAL: u64 = 3;

/// The new error rate may be this many times the old.
const TOLERANCE: f64 = 2.0;
/// How many times the old error rate the new one might be instead.
const RATIOS: [f64; 5] = [3.0, 4.0, 8.0, 20.0, 200.0];
/// How far from a fixed bound towards failing everything the new error rate might be instead.
const EXCESSES: [f64; 5] = [0.01, 0.05, 0.25, 0.6, 0.95];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Test {
    /// The logarithm of the likelihood ratio, for each alternative.
    sums: [f64; 5],
    /// The last look was an outage.
    failing: bool,
}

impl Test {
    /// `single` is what one error of the new side would have weighed.
    fn add(&mut self, new: Answers, look: [f64; 5], single: [f64; 5]) {
        let outage = new.errors >= 5 && new.error_rate() >= 0.75;
        let lasting = std::mem::replace(&mut self.failing, outage) && outage;
        for ((sum, evidence), single) in self.sums.iter_mut().zip(look).zip(single) {
            let cap = if lasting { OUTAGE_CAP } else { single.min(CAP) };
            *sum = (*sum + evidence.min(cap)).max(FLOOR);
        }
    }

    fn ratio(self) -> f64 {
        self.sums.iter().map(|sum| sum.exp()).sum::<f64>() / self.sums.len() as f64
    }
}

/// What the new instances are held to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standard {
    /// Compare them with the old ones.
    pub compare: bool,
    /// The share of requests that they may fail.
    pub bound: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Judge {
    pub new: Answers,
    pub old: Answers,
    relative: Test,
    absolute: Test,
    /// The new and the old side's counts that no comparison has taken yet.
    unpaired: (Answers, Answers),
    unweighed: Answers,
    looked: Option<Time>,
}

impl Judge {
    /// Takes one router's counts since its last report.
    pub fn note(&mut self, new: Answers, old: Answers, standard: Standard, now: Time) {
        for sum in [&mut self.new, &mut self.unpaired.0, &mut self.unweighed] {
            *sum += new;
        }
        self.old += old;
        self.unpaired.1 += old;
        if self.looked.is_some_and(|last| now < last + SPACING) {
            return;
        }
        self.looked = Some(now);
        // With little traffic most reports have only one side, so they wait for the other.
        if self.unpaired.0.requests > 0 && self.unpaired.1.requests > 0 {
            let (new, old) = std::mem::take(&mut self.unpaired);
            if standard.compare {
                let share = new.requests as f64 / (new.requests as f64 + old.requests as f64);
                self.relative.add(
                    new,
                    compare(share, new.errors, old.errors),
                    compare(share, 1, 0),
                );
            }
        }
        let new = std::mem::take(&mut self.unweighed);
        if let Some(bound) = standard.bound.filter(|_| new.requests > 0) {
            self.absolute.add(new, weigh(bound, new.errors, new.good()), weigh(bound, 1, 0));
        }
    }

    /// The new instances fail over twice the share of requests that the old ones do.
    pub fn is_worse(&self) -> bool {
        self.relative.ratio() >= PROOF
    }

    pub fn is_over_bound(&self) -> bool {
        self.absolute.ratio() >= PROOF
    }

    /// The new instances fail nearly every request, and the old ones hardly any. With little traffic
    /// that falls short of proof, but is no ground for stopping the old ones.
    pub fn is_one_sided(&self) -> bool {
        let Self { new, old, .. } = self;
        new.errors >= SEVERAL
            && new.error_rate() >= 0.75
            && old.good() >= SEVERAL
            && old.error_rate() <= 0.1
    }

    /// The evidence leans against the release, and a few more looks may fail it.
    pub fn has_doubts(&self) -> bool {
        self.relative.ratio().max(self.absolute.ratio()) >= DOUBT
    }
}

/// The evidence in how errors fell on the two sides, where the new one had this share of the requests.
fn compare(share: f64, new: u64, old: u64) -> [f64; 5] {
    let (own, all) = (new as f64, new as f64 + old as f64);
    let spread = |ratio: f64| 1.0 - share + share * ratio;
    RATIOS.map(|ratio| {
        own * (ratio / TOLERANCE).ln() - all * (spread(ratio) / spread(TOLERANCE)).ln()
    })
}

fn weigh(bound: f64, errors: u64, good: u64) -> [f64; 5] {
    let bound = bound.max(f64::EPSILON);
    EXCESSES.map(|excess| {
        let rate = bound + (1.0 - bound) * excess;
        errors as f64 * (rate / bound).ln() + good as f64 * (1.0 - excess).ln()
    })
}
