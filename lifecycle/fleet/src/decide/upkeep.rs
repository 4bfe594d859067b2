//! A resource between runs: the watches for its drift, and what follows from its `remove_when`.

use usher_model::ids::NodeName;
use usher_model::level::Level;
use usher_model::spec::Replicas;

use super::ready::end_of;
use super::{Decision, Move, Task, action, needs, place, tasks};
use crate::record::{Installed, Life, Node, Progress, Role, TaskKind, Unit};
use crate::state::{Deadline, Rank};
use crate::{State, Wait};

pub(super) fn decide(state: &State, step: &Installed) -> Option<Decision> {
    let spec = &step.template()?.spec;
    let mut decision = Decision::default();
    if spec.resource().is_none() {
        return Some(decision);
    }
    watch(state, step, &mut decision);
    let unasked = |it: &&Unit| it.is_task() && it.owner.is_none() && it.is_wanted();
    let limits =
        state.units.own(&step.id, 0).filter(unasked).map(|it| Deadline::Task(it.id.clone()));
    let unset = limits.filter(|limit| !state.deadlines.is_running(limit));
    let until = Some(state.clock.now() + spec.deadline);
    decision.moves.extend(unset.map(|limit| Move::SetDeadline(limit, until)));
    if spec.remove_when().is_none() || step.progress == Progress::Leaving || step.awaits_verdict() {
        return Some(decision);
    } else if step.is_removed() {
        delete(state, step, &mut decision);
    } else if let (Replicas::Count(count), Progress::Steady) = (spec.replicas, &step.progress) {
        restore(state, step, count as usize, &mut decision);
    }
    Some(decision)
}

/// What the watch on this node says has drifted.
pub(crate) fn drift<'a>(state: &'a State, step: &Installed, node: &NodeName) -> Option<&'a str> {
    let mut units = state.units.beside(&step.id, node);
    let watch = units.find(|unit| unit.role == Role::Drift && unit.is_wanted())?;
    Some(watch.status.as_ref()?.note.as_str()).filter(|note| !note.is_empty())
}

pub(crate) fn any_drift<'a>(state: &'a State, step: &Installed) -> Option<&'a str> {
    step.copies.keys().find_map(|node| drift(state, step, node))
}

/// How the delete that `remove_when` asks for has failed, until one succeeds.
pub(crate) fn failed_delete(step: &Installed) -> Option<&str> {
    let is_due = step.is_removed() && step.progress != Progress::Leaving;
    let lapse = step.copies.keys().find_map(|node| step.lapses.get(node));
    lapse.filter(|_| is_due).map(String::as_str)
}

/// How a watch has ended, until the next has lasted.
pub(crate) fn failed_watch<'a>(state: &State, step: &'a Installed) -> Option<&'a str> {
    let is_recent = |node: &NodeName| {
        state.deadlines.is_running(&Deadline::Unwatched(step.id.clone(), node.clone()))
            && state.nodes.get(node).is_some_and(Node::takes_work)
            && step.copies.contains_key(node)
    };
    step.lapses.iter().find(|(node, _)| is_recent(node)).map(|(_, lapse)| lapse.as_str())
}

/// One watch for each whole copy. None starts during a run, while objects pass between steps.
fn watch(state: &State, step: &Installed, decision: &mut Decision) {
    let id = &step.id;
    let wanted = |name: &NodeName| {
        let copy = step.copies.get(name).filter(|copy| copy.whole && !step.is_going())?;
        let watched = step.templates.get(&copy.edition)?.spec.resource()?.watched;
        let able = |node: &Node| node.takes_work() && node.level >= Level(1);
        let current = step.current == Some(copy.edition);
        (watched && current && state.nodes.get(name).is_some_and(able)).then_some(copy.edition)
    };
    let is_watch = |unit: &&Unit| unit.role == Role::Drift && unit.is_wanted();
    for watch in state.units.own(id, 0).filter(is_watch) {
        if wanted(&watch.node) != Some(watch.edition) {
            decision.moves.push(Move::Stop(watch.id.clone()));
        } else if watch.life == Life::Pending {
            decision.moves.push(Move::Start(watch.id.clone()));
        }
    }
    for (node, edition) in step.copies.keys().filter_map(|node| Some((node, wanted(node)?))) {
        if !state.units.beside(id, node).any(|unit| is_watch(&unit))
            && !state.deadlines.is_running(&Deadline::Rewatch(id.clone(), node.clone()))
            && state.runs.schedule(&id.plan).is_none()
        {
            let (step, node, role) = (id.clone(), node.clone(), Role::Drift);
            decision.moves.push(Move::Create { step, node, role, edition, slot: None });
        }
    }
}

/// It waits for tasks that use it, and for users that are going too. Those that stay count it as met.
fn delete(state: &State, step: &Installed, decision: &mut Decision) {
    let id = &step.id;
    let action = state.runs.active(id).and_then(|action| state.runs.action(action));
    if step.copies.is_empty() || action.is_some_and(|action| !action.attempts.is_empty()) {
        return;
    }
    let mut users = action::users(state, id);
    users.retain(|user| {
        let going = || state.steps.get(&user.step).is_some_and(Installed::is_going);
        let unit = &state.units[user];
        state.nodes.is_present(&unit.node) && (unit.is_task() || (unit.is_replica() && going()))
    });
    if !users.is_empty() {
        return decision.wait(id, Rank::Stopping, [Wait::Users(users)]);
    }
    for (node, copy) in &step.copies {
        let Some(template) = step.templates.get(&copy.edition) else { continue };
        let (spec, edition) = (template.spec.clone(), copy.edition);
        let wait = pause(state, step, node)
            .or_else(|| tasks::obstacle(state, node, TaskKind::Delete, &spec));
        let (step, node, kind) = (id.clone(), node.clone(), TaskKind::Delete);
        match wait {
            Some(wait) => decision.wait(id, Rank::Stopping, [wait]),
            None if crate::work::task_work(kind, &spec).is_none() => {
                decision.moves.push(Move::DropCopy(step, node));
            }
            None => decision.moves.push(Move::Spawn(Task {
                step,
                node,
                kind,
                spec,
                edition,
                attempt: None,
            })),
        }
    }
}

/// Creates it where a run would. Each node sees to a resource with `replicas: all` by itself.
fn restore(state: &State, step: &Installed, count: usize, decision: &mut Decision) {
    let Some((_, template)) = step.target() else { return };
    let (id, spec) = (&step.id, &template.spec);
    // Copies are left over from when it had more replicas.
    let mut nodes: Vec<NodeName> = step.copies.keys().cloned().collect();
    nodes.sort_by_key(|node| !step.has_copy(node, spec));
    nodes.truncate(count);
    let (homeless, before) = (count == 1 && nodes.is_empty(), decision.moves.len());
    if homeless {
        nodes.extend(tasks::home(state, id, spec));
    } else if nodes.len() < count {
        nodes.extend(place::choose_nodes(state, id, spec, &nodes, count - nodes.len()));
    }
    decision.wait(id, Rank::Vacant, (nodes.len() < count).then(|| place::no_node(state, spec)));
    for node in nodes.iter().filter_map(|node| state.nodes.get(node)) {
        create(state, step, node, decision);
        if homeless && decision.moves.len() > before {
            decision.moves.push(Move::SetHome(
                id.plan.clone(),
                spec.nodes.clone(),
                node.name.clone(),
            ));
        }
    }
}

/// Creates it on a node that lacks it, unless a run is at work on it or has halted there.
pub(super) fn create(state: &State, step: &Installed, node: &Node, decision: &mut Decision) {
    let steady = step.progress == Progress::Steady && !step.is_removed() && !step.awaits_verdict();
    let Some((edition, template)) = step.target().filter(|_| steady) else { return };
    let (id, spec, name) = (&step.id, &template.spec, &node.name);
    if !node.takes_work() || !spec.matches(&node.labels) || step.has_copy(name, spec) {
        return;
    }
    let wait = pause(state, step, name)
        .or_else(|| state.nodes.upgrade(name, spec))
        .or_else(|| needs::unmet(state, id, template, name));
    if wait.is_none() {
        let (step, node, spec) = (id.clone(), name.clone(), spec.clone());
        let task = Task { step, node, kind: TaskKind::Create, spec, edition, attempt: None };
        decision.moves.push(Move::Spawn(task));
    }
    decision.wait(id, Rank::Starting, wait);
}

/// The wait for the step's last task on this node, and for a while after one that failed.
fn pause(state: &State, step: &Installed, node: &NodeName) -> Option<Wait> {
    let paused = || state.deadlines.is_running(&Deadline::Recreate(step.id.clone(), node.clone()));
    (state.units.beside(&step.id, node).find(|unit| unit.is_task()).map(|it| end_of(state, it)))
        .or_else(|| paused().then(|| Wait::Recreate(node.clone())))
}
