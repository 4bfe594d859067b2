//! Named leases, for clients and for singletons.

use std::time::Duration;

use usher_model::agent::Renewal;
use usher_model::ids::{LeaseName, NodeName, Nonce, Token, UnitId};
use usher_model::text::head;

use crate::record::{Cause, Event, EventKind, Holder, Lease};
use crate::timers::Timer;
use crate::{Answer, Effect, Fleet, Rejection, RequestId};

const TTLS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);
const MOST_LEASES: usize = 10_000;
const MOST_WAITERS: usize = 1000;

pub(crate) struct Waiter {
    pub(crate) request: RequestId,
    pub(crate) holder: String,
    pub(crate) claim: Nonce,
    pub(crate) ttl: Duration,
    pub(crate) actor: String,
}

impl Fleet {
    /// Each gets a whole TTL, which outlasts any renewal by the last leader.
    pub(crate) fn resume_leases(&mut self) {
        for mut lease in self.db.leases.values().cloned().collect::<Vec<_>>() {
            if let Holder::Singleton(unit) = &lease.holder {
                self.index.singletons.insert(unit.clone());
                // Its renewals come with heartbeats, whose pace the node TTL sets.
                lease.ttl = lease.ttl.max(self.settings.node_ttl);
            }
            self.timers.set(Timer::Lease(lease.name.clone()), self.now.time + lease.ttl);
            self.db.leases.put(lease);
        }
    }

    /// `None` if the caller now waits.
    pub(crate) fn acquire(
        &mut self,
        name: LeaseName,
        waiter: Waiter,
        wait: bool,
    ) -> Result<Option<Answer>, Rejection> {
        if name.as_str().contains('/') {
            let message = format!("lease {name}: a name with a / is kept for singleton services");
            return Err(Rejection::Invalid(message));
        } else if !TTLS.contains(&waiter.ttl) {
            let message = format!("a lease's TTL is from 1s to 1h, not {:?}", waiter.ttl);
            return Err(Rejection::Invalid(message));
        }
        let Some(lease) = self.db.leases.get(&name) else {
            if self.db.leases.len() >= MOST_LEASES {
                return Err(Rejection::Exhausted(format!("{MOST_LEASES} leases are held already")));
            }
            return Ok(Some(self.grant_to_client(name, &waiter)));
        };
        if lease.holder.has_claim(waiter.claim) {
            let token = lease.token;
            return self.renew(name, token, waiter.claim).map(Some);
        } else if !wait {
            return Err(Rejection::LeaseHeld(name, lease.holder.to_string()));
        }
        let queue = self.waiters.entry(name.clone()).or_default();
        if let Some(earlier) = queue.iter_mut().find(|earlier| earlier.claim == waiter.claim) {
            // A repeated call keeps its place.
            let superseded = std::mem::replace(earlier, waiter).request;
            let rejection = Rejection::LeaseHeld(name, lease.holder.to_string());
            self.effects.push(Effect::Reply(superseded, Err(rejection)));
        } else if queue.len() < MOST_WAITERS {
            queue.push_back(waiter);
        } else {
            return Err(Rejection::Exhausted(format!("{MOST_WAITERS} wait for {name} already")));
        }
        Ok(None)
    }

    pub(crate) fn abandon(&mut self, request: RequestId) {
        self.waiters.retain(|_, queue| {
            queue.retain(|waiter| waiter.request != request);
            !queue.is_empty()
        });
    }

    fn grant_to_client(&mut self, name: LeaseName, waiter: &Waiter) -> Answer {
        let holder =
            Holder::Client { name: head(&waiter.holder, 255).to_owned(), claim: waiter.claim };
        let token = self.grant(name, holder, waiter.ttl, Some(&waiter.actor));
        Answer::Lease { token, ttl: waiter.ttl }
    }

    fn grant(
        &mut self,
        name: LeaseName,
        holder: Holder,
        ttl: Duration,
        actor: Option<&str>,
    ) -> Token {
        self.db.counters.token.0 += 1;
        let token = self.db.counters.token;
        self.timers.set(Timer::Lease(name.clone()), self.now.time + ttl);
        let lease = Lease { name, holder, token, ttl, granted: self.now.wall };
        let event = lease_event(&lease, EventKind::LeaseGranted, "was granted to");
        self.record(Event { actor: actor.map(str::to_owned), ..event });
        self.db.leases.put(lease);
        token
    }

    pub(crate) fn renew(
        &mut self,
        name: LeaseName,
        token: Token,
        claim: Nonce,
    ) -> Result<Answer, Rejection> {
        let own = |lease: &&Lease| lease.token == token && lease.holder.has_claim(claim);
        let Some(ttl) = self.db.leases.get(&name).filter(own).map(|lease| lease.ttl) else {
            return Err(Rejection::LeaseLost(name));
        };
        self.timers.set(Timer::Lease(name), self.now.time + ttl);
        Ok(Answer::Lease { token, ttl })
    }

    pub(crate) fn release(
        &mut self,
        name: &LeaseName,
        token: Token,
        claim: Nonce,
    ) -> Result<Answer, Rejection> {
        if let Some(Lease { holder, .. }) = self.db.leases.get(name).filter(|it| it.token == token)
        {
            if !holder.has_claim(claim) {
                return Err(Rejection::Precondition(format!(
                    "lease {name} is held by {holder} under another claim; only its holder can release it"
                )));
            }
            self.pass_on(name, EventKind::LeaseReleased, "was released by");
        }
        Ok(Answer::Done)
    }

    pub(crate) fn expire_lease(&mut self, name: &LeaseName) {
        if let Some(Holder::Singleton(unit)) = self.db.leases.get(name).map(|l| l.holder.clone()) {
            self.doom(&unit, Cause::LeaseLost);
        }
        self.pass_on(name, EventKind::LeaseExpired, "expired in the hands of");
    }

    fn pass_on(&mut self, name: &LeaseName, kind: EventKind, what: &str) {
        let Some(lease) = self.db.leases.get(name).cloned() else { return };
        self.db.leases.delete(name);
        if let Holder::Singleton(unit) = &lease.holder {
            self.index.singletons.remove(unit);
        }
        self.timers.cancel(&Timer::Lease(name.clone()));
        self.record(lease_event(&lease, kind, what));
        self.dirty.steps.extend(name.singleton());
        if let Some(mut queue) = self.waiters.remove(name)
            && let Some(next) = queue.pop_front()
        {
            let answer = self.grant_to_client(name.clone(), &next);
            self.effects.push(Effect::Reply(next.request, Ok(answer)));
            if !queue.is_empty() {
                self.waiters.insert(name.clone(), queue);
            }
        }
    }

    pub(crate) fn grant_singleton(&mut self, id: &UnitId) {
        let (name, holder) = (LeaseName::of_singleton(&id.step), Holder::Singleton(id.clone()));
        self.index.singletons.insert(id.clone());
        self.grant(name, holder, self.settings.node_ttl, None);
    }

    fn singleton_lease(&self, id: &UnitId) -> Option<&Lease> {
        let lease = self.db.leases.get(&LeaseName::of_singleton(&id.step))?;
        matches!(&lease.holder, Holder::Singleton(holder) if holder == id).then_some(lease)
    }

    pub(crate) fn singleton_token(&self, id: &UnitId) -> Option<Token> {
        self.singleton_lease(id).map(|lease| lease.token)
    }

    /// Only for a unit whose agent says that it has no process.
    pub(crate) fn release_singleton(&mut self, id: &UnitId) {
        if let Some(name) = self.singleton_lease(id).map(|lease| lease.name.clone()) {
            self.pass_on(&name, EventKind::LeaseReleased, "was released by");
        }
    }

    pub(crate) fn renew_singletons(&mut self, node: &NodeName) -> Vec<Renewal> {
        let Some(here) = self.index.units_on.get(node) else { return Vec::new() };
        let holders = here.intersection(&self.index.singletons).filter(|id| self.is_on(id, node));
        let renewals: Vec<Renewal> = holders
            .filter_map(|unit| {
                let lease = self.singleton_lease(unit)?;
                Some(Renewal { unit: unit.clone(), token: lease.token, ttl: lease.ttl })
            })
            .collect();
        for Renewal { unit, ttl, .. } in &renewals {
            self.timers
                .set(Timer::Lease(LeaseName::of_singleton(&unit.step)), self.now.time + *ttl);
        }
        renewals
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
