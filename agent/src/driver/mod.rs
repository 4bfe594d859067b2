//! Translates between the machine and the world. It decides nothing.

mod addresses;
mod checks;
mod commands;
mod env_files;
mod exchange;
mod files;
mod ports;
mod processes;
mod renewal;
mod stream;
mod succession;

use std::collections::VecDeque;

use futures_util::FutureExt;
use usher_client::Client;
use usher_model::text::printable;
use usher_model::time::Time;
use usher_model::variables;
use usher_node::{Action, Effects, Event, Node, Outcome, Record, Scope, Write};
use usher_process::{Launch, shortage};
use usher_proto::ToAgent;
use usher_telemetry::{clock, metrics, trace};

use self::checks::Checks;
pub(crate) use self::commands::Commands;
use self::env_files::EnvFiles;
use self::files::Sweeper;
use self::ports::Reservations;
use self::processes::Order;
pub(crate) use self::processes::{Home, Processes};
pub use self::renewal::renewal_bell;
pub(crate) use self::stream::Outbox;
use self::stream::{Heard, Stream};
use crate::journal::Journal;
use crate::logs::Logs;

/// So many events that are ready together share one wait for the disk.
const BATCH: usize = 64;

pub(crate) struct Driver {
    pub node: Node,
    pub processes: Processes,
    journal: Option<Journal>,
    commands: Commands,
    client: Client,
    stream: Stream,
    checks: Checks,
    ports: Reservations,
    logs: Logs,
    files: Sweeper,
    env_files: EnvFiles,
    /// Answers that were known as soon as the machine asked.
    answers: VecDeque<Event>,
    led: bool,
    /// Why this node is turned away before its hello is read, such as for its certificate.
    pub denied: Option<usher_client::Error>,
}

pub(crate) struct Parts<'a> {
    pub client: &'a Client,
    pub address_is_guessed: bool,
    pub processes: Processes,
    pub commands: Commands,
    pub journal: Option<(Journal, &'a [Record])>,
}

impl Driver {
    pub fn new(node: Node, parts: Parts) -> Self {
        let (journal, records) = parts.journal.unzip();
        let mut ports = Reservations::default();
        let records = records.unwrap_or_default();
        records.iter().for_each(|record| ports.restore(record));
        let logs = Logs::new(parts.processes.folder().cloned(), records);
        let outdated = renewal::outdated(records, &parts.processes);
        let mut driver = Self {
            files: Sweeper::new(parts.commands.files.clone(), records),
            env_files: EnvFiles::default(),
            node,
            processes: parts.processes,
            journal,
            commands: parts.commands,
            client: parts.client.clone(),
            stream: Stream::new(parts.client, parts.address_is_guessed),
            checks: Checks::default(),
            ports,
            logs,
            answers: outdated.into_iter().map(Event::Outdated).collect(),
            led: false,
            denied: None,
        };
        records.iter().for_each(|record| driver.watch_env_files(record));
        driver
    }

    fn watch_env_files(&mut self, record: &Record) {
        let context = &record.assignment().context;
        let running = record.instance_process().filter(|_| !context.env_files.is_empty());
        if let Some((process, folder)) = running.zip(self.processes.folder()) {
            let scope = Scope { context: context.clone(), ..Scope::default() };
            let files = Launch::verbatim([""], &self.commands.context(&scope)).env_files();
            self.env_files.watch(process.clone(), folder.process(&process), files);
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        if let Some(answer) = self.answers.pop_front() {
            return answer;
        }
        let retry = self.journal.as_ref().and_then(Journal::retry_at);
        let wake = self.node.wake_at().into_iter().chain(retry).min();
        loop {
            let heard = tokio::select! {
                event = self.processes.next() => {
                    if let Event::Exited { process, .. } = &event {
                        self.env_files.unwatch(process);
                    }
                    return attributed(event);
                }
                event = self.env_files.next() => return event,
                event = self.checks.next() => return event,
                heard = self.stream.next() => heard,
                () = sleep_until(wake) => return Event::Tick,
            };
            match heard {
                Heard::Message(ToAgent::Instruction(order)) => return Event::Instruction(order),
                Heard::Message(ToAgent::Log(control)) => {
                    if let Some(outbox) = self.stream.outbox() {
                        let commands = self.node.is_led().then_some(&self.commands);
                        self.logs.control(control, outbox, commands);
                    }
                }
                Heard::Opened(address) => {
                    if let Some(address) = address {
                        self.node.set_address(address);
                    }
                    return Event::Connected;
                }
                Heard::Closed(error) => {
                    self.logs.stream_ended();
                    self.denied = matches!(error, usher_client::Error::Denied(_)).then_some(error);
                    let denial = self.denied.as_ref().map(ToString::to_string);
                    return denial.map_or(Event::Disconnected, Event::Denied);
                }
            }
        }
    }

    /// Not safe to cancel.
    pub async fn handle(&mut self, event: Event) -> Option<Outcome> {
        let mut effects = self.decide(event);
        for _ in 1..BATCH {
            let event = (!effects.writes.is_empty()).then(|| self.next().now_or_never());
            let Some(event) = event.flatten() else { break };
            let more = self.decide(event);
            effects.writes.extend(more.writes);
            effects.actions.extend(more.actions);
        }
        self.carry_out(effects).await
    }

    /// A read of a unit's log can come right behind its assignment, in the same batch.
    fn decide(&mut self, event: Event) -> Effects {
        let effects = self.node.handle(clock::now(), event);
        for write in &effects.writes {
            if let Write::Unit(record) = write {
                self.logs.track(record.unit(), false);
            }
        }
        effects
    }

    pub async fn carry_out(&mut self, Effects { writes, actions }: Effects) -> Option<Outcome> {
        let mut forgotten = Vec::new();
        for write in &writes {
            match write {
                Write::Unit(record) => {
                    self.logs.track(record.unit(), record.has_ended());
                    self.files.track(record);
                    self.watch_env_files(record);
                }
                Write::Forget(unit) => forgotten.push(unit.clone()),
                Write::Identity(_) => {}
            }
        }
        if let Some(journal) = &mut self.journal {
            journal.commit(writes).await;
        }
        let outcome = actions.into_iter().find_map(|action| self.act(action));
        for unit in &forgotten {
            self.ports.release(unit);
            self.checks.forget(unit);
            self.logs.forget(unit);
            self.files.forget(unit);
        }
        if std::mem::replace(&mut self.led, self.node.is_led()) != self.led {
            metrics::set_connected(self.led);
            if self.led {
                self.stream.welcomed();
            }
        }
        outcome
    }

    pub async fn close(self) {
        if let Some(journal) = self.journal {
            journal.close().await;
        }
    }

    fn act(&mut self, action: Action) -> Option<Outcome> {
        match action {
            Action::Hello(hello) => self.stream.hello(*hello),
            Action::Report(report) => self.stream.report(report),
            Action::Disconnect(why) => {
                self.stream.hang_up(why);
                self.logs.stream_ended();
            }
            Action::Reserve { unit, wanted, held } => {
                let ports = self.ports.reserve(&unit, wanted, &held);
                let ports = ports.map_err(|error| format!("no port could be reserved: {error}"));
                self.answers.push_back(Event::Reserved { unit, ports });
            }
            Action::Spawn(launch) => {
                match self.journal.as_ref().map_or(Ok(()), |it| it.covers(&launch.process.unit)) {
                    Ok(()) => self.processes.spawn(
                        *launch,
                        &self.commands,
                        &self.client,
                        self.node.address(),
                    ),
                    Err(why) => self.processes.refuse(launch.process, why),
                }
            }
            Action::Signal { process, signal, group } => {
                self.processes.order(&process, Order::Signal { signal, group });
            }
            Action::Notify { process, signal } => {
                self.processes.order(&process, Order::Notify(signal))
            }
            Action::Examine(round) => self.env_files.examine(round),
            Action::Renew(process) => renewal::renew(&process, &self.processes),
            Action::Kill(process) => self.processes.order(&process, Order::Kill),
            Action::Extend { process, until } => {
                self.processes.order(&process, Order::Extend(until))
            }
            Action::Probe { check, probe, scope, pid, starting } => {
                let mut context = self.commands.context(&scope);
                if let Some(files) = self.commands.files(&check.unit, &scope) {
                    context.env.insert(variables::FILES.into(), files.path().display().to_string());
                }
                self.checks.probe(
                    check,
                    probe,
                    self.node.address(),
                    context,
                    scope,
                    (pid, starting),
                );
            }
            Action::Ask { check, command, timeout, mut scope, for_watch } => {
                let (dir, client) = (self.commands.files(&check.unit, &scope), self.client.clone());
                variables::cut_addresses(&mut scope.variables);
                let launch = self.commands.command(&command, &scope);
                let launch = async move {
                    files::stock(dir.as_ref(), &client).await.map(|()| launch.with_files(dir))
                };
                self.checks.ask(check, launch, timeout, for_watch);
            }
            Action::Abandon(check) => self.checks.abandon(&check),
            Action::Span(span) => trace::export(span),
            Action::Log { unit, trouble: true, text } => {
                tracing::warn!("{unit}: {}", printable(&text))
            }
            Action::Log { unit, text, .. } => tracing::info!("{unit}: {}", printable(&text)),
            Action::Exit(outcome) => return Some(outcome),
        }
        None
    }
}

/// Tells a start for which this node had no room from one that the command is to blame for.
fn attributed(event: Event) -> Event {
    match event {
        Event::Exited { process, ending } if shortage::behind_exit(&ending.exit).is_some() => {
            Event::NotSpawned { process, ending }
        }
        other => other,
    }
}

async fn sleep_until(deadline: Option<Time>) {
    match deadline {
        Some(deadline) => clock::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
