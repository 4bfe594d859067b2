//! What someone on call should look at: who waits for what, why, and since when.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::ids::{NodeName, PlanName, RouterId, StepId};
use usher_model::time::{Time, WallTime};

use super::{ConditionKind, PlanStatus, Reason, RouterState, RouterView, StepState, StepStatus};
use crate::decide::node_waits;
use crate::named::named;
use crate::record::{CordonState, EventKind, Life, Node, Presence, Run};
use crate::{CanaryWait, State, Wait};

/// What a new leader finds within this time may have begun under an earlier one.
const TAKEOVER: Duration = Duration::from_secs(5);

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
    pub since: Option<WallTime>,
    /// It may have begun before `since`, under an earlier leader.
    pub or_earlier: bool,
    pub remedy: Option<Remedy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy {
    /// When or why to give the command.
    pub purpose: &'static str,
    pub command: String,
}

impl Concern {
    fn new(urgency: Urgency, about: About, waiting_for: String, because: String) -> Self {
        Self {
            urgency,
            about,
            run: None,
            waiting_for,
            because,
            since: None,
            or_earlier: false,
            remedy: None,
        }
    }

    fn since(self, since: Option<WallTime>) -> Self {
        Self { since, ..self }
    }

    fn in_run(self, run: Option<&Run>) -> Self {
        Self { run: run.map(|run| run.id.number), ..self }
    }

    fn remedy(self, purpose: &'static str, command: String) -> Self {
        Self { remedy: Some(Remedy { purpose, command }), ..self }
    }
}

impl State {
    /// The most urgent first.
    pub fn concerns(&self, plans: &[PlanStatus<'_>], with_nodes: bool) -> Vec<Concern> {
        let finder = Finder::new(self);
        let mut all = Vec::new();
        for plan in plans {
            all.extend(finder.of_run(plan));
            all.extend(plan.steps.iter().filter_map(|step| finder.of_waits(step)));
            all.extend(plan.steps.iter().filter_map(of_condition));
            all.extend(plan.routers.iter().filter_map(|router| finder.of_router(router)));
        }
        if with_nodes {
            all.extend(self.nodes.all().filter_map(|node| finder.of_node(node)));
        }
        all.sort_by(|a, b| (a.urgency, &a.about).cmp(&(b.urgency, &b.about)));
        all
    }
}

struct Finder<'a> {
    state: &'a State,
    /// The latest events that begin a wait. Unlike the leader's memory, they outlast its term.
    events: BTreeMap<(EventKind, About), WallTime>,
}

impl<'a> Finder<'a> {
    fn new(state: &'a State) -> Self {
        use EventKind::{CanaryWaiting, NodeDrainFailed, NodeLost, RunPaused};
        let kinds = [CanaryWaiting, NodeDrainFailed, NodeLost, RunPaused];
        let events = state.events(0).filter(|it| kinds.contains(&it.kind)).filter_map(|event| {
            let about = match (event.plan.clone(), event.step.clone()) {
                (Some(plan), Some(step)) => About::Step(StepId { plan, step }),
                (Some(plan), None) => About::Plan(plan),
                (None, _) => About::Node(event.node.clone()?),
            };
            Some(((event.kind, about), event.time))
        });
        Self { state, events: events.collect() }
    }

    fn since_event(&self, concern: Concern, kind: EventKind) -> Concern {
        let time = self.events.get(&(kind, concern.about.clone())).copied();
        concern.since(time)
    }

    /// For a time that only this leader's memory holds.
    fn since_noted(&self, concern: Concern, time: Option<WallTime>) -> Concern {
        let or_earlier = time.is_some_and(|time| time.since(self.state.term.began) < TAKEOVER);
        Concern { or_earlier, ..concern.since(time) }
    }

    fn since_heard(&self, concern: Concern, heard: Option<Time>) -> Concern {
        let clock = &self.state.clock;
        let ago = heard.and_then(|heard| u64::try_from((clock.now() - heard).as_micros()).ok());
        self.since_noted(concern, ago.map(|ago| WallTime(clock.wall().0.saturating_sub(ago))))
    }

    fn of_run(&self, plan: &PlanStatus<'_>) -> Option<Concern> {
        let (name, latest) = (&plan.name, plan.run?);
        let concern =
            |what, why| Concern::new(Urgency::Person, About::Plan(name.clone()), what, why);
        if latest.ended.is_none() {
            let by = latest.paused_by.as_ref()?;
            let what = format!("a person to resume run {}", latest.id.number);
            let paused =
                self.since_event(concern(what, format!("{by} paused it")), EventKind::RunPaused);
            return Some(
                paused.in_run(Some(latest)).remedy("To go on", format!("usher resume {name}")),
            );
        }
        plan.conditions.iter().find(|it| it.status && it.reason == Reason::RunFailed)?;
        let (run, failure) = self.state.runs.of_plan(name).rev().find_map(|run| {
            Some((run, run.failure.as_ref().filter(|failure| !failure.cancelled)?))
        })?;
        let number = run.id.number;
        let why = format!("run {number} failed: {}", failure.message);
        let failed = concern("an apply or a rollback that succeeds".into(), why).since(run.ended);
        Some(
            failed
                .in_run(Some(run))
                .remedy("For the evidence", format!("usher describe {name} --run {number}")),
        )
    }

    fn of_waits(&self, step: &StepStatus<'_>) -> Option<Concern> {
        let (state, id) = (self.state, &step.id);
        // What a step waits for in its own plan has a concern of its own.
        let mut waits = step.waits.iter().filter(|wait| {
            !matches!(wait, Wait::Stage { .. } | Wait::Needs(_) | Wait::Paused { .. })
        });
        let wait = waits.clone().find(|wait| is_trouble(wait)).or_else(|| waits.next())?;
        let run = state.runs.under_way(&id.plan);
        let about = About::Step(id.clone());
        if let Wait::Canary(_, number, CanaryWait::Promotion) = wait {
            let what = format!("a person to promote {number}");
            let why = "that step has `promote: manual`".to_owned();
            let concern = Concern::new(Urgency::Person, about, what, why);
            let concern = self.since_event(concern, EventKind::CanaryWaiting);
            return Some(concern.in_run(run).remedy("To go further", wait.command()?));
        }
        let (action, degraded) = (state.runs.active(id), step.state == StepState::Degraded);
        let why = match run.filter(|_| action.is_some()) {
            Some(run) => match &run.failure {
                Some(failure) => format!("run {} is halting: {}", run.id.number, failure.message),
                None => format!("run {} ({}) is under way", run.id.number, run.kind.name()),
            },
            None if degraded => format!("it has {} of {} ready", step.ready, step.desired),
            None => "one of its instances is being moved, replaced or stopped".to_owned(),
        };
        let halting = run.is_some_and(|run| run.failure.is_some());
        let troubled = degraded || halting || is_trouble(wait);
        let urgency = if troubled { Urgency::Trouble } else { Urgency::Progress };
        let concern = Concern::new(urgency, about, wait.to_string(), why).in_run(action.and(run));
        if let Wait::Router { unit, .. } = wait
            && let Some(Life::Draining(draining)) = state.units.get(unit).map(|it| &it.life)
        {
            return Some(concern.since(Some(draining.started)));
        }
        Some(match state.waits.since(id, wait) {
            noted @ Some(_) => self.since_noted(concern, noted),
            None => concern.since(action.and_then(|action| {
                let action = state.runs.action(action)?;
                action.waited.last().map(|it| it.from).or(action.started)
            })),
        })
    }

    fn of_router(&self, view: &RouterView<'_>) -> Option<Concern> {
        let (id, service) = (&view.router.id, &view.router.service);
        let concern = |what: &str, why| {
            Concern::new(
                Urgency::Trouble,
                About::Router(id.clone(), service.clone()),
                what.into(),
                why,
            )
        };
        match view.state {
            _ if view.router.transient => None,
            RouterState::Live | RouterState::Starting => None,
            RouterState::Silent => {
                let why = format!("it is silent, and each drain of {service} needs its word");
                let silent =
                    self.since_heard(concern("a sign of life", why), self.state.routers.heard(id));
                Some(silent.remedy("If its balancer is gone", format!("usher router forget {id}")))
            }
            RouterState::Faulty => {
                let contact = self.state.routers.contact(id)?;
                let faulted =
                    contact.link.as_ref().filter(|it| it.fault.is_some()).map(|it| it.faulted);
                let why = format!("it has a fault: {}", contact.trouble()?);
                Some(self.since_noted(concern("its balancer to work", why), faulted))
            }
        }
    }

    fn of_node(&self, node: &Node) -> Option<Concern> {
        let (nodes, name) = (&self.state.nodes, &node.name);
        let concern = |urgency, what: &str, why: &str| {
            Concern::new(urgency, About::Node(name.clone()), what.into(), why.into())
        };
        if node.presence == Presence::Lost {
            let lost = concern(Urgency::Trouble, "its agent to return", "its lease has expired");
            let lost = self.since_event(lost, EventKind::NodeLost);
            return Some(
                lost.remedy("If it is gone for good", format!("usher node forget {name}")),
            );
        } else if node.is_present() && nodes.stream(name).is_none() {
            let away = concern(Urgency::Trouble, "its agent", "it has no connection to the leader");
            return Some(self.since_heard(away, nodes.heard(name)));
        }
        let cordon = node.cordon.as_ref()?;
        match &cordon.state {
            CordonState::Drained => None,
            CordonState::Draining => {
                let what = node_waits(self.state, node).first()?.to_string();
                Some(
                    concern(Urgency::Progress, &what, "it is being drained")
                        .since(Some(cordon.started)),
                )
            }
            CordonState::Failed(why) => {
                let what = "a person to drain it again or resume it";
                let failed = concern(Urgency::Person, what, &format!("its drain failed: {why}"));
                let failed = self.since_event(failed, EventKind::NodeDrainFailed);
                Some(failed.remedy("To try again", format!("usher node drain {name}")))
            }
        }
    }
}

/// What is wrong with a step, and is not one of its waits.
fn of_condition(step: &StepStatus<'_>) -> Option<Concern> {
    let degraded = step.conditions.iter().find(|it| it.kind == ConditionKind::Degraded)?;
    let what = match degraded.reason {
        _ if !degraded.status => return None,
        Reason::InstancesDown if !step.waits.is_empty() => return None,
        Reason::InstancesDown => "its instances to take requests",
        Reason::NeedDown => "what it needs of another plan",
        Reason::ServiceMissing => "its service",
        Reason::StaleAddresses => "its instances to get the new addresses",
        Reason::RunFailed => "the old release to return",
        Reason::Misplaced | Reason::Drifted | Reason::Unwatched | Reason::DeleteFailed => {
            "a repair"
        }
        Reason::Ready
        | Reason::RouterDown
        | Reason::NoneReady
        | Reason::NotInstalled
        | Reason::Removing
        | Reason::RunUnderWay
        | Reason::RunHalting
        | Reason::RemoveWhen
        | Reason::Idle
        | Reason::AsExpected => return None,
    };
    let (about, why) = (About::Step(step.id.clone()), degraded.message.clone());
    let concern = Concern::new(Urgency::Trouble, about, what.into(), why);
    Some(concern.remedy("For the evidence", format!("usher describe {}", step.id)))
}

/// Whether a sound fleet would not wait for this.
fn is_trouble(wait: &Wait) -> bool {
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
