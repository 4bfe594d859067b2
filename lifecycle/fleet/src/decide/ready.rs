//! The degrees of being ready. Each asks for more than the one before:
//!
//! | Word | An instance | A router |
//! |---|---|---|
//! | ready | Passes its probe, by its agent's word. | |
//! | serving | Is in its service's set, and not draining. | |
//! | working | Serves and is ready, on a node that is present. | Has applied the set, and is not silent or faulty. |
//! | counted | Works, is not about to go, and has not just crashed in its rollout. | Is live. |
//! | available | Is counted, and the routers have added it. | Is counted. |

use std::collections::BTreeSet;

use usher_model::ids::{LeaseName, Revision, RouterId, StepId, UnitId};

use super::handover::speaks_for_router;
use crate::record::{Life, Role, Router, TaskKind, Unit};
use crate::state::{Contact, Tag};
use crate::{RouterStep, State, Wait};

/// The leader's contact with the router that this unit runs now.
fn contact_of<'a>(state: &'a State, unit: &Unit) -> Option<&'a Contact> {
    let runs = unit.role == Role::Router && unit.life == Life::Started && unit.has_process();
    (runs && speaks_for_router(state, unit)).then(|| state.routers.contact(&unit.router_id()))?
}

pub(crate) fn is_live_router(state: &State, unit: &Unit) -> bool {
    contact_of(state, unit).is_some_and(Contact::is_live)
}

/// A router that is only reconnecting still does.
pub(crate) fn works(state: &State, unit: &Unit) -> bool {
    let routes = || unit.served && contact_of(state, unit).is_some_and(|contact| !contact.is_out());
    ((unit.is_serving() && !unit.is_busy()) || routes()) && state.nodes.is_present(&unit.node)
}

/// Whether it works, and no balancer keeps requests from it.
pub(crate) fn gets_requests(state: &State, unit: &Unit) -> bool {
    works(state, unit) && held_down(state, unit).is_none()
}

/// Whether the rollout that is under way made it, and it has served.
pub(crate) fn is_relied_on(state: &State, unit: &Unit) -> bool {
    let rolling = || state.steps.get(&unit.id.step).and_then(|step| step.rolling());
    unit.role == Role::Instance && unit.served && rolling().is_some_and(|it| it.has_made(unit))
}

/// How often it has lately crashed in its rollout. A probe can pass before a program has loaded, as where
/// a server binds its port first.
pub(super) fn relapses(state: &State, unit: &Unit) -> u32 {
    if is_relied_on(state, unit) { state.deadlines.relapses(&unit.id) } else { 0 }
}

/// Whether it would be counted if it were in service.
pub(super) fn would_count(state: &State, unit: &Unit) -> bool {
    let ready = (unit.role == Role::Instance && unit.is_ready()) || is_live_router(state, unit);
    ready && unit.discarded.is_none() && state.nodes.is_up(&unit.node)
}

pub(super) fn router_wait(state: &State, id: &RouterId, unit: &Unit, step: RouterStep) -> Wait {
    let trouble = state.routers.get(id).zip(state.routers.contact(id)).and_then(|(router, it)| {
        it.trouble().or_else(|| it.exception(router, unit).map(str::to_owned))
    });
    Wait::Router { router: id.clone(), unit: unit.id.clone(), step, trouble }
}

/// The wait for a router whose balancer has this serving instance, and sends it no requests.
pub(crate) fn held_down(state: &State, unit: &Unit) -> Option<Wait> {
    let mut routers = unit.is_serving().then(|| state.routers.for_unit(unit))?;
    let (router, _) = routers.find(|(router, it)| it.exception(router, unit).is_some())?;
    Some(router_wait(state, &router.id, unit, RouterStep::Add))
}

/// The serving instances to which this router's balancer sends no requests.
pub(super) fn held_down_by<'a>(
    state: &'a State,
    (router, contact): (&'a Router, &'a Contact),
) -> impl Iterator<Item = &'a Unit> {
    let pending = contact.sound().into_iter().flat_map(|link| link.pending.keys());
    let units = pending.flat_map(|at| state.units.at(&router.service, *at));
    units.filter(|unit| unit.is_serving() && contact.exception(router, unit).is_some())
}

/// Whose word on an addition is waited for.
#[derive(Clone, Copy)]
pub(super) struct Strictness {
    /// Also that of a router that is silent or faulty, unless it is a client.
    pub of_silent: bool,
    /// A run may be the cure for instances that a balancer holds down. So in the budget, those up to
    /// this serial count all the same. They are the first to be drained.
    pub excused_until: u64,
}

impl Strictness {
    /// A silent router is passed over, so that a drain can begin and name it at its deadline.
    pub const USUAL: Self = Self { of_silent: false, excused_until: 0 };

    fn heeds(self, (router, contact): &(&Router, &Contact)) -> bool {
        !router.is_remnant() && (!contact.is_out() || (self.of_silent && !router.transient))
    }
}

/// The wait for a router that has yet to add a serving instance.
pub(super) fn addition(state: &State, unit: &Unit, strictness: Strictness) -> Option<Wait> {
    let excused = unit.id.serial <= strictness.excused_until;
    let mut routers = state.routers.for_unit(unit).filter(|it| strictness.heeds(it));
    let (router, _) = routers.find(|(router, contact)| match excused {
        true => contact.applied() < Some(unit.revision),
        false => !contact.has_followed(router, unit),
    })?;
    Some(router_wait(state, &router.id, unit, RouterStep::Add))
}

/// The working instances that a router has yet to add, found without a look at the others.
pub(super) fn unadded<'a>(
    state: &'a State,
    step: &'a StepId,
    strictness: Strictness,
) -> impl Iterator<Item = (UnitId, Wait)> {
    let routers = || state.routers.of(step).filter(move |it| strictness.heeds(it));
    let first = |contact: &Contact| contact.applied().map_or(0, |Revision(applied)| applied + 1);
    let from = routers().map(|(_, contact)| first(contact)).min();
    let held = routers().flat_map(|it| held_down_by(state, it));
    let held = held.filter(|unit| Some(unit.revision.0) < from && works(state, unit));
    let held: BTreeSet<UnitId> = held.map(|unit| unit.id.clone()).collect();
    let recent =
        from.into_iter().flat_map(|from| state.roster.within(step, Tag::Working, from..=u64::MAX));
    held.into_iter()
        .chain(recent)
        .filter_map(move |id| addition(state, &state.units[&id], strictness).map(|wait| (id, wait)))
}

/// The wait for a node whose agent is too old for this replica, job or `create`, or for this work
/// on manifests.
pub(crate) fn upgrade_for(state: &State, unit: &Unit) -> Option<Wait> {
    let spec = state.spec_of(unit)?;
    let prepares = matches!(unit.role, Role::Task(TaskKind::Job | TaskKind::Create, _));
    let matters =
        unit.is_replica() || prepares || (spec.manifests().is_some() && unit.role != Role::Watch);
    matters.then(|| state.nodes.upgrade(&unit.node, spec))?
}

/// `None` once a wanted replica needs nothing more than to be added by the routers.
pub(super) fn readiness(state: &State, unit: &Unit) -> Option<Wait> {
    let (id, node) = (unit.id.clone(), unit.node.clone());
    let current = unit.status.as_ref().is_some_and(|status| status.edition == unit.edition);
    let wait = if let Some(wait) = upgrade_for(state, unit) {
        wait
    } else if !unit.is_prepared() {
        Wait::Prepare { unit: id, node, note: unit.complaint() }
    } else if is_standby(state, unit) {
        return None;
    } else if let Some(contact) = contact_of(state, unit).filter(|_| current) {
        let id = unit.router_id();
        if contact.is_live() {
            let held = held_down_by(state, (state.routers.get(&id)?, contact)).next()?;
            return Some(router_wait(state, &id, held, RouterStep::Add));
        }
        router_wait(state, &id, unit, RouterStep::Start)
    } else if unit.role == Role::Router || !unit.is_ready() || !current {
        Wait::Ready { unit: id, node, note: unit.complaint() }
    } else if relapses(state, unit) > 0 {
        Wait::Ready { unit: id, node, note: "it has crashed, and must show that it lasts".into() }
    } else {
        return None;
    };
    Some(state.nodes.absence(&unit.node).unwrap_or(wait))
}

/// Whether it is a singleton that waits while another holds the lease.
pub(super) fn is_standby(state: &State, unit: &Unit) -> bool {
    unit.life == Life::Pending
        && state.spec_of(unit).is_some_and(|spec| spec.is_singleton())
        && state.leases.get(&LeaseName::of_singleton(&unit.id.step)).is_some()
}

/// The wait for a unit to end.
pub(crate) fn end_of(state: &State, unit: &Unit) -> Wait {
    let (id, node) = (unit.id.clone(), unit.node.clone());
    state.nodes.absence(&unit.node).unwrap_or_else(|| match unit.is_task() && unit.is_wanted() {
        true => {
            let note = unit.status.as_ref().map(|status| status.note.clone());
            Wait::Task { unit: id, node, note: note.unwrap_or_default() }
        }
        false => Wait::Stop { unit: id, node },
    })
}
