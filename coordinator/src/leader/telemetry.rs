//! Logs and metrics from what the leader has stored.

use usher_fleet::State;
use usher_fleet::record::{Event, EventKind};
use usher_model::text::printable;
use usher_telemetry::{metrics, trace};

pub(super) fn record(event: &Event, fleet: &State) {
    trace::within(event.trace, || {
        let (kind, actor) = (event.kind.name(), event.actor.as_deref());
        tracing::info!(kind, actor, "{}", printable(&event.message));
    });
    if let Some(drain) = &event.drain {
        metrics::drain_ended(drain.outcome.name(), drain.took);
        for times in &drain.routers {
            let waited = times.drained.or(times.applied).unwrap_or(drain.took);
            metrics::router_waited(times.router.as_str(), waited);
        }
    }
    if matches!(
        event.kind,
        EventKind::RunSucceeded | EventKind::RunFailed | EventKind::RunCancelled
    ) && let Some(Ok(runs)) = event.plan.as_ref().map(|plan| fleet.runs(plan))
        && let Some(run) = runs.iter().rfind(|run| Some(run.id.number) == event.run)
        && let (Some(outcome), Some(ended)) = (run.outcome(), run.ended)
    {
        metrics::run_ended(run.kind.name(), outcome.name(), ended.since(run.started));
    }
}
