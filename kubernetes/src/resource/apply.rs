//! Applying: what is about to be made is recorded, and then made by the manifests' schedule.

use std::collections::{HashMap, HashSet};

use kube::api::{DynamicObject, PostParams};
use serde_json::json;
use usher_manifests::{Bundle, Occasion, Role};

use super::inventory::Inventory;
use super::readiness::Readiness;
use super::record::{Entry, Record, Spares, Stage, Standing};
use super::refusal::setback;
use super::session::{OWNER, Session};
use super::waves::Waves;
use super::{Error, fields, object, succession};
use crate::cluster::ask;

pub(super) async fn run(session: &Session<'_>, bundle: &Bundle) -> Result<(), Error> {
    let (inventory, mut found) = (Inventory::of(session), Inventory::of(session));
    let earlier = found.read().await?;
    let (resource, digest) = (session.resource, bundle.digest());
    check_rollback(session, earlier.as_ref(), &digest)?;
    let mut record = merged(session, earlier.as_ref(), Record::of(session, bundle));
    let installed = match earlier.as_ref().map(|it| it.state.stage) {
        Some(Stage::Installed) => true,
        Some(Stage::Installing) => false,
        Some(Stage::Removing { .. }) | None => {
            succession::inherits(session, &record, &digest, &inventory.of_others().await?)
                || is_there_already(session, &record).await?
        }
    };
    let occasion = match (installed, resource.run.restores) {
        (false, _) => Occasion::Install,
        (true, None) => Occasion::Upgrade,
        (true, Some(_)) => Occasion::Rollback,
    };
    record.state.stage = if installed { Stage::Installed } else { Stage::Installing };
    if let (None, Some(revision)) = (resource.blob, resource.run.revision) {
        record.state.remember(revision, digest.clone());
    }
    record.state.digest = Some(digest);
    record.state.agent = resource.agent.map(str::to_owned);
    record.state.leaving = false;

    make_namespaces(session, bundle, earlier.is_none() || found.is_astray()).await?;
    if earlier.as_ref() != Some(&record) || found.is_astray() {
        inventory.write(&record).await?;
    }
    if found.is_astray() {
        found.delete().await?;
    }
    let schedule = bundle.schedule(occasion);
    let waves = Waves::new(session, &record.entries, &schedule);
    for object in bundle.objects() {
        let entry = session.entry(&object.reference);
        match object.role() {
            Role::Skipped(why) => session.voice.did(format!("skipped {entry}: {why}")),
            // It was left for the diagnosis.
            Role::Hook(hook) if hook.delete_on_failure && entry.runs_once() => {
                let found = session.insist(async || session.find(&entry).await).await?;
                if let Some((_, live)) = found
                    && matches!(session.judge(&entry, &live, true).await, Readiness::Failed(_))
                {
                    waves.delete_hook(&entry).await?;
                }
            }
            Role::Hook(_) | Role::Lasting => {}
        }
    }
    for part in [&schedule.before, &schedule.main, &schedule.after] {
        waves.run(part).await?;
    }
    let unanswered = waves.finish().await?;

    let mut done = record.clone();
    done.state.stage = Stage::Installed;
    for entry in &mut done.entries {
        entry.unanswered = unanswered.contains(&entry.key(session));
    }
    if done == record { Ok(()) } else { inventory.write(&done).await }
}

/// A revision keeps no copy of manifests that are only on the node, but their digest is known.
fn check_rollback(
    session: &Session<'_>,
    earlier: Option<&Record>,
    digest: &str,
) -> Result<(), Error> {
    let resource = session.resource;
    let (None, Some(revision)) = (resource.blob, resource.run.restores) else { return Ok(()) };
    let recorded = earlier.and_then(|record| record.state.applied_by(revision));
    match recorded.or(resource.manifests.digest.as_ref()) {
        Some(applied) if applied == digest => Ok(()),
        Some(_) => Err(Error::Failed(format!(
            "the manifests on this node are no longer what revision {revision} applied, and that \
             revision has no copy of them; restore the files, or apply the plan anew"
        ))),
        None => {
            let note = format!(
                "nothing records what revision {revision} applied; applying the node's files"
            );
            session.voice.did(note);
            Ok(())
        }
    }
}

/// The new record, with what only the earlier one has in front.
fn merged(session: &Session<'_>, earlier: Option<&Record>, mut new: Record) -> Record {
    let Some(earlier) = earlier else { return new };
    let old: HashMap<_, _> = earlier.entries.iter().map(|it| (it.key(session), it)).collect();
    let keys: HashSet<_> = new.entries.iter().map(|entry| entry.key(session)).collect();
    for entry in &mut new.entries {
        entry.unanswered = old.get(&entry.key(session)).is_some_and(|it| it.unanswered);
    }
    let left = earlier.entries.iter().filter(|entry| !keys.contains(&entry.key(session)));
    let left = left.map(|entry| match entry.standing {
        Standing::Kept => entry.clone(),
        // Whoever rolls back has not looked at what the old revision's keys would delete today.
        _ if session.resource.run.restores.is_some() => {
            Entry { standing: Standing::Dropped, ..entry.clone() }
        }
        _ => Entry { standing: Standing::Dropped, spares: Spares::default(), ..entry.clone() },
    });
    Record { entries: left.chain(new.entries).collect(), state: earlier.state.clone() }
}

/// Whether a release with no inventory is installed all the same, so that its install hooks must not
/// run: it is being adopted, or its step was renamed, or the inventory was deleted.
async fn is_there_already(session: &Session<'_>, record: &Record) -> Result<bool, Error> {
    let (resource, entries) = (session.resource, &record.entries);
    let telling = |entry: &&Entry| {
        entry.standing == Standing::Wanted && !entry.is_shared() && !entry.reference.is_claim()
    };
    for entry in entries.iter().filter(telling) {
        // What cannot be read now may be served by something that this step installs.
        let Ok(Some((_, live))) = session.find(entry).await else { continue };
        let owner = live.metadata.annotations.as_ref().and_then(|it| it.get(OWNER));
        let is_workload = entry.reference.group_and_kind().0 == "apps";
        let counts = match owner {
            Some(step) => session.is_of_plan(step) && (is_workload || resource.run.is_upgrade),
            None => resource.manifests.adopt && fields::taken_over(&live).is_some(),
        };
        if counts {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The step's `namespace`, and the inventory's if the manifests have it.
async fn make_namespaces(
    session: &Session<'_>,
    bundle: &Bundle,
    is_first: bool,
) -> Result<(), Error> {
    let home = session.resource.manifests.namespace.as_deref();
    for name in home.into_iter().chain(is_first.then(|| session.client.default_namespace())) {
        let entry = Entry::core("Namespace", None, name);
        let manifest = bundle.objects().iter().find(|object| {
            object.reference.key() == entry.reference.key()
                && !matches!(object.role(), Role::Skipped(_))
        });
        if manifest.is_none() && Some(name) != home {
            continue;
        }
        let make = async || {
            let Some(api) = session.api(&entry).await? else { return Ok(false) };
            match ask(api.get_opt(name)).await {
                Ok(Some(live)) if live.metadata.deletion_timestamp.is_some() => {
                    return Err(object::lingering(&entry, &live));
                }
                Ok(Some(_)) => return Ok(false),
                Ok(None) => {}
                // Credentials for one namespace may not read it.
                Err(error) if error.code() == Some(403) => return Ok(false),
                Err(error) => return Err(setback("read", &entry.reference, error)),
            }
            if let Some(manifest) = manifest {
                return object::apply(session, &entry, manifest, false).await.map(|_| true);
            }
            let metadata = json!({"name": name, "annotations": {OWNER: session.resource.step}});
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
            let namespace: DynamicObject =
                serde_json::from_value(namespace).expect("it is an object");
            let created = ask(api.create(&PostParams::default(), &namespace)).await;
            created.map(|_| true).map_err(|error| setback("create", &entry.reference, error))
        };
        if session.insist(make).await? {
            session.voice.did(format!("applied {entry}"));
        }
    }
    Ok(())
}
