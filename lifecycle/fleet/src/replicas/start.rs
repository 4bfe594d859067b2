//! The go to start.

use usher_model::agent::State;
use usher_model::ids::{LeaseName, UnitId};

use super::survey::{Survey, is_pinned, is_singleton, share_a_port};
use crate::record::{Cause, Holder, Life, Presence, Role, Unit};
use crate::timers::Timer;
use crate::{Fleet, Wait};

impl Fleet {
    pub(super) fn start_keepers(&mut self, survey: &Survey, surge: usize) -> Vec<Wait> {
        if !self.db.own_units(&survey.id).any(|unit| unit.life == Life::Pending) {
            return Vec::new();
        }
        // What an agent is about to stop anyway does not use up the surge.
        let counts = |unit: &&Unit| {
            let node = self.db.nodes.get(&unit.node);
            unit.is_replica() && unit.may_run() && node.is_some_and(|n| n.presence == Presence::Up)
        };
        let mut running = self.db.own_units(&survey.id).filter(counts).count();
        let mut waits = Vec::new();
        for id in &survey.keepers {
            let unit = &self.db.units[id];
            if unit.life != Life::Pending || !unit.is_prepared() || !self.is_reachable(&unit.node) {
                continue;
            }
            let singleton = self.spec_of(unit).is_some_and(is_singleton);
            if singleton && let Some(wait) = self.singleton_wait(survey) {
                waits.extend(wait);
            } else if !singleton && running >= survey.desired.max(survey.keepers.len()) + surge {
                break;
            } else if let Some(wait) = self.unmet_needs_of(unit) {
                self.index.blocked.insert(survey.id.clone());
                waits.push(wait);
            } else if self.in_the_way(survey, unit).next().is_none() {
                if singleton {
                    self.grant_singleton(id);
                }
                self.start(id);
                running += 1;
            }
        }
        waits
    }

    /// The replicas that must end before this one can start on their node.
    pub(super) fn in_the_way<'a>(
        &'a self,
        survey: &'a Survey,
        unit: &'a Unit,
    ) -> impl Iterator<Item = &'a Unit> {
        let spec = self.spec_of(unit).unwrap_or(&survey.spec);
        let here =
            || self.units_on(&unit.node).filter(|u| u.id.step == unit.id.step && u.is_replica());
        let kept = |unit: &Unit| survey.keepers.binary_search(&unit.id).is_ok();
        // A node never runs more pinned instances than it has pins, as they may share their data.
        let full = is_pinned(spec)
            && here().filter(|u| u.may_run()).count() >= here().filter(|u| kept(u)).count();
        here().filter(|other| other.may_run()).filter(move |other| {
            (unit.role == Role::Router && !self.can_take_over(unit, other))
                || self.spec_of(other).is_some_and(|other| share_a_port(spec, other))
                || (full && !kept(other))
        })
    }

    /// `None` if a standby may take the lease; `Some(None)` if all is well as it is.
    fn singleton_wait(&self, survey: &Survey) -> Option<Option<Wait>> {
        let name = LeaseName::of_singleton(&survey.id);
        if let Some(lease) = self.db.leases.get(&name) {
            let kept =
                matches!(&lease.holder, Holder::Singleton(id) if survey.keepers.contains(id));
            return Some((!kept).then(|| Wait::Lease(name, lease.holder.to_string())));
        }
        // From before the service was a singleton.
        let mut others = self.db.own_units(&survey.id).filter(|u| u.is_replica() && u.may_run());
        let other = others.find(|unit| {
            self.db.is_present(&unit.node) && !self.spec_of(unit).is_some_and(is_singleton)
        });
        other.map(|unit| Some(self.end_of(unit)))
    }

    /// A holder has its step's deadline to get ready, each time that its process starts.
    pub(super) fn mind_singleton(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        let Some(spec) = self.spec_of(unit).filter(|spec| is_singleton(spec)) else { return };
        let (timer, deadline) = (Timer::Singleton(id.clone()), spec.deadline);
        let served = unit.endpoint.as_ref().map(|endpoint| endpoint.incarnation);
        let got_ready = unit.status.as_ref().is_some_and(|status| {
            matches!(status.state, State::Ready | State::Exited)
                || (status.state == State::Running && served == Some(status.incarnation))
        });
        if unit.life == Life::Started && self.singleton_token(id).is_none() {
            self.doom(id, Cause::LeaseLost);
        } else if unit.life != Life::Started || got_ready {
            self.timers.cancel(&timer);
        } else if self.timers.due(&timer).is_none() {
            self.timers.set(timer, self.now.time + deadline);
        }
    }

    pub(crate) fn singleton_overdue(&mut self, id: &UnitId) {
        self.doom(id, Cause::Unready);
    }
}
