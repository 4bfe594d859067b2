//! `usher exec`: a node with one instance, which it starts itself.

mod systemd;

use std::ffi::OsString;
use std::net::IpAddr;

use usher_client::Client;
use usher_model::agent::{Assignment, Exit, Instance, Program, State, Work};
use usher_model::ids::{Edition, NodeName, Nonce, StepId, UnitId};
use usher_model::spec::{Command, Context, Drain, Labels, Port, Probe, Restart, Signal, Stop};
use usher_model::text;
use usher_node::{Event, Node};
use usher_process::Signals;
use usher_telemetry::{clock, notify, trace};

use crate::address::OwnAddress;
use crate::agent::node_config;
use crate::driver::{Commands, Driver, Home, Parts, Processes};
use crate::{Error, host_name};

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
        let signals = Signals::listen().map_err(|error| Error::System("catch signals", error))?;
        let mut supervising = std::pin::pin!(self.supervise(signals));
        tokio::select! {
            exit = &mut supervising => exit,
            () = systemd::check_kill_mode() => supervising.await,
        }
    }

    async fn supervise(self, mut signals: Signals) -> Result<Exit, Error> {
        let address = OwnAddress::find(self.address, &self.coordinator.coordinators).await;
        let nonce = fastrand::u64(..);
        let config = node_config(node_name(&host_name(), nonce), &address, Labels::new())?;
        let assignment = self.assignment(nonce);
        let (node, start) =
            Node::guest(clock::now(), config, Nonce(nonce), assignment, self.min_available);
        let parts = Parts {
            client: &Client::without_pings(self.coordinator)?,
            address_is_guessed: address.guessed,
            processes: Processes::new(Home::Foreground(self.command)),
            commands: Commands::default(),
            journal: None,
        };
        let mut driver = Driver::new(node, parts);

        let (mut exit, mut announced) = (Exit::Unknown, false);
        let mut outcome = driver.carry_out(start).await;
        while outcome.is_none() {
            let event = tokio::select! {
                event = driver.next() => event,
                signal = signals.next() => {
                    if signal != Signal::TERM {
                        driver.processes.forward(signal);
                        continue;
                    }
                    // A repeat changes nothing: supervisors send one to the process, one to its group.
                    notify::stopping();
                    Event::Leave { seed: Some(trace::root()) }
                }
            };
            outcome = driver.handle(event).await;
            if let Some(status) = driver.node.statuses().next() {
                if status.state == State::Ready && !std::mem::replace(&mut announced, true) {
                    notify::ready();
                }
                exit = status.last_exit.map_or(exit, |ending| ending.exit);
            }
        }
        Ok(exit)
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
            stop: self.stop,
        };
        // Below 2^53, which a reader of JSON may take as a float.
        let serial = UnitId::FIRST_GUEST + nonce % UnitId::FIRST_GUEST;
        Assignment {
            unit: UnitId { step: self.service.clone(), serial },
            edition: Edition::default(),
            rank: 0,
            context: Context::default(),
            work: Work::Instance(Box::new(instance)),
            trace: trace::from_env(),
        }
    }
}

/// New each time, so that a successor need not wait for the lease of one that was killed.
fn node_name(host: &str, nonce: u64) -> NodeName {
    let suffix = format!("exec-{:08x}", nonce >> 32);
    let named = format!("{}.{suffix}", text::head(host, 64)).parse();
    named.or_else(|_| suffix.parse()).expect("letters, digits and a hyphen make a name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_gives_a_node_name() {
        assert_eq!(node_name("web1.example", 0xab << 32).as_str(), "web1.example.exec-000000ab");
        for host in ["", "(none)", "größe"] {
            assert_eq!(node_name(host, 0).as_str(), "exec-00000000");
        }
    }
}
