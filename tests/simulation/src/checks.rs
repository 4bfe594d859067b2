//! The guarantees, each checked at the events that could break it, against what really runs and what
//! the balancers really hold. Those about convergence (10 and 11) are in `heal`.

use std::collections::{BTreeMap, BTreeSet};

use usher_fleet::record::{ActionState, DrainOutcome, EventKind, Life, Role, TaskKind, Unit};
use usher_model::agent::Order;
use usher_model::ids::{StepId, StepName, UnitId};
use usher_model::spec::Step;

use crate::configuration::Disks;
use crate::plans::{self, PLANS};
use crate::releases::Testimony;
use crate::router::{LoadBalancer, RouterProcess};
use crate::store::Changes;
use crate::world::World;

#[derive(Default)]
pub struct Ledger {
    pub been_ready: BTreeSet<UnitId>,
    pub succeeded: BTreeSet<UnitId>,
    pub prepared: BTreeSet<UnitId>,
    pub notifications: u64,
    /// How often each kind of event, and each outcome and cause of a drain, was stored.
    pub seen: BTreeMap<&'static str, u64>,
    outcomes: BTreeMap<UnitId, DrainOutcome>,
    pub published: BTreeSet<UnitId>,
    /// Nothing is promised for these, as the store has forgotten what became of them.
    pub before_restore: BTreeSet<UnitId>,
    /// The pins of each service that has been removed.
    pub remains: BTreeMap<StepId, BTreeMap<u32, usher_model::ids::NodeName>>,
    withdrawn: BTreeSet<UnitId>,
    spawned: BTreeSet<UnitId>,
    /// What each unit needed or used when it started.
    dependencies: BTreeMap<UnitId, Vec<StepName>>,
    tokens: BTreeMap<StepId, u64>,
    waits: BTreeSet<String>,
    /// By request, the harm for which the leader must refuse it.
    pub harms: BTreeMap<u64, String>,
    pub testimony: Testimony,
    pub disks: Disks,
}

impl World {
    pub fn spec<'a>(&'a self, unit: &'a Unit) -> Option<&'a Step> {
        match &unit.role {
            Role::Task(_, spec) => Some(spec),
            Role::Guest(_) => None,
            _ => Some(&self.store.step(&unit.id.step)?.templates.get(&unit.edition)?.spec),
        }
    }

    pub fn is_delete(&self, id: &UnitId) -> bool {
        self.store.unit(id).is_some_and(|unit| matches!(unit.role, Role::Task(TaskKind::Delete, _)))
    }

    pub fn holds(&self, balancer: &LoadBalancer, id: &UnitId, in_flight: bool) -> bool {
        let busy = |(unit, until): &(UnitId, _)| unit == id && self.time < *until;
        balancer.routed.values().flatten().any(|unit| unit == id)
            || in_flight && balancer.busy.values().any(busy)
            || in_flight && balancer.cut.values().any(|unit| unit == id)
    }

    /// 1, 2 and 9: a process is signalled only on a stored go, and after a clean drain no balancer has it.
    pub fn check_stop(&mut self, host: usize, id: &UnitId) {
        if self.ledger.before_restore.contains(id) {
            return;
        }
        let unit = self.store.unit(id);
        let go = unit.is_none_or(|unit| matches!(unit.life, Life::Stopping(_) | Life::Ended));
        let outcome =
            self.ledger.outcomes.get(id).copied().filter(|o| *o != DrainOutcome::Cancelled);
        if !go || outcome.is_none() && self.ledger.published.contains(id) {
            if !self.hosts[host].leaving && !self.hosts[host].forfeited.contains(id) {
                self.violate(
                    if go { 1 } else { 9 },
                    format_args!("{id} was signalled without a drain's go"),
                );
            }
        } else if outcome != Some(DrainOutcome::Forced) {
            let clean = outcome == Some(DrainOutcome::Clean);
            // A blind router that has unregistered is not waited for, though it could not see its requests.
            let sighted = |name: &str| clean && !name.starts_with("exec");
            let mut owned = self.balancers.iter().filter(|(_, balancer)| !balancer.disowned);
            let holder = owned.find(|(name, balancer)| self.holds(balancer, id, sighted(name)));
            if let Some(name) = holder.map(|(name, _)| name.clone()) {
                self.violate(
                    1,
                    format_args!("{id} was signalled while {name} still had it ({outcome:?})"),
                );
            }
        }
    }

    /// 9: a balancer drops only what the leader has withdrawn.
    pub fn check_withdrawal(&mut self, router: usize, id: &UnitId) {
        let router = &self.routers[router];
        let shared = router.balancer.starts_with("exec");
        if !router.retiring
            && !shared
            && !self.ledger.withdrawn.contains(id)
            && !self.ledger.before_restore.contains(id)
        {
            let name = router.id.clone();
            self.violate(9, format_args!("router {name} dropped {id}, which was never withdrawn"));
        }
    }

    /// 8: what is sent is stored.
    pub fn check_instruction(&mut self, order: &Order) {
        let (id, stored): (_, fn(&Life) -> bool) = match order {
            Order::Assign(assignment) => {
                self.check_level(assignment);
                (&assignment.unit, |_| true)
            }
            Order::Start { unit, .. } => (unit, |life| *life != Life::Pending),
            _ => return,
        };
        // One batch may make a unit and be done with it.
        let counters =
            self.store.records.get("counters").map(|value| serde_json::from_slice(value));
        let counted = || {
            let counters: serde_json::Value = counters.and_then(Result::ok).unwrap_or_default();
            counters["serial"].as_u64() >= Some(id.serial)
        };
        if !self.store.unit(id).map_or_else(counted, |unit| stored(&unit.life)) {
            self.violate(
                8,
                format_args!("an instruction about {id} was sent before it was stored"),
            );
        }
    }

    /// 6, 7 and 8: nothing is deleted from under a user, holders never overlap, and a task starts once.
    pub fn check_spawn(
        &mut self,
        host: usize,
        id: &UnitId,
        role: usher_node::Role,
        token: Option<u64>,
    ) {
        let Some(unit) = self.store.unit(id).filter(|_| matches!(role, usher_node::Role::Main(_)))
        else {
            return;
        };
        let (task, node) = (unit.is_task(), self.hosts[host].config.name.clone());
        // `remove_when` deletes outside a run, and from under the users that stay.
        let current = unit.life == Life::Started && unit.owner.is_some();
        let prepare = match &unit.role {
            Role::Task(TaskKind::Job, spec) => spec.job().and_then(|it| it.prepare.as_ref()),
            Role::Task(TaskKind::Create, spec) => {
                spec.resource().and_then(|it| it.prepare.as_ref())
            }
            _ => None,
        };
        let unprepared = prepare.is_some() && !self.ledger.prepared.contains(id);
        let dependencies = self.spec(unit).map(|spec| spec.dependencies().cloned().collect());
        self.ledger.dependencies.extend(dependencies.map(|names| (id.clone(), names)));
        if unprepared {
            self.violate(4, format_args!("{id} started before its prepare had succeeded"));
        }
        if task
            && !self.ledger.spawned.insert(id.clone())
            && !self.ledger.before_restore.contains(id)
        {
            self.violate(8, format_args!("{id} started twice, on {node}"));
        }
        if current
            && self.is_delete(id)
            && let Some(user) = self.users(&id.step).next()
        {
            self.violate(6, format_args!("{} was deleted while {user} ran", id.step));
        }
        let Some(token) = token else { return };
        let mut processes = self.hosts.iter().flat_map(|host| &host.processes);
        let rival = processes.find(|(other, process)| {
            other.unit.step == id.step
                && process.token.is_some()
                && matches!(process.role, usher_node::Role::Main(_))
        });
        if let Some(rival) = rival.map(|(other, _)| other.unit.clone()) {
            self.violate(7, format_args!("{id} started while {rival} held the lease"));
        } else if self.ledger.tokens.insert(id.step.clone(), token) > Some(token) {
            self.violate(7, format_args!("{id} started with an old token"));
        }
    }

    /// The units with a live process that need or use this step.
    pub fn users(&self, step: &StepId) -> impl Iterator<Item = UnitId> + use<> {
        let processes = self.hosts.iter().flat_map(|host| &host.processes);
        let mains =
            processes.filter(|(_, it)| matches!(it.role, usher_node::Role::Main(_)) && !it.watches);
        let depends = |id: &UnitId| match self.store.unit(id).and_then(|unit| self.spec(unit)) {
            Some(spec) => spec.dependencies().any(|name| *name == step.step),
            None => self.ledger.dependencies.get(id).is_some_and(|all| all.contains(&step.step)),
        };
        let known =
            |id: &UnitId| id.step.plan == step.plan && !self.ledger.before_restore.contains(id);
        mains
            .map(|(id, _)| id.unit.clone())
            .filter(known)
            .filter(depends)
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// 5: every run and action under way says what it waits for.
    pub fn check_waits(&mut self, coordinator: usize) {
        let Some(term) =
            self.coordinators[coordinator].term.as_ref().filter(|_| self.events.is_multiple_of(4))
        else {
            return;
        };
        let mut runs = (0..PLANS.len())
            .filter_map(|plan| term.fleet.state().run(&plans::name(plan), None).ok());
        let mute = runs.find_map(|view| {
            let left = || view.actions.iter().filter(|it| !it.action.state.is_over());
            let idle = view.run.ended.is_none() && left().next().is_none();
            let action = left().find(|it| it.waits.is_empty()).map(|it| it.action.id.to_string());
            action.or(idle.then(|| format!("run {}", view.run.id)))
        });
        if let Some(id) = mute {
            self.violate(5, format_args!("{id} does not say what it waits for"));
        }
    }

    /// For the story of one seed.
    pub fn tell_waits(&mut self, coordinator: usize) {
        let term = self.coordinators[coordinator].term.iter().filter(|_| self.verbose);
        let plans = || (0..PLANS.len()).map(plans::name);
        let runs =
            term.flat_map(|term| plans().filter_map(|it| term.fleet.state().run(&it, None).ok()));
        let active =
            runs.flat_map(|run| run.actions).filter(|it| it.action.state == ActionState::Active);
        let waits = active.flat_map(|it| {
            it.waits.into_iter().map(|wait| format!("{} waits for {wait}", it.action.id))
        });
        let waits = waits.collect();
        let known = std::mem::replace(&mut self.ledger.waits, waits);
        self.ledger.waits.difference(&known).for_each(|wait| self.say(format_args!("  {wait}")));
    }

    pub fn check_commit(&mut self, changes: &Changes) {
        for before in changes.units.iter().filter(|unit| unit.is_serving()) {
            self.ledger.published.insert(before.id.clone());
            let after = self.store.unit(&before.id).filter(|unit| unit.is_serving());
            if after.is_none_or(|after| after.endpoint != before.endpoint) {
                self.ledger.withdrawn.insert(before.id.clone());
            }
        }
        for before in changes.units.iter().filter(|unit| unit.life == Life::Started) {
            self.check_succession(&before.id);
        }
        self.check_pins(changes);
        self.check_remains(changes);
        self.check_foreign_needs(changes);
        self.check_needs_on_node(changes);
        self.check_pruning(changes);
        self.check_relief(changes);
        self.check_releases(changes);
        for event in &changes.events {
            self.say(format_args!("  {}", event.message));
            *self.ledger.seen.entry(event.kind.name()).or_default() += 1;
            if event.kind == EventKind::RouterForgotten {
                let mut others = changes
                    .events
                    .iter()
                    .filter(|it| it.router == event.router && it.time == event.time);
                if event.message.ends_with("lost with its node")
                    && others.any(|it| it.kind == EventKind::RouterRegistered)
                {
                    self.violate(1, format_args!("{}, though it has just spoken", event.message));
                }
                let is_meant = |router: &&RouterProcess| {
                    // A proxy that has handed over is on record under its unit's serial.
                    let unit = router.hello.unit.as_ref().filter(|_| event.actor.is_some());
                    let remnant = unit.map(|unit| format!("{}/{}", router.id, unit.serial));
                    let id = event.router.as_ref();
                    id.is_some_and(|id| *id == router.id || remnant.as_deref() == Some(id.as_str()))
                };
                for router in self.routers.iter().filter(is_meant) {
                    self.balancers.entry(router.balancer.clone()).or_default().disowned = true;
                }
            }
            if let Some(drain) = &event.drain {
                *self.ledger.seen.entry(drain.outcome.name()).or_default() += 1;
                *self.ledger.seen.entry(drain.cause.name()).or_default() += 1;
                self.ledger.outcomes.insert(drain.unit.clone(), drain.outcome);
                self.check_budget(drain, changes);
                self.check_followers_let_go(drain);
                self.check_followers_requests(drain);
            }
        }
        for (key, before) in &changes.actions {
            if let Some(action) = self.store.actions.get(key)
                && let Err((guarantee, text)) = self.check_action(action, before.as_ref())
            {
                self.violate(guarantee, format_args!("{key} {text}"));
            }
        }
    }
}
