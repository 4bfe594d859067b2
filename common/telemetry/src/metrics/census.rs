//! The gauges that describe the whole fleet.

use prometheus_client::metrics::gauge::Gauge;
use usher_model::census::Census;

use super::named::Published;
use super::series::{Registrar, Series};

type Count = fn(&Census) -> usize;

const TOTALS: [(&str, &str, Count); 7] = [
    ("plans", "Plans on record", |census| census.plans),
    ("degraded_plans", "Plans that are Degraded", |census| census.degraded_plans),
    ("runs_under_way", "Runs that have not ended", |census| census.runs_under_way),
    ("endpoints", "Endpoints of all services", |census| census.endpoints),
    ("drains_under_way", "Drains that have not ended", |census| census.drains_under_way),
    ("leases", "Named leases that are held", |census| census.leases),
    ("mass_silence", "Whether so many nodes are silent that none expires", |census| {
        census.mass_silence.into()
    }),
];

pub(super) struct Gauges {
    nodes: Series<Gauge, 1>,
    routers: Series<Gauge, 1>,
    totals: [(Series<Gauge, 0>, Count); TOTALS.len()],
    named: Published,
}

impl Gauges {
    pub(super) fn new(all: &mut Registrar) -> Self {
        let named = Published::default();
        all.0.register_collector(Box::new(named.clone()));
        Self {
            named,
            nodes: all.gauges("nodes", "Nodes on record", ["state"]),
            routers: all.gauges("routers", "Routers on record", ["state"]),
            totals: TOTALS.map(|(name, help, count)| (all.gauges(name, help, []), count)),
        }
    }

    pub(super) fn set(&self, census: Census) {
        self.nodes.replace(&census.nodes);
        self.routers.replace(&census.routers);
        for (gauge, count) in &self.totals {
            gauge.set([], count(&census));
        }
        self.named.replace(census.named);
    }

    pub(super) fn clear(&self) {
        self.named.replace(Default::default());
        self.nodes.clear();
        self.routers.clear();
        self.totals.iter().for_each(|(gauge, _)| gauge.clear());
    }
}
