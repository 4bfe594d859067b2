//! `Describe`: a status, a run and the last failure, for a plan or one of its steps.

use usher_fleet::record::{ActionState, RunOutcome};
use usher_fleet::view::RunView;
use usher_fleet::{Rejection, State};
use usher_model::ids::{PlanName, StepId, StepName};
use usher_proto::Invalid;
use usher_proto::field::{parse, parse_optional};
use usher_proto::v1::{DescribeRequest, DescribeResponse};

use crate::service::wire::{self, Output};

pub(super) struct Subject {
    plan: PlanName,
    step: Option<StepName>,
    run: Option<u64>,
}

impl TryFrom<DescribeRequest> for Subject {
    type Error = Invalid;

    fn try_from(request: DescribeRequest) -> Result<Self, Invalid> {
        Ok(Self {
            plan: parse("plan", &request.plan)?,
            step: parse_optional("step", &request.step)?,
            run: super::given(request.run),
        })
    }
}

impl Subject {
    pub fn describe(&self, fleet: &State, output: Output) -> Result<DescribeResponse, Rejection> {
        let (run, failure) = match self.run {
            Some(number) => (Some(self.narrow(fleet.run(&self.plan, Some(number))?)), None),
            None => self.latest(fleet),
        };
        // A step or plan that is gone can still be described for as long as a run knows it.
        if let (Some(step), None) = (&self.step, run.as_ref().and_then(|run| run.actions.first())) {
            fleet.check_step(&StepId { plan: self.plan.clone(), step: step.clone() })?;
        }
        let mut status = match fleet.status(&self.plan) {
            Err(unknown) if run.is_none() => return Err(unknown),
            status => status.ok(),
        };
        if let (Some(status), Some(step)) = (&mut status, &self.step) {
            status.steps.retain(|it| it.id.step == *step);
            status.versions.retain(|service, _| service.step == *step);
            status.routers.retain(|it| {
                let placed = it.router.id.placement();
                it.router.service.step == *step || placed.is_some_and(|(id, _)| id.step == *step)
            });
        }
        Ok(DescribeResponse {
            status: status.map(|status| wire::plan(&status, output)),
            run: run.map(|run| wire::run(&run, output)),
            last_failure: failure.map(|run| wire::run(&run, output)),
        })
    }

    /// The latest run that concerns the subject, and the latest failure if that is another.
    fn latest<'a>(&self, fleet: &'a State) -> (Option<RunView<'a>>, Option<RunView<'a>>) {
        let runs = fleet.runs(&self.plan).unwrap_or_default();
        let view = |number| fleet.run(&self.plan, Some(number)).ok().map(|run| self.narrow(run));
        let latest = runs
            .iter()
            .rev()
            .filter_map(|run| view(run.id.number))
            .find(|run| self.step.is_none() || !run.actions.is_empty());
        let failed = runs.iter().rev().filter(|run| run.failure.is_some());
        let failure = failed.filter_map(|run| view(run.id.number)).find(|run| match self.step {
            Some(_) => run.actions.iter().any(|it| it.action.state == ActionState::Failed),
            None => run.run.outcome() == Some(RunOutcome::Failed),
        });
        let shown = latest.as_ref().map(|latest| latest.run.id.number);
        (latest, failure.filter(|failure| Some(failure.run.id.number) != shown))
    }

    fn narrow<'a>(&self, mut run: RunView<'a>) -> RunView<'a> {
        if let Some(step) = &self.step {
            run.actions.retain(|it| it.action.id.step == *step);
        }
        run
    }
}
