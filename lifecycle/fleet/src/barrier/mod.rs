//! The drain barrier: the one way from being an endpoint to being signalled.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::agent::{Order, State};
use usher_model::ids::{RouterId, StepId, UnitId};
use usher_model::route::{Endpoint, Withdrawal};
use usher_model::spec::Drain;
use usher_model::text::list;
use usher_model::time::Time;
use usher_model::trace::Trace;

use crate::record::{Cause, Cordon, DrainOutcome, Draining, Go, Life, Role, RouterTimes, Unit};
use crate::routers::has_drained;
use crate::tables::unit_ids;
use crate::timers::Timer;
use crate::{Fleet, RouterStep, Wait};

mod report;
mod together;

const UNROUTED: &str = "no router has it, so usher could not wait for its clients";

pub(crate) struct Barrier {
    pub(crate) deadline: Time,
    /// When `drain.settle` will have passed.
    settled: Option<Time>,
    times: BTreeMap<RouterId, RouterTimes>,
}

impl Barrier {
    pub(crate) fn until(deadline: Time) -> Self {
        Self { deadline, settled: None, times: BTreeMap::new() }
    }
}

/// An agent will stop this instance by the deadline, whatever happens.
#[derive(Clone, Copy)]
pub(crate) struct Eviction {
    /// Its drain waits for a replacement no longer than this.
    pub(crate) latest: Time,
    deadline: Time,
    /// How many others should serve before a `usher exec` drains.
    relief: usize,
    trace: Option<Trace>,
}

/// Where the routers stand on one drain.
#[derive(Default)]
struct Tally {
    /// They may still send it new requests, or have fallen silent.
    unconfirmed: Vec<Wait>,
    /// They have withdrawn it, and still have requests in flight.
    busy: Vec<Wait>,
    /// They have withdrawn it, and cannot see requests in flight.
    blind: Vec<RouterId>,
    /// They are silent, and `--force` passes them over.
    overridden: Vec<RouterId>,
}

enum Verdict {
    Wait(Vec<Wait>),
    Go(DrainOutcome, String),
    /// A router has not confirmed in time.
    GiveUp(String),
}

impl Fleet {
    /// A retiring router gets the time that its service's instances do.
    pub(crate) fn drain_of(&self, unit: &Unit) -> Drain {
        if let Role::Guest(drain) = unit.role {
            return drain;
        }
        let step = match self.spec_of(unit).and_then(|spec| spec.router()) {
            Some(router) => &router.service,
            None => &unit.id.step,
        };
        let template = self.db.steps.get(step).and_then(|installed| installed.template());
        template.and_then(|template| template.spec.service()).map(|s| s.drain).unwrap_or_default()
    }

    pub(crate) fn pre_stop(
        &mut self,
        id: &UnitId,
        within: Duration,
        min_available: u32,
        trace: Option<Trace>,
    ) {
        // The go should reach the agent before it gives up on it.
        let deadline = self.now.time + (within - (within / 10).min(Duration::from_millis(100)));
        let eviction = Eviction { latest: self.now.time + within / 2, deadline, relief: 0, trace };
        let unit = &self.db.units[id];
        match (&unit.life, &unit.role) {
            (Life::Stopping(_) | Life::Ended, _) => {}
            (Life::Draining(_), _) => {
                self.db.units.edit(id, |unit| {
                    if let Life::Draining(draining) = &mut unit.life {
                        draining.cause = Cause::Signal;
                    }
                });
                if let Some(barrier) = self.barriers.get_mut(id) {
                    barrier.deadline = barrier.deadline.min(deadline);
                }
            }
            (_, Role::Instance) if self.db.steps.contains_key(&id.step) => {
                let latest = self.evictions.entry(id.clone()).or_insert(eviction).latest;
                self.timers.set(Timer::Unit(id.clone()), latest);
            }
            (_, Role::Guest(_)) => {
                // The last tenth is left for the drain itself.
                let latest = self.now.time + (within - within / 10);
                let relief = self.relief_for(unit, min_available);
                let eviction = Eviction { latest, relief, ..eviction };
                self.evictions.entry(id.clone()).or_insert(eviction);
            }
            (_, Role::Instance) => {
                self.evictions.insert(id.clone(), eviction);
                self.begin_drain(id, Cause::Signal);
            }
            _ => self.stop(id, Go { forced: false, trace }),
        }
        self.mark_unit(id);
    }

    pub(crate) fn begin_drain(&mut self, id: &UnitId, cause: Cause) {
        let eviction = self.evictions.remove(id);
        let unit = &self.db.units[id];
        if unit.endpoint.is_none() && eviction.is_none() {
            return self.stop(id, Go { forced: false, trace: self.trace_of(&id.step) });
        }
        let (node, revision) = (unit.node.clone(), self.next_revision());
        let cause = if eviction.is_some() { Cause::Signal } else { cause };
        let own = !matches!(cause, Cause::Signal | Cause::NodeDrain);
        let action = self.active_action(&id.step).filter(|_| own);
        let parent = match cause {
            Cause::Signal => None,
            Cause::NodeDrain => self.cordon_of(unit).and_then(|cordon| cordon.trace),
            _ => self.trace_of(&id.step),
        };
        let child = parent.map(|parent| parent.child(&format!("drain {id} {revision}")));
        let trace = child.or(eviction.and_then(|eviction| eviction.trace));
        let deadline =
            eviction.map_or(self.now.time + self.drain_of(unit).deadline, |e| e.deadline);
        let draining = Some(Withdrawal { revision, trace });
        let endpoint = unit.endpoint.clone().map(|endpoint| Endpoint { draining, ..endpoint });

        let parent_span = parent.map(|parent| parent.span_id);
        let draining = Draining {
            cause,
            action,
            started: self.now.wall,
            doubt: None,
            cut: None,
            trace,
            parent_span,
        };
        self.db.units.edit(id, |unit| unit.life = Life::Draining(draining));
        self.barriers.insert(id.clone(), Barrier::until(deadline));
        self.index.retained.remove(id);
        self.list(id, endpoint);
        self.instruct(&node, Order::Drain { unit: id.clone() });
        self.report_start(id, cause, trace);
        self.mark_unit(id);
    }

    /// Makes the drain under way `forced`. Stored, as nobody may say it again to the next leader.
    pub(crate) fn note_cut(&mut self, id: &UnitId, why: String) {
        self.db.units.edit(id, |unit| {
            if let Life::Draining(draining) = &mut unit.life {
                draining.cut.get_or_insert(why);
            }
        });
    }

    fn cordon_of(&self, unit: &Unit) -> Option<&Cordon> {
        self.db.nodes.get(&unit.node).filter(|node| node.is_draining())?.cordon.as_ref()
    }

    /// Whether whoever wants this unit stopped said `--force`.
    pub(crate) fn is_forced(&self, unit: &Unit) -> bool {
        let run = self.active_action(&unit.id.step).and_then(|a| self.db.runs.get(&a.run));
        run.is_some_and(|run| run.force) || self.cordon_of(unit).is_some_and(|cordon| cordon.force)
    }

    /// `floor` is the fewest instances that the service's budget lets be available.
    pub(crate) fn tend_barriers(&mut self, step: &StepId, floor: usize) -> Vec<Wait> {
        let mut waits = self.evict_guests(step);
        for id in self.barriers.range(unit_ids(step)).map(|(id, _)| id.clone()).collect::<Vec<_>>()
        {
            match self.db.units[&id].life.clone() {
                Life::Draining(draining) => waits.extend(self.tend_drain(&id, &draining, floor)),
                Life::Retiring(cause) => waits.extend(self.tend_retirement(&id, cause)),
                _ => {}
            }
        }
        waits
    }

    fn tend_drain(&mut self, id: &UnitId, draining: &Draining, floor: usize) -> Vec<Wait> {
        let unit = &self.db.units[id];
        if unit.state() == Some(&State::Stopping) && self.db.is_present(&unit.node) {
            // Its agent has stopped waiting, and will say why.
            return vec![self.end_of(unit)];
        }
        let budgeted = draining.cause.is_budgeted() && self.would_count(unit);
        let floor = if budgeted { floor } else { 0 };
        if floor > 0 && self.serving(&id.step).count() < floor {
            self.cancel_drain(id, "too few other instances are left".to_owned());
            return Vec::new();
        }
        self.note_times(id, draining);
        match self.judge(id, draining, floor) {
            Verdict::Wait(waits) => {
                // A confirmation or a router's silence also brings it back here.
                let times = self.barriers.get(id).map(|b| [Some(b.deadline), b.settled]);
                let next = times.into_iter().flatten().flatten().filter(|at| *at > self.now.time);
                if let Some(at) = next.min() {
                    self.timers.set(Timer::Unit(id.clone()), at);
                }
                return waits;
            }
            Verdict::Go(outcome, reason) => {
                self.report_end(id, draining, outcome, reason, self.now.wall);
                self.stop(
                    id,
                    Go { forced: outcome == DrainOutcome::Forced, trace: draining.trace },
                );
            }
            Verdict::GiveUp(reason) => {
                self.cancel_drain(id, reason.clone());
                self.blame(
                    id,
                    draining.cause,
                    format!("the drain of {id} was cancelled: {reason}"),
                );
            }
        }
        Vec::new()
    }

    fn tally(&self, unit: &Unit, floor: usize) -> Tally {
        let force = self.is_forced(unit);
        let mut tally = Tally::default();
        for (router, contact) in self.routers_for(unit) {
            let applied = contact.has_applied(router, unit);
            if has_drained(contact, unit) {
                continue;
            } else if applied && contact.sound().is_some_and(|link| link.blind) {
                tally.blind.push(router.id.clone());
            } else if force && contact.is_out() {
                tally.overridden.push(router.id.clone());
            } else {
                let step = if applied { RouterStep::Drain } else { RouterStep::Withdraw };
                let wait = self.router_wait(&router.id, &unit.id, step);
                let busy = applied && !contact.silent;
                if busy { tally.busy.push(wait) } else { tally.unconfirmed.push(wait) }
            }
        }
        // The budget again, and this time a replacement counts only if every router has added it.
        if floor > 0 && tally.unconfirmed.is_empty() {
            let lagging: Vec<Wait> = self
                .serving(&unit.id.step)
                .filter_map(|other| self.addition_for_budget(other, force))
                .collect();
            if self.serving(&unit.id.step).count() - lagging.len() < floor {
                tally.unconfirmed = lagging;
            }
        }
        tally
    }

    fn judge(&mut self, id: &UnitId, draining: &Draining, floor: usize) -> Verdict {
        let unit = &self.db.units[id];
        let (now, settle) = (self.now.time, self.drain_of(unit).settle);
        let outside = draining.cause == Cause::Signal;
        let insisted = outside || self.is_forced(unit);
        let Tally { unconfirmed, busy, blind, overridden } = self.tally(unit, floor);
        let has_port = unit.endpoint.as_ref().is_some_and(|endpoint| !endpoint.ports.is_empty());
        let Some(barrier) = self.barriers.get_mut(id) else { return Verdict::Wait(Vec::new()) };
        let unrouted = has_port && barrier.times.is_empty();
        let overdue = now >= barrier.deadline;
        let forced = |reason| Verdict::Go(DrainOutcome::Forced, reason);

        if !unconfirmed.is_empty() || !busy.is_empty() {
            barrier.settled = None;
            let gives_up = !unconfirmed.is_empty() && !insisted;
            let waits = [unconfirmed, busy].concat();
            if !overdue {
                return Verdict::Wait(waits);
            }
            let reason = format!("its deadline passed while it waited for {}", list(&waits));
            return if gives_up { Verdict::GiveUp(reason) } else { forced(reason) };
        }
        let doubt = match blind.as_slice() {
            [] => draining.doubt.clone(),
            blind => Some(format!("router {} cannot see requests in flight", list(blind))),
        };
        if let Some(doubt) = &doubt
            && now < *barrier.settled.get_or_insert(now + settle)
        {
            return match outside && overdue {
                true => forced(format!("{doubt}, and its deadline came before drain.settle")),
                false => Verdict::Wait(vec![Wait::Settle(id.clone())]),
            };
        }
        match doubt {
            _ if !overridden.is_empty() => {
                forced(format!("--force passed over router {}, which is silent", list(&overridden)))
            }
            _ if let Some(cut) = &draining.cut => forced(cut.clone()),
            Some(doubt) => Verdict::Go(DrainOutcome::Assumed, doubt),
            None if unrouted => Verdict::Go(DrainOutcome::Unrouted, UNROUTED.to_owned()),
            None => Verdict::Go(DrainOutcome::Clean, String::new()),
        }
    }

    /// Puts a draining instance back into service.
    pub(crate) fn cancel_drain(&mut self, id: &UnitId, reason: String) {
        let unit = &self.db.units[id];
        let (Life::Draining(draining), node) = (unit.life.clone(), unit.node.clone()) else {
            return;
        };
        self.report_end(id, &draining, DrainOutcome::Cancelled, reason, self.now.wall);
        self.db.units.edit(id, |unit| unit.life = Life::Started);
        self.clear_deadlines(id);
        self.instruct(&node, Order::Cancel { unit: id.clone() });
        if !self.db.units[id].is_ready() {
            // With no process it waits for a go like any other, and in its turn.
            self.reconnect_if_idle(id);
        }
        self.mark_unit(id);
        self.publish(id);
    }

    /// Whether an instance that is reported idle has a go in flight is known only from an inventory.
    fn reconnect_if_idle(&mut self, id: &UnitId) {
        let unit = &self.db.units[id];
        if matches!(unit.state(), None | Some(State::Preparing | State::Prepared))
            && let Some(stream) = self.agent_stream(&unit.node)
        {
            self.close(stream);
        }
    }

    /// Fails the node drain or the run that wanted this unit stopped.
    pub(crate) fn blame(&mut self, id: &UnitId, cause: Cause, why: String) {
        if cause == Cause::NodeDrain {
            self.fail_node_drain(&self.db.units[id].node.clone(), why);
        } else if let Some(action) = self.active_action(&id.step).filter(|a| a.phase.halts()) {
            self.fail_action(&action, why);
        }
    }
}
