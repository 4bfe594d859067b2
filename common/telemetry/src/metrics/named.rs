//! The metrics that name a plan or a service. Each census replaces them all at once, so a scrape
//! never has half of one, and what has gone from the fleet has no series.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use usher_model::census::{Named, PlanHealth, ServiceHealth};
use usher_model::ids::StepId;
use usher_model::time::WallTime;

/// Stands for all that are past the bound. No plan or service can have this name.
const REST: &str = "(other)";

type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const OF_PLANS: [Gauge<PlanHealth>; 3] = [
    ("plan_available", "Whether the plan is Available", |it| Some(it.available.into())),
    ("plan_progressing", "Whether the plan is Progressing", |it| Some(it.progressing.into())),
    ("plan_degraded", "Whether the plan is Degraded", |it| Some(it.degraded.into())),
];

const OF_SERVICES: [Gauge<ServiceHealth>; 6] = [
    ("instances_ready", "Instances that are ready", |it| Some(it.ready as u64)),
    ("instances_desired", "Instances that there should be", |it| Some(it.desired as u64)),
    ("service_available", "Whether the service is Available", |it| it.available.map(u64::from)),
    ("service_degraded", "Whether the service is Degraded", |it| it.degraded.map(u64::from)),
    ("canary_waiting", "Whether a canary waits to be promoted", |it| {
        Some(it.canary_waiting.into())
    }),
    ("routers_down", "The service's routers that are silent or faulty", |it| {
        Some(it.routers_down as u64)
    }),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Published(Arc<Mutex<Arc<Named>>>);

impl Published {
    pub(super) fn replace(&self, named: Named) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(named);
    }
}

impl Collector for Published {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        // The leader's thread takes this lock, so it is not held while encoding.
        let named = Arc::clone(&self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let mut page = Page(encoder);
        for (name, help, value) in OF_PLANS {
            let samples = named.plans.iter().filter_map(|(plan, health)| {
                Some(([("plan", plan.as_ref().map_or(REST, |it| it.as_str()))], value(health)?))
            });
            page.family(name, help, MetricType::Gauge, samples)?;
        }
        for (name, help, value) in OF_SERVICES {
            let services = named.services.iter();
            let samples = services.filter_map(|(id, it)| Some((labels(id.as_ref()), value(it)?)));
            page.family(name, help, MetricType::Gauge, samples)?;
        }
        // The sum of the rest would fall whenever one of them got named, which a counter may not.
        let services = named.services.iter().filter(|(id, _)| id.is_some());
        let samples = services.map(|(id, it)| (labels(id.as_ref()), it.restarts));
        let help = "Processes of the service that were started again";
        page.family("instance_restarts", help, MetricType::Counter, samples)?;

        let samples = named.failed_runs.iter().map(|run| {
            let step = run.step.as_ref().map_or("", |it| it.as_str());
            ([("plan", run.plan.as_str()), ("service", step)], seconds(run.ended))
        });
        let help = "When a run of the plan last failed";
        page.family("failed_run_timestamp_seconds", help, MetricType::Gauge, samples)?;

        let samples = named.unclean_drains.iter().map(|drain| {
            let [plan, service] = labels(Some(&drain.service));
            ([plan, service, ("outcome", drain.outcome)], seconds(drain.ended))
        });
        let help = "When a drain of the service was last forced or cancelled";
        page.family("unclean_drain_timestamp_seconds", help, MetricType::Gauge, samples)
    }
}

/// No name has a character that the format would need escaped.
fn labels(service: Option<&StepId>) -> [(&'static str, &str); 2] {
    let (plan, service) = service.map_or((REST, REST), |it| (it.plan.as_str(), it.step.as_str()));
    [("plan", plan), ("service", service)]
}

fn seconds(time: WallTime) -> u64 {
    time.since(WallTime(0)).as_secs()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    /// A family with no samples is left out.
    fn family<'a, const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        samples: impl Iterator<Item = ([(&'static str, &'a str); LABELS], u64)>,
    ) -> fmt::Result {
        let mut samples = samples.peekable();
        if samples.peek().is_none() {
            return Ok(());
        }
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        samples.try_for_each(|(labels, value)| {
            let mut series = family.encode_family(&labels)?;
            match kind {
                MetricType::Counter => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
                _ => series.encode_gauge(&value),
            }
        })
    }
}
