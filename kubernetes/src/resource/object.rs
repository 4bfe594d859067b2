//! What is done to one object: applying it, waiting until it is ready, and deleting it.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use usher_manifests::{Object, Phase};

use super::follow::{Change, Follower};
use super::readiness::{self, Circumstances, Readiness};
use super::record::Entry;
use super::refusal::{Attempt, Setback, has_cause, setback};
use super::session::{OWNER, Objects, PAUSES, Session};
use super::voice::Cause;
use super::{Error, diagnose, edits, fields, secrets, stuck, webhooks};
use crate::MANAGER;
use crate::cluster::{RequestError, ask};

pub(super) const TTL: &str = "ttlSecondsAfterFinished";

/// No watch of a claim shows that its storage class appears, and none of a StatefulSet its pods.
const SECOND_LOOK: Duration = Duration::from_secs(2);

pub(super) struct Applied {
    pub api: Objects,
    pub before: Option<DynamicObject>,
    pub live: DynamicObject,
}

/// The manifest as it is sent, but for its owner.
pub(super) fn body_of(object: &Object) -> Value {
    let mut body = object.body.clone();
    if object.reference.is_secret() {
        secrets::encode(&mut body);
    }
    // A controller writes these rules, and an empty list would take them away for a moment.
    if object.reference.group_and_kind() == ("rbac.authorization.k8s.io", "ClusterRole")
        && body["aggregationRule"].is_object()
        && let Some(fields) = body.as_object_mut()
    {
        fields.remove("rules");
    }
    body
}

fn has_failed(entry: &Entry, live: &DynamicObject) -> bool {
    let (generation, circumstances) = (live.metadata.generation, Circumstances::default());
    let verdict = readiness::of(&entry.reference, generation, &live.data, circumstances);
    matches!(verdict, Readiness::Failed(_))
}

pub(super) async fn apply(
    session: &Session<'_>,
    entry: &Entry,
    object: &Object,
    is_hook: bool,
) -> Attempt<Applied> {
    let Object { reference, place, .. } = object;
    let Some(api) = session.api(entry).await? else {
        let (kind, version) = (&reference.kind, &reference.api_version);
        let unknown = format!("the cluster has no kind {kind} in {version} ({place})");
        return Err(match reference.phase() {
            Phase::Custom => Setback::Wait(format!("{unknown}; its CRD must be installed")),
            _ => Setback::Fail(format!("{unknown}; check `apiVersion` and `kind`")),
        });
    };
    let before = ask(api.get_opt(&reference.name)).await;
    let before = before.map_err(|error| setback("read", reference, error))?;
    let owner = before.as_ref().and_then(|live| live.annotations().get(OWNER));
    // Within a plan an object may move from one step to another.
    if let Some(other) = owner.filter(|owner| !entry.is_shared() && !session.is_of_plan(owner)) {
        return Err(Setback::Fail(format!(
            "{reference} ({place}) belongs to {other}; drop it from that plan first, or remove its annotation {OWNER}"
        )));
    }
    // Edits to our own objects are drift. The fields of anyone else's are ours only by `adopt`.
    let adopt = session.resource.manifests.adopt;
    let force = owner.is_some() || adopt;
    let replace = async |live: &DynamicObject| {
        request_deletion(&api, entry, live).await?;
        Err(Setback::Wait(format!("{reference} is being deleted, to run again")))
    };
    if let Some(live) = &before {
        if live.metadata.deletion_timestamp.is_some() {
            return Err(lingering(entry, live));
        }
        if entry.runs_once() && force && has_failed(entry, live) {
            return replace(live).await;
        }
        if entry.runs_once() && is_hook && !force {
            return Err(Setback::Fail(format!(
                "{place}: the hook {reference} exists, and usher did not make it; delete it, or set `adopt`"
            )));
        }
        let adopted = fields::taken_over(live).filter(|_| adopt);
        let mut draft = DynamicObject::clone(live);
        draft.metadata.managed_fields = adopted.clone().or(draft.metadata.managed_fields);
        if let Some(managers) = edits::claimed(reference, &object.body, &draft).or(adopted) {
            let version = live.resource_version();
            let metadata = json!({"managedFields": managers, "resourceVersion": version});
            amend(&api, entry, "take over the fields of", json!({"metadata": metadata})).await?;
        }
        webhooks::clear_leftover(&api, entry, live).await?;
    }

    let mut body = body_of(object);
    body["metadata"]["annotations"][OWNER] = json!(session.resource.step);
    // A hook that fails must stay for the diagnosis, so it gets its time to live once it succeeds.
    if let Some(Value::Object(spec)) =
        body.get_mut("spec").filter(|_| is_hook && reference.is_job())
    {
        spec.remove(TTL);
    }
    let params = PatchParams { force, ..PatchParams::apply(MANAGER).validation_strict() };
    let error = match ask(api.patch(&reference.name, &params, &Patch::Apply(body))).await {
        Ok(live) => return Ok(Applied { api, before, live }),
        Err(error) => error,
    };
    let advice = match (&error, &before) {
        (RequestError::Refused(status), Some(job))
            if reference.is_job() && force && status.message.contains("field is immutable") =>
        {
            return replace(job).await;
        }
        (RequestError::Refused(status), _) if has_cause(status, "FieldManagerConflict") => {
            "; set `adopt` to let usher take the object over"
        }
        _ => "",
    };
    Err(match setback("apply", reference, error) {
        Setback::Fail(why) => Setback::Fail(format!("{place}: {why}{advice}")),
        wait => wait,
    })
}

/// A merge patch. It does nothing to an object that is gone.
pub(super) async fn amend(api: &Objects, entry: &Entry, verb: &str, patch: Value) -> Attempt {
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    match ask(api.patch(&entry.reference.name, &params, &Patch::Merge(patch))).await {
        Err(error) if error.code() != Some(404) => Err(setback(verb, &entry.reference, error)),
        _ => Ok(()),
    }
}

/// Returns `false` if it gave up waiting for a controller that may not exist.
pub(super) async fn wait_until_ready(
    session: &Session<'_>,
    entry: &Entry,
    Applied { api, before, mut live }: Applied,
    is_hook: bool,
) -> Result<bool, Error> {
    let (voice, patience) = (&session.voice, session.resource.patience);
    // A Deployment that is being mended or rolled back still tells of its old failure for a while.
    let had_failed = before.as_ref().is_some_and(|it| !entry.runs_once() && has_failed(entry, it));
    let failure_counts_from = Instant::now() + if had_failed { patience } else { Duration::ZERO };
    let watch = session.watches.try_acquire();
    let mut follower = Follower::after(api, &live, watch.is_ok());
    let (mut wait, mut is_gone) = (voice.wait(), false);
    let mut idle = std::pin::pin!(voice.idle_for(patience));
    loop {
        let verdict = session.judge(entry, &live, is_hook).await;
        let (cause, why) = match &verdict {
            Readiness::Ready if !is_gone || entry.runs_once() => return Ok(true),
            Readiness::Failed(why) if Instant::now() >= failure_counts_from => {
                // The cluster may delete it before the diagnosis.
                if !live.data["spec"][TTL].is_null() {
                    voice.did(format!(
                        "{entry}:\n{}",
                        diagnose::evidence(session, entry, &live).await
                    ));
                }
                return Err(session.failure(Setback::Fail(format!("{entry}: {why}"))));
            }
            Readiness::Ready => return Err(vanished(entry)),
            _ if is_gone => return Err(vanished(entry)),
            Readiness::Unanswered(_) if entry.unanswered && before.is_some() => return Ok(false),
            Readiness::Unanswered(why) => (Cause::Unanswered, why),
            Readiness::Waiting(why) | Readiness::Failed(why) => (Cause::NotReady, why),
        };
        let is_stateful = entry.reference.group_and_kind() == ("apps", "StatefulSet");
        let note = if is_stateful { stuck::release(session, &live).await } else { None };
        let note = note.map(|note| format!("; {note}")).unwrap_or_default();
        wait.because(cause, format!("{entry}: {why}{note}"));
        let looks_again = cause == Cause::NotReady && (is_stateful || entry.reference.is_claim());
        tokio::select! {
            change = follower.next() => match change {
                Ok(Change::Is(now)) => live = now,
                Ok(Change::Gone { last, .. }) => (live, is_gone) = (last.unwrap_or(live), true),
                Err(error) => match setback("watch", &entry.reference, error) {
                    Setback::Wait(why) => {
                        wait.because(Cause::Refused, why);
                        sleep(PAUSES.cap).await;
                    }
                    failure => return Err(session.failure(failure)),
                },
            },
            () = &mut idle, if cause == Cause::Unanswered => {
                voice.did(format!("gave up waiting for {entry}: {why}"));
                return Ok(false);
            }
            () = sleep_until(failure_counts_from), if matches!(verdict, Readiness::Failed(_)) => {}
            () = sleep(SECOND_LOOK), if looks_again => {}
        }
    }
}

fn vanished(entry: &Entry) -> Error {
    let advice = if entry.reference.is_job() {
        "; to see a Job end that is deleted at once, usher needs the right to watch Jobs"
    } else {
        ""
    };
    Error::Failed(format!("{entry} was deleted before it was seen to be ready{advice}"))
}

/// Deletes the object as it was read, and not one that has changed hands since. In the background,
/// because a foreground deletion never ends on a control plane with no garbage collector.
pub(super) async fn request_deletion(
    api: &Objects,
    entry: &Entry,
    live: &DynamicObject,
) -> Attempt {
    let unchanged = Preconditions { uid: live.uid(), resource_version: live.resource_version() };
    let params = DeleteParams::background().preconditions(unchanged);
    let outcome = ask(api.delete_opt(&entry.reference.name, &params)).await;
    outcome.map(drop).map_err(|error| setback("delete", &entry.reference, error))
}

pub(super) async fn wait_until_gone(
    session: &Session<'_>,
    entry: &Entry,
    deleted: &DynamicObject,
) -> Result<(), Error> {
    let gone = async || match session.find(entry).await? {
        Some((_, live)) if live.uid() == deleted.uid() => Err(lingering(entry, &live)),
        _ if entry.reference.is_job() => pods_gone(session, entry, deleted).await,
        _ => Ok(()),
    };
    session.insist(gone).await?;
    session.voice.did(format!("deleted {entry}"));
    Ok(())
}

pub(super) fn lingering(entry: &Entry, live: &DynamicObject) -> Setback {
    Setback::Wait(match live.finalizers() {
        [] => format!("{entry} is being deleted"),
        names => {
            format!("{entry} is being deleted, and waits for the finalizers {}", names.join(", "))
        }
    })
}

/// A Job's pods outlive it for a moment, and may still need its account.
async fn pods_gone(session: &Session<'_>, entry: &Entry, job: &DynamicObject) -> Attempt {
    let pods = match diagnose::pods(session, job).await {
        Ok(pods) => pods,
        // Installing a Job does not take the right to list pods.
        Err(error) if error.code() == Some(403) => return Ok(()),
        Err(error) => return Err(setback("list the pods of", &entry.reference, error)),
    };
    let owned = |pod: &&DynamicObject| {
        pod.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref())
    };
    match pods.iter().find(owned) {
        Some(pod) => {
            Err(Setback::Wait(format!("pod {} of {entry} is being deleted", pod.name_any())))
        }
        None => Ok(()),
    }
}
