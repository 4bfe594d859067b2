//! The things that agents run.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use usher_model::agent::{Exit, State, Status};
use usher_model::ids::{Edition, NodeName, Revision, RouterId, StepId, UnitId};
use usher_model::route::Endpoint;
use usher_model::spec::{Drain, Former, Step};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::{ActionId, DrainId, DrainOutcome};
use crate::named::named;

/// So many crashes in a row, with no readiness between them, are not bad luck.
pub(crate) const CRASH_LOOP: u32 = 7;

/// Each change makes a copy, so its large parts are shared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub id: UnitId,
    pub node: NodeName,
    pub role: Role,
    pub edition: Edition,
    /// Which of its step's slots a replica was made for: its ordinal. Those of format 1 get one later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    pub life: Life,
    pub created: WallTime,
    /// The action that has it among its attempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<ActionId>,
    /// What its agent last reported.
    #[serde(serialize_with = "without_output")]
    pub status: Option<Arc<Status>>,
    /// It has served since its go.
    #[serde(rename = "proven")]
    pub served: bool,
    /// It will never serve again, and is drained as soon as it can be.
    #[serde(rename = "doomed", skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Cause>,
    /// What the routers were last told of it. Once there is one, it stops only through the barrier.
    pub endpoint: Option<Arc<Endpoint>>,
    /// Whether `endpoint` is in its service's set.
    pub listed: bool,
    /// The revision of the last change to `endpoint` or `listed`.
    pub revision: Revision,
    /// Of a router: the settings whose balancer it is to empty, if that is not its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former: Option<Arc<Former>>,
    /// The last serial when it got its addresses and files, by its go or a reload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub briefed: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reloading>,
    /// Set if a node's drain is why it runs where it does, until that node's resume has been dealt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displaced: Option<Displaced>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Displaced {
    /// The node that was drained.
    pub from: NodeName,
    /// It is to be replaced there.
    pub returning: bool,
}

/// `aside`: it is out of its service's set meanwhile, so that bad files cost no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reloading {
    /// It is its turn, and routers have yet to take it out.
    Due { aside: bool },
    /// `asked`: a run waits for it, and fails if it does.
    Ordered { number: u64, aside: bool, asked: bool },
    /// It failed with no run to tell, so the instance is to be replaced.
    Failed,
}

/// Output is large, and the agent repeats it to each leader. What is evidence is stored with its run.
fn without_output<S: Serializer>(
    status: &Option<Arc<Status>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut status = status.clone();
    let has_output = |it: &&mut Arc<Status>| it.last_exit.is_some() || it.reloaded.is_some();
    if let Some(status) = status.as_mut().filter(has_output).map(Arc::make_mut) {
        status.last_exit.iter_mut().for_each(|ending| ending.output.clear());
        status.reloaded.iter_mut().for_each(|reloaded| reloaded.evidence = None);
    }
    status.serialize(serializer)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Instance,
    Router,
    /// The command of a `usher exec`, or an instance from after the backup that was restored. It is
    /// routed, but no plan starts, counts or stops it.
    Guest(Drain),
    /// Runs a step's `remove_when`.
    Watch,
    /// Watches the Kubernetes objects of a resource's copy. Its note says what has drifted.
    Drift,
    Task(TaskKind, Arc<Step>),
}

/// Which of a step's commands a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskKind {
    Job,
    Create,
    Prune,
    Delete,
    Diagnose,
}

/// How far the leader has let a unit go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    /// Assigned, with no go yet.
    Pending,
    Started,
    Draining(Draining),
    /// A router that is emptying its balancer.
    Retiring(Cause),
    /// Past the point of no return.
    Stopping(Go),
    /// Kept until the routers have let go of its ports.
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draining {
    pub cause: Cause,
    /// The action that it is part of.
    pub action: Option<ActionId>,
    pub started: WallTime,
    /// Why it can no longer be clean: a router went off the record without confirming.
    pub doubt: Option<String>,
    /// Why it is forced, whatever else happens: a balancer may have ended requests itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut: Option<String>,
    pub trace: Option<Trace>,
    pub parent_span: Option<u64>,
}

/// The go to stop.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Go {
    /// Its drain is on record as forced.
    pub forced: bool,
    pub trace: Option<Trace>,
    /// Kept so that the run can be corrected, if the process turns out to have ended first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted: Option<CountedDrain>,
}

impl Go {
    /// For a unit that needs no drain.
    pub(crate) fn undrained(trace: Option<Trace>) -> Self {
        Self { trace, ..Self::default() }
    }
}

/// What a run has on record of a drain, even if it keeps no report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CountedDrain {
    pub id: DrainId,
    pub cause: Cause,
    pub outcome: DrainOutcome,
}

/// The last few units of a step that have ended, so that their logs can be found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub step: StepId,
    pub units: Vec<(UnitId, NodeName)>,
}

named! {
    /// Why an instance is stopped.
    pub enum Cause {
        /// SIGTERM from outside.
        Signal = "signal",
        Removal = "removal",
        /// Its node was lost and another instance took its place.
        Replaced = "replaced",
        LeaseLost = "lease_lost",
        /// It did not get ready in time, or before its run halted.
        Unready = "unready",
        /// Its `live` probe failed.
        Hung = "hung",
        ScaleDown = "scale_down",
        NodeDrain = "node_drain",
        Rollout = "rollout",
        /// Its slot goes back to a node that was drained.
        Spread = "spread",
        /// What it follows has other addresses now.
        Addresses = "addresses",
    }
}

impl Cause {
    /// In the order in which their instances go.
    pub(crate) const ALL: [Self; 11] = {
        use Cause::*;
        [
            Removal, Replaced, LeaseLost, Unready, Hung, Signal, ScaleDown, NodeDrain, Rollout,
            Addresses, Spread,
        ]
    };

    /// Whether the service's budget can hold such a stop back.
    pub(crate) fn is_budgeted(self) -> bool {
        matches!(
            self,
            Self::Rollout | Self::ScaleDown | Self::NodeDrain | Self::Addresses | Self::Spread
        )
    }
}

impl Unit {
    pub(crate) fn new(
        id: UnitId,
        node: NodeName,
        role: Role,
        edition: Edition,
        created: WallTime,
    ) -> Self {
        Self {
            id,
            node,
            role,
            edition,
            slot: None,
            life: Life::Pending,
            created,
            owner: None,
            status: None,
            served: false,
            discarded: None,
            endpoint: None,
            listed: false,
            revision: Revision::default(),
            former: None,
            displaced: None,
            briefed: None,
            reload: None,
        }
    }

    pub(crate) fn router_id(&self) -> RouterId {
        RouterId::placed(&self.id.step, &self.node)
    }

    /// The node on which it is being replaced, after that node's resume.
    pub fn returns_to(&self) -> Option<&NodeName> {
        self.displaced.as_ref().filter(|it| it.returning).map(|it| &it.from)
    }

    /// Its entry in its service's set, if it has one.
    pub fn listing(&self) -> Option<&Endpoint> {
        self.endpoint.as_deref().filter(|_| self.listed)
    }

    pub(crate) fn draining(&self) -> Option<&Draining> {
        if let Life::Draining(draining) = &self.life { Some(draining) } else { None }
    }

    /// Whether it is kept from requests for a reload.
    pub fn is_aside(&self) -> bool {
        match self.reload {
            Some(Reloading::Due { aside } | Reloading::Ordered { aside, .. }) => aside,
            Some(Reloading::Failed) | None => false,
        }
    }

    pub(crate) fn is_reloading(&self) -> bool {
        self.life == Life::Started && self.reload.is_some_and(|it| it != Reloading::Failed)
    }

    /// Whether a run has ordered its reload, so that its answers may be by the old files or the new.
    pub(crate) fn is_changing_files(&self) -> bool {
        matches!(self.reload, Some(Reloading::Ordered { asked: true, .. }))
    }

    /// It knows of no change that has a higher serial.
    pub(crate) fn briefed(&self) -> u64 {
        self.briefed.unwrap_or(self.id.serial)
    }

    pub fn has_edited_env(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.env_edited)
    }

    pub(crate) fn is_prepared(&self) -> bool {
        self.state().is_some_and(|state| *state != State::Preparing)
    }

    /// Whether its agent has yet to say that it has obeyed a go.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.state(), None | Some(State::Preparing | State::Prepared))
    }

    pub(crate) fn has_process(&self) -> bool {
        matches!(self.state(), Some(State::Running | State::Ready))
    }

    pub(crate) fn failures(&self) -> u32 {
        self.status.as_ref().map_or(0, |status| status.failures)
    }

    pub(crate) fn is_crash_looping(&self) -> bool {
        self.failures() > CRASH_LOOP
            && matches!(self.state(), Some(State::Running | State::Restarting | State::Preparing))
    }

    pub(crate) fn last_exit(&self) -> Option<&Exit> {
        Some(&self.status.as_ref()?.last_exit.as_ref()?.exit)
    }

    /// Why it is not ready, in its agent's words.
    pub(crate) fn complaint(&self) -> String {
        let Some(status) = &self.status else { return String::new() };
        match (&status.state, self.last_exit()) {
            (State::Preparing, Some(exit)) if status.failures > 0 => {
                format!("its prepare command {exit}")
            }
            (State::Restarting, Some(exit)) => format!("it {exit}"),
            (State::Exited, Some(exit)) => {
                format!("it {exit}, and only `usher restart` starts it again")
            }
            (State::Running, Some(exit)) if status.failures > 0 => format!("last time it {exit}"),
            _ => status.note.clone(),
        }
    }

    pub fn state(&self) -> Option<&State> {
        self.status.as_ref().map(|status| &status.state)
    }

    /// By its agent's last word.
    pub fn is_ready(&self) -> bool {
        self.state() == Some(&State::Ready)
    }

    /// Whether the process that the routers have is not ready only for being slow to answer.
    pub(crate) fn is_busy(&self) -> bool {
        let both = self.status.as_ref().zip(self.listing());
        both.is_some_and(|(status, it)| status.is_busy() && status.incarnation == it.incarnation)
    }

    /// Whether it is an endpoint that may get new requests.
    pub fn is_serving(&self) -> bool {
        self.listing().is_some_and(|endpoint| endpoint.draining.is_none())
    }

    /// Whether nothing has been done yet to stop it.
    pub fn is_wanted(&self) -> bool {
        matches!(self.life, Life::Pending | Life::Started)
    }

    /// Whether it has had its go, and has not been reported ended.
    pub fn may_run(&self) -> bool {
        !matches!(self.life, Life::Pending | Life::Ended)
    }

    /// Whether it is one of the replicas of a plan's service or router.
    pub fn is_replica(&self) -> bool {
        matches!(self.role, Role::Instance | Role::Router)
    }

    /// Whether `usher logs` shows its output.
    pub(crate) fn has_logs(&self) -> bool {
        !self.is_watch() && !matches!(self.role, Role::Task(TaskKind::Diagnose, _))
    }

    pub(crate) fn is_guest(&self) -> bool {
        matches!(self.role, Role::Guest(_))
    }

    /// Whether an agent runs it for a run that the store does not know.
    pub fn is_stray(&self) -> bool {
        self.is_guest() && !self.is_exec()
    }

    /// Whether it is the command of a `usher exec`.
    pub(crate) fn is_exec(&self) -> bool {
        self.id.serial >= UnitId::FIRST_GUEST
    }

    /// Whether it only looks, so that it can be stopped or given up at any time.
    pub fn is_watch(&self) -> bool {
        matches!(self.role, Role::Watch | Role::Drift)
    }

    pub fn is_task(&self) -> bool {
        matches!(self.role, Role::Task(..))
    }
}
