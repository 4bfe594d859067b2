//! Follows objects of one kind and namespace by a watch, which misses no change, not even the last
//! status of an object that is deleted at once. Credentials that may not watch read at intervals.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::cluster::{RequestError, ask};

/// The server ends a watch after 290 s. One that lasts longer has lost its connection.
const WATCH_LIFE: Duration = Duration::from_secs(300);
/// Between the openings of two watches, should the server end them at once.
const REOPEN: Duration = Duration::from_millis(500);
const PAGE: u32 = 100;

pub(super) enum Change {
    Is(DynamicObject),
    /// With its last state, if a watch saw it go.
    Gone {
        name: String,
        last: Option<DynamicObject>,
    },
}

type Events = BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>;

pub(super) struct Follower {
    api: Api<DynamicObject>,
    names: BTreeSet<String>,
    /// Where the next watch starts. Without it, the objects are listed first.
    version: Option<String>,
    watch: Option<(Events, Instant)>,
    unread: VecDeque<Change>,
    may_watch: bool,
    interval: Duration,
    not_before: Instant,
}

impl Follower {
    /// Starts with the present state of each. `interval` counts only if it may not watch.
    pub fn new(api: Api<DynamicObject>, names: BTreeSet<String>, interval: Duration) -> Self {
        Self {
            api,
            names,
            version: None,
            watch: None,
            unread: VecDeque::new(),
            may_watch: true,
            interval,
            not_before: Instant::now(),
        }
    }

    /// Starts with the first change after this state.
    pub fn after(api: Api<DynamicObject>, live: &DynamicObject, may_watch: bool) -> Self {
        let follower = Self::new(api, [live.name_any()].into(), Duration::from_millis(500));
        Self { version: live.resource_version(), may_watch, ..follower }
    }

    /// Nothing is lost by an error, or by dropping the future.
    pub async fn next(&mut self) -> Result<Change, RequestError> {
        loop {
            if let Some(change) = self.unread.pop_front() {
                return Ok(change);
            }
            if self.watch.is_some() {
                self.receive().await;
                continue;
            }
            sleep_until(self.not_before).await;
            if !self.may_watch {
                self.not_before = Instant::now() + self.interval;
                self.read_each().await?;
                continue;
            }
            let outcome = match self.version.clone() {
                Some(version) => self.open(&version).await,
                None => self.list().await,
            };
            match outcome {
                Err(error) if matches!(error.code(), Some(403 | 405)) => self.may_watch = false,
                Err(error) if error.code() == Some(410) => self.version = None,
                // The kind is no longer served.
                Err(error) if error.code() == Some(404) => {
                    (self.version, self.not_before) = (None, Instant::now() + self.interval);
                    self.found(Vec::new());
                }
                other => other?,
            }
        }
    }

    async fn open(&mut self, version: &str) -> Result<(), RequestError> {
        self.not_before = Instant::now() + REOPEN;
        let params = WatchParams { field_selector: self.selector(), ..WatchParams::default() };
        let events = ask(self.api.watch(&params, version)).await?;
        self.watch = Some((events.boxed(), Instant::now() + WATCH_LIFE));
        Ok(())
    }

    async fn receive(&mut self) {
        let Some((events, end)) = &mut self.watch else { return };
        let (live, gone) = match timeout_at(*end, events.next()).await {
            Ok(Some(Ok(WatchEvent::Added(live) | WatchEvent::Modified(live)))) => (live, false),
            Ok(Some(Ok(WatchEvent::Deleted(live)))) => (live, true),
            Ok(Some(Ok(WatchEvent::Bookmark(mark)))) => {
                self.version = Some(mark.metadata.resource_version);
                return;
            }
            // The version is too old to go on from.
            Ok(Some(Ok(WatchEvent::Error(_)))) => {
                (self.version, self.watch) = (None, None);
                return;
            }
            Ok(Some(Err(_)) | None) | Err(_) => {
                self.watch = None;
                return;
            }
        };
        self.version = live.resource_version();
        let name = live.name_any();
        if self.names.contains(&name) {
            let change =
                if gone { Change::Gone { name, last: Some(live) } } else { Change::Is(live) };
            self.unread.push_back(change);
        }
    }

    async fn list(&mut self) -> Result<(), RequestError> {
        let mut params = ListParams::default().limit(PAGE);
        params.field_selector = self.selector();
        let mut ours = Vec::new();
        loop {
            let page = ask(self.api.list(&params)).await?;
            ours.extend(page.items.into_iter().filter(|it| self.names.contains(&it.name_any())));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.version = Some(page.metadata.resource_version.unwrap_or_default());
                self.found(ours);
                return Ok(());
            }
        }
    }

    async fn read_each(&mut self) -> Result<(), RequestError> {
        let mut found = Vec::new();
        for name in &self.names {
            found.extend(ask(self.api.get_opt(name)).await?);
        }
        self.found(found);
        Ok(())
    }

    fn found(&mut self, objects: Vec<DynamicObject>) {
        let present: BTreeSet<String> = objects.iter().map(ResourceExt::name_any).collect();
        let absent = self.names.difference(&present).cloned();
        self.unread.extend(absent.map(|name| Change::Gone { name, last: None }));
        self.unread.extend(objects.into_iter().map(Change::Is));
    }

    fn selector(&self) -> Option<String> {
        let name = self.names.first().filter(|_| self.names.len() == 1)?;
        let escaped = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Some(format!("metadata.name={escaped}"))
    }
}
