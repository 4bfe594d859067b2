//! Actions that run a command to its end: where, how often, and what is kept of it.

use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{Ending, Exit};
use usher_model::backoff::Backoff;
use usher_model::ids::{Edition, NodeName, StepId, UnitId};
use usher_model::spec::{Replicas, Step};

use super::Progress;
use super::install::is_opaque;
use crate::record::{Action, ActionId, Attempt, Chore, Event, EventKind, Presence, Role, Unit};
use crate::timers::Timer;
use crate::wait::distinct;
use crate::work::task_work;
use crate::{Fleet, Wait};

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), cap: Duration::from_secs(5) };
const OUTPUTS_KEPT: usize = 5;

fn command_name(chore: Chore) -> &'static str {
    match chore {
        Chore::Job => "it",
        Chore::Create => "its create command",
        Chore::Delete => "its delete command",
        Chore::Diagnose => "its diagnose command",
    }
}

fn what_happened(chore: Chore, node: &NodeName, ending: Option<&Ending>) -> String {
    let subject = command_name(chore);
    match ending.map(|ending| &ending.exit) {
        Some(Exit::Unknown) => format!(
            "the result is unknown, as node {node} was lost or rebooted while {subject} ran; it is not retried"
        ),
        Some(Exit::Code(0)) | None => format!("{subject} was stopped on {node} before it was done"),
        Some(exit) => format!("{subject} {exit} on {node}"),
    }
}

impl Fleet {
    pub(super) fn run_tasks(&mut self, id: &ActionId, chore: Chore, spec: &Arc<Step>) -> Progress {
        // Until something has run, a node that goes away can still be exchanged for another.
        if self.db.actions[id].attempts.is_empty() {
            match self.targets(id, chore, spec) {
                Some(targets) => self.db.actions.edit(id, |action| action.targets = targets),
                None if chore == Chore::Diagnose => {
                    return Progress::Skipped("there is no node to run it on".to_owned());
                }
                None => return Progress::Waiting(vec![self.no_node(spec)]),
            }
        }
        let action = self.db.actions[id].clone();
        let allowed =
            spec.job().filter(|_| chore == Chore::Job).map_or(1, |job| job.retries as usize + 1);
        let mut tries: Vec<Vec<&Attempt>> = vec![Vec::new(); action.targets.len()];
        action.attempts.iter().for_each(|attempt| tries[attempt.target].push(attempt));

        // Nothing more starts once any target has failed for good.
        for tries in &tries {
            let Some(last) = tries.last().filter(|last| last.ended.is_some() && !last.succeeded)
            else {
                continue;
            };
            let unknown = last.ending.as_ref().is_some_and(|ending| ending.exit == Exit::Unknown);
            if unknown || tries.len() >= allowed {
                let why = what_happened(chore, &last.node, last.ending.as_ref());
                let count = tries.len();
                return Progress::Failed(if count > 1 {
                    format!("{why}, at attempt {count}")
                } else {
                    why
                });
            }
        }
        let mut waits = Vec::new();
        for (target, (node, tries)) in action.targets.iter().zip(&tries).enumerate() {
            let paused = self.timers.due(&Timer::Retry(id.clone(), target)).is_some();
            waits.extend(match tries.last() {
                Some(last) if last.succeeded => None,
                Some(last) if last.ended.is_none() => {
                    self.db.units.get(&last.unit).map(|u| self.end_of(u))
                }
                Some(_) if paused => Some(Wait::Retry { attempt: tries.len() + 1, of: allowed }),
                _ => self.launch(id, chore, spec, target, node),
            });
        }
        if waits.is_empty() {
            Progress::Done(String::new())
        } else {
            Progress::Waiting(distinct(waits))
        }
    }

    /// `None` if there are too few nodes.
    fn targets(&mut self, action: &ActionId, chore: Chore, spec: &Step) -> Option<Vec<NodeName>> {
        let id = action.step_id();
        let copies =
            || self.db.steps.get(&id).into_iter().flat_map(|step| step.copies.keys()).cloned();
        let nodes: Vec<NodeName> = match (chore, spec.replicas) {
            (Chore::Delete, _) => return Some(copies().collect()),
            (Chore::Diagnose, _) => self.scene(action, spec).into_iter().collect(),
            (_, Replicas::All) => self.eligible(spec).map(|node| node.name.clone()).collect(),
            (_, Replicas::Count(1)) => self.home(&id, spec).into_iter().collect(),
            (_, Replicas::Count(count)) => {
                let fits = |node: &NodeName| {
                    self.db.nodes.get(node).is_some_and(|n| spec.matches(&n.labels))
                };
                let mut nodes: Vec<NodeName> = copies().filter(fits).take(count as usize).collect();
                nodes.extend(self.choose_nodes(&id, spec, &nodes, count as usize - nodes.len()));
                Some(nodes).filter(|nodes| nodes.len() == count as usize)?
            }
        };
        (!nodes.is_empty()).then_some(nodes)
    }

    /// The one node of the jobs and resources that run once with this selector. It changes only when
    /// it cannot take work and holds none of them.
    fn home(&mut self, id: &StepId, spec: &Step) -> Option<NodeName> {
        let homes = &self.db.plans.get(&id.plan)?.homes;
        let home = homes.iter().find(|(selector, _)| *selector == spec.nodes);
        let home =
            home.and_then(|(_, node)| self.db.nodes.get(node)).filter(|n| spec.matches(&n.labels));
        let holds = |node: &NodeName| {
            self.db.steps_of(&id.plan).any(|step| {
                let template =
                    step.copies.get(node).and_then(|copy| step.templates.get(&copy.edition));
                template.is_some_and(|t| {
                    t.spec.nodes == spec.nodes && t.spec.replicas == Replicas::Count(1)
                })
            })
        };
        if let Some(home) = home.filter(|home| home.takes_work() || holds(&home.name)) {
            return Some(home.name.clone());
        }
        let node = self.choose_nodes(id, spec, &[], 1).pop()?;
        self.db.plans.edit(&id.plan, |plan| {
            plan.homes.retain(|(selector, _)| *selector != spec.nodes);
            plan.homes.push((spec.nodes.clone(), node.clone()));
        });
        Some(node)
    }

    /// Where the step failed; or, if it never got that far, where it could have run.
    fn scene(&self, diagnosis: &ActionId, spec: &Step) -> Option<NodeName> {
        let (phase, step) = self.db.runs[&diagnosis.run].failure.as_ref()?.action.clone()?;
        let failed = self.db.actions.get(&ActionId { run: diagnosis.run.clone(), phase, step })?;
        let unfinished = failed.attempts.iter().filter(|attempt| !attempt.succeeded);
        let attempt = unfinished.max_by_key(|attempt| attempt.ended.is_some());
        let id = diagnosis.step_id();
        let node = (attempt.map(|attempt| attempt.node.clone()))
            .or(failed.targets.first().cloned())
            .or_else(|| self.db.own_units(&id).next().map(|unit| unit.node.clone()))
            .or_else(|| self.choose_nodes(&id, spec, &[], 1).pop());
        node.filter(|node| {
            self.db.nodes.get(node).is_some_and(|node| node.presence == Presence::Up)
        })
    }

    /// Starts an attempt, unless there is nothing to do (`None`) or it must wait.
    fn launch(
        &mut self,
        action: &ActionId,
        chore: Chore,
        spec: &Arc<Step>,
        target: usize,
        node: &NodeName,
    ) -> Option<Wait> {
        let id = action.step_id();
        let step = self.db.steps.get(&id);
        let foreign =
            |task: &&Unit| chore != Chore::Diagnose && task.owner.as_ref() != Some(action);
        let earlier = self.tasks_on(&id, node).find(foreign).map(|task| self.end_of(task));
        let (spec, edition) = match chore {
            Chore::Create if step?.has_copy(node, spec) && !is_opaque(spec) => return None,
            Chore::Create => (spec.clone(), step?.rolling?.edition),
            Chore::Delete => {
                let edition = step?.copies.get(node)?.edition;
                (step?.templates.get(&edition)?.spec.clone(), edition)
            }
            Chore::Job | Chore::Diagnose => (spec.clone(), Edition::default()),
        };
        task_work(chore, &spec)?;
        // What clears up after a step also runs on a node that is drained.
        let up = self.db.nodes.get(node).is_some_and(|node| node.presence == Presence::Up);
        let closed =
            self.closure(node).filter(|_| !up || matches!(chore, Chore::Job | Chore::Create));
        let untried =
            !self.db.actions[action].attempts.iter().any(|attempt| attempt.target == target);
        if closed.is_some() && untried && spec.replicas == Replicas::All && chore != Chore::Delete {
            return None;
        }
        let unreachable =
            || (!self.is_reachable(node)).then(|| Wait::Node(node.clone(), "not connected"));
        let old = self.upgrade(node, &spec).filter(|_| chore == Chore::Create);
        if let Some(wait) = closed.or(self.absence(node)).or_else(unreachable).or(old).or(earlier) {
            return Some(wait);
        }
        let unit = self.spawn_task(&id, node, chore, spec, edition);
        self.add_attempt(action, &unit, target);
        Some(self.end_of(&self.db.units[&unit]))
    }

    pub(super) fn add_attempt(&mut self, action: &ActionId, id: &UnitId, target: usize) {
        self.db.units.edit(id, |unit| unit.owner = Some(action.clone()));
        let unit = &self.db.units[id];
        let attempt = Attempt {
            unit: id.clone(),
            node: unit.node.clone(),
            target,
            started: unit.created,
            ended: None,
            succeeded: false,
            ending: None,
        };
        self.db.actions.edit(action, |action| action.attempts.push(attempt));
    }

    /// The first word on an attempt stands: an unknown result stays so if its node comes back.
    pub(crate) fn end_attempt(&mut self, id: &UnitId, succeeded: bool, ending: Option<Ending>) {
        let unit = self.db.units[id].clone();
        self.update_copy(&unit, succeeded);
        if let Role::Task(chore, _) = unit.role
            && !succeeded
            && unit.is_wanted()
        {
            let message = format!("{id}: {}", what_happened(chore, &unit.node, ending.as_ref()));
            self.record(Event::new(EventKind::AttemptFailed, message).of_unit(&unit));
        }
        let Some(owner) = &unit.owner else { return };
        let (now, mut pause) = (self.now, None);
        self.db.actions.edit(owner, |action| {
            let open = |attempt: &&mut Attempt| attempt.unit == *id && attempt.ended.is_none();
            let Some(attempt) = action.attempts.iter_mut().find(open) else { return };
            (attempt.ended, attempt.succeeded, attempt.ending) =
                (Some(now.wall), succeeded, ending);
            let target = attempt.target;
            if !succeeded && !action.state.is_over() {
                let tries =
                    action.attempts.iter().filter(|attempt| attempt.target == target).count();
                pause = Some((target, RETRY.after(u32::try_from(tries).unwrap_or(u32::MAX))));
            }
            trim_outputs(action);
        });
        if let Some((target, pause)) = pause {
            self.timers.set(Timer::Retry(owner.clone(), target), now.time + pause);
        }
        self.dirty.actions.insert(owner.clone());
    }
}

/// Keeps the output of the latest few that succeeded, and of the latest few that did not. Those that
/// usher itself stopped, after a failure, must not push that failure out.
fn trim_outputs(action: &mut Action) {
    let mut seen = [0; 3];
    for attempt in action.attempts.iter_mut().rev() {
        let Some(ending) = &mut attempt.ending else { continue };
        let stopped = action.ended.is_some() && attempt.ended > action.ended;
        let class = if attempt.succeeded { 0 } else { 1 + usize::from(stopped) };
        seen[class] += 1;
        if seen[class] > OUTPUTS_KEPT {
            ending.output = String::new();
        }
    }
}
