//! Drives a router's machine with a real stream, clock and balancer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tonic::Status;
use usher_confirm::{Call, Effect, Hangup, Input, Notice, Outcome};
use usher_model::agent::Refusal;
use usher_model::ids::{Nonce, RouterId, StepId};
use usher_model::route::{Abilities, Confirmation, Hello, Update};
use usher_model::text::printable;
use usher_telemetry::{clock, metrics, trace};

use super::continuity::{Continuity, LastSet, REFRESH};
use super::memory::Memory;
use super::wire::Wire;
use super::{Balancer, Counter, Profile, Targets, Traffic};
use crate::{Client, Error};

/// How long a leader gets to send the present set, before a remembered one is served.
const RECALL_AFTER: Duration = Duration::from_secs(1);

/// Who a router is, and what it routes.
#[derive(Clone, Debug)]
pub struct Router {
    /// Stable across restarts. No instance of the service is stopped while this id is on record and
    /// has not confirmed.
    pub id: RouterId,
    pub service: StepId,
    /// A name in the service's ports; empty for the main one.
    pub port: String,
    /// It drops off the record by itself once it has been silent for a node's lease.
    pub transient: bool,
    /// A file in which to keep the id of the store, so that even after a restart it does not take an
    /// empty or wrong one behind the same coordinators at its word.
    pub memory: Option<PathBuf>,
}

impl Router {
    /// Keeps `balancer` current and confirms drains, through any outage of the coordinators.
    ///
    /// It returns once it has retired, which the leader or `leave` asks for: the balancer is then
    /// empty and the router is off the record. Dropping the future changes neither.
    ///
    /// # Errors
    ///
    /// Only before it has first been accepted: its id is taken, or it is not allowed.
    pub async fn run(
        self,
        client: &Client,
        balancer: &mut dyn Balancer,
        leave: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        self.resume(client, balancer, None, leave).await
    }

    /// [`Self::run`] for the built-in proxy, which goes on from where its last process was.
    #[doc(hidden)]
    pub async fn resume(
        self,
        client: &Client,
        balancer: &mut dyn Balancer,
        continuity: Option<Continuity>,
        leave: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let counter = balancer.counter();
        let abilities =
            Abilities { counts: counter.is_some(), weights: balancer.follows_weights() };
        let mut driver = Driver::new(self, client, balancer.profile(), abilities, continuity);
        let mut readings = readings(counter);
        let mut leave = pin!(leave.fuse());
        let mut reminder = interval_at(Instant::now() + RECALL_AFTER, REFRESH);
        reminder.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            driver.remember();
            let mut work = pin!(perform(balancer, driver.call.take()));
            let mut working = true;
            while working && driver.call.is_none() {
                let wake_at = driver.machine.wake_at();
                let input = tokio::select! {
                    (answer, doubt) = &mut work => {
                        working = false;
                        if let ControlFlow::Break(outcome) = driver.hear(doubt) {
                            return outcome;
                        }
                        driver.doubt(answer)
                    }
                    heard = driver.wire.next(|| driver.machine.hello()) => driver.judge(heard)?,
                    Some(reading) = readings.next(), if driver.counting => {
                        driver.counting = false;
                        reading
                    }
                    () = clock::sleep_until(wake_at.unwrap_or_default()), if wake_at.is_some() => Input::Tick,
                    _ = reminder.tick(), if driver.last_set.is_some() => driver.remind(),
                    () = &mut leave => driver.leave(),
                };
                if let ControlFlow::Break(outcome) = driver.handle(input) {
                    return outcome;
                }
            }
        }
    }
}

/// As a stream, so that a reading under way outlasts each `select!` that polls it.
fn readings(counter: Option<Box<dyn Counter>>) -> BoxStream<'static, Input> {
    let read = |counter: Option<Box<dyn Counter>>| async move {
        let mut counter = counter?;
        let reading = counter.read().await;
        Some((Input::Counted(reading), Some(counter)))
    };
    stream::unfold(counter, read).fuse().boxed()
}

/// With the balancer's doubt after the call.
async fn perform(balancer: &mut dyn Balancer, call: Option<Call>) -> (Input, String) {
    let answer = match call {
        Some(Call::Apply(targets, changed)) => {
            let applied = match changed {
                Some(changed) => balancer.amend(&targets, &changed).await,
                None => balancer.apply(&targets).await,
            };
            let applied = applied.inspect(|()| metrics::set_endpoints(targets.serving.len()));
            Input::Applied(applied.map(|()| balancer.pending()))
        }
        Some(Call::Inspect(addresses)) => Input::Inspected(balancer.in_flight(&addresses).await),
        Some(Call::Release) => Input::Released(balancer.release().await),
        None => {
            balancer.changed().await;
            Input::Changed
        }
    };
    (answer, balancer.doubt())
}

struct Driver {
    router: Router,
    machine: usher_confirm::Router,
    wire: Wire,
    memory: Option<Memory>,
    /// `None` once it retires.
    last_set: Option<LastSet>,
    /// From `last_set`, until it is served or a leader has answered.
    recalled: Option<Targets>,
    /// These were draining when the last process ended, which may have cut requests to them off.
    unseen: BTreeSet<SocketAddr>,
    /// It retires as soon as a leader answers.
    leaving: bool,
    /// Asked for, and not yet begun.
    call: Option<Call>,
    /// A reading of the counts is asked for, or under way.
    counting: bool,
    accepted: bool,
    /// The last reason logged for having no stream.
    complaint: Option<String>,
    /// The balancer's last doubt.
    doubt: String,
}

impl Driver {
    fn new(
        router: Router,
        client: &Client,
        profile: Profile,
        abilities: Abilities,
        continuity: Option<Continuity>,
    ) -> Self {
        let memory = router.memory.clone();
        let memory = memory.map(|file| Memory::new(file, &client.config().coordinators));
        let mut hello = Hello {
            id: router.id.clone(),
            process: Nonce(fastrand::u64(..)),
            service: router.service.clone(),
            port: router.port.clone(),
            kind: profile.kind.into(),
            transient: router.transient,
            cluster: memory.as_ref().and_then(Memory::recall),
            unit: None,
            abilities,
        };
        let (mut last_set, mut recalled, mut call) = (None, None, None);
        if let Some(Continuity { process, unit, file, owner, inherited }) = continuity {
            let last = last_set.insert(LastSet::new(file, owner, &client.config().coordinators));
            let kept = if inherited.is_some() { last.read() } else { last.recall() };
            (hello.process, hello.unit) = (process, unit);
            hello.cluster = kept.as_ref().and_then(|kept| kept.cluster.clone());
            call = inherited.map(|targets| Call::Apply(targets.into(), None));
            let kept = kept.filter(|_| call.is_none());
            recalled = kept.map(|kept| kept.targets);
        }
        metrics::set_connected(false);
        let (machine, wire) = (usher_confirm::Router::new(hello, profile), Wire::new(client));
        let unseen = recalled.iter().flat_map(|it| it.draining.keys().copied()).collect();
        let (accepted, leaving) = (call.is_some(), false);
        Self {
            router,
            machine,
            wire,
            memory,
            last_set,
            recalled,
            unseen,
            leaving,
            call,
            counting: false,
            accepted,
            complaint: None,
            doubt: String::new(),
        }
    }

    /// Keeps the set that is about to be applied.
    fn remember(&mut self) {
        if let (Some(last_set), Some(Call::Apply(targets, changed))) =
            (&mut self.last_set, &self.call)
        {
            last_set.keep(self.machine.hello().cluster, targets, changed.as_ref());
            self.unseen.retain(|address| targets.draining.contains_key(address));
        }
    }

    fn hear(&mut self, mut doubt: String) -> ControlFlow<Result<(), Error>> {
        if doubt.is_empty() && !self.unseen.is_empty() {
            doubt = "it was restarted during the drain".into();
        }
        if doubt == self.doubt {
            return ControlFlow::Continue(());
        }
        self.doubt.clone_from(&doubt);
        self.handle(Input::Doubt(doubt))
    }

    fn doubt(&self, mut answer: Input) -> Input {
        if let Input::Inspected(Ok(in_flight)) = &mut answer {
            let unseen = in_flight.iter_mut().filter(|(address, _)| self.unseen.contains(address));
            for (_, traffic) in unseen.filter(|(_, traffic)| **traffic == Traffic::Idle) {
                *traffic = Traffic::Unknown;
            }
        }
        answer
    }

    /// The machine has no set yet, so it takes no notice of the answer to this call.
    fn remind(&mut self) -> Input {
        if let Some(targets) = self.recalled.take() {
            let count = targets.serving.len();
            tracing::warn!("no leader has answered; serving the last set, of {count} endpoints");
            (self.call, self.accepted) = (Some(Call::Apply(targets.into(), None)), true);
        } else if let Some(last_set) = self.last_set.as_ref().filter(|_| self.accepted) {
            let _ = last_set.refresh();
        }
        Input::Tick
    }

    /// Retiring forgets the last set, which is still needed if no leader is there to hear of it. So
    /// it first asks for a sign of one.
    fn leave(&mut self) -> Input {
        if self.last_set.is_none() {
            return Input::Leave;
        }
        self.leaving = true;
        self.wire.send(Confirmation::Heartbeat).err().unwrap_or(Input::Tick)
    }

    /// A router that has routes to keep never gives up.
    fn judge(&mut self, heard: Result<Input, Error>) -> Result<Input, Error> {
        match heard {
            Ok(Input::Disconnected) => self.complain("the coordinator ended the stream".into()),
            Ok(input) => return Ok(input),
            Err(error) if self.accepted || error.may_pass() => self.complain(error.to_string()),
            Err(error) => return Err(error),
        }
        Ok(Input::Disconnected)
    }

    fn handle(&mut self, input: Input) -> ControlFlow<Result<(), Error>> {
        let led = matches!(input, Input::Update(Update::Alive | Update::Snapshot { .. }));
        for effect in self.machine.handle(clock::now(), input) {
            match effect {
                Effect::Confirm(confirmation) => {
                    if let Err(broken) = self.wire.send(confirmation) {
                        self.handle(broken)?;
                    }
                }
                Effect::Hangup(why) => self.hang_up(&why),
                Effect::Call(call) => self.call = Some(call),
                Effect::Count => self.counting = true,
                Effect::Span(span) => trace::export(span),
                Effect::Notice(notice) => self.note(notice),
                Effect::Finish(Outcome::Unregistered) => return ControlFlow::Break(Ok(())),
                Effect::Finish(Outcome::Refused(refusal)) => {
                    let why = format!("router {} was refused: {refusal}", self.router.id);
                    return ControlFlow::Break(Err(Error::Refused(Status::failed_precondition(
                        why,
                    ))));
                }
            }
        }
        if led && self.complaint.is_none() && std::mem::take(&mut self.leaving) {
            return self.handle(Input::Leave);
        }
        ControlFlow::Continue(())
    }

    fn hang_up(&mut self, why: &Hangup) {
        let file = self.memory.as_ref().map(|it| &it.file);
        let advice = match (why, file.or(self.last_set.as_ref().map(|it| &it.file))) {
            (Hangup::Refused(Refusal::OtherCluster(_)), Some(file)) => {
                format!(" (to follow it, delete {} and restart the router)", file.display())
            }
            _ => String::new(),
        };
        match why {
            Hangup::Refused(Refusal::NameHeld | Refusal::NameTaken) => {
                // The leader counts on another process, or on none.
                self.recalled = None;
                self.wire.close();
            }
            _ => self.wire.abandon(),
        }
        self.complain(format!("{why}{advice}"));
    }

    fn complain(&mut self, why: String) {
        metrics::set_connected(false);
        if self.complaint.as_ref() != Some(&why) {
            tracing::warn!("{}; the routes stay as they are", printable(&why));
            self.complaint = Some(why);
        }
    }

    fn note(&mut self, notice: Notice) {
        let Router { id, service, port, .. } = &self.router;
        match notice {
            Notice::Following { cluster, epoch } => {
                (self.accepted, self.complaint, self.recalled) = (true, None, None);
                metrics::set_connected(true);
                self.memory.iter().for_each(|memory| memory.keep(&cluster));
                tracing::info!(router = %id, %epoch, "routing {service}");
            }
            Notice::Fault(fault) => tracing::warn!("{}; trying again", printable(&fault.0)),
            Notice::Recovered => tracing::info!("the balancer works again"),
            Notice::NoSuchPort if port.is_empty() => {
                tracing::warn!("no instance of {service} has a main port; name one of its `ports`");
            }
            Notice::NoSuchPort => {
                tracing::warn!("no instance of {service} has a port named {}", printable(port));
            }
            Notice::Retiring => {
                self.last_set.take().iter().for_each(LastSet::forget);
                tracing::info!("retiring: withdrawing every endpoint of {service}");
            }
        }
    }
}
