//! Actions that run a command to its end: where, and how often.

use std::sync::Arc;

use usher_model::agent::{Ending, Exit};
use usher_model::ids::{Edition, NodeName, StepId};
use usher_model::spec::{Replicas, Step};

use super::action::Work;
use super::place::{choose_nodes, no_node};
use super::ready::end_of;
use super::replica::unprepared;
use super::{Move, Task, upkeep};
use crate::planted::Bug;
use crate::record::{Action, ActionId, Attempt, Installed, NodeState, TaskKind, Unit};
use crate::state::Deadline;
use crate::wait::distinct;
use crate::work::task_work;
use crate::{State, Wait};

pub(crate) fn what_happened(kind: TaskKind, node: &NodeName, ending: Option<&Ending>) -> String {
    let subject = match kind {
        TaskKind::Job => "it",
        TaskKind::Create => "its create command",
        TaskKind::Prune => "its pruning",
        TaskKind::Delete => "its delete command",
        TaskKind::Diagnose => "its diagnose command",
    };
    match ending.map(|ending| &ending.exit) {
        Some(Exit::Unknown) => format!(
            "the result is unknown, as node {node} was lost or rebooted while {subject} ran; it is not retried"
        ),
        Some(Exit::Code(0)) | None => format!("{subject} was stopped on {node} before it was done"),
        Some(exit) => format!("{subject} {exit} on {node}"),
    }
}

pub(super) fn run(state: &State, action: &Action, kind: TaskKind, spec: &Arc<Step>) -> Work {
    let id = &action.id;
    // Until something has run, a node that goes away can still be exchanged for another.
    if action.attempts.is_empty() {
        match targets(state, id, kind, spec) {
            Some(targets) if targets == action.targets => {}
            Some(targets) => {
                let once = spec.replicas == Replicas::Count(1)
                    && matches!(kind, TaskKind::Job | TaskKind::Create);
                let home = once.then(|| {
                    Move::SetHome(id.run.plan.clone(), spec.nodes.clone(), targets[0].clone())
                });
                return Work::Moving(
                    home.into_iter().chain([Move::Aim(id.clone(), targets)]).collect(),
                );
            }
            None if kind == TaskKind::Diagnose => {
                return Work::Skipped("there is no node to run it on".to_owned());
            }
            None => return Work::Waiting(vec![no_node(state, spec)]),
        }
    }
    let allowed =
        spec.job().filter(|_| kind == TaskKind::Job).map_or(1, |job| job.retries as usize + 1);
    let mut tries: Vec<Vec<&Attempt>> = vec![Vec::new(); action.targets.len()];
    action.attempts.iter().for_each(|attempt| tries[attempt.target].push(attempt));

    // Nothing more starts once any target has failed for good.
    for tries in &tries {
        let Some(last) = tries.last().filter(|last| last.ended.is_some() && !last.succeeded) else {
            continue;
        };
        let unknown = last.ending.as_ref().is_some_and(|ending| ending.exit == Exit::Unknown);
        if unknown || tries.len() >= allowed {
            let (why, count) = (what_happened(kind, &last.node, last.ending.as_ref()), tries.len());
            return Work::Failed(if count > 1 {
                format!("{why}, at attempt {count}")
            } else {
                why
            });
        }
    }
    let (mut moves, mut waits) = (Vec::new(), Vec::new());
    for (target, tries) in tries.iter().enumerate() {
        match tries.last() {
            Some(last) if last.succeeded => {}
            Some(last) if last.ended.is_none() => {
                let task = state.units.get(&last.unit);
                if let Some(why) = task.and_then(|it| unprepared(it, spec)) {
                    return Work::Failed(why);
                }
                waits.extend(task.map(|it| end_of(state, it)))
            }
            Some(_) if state.deadlines.is_running(&Deadline::Retry(id.clone(), target)) => {
                waits.push(Wait::Retry { attempt: tries.len() + 1, of: allowed });
            }
            last => match attempt(state, action, kind, spec, target, last.is_none()) {
                Some(Ok(task)) => moves.push(Move::Spawn(task)),
                Some(Err(wait)) => waits.push(wait),
                None => {}
            },
        }
    }
    if !moves.is_empty() {
        Work::Moving(moves)
    } else if !waits.is_empty() {
        Work::Waiting(distinct(waits))
    } else {
        Work::Done(if kind == TaskKind::Create && action.attempts.is_empty() {
            "unchanged"
        } else {
            ""
        })
    }
}

/// `None` if there are too few nodes.
fn targets(state: &State, action: &ActionId, kind: TaskKind, spec: &Step) -> Option<Vec<NodeName>> {
    let id = action.step_id();
    let copies = || state.steps.get(&id).into_iter().flat_map(|step| step.copies.keys()).cloned();
    let nodes: Vec<NodeName> = match (kind, spec.replicas) {
        (TaskKind::Delete, _) => return Some(copies().collect()),
        (TaskKind::Prune, _) => return Some(state.steps.get(&id)?.unpruned().cloned().collect()),
        (TaskKind::Diagnose, _) => scene(state, action, spec).into_iter().collect(),
        (_, Replicas::All) => state.nodes.eligible(spec).map(|node| node.name.clone()).collect(),
        (_, Replicas::Count(1)) => home(state, &id, spec).into_iter().collect(),
        (_, Replicas::Count(count)) => {
            let count = count as usize;
            let mut nodes: Vec<_> =
                copies().filter(|node| state.nodes.fits(node, spec)).take(count).collect();
            nodes.extend(choose_nodes(state, &id, spec, &nodes, count - nodes.len()));
            Some(nodes).filter(|nodes| nodes.len() == count)?
        }
    };
    (!nodes.is_empty()).then_some(nodes)
}

/// The one node of the jobs and resources that run once with this selector. It changes only when it
/// cannot take work and holds none of them.
pub(super) fn home(state: &State, id: &StepId, spec: &Step) -> Option<NodeName> {
    let home =
        state.plans.get(&id.plan)?.homes.iter().find(|(selector, _)| *selector == spec.nodes);
    let home =
        home.and_then(|(_, node)| state.nodes.get(node)).filter(|node| spec.matches(&node.labels));
    let holds = |node: &NodeName| {
        state.steps.of_plan(&id.plan).any(|step| {
            let template = step.copies.get(node).and_then(|copy| step.templates.get(&copy.edition));
            template.is_some_and(|it| {
                it.spec.nodes == spec.nodes && it.spec.replicas == Replicas::Count(1)
            })
        })
    };
    let home = home.filter(|home| home.takes_work() || holds(&home.name));
    home.map(|home| home.name.clone()).or_else(|| choose_nodes(state, id, spec, &[], 1).pop())
}

/// Where the step failed; or, if it never got that far, where it could have run.
fn scene(state: &State, diagnosis: &ActionId, spec: &Step) -> Option<NodeName> {
    let (phase, step) = state.runs.get(&diagnosis.run)?.failure.as_ref()?.action.clone()?;
    let failed = state.runs.action(&ActionId { run: diagnosis.run.clone(), phase, step })?;
    let unfinished = failed.attempts.iter().filter(|attempt| !attempt.succeeded);
    let attempt = unfinished.max_by_key(|attempt| attempt.ended.is_some());
    let id = diagnosis.step_id();
    let node = (attempt.map(|attempt| attempt.node.clone()))
        .or(failed.targets.first().cloned())
        .or_else(|| state.units.own(&id, 0).next().map(|unit| unit.node.clone()))
        .or_else(|| choose_nodes(state, &id, spec, &[], 1).pop());
    let able = |node| spec.manifests().is_none() || state.nodes.upgrade(node, spec).is_none();
    node.as_ref().filter(|node| state.nodes.is_up(node) && able(*node)).cloned()
}

/// The next attempt at a target, or what that must wait for. `None` if there is nothing to do there.
fn attempt(
    state: &State,
    action: &Action,
    kind: TaskKind,
    spec: &Arc<Step>,
    target: usize,
    first: bool,
) -> Option<Result<Task, Wait>> {
    let (id, node) = (action.id.step_id(), &action.targets[target]);
    let step = || state.steps.get(&id);
    let (spec, edition) = match kind {
        TaskKind::Create if is_in_place(state, step()?, node, spec) => return None,
        TaskKind::Create => (spec, step()?.rolling()?.edition),
        TaskKind::Prune | TaskKind::Delete => {
            let edition = step()?.copies.get(node)?.edition;
            (&step()?.templates.get(&edition)?.spec, edition)
        }
        TaskKind::Job | TaskKind::Diagnose => (spec, Edition::default()),
    };
    task_work(kind, spec)?;
    let optional = first && spec.replicas == Replicas::All && kind != TaskKind::Delete;
    if optional && closure(state, node, kind).is_some() {
        return None;
    }
    let earlier = |task: &&Unit| {
        task.is_task() && kind != TaskKind::Diagnose && task.owner.as_ref() != Some(&action.id)
    };
    let wait = obstacle(state, node, kind, spec)
        .or_else(|| state.units.beside(&id, node).find(earlier).map(|task| end_of(state, task)));
    let (step, node, spec, attempt) =
        (id.clone(), node.clone(), spec.clone(), Some((action.id.clone(), target)));
    Some(wait.map_or(Ok(Task { step, node, kind, spec, edition, attempt }), Err))
}

fn is_in_place(state: &State, step: &Installed, node: &NodeName, spec: &Step) -> bool {
    let drifted = upkeep::drift(state, step, node).is_some() && !Bug::UnmendedDrift.is_planted();
    step.has_copy(node, spec) && !spec.is_opaque() && !drifted
}

/// What clears up after a step also runs on a node that is drained.
fn closure(state: &State, node: &NodeName, kind: TaskKind) -> Option<Wait> {
    let adds = matches!(kind, TaskKind::Job | TaskKind::Create);
    state.nodes.closure(node).filter(|_| adds || !state.nodes.is_up(node))
}

/// Why the node cannot run such a task now.
pub(super) fn obstacle(
    state: &State,
    node: &NodeName,
    kind: TaskKind,
    spec: &Step,
) -> Option<Wait> {
    let (nodes, needs_keys) = (
        &state.nodes,
        matches!(kind, TaskKind::Job | TaskKind::Create) || spec.manifests().is_some(),
    );
    (closure(state, node, kind).or_else(|| nodes.absence(node)))
        .or_else(|| {
            (!nodes.is_reachable(node)).then(|| Wait::Node(node.clone(), NodeState::NotConnected))
        })
        .or_else(|| nodes.upgrade(node, spec).filter(|_| needs_keys))
}
