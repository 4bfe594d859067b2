//! Following runs, nodes and events. Each stream reads the fleet again only when its reader wants
//! more and something has changed, so a slow reader sees fewer states and nothing piles up for it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::stream::{self, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;
use usher_fleet::{Rejection, State};
use usher_model::ids::{NodeName, PlanName};
use usher_proto::field::parse_optional;
use usher_proto::v1::{
    Action, Node, Run, StreamEventsRequest, StreamEventsResponse, WatchNodeResponse,
    WatchRunResponse,
};

use super::Stream;
use crate::leader::{Leader, Topic};
use crate::service::refusal;
use crate::service::wire::{self, Output};

/// A watcher rests this many times as long as its last read took.
const REST: u32 = 20;
/// What a run or a node waits for also changes with time alone, as when a router falls silent.
const REFRESH: Duration = Duration::from_secs(1);
/// Events in one read.
const PAGE: usize = 256;

pub(super) struct Watch {
    leader: Leader,
    changes: Receiver<()>,
    rested: Instant,
}

impl Watch {
    pub async fn begin(leader: Leader, topic: Topic) -> Result<Self, Status> {
        let changes = leader.query(|view| view.outlets.watch(topic)).await?;
        Ok(Self { leader, changes, rested: Instant::now() })
    }

    pub async fn read<T: Send + 'static>(
        &mut self,
        read: impl FnOnce(&State) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Status> {
        self.changes.mark_unchanged();
        let timed = self.leader.read(|fleet| {
            let began = Instant::now();
            (read(fleet), began.elapsed())
        });
        let (answer, took) = timed.await?;
        self.rested = Instant::now() + (took * REST).min(REFRESH);
        answer.map_err(refusal)
    }

    /// Returns once reading again is worthwhile. Safe to cancel.
    pub async fn changed(&mut self) -> Result<(), Status> {
        sleep_until(self.rested).await;
        self.changes.changed().await.map_err(|_| self.leader.gone())
    }

    /// `first`, then what `read` gives after each change, up to the first value that is `last`.
    fn follow<T: Send + 'static>(
        self,
        first: T,
        read: impl Fn(&State) -> Result<T, Rejection> + Clone + Send + 'static,
        last: fn(&T) -> bool,
    ) -> Stream<T> {
        let rest = try_unfold((self, last(&first)), move |(mut watch, over)| {
            let read = read.clone();
            async move {
                if over {
                    return Ok(None);
                }
                timeout(REFRESH, watch.changed()).await.unwrap_or(Ok(()))?;
                let value = watch.read(read).await?;
                let over = last(&value);
                Ok(Some((value, (watch, over))))
            }
        });
        stream::iter([Ok(first)]).chain(rest).boxed()
    }
}

pub(super) async fn run(
    leader: Leader,
    plan: PlanName,
    number: Option<u64>,
    output: Output,
) -> Result<Stream<WatchRunResponse>, Status> {
    let mut watch = Watch::begin(leader, Topic::Plan(plan.clone())).await?;
    let reader = |number| {
        let plan = plan.clone();
        move |fleet: &State| Ok(wire::run(&fleet.run(&plan, number)?, output))
    };
    let first = watch.read(reader(number)).await?;
    let again = reader(Some(first.number));
    let mut sent = Sent::default();
    let runs = watch.follow(first, again, |run| run.ended.is_some());
    Ok(runs.try_filter_map(move |run| std::future::ready(Ok(sent.news(run)))).boxed())
}

/// What a watcher knows of a run.
#[derive(Default)]
struct Sent {
    summary: Run,
    actions: HashMap<(String, String), Action>,
}

impl Sent {
    fn news(&mut self, mut run: Run) -> Option<WatchRunResponse> {
        let mut actions = std::mem::take(&mut run.actions);
        actions.retain(|action| {
            let key = (action.phase.clone(), action.step.clone());
            self.actions.insert(key, action.clone()).as_ref() != Some(action)
        });
        let changed = std::mem::replace(&mut self.summary, run.clone()) != run;
        (changed || !actions.is_empty())
            .then_some(WatchRunResponse { run: Some(Run { actions, ..run }) })
    }
}

pub(super) async fn node(
    leader: Leader,
    name: NodeName,
    output: Output,
) -> Result<Stream<WatchNodeResponse>, Status> {
    let mut watch = Watch::begin(leader, Topic::Nodes).await?;
    let read = move |fleet: &State| Ok(wire::node(&fleet.node(&name)?, output));
    let first = watch.read(read.clone()).await?;
    let nodes = watch.follow(first, read, |node| match node.drain.as_str() {
        "" => node.waits.is_empty(),
        drain => drain != "draining",
    });
    let mut sent = None;
    let news = nodes.try_filter(move |node| {
        let lasting = Node { silent_for: None, ..node.clone() };
        std::future::ready(sent.replace(lasting) != sent)
    });
    Ok(news.map_ok(|node| WatchNodeResponse { node: Some(node) }).boxed())
}

pub(super) async fn events(
    leader: Leader,
    request: StreamEventsRequest,
) -> Result<Stream<StreamEventsResponse>, Status> {
    let plan: Option<PlanName> = parse_optional("plan", &request.plan)?;
    let mut watch = Watch::begin(leader, Topic::Events).await?;
    // A follower may be waiting for a plan that is yet to be applied.
    let until = if request.follow {
        None
    } else {
        let plan = plan.clone();
        Some(watch.read(move |fleet| last_event(fleet, plan.as_ref())).await?)
    };
    let pages = try_unfold((watch, request.after), move |(mut watch, after)| {
        let plan = plan.clone();
        async move {
            loop {
                let plan = plan.clone();
                let read = watch.read(move |fleet| Ok(page(fleet, plan, after, until)));
                match read.await? {
                    Some((page, last)) => return Ok(Some((page, (watch, last)))),
                    None if until.is_some() => return Ok::<_, Status>(None),
                    None => watch.changed().await?,
                }
            }
        }
    });
    Ok(pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed())
}

/// Fails for a plan of which nothing is known, which is most likely a typo.
fn last_event(fleet: &State, plan: Option<&PlanName>) -> Result<u64, Rejection> {
    let last = fleet.events(0).rfind(|event| plan.is_none() || event.plan.as_ref() == plan);
    if let (None, Some(plan)) = (last, plan) {
        fleet.runs(plan).map(drop).or_else(|_| fleet.status(plan).map(drop))?;
    }
    Ok(last.map_or(0, |event| event.id))
}

/// The next events of the plan, and the id of the last that was looked at.
fn page(
    fleet: &State,
    plan: Option<PlanName>,
    after: u64,
    until: Option<u64>,
) -> Option<(Vec<StreamEventsResponse>, u64)> {
    let due = fleet.events(after).take_while(|event| until.is_none_or(|until| event.id <= until));
    let events: Vec<_> = due.take(PAGE).collect();
    let last = events.last()?.id;
    let wanted = events.into_iter().filter(|event| plan.is_none() || event.plan == plan);
    Some((wanted.map(|it| StreamEventsResponse { event: Some(wire::event(it)) }).collect(), last))
}
