//! What is in each list of an overview, in what order, and what a search looks at.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use usher_fleet::record::{Event, Node, NodeState, PlanRevision, Run, Unit};
use usher_fleet::view::{
    About, Concern, ConditionKind, LeaseView, PlanStatus, RouterState, RouterView, StepStatus,
    UnitState, UnitView,
};
use usher_fleet::{Rejection, State};
use usher_model::ids::{NodeName, PlanName, StepId};
use usher_proto::field::or_empty;
use usher_proto::v1::{GetOverviewResponse, List, StepOutline};

use super::window::{Rows, Standing, Windows};
use crate::limits;
use crate::service::operator::given;
use crate::service::wire::{self, Output, overview};

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Scope {
    pub plan: Option<PlanName>,
    pub node: Option<NodeName>,
}

type Statuses<'a> = OnceCell<Result<Vec<PlanStatus<'a>>, Rejection>>;

/// Those of one scope, which all its questions share.
pub(super) struct Lists<'s, 'a> {
    fleet: &'a State,
    scope: &'a Scope,
    statuses: &'s Statuses<'a>,
    concerns: Rows<Concern>,
    plans: Rows<&'s PlanStatus<'a>>,
    instances: Rows<UnitView<'a>>,
    nodes: Rows<(&'a Node, bool)>,
    routers: Rows<RouterView<'a>>,
    leases: Rows<LeaseView<'a>>,
    events: Rows<&'a Event>,
}

/// One question, and its answer so far.
struct Draft {
    windows: Windows,
    output: Output,
    answer: GetOverviewResponse,
}

impl<'s, 'a> Lists<'s, 'a> {
    pub fn new(fleet: &'a State, scope: &'a Scope, statuses: &'s Statuses<'a>) -> Self {
        let (concerns, plans, instances, nodes, routers, leases, events) = Default::default();
        Self { fleet, scope, statuses, concerns, plans, instances, nodes, routers, leases, events }
    }

    pub fn answer(
        &self,
        windows: Windows,
        run: Option<u64>,
        output: Output,
    ) -> Result<GetOverviewResponse, Rejection> {
        let mut draft = Draft { windows, output, answer: GetOverviewResponse::default() };
        let lists = [List::Concerns, List::Plans, List::Steps, List::Drains];
        if lists.into_iter().any(|list| draft.windows.wants(list)) {
            let statuses = self.statuses()?;
            self.add_plans(statuses, &mut draft);
            if let (Some(_), [plan]) = (&self.scope.plan, statuses) {
                self.add_steps(plan, &mut draft);
            }
        }
        self.add_nodes(&mut draft)?;
        self.add_peers(&mut draft);
        self.add_history(run, &mut draft)?;
        Ok(GetOverviewResponse { extents: draft.windows.extents, ..draft.answer })
    }

    fn statuses(&self) -> Result<&'s [PlanStatus<'a>], Rejection> {
        let fleet = self.fleet;
        let statuses = self.statuses.get_or_init(|| match self.scope {
            Scope { node: Some(_), .. } => Ok(Vec::new()),
            Scope { plan: Some(plan), .. } => Ok(vec![fleet.status(plan)?]),
            Scope { .. } => Ok(fleet.statuses()),
        });
        statuses.as_deref().map_err(Clone::clone)
    }

    fn has_plan(&self, plan: Option<&PlanName>) -> bool {
        self.scope.plan.is_none() || self.scope.plan.as_ref() == plan
    }

    fn has_node(&self, node: Option<&NodeName>) -> bool {
        self.scope.node.is_none() || self.scope.node.as_ref() == node
    }

    fn add_plans(&self, plans: &'s [PlanStatus<'a>], Draft { windows, answer, .. }: &mut Draft) {
        let is_wanted =
            |it: &Concern| !matches!(&it.about, About::Node(node) if !self.has_node(Some(node)));
        let concerns =
            || self.fleet.concerns(plans, self.scope.plan.is_none()).into_iter().filter(is_wanted);
        let standing = |it: &Concern| Standing { state: it.urgency.name(), rank: 0 };
        let concerns = windows.take(List::Concerns, &self.concerns, concerns, standing, |it| {
            let it = overview::concern(it);
            format!(
                "{}/{} {} {} {} {}",
                it.plan, it.step, it.router, it.node, it.waiting_for, it.because
            )
        });
        answer.concerns = concerns.iter().map(overview::concern).collect();
        let name = |plan: &&PlanStatus<'_>| plan.name.to_string();
        let plans = windows.take(List::Plans, &self.plans, || plans, |it| plan_standing(it), name);
        answer.plans = plans.into_iter().map(overview::plan).collect();
    }

    fn add_steps(&self, plan: &PlanStatus<'_>, Draft { windows, output, answer }: &mut Draft) {
        let fleet = self.fleet;
        let standing = |it: &&StepStatus<'_>| Standing { state: it.state.name(), rank: 0 };
        let text = |it: &&StepStatus<'_>| format!("{} {} {}", it.id, it.kind, it.message);
        let steps = windows.take(List::Steps, &Rows::default(), || &plan.steps, standing, text);
        answer.counts = steps.iter().flat_map(|step| overview::counts(fleet, step)).collect();
        answer.steps = steps.iter().map(|step| wire::bare_step(step, *output)).collect();
        if windows.wants(List::Steps) {
            answer.outline = outline(fleet.revision(&plan.name, None));
            let needs = answer.outline.iter().flat_map(|step| &step.needs);
            let needed: BTreeSet<StepId> = needs.filter_map(|name| name.parse().ok()).collect();
            let state = |id: StepId| (id.to_string(), fleet.step_state(&id).to_string());
            answer.needed_states = needed.into_iter().map(state).collect();
        }
        let drains = || plan.steps.iter().flat_map(|step| fleet.drains(&step.id));
        let text = |unit: &&Unit| format!("{} {}", unit.id, unit.node);
        let drains = windows.take(List::Drains, &Rows::default(), drains, |_| Standing::NONE, text);
        answer.drains =
            drains.into_iter().filter_map(|it| fleet.drain(it)).map(overview::drain).collect();
    }

    fn add_nodes(&self, Draft { windows, output, answer }: &mut Draft) -> Result<(), Rejection> {
        let fleet = self.fleet;
        let node = self.scope.node.as_ref().map(|name| fleet.node(name)).transpose()?;
        let instances = || match (node, self.statuses.get()) {
            (Some(node), _) => node
                .units
                .into_iter()
                .filter(|it| self.has_plan(Some(&it.unit.id.step.plan)))
                .collect(),
            (None, Some(Ok(plans))) => {
                plans.iter().flat_map(|it| &it.steps).flat_map(|it| it.units.clone()).collect()
            }
            (None, _) => fleet.instances(self.scope.plan.as_ref()),
        };
        let instances =
            windows.take(List::Instances, &self.instances, instances, instance_standing, |it| {
                let (unit, version) = (it.unit, it.version.unwrap_or_default());
                format!(
                    "{} {} {version} {} {}",
                    unit.id,
                    unit.node,
                    or_empty(it.address),
                    it.message
                )
            });
        answer.instances = instances.iter().map(|it| wire::instance(it, *output)).collect();

        let nodes = || fleet.node_records().filter(|(node, _)| self.has_node(Some(&node.name)));
        let nodes = windows.take(List::Nodes, &self.nodes, nodes, node_standing, |(node, _)| {
            let labels = node.labels.iter().map(|(key, value)| format!(" {key}={value}"));
            format!("{} {}{}", node.name, node.address, labels.collect::<String>())
        });
        for (node, _) in nodes {
            let mut view = fleet.node(&node.name)?;
            let instances = std::mem::take(&mut view.units).len();
            answer.instances_on.insert(node.name.to_string(), wire::count(instances));
            answer.nodes.push(wire::node(&view, *output));
        }
        Ok(())
    }

    fn add_peers(&self, Draft { windows, answer, .. }: &mut Draft) {
        let routers = || {
            self.fleet
                .routers()
                .into_iter()
                .filter(|it| self.has_plan(Some(&it.router.service.plan)))
        };
        let standing = |it: &RouterView<'_>| Standing {
            state: it.state.name(),
            rank: u8::from(it.state == RouterState::Live) + u8::from(it.doubt.is_none()),
        };
        let text = |it: &RouterView<'_>| {
            format!("{} {} {}", it.router.id, it.router.service, it.router.kind)
        };
        let routers = windows.take(List::Routers, &self.routers, routers, standing, text);
        answer.routers = routers.iter().map(wire::router).collect();

        let is_wanted = |it: &LeaseView<'_>| {
            self.has_plan(it.lease.name.singleton().map(|it| it.plan).as_ref())
        };
        let leases = || self.fleet.leases().into_iter().filter(is_wanted);
        let text = |it: &LeaseView<'_>| format!("{} {}", it.lease.name, it.lease.holder);
        let leases = windows.take(List::Leases, &self.leases, leases, |_| Standing::NONE, text);
        answer.leases = leases.iter().map(wire::lease).collect();
    }

    fn add_history(
        &self,
        run: Option<u64>,
        Draft { windows, output, answer }: &mut Draft,
    ) -> Result<(), Rejection> {
        let fleet = self.fleet;
        let is_wanted =
            |it: &&Event| self.has_plan(it.plan.as_ref()) && self.has_node(it.node.as_ref());
        let events = || fleet.events(0).rev().filter(is_wanted);
        let events = windows.take(
            List::Events,
            &self.events,
            events,
            |_| Standing::NONE,
            |event| {
                let plan = event.plan.as_ref().map_or("", PlanName::as_str);
                [
                    event.kind.name(),
                    &event.message,
                    plan,
                    event.actor.as_deref().unwrap_or_default(),
                ]
                .join(" ")
            },
        );
        answer.events = events.into_iter().map(wire::event).collect();

        let Some(plan) = &self.scope.plan else { return Ok(()) };
        let listed = |run: &Run| wire::listed_run(run, fleet.revision(plan, Some(run.revision)));
        let runs = || fleet.runs(plan).unwrap_or_default().into_iter().rev();
        let standing = |run: &&Run| Standing {
            state: run.outcome().map_or("running", |it| it.name()),
            rank: 0,
        };
        let runs = windows.take(List::Runs, &Rows::default(), runs, standing, |run| {
            let failure = run.failure.as_ref().map_or("", |it| &it.message);
            format!("{} {} {} {failure}", run.id.number, run.kind.name(), run.actor)
        });
        answer.runs = runs.into_iter().map(listed).collect();
        if let Some(number) = run {
            let view = fleet.run(plan, given(number))?;
            answer.outline = outline(fleet.revision(plan, Some(view.run.revision)));
            answer.run = Some(wire::run(&view, *output));
        }
        Ok(())
    }
}

fn outline(revision: Option<&PlanRevision>) -> Vec<StepOutline> {
    let small = revision.filter(|it| it.plan.steps.len() <= limits::ROWS);
    small.map(|it| StepOutline::of(&it.plan)).unwrap_or_default()
}

fn plan_standing(plan: &PlanStatus<'_>) -> Standing {
    let is = |kind| plan.conditions.iter().any(|it| it.kind == kind && it.status);
    let (state, rank) =
        match [ConditionKind::Available, ConditionKind::Degraded, ConditionKind::Progressing]
            .map(is)
        {
            [false, ..] => ("unavailable", 0),
            [true, true, _] => ("degraded", 1),
            [true, false, true] => ("progressing", 2),
            [true, false, false] => ("available", 3),
        };
    Standing { state, rank }
}

fn instance_standing(view: &UnitView<'_>) -> Standing {
    use UnitState::*;
    let rank = match view.state {
        Lost | Exited | Restarting | Unready => 0,
        Preparing | Starting | Reloading | Draining | Stopping | Running => 1,
        Ready | Prepared | Standby => 2,
    };
    Standing { state: view.state.name(), rank }
}

fn node_standing((node, connected): &(&Node, bool)) -> Standing {
    let state = node.state();
    Standing { state: state.name(), rank: u8::from(state == NodeState::Up && *connected) }
}
