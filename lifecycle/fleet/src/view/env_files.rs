//! Which instances run with an `env_file` that has been edited since.

use std::collections::BTreeSet;

use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_model::level::Level;

use crate::State;

impl State {
    pub fn with_edited_env(&self, step: &StepId) -> Vec<&UnitId> {
        let units = self.units.of_step(step).filter(|it| it.is_replica() && it.is_wanted());
        let edited = units.filter(|it| it.has_edited_env() && self.nodes.is_present(&it.node));
        edited.map(|unit| &unit.id).collect()
    }

    /// Those that have yet to answer [`crate::Request::Examine`].
    pub fn unexamined(&self, plan: &PlanName) -> Vec<NodeName> {
        let nodes = self.env_file_nodes(plan).into_iter();
        nodes.filter(|node| self.nodes.examining(node).is_some()).collect()
    }

    /// Those that run an instance of the plan with an `env_file`, and can be asked about it.
    pub(crate) fn env_file_nodes(&self, plan: &PlanName) -> BTreeSet<NodeName> {
        let units = self.units.of_plan(plan).filter(|unit| unit.is_replica() && unit.may_run());
        let units =
            units.filter(|it| self.spec_of(it).is_some_and(|it| !it.context.env_files.is_empty()));
        let nodes = units.filter_map(|unit| self.nodes.get(&unit.node));
        let asked =
            nodes.filter(|it| it.level >= Level(1) && self.nodes.stream(&it.name).is_some());
        asked.map(|node| node.name.clone()).collect()
    }
}
