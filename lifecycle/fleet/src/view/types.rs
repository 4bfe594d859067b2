//! Records, joined with what only the leader knows.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use usher_model::agent::Status;
use usher_model::ids::{NodeName, PlanName, Revision, StepId, UnitId};

use crate::Wait;
use crate::named::named;
use crate::record::{
    Action, DrainReport, Hang, Lease, Leg, Node, Router, Run, StepKind, TrialStage, Unit,
};

named! {
    pub enum ConditionKind {
        Available = "Available",
        Progressing = "Progressing",
        Degraded = "Degraded",
    }
}

named! {
    pub enum Reason {
        Ready = "Ready",
        NoneReady = "NoneReady",
        NotInstalled = "NotInstalled",
        Removing = "Removing",
        RunUnderWay = "RunUnderWay",
        RunHalting = "RunHalting",
        RemoveWhen = "RemoveWhen",
        Idle = "Idle",
        AsExpected = "AsExpected",
        RunFailed = "RunFailed",
        InstancesDown = "InstancesDown",
        Crashing = "Crashing",
        NeedDown = "NeedDown",
        RouterDown = "RouterDown",
        ServiceMissing = "ServiceMissing",
        StaleAddresses = "StaleAddresses",
        Misplaced = "Misplaced",
        Drifted = "Drifted",
        Unwatched = "Unwatched",
        DeleteFailed = "DeleteFailed",
    }
}

named! {
    pub enum StepState {
        Waiting = "waiting",
        Progressing = "progressing",
        Ready = "ready",
        Degraded = "degraded",
        Removing = "removing",
        Removed = "removed",
        Done = "done",
        Skipped = "skipped",
        Failed = "failed",
        Cancelled = "cancelled",
        Absent = "absent",
    }
}

named! {
    pub enum UnitState {
        Preparing = "preparing",
        Prepared = "prepared",
        Standby = "standby",
        Starting = "starting",
        Running = "running",
        Ready = "ready",
        Reloading = "reloading",
        Unready = "unready",
        Restarting = "restarting",
        Exited = "exited",
        Draining = "draining",
        Stopping = "stopping",
        Lost = "lost",
    }
}

named! {
    pub enum RouterState {
        Live = "live",
        Starting = "starting",
        Faulty = "faulty",
        Silent = "silent",
    }
}

#[derive(Clone, Debug)]
pub struct PlanStatus<'a> {
    pub name: PlanName,
    /// 0 where only `usher exec` or routers use the name.
    pub revision: u64,
    /// Available, Progressing and Degraded, in this order.
    pub conditions: Vec<Condition>,
    /// Of the services that have one and are not removed. While old and new both run, it is the old.
    pub versions: BTreeMap<StepId, String>,
    /// In the order in which they start.
    pub steps: Vec<StepStatus<'a>>,
    /// The routers of its services.
    pub routers: Vec<RouterView<'a>>,
    /// The latest, under way or not.
    pub run: Option<&'a Run>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: ConditionKind,
    pub status: bool,
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct StepStatus<'a> {
    pub id: StepId,
    pub kind: StepKind,
    pub stage: Option<String>,
    pub state: StepState,
    pub message: String,
    pub version: Option<String>,
    /// Of instances, or of a resource's copies.
    pub ready: usize,
    pub desired: usize,
    /// Its own Available and Degraded, for a service or router that is not removed.
    pub conditions: Vec<Condition>,
    pub waits: Vec<Wait>,
    /// Its instances, and its tasks under way.
    pub units: Vec<UnitView<'a>>,
    pub trial: Option<TrialView>,
    /// The last few, oldest first.
    pub hangs: Vec<&'a Hang>,
}

/// A release that is on trial now.
#[derive(Clone, Debug)]
pub struct TrialView {
    pub stage: TrialStage,
    /// The leg under way, as far as it has got.
    pub leg: Leg,
}

#[derive(Clone, Debug)]
pub struct UnitView<'a> {
    pub unit: &'a Unit,
    pub state: UnitState,
    pub address: Option<IpAddr>,
    pub version: Option<&'a str>,
    /// Why it is not ready.
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct RunView<'a> {
    pub run: &'a Run,
    /// By phase, then in the order in which they start. A phase has none until it begins.
    pub actions: Vec<ActionView<'a>>,
}

#[derive(Clone, Debug)]
pub struct ActionView<'a> {
    pub action: &'a Action,
    /// The first few dozen, and beyond those every one that was not clean.
    pub drains: Vec<&'a DrainReport>,
    /// What it waits for now.
    pub waits: Vec<Wait>,
    pub trial: Option<TrialView>,
}

#[derive(Clone, Debug)]
pub struct NodeView<'a> {
    pub node: &'a Node,
    pub connected: bool,
    /// Since this leader last heard from it, or began to lead.
    pub silent_for: Duration,
    pub units: Vec<UnitView<'a>>,
    /// What it runs that the store does not know, as after a restore. These are left running.
    pub strays: Vec<&'a Status>,
    /// What its drain waits for. With no cordon, what is not ready on it: a resume is done at none.
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug)]
pub struct RouterView<'a> {
    pub router: &'a Router,
    pub state: RouterState,
    pub fault: Option<&'a str>,
    pub applied: Option<Revision>,
    /// It cannot see requests in flight.
    pub blind: bool,
    /// What keeps it from that, in its own words.
    pub doubt: Option<&'a str>,
    pub silent_for: Duration,
}

#[derive(Clone, Debug)]
pub struct LeaseView<'a> {
    pub lease: &'a Lease,
    pub remaining: Duration,
    pub waiters: Vec<&'a str>,
}

/// A unit whose node may have logs of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSource {
    pub unit: UnitId,
    pub node: NodeName,
    pub ended: bool,
}
