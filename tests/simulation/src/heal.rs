//! The calm after the storm: with the faults gone, the fleet must converge, rest, and come down cleanly.

use std::time::Duration;

use usher_fleet::record::{Life, Run, Unit};
use usher_fleet::view::Reason;
use usher_fleet::{Answer, Intent, Request, RunOptions, State};
use usher_model::ids::UnitId;
use usher_model::spec::{Plan, Replicas};
use usher_node::Role;

use crate::plans::{self, PLANS};
use crate::world::{World, secs};

impl World {
    pub fn heal(&mut self) {
        self.stormy = false;
        self.hosts.iter_mut().for_each(|host| host.doomed = false);
        self.coordinators.iter_mut().for_each(|coordinator| coordinator.doomed = false);
        self.operator.remove_when = self.rng.i32(0..2);
        let faults =
            self.paused.values().chain(self.cut.values()).max().copied().unwrap_or_default();
        self.run_for((faults - self.time).max(secs(25)) + secs(5));
        self.forget_replaced_machines();
        (0..PLANS.len()).for_each(|plan| self.request(Request::Resume(plans::name(plan))));
        let whole = |world: &Self| {
            let agents = &world.hosts[..world.nodes];
            let led = agents
                .iter()
                .all(|host| !host.leaving && host.agent.as_ref().is_some_and(|a| a.is_led()));
            led && world.fleet().is_some()
                && world.store.runs.values().all(|run| run.ended.is_some())
        };
        if !self.run_until(secs(900), whole) {
            return self.violate(5, format_args!("a run or an agent's leaving never ended"));
        }
        self.say(format_args!("HEALED"));
        self.tidy_up();
        let mut applied = Vec::new();
        for index in 0..PLANS.len() {
            let (Some(shape), version) = (self.operator.plans[index].clone(), self.next_id())
            else {
                continue;
            };
            let plan = plans::release(&mut self.rng, &shape, version, false);
            let plan = self.make_room_for(index, plan);
            self.succeed(Intent::Apply(plan.clone()));
            applied.push((index, plan));
        }
        applied.iter().for_each(|(_, plan)| self.let_followers_catch_up(plan));
        self.run_for(secs(12));
        // A router is not replaced by a new release, and its crashes are remembered for a minute.
        let crashing = |fleet: &State| {
            let mut conditions = fleet.statuses().into_iter().flat_map(|plan| plan.conditions);
            conditions.any(|condition| condition.reason == Reason::Crashing)
        };
        if self.fleet().is_some_and(crashing) {
            self.run_for(secs(60));
        }
        applied.iter().for_each(|(index, plan)| self.check_converged(*index, plan));
        self.check_rest();
        self.check_ranks();
        applied.iter().for_each(|(_, plan)| self.check_drift(plan));
        if self.chance(30) {
            self.check_configuration(&applied[0].1);
        }
        // Followers go on rolling after a run, which the next two would take for its doing.
        let mut steps = applied.iter().flat_map(|(_, plan)| plan.steps.values());
        let has_followers = steps.any(|step| !step.follows.is_empty());
        if self.chance(30) && !has_followers {
            self.check_one_service(&applied[0].1);
        }
        if self.chance(30) && !has_followers {
            self.check_spreading(&applied[0].1);
        }
        if self.chance(30) {
            self.try_a_canary(&applied[0].1);
        } else if self.chance(30) {
            let plan = &applied[0].1;
            self.check_bad_release(plan);
            // The failed run may have left a job undone that the other plan's removal needs.
            let steps = applied.iter().flat_map(|(_, plan)| plan.steps.values());
            let mut needs =
                steps.flat_map(|it| &it.foreign_needs).filter(|it| it.plan == plan.name);
            let is_job = |need: &usher_model::ids::StepId| {
                plan.steps.get(&need.step).is_some_and(|it| it.job().is_some())
            };
            let last = self.fleet().and_then(|fleet| fleet.run(&plan.name, None).ok());
            if last.is_some_and(|it| it.run.failure.is_some()) && needs.any(is_job) {
                self.succeed(Intent::Apply(plan.clone()));
            }
        }
        applied.sort_by_key(|(_, plan)| plan.steps.values().all(|it| it.foreign_needs.is_empty()));
        applied.into_iter().for_each(|(_, plan)| self.succeed(Intent::Remove(plan.name)));
        self.run_for(secs(5));
        self.check_empty();
    }

    /// With no fault about, canaries that wait for nobody end well.
    fn try_a_canary(&mut self, plan: &Plan) {
        let version = self.next_id();
        let plan = plans::release(&mut self.rng, plan, version, false);
        let plan = plans::with_canaries(&mut self.rng, plan);
        self.succeed(Intent::Apply(plan));
    }

    /// In a mass silence no node expires, so a machine that was destroyed keeps its name from its
    /// successor until it is forgotten. The operator's first request may have been lost with a leader.
    fn forget_replaced_machines(&mut self) {
        for host in 0..self.nodes {
            let (name, journal) =
                (self.hosts[host].config.name.clone(), self.hosts[host].identity.journal);
            let known = self.store.nodes.get(name.as_str());
            if known.is_some_and(|node| node.is_present() && node.journal != journal) {
                self.ask(Request::ForgetNode(name));
            }
        }
    }

    /// What the manual tells an operator to do about what is gone for good.
    fn tidy_up(&mut self) {
        // What a restored store does not know is stopped by a drain of its node.
        let nodes = self.fleet().map(State::nodes).unwrap_or_default();
        let nodes =
            nodes.iter().filter(|view| !view.strays.is_empty()).map(|view| view.node.name.clone());
        for node in nodes.filter(|_| !self.bugs.needs_strays()).collect::<Vec<_>>() {
            self.ask(Request::DrainNode {
                node: node.clone(),
                force: true,
                allow_outage: true,
                deadline: secs(60),
            });
            self.run_for(secs(45));
            self.ask(Request::ResumeNode(node));
        }
        for host in 0..self.hosts.len() {
            let (node, gone) =
                (self.hosts[host].config.name.clone(), self.hosts[host].agent.is_none());
            self.ask(if gone { Request::ForgetNode(node) } else { Request::ResumeNode(node) });
        }
        self.run_for(secs(10));
        let stopping = |unit: &Unit| unit.is_replica() && matches!(unit.life, Life::Stopping(_));
        self.run_until(secs(60), |world| !world.store.units.values().any(stopping));
        let running =
            |id: &_| self.routers.iter().any(|router| router.id == *id && router.machine.is_some());
        let gone =
            self.store.routers.values().map(|router| router.id.clone()).filter(|id| !running(id));
        for id in gone.collect::<Vec<_>>() {
            self.ask(Request::ForgetRouter(id));
        }
    }

    pub fn ask(&mut self, request: Request) -> Option<Answer> {
        self.request(request);
        if !self.run_until(secs(30), |world| world.operator.answer.is_some()) {
            self.violate(5, format_args!("a request got no answer"));
        }
        self.operator.answer.take()?.ok()
    }

    /// `None` if the run has not ended in this time.
    pub fn run_to_end(&mut self, intent: Intent, limit: Duration) -> Option<Run> {
        let moves = if let Intent::Apply(plan) = &intent {
            plans::services(plan)
        } else {
            Default::default()
        };
        self.run_with(intent, RunOptions { moves, ..RunOptions::default() }, limit)
    }

    pub fn run_with(
        &mut self,
        intent: Intent,
        options: RunOptions,
        limit: Duration,
    ) -> Option<Run> {
        let Some(Answer::Run(id)) = self.ask(Request::Run(intent, options)) else {
            self.violate(5, format_args!("a run was refused"));
            return None;
        };
        let key = id.to_string();
        self.run_until(limit, |world| world.store.runs[&key].ended.is_some());
        Some(self.store.runs[&key].clone()).filter(|run| run.ended.is_some())
    }

    pub fn succeed(&mut self, intent: Intent) {
        match self.run_to_end(intent, secs(3600)).map(|run| run.failure) {
            Some(None) => {}
            Some(Some(failure)) => {
                self.violate(8, format_args!("with no fault left: {}", failure.message))
            }
            None => self.violate(5, format_args!("a run never ended")),
        }
    }

    pub fn fleet(&self) -> Option<&State> {
        Some(self.coordinators[self.leader()?].term.as_ref()?.fleet.state())
    }

    /// Those of the plan's own, and not guests.
    pub fn running(&self) -> Vec<UnitId> {
        let processes = self.hosts[..self.nodes].iter().flat_map(|host| &host.processes);
        processes
            .filter(|(_, p)| matches!(p.role, Role::Main(_)))
            .map(|(id, _)| id.unit.clone())
            .collect()
    }

    fn check_converged(&mut self, index: usize, plan: &Plan) {
        let Some((fleet, Ok(status))) = self.fleet().map(|it| (it, it.status(&plan.name))) else {
            return self.violate(10, format_args!("no leader knows {}", plan.name));
        };
        let exists =
            |service| self.store.step(service).is_some() || !fleet.endpoints(service).1.is_empty();
        let orphaned =
            plan.steps.values().filter_map(|step| step.router()).any(|it| !exists(&it.service));
        let mut wrong = Vec::new();
        let conditions: Vec<bool> =
            status.conditions.iter().map(|condition| condition.status).collect();
        if conditions != [true, false, orphaned] {
            wrong.push(format!("the conditions are {:?}", status.conditions));
        }
        let running = self.running();
        for (name, step) in &plan.steps {
            let id = plans::step_id(index, name.as_str());
            wrong.extend(self.fault_of_resource(&id, step));
            let Some(service) = step.service() else { continue };
            wrong.extend(self.fault_of_configuration(&id, step));
            let removed = service.remove_when.is_some() && self.operator.remove_when == 0;
            let wanted = match step.replicas {
                _ if removed => 0,
                Replicas::All => plans::room(step, self.nodes) as usize,
                Replicas::Count(count) => count as usize,
            };
            let wanted = if service.singleton { wanted.min(1) } else { wanted };
            let processes = running.iter().filter(|unit| unit.step == id).count();
            let own = fleet
                .endpoints(&id)
                .1
                .iter()
                .filter(|e| e.unit.serial < UnitId::FIRST_GUEST)
                .count();
            if (processes, own) != (wanted, wanted) {
                wrong.push(format!(
                    "{id} has {processes} processes and {own} endpoints, not {wanted}"
                ));
            }
            if status.versions.get(&id) != service.version.as_ref().filter(|_| !removed) {
                wrong.push(format!("{id} has version {:?}", status.versions.get(&id)));
            }
        }
        if !wrong.is_empty() {
            self.violate(10, format_args!("{}", wrong.join("; ")));
        }
    }

    /// Drift is repaired, and otherwise nothing happens.
    fn check_rest(&mut self) {
        let live =
            || self.routers.iter().filter(|router| router.machine.is_some() && !router.retiring);
        for name in
            live().filter(|r| !r.is_built_in()).map(|r| r.balancer.clone()).collect::<Vec<_>>()
        {
            self.balancers.entry(name).or_default().routed =
                [(([10, 9, 9, 9], 1).into(), None)].into();
        }
        let before = (self.store.commits, self.ledger.notifications);
        self.run_for(secs(12));
        if before != (self.store.commits, self.ledger.notifications) {
            self.violate(11, format_args!("an idle fleet wrote to the store or woke a watcher"));
        }
        let Some(fleet) = self.fleet() else {
            return self.violate(11, format_args!("nobody leads"));
        };
        let astray =
            self.routers.iter().filter(|r| r.machine.is_some() && !r.retiring).find(|router| {
                let endpoints = fleet.endpoints(&router.service).1.into_iter();
                let wanted = endpoints
                    .filter_map(|endpoint| Some((endpoint.socket("")?, Some(endpoint.unit))));
                self.balancers[&router.balancer].routed != wanted.collect()
            });
        if let Some(id) = astray.map(|router| router.id.clone()) {
            self.violate(11, format_args!("the balancer of {id} does not hold the endpoints"));
        }
    }

    fn check_empty(&mut self) {
        let running = self.running();
        let units = self.store.units.values().filter(|unit| unit.id.serial < UnitId::FIRST_GUEST);
        let routers = self.store.routers.keys().filter(|id| id.contains('@')).cloned();
        let left: Vec<String> = units
            .map(|unit| unit.id.to_string())
            .chain(self.store.steps.keys().cloned())
            .chain(routers)
            .collect();
        if !running.is_empty() || !left.is_empty() {
            self.violate(
                10,
                format_args!("a removal left processes {running:?} and records {left:?}"),
            );
        }
    }
}
