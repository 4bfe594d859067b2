//! Deleting and pruning: in reverse order, each object gone before the next is touched.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;
use usher_manifests::{Bundle, Occasion, Phase};

use super::inventory::Inventory;
use super::record::{Entry, Record, Stage, Standing};
use super::session::{OWNER, Objects, Session};
use super::waves::Waves;
use super::webhooks::{self, Webhook};
use super::{Error, contents, keep, object, succession};

/// Deletes what the last apply found to be no longer in the manifests.
pub(super) async fn prune(session: &Session<'_>) -> Result<(), Error> {
    let mut inventory = Inventory::of(session);
    let Some(mut record) = inventory.read().await? else { return Ok(()) };
    let (mut dropped, staying): (Vec<_>, Vec<_>) =
        record.entries.iter().cloned().partition(|entry| entry.standing == Standing::Dropped);
    if dropped.is_empty() {
        return Ok(());
    }
    dropped.sort_by_key(|entry| !entry.is_namespace());
    let mut sweep = Sweep::new(session, &inventory, &record.entries, staying, false).await?;
    sweep.staying.push(Entry {
        standing: Standing::Dropped,
        ..Entry::new(inventory.reference.clone(), None)
    });
    sweep.all(dropped.iter()).await?;

    let mut entries = Vec::new();
    for entry in sweep.staying.into_iter().filter(|entry| entry.standing != Standing::Dropped) {
        // What was kept once is forgotten when someone has deleted it.
        if entry.standing != Standing::Kept || !matches!(session.find(&entry).await, Ok(None)) {
            entries.push(entry);
        }
    }
    record.entries = entries;
    inventory.write(&record).await
}

pub(super) async fn run(session: &Session<'_>, bundle: Option<&Bundle>) -> Result<(), Error> {
    let mut inventory = Inventory::of(session);
    let recorded = inventory.read().await?;
    inventory.follow();
    let has_inventory = recorded.is_some();
    // With no inventory, the manifests are the best guess.
    let guess = || bundle.map(|bundle| Record::of(session, bundle));
    let Some(mut record) = recorded.or_else(guess) else { return Ok(()) };
    let entries = record.entries.clone();
    let mut schedule = record.applied(session, bundle).map(|it| it.schedule(Occasion::Remove));
    if schedule.is_none() {
        session
            .voice
            .did("no delete hook runs: the node no longer has the manifests that were applied");
    }
    if let Some(schedule) = schedule.as_mut().filter(|it| it.waves().next().is_some()) {
        // First, or two steps that go at once would each leave a hook to the other.
        if has_inventory && !std::mem::replace(&mut record.state.leaving, true) {
            inventory.write(&record).await?;
        }
        succession::leave_hooks(session, schedule, &inventory.of_others().await?);
    }
    let waves =
        schedule.as_ref().map(|schedule| (schedule, Waves::new(session, &entries, schedule)));

    let hooks = match record.state.stage {
        Stage::Removing { hooks } => hooks,
        Stage::Installed if has_inventory => true,
        // Hooks would wait in vain for the accounts of a release that was never applied.
        Stage::Installed | Stage::Installing => has_any(session, &entries).await?,
    };
    let waves = waves.filter(|_| hooks);
    if record.state.stage != (Stage::Removing { hooks }) {
        if let Some((schedule, waves)) = &waves {
            waves.run(&schedule.before).await?;
        }
        record.state.stage = Stage::Removing { hooks };
        if has_inventory {
            inventory.write(&record).await?;
        }
    }

    let (kept, mut doomed): (Vec<_>, Vec<_>) =
        entries.iter().cloned().partition(|entry| entry.standing == Standing::Kept);
    // Custom resources that were never pruned go first, while their controller still runs.
    doomed.sort_by_key(|it| {
        it.standing == Standing::Dropped && it.reference.phase() == Phase::Custom
    });
    let mut sweep = Sweep::new(session, &inventory, &entries, kept, true).await?;
    sweep.all(doomed.iter().filter(|entry| !entry.is_namespace())).await?;
    if let Some((schedule, waves)) = waves.filter(|(schedule, _)| !schedule.after.is_empty()) {
        waves.run(&schedule.after).await?;
        let tasks = schedule.after.iter().flatten();
        let made: Vec<Entry> = tasks.map(|task| session.entry(&task.object.reference)).collect();
        sweep.all(made.iter().filter(|entry| !entry.is_namespace())).await?;
    }
    sweep.all(doomed.iter().filter(|entry| entry.is_namespace())).await?;
    inventory.delete().await
}

async fn has_any(session: &Session<'_>, entries: &[Entry]) -> Result<bool, Error> {
    for entry in entries.iter().filter(|it| it.standing == Standing::Wanted && !it.is_shared()) {
        let found = session.insist(async || session.find(entry).await).await?;
        if found.is_some_and(|(_, live)| session.owns(&live)) {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Sweep<'a> {
    session: &'a Session<'a>,
    entries: &'a [Entry],
    /// The step's own objects that are not to go. Those that turn out to be kept are added.
    staying: Vec<Entry>,
    /// What other steps want, each with its step.
    others: Vec<(String, Entry)>,
    /// The steps of this plan whose inventories tell what they still want.
    known: Vec<String>,
    is_removal: bool,
}

impl<'a> Sweep<'a> {
    async fn new(
        session: &'a Session<'a>,
        inventory: &Inventory<'_>,
        entries: &'a [Entry],
        staying: Vec<Entry>,
        is_removal: bool,
    ) -> Result<Self, Error> {
        let (mut others, mut known) = (Vec::new(), vec![session.resource.step.to_string()]);
        for (step, record) in inventory.of_others().await? {
            let is_of_plan = session.is_of_plan(&step);
            if !matches!(record.state.stage, Stage::Removing { .. }) {
                let wanted = record.entries.into_iter().filter(|entry| {
                    entry.standing == Standing::Wanted
                        || (entry.standing == Standing::Incidental && is_of_plan)
                });
                others.extend(wanted.map(|entry| (step.clone(), entry)));
            }
            known.extend(is_of_plan.then_some(step));
        }
        Ok(Self { session, entries, staying, others, known, is_removal })
    }

    async fn all(&mut self, doomed: impl DoubleEndedIterator<Item = &Entry>) -> Result<(), Error> {
        let session = self.session;
        for entry in doomed.rev() {
            // Credentials for one namespace may not even read these.
            if let Some(why) = keep::by_kind(session, entry).filter(|_| entry.is_shared()) {
                session.voice.did(format!("kept {entry}: {why}"));
                continue;
            }
            let found = session.insist(async || session.find(entry).await).await?;
            let Some((api, live)) = found else { continue };
            let is_it = |other: &Entry| {
                other.reference.group_and_kind() == entry.reference.group_and_kind()
                    && other.reference.name == entry.reference.name
                    && live.namespace().is_none_or(|it| it == session.namespace_of(other))
            };
            if !session.owns(&live)
                || self.staying.iter().any(|it| it.standing != Standing::Kept && is_it(it))
            {
                continue;
            }
            if let Some((step, _)) = self.others.iter().find(|(_, other)| is_it(other)) {
                self.hand_over(&api, entry, &live, Some(step)).await;
                session.voice.did(format!("left {entry} to {step}"));
            } else if let Some(why) = self.why_kept(entry, &live).await? {
                if !entry.is_shared() {
                    self.hand_over(&api, entry, &live, None).await;
                    self.staying.push(Entry { standing: Standing::Kept, ..entry.clone() });
                }
                session.voice.did(format!("kept {entry}: {why}"));
            } else {
                let may_go =
                    |live: &DynamicObject| session.owns(live) && keep::by_mark(live).is_none();
                let goes_too = |webhook: &Webhook| {
                    self.is_removal || webhook.configuration.standing == Standing::Dropped
                };
                one(session, self.entries, entry, may_go, goes_too).await?;
            }
        }
        Ok(())
    }

    async fn why_kept(&self, entry: &Entry, live: &DynamicObject) -> Result<Option<String>, Error> {
        let session = self.session;
        if let Some(why) = keep::by_mark(live).or_else(|| keep::by_kind(session, entry)) {
            return Ok(Some(why));
        }
        let of_plan = self.others.iter().filter(|(step, _)| session.is_of_plan(step));
        let staying: Vec<_> = self.staying.iter().chain(of_plan.map(|(_, entry)| entry)).collect();
        let why = async || match keep::by_content(session, entry, live, &staying).await? {
            None => contents::foreign(session, entry, live, &self.known).await,
            why => Ok(why),
        };
        session.insist(why).await
    }

    /// Names another step as the owner, or none, so that any plan may take the object. A refusal is
    /// only noted, as it loses nothing.
    async fn hand_over(
        &self,
        api: &Objects,
        entry: &Entry,
        live: &DynamicObject,
        to: Option<&String>,
    ) {
        let patch = json!({"metadata": {"uid": live.uid(), "annotations": {OWNER: to}}});
        if let Err(setback) = object::amend(api, entry, "give up", patch).await {
            self.session.voice.did(setback.text());
        }
    }
}

/// Deletes an object if it `may_go`, and waits until it is gone. It gets past those webhooks among
/// `entries` that are down and that it `must_pass`.
pub(super) async fn one(
    session: &Session<'_>,
    entries: &[Entry],
    entry: &Entry,
    may_go: impl Fn(&DynamicObject) -> bool,
    must_pass: impl Fn(&Webhook) -> bool,
) -> Result<(), Error> {
    let request = async || {
        let found = session.find(entry).await?.filter(|(_, live)| may_go(live));
        let Some((api, live)) = found else { return Ok(None) };
        if live.metadata.deletion_timestamp.is_none() {
            object::request_deletion(&api, entry, &live).await?;
        }
        Ok(Some(live))
    };
    let attempt = async || webhooks::write(session, entries, entry, &must_pass, &request).await;
    match session.insist(attempt).await? {
        Some(deleted) => object::wait_until_gone(session, entry, &deleted).await,
        None => Ok(()),
    }
}
