//! Watches what a step has installed, and says what is no longer as it was applied. It never writes.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use usher_manifests::Bundle;
use usher_model::backoff::Backoff;

use super::follow::{Change, Follower};
use super::inventory::Inventory;
use super::readiness::Readiness;
use super::record::{Entry, Standing};
use super::refusal::{Attempt, setback};
use super::session::{OWNER, Objects, Session};
use super::voice::Voice;
use super::{Resource, fields, object};

/// Between two looks at what cannot be watched.
const INTERVAL: Duration = Duration::from_secs(30);
const PAUSES: Backoff = Backoff { first: Duration::from_millis(500), cap: Duration::from_secs(10) };

pub(super) async fn run(resource: Resource<'_>) -> Infallible {
    let bundle = resource.bundle().ok();
    let failing: Cell<Option<(Instant, u32)>> = Cell::new(None);
    loop {
        // A new session reads the kubeconfig again, which may have new credentials.
        let why = match Session::open(resource, bundle.as_ref()).await {
            Ok(session) => match watch(&session, bundle.as_ref(), || failing.set(None)).await {
                Ok(()) => continue,
                Err(setback) => session.failure(setback),
            },
            Err(error) => error,
        };
        let (since, failures) = failing.get().unwrap_or((Instant::now(), 0));
        failing.set(Some((since, failures.saturating_add(1))));
        // Only the first lasting cause is told, because each change is a write for the leader.
        if since.elapsed() >= resource.patience / 3 && failures != u32::MAX {
            Voice::new(resource.report)
                .say([format!("its objects cannot be watched: {why}")].iter());
            failing.set(Some((since, u32::MAX)));
        }
        sleep(PAUSES.after(failures.min(16) + 1)).await;
    }
}

/// Returns `Ok` to be called again, when something that it cannot watch may have come back.
async fn watch(session: &Session<'_>, bundle: Option<&Bundle>, works: impl Fn()) -> Attempt {
    let mut inventory = Inventory::of(session);
    let Some(record) = inventory.try_read().await? else {
        works();
        session.voice.say([format!("the inventory, {}, was deleted", inventory.reference)].iter());
        sleep(INTERVAL).await;
        return Ok(());
    };
    inventory.follow();
    if record.is_of_another_revision(session, bundle) {
        works();
        session.voice.say(["the cluster holds the objects of another revision".to_owned()].iter());
        sleep(INTERVAL).await;
        return Ok(());
    }
    let manifests: HashMap<_, _> = (record.applied(session, bundle).into_iter())
        .flat_map(Bundle::lasting)
        .map(|object| {
            (
                session.entry(&object.reference).key(session),
                object::body_of(&object.without_generated()),
            )
        })
        .collect();
    // A Job has done its work, and the cluster may delete it.
    let entries: Vec<&Entry> = (record.entries.iter())
        .filter(|entry| entry.standing == Standing::Wanted && !entry.reference.is_job())
        .collect();

    let mut drifted = BTreeMap::new();
    let mut groups: HashMap<String, (Objects, BTreeMap<String, usize>)> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if let Some(api) = session.any_api(entry).await? {
            let group =
                groups.entry(api.resource_url().to_owned()).or_insert((api, BTreeMap::new()));
            group.1.insert(entry.reference.name.clone(), index);
        } else {
            drifted.insert(index, format!("{entry} was deleted, with its kind"));
        }
    }
    let is_partial = !drifted.is_empty();
    let mut unheard: HashSet<usize> =
        groups.values().flat_map(|(_, names)| names.values().copied()).collect();
    let mut changes = stream::select_all(groups.values().map(|(api, names)| {
        let follower = Follower::new(api.clone(), names.keys().cloned().collect(), INTERVAL);
        let next = move |mut follower: Follower| async move {
            Some(((names, follower.next().await), follower))
        };
        stream::unfold(follower, next).boxed_local()
    }));
    let mut look_again = std::pin::pin!(sleep(INTERVAL));
    loop {
        if unheard.is_empty() {
            works();
            session.voice.say(drifted.values());
        }
        let (names, change) = tokio::select! {
            Some(next) = changes.next() => next,
            () = &mut look_again, if is_partial => return Ok(()),
            else => std::future::pending().await,
        };
        let (index, live) = match change {
            Ok(Change::Is(live)) => (names[&live.name_any()], Some(live)),
            Ok(Change::Gone { name, .. }) => (names[&name], None),
            Err(error) => {
                let first = names.values().next().map_or(0, |index| *index);
                return Err(setback("watch", &entries[first].reference, error));
            }
        };
        let entry = entries[index];
        if let Some(live) = &live
            && unheard.contains(&index)
            && entry.reference.is_secret()
        {
            session.voice.learn(&live.data);
        }
        unheard.remove(&index);
        match finding(session, entry, live.as_ref(), manifests.get(&entry.key(session))).await {
            Some(finding) => drifted.insert(index, finding),
            None => drifted.remove(&index),
        };
    }
}

async fn finding(
    session: &Session<'_>,
    entry: &Entry,
    live: Option<&DynamicObject>,
    manifest: Option<&Value>,
) -> Option<String> {
    let Some(live) = live else { return Some(format!("{entry} was deleted")) };
    // Another step that has the object too may have applied it since, and differently.
    let is_taken = live.annotations().contains_key(OWNER) && !session.owns(live);
    if let Some(path) = manifest.filter(|_| !is_taken).and_then(|it| fields::drifted(it, live)) {
        return Some(format!("{entry}: {path} was changed"));
    }
    match session.judge(entry, live, false).await {
        Readiness::Ready | Readiness::Unanswered(_) => None,
        Readiness::Waiting(why) | Readiness::Failed(why) => Some(format!("{entry}: {why}")),
    }
}
