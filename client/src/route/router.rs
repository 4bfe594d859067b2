//! Drives a router's machine with a real stream, clock and balancer.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::pin::pin;

use futures_util::FutureExt;
use tonic::Status;
use usher_confirm::{Call, Effect, Hangup, Input, Notice, Outcome};
use usher_model::agent::Refusal;
use usher_model::ids::{Nonce, RouterId, StepId};
use usher_model::route::Hello;
use usher_model::text::printable;
use usher_telemetry::{clock, metrics, trace};

use super::Balancer;
use super::memory::Memory;
use super::wire::Wire;
use crate::{Client, Error};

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
        let mut driver = Driver::new(self, client, balancer);
        let mut leave = pin!(leave.fuse());
        loop {
            let mut work = pin!(perform(balancer, driver.call.take()));
            let mut working = true;
            while working && driver.call.is_none() {
                let wake_at = driver.machine.wake_at();
                let input = tokio::select! {
                    answer = &mut work => {
                        working = false;
                        answer
                    }
                    heard = driver.wire.next(|| driver.machine.hello()) => driver.judge(heard)?,
                    () = clock::sleep_until(wake_at.unwrap_or_default()), if wake_at.is_some() => Input::Tick,
                    () = &mut leave => Input::Leave,
                };
                if let ControlFlow::Break(outcome) = driver.handle(input) {
                    return outcome;
                }
            }
        }
    }
}

async fn perform(balancer: &mut dyn Balancer, call: Option<Call>) -> Input {
    match call {
        Some(Call::Apply(targets)) => {
            let applied = balancer.apply(&targets).await;
            let applied = applied.inspect(|()| metrics::set_endpoints(targets.serving.len()));
            Input::Applied(applied.map(|()| balancer.pending()))
        }
        Some(Call::Inspect(addresses)) => Input::Inspected(balancer.in_flight(&addresses).await),
        Some(Call::Release) => Input::Released(balancer.release().await),
        None => {
            balancer.changed().await;
            Input::Changed
        }
    }
}

struct Driver {
    router: Router,
    machine: usher_confirm::Router,
    wire: Wire,
    memory: Option<Memory>,
    /// Asked for, and not yet begun.
    call: Option<Call>,
    accepted: bool,
    /// The last reason logged for having no stream.
    complaint: Option<String>,
}

impl Driver {
    fn new(router: Router, client: &Client, balancer: &dyn Balancer) -> Self {
        let profile = balancer.profile();
        let memory = router.memory.clone();
        let memory = memory.map(|file| Memory::new(file, &client.config().coordinators));
        let hello = Hello {
            id: router.id.clone(),
            process: Nonce(fastrand::u64(..)),
            service: router.service.clone(),
            port: router.port.clone(),
            kind: profile.kind.into(),
            transient: router.transient,
            cluster: memory.as_ref().and_then(Memory::recall),
        };
        metrics::set_connected(false);
        let (machine, wire) = (usher_confirm::Router::new(hello, profile), Wire::new(client));
        Self { router, machine, wire, memory, call: None, accepted: false, complaint: None }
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
        for effect in self.machine.handle(clock::now(), input) {
            match effect {
                Effect::Confirm(confirmation) => {
                    if let Err(broken) = self.wire.send(confirmation) {
                        self.handle(broken)?;
                    }
                }
                Effect::Hangup(why) => self.hang_up(&why),
                Effect::Call(call) => self.call = Some(call),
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
        ControlFlow::Continue(())
    }

    fn hang_up(&mut self, why: &Hangup) {
        let advice = match (why, &self.memory) {
            (Hangup::Refused(Refusal::OtherCluster(_)), Some(Memory { file, .. })) => {
                format!(" (to follow it, delete {} and restart the router)", file.display())
            }
            _ => String::new(),
        };
        match why {
            Hangup::Refused(Refusal::NameHeld | Refusal::NameTaken) => self.wire.close(),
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
                (self.accepted, self.complaint) = (true, None);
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
            Notice::Retiring => tracing::info!("retiring: withdrawing every endpoint of {service}"),
        }
    }
}
