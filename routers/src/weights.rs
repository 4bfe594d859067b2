//! Endpoints' weights, for balancers that take only small whole numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use usher_client::route::Targets;
use usher_model::route::Endpoint;

/// Empty while no endpoint has a weight, and else with every one that serves.
pub(crate) type Weights = BTreeMap<SocketAddr, u32>;

/// The smallest numbers from 1 to `limit` whose ratios are nearest to those of the weights.
pub(crate) fn scaled(targets: &Targets, limit: u32) -> Weights {
    if targets.serving.values().all(|endpoint| endpoint.weight.is_none()) {
        return Weights::new();
    }
    let weight = |endpoint: &Endpoint| endpoint.weight.unwrap_or(Endpoint::USUAL_WEIGHT).max(1);
    let distinct: BTreeSet<u32> = targets.serving.values().map(weight).collect();
    let heaviest = f64::from(distinct.last().copied().unwrap_or(1));
    let exact = |weight: u32, top: u32| f64::from(weight) * f64::from(top) / heaviest;
    let whole = |weight, top| exact(weight, top).round().max(1.0);
    let error = |top: u32| {
        let errors = distinct.iter().map(|&it| (whole(it, top) / exact(it, top)).ln().abs());
        // Rounded, so that multiples of one ratio tie.
        (errors.fold(0.0, f64::max) * 1e9) as u64
    };
    let top = (1..=limit).min_by_key(|&top| error(top)).unwrap_or(1);
    targets.serving.iter().map(|(at, it)| (*at, whole(weight(it), top) as u32)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::weighted;

    #[test]
    fn the_ratio_is_the_nearest_that_the_limit_allows() {
        let [canary, old] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let scale = |weight| {
            let weights = scaled(&weighted(canary, weight, &[old]), 256);
            (weights[&canary], weights[&old])
        };
        assert_eq!([250, 333, 1000, 1500].map(scale), [(1, 4), (1, 3), (1, 1), (3, 2)]);
        assert_eq!([1, 30, 1_000_000].map(scale), [(1, 256), (3, 100), (256, 1)]);
    }
}
