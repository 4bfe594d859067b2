//! How a plan's router stops, and when a router leaves the record.

use usher_model::ids::{RouterId, StepId};
use usher_model::level::Level;
use usher_model::spec::{Balancer, Router as RouterSpec};
use usher_model::time::Time;

use super::barrier::{blame, is_forced};
use super::handover::speaks_for_router;
use super::ready::{is_live_router, router_wait};
use super::{Decision, Move};
use crate::record::{Cause, EventKind, Installed, Life, Presence, Progress, Router, Unit};
use crate::state::{Counting, Tag};
use crate::{RouterStep, State, Wait};

fn spec<'a>(state: &'a State, unit: &'a Unit) -> Option<&'a RouterSpec> {
    state.spec_of(unit)?.router()
}

pub(super) fn decide(state: &State, id: &RouterId) -> Option<Decision> {
    let (router, contact) = state.routers.get(id).zip(state.routers.contact(id))?;
    let counts = router.abilities.counts && state.trials.is_open(&router.service);
    if contact.counting().is_some_and(|counting| (counting != Counting::Off) != counts) {
        return Some([Move::Count(id.clone(), counts)].into());
    }
    let Some((step, node)) = id.placement() else { return Some(Decision::default()) };
    let next_port = next_port(state, &step, router);
    if next_port != router.next_port.as_ref() {
        return Some([Move::ExpectPort(id.clone(), next_port.cloned())].into());
    }
    let template = state.steps.get(&step).and_then(Installed::template);
    // One that still speaks has outlived its agent, and its balancer may be carrying requests.
    if template.and_then(|it| it.spec.router()).is_some_and(|it| it.forget_with_node)
        && contact.silent
        && state.nodes.get(&node).is_some_and(|node| node.presence == Presence::Lost)
    {
        let what = "was forgotten, as its balancer is lost with its node";
        return Some([Move::DropRouter(id.clone(), EventKind::RouterForgotten, what)].into());
    } else if is_left_over(state, id, &router.service) {
        let what = "was forgotten, as its process no longer routes this service";
        return Some([Move::DropRouter(id.clone(), EventKind::RouterForgotten, what)].into());
    } else if state.units.beside(&step, &node).next().is_some() {
        return Some(Decision::default());
    }
    // Routers of one shared balancer stand in for each other.
    let others = state.roster.with(&step, Tag::Working).map(|unit| &state.units[&unit]);
    let shared = |unit: &&Unit| {
        is_live_router(state, unit) && spec(state, unit).is_some_and(|it| it.balancer.is_shared())
    };
    let mut successors =
        others.filter(shared).filter_map(|unit| state.routers.get(&unit.router_id()));
    let successor = successors.find(|it| {
        (&it.service, &it.port, &it.kind) == (&router.service, &router.port, &router.kind)
    });
    let moves = successor.into_iter().flat_map(|successor| {
        let drop = Move::DropRouter(id.clone(), EventKind::RouterUnregistered, "has a successor");
        // To its last moment it may have put back what the successor had taken out.
        [drop, Move::DisconnectRouter(successor.id.clone())]
    });
    Some(moves.into())
}

/// A run may replace a service before its `xds` router, whose clients must get the new instances.
fn next_port<'a>(state: &'a State, step: &StepId, router: &Router) -> Option<&'a String> {
    let latest = router.is_xds().then(|| state.plans.latest(&step.plan))??;
    let next = latest.plan.steps.get(&step.step)?.router()?;
    Some(&next.port).filter(|port| next.routes(&router.service) && **port != router.port)
}

/// Whether this is a placed router's record for a further service, which no process will take up: the
/// router has left the record, or runs with a list that lacks the service.
fn is_left_over(state: &State, id: &RouterId, service: &StepId) -> bool {
    let Some((step, node)) = id.placement().filter(|_| id.principal() != id.as_str()) else {
        return false;
    };
    let lists =
        |unit| spec(state, unit).is_some_and(|it| it.services().skip(1).any(|it| it == service));
    match state.units.beside(&step, &node).find(|unit| unit.life == Life::Started) {
        Some(unit) => is_live_router(state, unit) && !lists(unit),
        None => state.routers.get(&RouterId::placed(&step, &node)).is_none(),
    }
}

/// A router empties its balancer first, unless a successor takes that balancer over as it is.
pub(super) fn dismiss(state: &State, step: &Installed, unit: &Unit, cause: Cause) -> Move {
    let specs = spec(state, unit).zip(step.template().and_then(|it| it.spec.router()));
    let must_retire = specs.is_some_and(|(old, new)| {
        // A router of the first release leaves its successor no word of its balancer.
        let leaves_word = state.nodes.get(&unit.node).is_some_and(|node| node.level >= Level(1));
        let same = (old.balancer.is_same(&new.balancer)
            || (leaves_word && old.balancer.may_be_same(&new.balancer)))
            && (old.port == new.port || matches!(old.balancer, Balancer::Xds(_)))
            && old.services().any(|service| new.routes(service));
        let succeeded = match old.balancer.is_shared() {
            true => state.roster.any(&step.id, Tag::Keeper),
            false => state
                .units
                .beside(&step.id, &unit.node)
                .any(|it| state.roster.has(&it.id, Tag::Keeper)),
        };
        unit.life == Life::Started
            && state.routers.get(&unit.router_id()).is_some()
            && speaks_for_router(state, unit)
            && !matches!(cause, Cause::Signal | Cause::Unready)
            && !(same && succeeded)
    });
    if must_retire { Move::Retire(unit.id.clone(), cause) } else { Move::Stop(unit.id.clone()) }
}

/// Whether a shared balancer is to be emptied while a router that left it to the others is still
/// stopping. That one may put endpoints back, and its record needs a successor.
pub(super) fn awaits_predecessor(state: &State, step: &StepId) -> bool {
    !state.roster.any(step, Tag::Keeper)
        && state.units.own(step, 0).any(|unit| {
            matches!(unit.life, Life::Stopping(_))
                && state.nodes.is_present(&unit.node)
                && state.routers.get(&unit.router_id()).is_some()
        })
}

/// There is no way back from `Retire`. If the router is silent, whoever asked is told so, and the
/// router is stopped whenever it does confirm.
pub(super) fn retirement(
    state: &State,
    unit: &Unit,
    cause: Cause,
    deadline: Time,
) -> (Vec<Move>, Vec<Wait>) {
    let (id, stop) = (unit.router_id(), Move::Stop(unit.id.clone()));
    let gone = state.routers.get(&id).is_some_and(|it| it.is_built_in()) && !unit.has_process();
    let Some(contact) = state.routers.contact(&id).filter(|_| !gone) else {
        return (vec![stop], Vec::new());
    };
    let overdue = state.clock.has_passed(deadline);
    let what = if overdue && contact.link.is_some() && !contact.is_out() {
        "still had requests in flight at its deadline"
    } else if is_forced(state, unit) && (overdue || contact.is_out()) {
        "is silent, and --force passed over it"
    } else if unit.discarded.is_some() && !state.nodes.is_present(&unit.node) {
        return (Vec::new(), Vec::new());
    } else {
        let wait = router_wait(state, &id, unit, RouterStep::Retire);
        let why = (overdue && contact.is_out())
            .then(|| format!("its deadline passed while it waited for {wait}"));
        return (
            why.and_then(|why| blame(state, unit, cause, why)).into_iter().collect(),
            vec![wait],
        );
    };
    (vec![Move::DropRouter(id, EventKind::RouterForgotten, what), stop], Vec::new())
}

/// The wait for the router that will take over this one's shared balancer, if there is to be one.
pub(super) fn succession(state: &State, id: &RouterId) -> Option<Wait> {
    let (step, _) = id.placement()?;
    let installed = state.steps.get(&step).filter(|it| it.progress != Progress::Leaving)?;
    installed.target()?.1.spec.router().filter(|router| router.balancer.is_shared())?;
    Some(state.waits.of(&step).into_iter().next()?.of(&step))
}

/// These routers are on record with no process left that could empty their balancers.
pub(super) fn drop_idle<'a>(
    state: &State,
    ids: impl Iterator<Item = &'a RouterId>,
    force: bool,
) -> Result<(Vec<Move>, Vec<Wait>), String> {
    let (mut moves, mut waits) = (Vec::new(), Vec::new());
    for id in ids {
        if let Some(wait) = succession(state, id) {
            waits.push(wait);
        } else if force {
            let what = "is not running, and --force passed over it";
            moves.push(Move::DropRouter(id.clone(), EventKind::RouterForgotten, what));
        } else {
            return Err(format!(
                "router {id} is not running, and its balancer may still hold endpoints; empty it \
                 and run `usher router forget {id}`, or use --force"
            ));
        }
    }
    Ok((moves, waits))
}
