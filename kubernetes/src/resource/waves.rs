//! Carries out a schedule: wave after wave, and within a wave each object once those before it allow.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use usher_manifests::{Cleanup, Schedule, State, Task};

use super::object::{self, TTL};
use super::record::{Entry, Standing};
use super::session::{OWNER, Session};
use super::webhooks::{self, Webhook};
use super::{Error, delete, keep};

/// Objects are written one by one, in order, but a write that hangs holds up the next only so long.
const TURN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    Tried,
    Applied,
    Ready,
}

/// How far each task of a wave has come, by its object's index.
type Board = watch::Sender<HashMap<usize, Reached>>;

pub(super) struct Waves<'a> {
    session: &'a Session<'a>,
    entries: &'a [Entry],
    by_key: HashMap<[String; 4], &'a Entry>,
    schedule: &'a Schedule<'a>,
    unanswered: RefCell<HashSet<[String; 4]>>,
    /// The hooks to delete once everything has succeeded.
    spent: RefCell<Vec<Entry>>,
}

impl<'a> Waves<'a> {
    pub fn new(session: &'a Session<'a>, entries: &'a [Entry], schedule: &'a Schedule<'a>) -> Self {
        let by_key = entries.iter().map(|entry| (entry.key(session), entry)).collect();
        let (unanswered, spent) = Default::default();
        Self { session, entries, by_key, schedule, unanswered, spent }
    }

    /// Runs one part of the schedule. If anything in it fails, nothing is cleaned up.
    pub async fn run(&self, part: &[Vec<Task<'_>>]) -> Result<(), Error> {
        let hooks: Vec<_> = (part.iter().flatten())
            .filter_map(|task| Some((self.entry(task), task.hook.as_ref()?.on_success)))
            .collect();
        // An earlier run's Job goes before its account is replaced, or its pods would be stranded.
        for (entry, _) in hooks.iter().rev().filter(|(entry, _)| entry.runs_once()) {
            self.delete_hook(entry).await?;
        }
        for wave in part {
            self.wave(wave).await?;
        }
        let due = |when| hooks.iter().filter(move |it| it.1 == when).map(|it| &it.0);
        for entry in due(Cleanup::AfterPart).rev() {
            self.delete_hook(entry).await?;
        }
        self.spent.borrow_mut().extend(due(Cleanup::AfterAll).cloned());
        Ok(())
    }

    /// Returns the keys of the objects that no controller answered for.
    pub async fn finish(self) -> Result<HashSet<[String; 4]>, Error> {
        for entry in self.spent.take().iter().rev() {
            self.delete_hook(entry).await?;
        }
        Ok(self.unanswered.into_inner())
    }

    /// Spares what is to be kept, and a lasting object that has the same name.
    pub async fn delete_hook(&self, entry: &Entry) -> Result<(), Error> {
        let session = self.session;
        let listed = self.by_key.get(&entry.key(session));
        let lasts = listed.is_some_and(|it| it.standing == Standing::Wanted) && !entry.runs_once();
        if lasts || keep::by_kind(session, entry).is_some() {
            return Ok(());
        }
        let may_go = |live: &DynamicObject| {
            let owner = live.annotations().get(OWNER);
            owner.map_or(session.resource.manifests.adopt, |owner| session.is_of_plan(owner))
                && (entry.runs_once() || keep::by_mark(live).is_none())
        };
        delete::one(session, self.entries, entry, may_go, |_| true).await
    }

    fn entry(&self, task: &Task<'_>) -> Entry {
        let entry = self.session.entry(&task.object.reference);
        let listed = self.by_key.get(&entry.key(self.session));
        Entry { unanswered: listed.is_some_and(|it| it.unanswered), ..entry }
    }

    async fn wave(&self, wave: &[Task<'_>]) -> Result<(), Error> {
        let board = Board::default();
        let mut changes = board.subscribe();
        let reached = |index: usize| board.borrow().get(&index).copied();
        let is_due = |task: &&Task<'_>| {
            task.after.iter().all(|after| {
                let needed = match after.state {
                    State::Applied => Reached::Applied,
                    State::Ready => Reached::Ready,
                };
                reached(after.object) >= Some(needed)
            })
        };
        let edges = wave.iter().flat_map(|task| task.after);
        let relied_on: HashSet<usize> =
            edges.filter(|after| after.state == State::Ready).map(|after| after.object).collect();
        let mut pending: Vec<&Task<'_>> = wave.iter().collect();
        let mut running = FuturesUnordered::new();
        let mut turn: Option<(usize, Instant)> = None;
        loop {
            turn = turn.filter(|(index, end)| reached(*index).is_none() && Instant::now() < *end);
            if turn.is_none()
                && let Some(position) = pending.iter().position(is_due)
            {
                let task = pending.remove(position);
                running.push(self.task(
                    task,
                    task.awaited || relied_on.contains(&task.index),
                    &board,
                ));
                turn = Some((task.index, Instant::now() + TURN));
            }
            if running.is_empty() {
                return pending.first().map_or(Ok(()), |task| {
                    let reference = &task.object.reference;
                    Err(Error::Failed(format!("the schedule has no time for {reference}")))
                });
            }
            tokio::select! {
                Some(outcome) = running.next() => outcome?,
                _ = changes.changed() => {}
                () = sleep_until(turn.map_or_else(Instant::now, |(_, end)| end)), if turn.is_some() => {}
            }
        }
    }

    async fn task(&self, task: &Task<'_>, awaited: bool, board: &Board) -> Result<(), Error> {
        let (session, entry, is_hook) = (self.session, &self.entry(task), task.hook.is_some());
        let reach = |now: Reached| {
            board.send_modify(|all| {
                let before = all.entry(task.index).or_insert(now);
                *before = now.max(*before);
            });
        };
        if task.hook.as_ref().is_some_and(|hook| hook.delete_before) && !entry.runs_once() {
            self.delete_hook(entry).await?;
        }
        let write = async || object::apply(session, entry, task.object, is_hook).await;
        let must_pass = |webhook: &Webhook| self.holds_up_itself(webhook, task);
        let attempt = async || {
            let outcome = webhooks::write(session, self.entries, entry, must_pass, write).await;
            // What follows can make do with the old version, and may be what mends the webhook.
            let is_blocked = outcome.as_ref().is_err_and(|setback| setback.webhook().is_some());
            let is_there =
                is_blocked && !is_hook && matches!(session.find(entry).await, Ok(Some(_)));
            reach(if is_there { Reached::Applied } else { Reached::Tried });
            outcome
        };
        let applied = session.insist(attempt).await?;
        session.voice.did(format!("applied {entry}"));
        reach(Reached::Applied);
        let api = applied.api.clone();
        if awaited && !object::wait_until_ready(session, entry, applied, is_hook).await? {
            self.unanswered.borrow_mut().insert(entry.key(session));
        }
        let ttl = &task.object.body["spec"][TTL];
        if is_hook && entry.reference.is_job() && !ttl.is_null() {
            let patch = json!({"spec": {TTL: ttl}});
            session
                .insist(async || object::amend(&api, entry, "amend", patch.clone()).await)
                .await?;
        }
        reach(Reached::Ready);
        Ok(())
    }

    /// Whether waiting for this webhook is futile: it is on its way out, or the task is its Service,
    /// its workload or its configuration, or comes before one of those.
    fn holds_up_itself(&self, webhook: &Webhook, task: &Task<'_>) -> bool {
        let Schedule { before, main, after } = self.schedule;
        let waves: Vec<_> = [before, main, after].into_iter().flatten().collect();
        let all: Vec<_> = (waves.iter().copied().flatten())
            .map(|task| (self.session.entry(&task.object.reference), &task.object.body))
            .collect();
        let Some(parts) = webhook.parts(self.session, &all) else { return true };
        let is_part = |task: &&Task<'_>| parts.contains(&self.entry(task).key(self.session));
        let mut onwards =
            waves.into_iter().skip_while(|wave| !wave.iter().any(|it| std::ptr::eq(it, task)));
        let Some(wave) = onwards.next() else { return false };
        let mut unvisited: Vec<usize> = wave.iter().filter(is_part).map(|it| it.index).collect();
        let mut needed = HashSet::new();
        while let Some(index) = unvisited.pop() {
            if needed.insert(index) {
                let edges = wave.iter().filter(|it| it.index == index).flat_map(|it| it.after);
                unvisited.extend(edges.map(|after| after.object));
            }
        }
        needed.contains(&task.index) || onwards.flatten().any(|it| is_part(&it))
    }
}
