//! What happened, for people. An event never holds `env` values or a command's output.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_model::ids::{NodeName, PlanName, RouterId, StepId, StepName, UnitId};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::{Cause, Router, RunId, Unit};
use crate::named::named;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Rises with each event.
    pub id: u64,
    pub time: WallTime,
    pub kind: EventKind,
    /// Says it all, without the other fields.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<UnitId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub router: Option<RouterId>,
    /// Who asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    /// Set on [`EventKind::Drain`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

named! {
    #[derive(Default)]
    pub enum EventKind {
        RunStarted = "run_started",
        RunHalted = "run_halted",
        RunSucceeded = "run_succeeded",
        RunFailed = "run_failed",
        RunCancelled = "run_cancelled",
        RunPaused = "run_paused",
        RunResumed = "run_resumed",
        CanaryStarted = "canary_started",
        CanaryWaiting = "canary_waiting",
        CanaryPromoted = "canary_promoted",
        ReleaseJudged = "release_judged",
        ReleaseWithdrawn = "release_withdrawn",
        StepStarted = "step_started",
        StepDone = "step_done",
        StepSkipped = "step_skipped",
        StepFailed = "step_failed",
        AttemptFailed = "attempt_failed",
        InstanceStarted = "instance_started",
        InstanceReady = "instance_ready",
        InstanceUnready = "instance_unready",
        InstanceHung = "instance_hung",
        InstanceReloaded = "instance_reloaded",
        InstanceExited = "instance_exited",
        InstanceStopped = "instance_stopped",
        DrainStarted = "drain_started",
        Drain = "drain",
        ServiceRemoved = "service_removed",
        ServiceRestored = "service_restored",
        NodeJoined = "node_joined",
        NodeLeaving = "node_leaving",
        NodeLeft = "node_left",
        NodeLost = "node_lost",
        NodeDraining = "node_draining",
        NodeDrained = "node_drained",
        NodeDrainFailed = "node_drain_failed",
        NodeResumed = "node_resumed",
        NodeForgotten = "node_forgotten",
        RouterRegistered = "router_registered",
        RouterUnregistered = "router_unregistered",
        RouterExpired = "router_expired",
        RouterForgotten = "router_forgotten",
        LeaseGranted = "lease_granted",
        LeaseReleased = "lease_released",
        LeaseExpired = "lease_expired",
        CertificateRevoked = "certificate_revoked",
        CommandRun = "command_run",
        /// A later usher wrote it. Its message still says what happened.
        #[serde(other)]
        #[default]
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainReport {
    pub unit: UnitId,
    pub cause: Cause,
    pub outcome: DrainOutcome,
    /// Empty if it was clean.
    pub reason: String,
    pub started: WallTime,
    pub took: Duration,
    /// The slowest few.
    pub routers: Vec<RouterTimes>,
}

named! {
    pub enum DrainOutcome {
        Clean = "clean",
        Assumed = "assumed",
        Forced = "forced",
        /// It has a port, and no router that could vouch for its clients.
        Unrouted = "unrouted",
        Cancelled = "cancelled",
    }
}

/// How long after the start of a drain a router confirmed, if it did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouterTimes {
    pub router: RouterId,
    pub kind: String,
    pub applied: Option<Duration>,
    pub drained: Option<Duration>,
}

impl Event {
    /// It gets its id and its time when it is recorded.
    pub(crate) fn new(kind: EventKind, message: String) -> Self {
        Self { kind, message, ..Self::default() }
    }

    pub(crate) fn of_step(self, id: &StepId) -> Self {
        Self { plan: Some(id.plan.clone()), step: Some(id.step.clone()), ..self }
    }

    pub(crate) fn of_unit(self, unit: &Unit) -> Self {
        Self { unit: Some(unit.id.clone()), ..self.of_step(&unit.id.step).of_node(&unit.node) }
    }

    pub(crate) fn of_node(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub(crate) fn of_router(self, router: &Router) -> Self {
        Self { router: Some(router.id.clone()), ..self.of_step(&router.service) }
    }

    pub(crate) fn of_run(self, id: &RunId) -> Self {
        Self { plan: Some(id.plan.clone()), run: Some(id.number), ..self }
    }

    pub(crate) fn by(self, actor: &str) -> Self {
        Self { actor: Some(actor.to_owned()), ..self }
    }
}
