//! What goes into the fleet and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use usher_model::ids::{LeaseName, NodeName, Nonce, PlanName, RouterId, StepId, StepName, Token};
use usher_model::spec::{Plan, Source};
use usher_model::trace::{Span, Trace};
use usher_model::{agent, route};

use crate::record::{Event, Revocation, RunId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Also the TTL of transient routers.
    pub node_ttl: Duration,
    /// At least `node_ttl`, which sets the pace of the heartbeats that renew a singleton's lease.
    pub singleton_ttl: Duration,
}

/// Names an agent's or a router's stream. The driver never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

/// Pairs a request with its reply. The driver never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Input {
    AgentHello(StreamId, agent::Hello),
    AgentReport(StreamId, agent::Report),
    RouterHello(StreamId, route::Hello),
    RouterConfirmation(StreamId, route::Confirmation),
    /// A stream of either kind broke.
    Closed(StreamId),
    /// Gets exactly one [`Effect::Reply`], unless it is abandoned first.
    Request(RequestId, Caller, Request),
    /// The caller of a waiting [`Request::Acquire`] has gone.
    Abandon(RequestId),
}

#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// Who asks, for the record.
    pub actor: String,
    /// The span of the call. Without one, a run has no trace.
    pub trace: Option<Trace>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Run(Intent, RunOptions),
    /// Halts the run under way. Asked again while that run cleans up, it ends the clean-up too.
    Cancel(PlanName),
    /// Ends the canary step of this service, or of those that wait. `full` skips all that remain.
    Promote {
        plan: PlanName,
        service: Option<StepName>,
        full: bool,
    },
    /// No further step of the run under way starts, and no old instance drains.
    Pause(PlanName),
    Resume(PlanName),
    /// Follow it with [`crate::State::node`]. Asking again restarts a drain that failed.
    DrainNode {
        node: NodeName,
        force: bool,
        /// Go on even if that leaves a service with no router, or with no instance.
        allow_outage: bool,
        deadline: Duration,
    },
    ResumeNode(NodeName),
    ForgetNode(NodeName),
    ForgetRouter(RouterId),
    Revoke(Revocation),
    /// Has agents look at once for edits to the plan's `env_file`s. See [`crate::State::unexamined`].
    Examine(PlanName),
    /// Puts on record that a one-off command is about to run where [`crate::State::one_off`] said.
    NoteCommand {
        step: StepId,
        node: NodeName,
        program: String,
    },
    /// Answered once granted, or without `wait` at once. The same `claim` gets the same grant again.
    Acquire {
        name: LeaseName,
        holder: String,
        claim: Nonce,
        ttl: Duration,
        wait: bool,
    },
    /// With the claim that it was acquired under, as anyone can learn the token.
    Renew(LeaseName, Token, Nonce),
    /// Like `Renew`. Succeeds also if the lease has passed on.
    Release(LeaseName, Token, Nonce),
}

#[derive(Clone, Debug)]
pub enum Intent {
    Apply(Plan),
    Restart(StepId),
    Reload(StepId),
    /// It is refused if the installed revision is no longer the one for which the count was `checked`.
    Scale {
        service: StepId,
        replicas: u32,
        checked: Option<u64>,
    },
    Rollback {
        plan: PlanName,
        to: Option<u64>,
    },
    Remove(PlanName),
}

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Do not wait for silent routers.
    pub force: bool,
    /// Jobs that count as done.
    pub skip: BTreeSet<StepName>,
    /// Pinned services whose instances may go to other nodes, and leave their data behind.
    pub moves: BTreeSet<StepName>,
    /// A request that repeats the key of a run on record gets that run, so it is safe to retry.
    pub key: Option<String>,
    /// What the plan of an apply was made from.
    pub source: Option<Arc<Source>>,
    /// An apply may put variables back to their defaults.
    pub reset_vars: bool,
    /// The serial of the one instance that a restart replaces.
    pub instance: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// The run that was begun, cancelled, promoted, paused or resumed.
    Run(RunId),
    /// There was nothing to apply, remove or cancel, or the run was paused already.
    Unchanged,
    Lease {
        token: Token,
        ttl: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    NotFound(String),
    /// The request can never succeed as it is.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the fleet's present state.
    #[error("{0}")]
    Precondition(String),
    #[error("run {number} of {plan} is under way; follow it with `usher wait {plan}`, or end it with `usher cancel {plan}`", plan = .0.plan, number = .0.number)]
    Busy(RunId),
    #[error("lease {0} is held by {1}")]
    LeaseHeld(LeaseName, String),
    #[error("lease {0} has expired or passed on")]
    LeaseLost(LeaseName),
    #[error("{0}")]
    Exhausted(String),
}

/// Store the writes, all or none. Only then, and only while still the leader, carry out the effects.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// `None` deletes the key.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    ToAgent(StreamId, agent::Instruction),
    ToRouter(StreamId, route::Update),
    /// End the stream after what was sent on it.
    Close(StreamId),
    Reply(RequestId, Result<Answer, Rejection>),
    /// For plain watchers.
    Endpoints(StepId, route::Delta),
    Event(Box<Event>),
    Span(Span),
    /// The state has a new revocation: end the streams of the certificates that it covers.
    Revoked,
    /// The plan's status, or one of its runs, may read differently now. So may a node's waits.
    PlanChanged(PlanName),
    NodeChanged(NodeName),
}

impl Effect {
    /// Whether it may be carried out though nothing that led to it could be stored.
    pub(crate) fn needs_no_write(&self) -> bool {
        use agent::Order;
        match self {
            Self::ToAgent(_, instruction) => matches!(
                instruction.order,
                Order::Welcome { .. } | Order::Refused(_) | Order::Renewed { .. }
            ),
            Self::ToRouter(_, update) => {
                matches!(update, route::Update::Alive | route::Update::Refused(_))
            }
            Self::Close(_) | Self::Reply(..) | Self::PlanChanged(_) | Self::NodeChanged(_) => true,
            Self::Endpoints(..) | Self::Event(_) | Self::Span(_) | Self::Revoked => false,
        }
    }
}
