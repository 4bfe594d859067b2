//! Clients' requests for named leases.

use std::time::Duration;

use usher_model::ids::{LeaseName, Nonce, Token};

use crate::act::leases;
use crate::state::Waiter;
use crate::{Answer, Effect, Rejection, State};

const TTLS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);
const MOST_LEASES: usize = 10_000;
const MOST_WAITERS: usize = 1000;

/// `None` if the caller now waits.
pub(super) fn acquire(
    state: &mut State,
    name: LeaseName,
    waiter: Waiter,
    wait: bool,
) -> Result<Option<Answer>, Rejection> {
    if name.as_str().contains('/') {
        return Err(Rejection::Invalid(format!(
            "lease {name}: a name with a / is kept for singleton services"
        )));
    } else if !TTLS.contains(&waiter.ttl) {
        return Err(Rejection::Invalid(format!(
            "a lease's TTL is from 1s to 1h, not {:?}",
            waiter.ttl
        )));
    }
    if state.leases.get(&name).is_none() {
        if state.leases.len() >= MOST_LEASES {
            return Err(Rejection::Exhausted(format!("{MOST_LEASES} leases are held already")));
        }
        leases::keep_for_unknown(state, &name, waiter.ttl);
    }
    let Some(lease) = state.leases.get(&name) else {
        return Ok(Some(leases::grant_to_client(state, name, &waiter)));
    };
    let held = Rejection::LeaseHeld(name.clone(), lease.holder.to_string());
    let others = || state.leases.waiters(&name).filter(|other| other.claim != waiter.claim).count();
    if lease.holder.has_claim(waiter.claim) {
        let token = lease.token;
        return renew(state, name, token, waiter.claim).map(Some);
    } else if !wait {
        return Err(held);
    } else if others() >= MOST_WAITERS {
        return Err(Rejection::Exhausted(format!("{MOST_WAITERS} wait for {name} already")));
    } else if let Some(superseded) = state.leases.enqueue(&name, waiter) {
        state.outbox.send(Effect::Reply(superseded, Err(held)));
    }
    Ok(None)
}

pub(super) fn renew(
    state: &mut State,
    name: LeaseName,
    token: Token,
    claim: Nonce,
) -> Result<Answer, Rejection> {
    let lease =
        state.leases.get(&name).filter(|it| it.token == token && it.holder.has_claim(claim));
    let Some(ttl) = lease.map(|lease| lease.ttl) else { return Err(Rejection::LeaseLost(name)) };
    state.leases.renew(&name, state.clock.now());
    Ok(Answer::Lease { token, ttl })
}

pub(super) fn release(
    state: &mut State,
    name: &LeaseName,
    token: Token,
    claim: Nonce,
) -> Result<Answer, Rejection> {
    match state.leases.get(name).filter(|lease| lease.token == token).map(|lease| &lease.holder) {
        Some(holder) if !holder.has_claim(claim) => {
            return Err(Rejection::Precondition(format!(
                "lease {name} is held by {holder} under another claim; only its holder can release it"
            )));
        }
        Some(_) => leases::release(state, name),
        None => {}
    }
    Ok(Answer::Done)
}
