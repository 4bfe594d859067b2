//! The checks on a run's actions.

use std::collections::BTreeSet;

use usher_fleet::record::{Action, ActionId, ActionState, Node, Phase, Role, RunKind, Unit};
use usher_model::agent::Exit;
use usher_model::ids::{StepName, UnitId};

use crate::world::World;

impl World {
    /// 4, 6 and 8: order, evidence, and how often a job runs.
    pub fn check_action(
        &self,
        action: &Action,
        before: Option<&Action>,
    ) -> Result<(), (u8, String)> {
        let (id, step) = (&action.id, action.id.step_id());
        let Some(run) = self.store.runs.get(&id.run.to_string()) else { return Ok(()) };
        let revision = self.store.revisions.get(&format!("{}/{}", id.run.plan, run.revision));
        let Some(plan) = revision.map(|revision| &revision.plan) else { return Ok(()) };
        let done = |name: &&StepName| {
            let other = self
                .store
                .actions
                .get(&ActionId { step: (*name).clone(), ..id.clone() }.to_string());
            other.is_some_and(|other| {
                matches!(other.state, ActionState::Done | ActionState::Skipped)
            })
        };
        let staged = id.phase == Phase::Install
            && !matches!(
                run.kind,
                RunKind::Restart(_) | RunKind::Reload(_) | RunKind::Scale(_) | RunKind::Remove
            );
        let began =
            action.started.is_some() && before.is_none_or(|before| before.started.is_none());
        let ended =
            |state| action.state == state && before.is_none_or(|before| before.state != state);
        let spec = plan.steps.get(&id.step);
        if let RunKind::Scale(scaled) = &run.kind {
            let current = self.store.step(&step).and_then(|it| it.templates.get(&it.current?));
            if *scaled != id.step {
                return Err((8, format!("is part of the scaling of {scaled}")));
            } else if began
                && current.zip(spec).is_some_and(|(it, new)| !it.spec.runs_the_same(new))
            {
                return Err((8, "scales to a release that is not installed".to_owned()));
            }
        }
        if let Some(spec) = spec.filter(|_| staged && began) {
            let gates = plan.gates();
            if let Some(early) =
                gates[..spec.stage].iter().flatten().chain(&spec.needs).find(|name| !done(name))
            {
                return Err((4, format!("began before {early} was done")));
            }
        }
        if let Some(spec) = spec.filter(|_| staged && ended(ActionState::Done)) {
            let replicas =
                self.store.units.values().filter(|u| u.id.step == step && u.role == Role::Instance);
            let mut replicas = replicas
                .filter(|unit| unit.may_run() && unit.is_serving() && unit.discarded.is_none());
            let is_unknown = |it: &Unit| {
                let up = self.store.nodes.get(it.node.as_str()).is_some_and(Node::is_present);
                it.id.step == step && it.is_stray() && it.is_serving() && up
            };
            if !spec.uses.iter().all(|name| done(&name)) {
                return Err((4, "was done before what it uses".to_owned()));
            } else if replicas.any(|unit| !self.ledger.been_ready.contains(&unit.id)) {
                return Err((4, "was done with an instance that was never ready".to_owned()));
            } else if spec.service().is_some() && self.store.units.values().any(is_unknown) {
                return Err((
                    10,
                    "was done while an instance from after a backup served".to_owned(),
                ));
            } else if spec.job().is_some()
                && !action.attempts.iter().any(|a| self.ledger.succeeded.contains(&a.unit))
            {
                return Err((4, "was done though it never exited 0".to_owned()));
            }
        }
        if id.phase == Phase::Remove && run.kind == RunKind::Remove && began {
            let kept = |user: &UnitId| {
                self.store.unit(user).is_some_and(|u| u.is_replica() && u.discarded.is_none())
            };
            // Revisions that a failed upgrade left mixed may need each other in a circle.
            let revisions = self.store.steps.values().flat_map(|step| step.templates.values());
            let mixed =
                revisions.map(|template| template.revision).collect::<BTreeSet<_>>().len() > 1;
            if let Some(user) = self.users(&step).find(|user| kept(user) && !mixed) {
                return Err((4, format!("began while {user} ran")));
            }
        }
        for (at, attempt) in action
            .attempts
            .iter()
            .enumerate()
            .filter(|_| action.kind == usher_fleet::record::StepKind::Job)
        {
            let earlier: Vec<_> =
                action.attempts[..at].iter().filter(|a| a.target == attempt.target).collect();
            let unknown = earlier.iter().any(|a| {
                a.ended.is_none() || a.ending.as_ref().is_some_and(|e| e.exit == Exit::Unknown)
            });
            let retries = spec.and_then(|spec| spec.job()).map_or(0, |job| job.retries as usize);
            if unknown || earlier.len() > retries || earlier.iter().any(|a| a.succeeded) {
                return Err((8, "ran again unasked".to_owned()));
            }
        }
        let evidence = |other: &Action| other.id.run == id.run && other.id.phase == Phase::Diagnose;
        let cleans = id.phase == Phase::Cleanup && began;
        if cleans
            && self.store.actions.values().any(|other| evidence(other) && !other.state.is_over())
        {
            return Err((6, "began before the diagnosis was stored".to_owned()));
        }
        Ok(())
    }
}
