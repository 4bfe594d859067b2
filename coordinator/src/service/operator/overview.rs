//! `GetOverview`: all that one live page shows, from one snapshot.

use std::time::Instant;

use tokio::runtime::Handle;
use tonic::Status;
use usher_fleet::record::{Event, Node, NodeState, PlanRevision, Run, Unit};
use usher_fleet::view::{
    Concern, ConditionKind, LeaseView, PlanStatus, RouterState, RouterView, StepStatus, UnitState,
    UnitView,
};
use usher_fleet::{Rejection, State};
use usher_model::ids::{NodeName, PlanName};
use usher_proto::field::{or_empty, parse_optional};
use usher_proto::v1::{GetOverviewRequest, GetOverviewResponse, List, StepOutline};

use super::window::{Standing, Windows};
use crate::leader::Leader;
use crate::limits;
use crate::service::wire::{self, Output, overview};
use crate::service::{Api, refusal};

impl Api {
    pub(super) async fn overview(
        &self,
        leader: &Leader,
        request: GetOverviewRequest,
        output: Output,
    ) -> Result<GetOverviewResponse, Status> {
        let question = Question {
            plan: parse_optional("plan", &request.plan)?,
            node: parse_optional("node", &request.node)?,
            run: request.run,
            output,
        };
        let windows = Windows::new(request.windows)?;
        let (turn, runtime) = (self.overviews.clone().acquire_owned().await, Handle::current());
        let read = leader.read(move |fleet| {
            let began = Instant::now();
            let answer = question.answer(fleet, windows);
            // The rest is kept even if the caller has gone.
            let rest = began.elapsed() * limits::OVERVIEW_REST;
            runtime.spawn(async move { (tokio::time::sleep(rest).await, drop(turn)) });
            answer
        });
        let mut answer = read.await?.map_err(refusal)?;
        answer.leader = self.seat.address().into();
        answer.warnings.extend(self.own_warnings());
        Ok(answer)
    }
}

struct Question {
    plan: Option<PlanName>,
    node: Option<NodeName>,
    run: Option<u64>,
    output: Output,
}

impl Question {
    fn answer(
        &self,
        fleet: &State,
        mut windows: Windows,
    ) -> Result<GetOverviewResponse, Rejection> {
        let mut answer = GetOverviewResponse { warnings: fleet.warnings(), ..Default::default() };
        self.add_plans(fleet, &mut windows, &mut answer)?;
        self.add_peers(fleet, &mut windows, &mut answer)?;
        self.add_history(fleet, &mut windows, &mut answer)?;
        Ok(GetOverviewResponse { extents: windows.extents, ..answer })
    }

    fn add_plans(
        &self,
        fleet: &State,
        windows: &mut Windows,
        answer: &mut GetOverviewResponse,
    ) -> Result<(), Rejection> {
        let lists = [List::Concerns, List::Plans, List::Steps, List::Drains];
        let plans = match &self.plan {
            _ if self.node.is_some() || !lists.iter().any(|list| windows.wants(*list)) => {
                Vec::new()
            }
            Some(plan) => vec![fleet.status(plan)?],
            None => fleet.plan_names().iter().filter_map(|it| fleet.status(it).ok()).collect(),
        };
        let concerns = || {
            let mut all = fleet.concerns(&plans, self.plan.is_none());
            if let Some(node) = &self.node {
                all.retain(|it| it.about == usher_fleet::view::About::Node(node.clone()));
            }
            all
        };
        let standing = |it: &Concern| Standing { state: it.urgency.name(), rank: 0 };
        let concerns = windows.take(List::Concerns, concerns, standing, |it| {
            let it = overview::concern(it);
            format!(
                "{}/{} {} {} {} {}",
                it.plan, it.step, it.router, it.node, it.waiting_for, it.because
            )
        });
        answer.concerns = concerns.iter().map(overview::concern).collect();
        let shown =
            windows.take(List::Plans, || &plans, |it| plan_standing(it), |it| it.name.to_string());
        answer.plans = shown.into_iter().map(overview::plan).collect();

        let Some(plan) = plans.first().filter(|_| self.plan.is_some()) else { return Ok(()) };
        let standing = |it: &&StepStatus<'_>| Standing { state: it.state.name(), rank: 0 };
        let text = |it: &&StepStatus<'_>| format!("{} {} {}", it.id, it.kind, it.message);
        let steps = windows.take(List::Steps, || &plan.steps, standing, text);
        answer.counts = steps.iter().flat_map(|step| overview::counts(fleet, step)).collect();
        answer.steps = steps.iter().map(|step| wire::bare_step(step, self.output)).collect();
        if windows.wants(List::Steps) {
            answer.outline = outline(fleet.revision(&plan.name, None));
        }
        let drains = || plan.steps.iter().flat_map(|step| fleet.drains(&step.id));
        let text = |unit: &&Unit| format!("{} {}", unit.id, unit.node);
        let drains = windows.take(List::Drains, drains, |_| Standing::NONE, text);
        answer.drains =
            drains.into_iter().filter_map(|it| fleet.drain(it)).map(overview::drain).collect();
        Ok(())
    }

    fn add_peers(
        &self,
        fleet: &State,
        windows: &mut Windows,
        answer: &mut GetOverviewResponse,
    ) -> Result<(), Rejection> {
        let in_plan = |plan: &PlanName| self.plan.as_ref().is_none_or(|wanted| wanted == plan);
        let node = self.node.as_ref().map(|name| fleet.node(name)).transpose()?;
        let instances = || match node {
            Some(node) => {
                node.units.into_iter().filter(|it| in_plan(&it.unit.id.step.plan)).collect()
            }
            None => fleet.instances(self.plan.as_ref()),
        };
        let instances = windows.take(List::Instances, instances, instance_standing, |it| {
            let (unit, version) = (it.unit, it.version.unwrap_or_default());
            format!("{} {} {version} {} {}", unit.id, unit.node, or_empty(it.address), it.message)
        });
        answer.instances = instances.iter().map(|it| wire::instance(it, self.output)).collect();

        let nodes = || {
            fleet
                .node_records()
                .filter(|(it, _)| self.node.as_ref().is_none_or(|name| *name == it.name))
        };
        let nodes = windows.take(List::Nodes, nodes, node_standing, |(node, _)| {
            let labels = node.labels.iter().map(|(key, value)| format!(" {key}={value}"));
            format!("{} {}{}", node.name, node.address, labels.collect::<String>())
        });
        for (node, _) in nodes {
            let mut view = fleet.node(&node.name)?;
            let instances = std::mem::take(&mut view.units).len();
            answer.instances_on.insert(node.name.to_string(), wire::count(instances));
            answer.nodes.push(wire::node(&view, self.output));
        }

        let routers = || fleet.routers().into_iter().filter(|it| in_plan(&it.router.service.plan));
        let standing = |it: &RouterView<'_>| Standing {
            state: it.state.name(),
            rank: u8::from(it.state == RouterState::Live) + u8::from(it.doubt.is_none()),
        };
        let routers =
            windows.take(List::Routers, routers, standing, |RouterView { router, .. }| {
                format!("{} {} {}", router.id, router.service, router.kind)
            });
        answer.routers = routers.iter().map(wire::router).collect();

        let is_wanted = |it: &LeaseView<'_>| match it.lease.name.singleton() {
            Some(service) => in_plan(&service.plan),
            None => self.plan.is_none(),
        };
        let leases = || fleet.leases().into_iter().filter(is_wanted);
        let text = |it: &LeaseView<'_>| format!("{} {}", it.lease.name, it.lease.holder);
        let leases = windows.take(List::Leases, leases, |_| Standing::NONE, text);
        answer.leases = leases.iter().map(wire::lease).collect();
        Ok(())
    }

    fn add_history(
        &self,
        fleet: &State,
        windows: &mut Windows,
        answer: &mut GetOverviewResponse,
    ) -> Result<(), Rejection> {
        let is_wanted = |event: &&Event| {
            (self.plan.is_none() || event.plan == self.plan)
                && (self.node.is_none() || event.node == self.node)
        };
        let events = || fleet.events(0).rev().filter(is_wanted);
        let events = windows.take(
            List::Events,
            events,
            |_| Standing::NONE,
            |event| {
                let (plan, actor) = (or_empty(event.plan.as_ref()), or_empty(event.actor.as_ref()));
                format!("{} {} {plan} {actor}", event.kind, event.message)
            },
        );
        answer.events = events.into_iter().map(wire::event).collect();

        let Some(plan) = &self.plan else { return Ok(()) };
        let listed = |run: &Run| wire::listed_run(run, fleet.revision(plan, Some(run.revision)));
        let runs = || fleet.runs(plan).unwrap_or_default().into_iter().rev();
        let standing = |run: &&Run| Standing {
            state: run.outcome().map_or("running", |it| it.name()),
            rank: 0,
        };
        let runs = windows.take(List::Runs, runs, standing, |run| {
            let failure = run.failure.as_ref().map_or("", |it| &it.message);
            format!("{} {} {} {failure}", run.id.number, run.kind.name(), run.actor)
        });
        answer.runs = runs.into_iter().map(listed).collect();
        if let Some(number) = self.run {
            let view = fleet.run(plan, super::given(number))?;
            answer.outline = outline(fleet.revision(plan, Some(view.run.revision)));
            answer.run = Some(wire::run(&view, self.output));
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
