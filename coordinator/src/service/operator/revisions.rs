//! What is installed: reading it back as a file, and scaling it.

use std::sync::Arc;

use tonic::Status;
use usher_fleet::Intent;
use usher_fleet::record::PlanRevision;
use usher_model::ids::{PlanName, StepId, StepName};
use usher_model::spec::{Plan, Replicas, Step};
use usher_model::text::list;
use usher_plan::{Restated, limits, restate};
use usher_proto::Invalid;
use usher_proto::v1::GetPlanResponse;

use crate::leader::Leader;
use crate::service::{Api, refusal};

/// With the number of the latest.
async fn installed(
    leader: &Leader,
    plan: PlanName,
    number: Option<u64>,
) -> Result<(PlanRevision, u64), Status> {
    let found = leader.query(move |view| {
        let latest = view.fleet.revision(&plan, None).map_or(0, |it| it.id.number);
        view.fleet.installed(&plan, number).map(|revision| (revision.clone(), latest))
    });
    found.await?.map_err(refusal)
}

impl Api {
    pub(super) async fn read_back(
        &self,
        leader: &Leader,
        name: PlanName,
        asked: Option<u64>,
        only_vars: bool,
    ) -> Result<GetPlanResponse, Status> {
        let (PlanRevision { id, plan, source, succeeded, .. }, latest) =
            installed(leader, name, asked).await?;
        let (name, revision) = (id.plan.to_string(), id.number);
        let Some(source) = source else {
            return Err(Status::failed_precondition(format!(
                "revision {revision} of {name} comes from usher 0.1, which kept neither \
                 its file nor its variables. They are kept from the next `usher apply`, which must be \
                 given each --var"
            )));
        };
        let vars = source.vars.clone();
        let response = GetPlanResponse { plan: name.clone(), revision, vars, ..Default::default() };
        if only_vars {
            return Ok(response);
        }
        let mut notes = Vec::new();
        if !succeeded {
            notes.push(format!("revision {revision} of {name} has not succeeded"));
        } else if asked.is_none() && latest != revision {
            notes.push(format!(
                "this is revision {revision}, the last that succeeded. Parts of revision {latest} \
                 may be running; `usher get {name} --revision {latest}` prints that"
            ));
        }
        let with_files: Vec<_> = plan
            .steps
            .iter()
            .filter(|(_, it)| it.blobs().next().is_some())
            .map(|(name, _)| name)
            .collect();
        if !with_files.is_empty() {
            let steps = list(&with_files);
            notes.push(format!(
                "save it beside any files or manifests that it names for {steps}, which an apply reads afresh"
            ));
        }
        let restated = self.offload(move || restate(&source, &plan)).await?;
        let Restated { text, unwritten } =
            restated.map_err(|faults| Status::failed_precondition(faults.to_string()))?;
        if !unwritten.is_empty() {
            notes.push(format!(
                "`vars` cannot hold what was given for {}, as a list command would read its `$` \
                 differently; apply this with --reuse-vars, or see the values with --json",
                list(&unwritten.keys().collect::<Vec<_>>())
            ));
        }
        Ok(GetPlanResponse { yaml: text, notes, ..response })
    }

    /// Checks the installed plan with this count, as `usher plan check` would.
    pub(super) async fn scaling(
        &self,
        leader: &Leader,
        service: StepId,
        replicas: Option<u32>,
    ) -> Result<Intent, Status> {
        let replicas = replicas.ok_or(Invalid::missing("replicas"))?;
        if replicas > limits::REPLICAS {
            return Err(Invalid::new("replicas", format!("over {}", limits::REPLICAS)).into());
        }
        let (PlanRevision { id, plan, source, .. }, _) =
            installed(leader, service.plan.clone(), None).await?;
        // The leader refuses any other step. No key of a plan without a source depends on the count.
        let scales = plan.steps.get(&service.step).is_some_and(|step| count(step).is_some());
        if let Some(source) = source.filter(|_| scales) {
            let step = service.step.clone();
            let checked = self.offload(move || restate(&source, &plan.scaled(&step, replicas)));
            checked.await?.map_err(|faults| {
                Status::invalid_argument(format!(
                    "{service} cannot have {replicas} replicas:\n{faults}"
                ))
            })?;
        }
        Ok(Intent::Scale { service, replicas, checked: Some(id.number) })
    }
}

fn count(step: &Step) -> Option<u32> {
    let Replicas::Count(count) = step.replicas else { return None };
    step.service().map(|_| count)
}

/// The file may not know of a `usher scale`, so an apply tells of each count that it changes.
pub(super) async fn recounts(leader: &Leader, new: &Plan) -> Result<Vec<String>, Status> {
    let name = new.name.clone();
    let old = leader.query(move |view| Some(view.fleet.installed(&name, None).ok()?.plan.clone()));
    let Some(old) = old.await? else { return Ok(Vec::new()) };
    let note = |(name, step): (&StepName, &Arc<Step>)| {
        let (from, to) = (count(old.steps.get(name)?)?, count(step)?);
        (from != to).then(|| {
            format!("this changes the replicas of {}/{name} from {from} to {to}", new.name)
        })
    };
    Ok(new.steps.iter().filter_map(note).collect())
}
