//! The routers on record, and what each has confirmed on its present stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use smart_default::SmartDefault;
use usher_model::ids::{NodeName, Nonce, Revision, RouterId, StepId};
use usher_model::route::Pending;
use usher_model::time::{Time, WallTime};

use super::table::{Change, Table, record, stored};
use crate::StreamId;
use crate::agenda::Subject;
use crate::planted::Bug;
use crate::record::{Router, Unit};
use crate::track::{Groups, Map};

record!(Router in "router" by id: RouterId,
    const SUBJECTS: &'static [fn(RouterId) -> Subject] = &[Subject::Router];
);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contact {
    pub silent: bool,
    /// A client that sends heartbeats, but does not apply what it is sent.
    pub stalled: bool,
    pub link: Option<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub stream: StreamId,
    pub process: Nonce,
    pub applied: Option<Revision>,
    /// The exceptions to `applied`.
    pub pending: Arc<Pending>,
    pub blind: bool,
    /// What keeps it from seeing requests in flight, or empty.
    pub doubt: String,
    pub fault: Option<String>,
    /// When it last went from having no fault to having one.
    pub faulted: WallTime,
    pub counting: Counting,
    /// It has no unit on record, and has been told to retire.
    pub dismissed: bool,
}

/// Whether a router reports how requests end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counting {
    Off,
    /// It has yet to say whether its service has traffic.
    Asked,
    Reporting,
}

impl Contact {
    /// Its link, unless it has a fault.
    pub fn sound(&self) -> Option<&Link> {
        self.link.as_ref().filter(|link| link.fault.is_none())
    }

    pub fn applied(&self) -> Option<Revision> {
        self.sound()?.applied
    }

    /// Whether the balancer has followed the last change to this unit's endpoint.
    pub fn has_followed(&self, router: &Router, unit: &Unit) -> bool {
        self.applied() >= Some(unit.revision) && self.exception(router, unit).is_none()
    }

    /// The router's reason, if it has made an exception of this unit's address. A client's word
    /// takes no instance out of service.
    pub fn exception(&self, router: &Router, unit: &Unit) -> Option<&str> {
        let ignored = unit.is_serving() && (router.transient || Bug::DeafToRouters.is_planted());
        let address = unit.endpoint.as_ref().filter(|_| !ignored)?.socket(&router.port)?;
        self.sound()?.pending.get(&address).map(String::as_str)
    }

    /// Whether waiting for it looks hopeless. One that is merely reconnecting is not.
    pub fn is_out(&self) -> bool {
        self.silent || self.stalled || self.link.as_ref().is_some_and(|link| link.fault.is_some())
    }

    pub fn doubt(&self) -> Option<&str> {
        self.link.as_ref().map(|link| link.doubt.as_str()).filter(|doubt| !doubt.is_empty())
    }

    pub fn counting(&self) -> Option<Counting> {
        self.link.as_ref().map(|link| link.counting)
    }

    pub fn is_live(&self) -> bool {
        !self.silent && self.applied().is_some()
    }

    pub fn trouble(&self) -> Option<String> {
        match &self.link {
            Some(Link { fault: Some(fault), .. }) => Some(fault.clone()),
            Some(_) if self.silent => Some("it is silent".to_owned()),
            Some(_) => self.stalled.then(|| "it does not apply what it is sent".to_owned()),
            None => Some("it is not connected".to_owned()),
        }
    }
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Routers {
    rows: Table<Router>,
    contacts: Map<RouterId, Contact>,
    #[default(Map::of(&[Subject::RouterLiveness]))]
    heard: Map<RouterId, Time>,
    /// The first revision that a client has yet to apply, and when it was sent.
    owed: Map<RouterId, (Revision, Time)>,
    /// The latest that each stream was sent, beyond which it can confirm nothing.
    sent: OrdMap<RouterId, Revision>,
    /// Those whose new stream has not had its snapshot.
    fresh: BTreeSet<RouterId>,
    of_service: Groups<StepId, RouterId>,
    placed_by: Groups<StepId, RouterId>,
    placed_on: Groups<NodeName, RouterId>,
}

impl Routers {
    pub fn get(&self, id: &RouterId) -> Option<&Router> {
        self.rows.get(id)
    }

    pub fn contact(&self, id: &RouterId) -> Option<&Contact> {
        self.contacts.get(id)
    }

    pub fn stream(&self, id: &RouterId) -> Option<StreamId> {
        Some(self.contact(id)?.link.as_ref()?.stream)
    }

    pub fn all(&self) -> impl Iterator<Item = &Router> {
        self.rows.range(..)
    }

    /// The services that have a router.
    pub fn services(&self) -> impl Iterator<Item = &StepId> {
        self.of_service.groups()
    }

    pub fn of(&self, service: &StepId) -> impl Iterator<Item = (&Router, &Contact)> + use<'_> {
        self.of_service.keys(service).filter_map(|id| self.get(id).zip(self.contact(id)))
    }

    /// Those that may send requests to this unit.
    pub fn for_unit<'a>(
        &'a self,
        unit: &'a Unit,
    ) -> impl Iterator<Item = (&'a Router, &'a Contact)> {
        let routers =
            unit.endpoint.iter().flat_map(|it| self.of(&unit.id.step).map(move |r| (it, r)));
        routers.filter(|(it, (router, _))| router.port_of(it).is_some()).map(|(_, it)| it)
    }

    pub fn placed_by(&self, step: &StepId) -> impl Iterator<Item = &RouterId> + use<'_> {
        self.placed_by.keys(step)
    }

    pub fn placed_on(&self, node: &NodeName) -> impl Iterator<Item = &RouterId> + use<'_> {
        self.placed_on.keys(node)
    }

    pub fn heard(&self, id: &RouterId) -> Option<Time> {
        self.heard.get(id).copied()
    }

    pub fn owed_since(&self, id: &RouterId) -> Option<Time> {
        self.owed.get(id).map(|(_, since)| *since)
    }

    pub fn was_sent(&self, id: &RouterId, revision: Revision) -> bool {
        self.sent.get(id) >= Some(&revision)
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.rows.subjects().chain(self.heard.subjects())
    }
}

/// Transitions.
impl Routers {
    fn reindex(&mut self, (old, new): Change<Router>) {
        let both = [old.as_deref(), new.as_deref()];
        let [from, to] = both.map(|it| it.map(|it| (it.service.clone(), it.id.clone())));
        self.of_service.shift(from, to);
        let placed = both.map(|it| it.and_then(|it| Some((it.id.placement()?, it.id.clone()))));
        let [from, to] = placed.clone().map(|it| it.map(|((step, _), id)| (step, id)));
        self.placed_by.shift(from, to);
        let [from, to] = placed.map(|it| it.map(|((_, node), id)| (node, id)));
        self.placed_on.shift(from, to);
    }

    /// It has confirmed nothing so far. A new leader does this for each router, with no stream.
    pub fn register(&mut self, router: Router, stream: Option<(StreamId, Nonce)>, now: Time) {
        let id = router.id.clone();
        let change = self.rows.put(router);
        self.reindex(change);
        let (applied, pending, blind, fault) = (None, Arc::default(), false, None);
        let link = stream.map(|(stream, process)| Link {
            stream,
            process,
            applied,
            pending,
            blind,
            doubt: String::new(),
            fault,
            faulted: WallTime::default(),
            counting: Counting::Off,
            dismissed: false,
        });
        let stalled = self.contact(&id).is_some_and(|contact| contact.stalled);
        self.contacts.set(&id, Some(Contact { silent: false, stalled, link }));
        self.heard.set(&id, Some(now));
        self.sent.remove(&id);
        self.fresh.extend(stream.map(|_| id));
    }

    /// Its stream, and what it has confirmed there, stay.
    pub fn amend(&mut self, router: Router) {
        let change = self.rows.put(router);
        self.reindex(change);
    }

    pub fn remove(&mut self, id: &RouterId) {
        let change = self.rows.delete(id);
        self.reindex(change);
        self.contacts.set(id, None);
        self.heard.set(id, None);
        self.owed.set(id, None);
        self.sent.remove(id);
    }

    pub fn disconnect(&mut self, id: &RouterId) {
        self.contacts.edit(id, |contact| contact.link = None);
    }

    pub fn hear(&mut self, id: &RouterId, now: Time) {
        self.heard.edit(id, |heard| *heard = now);
    }

    /// The leader has been paused, which is not the routers' fault.
    pub fn recall(&mut self, now: Time) {
        for id in self.heard.keys().cloned().collect::<Vec<_>>() {
            self.hear(&id, now);
            self.owed.edit(&id, |(_, since)| *since = now);
        }
    }

    pub fn set_liveness(&mut self, id: &RouterId, silent: bool, stalled: bool) {
        self.contacts.edit(id, |contact| (contact.silent, contact.stalled) = (silent, stalled));
    }

    fn edit_link(&mut self, id: &RouterId, change: impl FnOnce(&mut Link)) {
        self.contacts.edit(id, |contact| _ = contact.link.as_mut().map(change));
    }

    pub fn note_applied(
        &mut self,
        id: &RouterId,
        revision: Revision,
        blind: bool,
        pending: Pending,
    ) {
        self.edit_link(id, |link| {
            (link.applied, link.blind, link.fault) = (Some(revision), blind, None);
            link.pending = Arc::new(pending);
        });
        if self.owed.get(id).is_some_and(|(owed, _)| *owed <= revision) {
            self.owed.set(id, None);
        }
    }

    pub fn set_counting(&mut self, id: &RouterId, counting: Counting) {
        self.edit_link(id, |link| link.counting = counting);
    }

    pub fn dismiss(&mut self, id: &RouterId) {
        self.edit_link(id, |link| link.dismissed = true);
    }

    pub fn note_doubt(&mut self, id: &RouterId, doubt: String) {
        self.edit_link(id, |link| link.doubt = doubt);
    }

    pub fn note_fault(&mut self, id: &RouterId, fault: String, now: WallTime) {
        self.edit_link(id, |link| {
            if link.fault.replace(fault).is_none() {
                link.faulted = now;
            }
        });
    }

    pub fn note_sent(&mut self, id: &RouterId, revision: Revision, now: Time) {
        self.sent.insert(id.clone(), revision);
        if self.get(id).is_some_and(|router| router.transient) && !self.owed.has(id) {
            self.owed.set(id, Some((revision, now)));
        }
    }

    pub fn take_fresh(&mut self) -> BTreeSet<RouterId> {
        std::mem::take(&mut self.fresh)
    }
}

stored!(Routers; indexed: rows);
