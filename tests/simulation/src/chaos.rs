//! The stormy part of a story: an operator's commands and faults, at random.

use std::time::Duration;

use usher_fleet::{Answer, Caller, Input, Intent, Rejection, Request, RequestId, RunOptions};
use usher_model::agent::Exit;
use usher_model::level::Level;
use usher_model::spec::Plan;
use usher_node::Event;

use crate::configuration::with_configuration;
use crate::plans::{self, PLANS, SERVICES};
use crate::world::{Actor, Needs, World, secs};

pub struct Operator {
    /// What was last applied, by index in [`PLANS`].
    pub plans: [Option<Plan>; 2],
    /// The last reply.
    pub answer: Option<Result<Answer, Rejection>>,
    /// What every `remove_when` exits with.
    pub remove_when: i32,
}

impl Default for Operator {
    fn default() -> Self {
        Self { plans: [None, None], answer: None, remove_when: 1 }
    }
}

impl World {
    pub fn chaos(&mut self) {
        self.run_for(secs(3));
        if self.chance(40) {
            self.start_outside_router();
        }
        self.stormy = true;
        self.apply_something(0);
        let plans = if self.chance(35) { PLANS.len() } else { 1 };
        if self.chance(8) || self.bugs.needs_strays() {
            let delay = self.millis(0..30_000);
            self.after(delay, Needs::Nothing, Self::plan_restore);
        }
        // Calm stories get deep into runs; wild ones pile fault on fault.
        let faults = self.rng.u32(10..70);
        for _ in 0..self.rng.u32(8..30) {
            let pause = if self.chance(40) { self.millis(0..600) } else { self.millis(600..7000) };
            self.run_for(pause);
            let plan = self.rng.usize(..plans);
            if self.chance(faults) { self.fault() } else { self.command(plan) }
        }
    }

    pub fn start_outside_router(&mut self) {
        self.start_router(
            "edge".parse().expect("a valid id"),
            &plans::haproxy(plans::step_id(0, SERVICES[0])),
            None,
        );
    }

    pub fn request(&mut self, request: Request) {
        match &request {
            Request::Run(Intent::Apply(plan), options) => {
                self.say(format_args!("operator applies {options:?} {:?}", plan.stages));
                plan.steps
                    .iter()
                    .for_each(|(name, step)| self.say(format_args!("  {name}: {step:?}")));
            }
            request => self.say(format_args!("operator asks {request:?}")),
        }
        self.operator.answer = None;
        let Some(leader) = self.leader() else { return };
        let input = Input::Request(RequestId(self.next_id()), Caller::default(), request);
        let needs = Needs::Awake(Actor::Coordinator(leader));
        self.after(Duration::ZERO, needs, move |world| world.receive(leader, None, input));
    }

    fn run(&mut self, intent: Intent) {
        let mut options = RunOptions { force: self.chance(10), ..RunOptions::default() };
        if let (Intent::Apply(plan), true) = (&intent, self.chance(50)) {
            options.moves = plans::services(plan);
        }
        self.request(Request::Run(intent, options));
    }

    fn apply_something(&mut self, index: usize) {
        let known = self.operator.plans[index].clone().filter(|_| self.rng.u32(..4) > 0);
        let shape = known.unwrap_or_else(|| {
            let plan = plans::draw(&mut self.rng, index, self.nodes, false);
            let plan = plans::with_foreign_needs(&mut self.rng, index, plan);
            with_configuration(&mut self.rng, plan)
        });
        let version = self.next_id();
        let plan = plans::release(&mut self.rng, &shape, version, true);
        self.operator.plans[index] = Some(plan.clone());
        self.run(Intent::Apply(plan));
        if self.chance(15) {
            let delay = self.millis(1500..4000);
            self.after(delay, Needs::Nothing, Self::lose_a_canary);
        }
    }

    fn command(&mut self, plan: usize) {
        let host = self.rng.usize(..self.nodes);
        let node = self.hosts[host].config.name.clone();
        match self.rng.u32(..31) {
            0..6 => self.apply_something(plan),
            6..11 => {
                let step = self.rng.choice(["s0", "s0", "s1", "s2", "lb0"]).unwrap_or_default();
                self.run(Intent::Restart(plans::step_id(plan, step)));
            }
            11 => self.run(Intent::Rollback { plan: plans::name(plan), to: None }),
            12 => self.run(Intent::Remove(plans::name(plan))),
            13 => self.request(Request::Cancel(plans::name(plan))),
            14 | 15 => {
                let (force, allow_outage) = (self.chance(20), self.chance(70));
                self.request(Request::DrainNode { node, force, allow_outage, deadline: secs(40) });
            }
            16 | 17 => self.request(Request::ResumeNode(node)),
            18 => self.operator.remove_when = self.rng.i32(0..3),
            23 | 24 => {
                let full = self.chance(25);
                self.request(Request::Promote { plan: plans::name(plan), service: None, full });
            }
            25 => self.request(Request::Pause(plans::name(plan))),
            26 => self.request(Request::Resume(plans::name(plan))),
            27 | 28 => {
                let step = self.rng.choice(SERVICES).unwrap_or_default();
                let (service, replicas) = (plans::step_id(plan, step), self.rng.u32(..4));
                self.run(Intent::Scale { service, replicas, checked: None });
            }
            29 => {
                let replicas = self.store.units.values().filter(|unit| unit.is_replica());
                let ids: Vec<_> = replicas.map(|unit| unit.id.clone()).collect();
                let Some(id) = self.rng.choice(ids) else { return };
                let one = RunOptions { instance: Some(id.serial), ..RunOptions::default() };
                self.request(Request::Run(Intent::Restart(id.step), one));
            }
            30 => {
                let step = self.rng.choice(SERVICES).unwrap_or_default();
                self.run(Intent::Reload(plans::step_id(plan, step)));
            }
            19 => self.add_guest(),
            21 => self.restart_guests(),
            20 => {
                let routers: Vec<_> =
                    self.store.routers.values().map(|router| router.id.clone()).collect();
                self.rng
                    .choice(routers)
                    .into_iter()
                    .for_each(|id| self.request(Request::ForgetRouter(id)));
            }
            _ => {
                self.say(format_args!("FAULT {node} is destroyed"));
                self.power_off(host, true);
                self.run_for(secs(6));
                if self.hosts[host].agent.is_none() {
                    self.request(Request::ForgetNode(node));
                }
                self.restart_agent_soon(host);
            }
        }
    }

    /// Several `usher exec` get SIGTERM together, and their successors start.
    fn restart_guests(&mut self) {
        let first = self.hosts.len();
        (0..self.rng.u32(2..4)).for_each(|_| self.add_guest());
        self.run_for(secs(3));
        for host in first..self.hosts.len() {
            let (signal, successor) = (self.millis(0..200), self.millis(500..9000));
            self.tell_agent(host, signal, Event::Leave { seed: None });
            if host == first {
                self.after(successor, Needs::Nothing, Self::add_guest);
            }
        }
    }

    fn any_actor(&mut self) -> Actor {
        let routers = (0..self.routers.len()).filter(|at| self.routers[*at].machine.is_some());
        let routers: Vec<usize> = routers.collect();
        match (self.rng.u32(..3), self.rng.choice(routers)) {
            (0, _) => Actor::Coordinator(self.leader().unwrap_or(0)),
            (1, Some(router)) => Actor::Router(router),
            _ => Actor::Agent(self.rng.usize(..self.hosts.len())),
        }
    }

    fn fault(&mut self) {
        let (actor, host) = (self.any_actor(), self.rng.usize(..self.hosts.len()));
        let until = self.time
            + if self.chance(50) { self.millis(100..4000) } else { self.millis(4000..25_000) };
        let kind = self.rng.u32(..19);
        let name = self.hosts[host].config.name.clone();
        let tell = |world: &Self, what: &str| {
            world.say(format_args!("FAULT {what} ({actor:?}, {name}, until {until:?})"))
        };
        match (kind, actor) {
            (0 | 1, _) => {
                tell(self, "the actor is paused");
                self.paused.entry(actor).and_modify(|end| *end = until.max(*end)).or_insert(until);
            }
            (2 | 3, _) => {
                tell(self, "the actor is cut off");
                self.cut.entry(actor).and_modify(|end| *end = until.max(*end)).or_insert(until);
            }
            (4 | 5, Actor::Coordinator(index)) => {
                tell(self, "the actor is killed");
                self.coordinators[index].down_until = until;
                if kind == 4 { self.step_down(index, false) } else { self.resign(index) }
            }
            (4 | 5, Actor::Agent(index)) => {
                tell(self, "the actor is killed");
                self.kill_agent(index, true);
                self.restart_agent_soon(index);
            }
            (4..=6, Actor::Router(index)) => {
                tell(self, "the actor is killed");
                match self.routers[index].process.clone() {
                    Some((host, process)) => self.end_process(host, &process, Exit::Code(1)),
                    None => {
                        self.kill_router(index);
                        self.at(until, Needs::Nothing, Self::start_outside_router);
                    }
                }
            }
            (6 | 7, Actor::Coordinator(index)) => self.coordinators[index].doomed = true,
            (6 | 7, _) => self.hosts[host].doomed = true,
            (8, _) => {
                tell(self, "the host reboots");
                self.power_off(host, false);
                self.restart_agent_soon(host);
            }
            (9 | 10, _) => {
                tell(self, "the host's agent gets SIGTERM");
                self.tell_agent(host, Duration::ZERO, Event::Leave { seed: None });
            }
            (11, _) => {
                let streams: Vec<_> = self.streams.keys().copied().collect();
                let noticed = self.chance(50);
                self.rng.choice(streams).into_iter().for_each(|stream| self.sever(stream, noticed));
            }
            (13, _) if self.hang_an_instance(until + secs(10)) => {}
            (12 | 13, _) => {
                let processes: Vec<_> = self.hosts[host].processes.keys().cloned().collect();
                let Some(id) = self.rng.choice(processes) else { return };
                if kind == 12 {
                    self.end_process(host, &id, Exit::Code(1));
                } else if let Some(process) = self.hosts[host].processes.get_mut(&id) {
                    process.ready_at = process.ready_at.and(Some(until));
                }
            }
            (14, Actor::Router(index)) => {
                tell(self, "the actor's balancer breaks");
                self.balancers
                    .entry(self.routers[index].balancer.clone())
                    .or_default()
                    .broken_until = until;
            }
            (15, _) if self.chance(70) => drop(self.drift(|_| true)),
            (16, _) => self.fill_store(until - self.time),
            (17 | 18, _) if host < self.nodes => {
                tell(
                    self,
                    "the host's agent is started with a typo in its labels, or an old binary",
                );
                self.kill_agent(host, true);
                match kind {
                    17 => drop(self.hosts[host].config.labels.insert("zone".into(), "typo".into())),
                    _ => self.hosts[host].level = Level(0),
                }
                self.start_agent(host);
                self.at(until, Needs::Nothing, move |world| {
                    world.kill_agent(host, true);
                    (world.hosts[host].config.labels, world.hosts[host].level) =
                        (plans::labels(host), Level::OWN);
                    world.start_agent(host);
                });
            }
            _ => self.wall_offset = self.rng.u64(1 << 49..1 << 51),
        }
    }
}
