//! `follows`: which addresses a step's instances should have, and which instances have others.
//!
//! An address joins the list when it serves, and leaves it only when it is not expected back. So an
//! instance that is unready for a while, or a pinned one that is restarted, disturbs no follower.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use usher_model::ids::StepId;
use usher_model::spec::{OnChange, Port, Step};
use usher_model::text::list;

use super::slots::is_scaled_to_zero;
use super::{Decision, Move, pins};
use crate::planted::Bug;
use crate::record::{Installed, Unit};
use crate::state::Tag;
use crate::work::socket;
use crate::{State, Wait};

pub(super) fn decide(state: &State, step: &Installed) -> Decision {
    let follows = step.templates.values().flat_map(|template| template.spec.follows.keys());
    let follows: BTreeSet<&StepId> = follows.collect();
    let dropped = step.followed.keys().filter(|service| !follows.contains(service));
    let dropped = dropped.map(|service| Move::Unfollow(step.id.clone(), service.clone()));
    let changed = follows.iter().filter_map(|service| change(state, step, service));
    dropped.chain(changed).into()
}

fn change(state: &State, step: &Installed, service: &StepId) -> Option<Move> {
    let addresses = match step.followed.get(service) {
        // Nothing says what was given to instances that ran before it followed, so they are all behind.
        None => {
            state.units.of_step(service).filter(|it| it.is_serving()).filter_map(socket).collect()
        }
        // While none serves, the last addresses are as good as any.
        Some(_) if state.units.none_serves(service) && !is_off(state, service) => return None,
        Some(known) => {
            // A singleton's former holder comes back as a standby.
            let template = state.steps.get(service).and_then(Installed::template);
            let may_return = !template.is_some_and(|it| it.spec.is_singleton());
            let is_kept = |address: &SocketAddr| may_return && known.all.contains(address);
            // Whether one serves is asked last, so that the crash of one that is kept wakes nobody.
            let listed = state.units.addressed(service).filter(|(serial, (address, node))| {
                (is_kept(address) && state.nodes.is_present(node))
                    || state.units.serves(service, **serial)
            });
            let listed = listed.map(|(_, (address, _))| *address);
            let addresses: BTreeSet<_> = listed
                .chain(pinned_addresses(state, service).into_iter().filter(is_kept))
                .collect();
            if addresses == *known.all {
                return None;
            }
            addresses
        }
    };
    Some(Move::Follow { step: step.id.clone(), service: service.clone(), addresses })
}

/// Whether it is meant to have no instance.
fn is_off(state: &State, service: &StepId) -> bool {
    state.steps.get(service).is_some_and(|step| {
        step.is_removed() || step.template().is_some_and(|it| is_scaled_to_zero(&it.spec))
    })
}

/// Those at which the members of a pinned service with a fixed port will be found again.
fn pinned_addresses(state: &State, service: &StepId) -> BTreeSet<SocketAddr> {
    let found = || {
        let step = state.steps.get(service).filter(|step| !step.is_removed())?;
        let spec = &step.template().filter(|it| it.spec.is_pinned())?.spec;
        let ports = &spec.service()?.ports;
        let only = ports.values().next().filter(|_| ports.len() == 1);
        let &Port::Fixed(port) = ports.get("").or(only)? else { return None };
        let nodes = pins::slots(&step.pins, spec).into_values().flatten();
        let address = |name| Some(SocketAddr::new(state.nodes.get(&name)?.address, port));
        Some(nodes.filter_map(address).collect())
    };
    found().unwrap_or_default()
}

/// The followed services that have changed since this replica was briefed, with how it follows each.
fn missed<'a>(step: &'a Installed, unit: &'a Unit) -> impl Iterator<Item = (&'a StepId, OnChange)> {
    let template = step.templates.get(&unit.edition).filter(|_| unit.may_run());
    let follows = template.into_iter().flat_map(|template| &template.spec.follows);
    let is_news =
        |service: &StepId| step.followed.get(service).is_some_and(|it| it.since > unit.briefed());
    follows.filter(move |(service, _)| is_news(service)).map(|(service, how)| (service, *how))
}

/// What it takes to give it the present addresses. `None` if it has them.
pub(super) fn remedy(step: &Installed, unit: &Unit) -> Option<OnChange> {
    missed(step, unit).map(|(_, how)| how).max()
}

/// The waits for the steps whose instances may still connect to this draining one.
pub(super) fn holders(state: &State, unit: &Unit) -> Vec<Wait> {
    let service = &unit.id.step;
    let holds = |follower: &&Installed| {
        let Some((known, address)) = follower.followed.get(service).zip(socket(unit)) else {
            return false;
        };
        let behind =
            state.roster.within(&follower.id, Tag::Stale, 0..=known.since.saturating_sub(1));
        let mut behind = behind.map(|id| &state.units[&id]);
        !known.all.contains(&address)
            && !Bug::ForgottenFollower.is_planted()
            && behind.any(|it| missed(follower, it).any(|(other, _)| other == service))
    };
    state.steps.followers(service).filter(holds).map(|it| Wait::Follower(it.id.clone())).collect()
}

/// How a follower may lose requests to a draining instance, which no router sees.
#[derive(Debug, Default)]
pub(super) struct Exposure {
    /// One may still have requests there: from before a reload, or because its node is lost.
    pub doubt: Option<String>,
    /// One keeps the address, as that is expected back or is the last.
    pub keeps: Option<String>,
}

pub(super) fn exposure(state: &State, unit: &Unit) -> Exposure {
    let (service, mut exposure) = (&unit.id.step, Exposure::default());
    // Only those that were briefed since it was made know its address, unless an earlier one had that too.
    let is_fixed = |spec: &Step| spec.service().is_some_and(|it| it.fixed_ports().next().is_some());
    let told = if state.spec_of(unit).is_none_or(is_fixed) { 0 } else { unit.id.serial };
    let running = state.steps.followers(service).filter(|it| state.roster.any(&it.id, Tag::Member));
    for follower in running.filter(|_| !Bug::SureOfFollowers.is_planted()) {
        let (id, known) = (&follower.id, follower.followed.get(service));
        let mut follows = follower.templates.values().filter_map(|it| it.spec.follows.get(service));
        if known.zip(socket(unit)).is_some_and(|(known, address)| known.all.contains(&address)) {
            exposure.keeps =
                Some(format!("{id} keeps its address, and reaches it through no router"));
        } else if follows.any(|how| *how == OnChange::Reload) {
            exposure.doubt = Some(format!("{id} may have requests to it from before its reload"));
        } else if let Some(lost) = state.roster.within(id, Tag::Unreachable, told..=u64::MAX).next()
        {
            exposure.doubt =
                Some(format!("{lost} is on a lost node, and may still have its address"));
        }
    }
    exposure
}

/// What to say of a step whose instances are behind.
pub(crate) fn lag(state: &State, step: &Installed) -> Option<String> {
    let stale: Vec<_> = state.roster.with(&step.id, Tag::Stale).collect();
    let services: Vec<_> = missed(step, &state.units[stale.first()?]).map(|(it, _)| it).collect();
    Some(format!("the addresses of {} are out of date in {}", list(&services), list(&stale)))
}
