//! Replacing a built-in proxy with no gap.
//!
//! The new unit starts beside the old one and takes its port and its id. The old one is stopped
//! only once the new one is live, and until it ends, the new one confirms for both.

use usher_model::ids::UnitId;
use usher_model::level::Level;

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

/// A proxy gives its port only to a later unit that runs as the same user.
fn succeeds(state: &State, new: &Unit, old: &Unit) -> bool {
    let seat = |unit| {
        let spec = state.spec_of(unit)?;
        let listen = spec.router()?.balancer.listens()?;
        Some((&unit.node, listen, &spec.context.user))
    };
    old.life == Life::Started
        && old.id.serial < new.id.serial
        && seat(old).is_some_and(|old| Some(old) == seat(new))
        && state.nodes.get(&new.node).is_some_and(|node| node.level >= Level(1))
}
