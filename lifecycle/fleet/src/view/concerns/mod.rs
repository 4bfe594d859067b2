//! What someone on call should look at: who waits for what, why, and since when.

mod peers;
mod plans;
mod times;

use usher_model::ids::{NodeName, PlanName, RouterId, StepId};
use usher_model::time::WallTime;

use self::times::Times;
use super::PlanStatus;
use crate::named::named;
use crate::record::Run;
use crate::{State, Wait};

named! {
    pub enum Urgency {
        /// Nothing will happen until a person acts.
        Person = "person",
        Trouble = "trouble",
        Progress = "progress",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum About {
    Plan(PlanName),
    Step(StepId),
    Router(RouterId, StepId),
    Node(NodeName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    pub urgency: Urgency,
    pub about: About,
    /// The run of its plan that tells more.
    pub run: Option<u64>,
    pub waiting_for: String,
    pub because: String,
    pub since: Option<Since>,
    pub remedies: Vec<Remedy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Since {
    pub time: WallTime,
    /// It may have begun before that, under an earlier leader.
    pub or_earlier: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// When or why to give the command.
    pub purpose: &'static str,
    pub command: String,
}

impl From<WallTime> for Since {
    fn from(time: WallTime) -> Self {
        Self { time, or_earlier: false }
    }
}

impl Concern {
    fn new(urgency: Urgency, about: About, what: impl ToString, why: impl ToString) -> Self {
        let (waiting_for, because) = (what.to_string(), why.to_string());
        Self { urgency, about, run: None, waiting_for, because, since: None, remedies: Vec::new() }
    }

    fn since(self, since: Option<impl Into<Since>>) -> Self {
        Self { since: since.map(Into::into), ..self }
    }

    fn in_run(self, run: Option<&Run>) -> Self {
        Self { run: run.map(|run| run.id.number), ..self }
    }

    fn remedy(mut self, purpose: &'static str, command: String) -> Self {
        self.remedies.push(Remedy { purpose, command });
        self
    }
}

impl State {
    /// The most urgent first.
    pub fn concerns(&self, statuses: &[PlanStatus<'_>], with_nodes: bool) -> Vec<Concern> {
        let (times, mut all) = (Times::new(self), Vec::new());
        for plan in statuses {
            all.extend(plans::of_run(self, &times, plan));
            all.extend(plan.steps.iter().flat_map(|step| plans::of_step(self, &times, step)));
            all.extend(plan.routers.iter().filter_map(|it| peers::of_router(self, &times, it)));
        }
        if with_nodes {
            all.extend(self.nodes.all().filter_map(|node| peers::of_node(self, &times, node)));
        }
        all.sort_by(|a, b| (a.urgency, &a.about).cmp(&(b.urgency, &b.about)));
        all
    }
}

/// Whether a sound fleet would not wait for this.
fn is_trouble(wait: &Wait) -> bool {
    if let Wait::Of(_, wait) = wait {
        return is_trouble(wait);
    }
    matches!(
        wait,
        Wait::Router { trouble: Some(_), .. }
            | Wait::NoNode { .. }
            | Wait::Node(..)
            | Wait::Upgrade(..)
            | Wait::Retry { .. }
            | Wait::Install
    )
}
