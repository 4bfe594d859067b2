//! Scaling and the restart of one instance: with no fault about, each changes what it names and no more.

use std::collections::BTreeSet;

use usher_fleet::record::Unit;
use usher_fleet::{Intent, RunOptions};
use usher_model::ids::{StepId, UnitId};
use usher_model::spec::{Plan, Replicas};

use crate::world::{World, secs};

impl World {
    /// 10, on a plan that has converged. It is left as it was.
    pub fn check_one_service(&mut self, plan: &Plan) {
        let counted = plan.steps.iter().filter_map(|(name, step)| {
            step.service().filter(|it| !it.singleton && it.remove_when.is_none())?;
            let Replicas::Count(count @ 1..) = step.replicas else { return None };
            Some((StepId { plan: plan.name.clone(), step: name.clone() }, count))
        });
        let Some((id, count)) = self.rng.choice(counted.collect::<Vec<_>>()) else { return };
        let own: Vec<UnitId> = self.replicas().into_iter().filter(|it| it.step == id).collect();
        let Some(chosen) = self.rng.choice(own) else { return };

        let one = RunOptions { instance: Some(chosen.serial), ..RunOptions::default() };
        let (gone, new) = self.turnover(&id, Intent::Restart(id.clone()), one);
        if gone != [chosen.clone()] || new.len() != 1 {
            self.violate(10, format_args!("restarting {chosen} ended {gone:?} and began {new:?}"));
        }
        for (replicas, expected) in [(count - 1, (1, 0)), (count, (0, 1))] {
            let scale = Intent::Scale { service: id.clone(), replicas, checked: None };
            let (gone, new) = self.turnover(&id, scale, RunOptions::default());
            if (gone.len(), new.len()) != expected {
                let what = format!("scaling {id} to {replicas} ended {gone:?} and began {new:?}");
                self.violate(10, format_args!("{what}"));
            }
        }
    }

    /// Those with a process.
    fn replicas(&self) -> BTreeSet<UnitId> {
        let is_replica = |id: &UnitId| self.store.unit(id).is_some_and(Unit::is_replica);
        self.running().into_iter().filter(is_replica).collect()
    }

    /// The replicas that a run ends, and those that it begins. It must succeed, and touch no other step.
    fn turnover(
        &mut self,
        id: &StepId,
        intent: Intent,
        options: RunOptions,
    ) -> (Vec<UnitId>, Vec<UnitId>) {
        let before = self.replicas();
        let failure = self.run_with(intent, options, secs(3600)).map(|run| run.failure);
        let after = self.replicas();
        if failure != Some(None) {
            self.violate(8, format_args!("with no fault left, a run on {id} ended as {failure:?}"));
        } else if let Some(other) = before.symmetric_difference(&after).find(|it| it.step != *id) {
            self.violate(10, format_args!("a run on {id} alone began or ended {other}"));
        }
        (before.difference(&after).cloned().collect(), after.difference(&before).cloned().collect())
    }
}
