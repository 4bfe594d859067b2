//! Gets a write past a webhook of the step's own that is down and cannot come up without it.
//!
//! The webhook is given a match condition that excepts that one object, for as long as the write
//! takes. Everything else that it guards stays refused.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::record::Entry;
use super::refusal::{Attempt, setback};
use super::session::{Objects, Session};
use crate::cluster::ask;

/// The name of the condition, and the field manager that owns nothing else.
const EXEMPTION: &str = "usher-exemption";
/// The API server takes a moment to follow a change to a configuration.
const PROPAGATION: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Exemptions {
    down_since: RefCell<HashMap<String, Instant>>,
    granted: RefCell<Vec<Webhook>>,
    /// Held while an object is exempt, and while a configuration is written.
    turn: Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Webhook {
    pub configuration: Entry,
    api: Objects,
    uid: Option<String>,
    name: String,
    service: Value,
}

fn is_configuration(entry: &Entry) -> bool {
    let (group, kind) = entry.reference.group_and_kind();
    group == "admissionregistration.k8s.io" && kind.ends_with("WebhookConfiguration")
}

fn named<'a>(configuration: &'a Value, name: &str) -> Option<&'a Value> {
    configuration["webhooks"].as_array()?.iter().find(|it| it["name"] == name)
}

impl Webhook {
    /// The keys of its configuration, its Service and that Service's workloads among these
    /// manifests. `None` if they no longer have the webhook.
    pub fn parts(
        &self,
        session: &Session<'_>,
        all: &[(Entry, &Value)],
    ) -> Option<HashSet<[String; 4]>> {
        let own = &self.configuration.reference;
        let (configuration, _) = all.iter().find(|(entry, body)| {
            (&entry.reference.kind, &entry.reference.name) == (&own.kind, &own.name)
                && named(body, &self.name).is_some()
        })?;
        let beside =
            || all.iter().filter(|(it, _)| self.service["namespace"] == session.namespace_of(it));
        let service = beside().find(|(entry, _)| {
            entry.reference.group_and_kind() == ("", "Service")
                && self.service["name"] == entry.reference.name
        });
        let selector = service.and_then(|(_, body)| body["spec"]["selector"].as_object());
        let workloads = beside().filter(|(entry, body)| {
            let is_pod = entry.reference.group_and_kind() == ("", "Pod");
            let labels =
                &(if is_pod { *body } else { &body["spec"]["template"] })["metadata"]["labels"];
            !entry.reference.is_job()
                && selector.is_some_and(|it| {
                    !it.is_empty() && it.iter().all(|(key, value)| labels[key] == *value)
                })
        });
        let parts = workloads.chain(service).map(|(entry, _)| entry).chain([configuration]);
        Some(parts.map(|entry| entry.key(session)).collect())
    }

    /// Among the configurations that the step has applied.
    async fn find(session: &Session<'_>, entries: &[Entry], name: &str) -> Attempt<Vec<Self>> {
        let mut found = Vec::new();
        for entry in entries.iter().filter(|entry| is_configuration(entry)) {
            if let Some((api, live)) = session.find(entry).await?
                && session.owns(&live)
                && let Some(webhook) = named(&live.data, name)
            {
                let service = webhook["clientConfig"]["service"].clone();
                let (configuration, name) = (entry.clone(), name.to_owned());
                found.push(Self { configuration, api, uid: live.uid(), name, service });
            }
        }
        Ok(found)
    }
}

/// Makes one attempt at a write to `target`. If a webhook among `entries` has been down for a while
/// and refuses it, and `must_pass` says so, the write is repeated with `target` exempt.
pub(super) async fn write<T>(
    session: &Session<'_>,
    entries: &[Entry],
    target: &Entry,
    must_pass: impl Fn(&Webhook) -> bool,
    attempt: impl AsyncFn() -> Attempt<T>,
) -> Attempt<T> {
    let exemptions = &session.exemptions;
    if is_configuration(target) {
        let _turn = exemptions.turn.lock().await;
        return attempt().await;
    }
    let mut outcome = attempt().await;
    let (mut turn, mut end) = (None, Instant::now());
    let mut lifted = HashSet::new();
    while let Some(name) = outcome.as_ref().err().and_then(|it| it.webhook()).map(str::to_owned) {
        if lifted.insert(name.clone()) {
            let now = Instant::now();
            let since = *exemptions.down_since.borrow_mut().entry(name.clone()).or_insert(now);
            if now < since + session.resource.patience / 3 {
                break;
            }
            let mut webhooks = Webhook::find(session, entries, &name).await.unwrap_or_default();
            webhooks.retain(&must_pass);
            if webhooks.is_empty() {
                break;
            }
            if turn.is_none() {
                turn = Some(exemptions.turn.lock().await);
            }
            if let Err(setback) = grant(session, webhooks, target).await {
                outcome = Err(setback);
                break;
            }
            session.voice.did(format!("exempted {target} from the webhook {name}, which is down"));
            end = Instant::now() + PROPAGATION;
        } else if Instant::now() >= end {
            break;
        }
        sleep(PAUSE).await;
        outcome = attempt().await;
    }
    if turn.is_some() {
        // What cannot be taken back now is taken back when the operation ends.
        drop(restore(session).await);
    }
    outcome
}

async fn grant(session: &Session<'_>, webhooks: Vec<Webhook>, target: &Entry) -> Attempt {
    let (kind, name) = (json!(target.reference.kind), json!(target.reference.name));
    let mut is_target =
        format!("request.kind.kind == {kind} && has(request.name) && request.name == {name}");
    if let Some(namespace) = session.any_api(target).await?.as_ref().and_then(Objects::namespace) {
        is_target += &format!(" && request.namespace == {}", json!(namespace));
    }
    let conditions = json!([{"name": EXEMPTION, "expression": format!("!({is_target})")}]);
    for webhook in webhooks {
        session.exemptions.granted.borrow_mut().push(webhook.clone());
        let granted = session.exemptions.granted.borrow().clone();
        let names: HashSet<_> =
            granted.iter().filter(|it| it.uid == webhook.uid).map(|it| &it.name).collect();
        let all = names.iter().map(|name| json!({"name": name, "matchConditions": conditions}));
        set(&webhook.api, &webhook.configuration, &webhook.uid, all.collect()).await?;
    }
    Ok(())
}

/// Takes back every exemption that this operation granted.
pub(super) async fn restore(session: &Session<'_>) -> Attempt {
    let granted = session.exemptions.granted.borrow().clone();
    for webhook in &granted {
        set(&webhook.api, &webhook.configuration, &webhook.uid, Vec::new()).await?;
    }
    session.exemptions.granted.borrow_mut().clear();
    Ok(())
}

/// Takes back an exemption that an operation left when it was killed.
pub(super) async fn clear_leftover(api: &Objects, entry: &Entry, live: &DynamicObject) -> Attempt {
    if live.managed_fields().iter().any(|it| it.manager.as_deref() == Some(EXEMPTION)) {
        set(api, entry, &live.uid(), Vec::new()).await?;
    }
    Ok(())
}

/// The uid keeps a configuration that has been deleted from being made again.
async fn set(api: &Objects, entry: &Entry, uid: &Option<String>, webhooks: Vec<Value>) -> Attempt {
    let reference = &entry.reference;
    let mut body = json!({
        "apiVersion": reference.api_version,
        "kind": reference.kind,
        "metadata": {"name": reference.name, "uid": uid},
    });
    if !webhooks.is_empty() {
        body["webhooks"] = webhooks.into();
    }
    let params = PatchParams::apply(EXEMPTION).force();
    match ask(api.patch(&reference.name, &params, &Patch::Apply(body))).await {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => {
            Err(setback("change the exemptions of", reference, error))
        }
        _ => Ok(()),
    }
}
