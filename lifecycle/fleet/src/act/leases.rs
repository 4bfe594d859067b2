//! Granting a lease, and passing it on.

use std::time::Duration;

use usher_model::ids::{LeaseName, Nonce, Token, UnitId};
use usher_model::text::head;

use super::record;
use crate::record::{Cause, Event, EventKind, Holder, Lease};
use crate::state::Waiter;
use crate::{Answer, Effect, State};

/// It gets a whole TTL, which outlasts any renewal by the last leader.
pub(super) fn resume(state: &mut State, mut lease: Lease) {
    let mut node = None;
    if let Holder::Singleton(unit) = &lease.holder {
        node = state.units.get(unit).map(|unit| unit.node.clone());
        lease.ttl = lease.ttl.max(state.term.settings.singleton_ttl);
    }
    state.leases.grant(lease, node, state.clock.now());
}

/// A lease that looks free may have been granted after the backup that was restored. So it is kept for
/// that holder until a TTL has passed. Returns whether it now is.
pub(crate) fn keep_for_unknown(state: &mut State, name: &LeaseName, ttl: Duration) -> bool {
    let now = state.clock.now();
    let Some(until) = state.term.restored.map(|it| it + ttl).filter(|it| now < *it) else {
        return false;
    };
    let holder = Holder::Client { name: "whoever had it at the restore".into(), claim: Nonce(0) };
    let (name, granted) = (name.clone(), state.clock.wall());
    resume(state, Lease { name, holder, token: Token(0), ttl: until - now, granted });
    true
}

pub(crate) fn grant_to_client(state: &mut State, name: LeaseName, waiter: &Waiter) -> Answer {
    let holder = Holder::Client { name: head(&waiter.holder, 255).to_owned(), claim: waiter.claim };
    Answer::Lease {
        token: grant(state, name, holder, waiter.ttl, Some(&waiter.actor)),
        ttl: waiter.ttl,
    }
}

/// Returns whether it got the lease.
pub(super) fn grant_to_singleton(state: &mut State, id: &UnitId) -> bool {
    let (name, ttl) = (LeaseName::of_singleton(&id.step), state.term.settings.singleton_ttl);
    if keep_for_unknown(state, &name, ttl) {
        return false;
    }
    grant(state, name, Holder::Singleton(id.clone()), ttl, None);
    true
}

fn grant(
    state: &mut State,
    name: LeaseName,
    holder: Holder,
    ttl: Duration,
    actor: Option<&str>,
) -> Token {
    let token = state.log.new_token();
    let lease = Lease { name, holder, token, ttl, granted: state.clock.wall() };
    let event = lease_event(&lease, EventKind::LeaseGranted, "was granted to");
    record(state, Event { actor: actor.map(str::to_owned), ..event });
    resume(state, lease);
    token
}

pub(super) fn expire(state: &mut State, name: &LeaseName) {
    if let Some(Holder::Singleton(unit)) = state.leases.get(name).map(|lease| lease.holder.clone())
    {
        state.units.discard(&unit, Cause::LeaseLost);
    }
    pass_on(state, name, EventKind::LeaseExpired, "expired in the hands of");
}

pub(crate) fn release(state: &mut State, name: &LeaseName) {
    pass_on(state, name, EventKind::LeaseReleased, "was released by");
}

/// Only for a unit whose agent says that it has no process.
pub(crate) fn release_singleton(state: &mut State, id: &UnitId) {
    if let Some(name) = state.leases.held_by(id).map(|lease| lease.name.clone()) {
        release(state, &name);
    }
}

fn pass_on(state: &mut State, name: &LeaseName, kind: EventKind, what: &str) {
    let Some(event) = state.leases.get(name).map(|lease| lease_event(lease, kind, what)) else {
        return;
    };
    record(state, event);
    if let Some(next) = state.leases.end(name) {
        let answer = grant_to_client(state, name.clone(), &next);
        state.outbox.send(Effect::Reply(next.request, Ok(answer)));
    }
}

fn lease_event(lease: &Lease, kind: EventKind, what: &str) -> Event {
    let Lease { name, holder, token, .. } = lease;
    let event = Event::new(kind, format!("lease {name} {what} {holder} (token {token})"));
    match holder {
        Holder::Singleton(unit) => Event { unit: Some(unit.clone()), ..event.of_step(&unit.step) },
        Holder::Client { .. } => event,
    }
}
