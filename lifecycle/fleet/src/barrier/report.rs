//! The record of a drain: its events and its spans.

use std::time::Duration;

use usher_model::ids::UnitId;
use usher_model::time::WallTime;
use usher_model::trace::{Span, Trace};

use crate::record::{
    Cause, DrainOutcome, DrainReport, Draining, Event, EventKind, Life, RouterTimes,
};
use crate::routers::has_drained;
use crate::{Effect, Fleet};

const ROUTERS_REPORTED: usize = 20;
const DRAINS_KEPT: usize = 50;

impl Fleet {
    pub(super) fn report_start(&mut self, id: &UnitId, cause: Cause, trace: Option<Trace>) {
        let unit = &self.db.units[id];
        let message =
            format!("{id} on {} is draining ({})", unit.node, cause.name().replace('_', " "));
        self.record(Event { trace, ..Event::new(EventKind::DrainStarted, message).of_unit(unit) });
    }

    /// Notes when each router's confirmations were first seen.
    pub(super) fn note_times(&mut self, id: &UnitId, draining: &Draining) {
        let Some(mut barrier) = self.barriers.remove(id) else { return };
        let (unit, elapsed) = (&self.db.units[id], self.now.wall.since(draining.started));
        for (router, contact) in self.routers_for(unit) {
            let times = barrier.times.entry(router.id.clone()).or_insert_with(|| RouterTimes {
                router: router.id.clone(),
                kind: router.kind.clone(),
                applied: None,
                drained: None,
            });
            times.applied = times.applied.or(contact.has_applied(router, unit).then_some(elapsed));
            times.drained = times.drained.or(has_drained(contact, unit).then_some(elapsed));
        }
        self.barriers.insert(id.clone(), barrier);
    }

    /// A process was stopped without the go of a drain. `at` may be by another machine's clock.
    pub(crate) fn record_forced(&mut self, id: &UnitId, why: &str, at: WallTime) {
        let at = at.min(self.now.wall);
        let draining = match self.db.units[id].life.clone() {
            Life::Draining(draining) => draining,
            Life::Stopping(go) if go.forced => return,
            _ => Draining {
                cause: Cause::Signal,
                action: None,
                started: at,
                doubt: None,
                cut: None,
                trace: None,
                parent_span: None,
            },
        };
        self.report_end(
            id,
            &draining,
            DrainOutcome::Forced,
            why.to_owned(),
            at.max(draining.started),
        );
        let go = crate::record::Go { forced: true, trace: draining.trace };
        self.db.units.edit(id, |unit| unit.life = Life::Stopping(go));
    }

    pub(super) fn report_end(
        &mut self,
        id: &UnitId,
        draining: &Draining,
        outcome: DrainOutcome,
        reason: String,
        end: WallTime,
    ) {
        let times = self.barriers.get(id).into_iter().flat_map(|barrier| barrier.times.values());
        let mut routers: Vec<RouterTimes> = times.cloned().collect();
        routers.sort_by_key(|times| std::cmp::Reverse(times.drained.unwrap_or(Duration::MAX)));
        routers.truncate(ROUTERS_REPORTED);
        let report = DrainReport {
            unit: id.clone(),
            cause: draining.cause,
            outcome,
            reason,
            started: draining.started,
            took: end.since(draining.started),
            routers,
        };
        self.effects.extend(spans(draining, &report, end).into_iter().map(Effect::Span));
        if let Some(action) = &draining.action {
            self.db.actions.edit(action, |action| {
                action.drains.extend((action.drains.len() < DRAINS_KEPT).then(|| report.clone()));
            });
        }
        let unit = &self.db.units[id];
        let took = Duration::from_millis(report.took.as_millis().try_into().unwrap_or(u64::MAX));
        let mut message = format!("drain of {id} on {}: {}", unit.node, outcome.name());
        // A stop that its agent forced is known only from its report, with no length.
        if !took.is_zero() {
            message = format!("{message} after {took:?}");
        }
        let late = self.now.wall.since(end).as_secs();
        if late > 0 {
            message = format!("{message}, reported {late}s later");
        }
        if !report.reason.is_empty() {
            message = format!("{message}: {}", report.reason);
        }
        let event = Event::new(EventKind::Drain, message).of_unit(unit);
        self.record(Event { drain: Some(report), trace: draining.trace, ..event });
    }
}

fn spans(draining: &Draining, report: &DrainReport, end: WallTime) -> Vec<Span> {
    let Some(context) = draining.trace else { return Vec::new() };
    let start = draining.started;
    let mut spans = vec![Span {
        context,
        parent: draining.parent_span,
        name: "drain".to_owned(),
        start,
        end,
        attributes: vec![
            ("usher.instance", report.unit.to_string()),
            ("usher.drain.cause", report.cause.name().to_owned()),
            ("usher.drain.outcome", report.outcome.name().to_owned()),
            ("usher.drain.reason", report.reason.clone()),
        ],
        error: (report.outcome == DrainOutcome::Cancelled).then(|| report.reason.clone()),
    }];
    spans.extend(report.routers.iter().map(|times| Span {
        context: context.child(times.router.as_str()),
        parent: Some(context.span_id),
        name: "wait for router".to_owned(),
        start,
        end: times.drained.map_or(end, |after| WallTime(start.0 + after.as_micros() as u64)),
        attributes: vec![
            ("usher.router", times.router.to_string()),
            ("usher.router.kind", times.kind.clone()),
        ],
        error: None,
    }));
    spans
}
