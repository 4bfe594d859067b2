//! The evidence of a failure: statuses, events and the logs of pods, with the data of Secrets hidden.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::AsyncReadExt;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, DynamicObject, ListParams, LogParams};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use usher_manifests::{Bundle, Phase};
use usher_model::agent::OUTPUT_LIMIT;
use usher_model::text::{head, tail};

use super::inventory::Inventory;
use super::readiness::Readiness;
use super::record::{Entry, Record, Standing};
use super::session::Session;
use super::{Error, secrets};
use crate::cluster::{RequestError, ask};

const STATUS_BYTES: usize = 2000;
const EVENTS: usize = 8;
const PODS: usize = 3;
const CONTAINERS: usize = 3;
const LOG_LINES: i64 = 30;
const LOG_BYTES: usize = 2000;
const LOG_READ_BYTES: usize = 256 << 10;
/// The pod's node may be what has failed.
const LOG_TIMEOUT: Duration = Duration::from_secs(3);
/// The agent keeps the end of a longer output, and the worst comes first.
const REPORT_BYTES: usize = OUTPUT_LIMIT - 1024;

/// Asks only once: a report of what cannot be read is better than none.
pub(super) async fn run(session: &Session<'_>, bundle: Option<&Bundle>) -> Result<String, Error> {
    let mut inventory = Inventory::of(session);
    let record = inventory.try_read().await.map_err(|it| session.failure(it))?;
    inventory.follow();
    let record = record.or_else(|| Some(Record::of(session, bundle?))).unwrap_or_default();
    let (mut notable, mut rest) = (Vec::new(), Vec::new());
    for entry in record.entries.iter().filter(|entry| entry.standing != Standing::Kept) {
        let is_wanted = entry.standing == Standing::Wanted;
        let live = match session.find(entry).await {
            Ok(Some((_, live))) => live,
            Ok(None) | Err(_) if !is_wanted => continue,
            Ok(None) => {
                rest.push(format!("{entry}: it does not exist\n"));
                continue;
            }
            Err(setback) => {
                rest.push(format!("{}\n", setback.text()));
                continue;
            }
        };
        if entry.reference.is_secret() {
            session.voice.learn(&live.data);
        }
        // A `ready` command may have waited for a status that means nothing to usher.
        let has_status = entry.reference.phase() == Phase::Custom && !live.data["status"].is_null();
        match session.judge(entry, &live, entry.standing == Standing::Incidental).await {
            Readiness::Failed(why) => notable.push((0, entry, why, live)),
            Readiness::Waiting(why) | Readiness::Unanswered(why) => {
                notable.push((1, entry, why, live))
            }
            Readiness::Ready if has_status => notable.push((2, entry, "ready".to_owned(), live)),
            Readiness::Ready => rest.push(format!("{entry}: ready\n")),
        }
    }
    notable.sort_by_key(|(rank, ..)| *rank);
    let mut report = String::new();
    for (_, entry, why, live) in &notable {
        if report.len() < REPORT_BYTES {
            report += &format!("{entry}: {why}\n{}", evidence(session, entry, live).await);
        }
    }
    report.extend(rest);
    report = session.voice.hide(&report);
    if report.len() > REPORT_BYTES {
        report = format!("{}\n(cut short)\n", head(&report, REPORT_BYTES));
    }
    Ok(report)
}

pub(super) async fn evidence(session: &Session<'_>, entry: &Entry, live: &DynamicObject) -> String {
    if entry.reference.group_and_kind() == ("", "Pod") {
        return of_pod(session, live, "  ").await;
    }
    let mut lines = String::new();
    if entry.reference.phase() == Phase::Workloads {
        match pods(session, live).await {
            Ok(mut pods) => {
                // Those that failed first, then those that are not ready, the newest of each first.
                pods.sort_by_key(|pod| {
                    let status = &pod.data["status"];
                    let mut conditions = status["conditions"].as_array().into_iter().flatten();
                    let is_ready =
                        conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
                    (
                        status["phase"] != "Failed",
                        is_ready,
                        std::cmp::Reverse(pod.creation_timestamp()),
                    )
                });
                let reports = pods.iter().take(PODS).map(async |pod| {
                    format!("  Pod {}:\n{}", pod.name_any(), of_pod(session, pod, "    ").await)
                });
                lines.extend(join_all(reports).await);
            }
            Err(error) => lines += &format!("  cannot list its pods: {error}\n"),
        }
    }
    // After the pods, whose Secrets are known by now.
    details(session, live, "  ").await + &lines
}

async fn of_pod(session: &Session<'_>, pod: &DynamicObject, indent: &str) -> String {
    let (spec, mut names) = (&pod.data["spec"], BTreeSet::new());
    secrets::used_by(spec, &mut names);
    let mut unreadable = None;
    for name in names {
        let secret = Entry::core("Secret", pod.metadata.namespace.as_deref(), &name);
        match session.find(&secret).await {
            Ok(Some((_, live))) => session.voice.learn(&live.data),
            Ok(None) => {}
            Err(_) => unreadable = Some(secret),
        }
    }
    let mut lines = details(session, pod, indent).await;
    if let Some(secret) = unreadable {
        return lines
            + &format!("{indent}no logs: they could quote {secret}, which cannot be read\n");
    }
    if spec["nodeName"].is_null() {
        return lines;
    }
    let of = |parent: &serde_json::Value, keys: [&str; 2]| -> Vec<serde_json::Value> {
        keys.iter().flat_map(|key| parent[key].as_array().cloned().unwrap_or_default()).collect()
    };
    let statuses = of(&pod.data["status"], ["initContainerStatuses", "containerStatuses"]);
    let mut containers: Vec<_> = of(spec, ["initContainers", "containers"])
        .iter()
        .map(|container| {
            let status = statuses.iter().find(|it| it["name"] == container["name"]);
            let status = status.unwrap_or(&serde_json::Value::Null);
            let is_well = status["ready"] == true || status["state"]["terminated"]["exitCode"] == 0;
            // The log of a container that was restarted starts afresh.
            let previous = !is_well
                && status["state"]["terminated"].is_null()
                && !status["lastState"]["terminated"].is_null();
            (is_well, container["name"].as_str().unwrap_or_default().to_owned(), previous)
        })
        .collect();
    containers.sort_by_key(|(is_well, ..)| *is_well);
    let logs = containers.iter().take(CONTAINERS).map(async |(_, name, previous)| {
        let text = log(session, pod, name, *previous).await;
        let text: String = text.lines().map(|line| format!("{indent}  {line}\n")).collect();
        format!(
            "{indent}log of {name}{}:\n{text}",
            if *previous { ", before its restart" } else { "" }
        )
    });
    lines.extend(join_all(logs).await);
    lines
}

async fn log(
    session: &Session<'_>,
    pod: &DynamicObject,
    container: &str,
    previous: bool,
) -> String {
    let api = Api::<Pod>::namespaced(session.client.clone(), &pod.namespace().unwrap_or_default());
    let container = Some(container.to_owned());
    let params =
        LogParams { container, previous, tail_lines: Some(LOG_LINES), ..LogParams::default() };
    let read = async {
        let stream =
            ask(api.log_stream(&pod.name_any(), &params)).await.map_err(|it| it.to_string())?;
        let mut bytes = Vec::new();
        let mut limited = std::pin::pin!(stream.take(LOG_READ_BYTES as u64));
        limited.read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
        // A line that was cut may end in a part of a Secret's value.
        if bytes.len() == LOG_READ_BYTES {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
        }
        Ok::<_, String>(String::from_utf8_lossy(&bytes).into_owned())
    };
    match tokio::time::timeout(LOG_TIMEOUT, read).await {
        Ok(Ok(text)) => tail(&session.voice.hide(&text), LOG_BYTES).to_owned(),
        Ok(Err(why)) => format!("(cannot be read: {why})"),
        Err(_) => format!("(no answer in {LOG_TIMEOUT:?})"),
    }
}

async fn details(session: &Session<'_>, live: &DynamicObject, indent: &str) -> String {
    let status = session.voice.hide(&live.data["status"].to_string());
    let mut lines = vec![format!("status: {}", head(&status, STATUS_BYTES))];
    // The events of an object without a namespace are in `default`.
    let api: Api<Event> = Api::namespaced(
        session.client.clone(),
        live.metadata.namespace.as_deref().unwrap_or("default"),
    );
    let query = ListParams::default()
        .fields(&format!("involvedObject.uid={}", live.uid().unwrap_or_default()));
    match ask(api.list(&query)).await {
        Ok(mut events) => {
            events
                .items
                .sort_by_key(|event| event.last_timestamp.clone().or(event.creation_timestamp()));
            let skipped = events.items.len().saturating_sub(EVENTS);
            lines.extend(events.items.into_iter().skip(skipped).map(|event| {
                let [kind, reason, message] =
                    [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
                format!("event: {kind} {reason}: {}", head(&session.voice.hide(&message), 400))
            }));
        }
        Err(error) => lines.push(format!("cannot list its events: {error}")),
    }
    lines.iter().map(|line| format!("{indent}{line}\n")).collect()
}

/// Some of the pods that a workload's selector matches.
pub(super) async fn pods(
    session: &Session<'_>,
    workload: &DynamicObject,
) -> Result<Vec<DynamicObject>, RequestError> {
    let selector =
        serde_json::from_value::<LabelSelector>(workload.data["spec"]["selector"].clone()).ok();
    let selector =
        selector.and_then(|it| Selector::try_from(it).ok()).filter(|it| !it.selects_all());
    let (Some(selector), Some(namespace)) = (selector, &workload.metadata.namespace) else {
        return Ok(Vec::new());
    };
    let api =
        Api::namespaced_with(session.client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
    Ok(ask(api.list(&ListParams::default().labels_from(&selector).limit(100))).await?.items)
}
