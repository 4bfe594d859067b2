//! Routers' streams: who is put on record, and what each confirms.

use std::net::SocketAddr;

use usher_model::agent::Refusal;
use usher_model::ids::{RouterId, StepId, StepName, UnitId};
use usher_model::route::{Confirmation, Hello, Update};
use usher_model::spec::{self, Balancer, Plan, Step};
use usher_model::text::head;

use crate::act::nodes::close;
use crate::act::record;
use crate::act::routers::{disconnect, drop_remnant, process_of, remnant_id, remove, tell};
use crate::planted::Bug;
use crate::record::{Event, EventKind, Installed, Life, Router, Unit};
use crate::state::Peer;
use crate::{Answer, Caller, Effect, Rejection, State, StreamId};

const FAULT_LIMIT: usize = 1024;

/// While a proxy is replaced, two units have its id.
fn sender_of<'a>(state: &'a State, hello: &Hello) -> Option<&'a Unit> {
    let named = hello.unit.as_ref().and_then(|unit| state.units.get(unit));
    named.filter(|unit| unit.may_run()).or_else(|| process_of(state, &hello.id))
}

fn refusal(state: &State, hello: &Hello) -> Option<Refusal> {
    if hello.cluster.as_ref().is_some_and(|cluster| *cluster != state.term.cluster) {
        return Some(Refusal::OtherCluster(state.term.cluster.clone()));
    }
    let Some((known, contact)) = state.routers.get(&hello.id).zip(state.routers.contact(&hello.id))
    else {
        // It was told to stop with no need to retire, so it must not fill its balancer now.
        return matches!(sender_of(state, hello)?.life, Life::Stopping(_))
            .then_some(Refusal::NameHeld);
    };
    let other = contact.link.as_ref().is_some_and(|link| link.process != hello.process);
    let moved = (&known.service, &known.port) != (&hello.service, &hello.port);
    if other && !contact.silent {
        Some(Refusal::NameTaken)
    } else if moved && hello.id.placement().is_none() {
        Some(Refusal::Invalid(format!(
            "router {id} is on record for another service or port ({}); choose another id, or \
             empty its balancer and run `usher router forget {id}`",
            known.service,
            id = hello.id
        )))
    } else {
        None
    }
}

pub(super) fn hello(state: &mut State, stream: StreamId, hello: Hello) {
    if let Some(refusal) = refusal(state, &hello) {
        state.outbox.send(Effect::ToRouter(stream, Update::Refused(refusal)));
        return close(state, stream);
    }
    let retire =
        sender_of(state, &hello).is_some_and(|unit| matches!(unit.life, Life::Retiring(_)));
    let Hello { id, process, service, port, kind, transient, unit, abilities, .. } = hello;
    let unit =
        unit.and_then(|unit| state.units.get(&unit)).filter(|it| it.router_id() == id).cloned();
    disconnect(state, &id);
    unit.as_ref().inspect(|unit| drop_remnant(state, unit));
    let (kind, unit) = (head(&kind, 64).to_owned(), unit.map(|unit| unit.id));
    let other = |it: &&Router| {
        (&it.service, &it.kind) != (&service, &kind) || (it.port != port && !it.is_xds())
    };
    if let Some(old) = state.routers.get(&id).filter(other).cloned() {
        supersede(state, old, unit.as_ref());
    }
    let known = state.routers.get(&id).map(|router| router.registered);
    let registered = known.unwrap_or(state.clock.wall());
    let old = state.routers.get(&id);
    let former_ports = old.map(|old| old.ports_kept(state.units.of_step(&service), &port));
    let former_ports = former_ports.unwrap_or_default();
    let next_port = old.and_then(|old| old.next_port.clone()).filter(|next| *next != port);
    let router = Router {
        id: id.clone(),
        service,
        port,
        kind,
        transient,
        registered,
        abilities,
        unit,
        next_port,
        former_ports,
    };
    if known.is_none() {
        let message = format!("router {id} routes {}", router.service);
        record(state, Event::new(EventKind::RouterRegistered, message).of_router(&router));
    }
    state.routers.register(router, Some((stream, process)), state.clock.now());
    state.outbox.open(stream, Peer::Router(id.clone()));
    if retire {
        tell(state, &id, Update::Retire);
    }
}

/// The id passes to a router of another service, port or kind, which cannot confirm for the old one.
/// A proxy that still runs stays on record until it ends, under an id of its own.
fn supersede(state: &mut State, old: Router, successor: Option<&UnitId>) {
    let id = old.id.clone();
    let unit = old
        .unit
        .as_ref()
        .filter(|unit| Some(*unit) != successor)
        .and_then(|it| state.units.get(it));
    let Some(remnant) = unit.filter(|unit| unit.may_run()).and_then(remnant_id) else {
        let what = "was changed before it had emptied its old balancer, which may still route";
        return remove(state, &id, EventKind::RouterForgotten, what, None);
    };
    let what = format!("has handed its port over, and finishes its requests as {remnant}");
    state.routers.register(Router { id: remnant, ..old }, None, state.clock.now());
    remove(state, &id, EventKind::RouterUnregistered, &what, None);
}

pub(super) fn confirmation(state: &mut State, stream: StreamId, confirmation: Confirmation) {
    let Some(Peer::Router(id)) = state.outbox.peer(stream).cloned() else { return };
    state.routers.hear(&id, state.clock.now());
    match confirmation {
        Confirmation::Heartbeat => tell(state, &id, Update::Alive),
        Confirmation::Applied { revision, .. } | Confirmation::Drained { revision, .. }
            if !state.routers.was_sent(&id, revision) => {}
        Confirmation::Applied { revision, blind, pending } => {
            state.routers.note_applied(&id, revision, blind, pending)
        }
        Confirmation::Drained { unit, incarnation, revision, cut } => {
            let endpoint = state.units.get(&unit).and_then(|unit| unit.endpoint.as_ref());
            let withdrawn = endpoint.and_then(|it| Some((it.incarnation, it.draining?.revision)));
            if withdrawn == Some((incarnation, revision)) {
                state.units.confirm(&unit, &id, stream);
                if let Some(why) = cut.filter(|_| !Bug::DeafToRouters.is_planted()) {
                    state
                        .units
                        .note_cut(&unit, format!("router {id}: {}", head(&why, FAULT_LIMIT)));
                }
            }
        }
        Confirmation::Counts { idle, counts } => super::trials::counts(state, &id, idle, counts),
        Confirmation::Fault(fault) => {
            state.routers.note_fault(&id, head(&fault, FAULT_LIMIT).to_owned(), state.clock.wall())
        }
        Confirmation::Doubt(doubt) => {
            state.routers.note_doubt(&id, head(&doubt, FAULT_LIMIT).to_owned())
        }
        Confirmation::Unregister => {
            tell(state, &id, Update::Unregistered);
            remove(state, &id, EventKind::RouterUnregistered, "has let go of everything", None);
        }
    }
}

pub(super) fn forget(
    state: &mut State,
    caller: &Caller,
    id: &RouterId,
) -> Result<Answer, Rejection> {
    if state.routers.get(id).is_none() {
        return Err(Rejection::NotFound(format!(
            "there is no router {id}; `usher router list` shows them"
        )));
    }
    remove(state, id, EventKind::RouterForgotten, "was forgotten", Some(&caller.actor));
    Ok(Answer::Done)
}

/// An xDS client reads its router's address only when it starts, and fails its calls without that router.
pub(super) fn check_addresses(state: &State, plan: &Plan) -> Result<(), Rejection> {
    fn xds(spec: &Step) -> Option<(&spec::Router, SocketAddr)> {
        let router = spec.router()?;
        if let Balancer::Xds(xds) = &router.balancer { Some((router, xds.listen)) } else { None }
    }
    let installed = |name: &StepName| {
        let step = state.steps.get(&StepId { plan: plan.name.clone(), step: name.clone() })?;
        xds(&step.templates.get(&step.current?)?.spec)
    };
    let planned = |name: &StepName| xds(plan.steps.get(name)?);
    let moved = state.steps.of_plan(&plan.name).find_map(|Installed { id, .. }| {
        let (router, old) = installed(&id.step)?;
        let Some((_, new)) = planned(&id.step) else {
            // One that takes its place under another name has no client yet either.
            let mut heirs = plan.steps.keys().filter(|name| {
                let new = planned(name).filter(|_| installed(name).is_none());
                new.is_some_and(|(new, _)| router.services().any(|service| new.routes(service)))
            });
            return Some((id, old, format!("the new router `{}`", heirs.next()?)));
        };
        let covers =
            new.port() == old.port() && (new.ip() == old.ip() || new.ip().is_unspecified());
        (!covers).then(|| (id, old, new.to_string()))
    });
    let moved = moved.filter(|_| !Bug::StrandedClients.is_planted());
    let Some((id, old, new)) = moved else { return Ok(()) };
    Err(Rejection::Precondition(format!(
        "the clients of {id} at {old} would not follow it to {new}; nothing was changed. \
         Keep this one while you add a router of another name and address, restart the clients with its \
         bootstrap file, and then drop this one"
    )))
}
