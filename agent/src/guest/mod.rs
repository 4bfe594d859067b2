//! `usher exec`: a node with one instance, which it starts itself.

mod relay;
mod signals;
mod systemd;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Fuse, OptionFuture};
use tokio::signal::unix::{SignalKind, signal};
use usher_client::Client;
use usher_model::agent::{Assignment, Exit, Instance, Program, State, Work};
use usher_model::ids::{Edition, NodeName, Nonce, StepId, UnitId};
use usher_model::spec::{Command, Context, Drain, Labels, Port, Probe, Restart, Signal, Stop};
use usher_model::text::printable;
use usher_node::{Effects, Event, Node};
use usher_process::Signals;
use usher_telemetry::{clock, notify, trace};

use self::relay::Relay;
use self::signals::{ABORT, Meaning, Situation};
use crate::address::OwnAddress;
use crate::agent::node_config;
use crate::driver::{Commands, Driver, Parts, Processes};
use crate::{Error, host_name};

/// How many notifications are still passed on after the command has ended.
const LAST_WORDS: usize = 64;
/// When systemd signals every process, the command's end can be noticed just before usher's own
/// signal. It is set aside for this long, so that it is not taken for a crash.
const OVERTAKING: Duration = Duration::from_millis(100);
/// Most probes fail at first, so the reason is logged only after this long.
const SLOW_START: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Guest {
    pub service: StepId,
    pub port: u16,
    /// By default, the address from which this machine reaches the coordinator.
    pub address: Option<IpAddr>,
    pub ready: Probe,
    pub drain: Drain,
    /// Among instances that are stopped together, the last so many serve on for a while.
    pub min_available: u32,
    pub stop: Stop,
    /// Run as it is, with this process's environment, input and output.
    pub command: Vec<OsString>,
    pub coordinator: usher_client::Config,
}

impl Guest {
    /// Runs the command to its end, and takes over this process's signals for it.
    pub async fn run(self) -> Result<Exit, Error> {
        let uncaught = |error| Error::System("catch signals", error);
        let mut signals = Signals::listen().map_err(uncaught)?;
        // What systemd's watchdog sends, for a core dump of the process that hangs.
        let mut aborts = signal(SignalKind::from_raw(ABORT.0)).map_err(uncaught)?;
        let relay = std::env::var_os(relay::VARIABLE).filter(|systemd| !systemd.is_empty());
        let relay = relay.map(|systemd| Relay::open(&systemd));
        let relay = relay.transpose().map_err(|it| Error::System("relay notifications", it))?;
        let stop_signal = self.stop.signal;
        let (mut driver, start) = self.open(relay.as_ref()).await?;

        let mut kill_mode = std::pin::pin!(systemd::check_kill_mode().fuse());
        let mut set_aside = std::pin::pin!(Fuse::terminated());
        let (mut exit, mut announced) = (Exit::Unknown, false);
        let (mut exposed, mut registered, mut stopping) = (false, false, false);
        let mut began = Some(Instant::now());
        let mut outcome = driver.carry_out(start).await;
        while outcome.is_none() {
            let event = tokio::select! {
                // A signal that also ended the command is its cause, and so comes first.
                biased;
                signal = signals.next() => {
                    let situation = Situation { stop_signal, registered, stopping };
                    match situation.meaning_of(signal, std::io::stdin().is_terminal()) {
                        Meaning::Forward => {
                            driver.processes.forward(signal);
                            continue;
                        }
                        Meaning::Repeat => continue,
                        Meaning::Hurry => Event::Force,
                        Meaning::Stop => {
                            stopping = true;
                            driver.processes.held_back = (signal != Signal::TERM && signal != stop_signal).then_some(signal);
                            // A server with another stop signal may well ignore SIGTERM.
                            let lethal = signal == Signal::TERM && stop_signal == Signal::TERM;
                            let bypassed = exposed && lethal && systemd::has_signalled_all().await;
                            notify::stopping();
                            match bypassed {
                                true => Event::Bypassed(systemd::BYPASSED.to_owned()),
                                false => Event::Leave { seed: Some(trace::root()) },
                            }
                        }
                    }
                }
                _ = aborts.recv() => {
                    driver.processes.forward(ABORT);
                    continue;
                }
                answer = &mut kill_mode => {
                    exposed = answer;
                    continue;
                }
                event = driver.next() => match event {
                    Event::Exited { .. } if exposed && !stopping => {
                        set_aside.set(tokio::time::sleep(OVERTAKING).map(|()| event).fuse());
                        continue;
                    }
                    event => event,
                },
                event = &mut set_aside => event,
                Some(()) = OptionFuture::from(relay.as_ref().map(Relay::pass_on)) => continue,
            };
            outcome = driver.handle(event).await;
            registered |= driver.node.is_led();
            if let Some(status) = driver.node.statuses().next() {
                if status.state == State::Ready && !std::mem::replace(&mut announced, true) {
                    notify::ready();
                }
                let is_unready = !announced && !stopping && !status.note.is_empty();
                if began.take_if(|at| is_unready && at.elapsed() >= SLOW_START).is_some() {
                    let why = printable(&status.note);
                    tracing::warn!(
                        "the command is not ready after {SLOW_START:?}, so it gets no requests: {why}"
                    );
                }
                exit = status.last_exit.map_or(exit, |ending| ending.exit);
            }
        }
        if let Some(relay) = relay {
            // A server that fails often says why as its last act.
            let _ = (0..LAST_WORDS).try_for_each(|_| relay.pass_on().now_or_never());
        }
        Ok(exit)
    }

    async fn open(self, relay: Option<&Relay>) -> Result<(Driver, Effects), Error> {
        let address = OwnAddress::find(self.address, &self.coordinator.coordinators).await;
        let nonce = fastrand::u64(..);
        // New each time, so that a successor need not wait for the lease of one that was killed.
        let name = NodeName::of_exec(&host_name(), fastrand::u32(..));
        let config = node_config(name, &address, Labels::new())?;
        let assignment = self.assignment(nonce);
        let (node, start) =
            Node::guest(clock::now(), config, Nonce(nonce), assignment, self.min_available);
        let parts = Parts {
            client: &Client::without_pings(self.coordinator)?,
            address_is_guessed: address.guessed,
            processes: Processes::new(systemd::home(self.command, relay)),
            commands: Commands::default(),
            journal: None,
        };
        Ok((Driver::new(node, parts), start))
    }

    fn assignment(&self, nonce: u64) -> Assignment {
        let words = self.command.iter().map(|word| word.to_string_lossy().into_owned());
        let instance = Instance {
            program: Program::Command(Command::Exec(words.collect())),
            prepare: None,
            ports: [(String::new(), Port::Fixed(self.port))].into(),
            ready: self.ready.clone(),
            restart: Restart::Never,
            drain: self.drain,
            pre_stop: Vec::new(),
            stop: self.stop.clone(),
            live: None,
            reload: None,
            ordinal: None,
            pinned: false,
        };
        // Below 2^53, which a reader of JSON may take as a float.
        let serial = UnitId::FIRST_GUEST + nonce % UnitId::FIRST_GUEST;
        Assignment {
            files: Default::default(),
            files_optional: false,
            unit: UnitId { step: self.service.clone(), serial },
            edition: Edition::default(),
            rank: 0,
            context: Context::default(),
            work: Work::Instance(Box::new(instance)),
            trace: trace::from_env(),
        }
    }
}
