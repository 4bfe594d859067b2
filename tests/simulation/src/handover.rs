//! Built-in proxies taking over from each other, and routers moving to a new binary.

use usher_confirm::Router;
use usher_fleet::record::{Life, Role, Unit};
use usher_model::agent::{Exit, State};
use usher_model::ids::{RouterId, UnitId};
use usher_node::{Event, ProcessId};

use crate::process::Process;
use crate::router::LoadBalancer;
use crate::world::{Needs, World, secs};

impl World {
    /// The running proxy of the same router that has the port which this new one needs.
    fn port_holder(&self, new: usize) -> Option<usize> {
        let router = &self.routers[new];
        (0..new).find(|old| {
            let old = &self.routers[*old];
            old.id == router.id
                && old.is_built_in()
                && old.machine.is_some()
                && !old.leaving
                && old.listen == router.listen
        })
    }

    /// Returns false if a later unit keeps the port.
    pub fn take_port(&mut self, new: usize) -> bool {
        let Some(old) = self.port_holder(new) else { return true };
        if self.routers[old].hello.unit > self.routers[new].hello.unit {
            return false;
        }
        self.say(format_args!("a proxy of {} takes over", self.routers[new].id));
        self.hang_up_router(old);
        let (process, balancer) =
            (self.routers[old].hello.process, self.routers[old].balancer.clone());
        if self.routers[old].service == self.routers[new].service {
            // What the old process has in flight is then the new one's to confirm.
            self.routers[old].balancer =
                std::mem::replace(&mut self.routers[new].balancer, balancer);
        } else {
            let until = self.time + secs(20);
            let LoadBalancer { routed, busy, .. } = self.balancers.entry(balancer).or_default();
            let routed = std::mem::take(routed).into_iter();
            busy.extend(routed.filter_map(|(at, unit)| Some((at, (unit?, until)))));
        }
        self.routers[old].successor = Some(new);
        let router = &mut self.routers[new];
        router.hello.process = process;
        router.machine = Some(Router::new(router.hello.clone(), router.profile));
        true
    }

    /// A proxy whose successor has ended starts again, unless it is being stopped itself.
    pub fn recall_predecessor(&mut self, ended: usize) {
        let waiting = self.routers.iter().filter(|router| router.successor == Some(ended));
        for (host, id) in waiting.filter_map(|router| router.process.clone()).collect::<Vec<_>>() {
            self.after(secs(0), Needs::Nothing, move |world| {
                if world.hosts[host].processes.get(&id).is_some_and(|process| !process.signalled) {
                    world.end_process(host, &id, Exit::Code(0));
                }
            });
        }
    }

    /// Tells an agent that has just started that its routers run an older binary.
    pub fn outdate_routers(&mut self, host: usize) {
        let processes = self.hosts[host].processes.iter_mut();
        let routers = processes.filter(|(_, process)| process.router.is_some());
        let mark = |(id, process): (&ProcessId, &mut Process)| {
            process.outdated = true;
            id.clone()
        };
        for id in routers.map(mark).collect::<Vec<_>>() {
            self.tell_agent(host, secs(0), Event::Outdated(id));
        }
    }

    /// The proxy keeps its balancer, and confirms afresh on a new stream.
    pub fn renew_proxy(&mut self, host: usize, id: &ProcessId) {
        let Some(index) = self.hosts[host].processes.get(id).and_then(|it| it.router) else {
            return;
        };
        if !self.routers[index].is_built_in() {
            return self.violate(9, format_args!("{} is no proxy, and cannot be renewed", id.unit));
        }
        let router = &mut self.routers[index];
        if router.machine.is_some() && !router.leaving && !router.retiring {
            router.machine = Some(Router::new(router.hello.clone(), router.profile));
            (router.calls, router.applied) = (router.calls + 1, false);
            self.redial_router(index);
        }
    }

    /// 3: a proxy is not told to stop while the successor that was started beside it has yet to speak.
    pub fn check_succession(&mut self, old: &UnitId) {
        let Some(old) = self.store.unit(old).filter(|unit| unit.role == Role::Router) else {
            return;
        };
        if old.state() == Some(&State::Prepared) {
            // A reboot has left it with no process.
            return;
        }
        let id = RouterId::placed(&old.id.step, &old.node);
        let holds =
            self.store.routers.get(id.as_str()).is_some_and(|it| it.unit.as_ref() == Some(&old.id));
        let up =
            self.store.nodes.get(old.node.as_str()).is_some_and(|node| node.state().name() == "up");
        let successor = |new: &&Unit| {
            (&new.id.step, &new.node, &new.life) == (&old.id.step, &old.node, &Life::Started)
                && new.id.serial > old.id.serial
                && new.is_replica()
        };
        let successor = self.store.units.values().find(successor).map(|new| new.id.clone());
        if let Some(new) =
            successor.filter(|_| holds && up && matches!(old.life, Life::Stopping(_)))
        {
            let old = old.id.clone();
            self.violate(3, format_args!("{old} got its go before {new} had taken its port"));
        }
    }
}
