//! A node that takes work from the leader.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_client::Client;
use usher_model::agent::Work;
use usher_model::blob::Digest;
use usher_model::ids::NodeName;
use usher_model::spec::Labels;
use usher_node::{Effects, Event, Found, Node};
use usher_telemetry::{clock, trace};

use crate::Error;
use crate::address::OwnAddress;
use crate::driver::{Commands, Driver, Home, Parts, Processes};
use crate::folder::Folder;
use crate::journal::Journal;

#[derive(Clone, Debug)]
pub struct Config {
    pub node: NodeName,
    pub labels: Labels,
    /// Where its services are reached. By default, the address from which it reaches the coordinator.
    pub address: Option<IpAddr>,
    /// It uses only `nodes/NAME` and `state` in here.
    pub data_dir: PathBuf,
    /// usher's own folder around `data_dir`, if there is one. A step's `user` is let through it too.
    pub outer_dir: Option<PathBuf>,
    /// Where steps run, and what their `dir` is relative to. By default, this process's folder.
    pub dir: Option<PathBuf>,
    pub coordinator: usher_client::Config,
}

/// The ways to end [`Agent::run`].
#[derive(Clone, Debug, Default)]
pub struct Controls {
    /// Drain and stop everything on the node, dependents first.
    pub leave: CancellationToken,
    /// Stop everything now, with no drain.
    pub force: CancellationToken,
    /// Leave everything running, for the next agent to adopt. Too late once it is leaving.
    pub detach: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything has stopped.
    Left,
    Detached,
}

pub struct Agent {
    name: NodeName,
    driver: Driver,
    recovery: Effects,
    errands: AbortOnDropHandle<()>,
}

impl Agent {
    /// Locks the node's folder, and finds the processes that its journal names.
    pub async fn open(config: Config) -> Result<Self, Error> {
        let Config { node: name, labels, address, data_dir, outer_dir, dir, coordinator } = config;
        // It holds a few descriptors for each instance.
        usher_process::raise_file_limit();
        let address = OwnAddress::find(address, &coordinator.coordinators).await;
        let connection = coordinator.env();
        let client = Client::without_pings(coordinator)?;
        let folder = Folder::create(&data_dir, &name)?;
        let (journal, identity, records) = Journal::open(folder.clone()).await?;
        let agent = Digest::of(identity.journal.to_string().as_bytes()).to_string();
        let absolute = |path: &PathBuf| std::path::absolute(path).map_err(Error::at(path));
        let states = absolute(&data_dir)?.join("state");
        let files = absolute(&data_dir)?.join("files").join(name.as_str());
        let top = absolute(&outer_dir.unwrap_or(data_dir))?;
        let commands =
            Commands { dir, connection, routers: folder.routers(), states, files, top, agent };

        let mut processes = Processes::new(Home::Shims(folder));
        let mut found = BTreeMap::new();
        for record in &records {
            let task = match &record.assignment().work {
                Work::Task { program, .. } => Some(&**program),
                _ => None,
            };
            for id in record.processes() {
                found.insert(id.clone(), processes.adopt(&id, task).await?);
            }
        }
        processes.stop_the_rest().await?;
        let adopted = found.values().filter(|it| matches!(it, Found::Running { .. })).count();
        tracing::info!(address = %address.ip, adopted, "running as node {name}");

        let config = node_config(name.clone(), &address, labels)?;
        let found = |id: &_| found.remove(id).unwrap_or(Found::Nothing);
        let (node, recovery) =
            Node::recover(clock::now(), config, identity, records.clone(), found);
        let errands = AbortOnDropHandle::new(tokio::spawn(commands.clone().run_errands()));
        let parts = Parts {
            client: &client,
            address_is_guessed: address.guessed,
            processes,
            commands,
            journal: Some((journal, &records)),
        };
        Ok(Self { name, driver: Driver::new(node, parts), recovery, errands })
    }

    /// Outlasts any outage. It fails only if it is turned away before it has any work.
    pub async fn run(self, controls: Controls) -> Result<Outcome, Error> {
        let Self { name, mut driver, recovery, errands: _errands } = self;
        let (mut leaving, mut forced) = (false, false);
        let mut outcome = driver.carry_out(recovery).await;
        loop {
            match outcome {
                Some(usher_node::Outcome::Refused(refusal)) => {
                    return Err(Error::Refused { node: name, refusal });
                }
                Some(usher_node::Outcome::Left { reported }) => {
                    if !reported && driver.node.statuses().next().is_some() {
                        tracing::warn!(
                            "no coordinator heard of the stop; the next start reports it"
                        );
                    }
                    driver.close().await;
                    return Ok(Outcome::Left);
                }
                None => {}
            }
            if let Some(denied) = driver.denied.take().filter(|_| driver.node.is_newcomer()) {
                return Err(Error::Denied(denied));
            }
            let event = tokio::select! {
                biased;
                () = controls.force.cancelled(), if !forced => {
                    (leaving, forced) = (true, true);
                    Event::Force
                }
                () = controls.leave.cancelled(), if !leaving => {
                    leaving = true;
                    Event::Leave { seed: Some(trace::root()) }
                }
                () = controls.detach.cancelled(), if !leaving => {
                    driver.close().await;
                    return Ok(Outcome::Detached);
                }
                event = driver.next() => event,
            };
            outcome = driver.handle(event).await;
        }
    }
}

pub(crate) fn node_config(
    name: NodeName,
    address: &OwnAddress,
    labels: Labels,
) -> Result<usher_node::Config, Error> {
    let boot =
        usher_process::boot_id().map_err(|error| Error::System("read the boot id", error))?;
    Ok(usher_node::Config { name, address: address.ip, labels, boot: boot.into() })
}
