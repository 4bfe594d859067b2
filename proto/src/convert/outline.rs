//! The shape of a plan, for drawing it.

use usher_model::ids::StepName;
use usher_model::spec::{Plan, Step};

use crate::field::{all, or_empty};
use crate::v1::StepOutline;

impl StepOutline {
    /// One for each step, by name.
    pub fn of(plan: &Plan) -> Vec<Self> {
        let outline = |name: &StepName, step: &Step| {
            let stage = plan.stages.get(step.stage);
            let service = step.router().map(|router| &router.service);
            Self {
                name: name.to_string(),
                kind: step.kind.name().into(),
                stage: or_empty(stage.map(|stage| &stage.name)),
                level: u32::try_from(step.stage).unwrap_or(u32::MAX),
                gate: stage
                    .is_some_and(|it| it.wait_for.as_ref().is_none_or(|gate| gate.contains(name))),
                needs: (step.needs.iter().map(ToString::to_string))
                    .chain(step.foreign_needs.iter().map(ToString::to_string))
                    .collect(),
                uses: all(step.uses.iter().cloned()),
                service: or_empty(service.filter(|id| id.plan == plan.name).map(|id| &id.step)),
            }
        };
        plan.steps.iter().map(|(name, step)| outline(name, step)).collect()
    }
}
