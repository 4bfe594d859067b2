//! The balancers that a plan's router drove before its settings changed.
//!
//! Nothing tells another balancer from the same one with a new credential. So an endpoint stays in
//! a former balancer while it serves, and is then removed there too, which is right in both cases.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use usher_client::route::{Fault, Targets, Traffic};
use usher_model::spec::balancers::Exec as Commands;
use usher_model::spec::{Command, Context};
use usher_model::text::printable;
use usher_process::Launch;
use usher_process::deputy::Deputy;

use super::commands::{Outcome, Step, about, judge};
use crate::errand::Errand;
use crate::managed_file;

/// A former credential may have been revoked, so its commands must not hold a drain up for long.
const TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(500);
const MOST_KEPT: usize = 8;

/// A predecessor on another node may go on adding endpoints for a while after this router has started.
const OVERLAP: Duration = Duration::from_secs(60);

/// These differ between two processes of one router.
const PER_PROCESS: [&str; 3] = ["USHER_INSTANCE", "USHER_ROUTER", "TRACEPARENT"];

/// All that it takes to get an endpoint out of a balancer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Access {
    /// Settings that this user had on this node.
    Direct {
        remove: Command,
        drained: Option<Command>,
        context: Context,
    },
    Agent(Deputy),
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
    /// Until then, each endpoint is taken to be in the balancer that this leads to.
    adopting: Option<(Access, Instant)>,
}

/// Runs a former command for a successor, whose agent has given this process the former context.
pub(crate) async fn errand(
    commands: &Commands,
    step: Step,
    address: SocketAddr,
) -> Result<String, Fault> {
    let answer = match Access::own(commands).run(step, address).await {
        Outcome::Failed(why) => return Err(Fault(why)),
        Outcome::Drained(Traffic::Idle) => "idle",
        Outcome::Drained(Traffic::Busy) => "busy",
        _ => "",
    };
    Ok(answer.to_owned())
}

impl Access {
    fn own(commands: &Commands) -> Self {
        let variables = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let context = Context {
            env: variables.filter(|(name, _)| !PER_PROCESS.contains(&name.as_str())).collect(),
            dir: env::current_dir().ok().map(|dir| dir.to_string_lossy().into_owned()),
            ..Context::default()
        };
        Self::Direct { remove: commands.remove.clone(), drained: commands.drained.clone(), context }
    }

    async fn run(&self, step: Step, address: SocketAddr) -> Outcome {
        let (command, context) = match (self, step) {
            (_, Step::Add) => {
                return Outcome::Failed("nothing is added to a former balancer".into());
            }
            (Self::Direct { remove, context, .. }, Step::Remove) => (remove, context),
            (Self::Direct { drained: Some(drained), context, .. }, Step::Drained) => {
                (drained, context)
            }
            (Self::Direct { .. }, Step::Drained) => return Outcome::Drained(Traffic::Unknown),
            (Self::Agent(deputy), _) => {
                return match Errand::Run(step, address).give_to(deputy).await.as_deref() {
                    Err(why) => Outcome::Failed(why.clone()),
                    Ok(_) if step == Step::Remove => Outcome::Removed { everywhere: true },
                    Ok("idle") => Outcome::Drained(Traffic::Idle),
                    Ok("busy") => Outcome::Drained(Traffic::Busy),
                    Ok(_) => Outcome::Drained(Traffic::Unknown),
                };
            }
        };
        judge(step, address, &about(Launch::new(command, context), address).run(TIMEOUT).await)
    }

    /// Returns whether it worked.
    pub async fn remove(&self, address: SocketAddr) -> bool {
        for left in (0..TRIES).rev() {
            match self.run(Step::Remove, address).await {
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
        match self.run(Step::Drained, address).await {
            Outcome::Drained(traffic) => traffic,
            _ => Traffic::Unknown,
        }
    }
}

impl Formers {
    pub fn open(file: PathBuf, commands: &Commands, deputy: Option<Deputy>) -> Self {
        let own = Access::own(commands);
        let stored = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let written: Vec<Driven> = stored.unwrap_or_default();
        let mut earlier: Vec<_> = written.iter().filter(|it| it.access != own).cloned().collect();
        earlier.drain(..earlier.len().saturating_sub(MOST_KEPT));
        let adopting = deputy.map(Access::Agent);
        let adopting = adopting.filter(|access| earlier.iter().all(|it| it.access != *access));
        let adopting = adopting.map(|access| (access, Instant::now() + OVERLAP));
        Self { file, own, earlier, removed: BTreeMap::new(), written, adopting }
    }

    /// A predecessor that left no word had the first set of this process in its balancer.
    pub fn adopt(&mut self, targets: &Targets) {
        let Some((access, until)) = &self.adopting else { return };
        let addresses = targets.serving.keys().chain(targets.draining.keys()).copied();
        match self.earlier.iter_mut().find(|it| it.access == *access) {
            Some(former) if Instant::now() < *until => former.addresses.extend(addresses),
            Some(_) => {}
            None => {
                self.earlier.push(Driven { access: access.clone(), addresses: addresses.collect() })
            }
        }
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
        let emptied: Vec<_> = self.earlier.extract_if(.., |it| it.addresses.is_empty()).collect();
        for Driven { access, .. } in emptied {
            self.adopting.take_if(|(adopted, _)| *adopted == access);
            if let Access::Agent(deputy) = access {
                deputy.dismiss().await;
            }
        }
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
