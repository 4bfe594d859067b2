//! Replacing a built-in proxy with no gap.
//!
//! The new unit starts beside the old one and takes its port and its id. The old one is stopped
//! only once the new one is live, and until it ends, the new one confirms for both.

use usher_model::ids::{RouterId, UnitId};
use usher_model::level::Level;
use usher_model::spec::Balancer;

use super::survey::Survey;
use crate::Fleet;
use crate::record::{EventKind, Life, Role, Router, Unit};

impl Fleet {
    /// False for a proxy whose id another unit holds: it has handed over, or has yet to take over.
    pub(super) fn speaks_for_router(&self, unit: &Unit) -> bool {
        self.holder_of(unit).is_none_or(|holder| *holder == unit.id)
    }

    fn holder_of(&self, unit: &Unit) -> Option<&UnitId> {
        self.db.routers.get(&unit.router_id())?.unit.as_ref()
    }

    /// Whether `new` may start while `old` runs. A silent proxy may be too stuck to hand over.
    pub(super) fn can_take_over(&self, new: &Unit, old: &Unit) -> bool {
        self.succeeds(new, old)
            && self.holder_of(old) == Some(&old.id)
            && self.contacts.get(&old.router_id()).is_some_and(|contact| !contact.silent)
    }

    /// Whether a proxy that is to go must run on, for a successor that is not yet live.
    pub(super) fn awaits_successor(&self, survey: &Survey, old: &Unit) -> bool {
        let awaited = |new: &Unit| match new.life {
            Life::Pending => self.can_take_over(new, old),
            _ => {
                self.succeeds(new, old)
                    && self.holder_of(old).is_some_and(|it| *it == old.id || *it == new.id)
                    && !self.is_live_router(new)
            }
        };
        old.role == Role::Router && survey.keepers.iter().any(|id| awaited(&self.db.units[id]))
    }

    /// A proxy gives its port only to a later unit that runs as the same user.
    fn succeeds(&self, new: &Unit, old: &Unit) -> bool {
        let seat = |unit| {
            let spec = self.spec_of(unit)?;
            let Balancer::Http { listen, .. } = spec.router()?.balancer else { return None };
            Some((&unit.node, listen, &spec.context.user))
        };
        old.life == Life::Started
            && old.id.serial < new.id.serial
            && seat(old).is_some_and(|old| Some(old) == seat(new))
            && self.db.nodes.get(&new.node).is_some_and(|node| node.level >= Level(1))
    }

    /// The id is about to pass to a proxy of another service or port, which cannot confirm for the
    /// old one. So the old one stays on record until it ends, under an id of its own. Returns
    /// false if there is no such old proxy.
    pub(crate) fn keep_remnant(&mut self, id: &RouterId, successor: Option<&UnitId>) -> bool {
        let router = &self.db.routers[id];
        let old = router.unit.as_ref().filter(|old| Some(*old) != successor);
        let old = old.and_then(|old| self.db.units.get(old)).filter(|old| old.may_run());
        let Some(remnant) = old.and_then(remnant_id) else { return false };
        let what = format!("has handed its port over, and finishes its requests as {remnant}");
        self.enter_router(Router { id: remnant, ..router.clone() });
        self.drop_router(id, EventKind::RouterUnregistered, &what, None);
        true
    }

    /// Nothing says whether its last requests ended by themselves, so no drain that waited is clean.
    pub(crate) fn drop_remnant(&mut self, unit: &UnitId) {
        if let Some(id) = self.db.units.get(unit).and_then(remnant_id) {
            self.drop_router(&id, EventKind::RouterForgotten, "was replaced, and has ended", None);
        }
    }
}

/// `PLAN/STEP@NODE/SERIAL`, which no process can register under.
fn remnant_id(unit: &Unit) -> Option<RouterId> {
    format!("{}/{}", unit.router_id(), unit.id.serial).parse().ok()
}
