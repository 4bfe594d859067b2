//! From a plan's text to a run or a diff. The work on the text is done off the leader's loop.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonic::Status;
use usher_fleet::{Answer, Intent, Request, RunOptions};
use usher_manifests::StepLink;
use usher_model::blob::Digest;
use usher_model::ids::{StepId, StepName};
use usher_model::spec::{Manifests, Plan};
use usher_plan::{Beside, Checked, Contents, Field, Vars};
use usher_proto::Invalid;
use usher_proto::field::parse;
use usher_proto::v1::{DiffResponse, FieldChange, InferredLink, KubernetesStep, Move, StepChange};

use crate::access::Caller;
use crate::leader::Leader;
use crate::limits;
use crate::service::Api;

/// What diagnostics call a plan that came without its file's name.
const FILE: &str = "plan.yaml";

impl Api {
    pub(super) async fn check(
        &self,
        yaml: String,
        vars: Vars,
        digests: BTreeMap<String, String>,
        inferred: &[InferredLink],
        files: BTreeMap<String, Vec<u8>>,
    ) -> Result<Checked, Status> {
        let links = inferred.iter().map(link).collect::<Result<Vec<_>, _>>()?;
        self.offload(move || {
            let read = |path: &str| {
                files.get(path).cloned().ok_or("it is not in the request's `files`".to_owned())
            };
            let beside = Some(Beside { read: &read, try_templates: false });
            let mut checked = usher_plan::check_with_files(FILE, yaml.as_bytes(), &vars, beside)
                .map_err(|faults| Status::invalid_argument(faults.to_string()))?;
            usher_plan::set_digests(&mut checked.plan, &digests);
            usher_plan::link_steps(&mut checked.plan, &links).map_err(Status::invalid_argument)?;
            Ok(checked)
        })
        .await?
    }

    pub(super) async fn compare(
        &self,
        leader: &Leader,
        Checked { plan: mut new, source, .. }: Checked,
    ) -> Result<DiffResponse, Status> {
        let fleet = leader.query(|view| view.fleet.clone()).await?;
        self.offload(move || {
            for (name, step) in &mut new.steps {
                if let Some(manifests) = Arc::make_mut(step).manifests_mut() {
                    manifests.blob = fleet.same_blob(&new.name, name, manifests);
                }
            }
            let installed = fleet.revision(&new.name, None);
            let moves = fleet.moves(&new).into_iter().map(|(step, nodes)| Move {
                step: step.to_string(),
                nodes: nodes.iter().map(ToString::to_string).collect(),
            });
            let baseline = fleet.baseline(&new.name);
            let mut diff = usher_plan::diff(baseline.as_ref(), &new);
            for (name, step) in &new.steps {
                let id = StepId { plan: new.name.clone(), step: name.clone() };
                if !fleet.with_edited_env(&id).is_empty() {
                    diff.note_edited_env(name, &step.kind);
                }
            }
            let steps = diff.steps.into_iter().map(|step| StepChange {
                step: step.step.to_string(),
                kind: step.kind.into(),
                action: step.action.name().into(),
                fields: fields(step.fields),
            });
            let blobs = installed.iter().flat_map(|revision| &revision.plan.steps);
            let blobs = blobs.filter_map(|(name, step)| {
                Some((name.to_string(), step.manifests()?.blob?.to_string()))
            });
            DiffResponse {
                plan: new.name.to_string(),
                revision: installed.map_or(0, |revision| revision.id.number),
                partly_installed: installed.map(|it| &*it.plan) != baseline.as_ref(),
                fields: fields(diff.plan),
                steps: steps.collect(),
                moves: moves.collect(),
                conflict: fleet.conflict(&new).map(|why| why.to_string()).unwrap_or_default(),
                reverted_vars: fleet.reverted_vars(&new, &source),
                manifest_blobs: blobs.collect(),
                kubernetes_steps: installed
                    .map(|it| kubernetes_steps(&it.plan))
                    .unwrap_or_default(),
            }
        })
        .await
    }

    pub(super) async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        // The thread keeps the permit, as it works on even if the caller goes away.
        let permit = self.parsers.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), permit).0).await;
        done.map_err(|error| Status::internal(format!("reading the plan failed: {error}")))
    }
}

fn link(InferredLink { step, on, needs }: &InferredLink) -> Result<StepLink, Invalid> {
    Ok(StepLink {
        step: parse("inferred.step", step)?,
        on: parse("inferred.on", on)?,
        needs: *needs,
    })
}

fn kubernetes_steps(plan: &Plan) -> BTreeMap<String, KubernetesStep> {
    let steps = plan.steps.iter().filter_map(|(name, step)| Some((name, step.manifests()?)));
    let keys = |it: &Manifests| KubernetesStep {
        kubeconfig: it.kubeconfig.clone().unwrap_or_default(),
        context: it.context.clone().unwrap_or_default(),
        delete_crds: it.delete_crds,
        delete_namespaces: it.delete_namespaces,
        delete_claims: it.delete_claims,
    };
    steps.map(|(name, manifests)| (name.to_string(), keys(manifests))).collect()
}

fn fields(fields: Vec<Field>) -> Vec<FieldChange> {
    fields.into_iter().map(|Field { key, old, new }| FieldChange { key, old, new }).collect()
}

pub(super) fn options(
    skip: &[String],
    moves: &[String],
    force: bool,
    id: String,
) -> Result<RunOptions, Invalid> {
    if id.len() > limits::LABEL {
        return Err(Invalid::new("request_id", format_args!("over {} bytes", limits::LABEL)));
    }
    let skip = skip.iter().map(|job| parse("skip", job)).collect::<Result<_, _>>()?;
    let moves = moves.iter().map(|service| parse("moves", service)).collect::<Result<_, _>>()?;
    Ok(RunOptions {
        force,
        skip,
        moves,
        key: (!id.is_empty()).then_some(id),
        ..RunOptions::default()
    })
}

/// As [`begin`], once each step that has a blob is sure to find it.
pub(super) async fn apply(
    leader: &Leader,
    caller: &Caller,
    mut plan: Plan,
    blobs: &BTreeMap<String, String>,
    contents: Contents,
    options: RunOptions,
) -> Result<u64, Status> {
    if plan.steps.values().all(|step| step.manifests().is_none()) && contents.blobs.is_empty() {
        return begin(leader, caller, Intent::Apply(plan), options).await;
    }
    for (digest, bytes) in &contents.blobs {
        leader.shelf().put(*digest, bytes).await?;
    }
    let mut hold = leader.shelf().hold().await;
    // Another apply may have claimed one of them meanwhile, and named it nowhere.
    for digest in contents.blobs.keys() {
        if !leader.shelf().has(digest).await? {
            return Err(Status::not_found("a file was deleted before it was used; apply again"));
        }
    }
    // Whatever becomes of the apply, these need not wait for another: it would bring them again.
    contents.blobs.keys().for_each(|digest| hold.claim(digest));
    let mut uploads = Vec::new();
    let fleet = leader.query(|view| view.fleet.clone()).await?;
    for (name, step) in &mut plan.steps {
        let Some(manifests) = Arc::make_mut(step).manifests_mut() else { continue };
        let given = blobs.get(name.as_str()).map(|it| parse("manifest_blobs", it)).transpose()?;
        let same = fleet.same_blob(&plan.name, name, manifests);
        manifests.blob = stored(leader, name, same, given).await?;
        uploads.extend(given);
    }
    let run = begin(leader, caller, Intent::Apply(plan), options).await?;
    uploads.iter().for_each(|digest| hold.claim(digest));
    Ok(run)
}

/// The blob that a step has already, or else the one that it is given.
async fn stored(
    leader: &Leader,
    step: &StepName,
    same: Option<Digest>,
    given: Option<Digest>,
) -> Result<Option<Digest>, Status> {
    for digest in [same, given].into_iter().flatten() {
        if leader.shelf().has(&digest).await? {
            return Ok(Some(digest));
        }
    }
    match given {
        Some(digest) => Err(Status::not_found(format!(
            "blob {digest}, with the objects of {step}, is not stored; upload it, and apply again"
        ))),
        None => Ok(None),
    }
}

/// The number of the run, or 0 if there was nothing to do.
pub(super) async fn begin(
    leader: &Leader,
    caller: &Caller,
    intent: Intent,
    options: RunOptions,
) -> Result<u64, Status> {
    leader.request(caller.on_record(), Request::Run(intent, options)).await.map(number)
}

pub(super) fn number(answer: Answer) -> u64 {
    if let Answer::Run(run) = answer { run.number } else { 0 }
}
