//! The beginning and the end of a drain, with its events and spans.

use std::time::Duration;

use usher_model::agent::Order;
use usher_model::ids::{StepId, UnitId};
use usher_model::route::{Endpoint, Withdrawal};
use usher_model::time::WallTime;
use usher_model::trace::Span;

use super::nodes::{close, instruct};
use super::{drop_consent, record, units};
use crate::decide::{cordon_of, drain_of};
use crate::record::{
    ActionId, Cause, CountedDrain, DrainOutcome, DrainReport, Draining, Event, EventKind, Go, Life,
    Phase, RouterTimes,
};
use crate::state::Deadline;
use crate::work::trace_of;
use crate::{Effect, State};

const ROUTERS_REPORTED: usize = 20;

pub(super) fn begin(state: &mut State, id: &UnitId, cause: Cause) {
    let (unit, eviction) = (state.units[id].clone(), state.units.eviction(id).copied());
    if unit.endpoint.is_none() && eviction.is_none() {
        return units::stop(state, id, Go::undrained(trace_of(state, &id.step)));
    }
    let (action, parent) = if cause == Cause::Signal {
        (None, None)
    } else if cause == Cause::NodeDrain {
        (None, cordon_of(state, &unit).and_then(|cordon| cordon.trace))
    } else {
        (state.runs.active(&id.step).cloned(), trace_of(state, &id.step))
    };
    let revision = state.log.next_revision();
    let child = parent.map(|parent| parent.child(&format!("drain {id} {revision}")));
    let trace = child.or(eviction.and_then(|eviction| eviction.trace));
    let deadline =
        eviction.map_or(state.clock.now() + drain_of(state, &unit).deadline, |it| it.deadline);
    let (started, parent_span) = (state.clock.wall(), parent.map(|parent| parent.span_id));
    let draining = Draining { cause, action, started, doubt: None, cut: None, trace, parent_span };
    state.units.drain(id, draining, deadline);
    drop_consent(state, &id.step);
    state.deadlines.set(&Deadline::Singleton(id.clone()), None);

    let draining = Some(Withdrawal { revision, trace });
    state.units.list(
        id,
        unit.endpoint.as_deref().map(|it| Endpoint { draining, ..it.clone() }),
        revision,
    );
    instruct(state, &unit.node, Order::Drain { unit: id.clone() });
    let message = format!("{id} on {} is draining ({})", unit.node, cause.name().replace('_', " "));
    record(state, Event { trace, ..Event::new(EventKind::DrainStarted, message).of_unit(&unit) });
}

pub(super) fn go(state: &mut State, id: &UnitId, outcome: DrainOutcome, reason: String) {
    let Some(draining) = state.units[id].draining().cloned() else { return };
    let counted = report(state, id, &draining, outcome, reason, state.clock.wall());
    let forced = outcome == DrainOutcome::Forced;
    units::stop(state, id, Go { forced, trace: draining.trace, counted });
}

/// Puts a draining instance back into service.
pub(super) fn cancel(state: &mut State, id: &UnitId, reason: String) {
    let unit = state.units[id].clone();
    let Some(draining) = unit.draining() else { return };
    report(state, id, draining, DrainOutcome::Cancelled, reason, state.clock.wall());
    state.units.cancel_drain(id);
    instruct(state, &unit.node, Order::Cancel { unit: id.clone() });
    // With no process it waits for a go like any other. Only an inventory shows if one is in flight.
    if let Some(stream) = state.nodes.stream(&unit.node).filter(|_| unit.is_idle()) {
        close(state, stream);
    }
}

/// A process ended without the go of a drain. `at` may be by another machine's clock.
pub(crate) fn record_forced(state: &mut State, id: &UnitId, why: &str, at: WallTime) {
    let (unit, started) = (&state.units[id], at.min(state.clock.wall()));
    if matches!(unit.life, Life::Stopping(Go { forced: true, .. })) {
        return;
    }
    let (cause, action, doubt, cut, trace, parent_span) =
        (Cause::Signal, None, None, None, None, None);
    let unplanned = Draining { cause, action, started, doubt, cut, trace, parent_span };
    let draining = unit.draining().cloned().unwrap_or(unplanned);
    report(
        state,
        id,
        &draining,
        DrainOutcome::Forced,
        why.to_owned(),
        started.max(draining.started),
    );
    state.units.stop(id, Go { forced: true, trace: draining.trace, counted: None });
}

fn report(
    state: &mut State,
    id: &UnitId,
    draining: &Draining,
    outcome: DrainOutcome,
    reason: String,
    end: WallTime,
) -> Option<CountedDrain> {
    let times = state.units.barrier(id).into_iter().flat_map(|barrier| barrier.times.values());
    let mut routers: Vec<RouterTimes> = times.cloned().collect();
    routers.sort_by_key(|times| std::cmp::Reverse(times.drained.unwrap_or(Duration::MAX)));
    routers.truncate(ROUTERS_REPORTED);
    let Draining { cause, started, .. } = *draining;
    let report = DrainReport {
        unit: id.clone(),
        cause,
        outcome,
        reason,
        started,
        took: end.since(started),
        routers,
    };
    spans(draining, &report, end)
        .into_iter()
        .for_each(|span| state.outbox.send(Effect::Span(span)));
    if let Life::Stopping(Go { counted: Some(earlier), .. }) = state.units[id].life.clone() {
        state.runs.correct_drain(earlier, &report);
    }
    let action = draining.action.clone().or_else(|| withdrawal(state, &id.step, cause));
    let counted = action.and_then(|action| state.runs.add_drain(&action, report.clone()));

    let unit = &state.units[id];
    let took = Duration::from_millis(report.took.as_millis().try_into().unwrap_or(u64::MAX));
    let mut message = format!("drain of {id} on {}: {outcome}", unit.node);
    // A stop that its agent forced is known only from its report, with no length.
    if !took.is_zero() {
        message = format!("{message} after {took:?}");
    }
    let late = state.clock.wall().since(end).as_secs();
    if late > 0 {
        message = format!("{message}, reported {late}s later");
    }
    if !report.reason.is_empty() {
        message = format!("{message}: {}", report.reason);
    }
    let event = Event::new(EventKind::Drain, message).of_unit(unit);
    record(state, Event { drain: Some(report), trace: draining.trace, ..event });
    counted
}

/// The action that has failed, if its run still waits for the step's release to be withdrawn. It reports
/// these drains but does not own them: the halt of a run cancels the drains of its actions.
fn withdrawal(state: &State, step: &StepId, cause: Cause) -> Option<ActionId> {
    let run = state.runs.under_way(&step.plan)?.id.clone();
    let id = ActionId { run, phase: Phase::Install, step: step.step.clone() };
    let is_its_doing = !matches!(cause, Cause::Signal | Cause::NodeDrain | Cause::Addresses);
    (is_its_doing && state.runs.action(&id)?.withdrawn).then_some(id)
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
