//! The things that agents run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use usher_model::agent::{State, Status};
use usher_model::ids::{Edition, NodeName, Revision, StepId, UnitId};
use usher_model::route::Endpoint;
use usher_model::spec::{Drain, Step};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::ActionId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub id: UnitId,
    pub node: NodeName,
    pub role: Role,
    pub edition: Edition,
    pub life: Life,
    pub created: WallTime,
    /// The action that has it among its attempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<ActionId>,
    /// What its agent last reported.
    pub status: Option<Status>,
    /// It has served since its go.
    pub proven: bool,
    /// It will never serve again, and is drained as soon as it can be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doomed: Option<Cause>,
    /// What the routers were last told of it. Once there is one, it stops only through the barrier.
    pub endpoint: Option<Endpoint>,
    /// Whether `endpoint` is in its service's set.
    pub listed: bool,
    /// The revision of the last change to `endpoint` or `listed`.
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Instance,
    Router,
    /// The command of a `usher exec`, or an instance from after the backup that was restored. It is
    /// routed, but no plan starts, counts or stops it.
    Guest(Drain),
    /// Runs a service's `remove_when`.
    Watch,
    Task(Chore, Arc<Step>),
}

/// Which of a step's commands a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Job,
    Create,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Go {
    /// Its drain is on record as forced.
    pub forced: bool,
    pub trace: Option<Trace>,
}

/// The last few units of a step that have ended, so that their logs can be found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub step: StepId,
    pub units: Vec<(UnitId, NodeName)>,
}

/// Why an instance is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Rollout,
    ScaleDown,
    NodeDrain,
    Removal,
    /// SIGTERM from outside.
    Signal,
    /// Its node was lost and another instance took its place.
    Replaced,
    LeaseLost,
    /// It did not get ready in time, or before its run halted.
    Unready,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rollout => "rollout",
            Self::ScaleDown => "scale_down",
            Self::NodeDrain => "node_drain",
            Self::Removal => "removal",
            Self::Signal => "signal",
            Self::Replaced => "replaced",
            Self::LeaseLost => "lease_lost",
            Self::Unready => "unready",
        }
    }

    /// Whether the service's budget can hold such a stop back.
    pub(crate) fn is_budgeted(self) -> bool {
        matches!(self, Self::Rollout | Self::ScaleDown | Self::NodeDrain)
    }
}

impl Unit {
    pub fn state(&self) -> Option<&State> {
        self.status.as_ref().map(|status| &status.state)
    }

    /// By its agent's last word.
    pub fn is_ready(&self) -> bool {
        self.state() == Some(&State::Ready)
    }

    /// Whether it is an endpoint that may get new requests.
    pub fn is_serving(&self) -> bool {
        self.listed && self.endpoint.as_ref().is_some_and(|endpoint| endpoint.draining.is_none())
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

    /// Whether an agent runs it for a run that the store does not know.
    pub fn is_stray(&self) -> bool {
        matches!(self.role, Role::Guest(_)) && !self.is_exec()
    }

    /// Whether it is the command of a `usher exec`.
    pub(crate) fn is_exec(&self) -> bool {
        self.id.serial >= UnitId::FIRST_GUEST
    }

    pub fn is_task(&self) -> bool {
        matches!(self.role, Role::Task(..))
    }
}
