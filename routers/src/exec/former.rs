//! The balancers that a plan's router drove before its commands, environment or folder changed.
//!
//! Nothing tells another balancer from the same one with a new credential. So an endpoint stays in
//! a former balancer while it serves, and is then removed there too, which is right in both cases.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use usher_client::route::Traffic;
use usher_model::spec::balancers::Exec as Commands;
use usher_model::spec::{Command, Context};
use usher_model::text::printable;
use usher_process::Launch;

use super::commands::{Outcome, Step, about, judge};
use crate::managed_file;

/// A former credential may have been revoked, so its commands must not hold a drain up for long.
const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);
const MOST_KEPT: usize = 8;

/// These differ between two processes of one router.
const PER_PROCESS: [&str; 3] = ["USHER_INSTANCE", "USHER_ROUTER", "TRACEPARENT"];

/// All that it takes to get an endpoint out of a balancer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Access {
    remove: Command,
    drained: Option<Command>,
    context: Context,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Driven {
    access: Access,
    /// What it may hold.
    addresses: BTreeSet<SocketAddr>,
}

pub(super) struct Formers {
    file: PathBuf,
    own: Access,
    /// The oldest is first.
    earlier: Vec<Driven>,
    /// The addresses that have had their `remove` there, and whether it worked in each.
    removed: BTreeMap<SocketAddr, bool>,
    written: Vec<Driven>,
}

impl Access {
    async fn run(&self, step: Step, command: &Command, address: SocketAddr) -> Outcome {
        let launch = about(Launch::new(command, &self.context), address);
        judge(step, address, &launch.run(TIMEOUT).await)
    }

    /// Returns whether it worked.
    pub async fn remove(&self, address: SocketAddr) -> bool {
        for left in (0..TRIES).rev() {
            match self.run(Step::Remove, &self.remove, address).await {
                Outcome::Failed(why) if left == 0 => tracing::warn!(
                    "with the router's former settings, {}; if those were for another balancer, it still has the endpoint",
                    printable(&why)
                ),
                Outcome::Failed(_) => tokio::time::sleep(PAUSE).await,
                _ => return true,
            }
        }
        false
    }

    pub async fn traffic(&self, address: SocketAddr) -> Traffic {
        let Some(drained) = &self.drained else { return Traffic::Unknown };
        match self.run(Step::Drained, drained, address).await {
            Outcome::Drained(traffic) => traffic,
            _ => Traffic::Unknown,
        }
    }
}

impl Formers {
    pub fn open(file: PathBuf, commands: &Commands) -> Self {
        let variables = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let context = Context {
            env: variables.filter(|(name, _)| !PER_PROCESS.contains(&name.as_str())).collect(),
            dir: env::current_dir().ok().map(|dir| dir.to_string_lossy().into_owned()),
            ..Context::default()
        };
        let own =
            Access { remove: commands.remove.clone(), drained: commands.drained.clone(), context };
        let stored = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let written: Vec<Driven> = stored.unwrap_or_default();
        let mut earlier: Vec<_> = written.iter().filter(|it| it.access != own).cloned().collect();
        earlier.drain(..earlier.len().saturating_sub(MOST_KEPT));
        Self { file, own, earlier, removed: BTreeMap::new(), written }
    }

    /// The addresses that have yet to be removed from a former balancer.
    pub fn held(&self) -> impl Iterator<Item = SocketAddr> {
        let all = self.earlier.iter().flat_map(|it| &it.addresses).copied();
        all.filter(|address| !self.removed.contains_key(address))
    }

    /// The former balancers that had this address.
    pub fn of(&self, address: SocketAddr) -> Vec<Access> {
        let had = self.earlier.iter().filter(|it| it.addresses.contains(&address));
        had.map(|it| it.access.clone()).collect()
    }

    pub fn note_removal(&mut self, address: SocketAddr, everywhere: bool) {
        self.removed.insert(address, everywhere);
    }

    /// Whether a former balancer may still send requests to an address that was removed.
    pub fn doubts(&self, address: &SocketAddr) -> bool {
        self.removed.get(address) == Some(&false)
    }

    /// Forgets all but these addresses, and leaves word of them for the next process.
    pub async fn keep(&mut self, addresses: BTreeSet<SocketAddr>) {
        self.removed.retain(|address, _| addresses.contains(address));
        for former in &mut self.earlier {
            former.addresses.retain(|address| addresses.contains(address));
        }
        self.earlier.retain(|it| !it.addresses.is_empty());
        let own = (!addresses.is_empty()).then(|| Driven { access: self.own.clone(), addresses });
        let all: Vec<Driven> = self.earlier.iter().cloned().chain(own).collect();
        if all == self.written {
            return;
        }
        if let Err(error) = self.write(&all).await {
            tracing::warn!(
                "cannot write {}: {error}; if this router were pointed at another balancer, the present one would keep its endpoints",
                self.file.display()
            );
        }
        self.written = all;
    }

    async fn write(&self, all: &[Driven]) -> io::Result<()> {
        if all.is_empty() {
            return fs::remove_file(&self.file);
        }
        fs::create_dir_all(managed_file::folder(&self.file))?;
        // It holds secrets, and a replacement keeps this mode.
        fs::File::options().append(true).create(true).mode(0o600).open(&self.file)?;
        managed_file::replace(&self.file, serde_json::to_vec(all)?).await
    }
}
