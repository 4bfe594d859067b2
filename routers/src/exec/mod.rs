//! Any load balancer, driven by the user's commands.
//!
//! An address has one command at a time, which runs in the background: `apply` starts those that
//! are due, and reports their addresses as pending until they have succeeded.

mod commands;
mod former;
mod ledger;
mod slot;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Balancer, Fault, InFlight, Profile, Targets, Traffic};
use usher_model::route::Pending;
use usher_model::spec::balancers::Exec as Commands;
use usher_model::text::printable;
use usher_process::deputy::Deputy;

pub(crate) use self::commands::Step;
use self::commands::{Outcome, Runner};
use self::former::Formers;
pub(crate) use self::former::errand;
use self::ledger::Ledger;
use self::slot::{Known, Slot};
use crate::repairs::Repairs;

const DRIFT_CHECK: Duration = Duration::from_secs(5);

pub struct Exec {
    runner: Runner,
    /// Of the last apply.
    targets: Targets,
    slots: BTreeMap<SocketAddr, Slot>,
    /// The step that each address has in `tasks`, and the token that calls it off.
    underway: BTreeMap<SocketAddr, (Step, CancellationToken)>,
    /// Dropping them kills their commands.
    tasks: JoinSet<(SocketAddr, Outcome)>,
    /// When `list` last ran, if commands have been under way ever since.
    listed_at: Option<Instant>,
    ledger: Option<Ledger>,
    formers: Option<Formers>,
    repairs: Repairs,
}

impl Exec {
    /// Without `list`, it keeps what it has added in the file `ledger`. A plan's router keeps in
    /// `formers` what a successor with other settings needs to empty this balancer.
    pub fn new(
        commands: Commands,
        ledger: PathBuf,
        formers: Option<(PathBuf, Option<Deputy>)>,
    ) -> Self {
        let formers = formers.map(|(file, deputy)| Formers::open(file, &commands, deputy));
        let ledger = commands.list.is_none().then(|| Ledger::open(ledger));
        let remembered = ledger.iter().flat_map(|ledger| &ledger.addresses);
        Self {
            runner: Runner::new(commands),
            targets: Targets::default(),
            slots: remembered.map(|&address| (address, Slot::default())).collect(),
            underway: BTreeMap::new(),
            tasks: JoinSet::new(),
            listed_at: None,
            ledger,
            formers,
            repairs: Repairs::default(),
        }
    }

    fn record(&mut self, ended: Result<(SocketAddr, Outcome), JoinError>) {
        let (address, outcome) =
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let Some((step, _)) = self.underway.remove(&address) else { return };
        let slot = self.slots.entry(address).or_default();
        match &outcome {
            Outcome::Added | Outcome::Removed { .. } => {
                tracing::info!(%address, "ran `{}`", step.key())
            }
            Outcome::Failed(why) if slot.failure.as_ref() != Some(why) => {
                tracing::warn!("{}; trying again", printable(why));
            }
            _ => {}
        }
        if let (Outcome::Removed { everywhere }, Some(formers)) = (&outcome, &mut self.formers) {
            formers.note_removal(address, *everywhere);
        }
        slot.record(step, outcome);
    }

    /// Replaces what is remembered with what `list` says, if there is one.
    async fn refresh(&mut self, targets: &Targets) -> Result<(), Fault> {
        self.listed_at = None;
        let Some(listed) = self.runner.list().await? else { return Ok(()) };
        self.listed_at = Some(Instant::now());
        for &address in &listed {
            self.slots.entry(address).or_default();
        }
        let mut drifted = false;
        for (address, slot) in &mut self.slots {
            // It says nothing certain about an address whose command ran at the same time.
            match self.underway.get(address) {
                Some((Step::Add | Step::Remove, _)) => {}
                _ => drifted |= slot.listed(listed.contains(address)),
            }
        }
        self.repairs.applied(targets, drifted);
        Ok(())
    }

    /// While an `add` or `remove` is under way, it may have had its effect or not.
    fn known(&self, address: &SocketAddr) -> Known {
        match self.underway.get(address) {
            Some((Step::Add | Step::Remove, _)) => Known::InDoubt,
            _ => self.slots.get(address).map_or(Known::Nothing, |slot| slot.known),
        }
    }

    fn start_commands(&mut self) {
        let known = self.slots.keys().map(|address| (*address, self.known(address))).collect();
        let held = slot::held(&known, &self.targets);
        for (address, slot) in &mut self.slots {
            slot.plan(address, &self.targets, held.contains(address));
        }
        // The additions ask for their turn first.
        let (adding, others): (Vec<_>, Vec<_>) =
            self.slots.iter().partition(|(_, slot)| slot.next == Some(Step::Add));
        for (&address, slot) in adding.into_iter().chain(others) {
            match (self.underway.get(&address), slot.next) {
                (Some((step, off)), next) if Some(*step) != next => off.cancel(),
                (None, Some(step)) => {
                    let off = CancellationToken::new();
                    let formers = self.formers.iter().flat_map(|it| it.of(address)).collect();
                    let (targets, pause) = (&self.targets, slot.pause());
                    let run = self.runner.run(step, address, targets, formers, pause, off.clone());
                    self.tasks.spawn(async move { (address, run.await) });
                    self.underway.insert(address, (step, off));
                }
                _ => {}
            }
        }
    }

    fn why_pending(&self, address: &SocketAddr, slot: &Slot) -> Option<String> {
        match (self.underway.get(address), self.known(address)) {
            _ if slot.failure.is_some() => slot.failure.clone(),
            (Some((step @ (Step::Add | Step::Remove), _)), _) => {
                Some(format!("the command for `{} {address}` has not ended", step.key()))
            }
            (_, known) if self.targets.serving.contains_key(address) => {
                (known != Known::Added).then(|| format!("the command for `add {address}` is next"))
            }
            (_, Known::Removed(_)) => None,
            _ => Some("it stays in the balancer until another endpoint has been added".into()),
        }
    }
}

#[async_trait]
impl Balancer for Exec {
    fn profile(&self) -> Profile {
        Profile {
            kind: "exec",
            blind: self.runner.commands.drained.is_none(),
            drift_check: self.runner.commands.list.as_ref().map(|_| DRIFT_CHECK),
            poll: None,
        }
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        while let Some(ended) = self.tasks.try_join_next() {
            self.record(ended);
        }
        for &address in targets.serving.keys().chain(targets.draining.keys()) {
            self.slots.entry(address).or_default();
        }
        // The router applies several times a second while it waits, which is too often for `list`.
        if *targets != self.targets || self.listed_at.is_none_or(|at| at.elapsed() >= DRIFT_CHECK) {
            self.refresh(targets).await?;
        }
        self.targets.clone_from(targets);
        if let Some(formers) = &mut self.formers {
            formers.adopt(targets);
        }
        // `list` does not speak for a former balancer.
        for address in self.formers.iter().flat_map(Formers::held) {
            let slot = self.slots.entry(address).or_default();
            if matches!(slot.known, Known::Removed(_)) {
                slot.known = Known::InDoubt;
            }
        }
        self.slots.retain(|address, slot| {
            let gone = matches!(slot.known, Known::Removed(_)) && !targets.has(address);
            !gone || self.underway.contains_key(address)
        });
        if let Some(ledger) = &mut self.ledger {
            ledger.keep(self.slots.keys().copied().collect()).await;
        }
        if let Some(formers) = &mut self.formers {
            formers.keep(self.slots.keys().copied().collect()).await;
        }
        self.start_commands();
        self.listed_at.take_if(|_| self.underway.is_empty());
        Ok(())
    }

    fn pending(&self) -> Pending {
        let why =
            |(address, slot): (&SocketAddr, _)| Some((*address, self.why_pending(address, slot)?));
        self.slots.iter().filter_map(why).collect()
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let traffic = |address| match self.known(address) {
            Known::Removed(Traffic::Idle) if self.formers.iter().any(|it| it.doubts(address)) => {
                Traffic::Unknown
            }
            Known::Removed(traffic) => traffic,
            _ => Traffic::Busy,
        };
        Ok(addresses.iter().map(|address| (*address, traffic(address))).collect())
    }

    async fn changed(&mut self) {
        match self.tasks.join_next().await {
            Some(ended) => self.record(ended),
            None => std::future::pending().await,
        }
    }

    async fn release(&mut self) -> Result<(), Fault> {
        loop {
            self.apply(&Targets::default()).await?;
            if let Some(why) = self.slots.values().find_map(|slot| slot.failure.clone()) {
                return Err(Fault(why));
            } else if self.underway.is_empty() {
                return Ok(());
            }
            self.changed().await;
        }
    }
}
