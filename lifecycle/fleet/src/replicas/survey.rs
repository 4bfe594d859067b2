//! Which replicas stay, which go, and which are missing.

use std::collections::BTreeSet;
use std::sync::Arc;

use usher_model::agent::State;
use usher_model::ids::{Edition, NodeName, StepId, UnitId};
use usher_model::spec::{OnNodeLoss, Replicas, Step};

use crate::Fleet;
use crate::record::{Cause, Installed, Life, Node, Phase, Presence, Unit};
use crate::table::Lookup;

pub(super) struct Survey {
    pub(super) id: StepId,
    pub(super) spec: Arc<Step>,
    /// What new replicas are made from. `None` after a failed first install.
    pub(super) edition: Option<Edition>,
    pub(super) halted: bool,
    pub(super) taking_down: bool,
    /// False until `remove_when` has answered.
    pub(super) may_start: bool,
    pub(super) desired: usize,
    pub(super) keepers: Vec<UnitId>,
    pub(super) victims: Vec<(UnitId, Cause)>,
    /// On lost nodes, and to be replaced.
    pub(super) stranded: Vec<UnitId>,
    /// Each on a given node, or on any.
    pub(super) vacancies: Vec<Option<NodeName>>,
}

impl Survey {
    /// How many replicas should be serving.
    pub(super) fn needed(&self) -> usize {
        if is_singleton(&self.spec) { self.desired.min(1) } else { self.desired }
    }
}

pub(super) fn is_singleton(spec: &Step) -> bool {
    spec.service().is_some_and(|service| service.singleton)
}

pub(super) fn is_pinned(spec: &Step) -> bool {
    spec.service().is_some_and(|service| service.on_node_loss == OnNodeLoss::Wait)
}

pub(super) fn share_a_port(a: &Step, b: &Step) -> bool {
    let (Some(a), Some(b)) = (a.service(), b.service()) else { return false };
    a.fixed_ports().any(|port| b.fixed_ports().any(|other| other == port))
}

enum Standing {
    Candidate,
    Victim(Cause),
    Stranded,
}

impl Fleet {
    pub(super) fn survey(&self, id: &StepId) -> Option<Survey> {
        let installed = self.db.steps.get(id)?;
        let spec = installed.template()?.spec.clone();
        let edition = installed.target().map(|(edition, _)| edition);
        let watched = spec.service().is_some_and(|service| service.remove_when.is_some());
        let mut survey = Survey {
            id: id.clone(),
            edition,
            halted: installed.halted || edition.is_none(),
            taking_down: installed.leaving || installed.is_removed(),
            may_start: !watched || edition.is_none() || installed.verdict.map(|v| v.0) == edition,
            desired: 0,
            keepers: Vec::new(),
            victims: Vec::new(),
            stranded: Vec::new(),
            vacancies: Vec::new(),
            spec,
        };
        let same = installed.templates.iter().filter(|(_, t)| t.spec.runs_the_same(&survey.spec));
        let fresh: BTreeSet<Edition> = same.map(|(edition, _)| *edition).collect();
        let bound = is_pinned(&survey.spec) || survey.spec.replicas == Replicas::All;
        let mut candidates = Vec::new();
        for unit in self.db.own_units(id).filter(|unit| unit.is_replica() && unit.is_wanted()) {
            match self.standing(&survey, installed, unit, fresh.contains(&unit.edition)) {
                Standing::Candidate => candidates.push(unit),
                Standing::Victim(cause) => survey.victims.push((unit.id.clone(), cause)),
                Standing::Stranded if bound => {}
                Standing::Stranded => survey.stranded.push(unit.id.clone()),
            }
        }
        if edition.is_none() {
            survey.keepers = candidates.iter().map(|unit| unit.id.clone()).collect();
            // Nothing fills its vacancies, but what serves has the budget that the plan gave it.
            survey.desired = match survey.spec.replicas {
                Replicas::Count(count) if !survey.taking_down => count as usize,
                _ => survey.keepers.len(),
            };
        } else if !survey.taking_down {
            self.seat(&mut survey, installed, candidates);
        }
        Some(survey)
    }

    fn standing(
        &self,
        survey: &Survey,
        installed: &Installed,
        unit: &Unit,
        fresh: bool,
    ) -> Standing {
        let node = self.db.nodes.get(&unit.node);
        let redone = installed.rolling.is_some_and(|rolling| {
            unit.id.serial <= rolling.since
                && (rolling.restart || unit.state() == Some(&State::Exited))
        });
        let fits = node.is_some_and(|node| survey.spec.matches(&node.labels));
        Standing::Victim(match node.map(|node| node.presence) {
            _ if self.evictions.contains_key(&unit.id) => Cause::Signal,
            _ if let Some(cause) = unit.doomed => cause,
            _ if survey.taking_down => Cause::Removal,
            Some(Presence::Leaving) => Cause::Signal,
            _ if node.is_some_and(Node::is_draining) => Cause::NodeDrain,
            Some(Presence::Up) if survey.halted || (fresh && fits && !redone) => {
                return Standing::Candidate;
            }
            Some(Presence::Up) => Cause::Rollout,
            _ if unit.life == Life::Pending => Cause::Replaced,
            _ => return Standing::Stranded,
        })
    }

    /// Gives the best candidates the places that there are.
    fn seat(&self, survey: &mut Survey, installed: &Installed, mut candidates: Vec<&Unit>) {
        let closed = |unit: &Unit| self.closure(&unit.node).is_some();
        let (mut places, mut anywhere) = (Lookup::<&NodeName, usize>::default(), 0);
        match survey.spec.replicas {
            Replicas::All => {
                places.extend(self.eligible(&survey.spec).map(|node| (&node.name, 1)));
                places.extend(candidates.iter().filter(|u| closed(u)).map(|u| (&u.node, 1)));
                // No matching node is a wait, never a success.
                anywhere = usize::from(places.is_empty());
            }
            Replicas::Count(count) => {
                for pin in self.active_pins(installed, &survey.spec) {
                    *places.entry(pin).or_default() += 1;
                }
                anywhere += count as usize - places.values().sum::<usize>();
            }
        }
        survey.desired = anywhere + places.values().sum::<usize>();

        let schedule = self.schedules.get(&survey.id.plan);
        let diagnosing = schedule.is_some_and(|schedule| schedule.phase == Phase::Diagnose);
        // Their order matters only if there are more of them than places.
        let mut free = places.clone();
        let placeless =
            |unit: &&&Unit| free.get_mut(&unit.node).is_none_or(|seats| std::mem::take(seats) == 0);
        if candidates.iter().filter(placeless).count() > anywhere {
            candidates = self.by_merit(candidates);
        }
        for unit in candidates {
            let seats =
                places.get_mut(&unit.node).filter(|seats| **seats > 0).unwrap_or(&mut anywhere);
            if *seats > 0 {
                *seats -= 1;
                survey.keepers.push(unit.id.clone());
            } else if !(survey.halted && (self.gets_requests(unit) || diagnosing)) {
                survey.victims.push((unit.id.clone(), Cause::ScaleDown));
            }
        }
        survey.keepers.sort_by_key(|id| id.serial);
        for (node, seats) in places.into_iter().filter(|(_, seats)| *seats > 0) {
            survey.vacancies.extend(std::iter::repeat_n(Some(node.clone()), seats));
        }
        survey.vacancies.sort();
        survey.vacancies.extend(std::iter::repeat_n(None, anywhere));
    }

    /// The best first. Among equals, the first on each node come before the second on any.
    fn by_merit<'a>(&self, candidates: Vec<&'a Unit>) -> Vec<&'a Unit> {
        let merit = |unit: &Unit| {
            (!self.gets_requests(unit), !unit.may_run(), self.closure(&unit.node).is_some())
        };
        let mut ranked: Vec<_> =
            candidates.into_iter().map(|unit| (merit(unit), 0, unit)).collect();
        ranked.sort_by_key(|(merit, ..)| *merit);
        let mut seen: Lookup<&NodeName, usize> = Lookup::default();
        for (_, ordinal, unit) in &mut ranked {
            *ordinal = *seen.entry(&unit.node).and_modify(|count| *count += 1).or_default();
        }
        ranked.sort_by_key(|(merit, ordinal, _)| (*merit, *ordinal));
        ranked.into_iter().map(|(.., unit)| unit).collect()
    }

    /// `(surge, floor)`: how many replicas may run beyond the desired, and how many must be available.
    pub(super) fn budget(&self, survey: &Survey) -> (usize, usize) {
        let (surge, unavailable) = match survey.spec.service() {
            Some(service) => service.rollout.budget(survey.needed(), self.can_overlap(survey)),
            None => (1, 1),
        };
        (surge, survey.needed().saturating_sub(unavailable))
    }

    /// Whether an old and a new instance can run together. With a fixed port that takes a spare node,
    /// and a placement that found one has spread over more nodes than there are replicas.
    fn can_overlap(&self, survey: &Survey) -> bool {
        let replicas = || {
            let all = self.db.own_units(&survey.id);
            all.filter(|unit| unit.is_replica() && self.db.is_present(&unit.node))
        };
        let contested = || {
            let mut old = replicas().filter(|unit| survey.keepers.binary_search(&unit.id).is_err());
            share_a_port(&survey.spec, &survey.spec)
                && old.any(|unit| {
                    self.spec_of(unit).is_some_and(|spec| share_a_port(spec, &survey.spec))
                })
        };
        let nodes = || replicas().map(|unit| &unit.node).collect::<BTreeSet<_>>().len();
        !is_singleton(&survey.spec)
            && !is_pinned(&survey.spec)
            && (!contested() || nodes() > survey.desired)
    }
}
