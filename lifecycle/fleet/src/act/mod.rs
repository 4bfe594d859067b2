//! Carries out moves: the owners' transitions, with the events and orders that go with them.
//!
//! Nothing here wakes a decision. A change to the state does that by itself.

pub(crate) mod actions;
pub(crate) mod drains;
mod halt;
pub(crate) mod leases;
pub(crate) mod nodes;
mod plans;
pub(crate) mod reloads;
pub(crate) mod routers;
pub(crate) mod runs;
pub(crate) mod trials;
pub(crate) mod units;

use usher_model::agent::{Exit, Order};
use usher_model::ids::{Epoch, StepId};
use usher_model::time::Now;

pub(crate) use self::halt::{abort, halt};
pub(crate) use self::routers::send_endpoints;
use crate::agenda::Subject;
use crate::decide::{Move, drain_of};
use crate::record::{Addresses, Event, EventKind, Failure, Go, Life, Presence, Reloading};
use crate::state::{Deadline, Topic};
use crate::work::trace_of;
use crate::{Effect, State};

pub(crate) fn carry_out(state: &mut State, next: Move) {
    let (now, ttl) = (state.clock.now(), state.term.settings.node_ttl);
    match next {
        Move::SetDeadline(deadline, at) => state.deadlines.set(&deadline, at),
        Move::EndRollCall => state.log.end_roll_call(),
        Move::ExpireLease(name) => leases::expire(state, &name),

        Move::SetSilent(name, silent) => state.nodes.set_silent(&name, silent, now, ttl),
        Move::LoseNode(name) => {
            let message = format!("node {name} is lost: it has been silent for {ttl:?}");
            nodes::depart(state, &name, Presence::Lost, Event::new(EventKind::NodeLost, message));
        }
        Move::DropNode(name) => state.nodes.forget(&name),
        Move::EndNodeDrain(name, failure) => nodes::end_drain(state, &name, failure),

        Move::SetRouterLiveness { id, silent, stalled } => {
            state.routers.set_liveness(&id, silent, stalled)
        }
        Move::DropRouter(id, kind, what) => routers::remove(state, &id, kind, what, None),
        Move::DisconnectRouter(id) => routers::disconnect(state, &id),
        Move::ExpectPort(id, port) => routers::expect_port(state, &id, port),
        Move::Count(id, on) => routers::count(state, &id, on),

        Move::SetSlots(step, slots) => state.roster.set_slots(&step, slots),
        Move::KeepBoundSlots(step) => state.roster.keep_bound_slots(&step),
        Move::BindSlot(step, slot, node) => state.roster.set_slot(&step, slot, node.map(Some)),
        Move::SetPins { step, pins, former } => state.steps.set_pins(&step, pins, former),
        Move::SetVerdict(step, verdict) => set_verdict(state, &step, verdict),
        Move::DropEdition(step, edition) => state.steps.drop_edition(&step, edition),
        Move::Hold(step, held) => state.steps.hold(&step, held),
        Move::DropCopy(step, node) => state.steps.set_copy(&step, &node, None),
        Move::BeginLeaving(step) => state.steps.begin_leaving(&step),
        Move::Stay(step) => state.steps.stay(&step),
        Move::Follow { step, service, addresses } => {
            let (all, since) = (addresses.into(), state.log.new_serial());
            state.steps.set_followed(&step, service, Some(Addresses { all, since }));
        }
        Move::Unfollow(step, service) => state.steps.set_followed(&step, service, None),

        Move::SetCanaries(step, slots) => state.steps.edit_trial(&step, |it| it.slots = slots),
        Move::EnterStage(step, stage) => trials::enter(state, &step, stage),
        Move::NextLeg { step, full } => trials::next_leg(state, &step, full),
        Move::Ping(step, node) => {
            state.trials.note_ping(&step);
            nodes::instruct(state, &node, Order::Ping);
        }
        Move::NoteSilence(step) => state.trials.note_silence(&step),
        Move::NoteFailing(step) => state.trials.note_failing(&step),
        Move::Acquit(step) => state.trials.acquit(&step),
        Move::Condemn(action, why) => trials::condemn(state, &action, why),
        Move::Ask(ask) => units::ask(state, ask),
        Move::DropConsent(step) => drop_consent(state, &step),
        Move::NoteHang { unit, why, diagnosis } => units::note_hang(state, &unit, why, diagnosis),

        Move::Create { step, node, role, edition, slot } => {
            _ = units::create(state, step, node, role, edition, slot)
        }
        Move::Spawn(task) => units::spawn(state, task),
        Move::Rate(id, standing) => state.roster.rate(&id, standing),
        Move::Seat(id, slot) => state.units.seat(&id, slot),
        Move::Reassign(id, edition) => units::reassign(state, &id, edition),
        Move::BeginReload(id, aside) => state.units.set_reload(&id, Some(Reloading::Due { aside })),
        Move::OrderReload(id, edition, asked) => reloads::order(state, &id, edition, asked),
        Move::EndReload(id) => reloads::end(state, &id),
        Move::Start(id) => units::start(state, &id),
        Move::List(id, endpoint) => state.units.list(&id, endpoint, state.log.next_revision()),
        Move::NoteServed(id) => state.units.note_served(&id),
        Move::SetDisplaced(id, displaced) => state.units.set_displaced(&id, displaced),
        Move::GiveUpReturn(id) => units::give_up_return(state, &id),
        Move::Discard(id, cause) => state.units.discard(&id, cause),
        Move::Stop(id) => units::stop(state, &id, Go::undrained(trace_of(state, &id.step))),
        Move::StopStray(node, unit) => nodes::stop_stray(state, &node, unit),
        Move::RetireStray(id) => routers::retire_stray(state, &id),
        Move::TimeOut(id) => units::fail_task(state, &id, Exit::TimedOut),
        Move::End(id) => units::end(state, &id),
        Move::Forget(id) => units::forget(state, &id),

        Move::AwaitRelief(id, others) => state.units.await_relief(&id, others),
        Move::Drain(id, cause) => drains::begin(state, &id, cause),
        Move::Retire(id, cause) => routers::retire(state, &id, cause),
        Move::TimeRouters(id, times) => state.units.time(&id, times),
        Move::Settle(id, until) => state.units.settle(&id, until),
        Move::Go(id, outcome, reason) => drains::go(state, &id, outcome, reason),
        Move::CancelDrain(id, reason) => drains::cancel(state, &id, reason),

        Move::Activate { action, announce } => actions::activate(state, &action, announce),
        Move::Admit(action, spec) => actions::admit(state, &action, &spec),
        Move::Wait(action, waits) => state.runs.wait(&action, waits, state.clock.wall()),
        Move::Aim(action, targets) => state.runs.aim(&action, targets),
        Move::SetHome(plan, selector, node) => state.plans.set_home(&plan, selector, node),
        Move::Finish(action, end, message) => actions::finish(state, &action, end, message),
        Move::Fail(action, why) => actions::fail(state, &action, why),
        Move::GiveUp(plan) => trials::give_up(state, &plan),
        Move::OpenLevel(plan) => state.runs.open_level(&plan),
        Move::Enter(run, phase) => runs::advance(state, &run, phase),
        Move::EndRun(run) => runs::conclude(state, &run),
    }
}

/// An event about a plan is put down to the run under way, if any.
pub(crate) fn record(state: &mut State, mut event: Event) {
    event.time = state.clock.wall();
    if let Some(plan) = &event.plan {
        state.outbox.plan_changed(plan);
        if let Some(run) = state.runs.under_way(plan) {
            (event.run, event.trace) =
                (event.run.or(Some(run.id.number)), event.trace.or(run.trace));
        }
    }
    if state.term.full.is_none() {
        let event = state.log.append(event);
        state.outbox.send(Effect::Event(Box::new(event)));
    }
}

fn drop_consent(state: &mut State, step: &StepId) {
    state.questions.clear(step, Topic::Last);
    state.questions.clear(step, Topic::Permit);
}

fn set_verdict(state: &mut State, id: &StepId, verdict: Option<(usher_model::ids::Edition, bool)>) {
    let Some(step) = state.steps.get(id) else { return };
    let (was_removed, limit) = (step.is_removed(), step.template().map(|it| it.spec.deadline));
    state.steps.set_verdict(id, verdict);
    let (kind, what) = match verdict.map(|(_, remove)| remove).filter(|it| *it != was_removed) {
        Some(true) => (EventKind::ServiceRemoved, "is removed, as its remove_when holds"),
        Some(false) => {
            let at = limit.map(|limit| state.clock.now() + limit);
            state.deadlines.set(&Deadline::Restore(id.clone()), at);
            (EventKind::ServiceRestored, "comes back, as its remove_when no longer holds")
        }
        None => return,
    };
    record(state, Event::new(kind, format!("{id} {what}")).of_step(id));
}

/// A subject is decided again only when something about it has changed, which watchers may want to see.
pub(crate) fn tell_watchers(state: &mut State, subject: &Subject, moved: bool) {
    let State { outbox, units, routers, .. } = state;
    match subject {
        Subject::NodeLiveness(node) if moved => outbox.node_changed(node),
        Subject::Node(node) | Subject::Cordon(node) => outbox.node_changed(node),
        Subject::Unit(id) | Subject::Eviction(id) | Subject::Barrier(id) => {
            outbox.plan_changed(&id.step.plan);
            let Some(unit) = units.get(id) else { return };
            outbox.node_changed(&unit.node);
            unit.returns_to().inspect(|node| outbox.node_changed(node));
        }
        Subject::Router(id) => {
            _ = routers.get(id).inspect(|it| outbox.plan_changed(&it.service.plan))
        }
        Subject::Layout(step) | Subject::Watch(step) | Subject::Upkeep(step) => {
            outbox.plan_changed(&step.plan)
        }
        Subject::Vacancies(step) | Subject::Rollout(step) => outbox.plan_changed(&step.plan),
        Subject::Needs(step) => outbox.plan_changed(&step.plan),
        Subject::Spread(_) => {}
        Subject::Trial(step) | Subject::Canaries(step) if moved => outbox.plan_changed(&step.plan),
        Subject::Trial(_) | Subject::Canaries(_) | Subject::Follow(_) => {}
        Subject::Action(action) => outbox.plan_changed(&action.run.plan),
        Subject::Run(plan) => outbox.plan_changed(plan),
        Subject::Deadline(Deadline::Restore(step)) => outbox.plan_changed(&step.plan),
        Subject::NodeLiveness(_) | Subject::RouterLiveness(_) => {}
        Subject::Lease(_) | Subject::Deadline(_) => {}
    }
}

/// Starts afresh all that the last leader had only in memory: leases, deadlines and schedules.
pub(crate) fn take_over(state: &mut State, epoch: Epoch, now: Now) {
    (state.term.epoch, state.term.began) = (epoch, now.wall);
    state.clock.set(now);
    let (now, ttl) = (state.clock.now(), state.term.settings.node_ttl);
    // Cloning the state costs nothing, and lets its records be walked while it changes.
    let stored = state.clone();
    state.term.restored = state.log.needs_roll_call().then_some(now);
    let heard_all = state.term.restored.map(|now| now + state.term.settings.singleton_ttl);
    state.deadlines.set(&Deadline::RollCall, heard_all);
    state.nodes.recall(now);
    for node in stored.nodes.all() {
        if node.is_present() {
            state.nodes.expect(&node.name, None, now, ttl);
        }
        if node.is_draining() {
            state.nodes.set_cordon(&node.name, node.cordon.clone(), now);
        }
    }
    for unit in stored.units.all().filter(|it| it.is_stray() && it.life != Life::Ended) {
        let status =
            unit.status.as_deref().cloned().filter(|_| stored.nodes.is_present(&unit.node));
        status.into_iter().for_each(|status| state.nodes.note_stray(&unit.node, status));
    }
    stored.routers.all().for_each(|router| state.routers.register(router.clone(), None, now));
    for unit in
        stored.units.all().filter(|it| matches!(it.life, Life::Draining(_) | Life::Retiring(_)))
    {
        state.units.resume_barrier(&unit.id, now + drain_of(&stored, unit).deadline);
    }
    stored.leases.all().for_each(|lease| leases::resume(state, lease.clone()));
    let under_way = || stored.runs.all().filter(|run| run.ended.is_none());
    under_way().for_each(|run| runs::resume(state, run));
    if state.log.take_restored() {
        // Whatever these runs did after the backup is not on record, and must not be done twice.
        for run in under_way() {
            let message = "the store was restored from a backup taken during this run".to_owned();
            abort(state, &run.id, Failure { cancelled: false, action: None, message }, None);
        }
        stored.units.all().for_each(|unit| units::abandon_task(state, &unit.id));
    }
}

/// The leader was paused, so its peers had no chance to be heard.
pub(crate) fn excuse_silence(state: &mut State) {
    state.nodes.recall(state.clock.now());
    state.routers.recall(state.clock.now());
}
