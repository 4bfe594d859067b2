//! A router's driver, and the load balancer that it drives.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use usher_confirm::{
    Call, Effect, Fault, Input, Notice, Outcome, Profile, Router, Targets, Traffic,
};
use usher_fleet::StreamId;
use usher_model::agent::Exit;
use usher_model::ids::{Nonce, RouterId, StepId, UnitId};
use usher_model::route::{Hello, Pending, RETIRED_LIMIT, Update};
use usher_model::spec::{self, Balancer};
use usher_model::time::Time;
use usher_node::ProcessId;

use crate::world::{Actor, Needs, World, secs};

#[derive(Default)]
pub struct LoadBalancer {
    /// Where new requests go. An address with no unit is drift.
    pub routed: BTreeMap<SocketAddr, Option<UnitId>>,
    /// Until when requests are in flight to what was taken out.
    pub busy: BTreeMap<SocketAddr, (UnitId, Time)>,
    /// Until when its own check keeps requests from what was added.
    pub warming: BTreeMap<SocketAddr, (UnitId, Time)>,
    /// What was taken out, and had requests that the balancer then ended itself.
    pub cut: BTreeMap<SocketAddr, UnitId>,
    pub broken_until: Time,
    /// A router of it was taken off the record without its word, so nothing is promised for it.
    pub disowned: bool,
}

pub struct RouterProcess {
    pub id: RouterId,
    pub service: StepId,
    pub balancer: String,
    pub machine: Option<Router>,
    pub retiring: bool,
    /// `None` for one that no plan placed.
    pub process: Option<(usize, ProcessId)>,
    /// For a built-in one.
    pub listen: Option<SocketAddr>,
    /// The process that took its port.
    pub successor: Option<usize>,
    pub hello: Hello,
    pub profile: Profile,
    pub leaving: bool,
    /// Whether this machine has driven the balancer, which it may have inherited.
    pub applied: bool,
    /// The targets, as put together from the changes.
    held: Targets,
    stream: Option<StreamId>,
    wake: Option<Time>,
    pub calls: u64,
}

impl RouterProcess {
    pub fn is_built_in(&self) -> bool {
        self.profile.kind == "http"
    }

    /// Whether SIGTERM makes it retire, and does not end it at once.
    pub fn lingers(&self) -> bool {
        self.is_built_in() && self.machine.is_some()
    }
}

impl World {
    pub fn start_router(
        &mut self,
        id: RouterId,
        spec: &spec::Router,
        process: Option<(usize, ProcessId)>,
    ) -> usize {
        let (index, service, kind) =
            (self.routers.len(), spec.service.clone(), spec.balancer.kind());
        let balancer = match &spec.balancer {
            Balancer::Http(_) => format!("http {index}"),
            shared if shared.is_shared() => {
                format!("{kind} {service} {:?}", id.placement().map(|(step, _)| step))
            }
            _ => format!("{kind} {service} {id}"),
        };
        self.balancers.entry(balancer.clone()).or_default();
        let drift_check = (kind != "http").then_some(secs(5));
        let profile = Profile { kind, blind: kind == "exec", drift_check, poll: Some(secs(1)) };
        let listen = spec.balancer.listens();
        let hello = Hello {
            id: id.clone(),
            process: Nonce(self.next_id()),
            service: service.clone(),
            port: String::new(),
            kind: kind.to_owned(),
            transient: false,
            cluster: None,
            abilities: spec.balancer.abilities(),
            unit: process.as_ref().filter(|_| listen.is_some()).map(|(_, id)| id.unit.clone()),
        };
        self.routers.push(RouterProcess {
            id,
            service,
            balancer,
            machine: Some(Router::new(hello.clone(), profile)),
            hello,
            listen,
            successor: None,
            applied: false,
            retiring: false,
            process,
            profile,
            leaving: false,
            held: Targets::default(),
            stream: None,
            wake: None,
            calls: 0,
        });
        if listen.is_none() || self.take_port(index) {
            self.redial_router(index);
        } else {
            self.routers[index].machine = None;
            if let Some((host, id)) = self.routers[index].process.clone() {
                self.after(Duration::ZERO, Needs::Nothing, move |world| {
                    world.end_process(host, &id, Exit::Code(2))
                });
            }
        }
        index
    }

    pub fn kill_router(&mut self, index: usize) {
        self.hang_up_router(index);
        let router = &self.routers[index];
        if router.is_built_in() {
            self.balancers.insert(router.balancer.clone(), LoadBalancer::default());
            self.recall_predecessor(index);
        }
    }

    pub fn hang_up_router(&mut self, index: usize) {
        let router = &mut self.routers[index];
        router.machine = None;
        if let Some(stream) = router.stream.take() {
            self.sever(stream, true);
        }
    }

    pub fn leave_router(&mut self, index: usize) {
        self.routers[index].leaving = true;
        if !self.routers[index].applied {
            // It has closed its port and finished its requests by now.
            self.balancers.insert(self.routers[index].balancer.clone(), LoadBalancer::default());
        }
        self.after(Duration::ZERO, Needs::Awake(Actor::Router(index)), move |world| {
            world.feed(index, Input::Leave)
        });
    }

    pub fn redial_router(&mut self, index: usize) {
        if let Some(stream) = self.routers[index].stream.take() {
            self.sever(stream, true);
        }
        let delay = self.millis(20..500);
        self.after(delay, Needs::Awake(Actor::Router(index)), move |world| {
            let Some(hello) = world.routers[index].machine.as_ref().map(Router::hello) else {
                return;
            };
            let Some(stream) = world.dial(Actor::Router(index)) else {
                return world.redial_router(index);
            };
            world.routers[index].stream = Some(stream);
            world.send_up(stream, usher_fleet::Input::RouterHello(stream, hello));
            world.feed(index, Input::Connected);
        });
    }

    pub fn router_stream_ended(&mut self, index: usize, stream: StreamId) {
        if self.routers[index].stream == Some(stream) {
            self.redial_router(index);
            self.feed(index, Input::Disconnected);
        }
    }

    pub fn update(&mut self, peer: Actor, stream: StreamId, update: Update) {
        if let Actor::Router(index) = peer
            && self.routers[index].stream == Some(stream)
        {
            self.feed(index, Input::Update(update));
        }
    }

    fn feed(&mut self, index: usize, input: Input) {
        let now = self.now();
        let Some(machine) = &mut self.routers[index].machine else { return };
        let (effects, wake) = (machine.handle(now, input), machine.wake_at());
        for effect in effects {
            let router = &mut self.routers[index];
            match (effect, router.stream) {
                (Effect::Confirm(what), Some(stream)) => {
                    self.send_up(stream, usher_fleet::Input::RouterConfirmation(stream, what));
                }
                (Effect::Hangup(_), Some(_)) => self.redial_router(index),
                (Effect::Notice(Notice::Retiring), _) => router.retiring = true,
                (Effect::Call(call), _) => {
                    router.calls += 1;
                    let (number, delay) = (router.calls, self.millis(1..60));
                    self.after(delay, Needs::Awake(Actor::Router(index)), move |world| {
                        if world.routers[index].calls == number
                            && world.routers[index].machine.is_some()
                        {
                            let answer = world.call(index, call);
                            world.feed(index, answer);
                        }
                    });
                }
                (Effect::Count, _) => {
                    self.after(
                        Duration::from_millis(1),
                        Needs::Awake(Actor::Router(index)),
                        move |world| {
                            let reading = world.read_counts(index);
                            world.feed(index, Input::Counted(Ok(reading)));
                        },
                    );
                }
                (Effect::Finish(outcome), _) => self.finish_router(index, &outcome),
                _ => {}
            }
        }
        let router = &mut self.routers[index];
        if let Some(at) = wake.filter(|at| router.wake.is_none_or(|wake| *at < wake)) {
            router.wake = Some(at);
            self.at(at, Needs::Awake(Actor::Router(index)), move |world| {
                if world.routers[index].wake.take_if(|wake| *wake == at).is_some() {
                    world.feed(index, Input::Tick);
                }
            });
        }
    }

    /// One that was told to retire waits to be stopped.
    fn finish_router(&mut self, index: usize, outcome: &Outcome) {
        self.kill_router(index);
        let router = &self.routers[index];
        let refused = matches!(outcome, Outcome::Refused(_));
        let Some((host, process)) = router.process.clone() else { return };
        if refused || router.leaving {
            return self.end_process(host, &process, Exit::Code(i32::from(refused)));
        }
        self.after(RETIRED_LIMIT, Needs::Nothing, move |world| {
            world.end_process(host, &process, Exit::Code(0))
        });
    }

    fn call(&mut self, index: usize, call: Call) -> Input {
        let (now, balancer) = (self.time, &self.balancers[&self.routers[index].balancer]);
        let works = if now < balancer.broken_until {
            Err(Fault("no such socket".to_owned()))
        } else {
            Ok(())
        };
        match call {
            Call::Apply(targets, changed) => {
                // As the built-in proxy does, it looks only where it is told of a change.
                let mut held = std::mem::take(&mut self.routers[index].held);
                match changed {
                    Some(changed) if works.is_ok() => held.follow(&targets, &changed),
                    None if works.is_ok() => held = Targets::clone(&targets),
                    Some(_) | None => {}
                }
                if works.is_ok() && held != *targets {
                    self.violate(1, format_args!("a router was not told of every change"));
                }
                self.routers[index].held = held;
                Input::Applied(works.map(|()| self.route(index, &targets)))
            }
            Call::Release => Input::Released(works.map(|()| self.release(index))),
            Call::Inspect(addresses) => {
                let traffic = |address: SocketAddr| {
                    let busy = balancer.busy.get(&address).is_some_and(|(_, until)| now < *until);
                    let ended = if balancer.cut.contains_key(&address) {
                        Traffic::Cut("a timeout")
                    } else {
                        Traffic::Idle
                    };
                    (address, if busy { Traffic::Busy } else { ended })
                };
                Input::Inspected(works.map(|()| addresses.into_iter().map(traffic).collect()))
            }
        }
    }

    /// Nothing is promised for requests to what had left the set before the router retired.
    fn release(&mut self, index: usize) {
        self.route(index, &Targets::default());
        let balancer = self.balancers.entry(self.routers[index].balancer.clone()).or_default();
        balancer.busy.clear();
        balancer.cut.clear();
    }

    fn route(&mut self, index: usize, targets: &Targets) -> Pending {
        self.routers[index].applied = true;
        let name = self.routers[index].balancer.clone();
        let checks = self.routers[index].profile.kind == "haproxy";
        let rise = if self.stormy && self.chance(5) { secs(20) } else { self.millis(0..2000) };
        let (now, rise) =
            (self.time, if checks && self.chance(30) { rise } else { Duration::ZERO });
        let balancer = self.balancers.entry(name.clone()).or_default();
        let mut routed = BTreeMap::new();
        for (at, endpoint) in &targets.serving {
            balancer.cut.remove(at);
            let new = (endpoint.unit.clone(), now + rise);
            if balancer.routed.contains_key(at)
                || balancer.warming.entry(*at).or_insert(new).1 <= now
            {
                routed.insert(*at, Some(endpoint.unit.clone()));
            }
        }
        balancer
            .warming
            .retain(|at, _| targets.serving.contains_key(at) && !routed.contains_key(at));
        let pending = balancer
            .warming
            .keys()
            .map(|at| (*at, "its check has not passed".to_owned()))
            .collect();
        let before = std::mem::replace(&mut balancer.routed, routed);
        for (address, unit) in
            before.into_iter().filter(|(at, _)| !targets.serving.contains_key(at))
        {
            let Some(unit) = unit else { continue };
            self.check_withdrawal(index, &unit);
            let websocket = self.stormy && self.chance(4);
            let until = self.time + if websocket { secs(20) } else { self.millis(0..900) };
            if self.hosts.iter().flat_map(|host| host.processes.keys()).any(|id| id.unit == unit) {
                let cuts = checks && self.stormy && self.chance(5);
                let balancer = self.balancers.entry(name.clone()).or_default();
                balancer.cut.extend(cuts.then(|| (address, unit.clone())));
                balancer.busy.insert(address, (unit, until));
            }
        }
        pending
    }
}
