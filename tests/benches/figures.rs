//! Samples, and the lines that are printed about them.

use std::fmt;
use std::time::Duration;

/// Measurements of one thing, in one unit.
#[derive(Clone, Debug)]
pub struct Samples {
    unit: &'static str,
    sorted: Vec<f64>,
}

impl Samples {
    pub fn new(unit: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = values.into_iter().collect();
        assert!(!sorted.is_empty(), "nothing was measured");
        sorted.sort_by(f64::total_cmp);
        Self { unit, sorted }
    }

    pub fn millis(times: impl IntoIterator<Item = Duration>) -> Self {
        Self::new("ms", times.into_iter().map(|time| time.as_secs_f64() * 1e3))
    }

    pub fn median(&self) -> f64 {
        let count = self.sorted.len();
        self.sorted[(count - 1) / 2].midpoint(self.sorted[count / 2])
    }

    pub fn largest(&self) -> f64 {
        self.sorted[self.sorted.len() - 1]
    }

    /// Prints the median and the spread: the middle 80%, which is all of fewer than ten samples.
    pub fn show(self, what: &str) -> Self {
        let (count, median) = (self.sorted.len(), Number(self.median()));
        let spread = match &self.sorted[count / 10..count - count / 10] {
            [low, .., high] => format!("{} to {}, n={count}", Number(*low), Number(*high)),
            _ => String::new(),
        };
        println!("  {what:<58}{:>14}  {spread}", format!("{median} {}", self.unit));
        self
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
}

/// Prints a figure beside its target, and counts the misses.
#[derive(Default)]
pub struct Targets {
    pub missed: Vec<String>,
    pub met: usize,
}

impl Targets {
    pub fn judge(&mut self, what: &str, value: f64, unit: &str, bound: Bound) {
        let (words, limit, met) = match bound {
            Bound::AtMost(limit) => ("at most", limit, value <= limit),
            Bound::AtLeast(limit) => ("at least", limit, value >= limit),
            Bound::Under(limit) => ("under", limit, value < limit),
        };
        let (figure, verdict) =
            (format!("{} {unit}", Number(value)), if met { "met" } else { "MISSED" });
        println!("> {what:<58}{:>14}  {verdict}: {words} {limit}", figure.trim_end());
        if met {
            self.met += 1;
        } else {
            self.missed.push(what.into());
        }
    }

    /// Judges the ratio of two medians.
    pub fn compare(&mut self, what: &str, ours: &Samples, baseline: &Samples, bound: Bound) {
        self.judge(what, ours.median() / baseline.median(), "times", bound);
    }
}

/// Three significant digits, or a whole number.
struct Number(f64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            value if value >= 100.0 || value.fract() == 0.0 => 0,
            10.0.. => 1,
            _ => 2,
        };
        write!(f, "{:.decimals$}", self.0)
    }
}
