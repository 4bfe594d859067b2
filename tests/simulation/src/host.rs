//! A machine and its agent's driver: the journal first, then the actions, with a crash anywhere between.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use usher_fleet::{Input, StreamId};
use usher_model::agent::{Assignment, Exit, Instruction};
use usher_model::ids::{NodeName, Nonce, UnitId};
use usher_model::level::Level;
use usher_model::spec::Port;
use usher_model::time::Time;
use usher_node::{Action, Config, Effects, Event, Found, Identity, Node, ProcessId, Record, Write};

use crate::process::{Process, ending};
use crate::world::{Actor, Needs, World};

pub struct Host {
    pub config: Config,
    pub agent: Option<Node>,
    /// It is a `usher exec`, which has no journal and takes its child with it.
    pub guest: bool,
    /// Its agent has had SIGTERM, and so may stop things on its own.
    pub leaving: bool,
    pub leaving_since: Option<Time>,
    /// What its agent says that it can do.
    pub level: Level,
    /// What an agent had when it died while leaving. The next one ends the stops that it had begun.
    pub forfeited: Vec<UnitId>,
    /// Its agent crashes in the middle of the next thing that it journals.
    pub doomed: bool,
    pub processes: BTreeMap<ProcessId, Process>,
    pub ended: BTreeMap<ProcessId, Exit>,
    pub identity: Identity,
    records: BTreeMap<UnitId, Record>,
    /// Rises each time that its agent starts or dies.
    life: u64,
    stream: Option<StreamId>,
    wake: Option<Time>,
    next_port: u16,
}

impl Host {
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.records.values().map(Record::assignment)
    }

    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        self.records.keys().cloned().chain(self.processes.keys().map(|id| id.unit.clone()))
    }
}

impl World {
    fn new_host(&mut self, name: String, guest: bool) -> usize {
        let index = self.hosts.len();
        let address = IpAddr::from([10, 0, u8::from(guest), index as u8]);
        let name: NodeName = name.parse().expect("a valid name");
        let config =
            Config { name, address, labels: crate::plans::labels(index), boot: "0".into() };
        let identity = Identity::new(Nonce(self.next_id()));
        self.hosts.push(Host {
            config,
            agent: None,
            guest,
            leaving: false,
            leaving_since: None,
            level: Level::OWN,
            forfeited: Vec::new(),
            doomed: false,
            processes: BTreeMap::new(),
            ended: BTreeMap::new(),
            identity,
            records: BTreeMap::new(),
            life: 0,
            stream: None,
            wake: None,
            next_port: 20_000,
        });
        index
    }

    pub fn add_host(&mut self) {
        let index = self.new_host(format!("n{}", self.hosts.len()), false);
        self.start_agent(index);
    }

    pub fn add_guest(&mut self) {
        let index = self.new_host(format!("exec{}", self.hosts.len()), true);
        let own = crate::plans::guest(UnitId::FIRST_GUEST + index as u64);
        let Host { config, identity, .. } = &self.hosts[index];
        let started = Node::guest(self.now(), config.clone(), identity.journal, own, 1);
        self.launch_agent(index, started);
    }

    pub fn start_agent(&mut self, index: usize) {
        let (now, host) = (self.now(), &self.hosts[index]);
        if host.agent.is_some() || host.guest {
            return;
        }
        let found = |id: &ProcessId| match host.ended.get(id) {
            Some(exit) => Found::Ended(ending(exit.clone())),
            None if host.processes.contains_key(id) => Found::Running { pid: 1 },
            None => Found::Nothing,
        };
        let records = host.records.values().cloned().collect();
        let started =
            Node::recover(now, host.config.clone(), host.identity.clone(), records, found);
        self.launch_agent(index, started);
        if self.hosts[index].life % 4 == 3 {
            self.outdate_routers(index);
        }
    }

    fn launch_agent(&mut self, index: usize, (agent, effects): (Node, Effects)) {
        self.say(format_args!("the agent of {} starts", self.hosts[index].config.name));
        let host = &mut self.hosts[index];
        (host.agent, host.leaving, host.wake) = (Some(agent), false, None);
        host.life += 1;
        self.redial_agent(index);
        self.perform(index, effects);
    }

    pub fn kill_agent(&mut self, index: usize, noticed: bool) {
        let host = &mut self.hosts[index];
        (host.agent, host.doomed) = (None, false);
        host.forfeited.extend(host.records.keys().filter(|_| host.leaving).cloned());
        host.life += 1;
        if let Some(stream) = host.stream.take() {
            self.sever(stream, noticed);
        }
        if self.hosts[index].guest {
            self.end_all_processes(index);
        }
    }

    /// With `wipe`, the machine is replaced by a new one of the same name.
    pub fn power_off(&mut self, index: usize, wipe: bool) {
        self.kill_agent(index, false);
        self.end_all_processes(index);
        let id = self.next_id();
        let host = &mut self.hosts[index];
        host.config.boot = id.to_string().into();
        if wipe {
            (host.identity, host.records) = (Identity::new(Nonce(id)), BTreeMap::new());
        }
    }

    /// Happens only if the agent that runs now still does then.
    fn later(&mut self, index: usize, at: Time, event: impl FnOnce(&mut Self) + 'static) {
        let life = self.hosts[index].life;
        self.at(at, Needs::Awake(Actor::Agent(index)), move |world| {
            if world.hosts[index].life == life {
                event(world);
            }
        });
    }

    pub fn tell_agent(&mut self, index: usize, delay: Duration, event: Event) {
        self.later(index, self.time + delay, move |world| world.handle(index, event));
    }

    fn redial_agent(&mut self, index: usize) {
        if let Some(stream) = self.hosts[index].stream.take() {
            self.sever(stream, true);
        }
        let at = self.time + self.millis(20..500);
        self.later(index, at, move |world| match world.dial(Actor::Agent(index)) {
            Some(stream) => {
                world.hosts[index].stream = Some(stream);
                world.handle(index, Event::Connected);
            }
            None => world.redial_agent(index),
        });
    }

    pub fn agent_stream_ended(&mut self, index: usize, stream: StreamId) {
        if self.hosts[index].stream == Some(stream) {
            self.redial_agent(index);
            self.handle(index, Event::Disconnected);
        }
    }

    pub fn instruct(&mut self, peer: Actor, stream: StreamId, instruction: Instruction) {
        if let Actor::Agent(index) = peer
            && self.hosts[index].stream == Some(stream)
        {
            self.handle(index, Event::Instruction(instruction));
        }
    }

    fn handle(&mut self, index: usize, event: Event) {
        let (now, host) = (self.now(), &mut self.hosts[index]);
        host.leaving |= matches!(event, Event::Leave { .. } | Event::Force);
        host.leaving_since = host.leaving_since.or(host.leaving.then_some(now.time));
        if let Some(effects) = host.agent.as_mut().map(|agent| agent.handle(now, event)) {
            self.perform(index, effects);
        }
    }

    fn perform(&mut self, index: usize, Effects { writes, actions }: Effects) {
        let crashes = self.hosts[index].doomed && !writes.is_empty();
        let steps = writes.len() + actions.len();
        let mut budget = 0..if crashes { self.rng.usize(..=steps) } else { steps };
        for (write, _) in writes.into_iter().zip(&mut budget) {
            let host = &mut self.hosts[index];
            match write {
                Write::Identity(identity) if identity.epoch < host.identity.epoch => {
                    self.violate(7, format_args!("an agent went back to epoch {}", identity.epoch));
                }
                Write::Identity(identity) => host.identity = identity,
                Write::Unit(record) => drop(host.records.insert(record.unit().clone(), *record)),
                Write::Forget(unit) => {
                    host.records.remove(&unit);
                    // A restored store may assign it again, and its processes then have the same numbers.
                    host.ended.retain(|process, _| process.unit != unit);
                }
            }
        }
        for (action, _) in actions.into_iter().zip(budget) {
            self.act(index, action);
        }
        if crashes {
            self.say(format_args!(
                "the agent of {} crashes in mid-step",
                self.hosts[index].config.name
            ));
            self.kill_agent(index, true);
            return self.restart_agent_soon(index);
        }
        let host = &mut self.hosts[index];
        let wake = host.agent.as_ref().and_then(Node::wake_at);
        if let Some(at) = wake.filter(|at| host.wake.is_none_or(|wake| *at < wake)) {
            host.wake = Some(at);
            self.later(index, at, move |world| {
                if world.hosts[index].wake.take_if(|wake| *wake == at).is_some() {
                    world.handle(index, Event::Tick);
                }
            });
        }
    }

    pub fn restart_agent_soon(&mut self, index: usize) {
        let delay = if self.chance(60) { self.millis(50..3000) } else { self.millis(8000..25_000) };
        self.after(delay, Needs::Nothing, move |world| world.start_agent(index));
    }

    fn act(&mut self, index: usize, action: Action) {
        let host = &mut self.hosts[index];
        match (action, host.stream) {
            (Action::Hello(hello), Some(stream)) => {
                let hello = usher_model::agent::Hello { level: host.level, ..*hello };
                self.send_up(stream, Input::AgentHello(stream, hello))
            }
            (Action::Report(report), Some(stream)) => {
                self.send_up(stream, Input::AgentReport(stream, report))
            }
            (Action::Disconnect(_), Some(_)) => self.redial_agent(index),
            (Action::Reserve { unit, wanted, mut held }, _) => {
                for (name, port) in wanted {
                    host.next_port += 1;
                    held.entry(name).or_insert(if let Port::Fixed(port) = port {
                        port
                    } else {
                        host.next_port
                    });
                }
                self.tell_agent(index, Duration::ZERO, Event::Reserved { unit, ports: Ok(held) });
            }
            (Action::Spawn(launch), _) => self.spawn(index, *launch),
            (Action::Signal { process, .. }, _) => self.signal(index, &process, false),
            (Action::Renew(process), _) => self.renew_proxy(index, &process),
            (Action::Kill(process), _) => self.signal(index, &process, true),
            (Action::Extend { process, until }, _) => self.extend(index, process, until),
            (Action::Probe { check, .. }, _) => {
                let result = self.probe(index, &check.unit);
                self.tell_agent(index, Duration::from_millis(2), Event::Probed { check, result });
            }
            (Action::Notify { process, .. }, _) => self.notify(index, &process.unit),
            (Action::Ask { check, command, scope, .. }, _) => {
                let ending = match self.reload_command(index, &check.unit, &command, &scope) {
                    Some(code) => crate::process::ending(usher_model::agent::Exit::Code(code)),
                    None => self.answer(&check.unit, &command),
                };
                self.tell_agent(index, Duration::from_millis(2), Event::Answered { check, ending });
            }
            (Action::Exit(outcome), _) => {
                self.say(format_args!(
                    "the agent of {} exits: {outcome:?}",
                    self.hosts[index].config.name
                ));
                self.kill_agent(index, true);
                self.restart_agent_soon(index);
            }
            _ => {}
        }
    }
}
