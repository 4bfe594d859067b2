//! The leader's loop: take all that has arrived, decide, store, and only then send.

use std::convert::Infallible;
use std::future;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;
use tonic::Status;
use usher_fleet::{Batch, Effect, Fleet, Input, RequestId};
use usher_model::time::Time;
use usher_store::{Term, Write};
use usher_telemetry::clock;

use super::full::Trials;
use super::handle::{Call, INPUTS, Inbox, Message, Query, View};
use super::outlets::Outlets;
use super::{DriveFleet, progress, telemetry};
use crate::Error;

/// Inputs in one commit. Heartbeats wait for it, and an agent waits for only a few seconds.
const BATCH: usize = 8192;
/// The same bound in time, as a hello can cost as much as all the instances of its node.
const TAKING: Duration = Duration::from_millis(100);
/// A timer this late means that the process was frozen, or the machine suspended.
const STALL: Duration = Duration::from_secs(1);
/// After a stall, the time for heartbeats that wait in sockets to be read before anyone is judged.
const CATCH_UP: Duration = Duration::from_millis(250);

/// After a heartbeat, others gather for this long. Waking for each would be most of an idle fleet's cost.
const GATHER: Duration = Duration::from_millis(20);

pub(super) struct Driver<'a> {
    term: &'a mut Term,
    work: &'a DriveFleet<'a>,
    fleet: &'a mut Fleet,
    inbox: Inbox,
    outlets: &'a mut Outlets,
    trials: Trials,
    /// Told whenever the census may be out of date.
    changed: &'a Notify,
    gathering_until: Time,
}

impl<'a> Driver<'a> {
    pub fn new(
        term: &'a mut Term,
        work: &'a DriveFleet<'a>,
        fleet: &'a mut Fleet,
        outlets: &'a mut Outlets,
        inbox: Inbox,
        changed: &'a Notify,
    ) -> Self {
        Self {
            term,
            work,
            fleet,
            inbox,
            outlets,
            trials: Trials::default(),
            changed,
            gathering_until: Time::default(),
        }
    }

    pub async fn run(mut self) -> Result<Infallible, Error> {
        loop {
            if let Some(trial) = self.trials.due(clock::now().time) {
                self.try_to_thaw(trial).await?;
                self.trials.take_held().into_iter().for_each(|call| self.ask(call));
            }
            self.take_inputs();
            let Batch { writes, effects } = self.fleet.flush(clock::now());
            if !writes.is_empty() {
                match self.term.commit(writes).await {
                    Ok(()) => self.trials.batch_stored(),
                    Err(error @ usher_store::Error::Full(_)) => {
                        self.freeze(error.to_string()).await?;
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
        let until = clock::now().time + TAKING;
        for _ in (0..BATCH).take_while(|_| clock::now().time < until) {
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
            Message::Request(call) if call.reply.is_closed() => return,
            Message::Request(call) => {
                return self.trials.hold(call).into_iter().for_each(|call| self.ask(call));
            }
        };
        self.fleet.handle(clock::now(), input);
    }

    fn ask(&mut self, Call { id, caller, request, reply }: Call) {
        self.outlets.expect(id, &request, reply);
        self.fleet.handle(clock::now(), Input::Request(id, caller, request));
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
                telemetry::record(event, self.fleet.state());
            }
            if matches!(effect, Effect::Revoked) {
                self.work.seat.revoked().set(self.fleet.state().revocations());
            }
            if matches!(effect, Effect::PlanChanged(_) | Effect::NodeChanged(_) | Effect::Event(_))
            {
                self.changed.notify_one();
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
                Some(message) = self.inbox.messages.recv() => break self.take(message),
                Some(request) = self.inbox.abandoned.recv() => break self.abandon(request),
                () = at(timer) => break,
                () = at(self.trials.next()) => break,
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

    async fn answer(&mut self, query: Query) {
        self.within_lease().await;
        query(View { fleet: self.fleet.state(), outlets: self.outlets });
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

    /// Forgets all that could not be stored, and from here on only keeps leases and answers.
    async fn freeze(&mut self, why: String) -> Result<(), Error> {
        tracing::error!("{why}");
        self.start_over(Status::resource_exhausted(format!("nothing was changed: {why}"))).await?;
        self.trials.batch_refused(self.fleet.freeze(why), clock::now().time);
        Ok(())
    }

    async fn try_to_thaw(&mut self, trial: Write) -> Result<(), Error> {
        match self.term.commit(vec![trial]).await {
            Ok(()) => self.trials.trial_stored(),
            Err(usher_store::Error::Full(_)) => {
                self.trials.trial_refused(clock::now().time);
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
        tracing::info!("the store has room again");
        self.start_over(Status::unavailable("the store has room again; try again")).await
    }

    /// Agents and routers connect again, as to a new leader.
    async fn start_over(&mut self, why: Status) -> Result<(), Error> {
        self.outlets.forget_peers(&why);
        let stored = match self.trials.stored() {
            Some(stored) => stored,
            None => self.trials.keep_stored(self.work.replica.lock().await.load(self.term).await?),
        };
        *self.fleet = Fleet::lead(stored, self.term.epoch(), clock::now());
        Ok(())
    }
}

async fn at(time: Option<Time>) {
    match time {
        Some(time) => clock::sleep_until(time).await,
        None => future::pending().await,
    }
}
