//! What a decision can ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use usher_model::agent::Ending;
use usher_model::ids::{Edition, LeaseName, NodeName, PlanName, RouterId, StepId, UnitId};
use usher_model::route::Endpoint;
use usher_model::spec::{Labels, Step};
use usher_model::time::Time;

use super::Ask;
use crate::Wait;
use crate::record::{
    ActionId, ActionState, Cause, Displaced, DrainOutcome, EventKind, Phase, Role, RouterTimes,
    RunId, TaskKind, TrialStage,
};
use crate::state::{Deadline, Standing};

#[derive(Debug, PartialEq)]
pub(crate) struct Task {
    pub step: StepId,
    pub node: NodeName,
    pub kind: TaskKind,
    pub spec: Arc<Step>,
    pub edition: Edition,
    /// The action that it is an attempt of, and the index of its target there.
    pub attempt: Option<(ActionId, usize)>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Move {
    SetDeadline(Deadline, Option<Time>),
    EndRollCall,
    ExpireLease(LeaseName),

    SetSilent(NodeName, bool),
    LoseNode(NodeName),
    /// Takes the node of a `usher exec` that has ended off the record.
    DropNode(NodeName),
    /// With why it failed, if it did.
    EndNodeDrain(NodeName, Option<String>),

    SetRouterLiveness {
        id: RouterId,
        silent: bool,
        stalled: bool,
    },
    /// The text completes "router ID".
    DropRouter(RouterId, EventKind, &'static str),
    /// On its next stream it confirms afresh.
    DisconnectRouter(RouterId),
    /// Whether it is to report how requests end.
    Count(RouterId, bool),
    /// The port that its plan is about to give it, if that is another.
    ExpectPort(RouterId, Option<String>),

    SetSlots(StepId, BTreeMap<u32, Option<NodeName>>),
    /// Closes the slots that are bound to no node.
    KeepBoundSlots(StepId),
    /// Opens a slot on this node, or with `None` closes it.
    BindSlot(StepId, u32, Option<NodeName>),
    SetPins {
        step: StepId,
        pins: BTreeMap<u32, NodeName>,
        former: Vec<NodeName>,
    },
    SetVerdict(StepId, Option<(Edition, bool)>),
    DropEdition(StepId, Edition),
    /// Whether new instances are kept out of service until what the step `uses` is done.
    Hold(StepId, bool),
    /// For a resource that has no `delete`.
    DropCopy(StepId, NodeName),
    BeginLeaving(StepId),
    Stay(StepId),
    /// Every instance that runs now is out of date.
    Follow {
        step: StepId,
        service: StepId,
        addresses: BTreeSet<SocketAddr>,
    },
    Unfollow(StepId, StepId),

    SetCanaries(StepId, BTreeSet<u32>),
    EnterStage(StepId, TrialStage),
    /// Ends a canary step, or with `full` all that remain.
    NextLeg {
        step: StepId,
        full: bool,
    },
    /// New instances answer nothing.
    NoteSilence(StepId),
    /// The watch is over, and new instances have failed nearly all of their few requests.
    NoteFailing(StepId),
    Ping(StepId, NodeName),
    /// The failures that the judge saw were a node's.
    Acquit(StepId),
    /// Fails the action, and withdraws its release if that is on trial.
    Condemn(ActionId, String),
    Ask(Ask),
    /// Forgets the answers of `stop.last` and `stop.permit`.
    DropConsent(StepId),
    NoteHang {
        unit: UnitId,
        why: String,
        diagnosis: Option<Ending>,
    },

    Create {
        step: StepId,
        node: NodeName,
        role: Role,
        edition: Edition,
        slot: Option<u32>,
    },
    Spawn(Task),
    Rate(UnitId, Standing),
    /// Only for a unit that has had no slot.
    Seat(UnitId, u32),
    /// Gives a unit another edition, which restarts nothing.
    Reassign(UnitId, Edition),
    /// It is its turn to reload. With `true` it first leaves its service's set.
    BeginReload(UnitId, bool),
    /// With `true`, a run waits for it.
    OrderReload(UnitId, Edition, bool),
    /// Its agent has answered, or the reload is no longer wanted and was never ordered.
    EndReload(UnitId),
    /// A singleton gets its lease with its go.
    Start(UnitId),
    List(UnitId, Option<Endpoint>),
    NoteServed(UnitId),
    SetDisplaced(UnitId, Option<Displaced>),
    /// A displaced instance stays where it is.
    GiveUpReturn(UnitId),
    Discard(UnitId, Cause),
    /// Only for a unit that was never an endpoint.
    Stop(UnitId),
    /// Only for a process that has no record.
    StopStray(NodeName, UnitId),
    /// Has a router whose process has no record empty its balancer.
    RetireStray(RouterId),
    TimeOut(UnitId),
    End(UnitId),
    Forget(UnitId),

    AwaitRelief(UnitId, usize),
    Drain(UnitId, Cause),
    Retire(UnitId, Cause),
    TimeRouters(UnitId, BTreeMap<RouterId, RouterTimes>),
    /// When `drain.settle` will have passed.
    Settle(UnitId, Option<Time>),
    /// The point of no return, with the reason for any outcome but `clean`.
    Go(UnitId, DrainOutcome, String),
    CancelDrain(UnitId, String),

    Activate {
        action: ActionId,
        announce: bool,
    },
    /// What its step needs of other plans is there, so its work begins.
    Admit(ActionId, Arc<Step>),
    Wait(ActionId, Vec<Wait>),
    Aim(ActionId, Vec<NodeName>),
    SetHome(PlanName, Labels, NodeName),
    Finish(ActionId, ActionState, String),
    Fail(ActionId, String),
    /// A pause has lasted too long.
    GiveUp(PlanName),
    OpenLevel(PlanName),
    Enter(RunId, Phase),
    EndRun(RunId),
}
