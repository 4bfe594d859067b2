//! The leader's loop: take all that has arrived, decide, store, and only then send.

use std::convert::Infallible;
use std::future;
use std::time::Duration;

use tokio::time::sleep;
use tonic::Status;
use usher_fleet::{Batch, Effect, Fleet, Input, RequestId, Settings};
use usher_model::time::Time;
use usher_store::Term;
use usher_telemetry::clock;

use super::handle::{INPUTS, Inbox, Message, Query, View};
use super::outlets::Outlets;
use super::{progress, telemetry};
use crate::Error;

/// Inputs in one commit. Heartbeats wait for it, and an agent waits for only a few seconds.
const BATCH: usize = 8192;
/// A timer this late means that the process was frozen, or the machine suspended.
const STALL: Duration = Duration::from_secs(1);
/// After a stall, the time for heartbeats that wait in sockets to be read before anyone is judged.
const CATCH_UP: Duration = Duration::from_millis(250);
/// While the store stays full, the time between attempts to write.
const FULL_PAUSE: Duration = Duration::from_secs(1);
/// Counting the fleet costs as much as the fleet is large, so changes are counted together.
const CENSUS_DELAY: Duration = Duration::from_secs(2);
/// In a large fleet the delay is this many times what the last count took, up to a limit.
const CENSUS_REST: u32 = 200;
const LONGEST_CENSUS_DELAY: Duration = Duration::from_secs(15);

/// After a heartbeat, others gather for this long. Waking for each would be most of an idle fleet's cost.
const GATHER: Duration = Duration::from_millis(20);

pub(super) async fn load(term: &Term, settings: Settings) -> Result<Fleet, Error> {
    let records = term.load().await?;
    let (epoch, cluster) = (term.epoch(), term.cluster().clone());
    // On this thread, so that the allocator reuses the memory of the last term's fleet.
    Ok(Fleet::load(settings, epoch, cluster, records, clock::now())?)
}

pub(super) struct Driver<'a> {
    term: &'a mut Term,
    settings: Settings,
    fleet: &'a mut Fleet,
    inbox: Inbox,
    outlets: &'a mut Outlets,
    /// When and why the store refused the last write, if it did.
    full: Option<(Time, String)>,
    census_due: Option<Time>,
    census_delay: Duration,
    gathering_until: Time,
}

impl<'a> Driver<'a> {
    pub fn new(
        term: &'a mut Term,
        settings: Settings,
        fleet: &'a mut Fleet,
        outlets: &'a mut Outlets,
        inbox: Inbox,
    ) -> Self {
        let census_due = Some(clock::now().time + CENSUS_DELAY);
        Self {
            term,
            settings,
            fleet,
            inbox,
            outlets,
            full: None,
            census_due,
            census_delay: CENSUS_DELAY,
            gathering_until: Time::default(),
        }
    }

    pub async fn run(mut self) -> Result<Infallible, Error> {
        loop {
            self.take_inputs();
            let Batch { writes, effects } = self.fleet.flush(clock::now());
            if !writes.is_empty() {
                match self.term.commit(writes).await {
                    Ok(()) => self.full = None,
                    Err(error @ usher_store::Error::Full(_)) => {
                        self.start_over(error.to_string()).await?;
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            self.within_lease().await;
            progress::made(&self.term.lease());
            let cut_off = self.dispatch(effects);
            if !cut_off {
                self.idle().await;
            }
        }
    }

    /// Hands the fleet what has arrived, so that one commit covers it.
    fn take_inputs(&mut self) {
        for _ in 0..BATCH {
            let Ok(message) = self.inbox.messages.try_recv() else { break };
            self.take(message);
        }
        for _ in 0..INPUTS {
            let Ok(beat) = self.inbox.beats.try_recv() else { break };
            self.take(beat);
        }
        while let Ok(request) = self.inbox.abandoned.try_recv() {
            self.abandon(request);
        }
    }

    fn take(&mut self, message: Message) {
        let input = match message {
            Message::Open(stream, outbox, hello) => {
                self.outlets.open(stream, outbox);
                hello
            }
            Message::Stream(stream, _) if !self.outlets.is_open(stream) => return,
            Message::Stream(stream, input @ Input::Closed(_)) => {
                self.outlets.close(stream);
                input
            }
            Message::Stream(_, input) => input,
            Message::Request(.., reply) if reply.is_closed() => return,
            Message::Request(id, caller, request, reply) => {
                self.outlets.expect(id, &request, reply);
                Input::Request(id, caller, request)
            }
        };
        self.fleet.handle(clock::now(), input);
    }

    fn abandon(&mut self, request: RequestId) {
        if self.outlets.abandon(request) {
            self.fleet.handle(clock::now(), Input::Abandon(request));
        }
    }

    /// Whether it cut a stream off, which the fleet has then yet to act on.
    fn dispatch(&mut self, effects: Vec<Effect>) -> bool {
        let mut overflowed = Vec::new();
        for effect in effects {
            if let Effect::Event(event) = &effect {
                telemetry::record(event, self.fleet);
            }
            if matches!(effect, Effect::PlanChanged(_) | Effect::NodeChanged(_) | Effect::Event(_))
            {
                self.census_due.get_or_insert_with(|| clock::now().time + self.census_delay);
            }
            overflowed.extend(self.outlets.deliver(effect));
        }
        for &stream in &overflowed {
            self.fleet.handle(clock::now(), Input::Closed(stream));
        }
        !overflowed.is_empty()
    }

    /// Answers queries until there is something to decide.
    async fn idle(&mut self) {
        // Those that came during the commit go first, so that a busy fleet cannot starve them.
        for _ in 0..self.inbox.queries.len().min(8) {
            if let Ok(query) = self.inbox.queries.try_recv() {
                self.answer(query).await;
            }
        }
        let timer = self.fleet.next_timer();
        loop {
            let (beats, until) = (&mut self.inbox.beats, self.gathering_until);
            let beat = async move {
                clock::sleep_until(until).await;
                beats.recv().await
            };
            tokio::select! {
                biased;
                () = at(self.census_due) => self.count(),
                Some(message) = self.inbox.messages.recv() => break self.take(message),
                Some(request) = self.inbox.abandoned.recv() => break self.abandon(request),
                () = at(timer) => break,
                Some(beat) = beat => {
                    self.gathering_until = clock::now().time + GATHER;
                    break self.take(beat);
                }
                Some(query) = self.inbox.queries.recv() => self.answer(query).await,
            }
        }
        if timer.is_some_and(|timer| clock::now().time - timer > STALL) {
            sleep(CATCH_UP).await;
        }
    }

    fn count(&mut self) {
        let began = clock::now().time;
        telemetry::census(self.fleet);
        let rest = (clock::now().time - began) * CENSUS_REST;
        (self.census_due, self.census_delay) =
            (None, rest.clamp(CENSUS_DELAY, LONGEST_CENSUS_DELAY));
    }

    async fn answer(&mut self, query: Query) {
        self.within_lease().await;
        let store_full = self.full.as_ref().map(|(_, why)| why.as_str());
        query(View { fleet: self.fleet, outlets: self.outlets, store_full });
    }

    /// Never returns once the lease has run out: the campaign then drops the whole loop.
    fn within_lease(&self) -> impl Future<Output = ()> + use<> {
        let held = self.term.lease().is_held();
        async move {
            if !held {
                future::pending().await
            }
        }
    }

    /// Forgets all that could not be stored. Agents and routers connect again, as to a new leader.
    async fn start_over(&mut self, why: String) -> Result<(), Error> {
        if self.full.is_none() {
            tracing::error!("{why}");
        }
        let status = Status::resource_exhausted(format!("nothing was changed: {why}"));
        self.outlets.forget_peers(&status);
        *self.fleet = load(self.term, self.settings).await?;

        let now = clock::now().time;
        if self.full.replace((now, why)).is_some_and(|(before, _)| now - before < FULL_PAUSE * 2) {
            let until = now + FULL_PAUSE;
            loop {
                tokio::select! {
                    biased;
                    () = clock::sleep_until(until) => break,
                    Some(query) = self.inbox.queries.recv() => self.answer(query).await,
                }
            }
        }
        Ok(())
    }
}

async fn at(time: Option<Time>) {
    match time {
        Some(time) => clock::sleep_until(time).await,
        None => future::pending().await,
    }
}
