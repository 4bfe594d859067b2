//! Processes, as their shims see them. The first word of a command says how it behaves.

use std::time::Duration;

use usher_model::agent::{Ending, Exit, Program};
use usher_model::ids::UnitId;
use usher_model::spec::{Command, Ports, Signal};
use usher_model::time::Time;
use usher_node::{Event, Launch, ProcessId, Role};

use crate::configuration::Rendered;
use crate::world::{Needs, World};

pub struct Process {
    pub role: Role,
    pub ports: Ports,
    /// `None` if it never passes a probe.
    pub ready_at: Option<Time>,
    pub token: Option<u64>,
    pub router: Option<usize>,
    until: Option<Time>,
    pub signalled: bool,
    /// A router whose agent has been told that it runs an older binary.
    pub outdated: bool,
    /// It is a watch for drift.
    pub watches: bool,
    /// It passes its probe, and fails every request.
    pub broken: bool,
    /// What it has last read.
    pub config: Rendered,
}

pub fn ending(exit: Exit) -> Ending {
    Ending { exit, output: "its last words".to_owned() }
}

impl World {
    pub fn spawn(
        &mut self,
        host: usize,
        Launch { process: id, role, program, scope, until }: Launch,
    ) {
        let main = matches!(role, Role::Main(_));
        let taken = |other: &Process| {
            matches!(other.role, Role::Main(_))
                && other.ports.values().any(|p| scope.ports.values().any(|q| p == q))
        };
        let refused = main && self.hosts[host].processes.values().any(taken);
        let token = scope.variables.get("USHER_FENCING_TOKEN").and_then(|token| token.parse().ok());
        let (behaviour, router) = match program {
            Program::Command(Command::Shell(text)) => (text, None),
            Program::Router { id: name, router } => (
                "serve".to_owned(),
                Some(self.start_router(name, &router, Some((host, id.clone())))),
            ),
            Program::Kubernetes { verb, manifests } => {
                (self.on_manifests(host, &id, verb, &manifests), None)
            }
            _ => (String::new(), None),
        };
        let broken = behaviour == "serve errors";
        let behaviour = behaviour.split(' ').next().unwrap_or_default();
        self.say(format_args!(
            "{} spawns {} {role:?}: {behaviour}",
            self.hosts[host].config.name, id.unit
        ));
        self.check_spawn(host, &id.unit, role, token.filter(|_| main));
        let ready_at = (behaviour == "serve").then(|| self.time + self.millis(0..1500));
        let process = Process {
            config: self.write_files(&id.unit, &scope),
            role,
            ports: scope.ports,
            ready_at,
            token,
            router,
            until,
            signalled: false,
            outdated: false,
            watches: behaviour == "watch",
            broken,
        };
        self.hosts[host].processes.insert(id.clone(), process);
        if refused {
            return self.end_process(host, &id, Exit::NotStarted("its port is in use".to_owned()));
        }
        self.tell_agent(host, Duration::ZERO, Event::Started { process: id.clone(), pid: 1 });
        until.into_iter().for_each(|until| self.extend(host, id.clone(), until));
        let (lasts, code) = match behaviour {
            "ok" => (self.millis(1..600), 0),
            "watch" => return,
            // A `delete` of a faulty release would keep its resource for ever.
            _ if behaviour != "serve" && !self.stormy && self.is_delete(&id.unit) => {
                (self.millis(1..600), 0)
            }
            "slow" => (self.millis(2000..9000), 0),
            "flaky" => (self.millis(1..600), self.rng.i32(0..2)),
            "fail" => (self.millis(1..600), 7),
            _ => return,
        };
        self.after(lasts, Needs::Nothing, move |world| {
            world.end_process(host, &id, Exit::Code(code))
        });
    }

    pub fn signal(&mut self, host: usize, id: &ProcessId, kill: bool) {
        let Some(process) = self.hosts[host].processes.get_mut(id) else { return };
        let (first, router) = (!std::mem::replace(&mut process.signalled, true), process.router);
        let lapsed = process.until.is_some_and(|until| until <= self.time);
        // It is started again, and its balancer stays as it is.
        let renewed = process.outdated && router.is_some_and(|it| !self.routers[it].is_built_in());
        if first && !lapsed && !renewed && matches!(process.role, Role::Main(_)) {
            self.check_stop(host, &id.unit);
        }
        let (id, signal) = (id.clone(), if kill { Signal::KILL } else { Signal::TERM });
        match router {
            Some(router) if !kill && self.routers[router].lingers() => self.leave_router(router),
            _ if !kill && self.chance(5) => {}
            _ => {
                let delay = if kill { Duration::ZERO } else { self.millis(0..300) };
                self.after(delay, Needs::Nothing, move |world| {
                    world.end_process(host, &id, Exit::Signal(signal))
                });
            }
        }
    }

    /// The shim keeps a lease's deadline, whatever becomes of the agent.
    pub fn extend(&mut self, host: usize, id: ProcessId, until: Time) {
        let Some(process) = self.hosts[host].processes.get_mut(&id) else { return };
        process.until = Some(until);
        self.at(until, Needs::Nothing, move |world| {
            if world.hosts[host]
                .processes
                .get(&id)
                .is_some_and(|process| process.until == Some(until))
            {
                world.end_process(host, &id, Exit::LeaseLost);
            }
        });
    }

    pub fn probe(&mut self, host: usize, unit: &UnitId) -> Result<(), String> {
        let mut processes = self.hosts[host].processes.iter();
        let main = processes
            .find(|(id, process)| id.unit == *unit && matches!(process.role, Role::Main(_)));
        if main.is_some_and(|(_, process)| {
            process.ready_at.is_some_and(|at| at <= self.time) && !process.config.is_harmful()
        }) {
            self.ledger.been_ready.insert(unit.clone());
            Ok(())
        } else {
            Err("connection refused".to_owned())
        }
    }

    pub fn end_process(&mut self, host: usize, id: &ProcessId, exit: Exit) {
        let Some(process) = self.hosts[host].processes.remove(id) else { return };
        self.say(format_args!("a process of {} {exit}", id.unit));
        if matches!(process.role, Role::Main(_)) {
            self.ledger.succeeded.extend((exit == Exit::Code(0)).then(|| id.unit.clone()));
            for balancer in self.balancers.values_mut() {
                balancer.busy.retain(|_, (unit, _)| *unit != id.unit);
            }
        }
        if process.role == Role::Prepare && exit == Exit::Code(0) {
            self.ledger.prepared.insert(id.unit.clone());
        }
        process.router.into_iter().for_each(|router| self.kill_router(router));
        self.hosts[host].ended.insert(id.clone(), exit.clone());
        self.tell_agent(
            host,
            Duration::ZERO,
            Event::Exited { process: id.clone(), ending: ending(exit) },
        );
    }

    pub fn end_all_processes(&mut self, host: usize) {
        for id in self.hosts[host].processes.keys().cloned().collect::<Vec<_>>() {
            self.end_process(host, &id, Exit::Unknown);
        }
    }
}
