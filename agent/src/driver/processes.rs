//! The node's processes: starting them, passing orders on, and hearing of their ends.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt, stream};
use usher_model::agent::{Ending, Exit, Program};
use usher_model::ids::Incarnation;
use usher_model::spec::{Signal, Stop};
use usher_model::time::Time;
use usher_node::{Event, Found, Launch, ProcessId, Role};
use usher_process::{Process, logs};
use usher_telemetry::metrics;

use super::addresses;
use super::commands::{Commands, in_scope};
use crate::Error;
use crate::folder::Folder;
use crate::logs::mark_restart;

/// A task of usher's own begins a line with this to say what it waits for.
const WAITING: &str = "waiting: ";
const WAITING_INTERVAL: Duration = Duration::from_millis(250);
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
    Kill,
    Extend(Time),
}

enum Slot {
    /// With the orders that came too early.
    Starting(Vec<Order>),
    Started(Process),
}

struct Spawned {
    id: ProcessId,
    process: Result<Process, String>,
    tells_why: bool,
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
        let Some(process) = Process::adopt(&dir).await? else {
            // The journal makes the folder first. Without it, the command may have run.
            let unknown = Ending { exit: Exit::Unknown, output: String::new() };
            return Ok(if dir.exists() { Found::Nothing } else { Found::Ended(unknown) });
        };
        match process.pid().filter(|_| !process.has_ended()) {
            Some(pid) => {
                self.watch(id.clone(), process, program.is_some_and(tells_why));
                Ok(Found::Running { pid })
            }
            None => {
                // A shim that is still there with no pid on record could not be supervised.
                process.kill();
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
            let _ = std::fs::remove_dir_all(dir);
        };
        join_all(Process::others(&folder.all_processes(), &adopted).await?.into_iter().map(stop))
            .await;
        let _ = tokio::task::spawn_blocking(usher_process::sweep).await;
        Ok(())
    }

    pub(super) fn spawn(&mut self, wanted: Launch, commands: &Commands, address: IpAddr) {
        let Launch { process: id, role, program, mut scope, until } = wanted;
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
            launch = launch.needing_free(address, &scope.ports);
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
        let tells_why = tells_why(&program);
        self.slots.insert(id.clone(), Slot::Starting(Vec::new()));
        self.starting.push(Box::pin(async move {
            let process = match dirs {
                Some((dir, logs)) => Process::spawn(&dir, &logs, &launch).await,
                None => Process::foreground(&launch).await,
            };
            Spawned { id, process: process.map_err(|error| error.to_string()), tells_why }
        }));
    }

    /// Answers a start that must not be made.
    pub(super) fn refuse(&mut self, id: ProcessId, why: String) {
        let refused = Spawned { id, process: Err(why), tells_why: false };
        self.starting.push(std::future::ready(refused).boxed());
    }

    pub(super) fn order(&mut self, id: &ProcessId, order: Order) {
        match (self.slots.get_mut(id), order) {
            (Some(Slot::Starting(early)), order) => early.push(order),
            (Some(Slot::Started(process)), Order::Kill) => process.kill(),
            (Some(Slot::Started(process)), Order::Extend(until)) => process.extend_lease(until),
            (Some(Slot::Started(process)), Order::Signal { signal, group }) => {
                match self.held_back {
                    Some(held_back) => process.forward(held_back),
                    None => process.signal(signal, group),
                }
            }
            (Some(Slot::Started(process)), Order::Forward(signal)) => process.forward(signal),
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

    fn spawned(&mut self, Spawned { id, process, tells_why }: Spawned) -> Option<Event> {
        let process = match process {
            Ok(process) => process,
            Err(why) => {
                let ending = Ending { exit: Exit::NotStarted(why), output: String::new() };
                return Some(Event::Exited { process: id, ending });
            }
        };
        let pid = process.pid();
        if let Some(Slot::Starting(early)) = self.watch(id.clone(), process, tells_why) {
            early.into_iter().for_each(|order| self.order(&id, order));
        }
        Some(Event::Started { process: id, pid: pid? })
    }

    /// Returns the slot that it had.
    fn watch(&mut self, id: ProcessId, process: Process, tells_why: bool) -> Option<Slot> {
        let slot = self.slots.insert(id.clone(), Slot::Started(process.clone()));
        let log = self.folder().filter(|_| tells_why).map(|folder| folder.logs(&id.unit));
        let events = stream::unfold(Some((id, process, log)), |watched| async {
            let (id, process, log) = watched?;
            let reason = tokio::select! {
                biased;
                ending = process.wait() => return Some((Event::Exited { process: id, ending }, None)),
                reason = next_reason(log.as_ref()) => reason,
            };
            Some((Event::Waiting { process: id.clone(), reason }, Some((id, process, log))))
        });
        self.watched.push(events.boxed());
        slot
    }
}

fn tells_why(program: &Program) -> bool {
    matches!(program, Program::Kubernetes { .. })
}

async fn next_reason(log: Option<&PathBuf>) -> String {
    let Some(log) = log else { return std::future::pending().await };
    loop {
        tokio::time::sleep(WAITING_INTERVAL).await;
        let tail = logs::tail(log, 4096);
        if let Some(reason) = tail.lines().rev().find_map(|line| line.strip_prefix(WAITING)) {
            return reason.to_owned();
        }
    }
}
