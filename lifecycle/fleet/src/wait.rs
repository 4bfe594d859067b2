//! Who is being waited for, and why.

use std::fmt;
use std::time::Duration;

use usher_model::ids::{LeaseName, NodeName, PlanName, RouterId, StepId, StepName, UnitId};
use usher_model::route::HUNG;
use usher_model::spec::Labels;
use usher_model::text::list;

use crate::record::{CanaryNumber, ENOUGH, NodeState};

pub(crate) const MOST_WAITS: usize = 20;

/// Its text completes "waiting for".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Steps that must be done first: a gate, or an earlier part of a phase.
    Stage {
        stage: Option<String>,
        steps: Vec<StepName>,
    },
    Needs(Vec<StepName>),
    /// A step of another plan.
    Foreign(StepId, Lack),
    Uses(Vec<StepName>),
    /// `spare`: those that match are taken by other instances of the step.
    NoNode {
        selector: Labels,
        spare: bool,
    },
    /// One node in particular, which is in this state.
    Node(NodeName, NodeState),
    /// The pause after a resource's `create` or `delete` failed outside a run.
    Recreate(NodeName),
    /// The node's agent is older than this key of the step.
    Upgrade(NodeName, &'static str),
    /// The first answer of `remove_when`; with the reason, if it gave an unclear one.
    Verdict(String),
    Prepare {
        unit: UnitId,
        node: NodeName,
        note: String,
    },
    Ready {
        unit: UnitId,
        node: NodeName,
        note: String,
    },
    Task {
        unit: UnitId,
        node: NodeName,
        note: String,
    },
    Retry {
        attempt: usize,
        of: usize,
    },
    Lease(LeaseName, String),
    /// Stopping another instance would leave fewer than `floor`.
    Budget {
        available: usize,
        floor: usize,
    },
    /// `usher exec --min-available`: this instance serves on until so many others do.
    Relief {
        unit: UnitId,
        others: usize,
    },
    /// After a failed first install, nothing replaces an instance.
    Install,
    /// After a restore, a pinned instance may be running on a node that has yet to report.
    RollCall,
    Router {
        router: RouterId,
        unit: UnitId,
        step: RouterStep,
        trouble: Option<String>,
    },
    /// `drain.settle`.
    Settle(UnitId),
    Stop {
        unit: UnitId,
        node: NodeName,
    },
    /// Units that may still use what is to be stopped or deleted.
    Users(Vec<UnitId>),
    Paused {
        plan: PlanName,
        by: String,
    },
    Canary(StepId, CanaryNumber, CanaryWait),
    /// `rollout.watch`.
    Watch(Duration),
    /// New instances look bad, and the judge is not yet sure.
    Doubt,
    /// New instances fail requests, and this node may be why.
    SignOfLife(NodeName),
    /// `stop.permit` or `stop.last`, with the last line of its last refusal.
    Consent {
        unit: UnitId,
        key: &'static str,
        note: String,
    },
    /// `diagnose`, of an instance that hangs.
    Diagnosis(UnitId),
    /// The pause before this replaces an instance that hung.
    Respite(UnitId),
    /// An instance that a drain displaced to this node, and that is moving back.
    Return(UnitId, NodeName),
    /// Every member's address must be known before one starts.
    Peers,
    Reload {
        unit: UnitId,
        node: NodeName,
    },
    /// Instances of this step still have the address of one that is draining.
    Follower(StepId),
    /// A step's wait, where it stands among those of other steps.
    Of(StepId, Box<Wait>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryWait {
    Instances,
    Time(Duration),
    Requests(u32),
    Check,
    Promotion,
}

/// Why a step of another plan cannot be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    NoPlan,
    NoStep,
    Removal,
    /// This run of its plan has yet to do it.
    Run(u64),
    /// No run is at work on it.
    Unfinished,
    Down,
    /// It is starting, and comes before something that is needed.
    Turn,
}

/// What a router has yet to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouterStep {
    Add,
    Withdraw,
    Drain,
    Start,
    Retire,
}

impl Wait {
    /// A stable word for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Stage { .. } => "stage",
            Self::Needs(_) | Self::Foreign(..) => "needs",
            Self::Uses(_) => "uses",
            Self::NoNode { .. } => "no_node",
            Self::Node(..) | Self::Recreate(_) | Self::RollCall => "node",
            Self::Upgrade(..) => "upgrade",
            Self::Verdict(_) => "remove_when",
            Self::Prepare { .. } => "prepare",
            Self::Ready { .. } => "ready",
            Self::Task { .. } => "task",
            Self::Retry { .. } => "retry",
            Self::Lease(..) => "lease",
            Self::Budget { .. } => "budget",
            Self::Relief { .. } => "min_available",
            Self::Install => "install",
            Self::Router { .. } => "router",
            Self::Settle(_) => "settle",
            Self::Stop { .. } => "stop",
            Self::Users(_) => "users",
            Self::Paused { .. } => "paused",
            Self::Canary(.., CanaryWait::Promotion) => "promotion",
            Self::Canary(..) => "canary",
            Self::Watch(_) | Self::Doubt | Self::SignOfLife(_) => "judge",
            Self::Consent { .. } => "permit",
            Self::Diagnosis(_) | Self::Respite(_) => "live",
            Self::Return(..) => "spread",
            Self::Peers => "peers",
            Self::Reload { .. } => "reload",
            Self::Follower(_) => "follower",
            Self::Of(_, wait) => wait.kind(),
        }
    }

    /// What a person must run, if only that ends it.
    pub fn command(&self) -> Option<String> {
        if let Self::Paused { plan, .. } = self {
            Some(format!("usher resume {plan}"))
        } else if let Self::Canary(service, _, CanaryWait::Promotion) = self {
            Some(format!("usher promote {service}"))
        } else {
            None
        }
    }

    /// Names the step, unless the text does.
    pub(crate) fn of(self, step: &StepId) -> Self {
        let named = matches!(
            self,
            Self::Prepare { .. }
                | Self::Ready { .. }
                | Self::Router { .. }
                | Self::Relief { .. }
                | Self::Settle(_)
                | Self::Consent { .. }
                | Self::Reload { .. }
                | Self::Stop { .. }
        );
        if named { self } else { Self::Of(step.clone(), Box::new(self)) }
    }

    /// Whether they differ only in what changes while a wait lasts.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self == other || (self.kind() == other.kind() && self.topic() == other.topic())
    }

    /// Its text without what changes while it lasts, so that a run's record is seldom rewritten.
    pub(crate) fn topic(&self) -> String {
        if let Self::Prepare { unit, .. } = self {
            format!("{unit} to be prepared")
        } else if let Self::Ready { unit, .. } = self {
            format!("{unit} to be ready")
        } else if let Self::Consent { unit, key, .. } = self {
            format!("{key} of {unit}")
        } else if let Self::Router { unit, step: RouterStep::Add, .. } = self {
            format!("routers to add {unit}")
        } else if let Self::Router {
            unit, step: RouterStep::Withdraw | RouterStep::Drain, ..
        } = self
        {
            format!("routers to let go of {unit}")
        } else {
            self.to_string()
        }
    }
}

/// Writes ` (text)`, or nothing.
struct Aside<'a>(&'a str);

impl fmt::Display for Aside<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, " ({})", self.0) }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage { stage: Some(stage), steps } => {
                write!(f, "{}, at the gate of stage {stage}", list(steps))
            }
            Self::Stage { stage: None, steps } => write!(f, "its turn, after {}", list(steps)),
            Self::Needs(steps) => write!(f, "{}, which it needs", list(steps)),
            Self::Foreign(step, lack) => {
                let plan = &step.plan;
                let why = match lack {
                    Lack::Turn => return write!(f, "its turn, after {step}"),
                    Lack::NoPlan => format!("plan {plan} is not installed"),
                    Lack::NoStep => format!("plan {plan} has no such step"),
                    Lack::Removal => format!("plan {plan} is being removed"),
                    Lack::Run(number) => format!("run {number} of {plan} is under way"),
                    Lack::Unfinished => format!("the last run of {plan} did not leave it done"),
                    Lack::Down => "it is not up".to_owned(),
                };
                write!(f, "{step}, which it needs ({why})")
            }
            Self::Uses(steps) => write!(f, "{}, which it uses", list(steps)),
            Self::NoNode { selector, spare } => {
                f.write_str(if *spare { "a spare node" } else { "a node" })?;
                let labels: Vec<_> = selector.iter().map(|(k, v)| format!("{k}={v}")).collect();
                match labels.as_slice() {
                    [] => f.write_str(" to run on"),
                    labels => write!(f, " with {}", list(labels)),
                }
            }
            Self::Node(node, state @ (NodeState::Lost | NodeState::Silent)) => {
                write!(f, "node {node}, which is {state} (if it is gone: usher node forget {node})")
            }
            Self::Node(node, NodeState::Left) => write!(f, "node {node}, whose agent has stopped"),
            Self::Node(node, state) => write!(f, "node {node}, which is {state}"),
            Self::Recreate(node) => {
                write!(f, "node {node}, which is due for another try at the command that failed")
            }
            Self::Upgrade(node, key) => {
                write!(f, "usher to be upgraded on node {node}, whose agent cannot follow `{key}`")
            }
            Self::Verdict(note) => write!(f, "remove_when to answer{}", Aside(note)),
            Self::Prepare { unit, node, note } => {
                write!(f, "{unit} on {node} to be prepared{}", Aside(note))
            }
            Self::Ready { unit, node, note } => {
                write!(f, "{unit} on {node} to be ready{}", Aside(note))
            }
            Self::Task { unit, node, note } => {
                write!(f, "{unit} on {node} to finish{}", Aside(note))
            }
            Self::Retry { attempt, of } => write!(f, "the pause before attempt {attempt} of {of}"),
            Self::Lease(name, holder) => write!(f, "lease {name}, which {holder} holds"),
            Self::Budget { available, floor } => {
                write!(f, "room in the budget ({available} available, and {floor} must stay)")
            }
            Self::Relief { unit, others: 1 } => {
                write!(f, "another instance to be ready before {unit} drains")
            }
            Self::Relief { unit, others } => {
                write!(f, "{others} other instances to be ready before {unit} drains")
            }
            Self::Reload { unit, node } => write!(f, "{unit} on {node} to reload"),
            Self::Follower(step) => write!(f, "{step} to get the new addresses"),
            Self::RollCall => f.write_str("every node to say what it has run since the backup"),
            Self::Install => f.write_str(
                "an apply that succeeds, as nothing is replaced after a failed first install",
            ),
            Self::Router { router, unit, step: RouterStep::Add, trouble: Some(why) }
                if why == HUNG =>
            {
                write!(
                    f,
                    "{unit} to answer: router {router} has withdrawn it, as it answers nothing while its peers do"
                )
            }
            Self::Router { router, unit, step, trouble } => {
                write!(f, "router {router} to ")?;
                match step {
                    RouterStep::Add => write!(f, "add {unit}"),
                    RouterStep::Withdraw => write!(f, "withdraw {unit}"),
                    RouterStep::Drain => write!(f, "finish its requests to {unit}"),
                    RouterStep::Start => f.write_str("apply its endpoints"),
                    RouterStep::Retire => f.write_str("empty its balancer"),
                }?;
                Aside(trouble.as_deref().unwrap_or_default()).fmt(f)
            }
            Self::Settle(unit) => write!(f, "drain.settle to pass for {unit}"),
            Self::Stop { unit, node } => write!(f, "{unit} on {node} to stop"),
            Self::Paused { plan, by } => write!(f, "`usher resume {plan}`, as {by} paused the run"),
            Self::Canary(service, step, wait) => match wait {
                CanaryWait::Instances => write!(f, "the instances of {step}"),
                CanaryWait::Time(wait) => write!(f, "{step} to last {wait:?}"),
                CanaryWait::Requests(count) => write!(f, "{step} to answer {count} requests"),
                CanaryWait::Check => write!(f, "the check of {step}"),
                CanaryWait::Promotion => write!(f, "`usher promote {service}`, at {step}"),
            },
            Self::Watch(limit) => {
                write!(f, "the new release to answer {ENOUGH} requests, for at most {limit:?}")
            }
            Self::Doubt => {
                f.write_str("more requests, as the judge is not yet sure of the new release")
            }
            Self::SignOfLife(node) => {
                write!(f, "a sign of life from node {node}, where new instances fail requests")
            }
            Self::Consent { unit, key, note } => write!(f, "{key} of {unit}{}", Aside(note)),
            Self::Diagnosis(unit) => write!(f, "the diagnosis of {unit}, which hangs"),
            Self::Respite(unit) => {
                write!(f, "the pause before {unit} starts, as those before it hung")
            }
            Self::Return(unit, node) => write!(f, "{unit} to move back from {node}"),
            Self::Peers => f.write_str("every member to have a node, so that each knows its peers"),
            Self::Of(step, wait) => write!(f, "{wait}, for {step}"),
            Self::Users(units) => write!(f, "{} to stop first", list(units)),
        }
    }
}

/// Completes "waited for", where the waits have commas of their own.
pub(crate) fn one_by_one(waits: &[Wait]) -> String {
    const NAMED: usize = 4;
    let named = waits.iter().take(NAMED).map(Wait::to_string);
    let more = (waits.len() > NAMED).then(|| format!("{} more", waits.len() - NAMED));
    Vec::from_iter(named.chain(more)).join("; and for ")
}

/// The first few different ones, in their order.
pub(crate) fn distinct(waits: impl IntoIterator<Item = Wait>) -> Vec<Wait> {
    let mut kept = Vec::new();
    for wait in waits {
        if kept.len() == MOST_WAITS {
            break;
        } else if !kept.contains(&wait) {
            kept.push(wait);
        }
    }
    kept
}
