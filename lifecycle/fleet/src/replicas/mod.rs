//! Brings the replicas of a service or router to what its template says.
//!
//! A rollout, a node drain and the replacement of a lost instance are all the same here: a survey
//! sorts the replicas into keepers and victims, vacancies are filled, keepers are started as the surge
//! allows, and victims are drained as the budget does.

mod evict;
mod handover;
mod needs;
mod place;
mod readiness;
mod retire;
mod start;
mod survey;
mod watch;

use std::collections::BTreeSet;

use usher_model::ids::{Edition, StepId, UnitId};
use usher_model::spec::{Replicas, Step};

use crate::record::{Cause, Installed, Life, Role, Unit};
use crate::tables::unit_ids;
use crate::timers::Timer;
use crate::wait::distinct;
use crate::{Fleet, Wait};

impl Fleet {
    /// Returns what the step waits for, and the fewest replicas that its budget lets be available.
    pub(crate) fn tend_replicas(&mut self, id: &StepId) -> (Vec<Wait>, usize) {
        let undecided = self.tend_watch(id);
        if undecided.is_none() {
            self.pin(id);
        }
        let Some(mut survey) = self.survey(id) else { return (Vec::new(), 0) };
        let unfilled = match undecided {
            Some(wait) => vec![wait],
            None => self.fill(&mut survey),
        };
        self.update_keepers(&survey);
        self.replace_stranded(&survey);
        let (surge, floor) = self.budget(&survey);
        let unstarted =
            if survey.may_start { self.start_keepers(&survey, surge) } else { Vec::new() };
        let unevicted = self.evict(&survey, floor);
        if survey.spec.router().is_some() {
            self.drop_superseded_routers(id);
        }

        let (mut starting, mut preparing, mut prepared) = (Vec::new(), Vec::new(), Vec::new());
        for unit in survey.keepers.iter().map(|id| &self.db.units[id]) {
            let group = if unit.may_run() {
                &mut starting
            } else if unit.is_prepared() && !self.is_suspect(&unit.node) {
                &mut prepared
            } else {
                &mut preparing
            };
            group.push(unit);
        }
        let unready = |units: Vec<_>| units.into_iter().filter_map(|it| self.readiness_wait(it));
        let stopping = self.stopping(id, survey.taking_down);
        let mut waits = distinct(
            (unready(starting).chain(stopping).chain(unstarted))
                .chain(unready(preparing).chain(unfilled).chain(unevicted)),
        );
        if waits.is_empty()
            && !self.barriers.range(unit_ids(id)).any(|(id, _)| id.serial < UnitId::FIRST_GUEST)
        {
            waits = distinct(unready(prepared));
        }
        if waits.is_empty() && !survey.taking_down {
            self.timers.cancel(&Timer::Restore(id.clone()));
        }
        (waits, floor)
    }

    /// Whether a node that runs nothing of the step can change what is to be done about it.
    pub(crate) fn minds_other_nodes(&self, step: &Installed) -> bool {
        let plain = |spec: &Step| {
            spec.replicas != Replicas::All
                && spec.resource().is_none()
                && !survey::is_pinned(spec)
                && spec.service().is_none_or(|service| service.remove_when.is_none())
        };
        self.waits.contains_key(&step.id) || !step.template().is_some_and(|it| plain(&it.spec))
    }

    /// A rollout does not wait for a lost node. A removal does, unless what ran there was given up
    /// for lost before.
    fn stopping(&self, id: &StepId, taking_down: bool) -> Vec<Wait> {
        let units =
            self.db.own_units(id).filter(|u| !u.is_task() && matches!(u.life, Life::Stopping(_)));
        let awaited =
            |unit: &&Unit| self.db.is_present(&unit.node) || (taking_down && unit.doomed.is_none());
        units.filter(awaited).map(|unit| self.end_of(unit)).collect()
    }

    fn update_keepers(&mut self, survey: &survey::Survey) {
        let edition = survey.edition.filter(|_| !survey.halted);
        let mut templates = self.db.steps[&survey.id].templates.values();
        let singleton = templates.any(|template| survey::is_singleton(&template.spec));
        let idle = |unit: &Unit| {
            !singleton && unit.role != Role::Router && edition.is_none_or(|it| it == unit.edition)
        };
        for id in &survey.keepers {
            if idle(&self.db.units[id]) {
                continue;
            } else if let Some(edition) = edition {
                self.reassign(id, edition);
            }
            let unit = &self.db.units[id];
            if unit.role == Role::Router && !unit.proven && self.is_live_router(unit) {
                self.db.units.edit(id, |unit| unit.proven = true);
                self.mark_unit(id);
            }
            self.mind_singleton(id);
        }
    }

    /// An instance on a lost node is adopted again if the node returns, unless by then others do its work.
    fn replace_stranded(&mut self, survey: &survey::Survey) {
        let keepers = survey.keepers.iter().map(|keeper| &self.db.units[keeper]);
        let working = keepers.filter(|unit| unit.is_serving() || self.is_live_router(unit));
        if !survey.stranded.is_empty()
            && survey.edition.is_some()
            && working.count() >= survey.needed()
        {
            survey.stranded.iter().for_each(|id| self.doom(id, Cause::Replaced));
        }
    }

    pub(crate) fn drop_unused_templates(&mut self, id: &StepId) {
        let Some(installed) = self.db.steps.get(id).filter(|step| step.templates.len() > 1) else {
            return;
        };
        let mut used: BTreeSet<Edition> = installed.current.into_iter().collect();
        used.extend(installed.rolling.map(|rolling| rolling.edition));
        used.extend(installed.copies.values().map(|copy| copy.edition));
        for unit in self.db.own_units(id) {
            used.insert(unit.edition);
            used.extend(unit.status.as_ref().map(|status| status.edition));
        }
        if !installed.templates.keys().any(|edition| used.contains(edition)) {
            used.extend(installed.templates.keys().next_back());
        }
        if installed.templates.keys().any(|edition| !used.contains(edition)) {
            self.db
                .steps
                .edit(id, |step| step.templates.retain(|edition, _| used.contains(edition)));
        }
    }
}
