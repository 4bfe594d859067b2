//! Files, reloads, followed addresses and `env_file`s: what processes have read, and the checks on that.
//!
//! A step has at most one file. The first byte of its digest says what it does to a process.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use usher_fleet::Intent;
use usher_fleet::record::{DrainOutcome, DrainReport, Unit};
use usher_model::agent::{Exit, Writing};
use usher_model::blob::Digest;
use usher_model::ids::{StepId, UnitId};
use usher_model::spec::{Command, File, Kind, OnChange, Plan, Reload, Signal, Step};
use usher_model::variables;
use usher_node::{Event, ProcessId, Role, Scope};

use crate::world::{Needs, World, secs};

const GOOD: u8 = 0;
/// `reload.check` refuses it.
const REFUSED: u8 = 1;
/// The probe fails.
const SICK: u8 = 2;
const FATAL: u8 = 3;
/// The probe passes, and every request fails.
const ERRING: u8 = 4;

/// A file as it was rendered, with the addresses that went into it.
#[derive(Clone, Debug, Default)]
pub struct Rendered {
    content: Option<Digest>,
    variables: BTreeMap<String, String>,
}

impl Rendered {
    fn of(scope: &Scope) -> Self {
        let file = scope.files.as_ref().and_then(|(files, _)| files.values().next());
        let addresses = scope.variables.iter().filter(|(name, _)| name.ends_with("_ADDRS"));
        let variables = addresses.map(|(name, list)| (name.clone(), list.clone())).collect();
        Self { content: file.and_then(|file| file.content), variables }
    }

    fn effect(&self) -> u8 {
        self.content.map_or(GOOD, |digest| digest.0[0])
    }

    pub fn is_harmful(&self) -> bool {
        (SICK..=FATAL).contains(&self.effect())
    }

    pub fn fails_requests(&self) -> bool {
        self.effect() == ERRING
    }

    fn addresses(&self, follower: &StepId, service: &StepId) -> BTreeSet<SocketAddr> {
        let list = self.variables.get(&variables::addresses_for(&follower.plan, service));
        list.into_iter().flat_map(|it| it.split(',')).filter_map(|it| it.parse().ok()).collect()
    }
}

#[derive(Default)]
pub struct Disks {
    files: BTreeMap<UnitId, Rendered>,
    kept: BTreeMap<UnitId, (u64, Rendered)>,
    /// Who has been told to read each content.
    readers: BTreeMap<Digest, BTreeSet<UnitId>>,
    /// What each instance's `reload.check` last said.
    pub refused: BTreeMap<UnitId, bool>,
}

fn set_file(step: &mut Step, effect: u8, version: u64) {
    let mut content = Digest::of(&version.to_be_bytes());
    content.0[0] = effect;
    let on_change = if step.reload().is_some() { OnChange::Reload } else { OnChange::Restart };
    let file = File { content: Some(content), mode: 0o600, on_change, template: None };
    step.files = [("app.ini".parse().expect("a valid name"), file)].into();
}

/// Some services get a file, most of those a `reload`, and some follow what they need.
pub fn with_configuration(rng: &mut Rng, mut plan: Plan) -> Plan {
    let shell = |text: &str| Command::Shell(text.to_owned());
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        let Kind::Service(service) = &mut step.kind else { continue };
        let (has_file, by_signal) = (rng.u32(..3) == 0, rng.bool());
        service.reload = (has_file && rng.u32(..4) > 0).then(|| Reload {
            signal: by_signal.then_some(Signal(1)),
            run: (!by_signal).then(|| shell("reload")),
            check: rng.bool().then(|| shell("vet")),
            settle: Duration::from_millis(300),
            timeout: secs(4),
        });
        if has_file {
            set_file(step, GOOD, 0);
        }
        let how = if step.reload().is_some() { OnChange::Reload } else { OnChange::Restart };
        let needs = step.all_needs(&plan.name).filter(|need| need.step.as_str().starts_with('s'));
        step.follows = needs.filter(|_| rng.bool()).map(|need| (need, how)).collect();
    }
    plan
}

/// For a step that has a file. With `faulty`, it may stay as it is or be a bad one.
pub fn edit_file(rng: &mut Rng, step: &mut Step, version: u64, faulty: bool) {
    if !step.files.is_empty() && (!faulty || rng.u32(..4) > 0) {
        set_file(
            step,
            if faulty && rng.u32(..4) == 0 { rng.u8(1..=ERRING) } else { GOOD },
            version,
        );
    }
}

impl World {
    /// Returns what a process that starts now reads.
    pub fn write_files(&mut self, unit: &UnitId, scope: &Scope) -> Rendered {
        let (disks, new) = (&mut self.ledger.disks, Rendered::of(scope));
        match scope.files.as_ref().map_or(Writing::Nothing, |(_, writing)| *writing) {
            Writing::Nothing | Writing::Trial => {}
            Writing::All | Writing::Possible => _ = disks.files.insert(unit.clone(), new.clone()),
            Writing::Replace(number) => {
                let old = disks.files.insert(unit.clone(), new.clone()).unwrap_or_default();
                if disks.kept.get(unit).is_none_or(|(known, _)| *known != number) {
                    disks.kept.insert(unit.clone(), (number, old));
                }
            }
            Writing::Restore(number) => {
                let kept = disks.kept.get(unit).filter(|(known, _)| *known == number);
                disks.files.extend(kept.map(|(_, old)| (unit.clone(), old.clone())));
            }
        }
        new
    }

    /// The status of one of a reload's commands. `None` for any other command.
    pub fn reload_command(
        &mut self,
        host: usize,
        unit: &UnitId,
        command: &Command,
        scope: &Scope,
    ) -> Option<i32> {
        let Command::Shell(text) = command else { return None };
        match text.as_str() {
            "vet" => {
                let refused = Rendered::of(scope).effect() == REFUSED;
                self.ledger.disks.refused.insert(unit.clone(), refused);
                return Some(i32::from(refused));
            }
            ":" => _ = self.write_files(unit, scope),
            "reload" => self.notify(host, unit),
            _ => return None,
        }
        Some(0)
    }

    pub fn notify(&mut self, host: usize, unit: &UnitId) {
        let read = self.ledger.disks.files.get(unit).cloned().unwrap_or_default();
        let mut processes = self.hosts[host].processes.iter_mut();
        let main = processes.find(|(id, it)| id.unit == *unit && matches!(it.role, Role::Main(_)));
        let Some((id, process)) = main else { return };
        let (id, effect) = (id.clone(), read.effect());
        if let Some(content) = read.content {
            self.ledger.disks.readers.entry(content).or_default().insert(unit.clone());
        }
        process.config = read;
        self.say(format_args!("{unit} reads its file again, whose effect is {effect}"));
        if effect == FATAL {
            let delay = self.millis(0..200);
            self.after(delay, Needs::Nothing, move |world| {
                world.end_process(host, &id, Exit::Code(4))
            });
        }
    }

    /// The main processes of a step's replicas.
    fn instances(&self, step: &StepId) -> Vec<(usize, ProcessId, Rendered)> {
        let hosts = self.hosts.iter().enumerate();
        let all = hosts.flat_map(|(at, host)| host.processes.iter().map(move |it| (at, it)));
        let own = all.filter(|(_, (id, process))| {
            id.unit.step == *step
                && matches!(process.role, Role::Main(_))
                && self.store.unit(&id.unit).is_some_and(Unit::is_replica)
        });
        own.map(|(at, (id, process))| (at, id.clone(), process.config.clone())).collect()
    }

    fn serving_addresses(&self, service: &StepId) -> BTreeSet<SocketAddr> {
        let serving =
            self.store.units.values().filter(|it| it.id.step == *service && it.is_serving());
        serving.filter_map(|unit| unit.endpoint.as_ref()?.socket("")).collect()
    }

    /// 17: where others serve on, a drain is not called good while a follower has the address.
    pub fn check_followers_let_go(&mut self, drain: &DrainReport) {
        let service = &drain.unit.step;
        let address = self.store.unit(&drain.unit).and_then(|it| it.endpoint.as_ref()?.socket(""));
        let step = self.store.step(service).and_then(|step| step.template());
        let good = !matches!(drain.outcome, DrainOutcome::Forced | DrainOutcome::Cancelled);
        let others = self.serving_addresses(service);
        let Some(address) = address.filter(|it| {
            good && !self.stormy && self.restores == 0 && !others.is_empty() && !others.contains(it)
        }) else {
            return;
        };
        // A fixed port may be the next instance's too.
        if step.and_then(|it| it.spec.service()).is_none_or(|it| it.fixed_ports().count() > 0) {
            return;
        }
        let followers = self.store.steps.values().filter(|it| it.followed.contains_key(service));
        let mut instances = followers.flat_map(|step| self.instances(&step.id));
        let holder = instances.find(|(host, id, read)| {
            let unit = self.store.unit(&id.unit);
            let template =
                unit.and_then(|it| self.store.step(&it.id.step)?.templates.get(&it.edition));
            let node = self.store.nodes.get(self.hosts[*host].config.name.as_str());
            template.is_some_and(|it| it.spec.follows.contains_key(service))
                && unit.is_some_and(Unit::may_run)
                && node.is_some_and(|node| node.is_present())
                && read.addresses(&id.unit.step, service).contains(&address)
        });
        if let Some((_, ProcessId { unit, .. }, _)) = holder {
            self.violate(
                17,
                format_args!("{} got its go while {unit} had its address", drain.unit),
            );
        }
    }

    /// 1: no drain is clean while a follower runs on that has had the address.
    pub fn check_followers_requests(&mut self, drain: &DrainReport) {
        let (service, is_calm) = (&drain.unit.step, !self.stormy && self.restores == 0);
        let address = self.store.unit(&drain.unit).and_then(|it| it.endpoint.as_ref()?.socket(""));
        let Some(address) = address.filter(|_| is_calm && drain.outcome == DrainOutcome::Clean)
        else {
            return;
        };
        let followers = self.store.steps.values().filter(|it| it.followed.contains_key(service));
        let mut instances = followers.flat_map(|step| self.instances(&step.id));
        let exposed = instances.find(|(_, id, read)| {
            let unit = self.store.unit(&id.unit).filter(|it| it.is_replica() && it.may_run());
            let how = unit.and_then(|it| self.spec(it)?.follows.get(service));
            how == Some(&OnChange::Reload)
                || (how.is_some() && read.addresses(&id.unit.step, service).contains(&address))
        });
        if let Some((_, ProcessId { unit, .. }, _)) = exposed {
            self.violate(1, format_args!("{} was clean, with no word from {unit}", drain.unit));
        }
    }

    /// What is wrong with the files and addresses of a step's processes, once all is at rest.
    pub fn fault_of_configuration(&self, id: &StepId, step: &Step) -> Option<String> {
        let content = step.files.values().next().and_then(|file| file.content);
        self.instances(id).into_iter().find_map(|(_, ProcessId { unit, .. }, read)| {
            let behind = step.follows.keys().find(|service| {
                let serving = self.serving_addresses(service);
                !serving.is_empty() && read.addresses(id, service) != serving
            });
            let behind = behind.map(|service| format!("{unit} has stale addresses of {service}"));
            behind.or((read.content != content).then(|| format!("{unit} has another file")))
        })
    }

    /// Waits until no follower is behind.
    pub fn let_followers_catch_up(&mut self, plan: &Plan) {
        let followers = plan.steps.iter().filter(|(_, step)| !step.follows.is_empty());
        for (name, step) in followers {
            let id = StepId { plan: plan.name.clone(), step: name.clone() };
            self.run_until(secs(300), |world| {
                let mut units =
                    world.store.units.values().filter(|it| it.id.step == id && it.is_replica());
                units.all(|it| {
                    it.is_wanted() && it.reload.is_none() && (it.is_serving() || !it.may_run())
                }) && world.fault_of_configuration(&id, step).is_none()
            });
        }
    }

    /// 16, on a plan that has converged: an edited `env_file` replaces its instance, new files replace
    /// none, and bad ones reach one. It is left as it was.
    pub fn check_configuration(&mut self, plan: &Plan) {
        let id = |name: &_| StepId { plan: plan.name.clone(), step: Clone::clone(name) };
        let reloading = plan.steps.iter().filter(|(name, step)| {
            step.reload().is_some() && !self.instances(&id(name)).is_empty()
        });
        let Some(name) = self.rng.choice(reloading.map(|(name, _)| name).collect::<Vec<_>>())
        else {
            return;
        };
        let (id, original) = (id(name), plan);
        let mut plan = Plan { rollback_on_failure: false, ..plan.clone() };
        let processes =
            |world: &Self| BTreeSet::from_iter(world.instances(&id).into_iter().map(|it| it.1));
        let mut with_file = |effect, version| {
            set_file(
                Arc::make_mut(plan.steps.get_mut(name).expect("its own step")),
                effect,
                version,
            );
            plan.clone()
        };

        let (before, good) = (processes(self), with_file(GOOD, self.next_id()));
        self.succeed(Intent::Apply(good.clone()));
        let fault = self.fault_of_configuration(&id, &good.steps[name]);
        self.succeed(Intent::Reload(id.clone()));
        if fault.is_some() || processes(self) != before {
            self.violate(16, format_args!("{id} was not simply reloaded: {fault:?}"));
        }

        let worst = if self.is_judged(&id, &good.steps[name]) { ERRING } else { FATAL };
        let bad = with_file(self.rng.u8(SICK..=worst), self.next_id());
        let content = bad.steps[name].blobs().next().copied();
        let failed =
            self.run_to_end(Intent::Apply(bad), secs(900)).is_some_and(|it| it.failure.is_some());
        self.run_for(secs(5));
        let readers =
            content.and_then(|it| self.ledger.disks.readers.get(&it)).map_or(0, BTreeSet::len);
        let fault = self.fault_of_configuration(&id, &good.steps[name]);
        if !failed || readers != 1 || fault.is_some() {
            self.violate(
                16,
                format_args!("{readers} instances of {id} read a bad file; {fault:?}"),
            );
        }
        self.succeed(Intent::Apply(original.clone()));
        self.let_followers_catch_up(original);

        let Some((host, process, _)) = self.instances(&id).pop() else { return };
        let before = processes(self);
        self.tell_agent(
            host,
            Duration::ZERO,
            Event::EnvEdited { process: process.clone(), edited: true },
        );
        self.run_for(secs(1));
        self.succeed(Intent::Apply(original.clone()));
        if !before.difference(&processes(self)).eq([&process]) {
            self.violate(
                16,
                format_args!("an edited env_file did not replace just {}", process.unit),
            );
        }
    }
}
