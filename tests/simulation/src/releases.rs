//! Releases that are judged or have canaries, services that have a say in their stops, and hangs: what
//! routers count and commands answer, and the checks of what the leader makes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use usher_confirm::{Reading, Tally};
use usher_fleet::record::{Cause, EventKind, Finding, Installed, Life, Role, TrialStage, Unit};
use usher_model::agent::{Ending, Exit};
use usher_model::ids::{StepId, UnitId};
use usher_model::spec::{Command, Promote, Step};
use usher_model::time::Time;
use usher_node::Role as ProcessRole;

use crate::process::{Process, ending};
use crate::store::Changes;
use crate::world::{World, secs};

/// What has been said and counted, apart from the engine.
#[derive(Default)]
pub struct Testimony {
    /// When each instance last permitted its stop.
    permits: BTreeMap<UnitId, Time>,
    /// Those that said "I lead", and those that said otherwise, since their service's last stop.
    leaders: BTreeMap<StepId, (BTreeSet<UnitId>, BTreeSet<UnitId>)>,
    diagnosed: BTreeSet<UnitId>,
    /// The services that an operator has promoted at their present step.
    promoted: BTreeSet<StepId>,
    /// How many of each instance's requests a router has counted as failed while its machine was up.
    pub failures: BTreeMap<UnitId, u64>,
}

impl World {
    pub fn main_process(&self, unit: &UnitId) -> Option<&Process> {
        let mut processes = self.hosts.iter().flat_map(|host| &host.processes);
        let main =
            processes.find(|(id, it)| id.unit == *unit && matches!(it.role, ProcessRole::Main(_)));
        main.map(|(_, process)| process)
    }

    /// Each address that the router's balancer holds has had ten requests.
    pub fn read_counts(&mut self, router: usize) -> Reading {
        let routed = self.balancers[&self.routers[router].balancer].routed.clone();
        let tallies = routed.into_iter().filter_map(|(at, unit)| Some((at, self.traffic(&unit?))));
        Reading { idle: false, tallies: tallies.collect() }
    }

    fn traffic(&mut self, unit: &UnitId) -> Tally {
        let fails =
            self.main_process(unit).is_none_or(|it| it.broken || it.config.fails_requests());
        let errors = if fails { 10 } else { 0 };
        let up = self.store.unit(unit).is_some_and(|unit| {
            self.hosts.iter().any(|host| host.config.name == unit.node && host.agent.is_some())
        });
        if errors > 0 && (up || self.main_process(unit).is_some()) {
            *self.ledger.testimony.failures.entry(unit.clone()).or_default() += errors;
        }
        Tally { requests: 10, errors, silent: false, unanswered: 0 }
    }

    /// How a command that an agent was asked to run ends.
    pub fn answer(&mut self, unit: &UnitId, command: &Command) -> Ending {
        let Command::Shell(text) = command else { return ending(Exit::Code(127)) };
        let (now, refuses) = (self.time, self.stormy && self.chance(40));
        let testimony = &mut self.ledger.testimony;
        ending(Exit::Code(match text.as_str() {
            "permit" if refuses => 1,
            "permit" => {
                testimony.permits.insert(unit.clone(), now);
                0
            }
            "last" => {
                let (leaders, others) = testimony.leaders.entry(unit.step.clone()).or_default();
                let leads = unit.serial.is_multiple_of(3);
                if leads { leaders } else { others }.insert(unit.clone());
                i32::from(!leads)
            }
            "check" => i32::from(refuses),
            "ask" => self.operator.remove_when,
            _ => {
                testimony.diagnosed.insert(unit.clone());
                0
            }
        }))
    }

    pub fn check_releases(&mut self, changes: &Changes) {
        for event in &changes.events {
            let step = event
                .plan
                .clone()
                .zip(event.step.clone())
                .map(|(plan, step)| StepId { plan, step });
            let Some(step) = step else { continue };
            match event.kind {
                EventKind::CanaryPromoted => _ = self.ledger.testimony.promoted.insert(step),
                EventKind::InstanceHung => {
                    event.unit.iter().for_each(|unit| self.check_diagnosis(unit, changes));
                }
                EventKind::DrainStarted => {
                    let before =
                        changes.units.iter().find(|it| Some(&it.id) == event.unit.as_ref());
                    before.into_iter().for_each(|unit| self.check_departure(unit, changes));
                }
                _ => {}
            }
        }
        changes.steps.iter().for_each(|before| self.check_promotion(before, changes));
        self.check_canary_size(changes);
        self.check_findings(changes);
    }

    /// The step's record, if the batch has left it as it was.
    fn steady(&self, id: &StepId, changes: &Changes) -> Option<(&Installed, &Step)> {
        let step = self.store.step(id).filter(|_| changes.steps.iter().all(|it| it.id != *id))?;
        Some((step, &step.template()?.spec))
    }

    /// 15: a hang is stored with the output of the `diagnose` that its step has at that moment.
    fn check_diagnosis(&mut self, id: &UnitId, changes: &Changes) {
        let before = changes.steps.iter().filter(|it| it.id == id.step);
        let mut targets = before.chain(self.store.step(&id.step)).filter_map(Installed::target);
        if targets.all(|(_, target)| target.spec.diagnose.is_some())
            && !self.ledger.testimony.diagnosed.contains(id)
        {
            self.violate(15, format_args!("{id} is to be replaced with no evidence of its hang"));
        }
    }

    /// 13, 14 and 15, at the start of a drain that usher chose.
    fn check_departure(&mut self, before: &Unit, changes: &Changes) {
        let (id, testimony) = (&before.id, &self.ledger.testimony);
        let cause = self.store.unit(id).and_then(|unit| match &unit.life {
            Life::Draining(draining) => Some(draining.cause),
            _ => None,
        });
        let drain =
            changes.events.iter().find_map(|it| it.drain.as_ref().filter(|it| it.unit == *id));
        let cause = cause.or(drain.map(|drain| drain.cause));
        let Some((step, spec)) = self.steady(&id.step, changes) else { return };
        let Some(service) = spec.service().filter(|_| before.role == Role::Instance) else {
            return;
        };
        let counted = |unit: &Unit| {
            let up = self
                .store
                .nodes
                .get(unit.node.as_str())
                .is_some_and(|it| it.presence == usher_fleet::record::Presence::Up);
            let after = self.store.unit(&unit.id);
            up && unit.is_ready() && after.is_some_and(|it| it.is_ready() && it.discarded.is_none())
        };
        let chosen = matches!(
            cause,
            Some(Cause::Rollout | Cause::ScaleDown | Cause::NodeDrain | Cause::Addresses)
        ) && counted(before);
        let others =
            || self.store.units.values().filter(|it| it.id.step == id.step && it.id != *id);
        let (leaders, followers) = testimony.leaders.get(&id.step).cloned().unwrap_or_default();
        // With neither a pin nor a fixed port, nothing but `stop.last` orders the old instances.
        let is_due = |it: &&Unit| {
            let old =
                step.templates.get(&it.edition).is_some_and(|old| !old.spec.runs_the_same(spec));
            old && it.role == Role::Instance && it.is_serving() && counted(it) && it.slot.is_some()
        };
        let free = step
            .rolling()
            .is_some_and(|it| it.trial.as_ref().is_none_or(|it| it.stage == TrialStage::Rolling));
        let ordered = cause == Some(Cause::Rollout)
            && free
            && service.fixed_ports().next().is_none()
            && !spec.is_pinned();
        let follower = others()
            .filter(is_due)
            .find(|it| !it.id.serial.is_multiple_of(3) && !followers.contains(&it.id));
        let watched = step.trial().is_some_and(|(it, _)| it.stage == TrialStage::Watching)
            && step.canary().is_none();
        let new_serves = others().any(|it| {
            it.is_serving() && counted(it) && step.rolling().is_some_and(|r| r.has_made(it))
        });
        let stored = self.store.records.contains_key(&format!("hang/{id}"));
        let wrong = if cause == Some(Cause::Hung) && !stored {
            Some((15, "was drained with no evidence of its hang"))
        } else if cause == Some(Cause::Addresses)
            && self.ledger.disks.refused.get(id) == Some(&true)
            && self.spec(before).is_some_and(|it| it.reload().is_some_and(|it| it.check.is_some()))
        {
            Some((16, "gave way to files that its check had refused"))
        } else if !chosen
            || step.templates.get(&before.edition).is_some_and(|it| it.bad && !it.spec.is_pinned())
        {
            None
        } else if service.stop.permit.is_some()
            && testimony.permits.get(id).is_none_or(|at| self.time > *at + secs(60))
        {
            Some((14, "was drained with no permit"))
        } else if service.stop.last.is_some()
            && ordered
            && leaders.contains(id)
            && follower.is_some()
        {
            Some((14, "leads, and was drained before another"))
        } else {
            (watched && new_serves && cause == Some(Cause::Rollout))
                .then_some((13, "was drained while the new release was watched"))
        };
        self.ledger.testimony.leaders.remove(&id.step);
        if let Some((guarantee, text)) = wrong.filter(|_| !self.ledger.before_restore.contains(id))
        {
            self.violate(guarantee, format_args!("{id} {text}"));
        }
    }

    /// 13: a step with `promote: manual` ends only on an operator's word.
    fn check_promotion(&mut self, before: &Installed, changes: &Changes) {
        let Some((trial, canary, _)) = before.canary() else { return };
        let after = self.store.step(&before.id).filter(|it| !it.is_going());
        let done = |it: &Installed| it.current != before.current;
        let same_run =
            |it: &Installed| it.rolling().map(|it| it.since) == before.rolling().map(|it| it.since);
        let passed = after.is_some_and(|it| {
            done(it) || (same_run(it) && it.trial().is_some_and(|(now, _)| now.step > trial.step))
        });
        let removed = changes.events.iter().any(|it| it.kind == EventKind::ServiceRemoved);
        let scaled_away = before
            .template()
            .is_some_and(|it| it.spec.replicas == usher_model::spec::Replicas::Count(0));
        let promoted = trial.promoted || self.ledger.testimony.promoted.remove(&before.id);
        if passed && canary.promote == Promote::Manual && !promoted && !removed && !scaled_away {
            self.violate(13, format_args!("{} went past a canary step unpromoted", before.id));
        }
    }

    /// 13: a canary step starts the new release in no more slots than it says.
    fn check_canary_size(&mut self, changes: &Changes) {
        let started =
            changes.events.iter().filter(|event| event.kind == EventKind::InstanceStarted);
        let wide = started.filter_map(|event| self.store.unit(event.unit.as_ref()?)).find(|unit| {
            let Some((step, spec)) = self.steady(&unit.id.step, changes) else { return false };
            let (Some((trial, canary, _)), Some(rolling)) = (step.canary(), step.rolling()) else {
                return false;
            };
            let replicas = match spec.replicas {
                usher_model::spec::Replicas::Count(count) => count as usize,
                usher_model::spec::Replicas::All => self.nodes,
            };
            let placed = unit.slot.is_some_and(|slot| trial.slots.contains(&slot));
            let earlier = step.trial().into_iter().flat_map(|(_, it)| &it.canary[..trial.step]);
            let most = earlier.chain([canary]).map(|it| it.count(replicas)).max();
            rolling.has_made(unit) && (!placed || Some(trial.slots.len()) > most)
        });
        if let Some(id) = wide.map(|unit| unit.id.clone()) {
            self.violate(13, format_args!("{id} started beyond its canary step"));
        }
    }

    /// 13: the judge fails a release only for requests that failed on a machine that was up.
    fn check_findings(&mut self, changes: &Changes) {
        for (key, before) in &changes.actions {
            let Some(action) = self.store.actions.get(key) else { continue };
            let known = before.as_ref().map_or(0, |before| before.legs.len());
            let judged = action.legs.iter().skip(known).any(|leg| leg.finding == Finding::Bad)
                && action.message.starts_with("the new release failed");
            let step = action.id.step_id();
            if judged && !self.ledger.testimony.failures.keys().any(|unit| unit.step == step) {
                return self
                    .violate(13, format_args!("{key} was failed for a dead machine's errors"));
            }
            self.ledger.seen.extend(judged.then_some(("judged bad", 1)));
        }
    }

    /// 15: an instance with a `live` probe stops answering. Returns whether there is one.
    pub fn hang_an_instance(&mut self, until: Time) -> bool {
        let has_live = |unit: &&Unit| {
            let step = self.store.step(&unit.id.step);
            let template = step.and_then(|step| step.templates.get(&unit.edition));
            unit.is_serving() && template.and_then(|it| it.spec.service()?.live.as_ref()).is_some()
        };
        let Some(unit) = self.store.units.values().find(has_live) else { return false };
        let processes = self.hosts.iter_mut().flat_map(|host| &mut host.processes);
        for (_, process) in processes.filter(|(id, _)| id.unit == unit.id) {
            process.ready_at = process.ready_at.and(Some(until));
        }
        true
    }

    /// 13: the machine of a new instance dies without a word while its release is watched.
    pub fn lose_a_canary(&mut self) {
        let watched = |unit: &&Unit| {
            let step = self.store.step(&unit.id.step);
            let stage = step.and_then(Installed::trial).map(|(trial, _)| trial.stage);
            let new = step.and_then(Installed::rolling).is_some_and(|it| it.has_made(unit));
            new && unit.is_serving() && stage != Some(TrialStage::Rolling) && stage.is_some()
        };
        let node = self.store.units.values().find(watched).map(|unit| &unit.node);
        if let Some(host) = self.hosts.iter().position(|host| Some(&host.config.name) == node) {
            self.say(format_args!("FAULT the host of a canary loses its power"));
            self.power_off(host, false);
            self.restart_agent_soon(host);
        }
    }

    /// Whether the judge sees the requests of the service's own instances, and of no other.
    pub fn is_judged(&self, id: &StepId, step: &Step) -> bool {
        let counts = self.store.routers.values().any(|it| it.service == *id && it.abilities.counts);
        let serving =
            || self.store.units.values().filter(|it| it.id.step == *id && it.is_serving());
        step.service().is_some_and(|it| it.rollout.judge)
            && counts
            && serving().next().is_some()
            && serving().all(Unit::is_replica)
    }

    /// 13: with no fault about, a release that fails every request is withdrawn, and the old one stays whole.
    pub fn check_bad_release(&mut self, plan: &usher_model::spec::Plan) {
        let mut bad = plan.clone();
        let judged = bad.steps.iter_mut().find(|(name, step)| {
            self.is_judged(&StepId { plan: plan.name.clone(), step: (*name).clone() }, step)
        });
        let Some((name, step)) = judged else { return };
        let id = StepId { plan: plan.name.clone(), step: name.clone() };
        if let usher_model::spec::Kind::Service(service) = &mut std::sync::Arc::make_mut(step).kind
        {
            service.run = Command::Shell("serve errors".to_owned());
            // Only the judge is to fail it.
            (service.rollout.watch, service.rollout.hold) = (secs(30), secs(600));
            service.rollout.canary.iter_mut().for_each(|step| step.wait = secs(30));
        }
        let serving = |world: &Self| {
            let units = world.store.units.values().filter(|it| it.id.step == id && it.is_serving());
            let broken = |it: &&Unit| world.main_process(&it.id).is_none_or(|it| it.broken);
            (units.clone().count(), units.filter(broken).count())
        };
        let before = serving(self);
        bad.rollback_on_failure = false;
        let run = self.run_to_end(usher_fleet::Intent::Apply(bad), Duration::from_secs(900));
        if run.is_none_or(|run| run.failure.is_none()) {
            self.violate(13, format_args!("a release of {id} that fails every request succeeded"));
        } else if !self.run_until(secs(120), |world| serving(world) == before) {
            self.violate(
                13,
                format_args!("{id} has {:?} after a bad release, not {before:?}", serving(self)),
            );
        }
    }
}
