//! Records what an agent, a router or an operator said. What follows from it is left to the decisions.

mod agents;
mod foreign;
mod leases;
mod nodes;
mod reports;
mod routers;
pub(crate) mod runs;
mod service;
mod trials;

use crate::act::{self, record};
use crate::record::{Event, EventKind};
use crate::state::Waiter;
use crate::{Answer, Caller, Effect, Input, Rejection, Request, RequestId, State};

pub(crate) fn handle(state: &mut State, input: Input) {
    match input {
        Input::AgentHello(stream, hello) => agents::hello(state, stream, hello),
        Input::AgentReport(stream, report) => agents::report(state, stream, report),
        Input::RouterHello(stream, hello) => routers::hello(state, stream, hello),
        Input::RouterConfirmation(stream, what) => routers::confirmation(state, stream, what),
        Input::Closed(stream) => act::nodes::detach(state, stream),
        Input::Request(id, caller, asked) => {
            if let Some(answer) = request(state, id, &caller, asked).transpose() {
                state.outbox.send(Effect::Reply(id, answer));
            }
        }
        Input::Abandon(id) => state.leases.abandon(id),
    }
}

/// `None` if the answer comes later.
fn request(
    state: &mut State,
    id: RequestId,
    caller: &Caller,
    request: Request,
) -> Result<Option<Answer>, Rejection> {
    if let Some(why) = state.term.full.as_ref().filter(|_| !matches!(request, Request::Renew(..))) {
        return Err(Rejection::Exhausted(format!("nothing was changed: {why}")));
    }
    Ok(Some(match request {
        Request::Run(intent, options) => runs::begin(state, caller, intent, options)?,
        Request::Cancel(plan) => runs::cancel(state, caller, &plan)?,
        Request::Promote { plan, service, full } => {
            trials::promote(state, caller, &plan, service, full)?
        }
        Request::Pause(plan) => trials::pause(state, caller, &plan, true)?,
        Request::Resume(plan) => trials::pause(state, caller, &plan, false)?,
        Request::DrainNode { node, force, allow_outage, deadline } => {
            nodes::refuse_drain(state, &node, allow_outage)?;
            nodes::drain(state, caller, &node, force, deadline)
        }
        Request::ResumeNode(node) => nodes::resume(state, caller, &node)?,
        Request::ForgetNode(node) => nodes::forget(state, caller, &node)?,
        Request::ForgetRouter(router) => routers::forget(state, caller, &router)?,
        Request::Revoke(revocation) => {
            let message = format!("the certificates of {} were revoked", revocation.holder);
            state.log.revoke(revocation)?;
            record(state, Event::new(EventKind::CertificateRevoked, message).by(&caller.actor));
            state.outbox.send(Effect::Revoked);
            Answer::Done
        }
        Request::Examine(plan) => nodes::examine(state, &plan, id.0),
        Request::NoteCommand { step, node, program } => {
            let message = format!("`{program}` is run as {step} on {node}");
            let event = Event::new(EventKind::CommandRun, message).of_step(&step).of_node(&node);
            record(state, event.by(&caller.actor));
            Answer::Done
        }
        Request::Acquire { name, holder, claim, ttl, wait } => {
            let waiter = Waiter { request: id, holder, claim, ttl, actor: caller.actor.clone() };
            return leases::acquire(state, name, waiter, wait);
        }
        Request::Renew(name, token, claim) => leases::renew(state, name, token, claim)?,
        Request::Release(name, token, claim) => leases::release(state, &name, token, claim)?,
    }))
}
