//! The node's processes: starting them, passing orders on, and hearing of their ends.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt, stream};
use tokio_util::sync::CancellationToken;
use usher_client::Client;
use usher_model::agent::{Ending, Exit, Program};
use usher_model::ids::Incarnation;
use usher_model::spec::{Signal, Stop};
use usher_model::time::Time;
use usher_node::{Event, Found, Launch, ProcessId, Role};
use usher_process::Process;
use usher_telemetry::metrics;

use super::commands::{Commands, in_scope};
use super::exchange::Exchange;
use super::{addresses, env_files, files};
use crate::Error;
use crate::folder::{Folder, discard};
use crate::logs::mark_restart;

const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// Where processes run.
pub(crate) enum Home {
    /// Under shims that outlive the agent.
    Shims(Folder),
    /// This one command line, on the terminal or pipes of `usher exec`.
    Foreground {
        launch: Box<usher_process::Launch>,
        /// Whether its port is listened on already, by a socket that it inherits.
        inherits_port: bool,
    },
}

pub(super) enum Order {
    Signal { signal: Signal, group: bool },
    Forward(Signal),
    Notify(Signal),
    Kill,
    Extend(Time),
}

enum Slot {
    /// With the orders that came too early, and what ends its wait for a blob.
    Starting(Vec<Order>, CancellationToken),
    Started(Process),
}

struct Spawned {
    id: ProcessId,
    process: Result<Process, String>,
    exchange: Option<Exchange>,
}

pub(crate) struct Processes {
    home: Home,
    /// A signal that was held back for the drain, to be forwarded in place of the stop signal.
    pub held_back: Option<Signal>,
    slots: BTreeMap<ProcessId, Slot>,
    starting: FuturesUnordered<BoxFuture<'static, Spawned>>,
    /// Each ends with its process's exit.
    watched: SelectAll<BoxStream<'static, Event>>,
}

impl Processes {
    pub fn new(home: Home) -> Self {
        let (starting, watched) = Default::default();
        Self { home, held_back: None, slots: BTreeMap::new(), starting, watched }
    }

    pub fn folder(&self) -> Option<&Folder> {
        if let Home::Shims(folder) = &self.home { Some(folder) } else { None }
    }

    pub(super) fn pid(&self, id: &ProcessId) -> Option<u32> {
        if let Slot::Started(process) = self.slots.get(id)? { process.pid() } else { None }
    }

    /// Finds a process that an earlier agent started.
    pub async fn adopt(
        &mut self,
        id: &ProcessId,
        program: Option<&Program>,
    ) -> Result<Found, Error> {
        let Some(folder) = self.folder() else { return Ok(Found::Nothing) };
        let dir = folder.process(id);
        let exchange = Exchange::of(&dir);
        let Some(process) = Process::adopt(&dir).await? else {
            exchange.remove();
            // The journal makes the folder first. Without it, the command may have run.
            let unknown = Ending { exit: Exit::Unknown, output: String::new() };
            return Ok(if dir.exists() { Found::Nothing } else { Found::Ended(unknown) });
        };
        match process.pid().filter(|_| !process.has_ended()) {
            Some(pid) => {
                self.watch(
                    id.clone(),
                    process,
                    program.is_some_and(has_exchange).then_some(exchange),
                );
                Ok(Found::Running { pid })
            }
            None => {
                // A shim that is still there with no pid on record could not be supervised.
                process.kill();
                exchange.remove();
                Ok(Found::Ended(process.wait().await))
            }
        }
    }

    /// Stops what earlier agents of this node left running and [`Self::adopt`] has not taken. Its
    /// journal is lost, so the leader will start it a second time.
    pub async fn stop_the_rest(&self) -> Result<(), Error> {
        let Some(folder) = self.folder() else { return Ok(()) };
        let adopted: Vec<PathBuf> = self.slots.keys().map(|id| folder.process(id)).collect();
        let stop = |(dir, process): (PathBuf, Process)| async move {
            tracing::warn!(
                "the journal has no record of the command in {}; stopping it",
                dir.display()
            );
            process.signal(Signal::TERM, false);
            if tokio::time::timeout(Stop::DEFAULT_GRACE, process.wait()).await.is_err() {
                process.kill();
                let _ = tokio::time::timeout(KILL_PATIENCE, process.wait()).await;
            }
            Exchange::of(&dir).remove();
            discard(&dir);
        };
        join_all(Process::others(&folder.all_processes(), &adopted).await?.into_iter().map(stop))
            .await;
        let _ = tokio::task::spawn_blocking(usher_process::sweep).await;
        Ok(())
    }

    pub(super) fn spawn(
        &mut self,
        wanted: Launch,
        commands: &Commands,
        client: &Client,
        address: IpAddr,
    ) {
        let Launch { process: id, role, program, mut scope, until } = wanted;
        let files = commands.files(&id.unit, &scope);
        if let Some(own) = self.folder().map(|folder| folder.process(&id))
            && let Err(error) = addresses::spill(&mut scope, &own)
        {
            return self.refuse(id, format!("cannot write the addresses that it needs: {error}"));
        }
        let mut launch = match &self.home {
            Home::Shims(_) => commands.program(&program, &scope),
            Home::Foreground { launch, .. } => in_scope(*launch.clone(), &scope),
        };
        if let Role::Main(_) = role
            && !matches!(self.home, Home::Foreground { inherits_port: true, .. })
        {
            launch =
                launch.needing_free(address, &scope.ports).keeping(commands.state(&scope, true));
        }
        if let Some(until) = until {
            launch = launch.lease(until);
        }
        let dirs = self.folder().map(|folder| (folder.process(&id), folder.logs(&id.unit)));
        if let (Role::Main(Incarnation(2..)), Some((_, logs))) = (role, &dirs) {
            metrics::process_restarted();
            if let Err(error) = mark_restart(logs) {
                tracing::warn!(instance = %id.unit, "cannot mark the restart in its log: {error}");
            }
        }
        let exchange = dirs.as_ref().filter(|_| has_exchange(&program));
        let exchange = exchange.map(|(dir, _)| Exchange::of(dir));
        let blob =
            if let Program::Kubernetes { manifests, .. } = program { manifests.blob } else { None };
        let (client, stop) = (client.clone(), CancellationToken::new());
        self.slots.insert(id.clone(), Slot::Starting(Vec::new(), stop.clone()));
        self.starting.push(Box::pin(async move {
            let process = async {
                let stocked = stop.run_until_cancelled(files::stock(files.as_ref(), &client));
                if files.is_some() {
                    stocked.await.ok_or("it was stopped before it had its files")??;
                }
                let (launch, watched) =
                    (launch.with_files(files.clone()), matches!(role, Role::Main(_)));
                if let Some((dir, _)) = dirs.clone().filter(|_| watched) {
                    env_files::note_start(dir, launch.env_files()).await;
                }
                let launch = match &exchange {
                    Some(it) => {
                        it.open(launch, scope.context.user, blob, &client, stop.cancelled()).await?
                    }
                    None => launch,
                };
                let process = match dirs {
                    Some((dir, logs)) => Process::spawn(&dir, &logs, &launch).await,
                    None => Process::foreground(&launch).await,
                };
                process.map_err(|error| error.to_string())
            };
            let process = process.await;
            Spawned { id, process, exchange }
        }));
    }

    /// Answers a start that must not be made.
    pub(super) fn refuse(&mut self, id: ProcessId, why: String) {
        let refused = Spawned { id, process: Err(why), exchange: None };
        self.starting.push(std::future::ready(refused).boxed());
    }

    pub(super) fn order(&mut self, id: &ProcessId, order: Order) {
        match (self.slots.get_mut(id), order) {
            (Some(Slot::Starting(early, stop)), order) => {
                if matches!(order, Order::Signal { .. } | Order::Kill) {
                    stop.cancel();
                }
                early.push(order);
            }
            (Some(Slot::Started(process)), Order::Kill) => process.kill(),
            (Some(Slot::Started(process)), Order::Extend(until)) => process.extend_lease(until),
            (Some(Slot::Started(process)), Order::Signal { signal, group }) => {
                match self.held_back {
                    Some(held_back) => process.forward(held_back),
                    None => process.signal(signal, group),
                }
            }
            (Some(Slot::Started(process)), Order::Forward(signal)) => process.forward(signal),
            (Some(Slot::Started(process)), Order::Notify(signal)) => process.notify(signal),
            (None, _) => {}
        }
    }

    /// Passes on a signal that was meant for what runs.
    pub fn forward(&mut self, signal: Signal) {
        for id in self.slots.keys().cloned().collect::<Vec<_>>() {
            self.order(&id, Order::Forward(signal));
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Event {
        loop {
            let event = tokio::select! {
                Some(spawned) = self.starting.next() => self.spawned(spawned),
                Some(event) = self.watched.next() => Some(event),
                else => std::future::pending().await,
            };
            if let Some(Event::Exited { process, .. }) = &event {
                self.slots.remove(process);
            }
            if let Some(event) = event {
                return event;
            }
        }
    }

    fn spawned(&mut self, Spawned { id, process, exchange }: Spawned) -> Option<Event> {
        let process = match process {
            Ok(process) => process,
            Err(why) => {
                exchange.inspect(Exchange::remove);
                let ending = Ending { exit: Exit::NotStarted(why), output: String::new() };
                return Some(Event::Exited { process: id, ending });
            }
        };
        let pid = process.pid();
        if let Some(Slot::Starting(early, _)) = self.watch(id.clone(), process, exchange) {
            early.into_iter().for_each(|order| self.order(&id, order));
        }
        Some(Event::Started { process: id, pid: pid? })
    }

    /// Returns the slot that it had.
    fn watch(
        &mut self,
        id: ProcessId,
        process: Process,
        exchange: Option<Exchange>,
    ) -> Option<Slot> {
        let slot = self.slots.insert(id.clone(), Slot::Started(process.clone()));
        let _lock = exchange.as_ref().and_then(Exchange::lock);
        let watched = Watched { id, process, exchange, said: None, _lock };
        let events = stream::unfold(Some(watched), |watched| async { Some(watched?.next().await) });
        self.watched.push(events.boxed());
        slot
    }
}

struct Watched {
    id: ProcessId,
    process: Process,
    exchange: Option<Exchange>,
    said: Option<String>,
    _lock: Option<std::fs::File>,
}

impl Watched {
    /// With itself, unless the process has ended.
    async fn next(mut self) -> (Event, Option<Self>) {
        let news = async {
            match &self.exchange {
                Some(exchange) => exchange.news(self.said.as_deref()).await,
                None => std::future::pending().await,
            }
        };
        let process = self.id.clone();
        let reason = tokio::select! {
            biased;
            ending = self.process.wait() => {
                self.exchange.iter().for_each(Exchange::remove);
                return (Event::Exited { process, ending }, None);
            }
            reason = news => reason,
        };
        self.said = Some(reason.clone());
        (Event::Waiting { process, reason }, Some(self))
    }
}

fn has_exchange(program: &Program) -> bool {
    matches!(program, Program::Kubernetes { .. })
}
