//! Replacing a plan's router.
//!
//! A new built-in proxy starts beside the old one and takes its port and its id. The old one is stopped
//! only once the new one is live, and until it ends, the new one confirms for both.
//!
//! A router of a remote balancer leaves it filled, as its successor may drive the same one. The
//! successor empties it if it does not.

use std::sync::Arc;

use usher_model::ids::UnitId;
use usher_model::level::Level;
use usher_model::spec::{Former, Succession};

use super::ready::is_live_router;
use crate::State;
use crate::record::{Life, Role, Unit};
use crate::state::Tag;

fn holder_of<'a>(state: &'a State, unit: &Unit) -> Option<&'a UnitId> {
    state.routers.get(&unit.router_id())?.unit.as_ref()
}

/// False for a proxy whose id another unit holds: it has handed over, or has yet to take over.
pub(super) fn speaks_for_router(state: &State, unit: &Unit) -> bool {
    holder_of(state, unit).is_none_or(|holder| *holder == unit.id)
}

/// It only finishes its requests, and the drains of a service that it no longer routes wait for its end.
pub(super) fn has_handed_over(state: &State, unit: &Unit) -> bool {
    unit.role == Role::Router && holder_of(state, unit).is_some_and(|it| it.serial > unit.id.serial)
}

/// Whether `new` may start while `old` runs. A silent proxy may be too stuck to hand over.
pub(super) fn can_take_over(state: &State, new: &Unit, old: &Unit) -> bool {
    succeeds(state, new, old)
        && state.nodes.get(&new.node).is_some_and(|node| node.level >= Level(1))
        && holder_of(state, old) == Some(&old.id)
        && state.routers.contact(&old.router_id()).is_some_and(|contact| !contact.silent)
}

/// Whether a proxy that is to go must run on, for a successor that is not yet live.
pub(super) fn awaits_successor(state: &State, old: &Unit) -> bool {
    let awaited = |new: &Unit| match new.life == Life::Pending {
        true => can_take_over(state, new, old),
        false => {
            succeeds(state, new, old)
                && holder_of(state, old).is_some_and(|it| *it == old.id || *it == new.id)
                && !is_live_router(state, new)
        }
    };
    old.role == Role::Router
        && state
            .units
            .beside(&old.id.step, &old.node)
            .any(|new| state.roster.has(&new.id, Tag::Keeper) && awaited(new))
}

/// A proxy gives its port only to a later unit, which may listen on another IP address.
fn succeeds(state: &State, new: &Unit, old: &Unit) -> bool {
    let seat = |unit| {
        let listen = state.spec_of(unit)?.router()?.balancer.listens()?;
        Some((&unit.node, listen.port()))
    };
    old.life == Life::Started
        && old.id.serial < new.id.serial
        && seat(old).is_some_and(|old| Some(old) == seat(new))
}

/// How many of a step's oldest units are looked at for a predecessor on another node.
const OLDEST: usize = 8;

/// For a router that is about to be created. One that follows as the same user on the same node
/// needs none: it finds the files that its predecessor kept.
pub(crate) fn former(state: &State, new: &Unit) -> Option<Arc<Former>> {
    let spec = state.spec_of(new).filter(|_| new.role == Role::Router)?;
    let (router, step) = (spec.router()?, &new.id.step);
    let known = |it: &&Unit| it.role == Role::Router && (it.served || it.former.is_some());
    let here = state.units.beside(step, &new.node).filter(known).max_by_key(|it| it.served);
    let old = here.or_else(|| state.units.of_step(step).take(OLDEST).find(known))?;
    let former = if old.served {
        let before = state.spec_of(old)?;
        let theirs = before.router()?;
        let changed = (&theirs.balancer, &before.context) != (&router.balancer, &spec.context);
        let out_of_reach = match old.node == new.node {
            true => before.context.user != spec.context.user,
            false => theirs.balancer.is_shared(),
        };
        (changed && out_of_reach)
            .then(|| Arc::new(Former { router: theirs.clone(), context: before.context.clone() }))?
    } else {
        old.former.clone()?
    };
    let routes_alike =
        (&former.router.service, &former.router.port) == (&router.service, &router.port);
    (routes_alike && former.router.balancer.may_be_same(&router.balancer)).then_some(former)
}

/// `None` if it takes nothing over.
pub(crate) fn succession(state: &State, new: &Unit) -> Option<Succession> {
    if new.role != Role::Router || state.nodes.get(&new.node)?.level < Level(1) {
        return None;
    }
    let holder = holder_of(state, new).and_then(|id| state.units.get(id));
    let relieved = holder.filter(|old| succeeds(state, new, old));
    let port_from = relieved.and_then(|old| state.spec_of(old)?.router()?.balancer.listens());
    Some(Succession { former: new.former.as_deref().cloned(), port_from })
        .filter(|it| *it != Succession::default())
}
