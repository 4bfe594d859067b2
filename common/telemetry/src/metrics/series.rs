//! Families of metrics with a bound on their labels.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use prometheus_client::encoding::EncodeMetric;
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use usher_model::census::MOST_SERIES;

/// A family that counts label sets past [`MOST_SERIES`] under `other`. It is absent until first used,
/// so an agent reports no `usher_leader`.
pub(super) struct Series<M, const LABELS: usize> {
    labels: [&'static str; LABELS],
    family: Family<Vec<(&'static str, String)>, M>,
    seen: Mutex<HashSet<[String; LABELS]>>,
}

impl<M: Clone, const LABELS: usize> Series<M, LABELS> {
    pub(super) fn with(&self, values: [&str; LABELS]) -> M {
        // The encoder escapes nothing, and a peer chooses the path of its call.
        let plain = values.iter().all(|value| !value.contains(['"', '\\', '\n']));
        let values = if plain && self.admits(values) { values } else { ["other"; LABELS] };
        let set = self.labels.into_iter().zip(values.map(str::to_owned)).collect();
        self.family.get_or_create_owned(&set)
    }

    fn admits(&self, values: [&str; LABELS]) -> bool {
        let values = values.map(str::to_owned);
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.contains(&values) || (seen.len() < MOST_SERIES && seen.insert(values))
    }
}

impl<const LABELS: usize> Series<Gauge, LABELS> {
    pub(super) fn set(&self, values: [&str; LABELS], count: usize) {
        self.with(values).set(count.try_into().unwrap_or(i64::MAX));
    }

    pub(super) fn clear(&self) {
        self.family.clear();
    }
}

impl Series<Gauge, 1> {
    /// A label that is no longer counted reads 0.
    pub(super) fn replace(&self, counts: &BTreeMap<&'static str, usize>) {
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for [label] in seen.iter().filter(|[label]| !counts.contains_key(label.as_str())) {
            self.set([label], 0);
        }
        for (label, count) in counts {
            self.set([label], *count);
        }
    }
}

pub(super) struct Registrar(pub Registry);

impl Registrar {
    pub(super) fn series<M, const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; LABELS],
        make: fn() -> M,
    ) -> Series<M, LABELS>
    where
        M: EncodeMetric + TypedMetric + Debug + Send + Sync + 'static,
    {
        let family = Family::new_with_constructor(make);
        self.0.register(name, help, family.clone());
        Series { labels, family, seen: Mutex::default() }
    }

    pub(super) fn gauges<const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; LABELS],
    ) -> Series<Gauge, LABELS> {
        self.series(name, help, labels, Gauge::default)
    }

    pub(super) fn counter(&mut self, name: &str, help: &str) -> Counter {
        let counter = Counter::default();
        self.0.register(name, help, counter.clone());
        counter
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(all: &Registrar) -> Vec<String> {
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &all.0).unwrap();
        text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn labels_past_the_bound_or_unfit_for_the_format_are_counted_together() {
        let mut all = Registrar(Registry::default());
        let series = all.series("calls", "Calls", ["method"], <Counter>::default);
        series.with(["a\"} 1\nforged"]).inc();
        for method in 0..MOST_SERIES + 9 {
            series.with([&method.to_string()]).inc();
        }
        let lines = lines(&all);
        assert_eq!(lines.len(), MOST_SERIES + 1);
        assert!(lines.contains(&r#"calls_total{method="other"} 10"#.to_owned()));
    }

    #[test]
    fn a_state_that_nothing_is_in_any_more_reads_zero() {
        let mut all = Registrar(Registry::default());
        let nodes = all.gauges("nodes", "Nodes", ["state"]);
        nodes.replace(&[("lost", 2)].into());
        nodes.replace(&BTreeMap::new());
        assert_eq!(lines(&all), [r#"nodes{state="lost"} 0"#]);
        nodes.clear();
        assert!(lines(&all).is_empty());
    }
}
