//! The routers on record, and what each has confirmed on its present stream.

use std::collections::BTreeMap;

use usher_model::agent::Refusal;
use usher_model::ids::{Incarnation, NodeName, Nonce, Revision, RouterId, StepId, UnitId};
use usher_model::route::{Confirmation, Hello, Pending, SILENCE, Update};
use usher_model::text::head;
use usher_model::time::Time;

use crate::fleet::Peer;
use crate::record::{Event, EventKind, Life, Router, Unit};
use crate::tables::unit_ids;
use crate::timers::Timer;
use crate::{Answer, Caller, Effect, Fleet, Rejection, RouterStep, StreamId, Wait};

const FAULT_LIMIT: usize = 1024;

pub(crate) struct Contact {
    pub(crate) heard: Time,
    pub(crate) silent: bool,
    pub(crate) link: Option<RouterLink>,
}

pub(crate) struct RouterLink {
    pub(crate) stream: StreamId,
    process: Nonce,
    /// It cannot confirm what it was never sent.
    pub(crate) sent: Option<Revision>,
    pub(crate) applied: Option<Revision>,
    /// The exceptions to `applied`.
    pending: Pending,
    pub(crate) blind: bool,
    pub(crate) fault: Option<String>,
    /// For each drain under way that it has confirmed, the revision of the withdrawal.
    pub(crate) drained: BTreeMap<UnitId, Revision>,
}

impl Contact {
    /// Its link, unless it has a fault.
    pub(crate) fn sound(&self) -> Option<&RouterLink> {
        self.link.as_ref().filter(|link| link.fault.is_none())
    }

    /// Whether the balancer has followed the last change to this unit's endpoint.
    pub(crate) fn has_applied(&self, router: &Router, unit: &Unit) -> bool {
        self.has_seen(unit) && self.exception(router, unit).is_none()
    }

    /// Whether it has applied that change, or made an exception of it.
    pub(crate) fn has_seen(&self, unit: &Unit) -> bool {
        self.sound().is_some_and(|link| link.applied >= Some(unit.revision))
    }

    /// The router's reason, if it has made an exception of this unit's address.
    pub(crate) fn exception(&self, router: &Router, unit: &Unit) -> Option<&str> {
        let address = unit.endpoint.as_ref()?.socket(&router.port)?;
        self.sound()?.pending.get(&address).map(String::as_str)
    }

    /// Whether waiting for it looks hopeless. One that is merely reconnecting is not.
    pub(crate) fn is_out(&self) -> bool {
        self.silent || self.link.as_ref().is_some_and(|link| link.fault.is_some())
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.silent && self.sound().is_some_and(|link| link.applied.is_some())
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        match &self.link {
            Some(RouterLink { fault: Some(fault), .. }) => Some(fault.clone()),
            Some(_) => self.silent.then(|| "it is silent".to_owned()),
            None => Some("it is not connected".to_owned()),
        }
    }
}

impl Fleet {
    pub(crate) fn resume_routers(&mut self) {
        for router in self.db.routers.values().cloned().collect::<Vec<_>>() {
            self.index.routers_of.entry(router.service).or_default().insert(router.id.clone());
            self.open_contact(&router.id, None);
        }
    }

    fn open_contact(&mut self, id: &RouterId, link: Option<RouterLink>) {
        self.contacts.insert(id.clone(), Contact { heard: self.now.time, silent: false, link });
        self.timers.set(Timer::Router(id.clone()), self.now.time + SILENCE);
        self.mark_router(id);
    }

    fn mark_router(&mut self, id: &RouterId) {
        self.dirty.steps.extend(self.db.routers.get(id).map(|router| router.service.clone()));
        if let Some((step, node)) = id.placement() {
            self.mark_step(&step);
            self.mark_node(&node);
            self.dirty.steps.extend(self.index.blocked.iter().cloned());
        }
    }

    /// The routers that may send requests to this unit.
    pub(crate) fn routers_for<'a>(
        &'a self,
        unit: &'a Unit,
    ) -> impl Iterator<Item = (&'a Router, &'a Contact)> {
        let ids = self.index.routers_of.get(&unit.id.step).into_iter().flatten();
        ids.filter_map(|id| Some((self.db.routers.get(id)?, self.contacts.get(id)?))).filter(
            |(router, _)| {
                unit.endpoint.as_ref().is_some_and(|e| e.ports.contains_key(&router.port))
            },
        )
    }

    /// Those that have yet to apply the last change to this unit's endpoint.
    pub(crate) fn routers_behind<'a>(
        &'a self,
        unit: &'a Unit,
    ) -> impl Iterator<Item = (&'a Router, &'a Contact)> {
        self.routers_for(unit).filter(|(router, contact)| !contact.has_applied(router, unit))
    }

    pub(crate) fn router_wait(&self, router: &RouterId, unit: &UnitId, step: RouterStep) -> Wait {
        let trouble = self.contacts.get(router).and_then(|contact| {
            let exception =
                || contact.exception(self.db.routers.get(router)?, self.db.units.get(unit)?);
            contact.trouble().or_else(|| exception().map(str::to_owned))
        });
        Wait::Router { router: router.clone(), unit: unit.clone(), step, trouble }
    }

    pub(crate) fn routers_placed_on(&self, node: &NodeName) -> Vec<RouterId> {
        let here = |id: &&RouterId| id.placement().is_some_and(|(_, on)| on == *node);
        self.db.routers.keys().filter(here).cloned().collect()
    }

    /// The routers on record that this step of a plan placed.
    pub(crate) fn routers_placed_by(&self, step: &StepId) -> Vec<RouterId> {
        let prefix = format!("{step}@");
        let Ok(from) = prefix.parse::<RouterId>() else { return Vec::new() };
        let ids = self.db.routers.range(from..).map(|router| &router.id);
        ids.take_while(|id| id.as_str().starts_with(&prefix)).cloned().collect()
    }

    fn router_refusal(&self, hello: &Hello) -> Option<Refusal> {
        if hello.cluster.as_ref().is_some_and(|cluster| *cluster != self.cluster) {
            return Some(Refusal::OtherCluster(self.cluster.clone()));
        }
        let Some((known, contact)) =
            self.db.routers.get(&hello.id).zip(self.contacts.get(&hello.id))
        else {
            // It was told to stop with no need to retire, so it must not fill its balancer now.
            let stopping = matches!(self.sender_of(hello)?.life, Life::Stopping(_));
            return stopping.then_some(Refusal::NameHeld);
        };
        let other = contact.link.as_ref().is_some_and(|link| link.process != hello.process);
        let moved = (&known.service, &known.port) != (&hello.service, &hello.port);
        if other && !contact.silent {
            Some(Refusal::NameTaken)
        } else if moved && hello.id.placement().is_none() {
            Some(Refusal::Invalid(format!(
                "router {id} is on record for another service or port ({}); choose another id, or \
                 empty its balancer and run `usher router forget {id}`",
                known.service,
                id = hello.id
            )))
        } else {
            None
        }
    }

    pub(crate) fn router_hello(&mut self, stream: StreamId, hello: Hello) {
        if let Some(refusal) = self.router_refusal(&hello) {
            self.effects.push(Effect::ToRouter(stream, Update::Refused(refusal)));
            return self.close(stream);
        }
        let retire = self.sender_of(&hello).is_some_and(|it| matches!(it.life, Life::Retiring(_)));
        let Hello { id, process, service, port, kind, transient, unit, .. } = hello;
        let unit = unit.filter(|unit| self.db.units.get(unit).is_some_and(|u| u.router_id() == id));
        self.disconnect_router(&id);
        unit.iter().for_each(|unit| self.drop_remnant(unit));
        let kind = head(&kind, 64).to_owned();
        let other = |r: &Router| (&r.service, &r.port, &r.kind) != (&service, &port, &kind);
        if self.db.routers.get(&id).is_some_and(other) && !self.keep_remnant(&id, unit.as_ref()) {
            let what = "was changed before it had emptied its old balancer, which may still route";
            self.drop_router(&id, EventKind::RouterForgotten, what, None);
        }
        let known = self.db.routers.get(&id).map(|router| router.registered);
        let router = Router {
            id: id.clone(),
            service: service.clone(),
            port,
            kind,
            transient,
            registered: known.unwrap_or(self.now.wall),
            unit,
        };
        if known.is_none() {
            let message = format!("router {id} routes {service}");
            self.record(Event::new(EventKind::RouterRegistered, message).of_router(&router));
        }
        self.db.routers.put(router);
        self.index.routers_of.entry(service).or_default().insert(id.clone());
        self.streams.insert(stream, Peer::Router(id.clone()));
        let (sent, applied, fault, drained) = (None, None, None, BTreeMap::new());
        let (pending, blind) = (Pending::new(), false);
        let link = RouterLink { stream, process, sent, applied, pending, blind, fault, drained };
        self.open_contact(&id, Some(link));
        self.dirty.snapshots.insert(id.clone());
        if retire {
            self.tell_router(&id, Update::Retire);
        }
    }

    /// Puts a router on record that has no stream.
    pub(crate) fn enter_router(&mut self, router: Router) {
        let id = router.id.clone();
        self.index.routers_of.entry(router.service.clone()).or_default().insert(id.clone());
        self.db.routers.put(router);
        self.open_contact(&id, None);
    }

    /// While a proxy is replaced, two units have its id.
    fn sender_of(&self, hello: &Hello) -> Option<&Unit> {
        let named = hello.unit.as_ref().and_then(|unit| self.db.units.get(unit));
        named.filter(|unit| unit.may_run()).or_else(|| self.process_of(&hello.id))
    }

    /// A unit that may be running a placed router.
    pub(crate) fn process_of(&self, id: &RouterId) -> Option<&Unit> {
        let (step, node) = id.placement()?;
        let unit =
            self.db.own_units(&step).find(|u| u.node == node && u.is_replica() && u.may_run());
        self.db.units.get(&unit?.id)
    }

    pub(crate) fn tell_router(&mut self, id: &RouterId, update: Update) {
        if let Some(link) = self.contacts.get(id).and_then(|contact| contact.link.as_ref()) {
            self.effects.push(Effect::ToRouter(link.stream, update));
        }
    }

    pub(crate) fn router_confirmation(&mut self, stream: StreamId, confirmation: Confirmation) {
        let Some(Peer::Router(id)) = self.streams.get(&stream).cloned() else { return };
        let Some(contact) = self.contacts.get_mut(&id) else { return };
        contact.heard = self.now.time;
        let was_silent = std::mem::take(&mut contact.silent);
        if was_silent {
            self.timers.set(Timer::Router(id.clone()), self.now.time + SILENCE);
        }
        let Some(link) = contact.link.as_mut() else { return };
        let news = was_silent || confirmation != Confirmation::Heartbeat;
        match confirmation {
            Confirmation::Heartbeat => self.tell_router(&id, Update::Alive),
            Confirmation::Applied { revision, blind, pending } if Some(revision) <= link.sent => {
                link.pending = pending;
                (link.applied, link.blind, link.fault) = (Some(revision), blind, None);
            }
            Confirmation::Drained { unit, incarnation, revision, cut }
                if Some(revision) <= link.sent =>
            {
                let withdrawn = self.db.units.get(&unit).and_then(withdrawal);
                if withdrawn == Some((incarnation, revision)) {
                    link.drained.retain(|unit, _| self.barriers.contains_key(unit));
                    link.drained.insert(unit.clone(), revision);
                    if let Some(why) = cut {
                        self.note_cut(&unit, format!("router {id}: {}", head(&why, FAULT_LIMIT)));
                    }
                }
            }
            Confirmation::Applied { .. } | Confirmation::Drained { .. } => {}
            Confirmation::Fault(fault) => link.fault = Some(head(&fault, FAULT_LIMIT).to_owned()),
            Confirmation::Unregister => {
                self.tell_router(&id, Update::Unregistered);
                self.drop_router(
                    &id,
                    EventKind::RouterUnregistered,
                    "has let go of everything",
                    None,
                );
            }
        }
        if news {
            self.mark_router(&id);
        }
    }

    pub(crate) fn router_detached(&mut self, id: &RouterId) {
        if let Some(contact) = self.contacts.get_mut(id) {
            contact.link = None;
        }
        self.mark_router(id);
    }

    /// On its next stream it confirms afresh.
    pub(crate) fn disconnect_router(&mut self, id: &RouterId) {
        if let Some(link) = self.contacts.get(id).and_then(|contact| contact.link.as_ref()) {
            self.close(link.stream);
        }
    }

    /// The built-in router is its own balancer, so nothing outlives its process.
    pub(crate) fn router_process_ended(&mut self, id: &RouterId) {
        if self.process_of(id).is_some() {
            return;
        }
        self.disconnect_router(id);
        if self.db.routers.get(id).is_some_and(|router| router.kind == "http") {
            self.drop_router(id, EventKind::RouterUnregistered, "has stopped", None);
        }
    }

    pub(crate) fn check_contact(&mut self, id: &RouterId) {
        let Some(contact) = self.contacts.get_mut(id) else { return };
        let (now, heard) = (self.now.time, contact.heard);
        contact.silent = now >= heard + SILENCE;
        if !contact.silent {
            return self.timers.set(Timer::Router(id.clone()), heard + SILENCE);
        }
        self.mark_router(id);
        if self.db.routers.get(id).is_some_and(|router| router.transient) {
            let expiry = heard + self.settings.node_ttl;
            if now < expiry {
                self.timers.set(Timer::Router(id.clone()), expiry);
            } else {
                self.drop_router(id, EventKind::RouterExpired, "expired", None);
            }
        }
    }

    pub(crate) fn forget_router(
        &mut self,
        caller: &Caller,
        id: &RouterId,
    ) -> Result<Answer, Rejection> {
        if !self.db.routers.contains_key(id) {
            let message = format!("there is no router {id}; `usher router list` shows them");
            return Err(Rejection::NotFound(message));
        }
        self.drop_router(id, EventKind::RouterForgotten, "was forgotten", Some(&caller.actor));
        Ok(Answer::Done)
    }

    /// Unless it unregistered, a drain that it had not confirmed can no longer be clean.
    pub(crate) fn drop_router(
        &mut self,
        id: &RouterId,
        kind: EventKind,
        what: &str,
        actor: Option<&str>,
    ) {
        let Some(router) = self.db.routers.get(id).cloned() else { return };
        let message = format!("router {id} {what}");
        let draining = self.barriers.range(unit_ids(&router.service)).map(|(unit, _)| unit);
        let unconfirmed = |unit: &&UnitId| {
            let unit = &self.db.units[*unit];
            self.routers_for(unit).any(|(r, contact)| r.id == *id && !has_drained(contact, unit))
        };
        let doubted =
            draining.filter(unconfirmed).filter(|_| kind != EventKind::RouterUnregistered);
        for unit in doubted.cloned().collect::<Vec<_>>() {
            self.db.units.edit(&unit, |unit| {
                if let Life::Draining(draining) = &mut unit.life {
                    draining.doubt = Some(message.clone());
                }
            });
        }
        self.disconnect_router(id);
        self.mark_router(id);
        self.db.routers.delete(id);
        self.contacts.remove(id);
        self.timers.cancel(&Timer::Router(id.clone()));
        if let Some(routers) = self.index.routers_of.get_mut(&router.service)
            && routers.remove(id)
            && routers.is_empty()
        {
            self.index.routers_of.remove(&router.service);
        }
        let event = Event::new(kind, message).of_router(&router);
        self.record(Event { actor: actor.map(str::to_owned), ..event });
    }
}

fn withdrawal(unit: &Unit) -> Option<(Incarnation, Revision)> {
    let endpoint = unit.endpoint.as_ref()?;
    Some((endpoint.incarnation, endpoint.draining?.revision))
}

/// Whether the router has confirmed this very drain.
pub(crate) fn has_drained(contact: &Contact, unit: &Unit) -> bool {
    let confirmed = contact.sound().and_then(|link| link.drained.get(&unit.id));
    confirmed.is_some_and(|revision| withdrawal(unit).is_some_and(|(_, of)| of == *revision))
}
