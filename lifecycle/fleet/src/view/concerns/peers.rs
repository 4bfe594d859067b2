//! Concerns about routers and nodes.

use super::Urgency::{Person, Progress, Trouble};
use super::{About, Concern, Times, is_trouble};
use crate::State;
use crate::decide::node_waits;
use crate::record::{CordonState, EventKind, Node, Presence};
use crate::view::{RouterState, RouterView};

pub(super) fn of_router(
    state: &State,
    times: &Times<'_>,
    view: &RouterView<'_>,
) -> Option<Concern> {
    let (id, service) = (&view.router.id, &view.router.service);
    let about = || About::Router(id.clone(), service.clone());
    match view.state {
        _ if view.router.transient => None,
        RouterState::Live | RouterState::Starting => None,
        RouterState::Silent => {
            let why = format!("it is silent, and each drain of {service} needs its word");
            let silent = Concern::new(Trouble, about(), "a sign of life", why);
            let silent = silent.since(times.heard(state.routers.heard(id)));
            Some(silent.remedy("If its balancer is gone", format!("usher router forget {id}")))
        }
        RouterState::Faulty => {
            let contact = state.routers.contact(id)?;
            let link = contact.link.as_ref().filter(|link| link.fault.is_some());
            let why = format!("it has a fault: {}", contact.trouble()?);
            let faulty = Concern::new(Trouble, about(), "its balancer to work", why);
            Some(faulty.since(link.map(|link| times.noted(link.faulted))))
        }
    }
}

pub(super) fn of_node(state: &State, times: &Times<'_>, node: &Node) -> Option<Concern> {
    let (name, about) = (&node.name, About::Node(node.name.clone()));
    let concern = |urgency, what: &str, why: &str| Concern::new(urgency, about.clone(), what, why);
    if node.presence == Presence::Lost {
        let lost = concern(Trouble, "its agent to return", "its lease has expired");
        let lost = lost.since(times.latest(EventKind::NodeLost, &about));
        return Some(lost.remedy("If it is gone for good", format!("usher node forget {name}")));
    } else if node.is_present() && state.nodes.stream(name).is_none() {
        let away = concern(Trouble, "its agent", "it has no connection to the leader");
        return Some(away.since(times.heard(state.nodes.heard(name))));
    }
    let cordon = node.cordon.as_ref()?;
    let closed = match &cordon.state {
        CordonState::Drained => concern(Progress, "a person to resume it", "it was drained")
            .since(times.latest(EventKind::NodeDrained, &about)),
        CordonState::Draining => {
            let waits = node_waits(state, node);
            let wait = waits.iter().find(|wait| is_trouble(wait)).or(waits.first())?;
            let why = format!("it is being drained, with a deadline of {:?}", cordon.deadline);
            let urgency = if is_trouble(wait) { Trouble } else { Progress };
            concern(urgency, &wait.to_string(), &why).since(Some(cordon.started))
        }
        CordonState::Failed(why) => {
            let what = "a person to drain it again or resume it";
            concern(Person, what, &format!("its drain failed: {why}"))
                .since(times.latest(EventKind::NodeDrainFailed, &about))
        }
    };
    Some(closed.remedy("To let it take work again", format!("usher node resume {name}")))
}
