//! The objects of a first install as a picture. Arrows lead to what waits.

use std::collections::HashSet;

use usher_manifests::{Occasion, State};
use usher_model::spec::Plan;

use super::Release;
use crate::graph::{dot_text, mermaid_text};

/// The nodes of one step, by id and label.
struct Group {
    title: String,
    nodes: Vec<(String, String, Shape)>,
}

#[derive(Clone, Copy)]
enum Shape {
    Object,
    Hook,
    /// A moment: a step starts or is done, or a wave is through.
    Milestone,
}

/// `Ready` if the head waits for more than the tail's being applied.
type Arrow = (String, State, String);

fn layout(plan: &Plan, release: &Release) -> (Vec<Group>, Vec<Arrow>) {
    let (mut groups, mut arrows) = (Vec::new(), Vec::new());
    let number = |name| release.bundles.keys().position(|it| it == name);
    for (step, (name, bundle)) in release.bundles.iter().enumerate() {
        let spec = &plan.steps[name];
        let title = match plan.stages.get(spec.stage) {
            Some(stage) => format!("{name}, in stage {}", stage.name),
            None => name.to_string(),
        };
        let mut opening = format!("start{step}");
        let mut nodes = vec![(opening.clone(), format!("{name} starts"), Shape::Milestone)];
        let schedule = bundle.schedule(Occasion::Install);
        let mut waves = schedule.waves().enumerate().peekable();
        while let Some((at, wave)) = waves.next() {
            let id = |index: usize| format!("object{step}_{at}_{index}");
            let (end, label) = match waves.peek() {
                Some(_) => (format!("wave{step}_{at}"), "then".to_owned()),
                None => (format!("done{step}"), format!("{name} is done")),
            };
            let awaited: HashSet<usize> =
                wave.iter().flat_map(|it| it.after).map(|it| it.object).collect();
            for task in wave {
                let shape = if task.hook.is_some() { Shape::Hook } else { Shape::Object };
                nodes.push((id(task.index), task.object.reference.to_string(), shape));
                arrows
                    .extend(task.after.iter().map(|it| (id(it.object), it.state, id(task.index))));
                arrows.extend(
                    task.after
                        .is_empty()
                        .then(|| (opening.clone(), State::Applied, id(task.index))),
                );
                arrows.extend(
                    (!awaited.contains(&task.index))
                        .then(|| (id(task.index), State::Applied, end.clone())),
                );
            }
            nodes.push((end.clone(), label, Shape::Milestone));
            opening = end;
        }
        if schedule.waves().next().is_none() {
            nodes.push((format!("done{step}"), format!("{name} is done"), Shape::Milestone));
        }
        for (others, head) in [(&spec.needs, "start"), (&spec.uses, "done")] {
            let tails = others.iter().filter_map(number);
            arrows
                .extend(tails.map(|other| {
                    (format!("done{other}"), State::Applied, format!("{head}{step}"))
                }));
        }
        groups.push(Group { title, nodes });
    }
    (groups, arrows)
}

/// A Mermaid flowchart.
pub fn mermaid(plan: &Plan, release: &Release) -> String {
    let (groups, arrows) = layout(plan, release);
    let mut lines = vec!["flowchart LR".to_owned()];
    for (at, Group { title, nodes }) in groups.iter().enumerate() {
        lines.push(format!("  subgraph step{at} [\"{}\"]", mermaid_text(title)));
        for (id, label, shape) in nodes {
            let (open, close) = match shape {
                Shape::Object => ("[", "]"),
                Shape::Hook => ("[[", "]]"),
                Shape::Milestone => ("{", "}"),
            };
            lines.push(format!("    {id}{open}\"{}\"{close}", mermaid_text(label)));
        }
        lines.push("  end".to_owned());
    }
    lines.extend(arrows.iter().map(|(tail, state, head)| match state {
        State::Applied => format!("  {tail} --> {head}"),
        State::Ready => format!("  {tail} == ready ==> {head}"),
    }));
    lines.join("\n") + "\n"
}

/// A Graphviz digraph.
pub fn dot(plan: &Plan, release: &Release) -> String {
    let (groups, arrows) = layout(plan, release);
    let mut lines = vec![format!("digraph \"{}\" {{\n  rankdir=LR;", plan.name)];
    for (at, Group { title, nodes }) in groups.iter().enumerate() {
        lines.push(format!("  subgraph cluster_{at} {{\n    label=\"{}\";", dot_text(title)));
        for (id, label, shape) in nodes {
            let shape = match shape {
                Shape::Object => "box",
                Shape::Hook => "box, peripheries=2",
                Shape::Milestone => "diamond",
            };
            lines.push(format!("    {id} [label=\"{}\", shape={shape}];", dot_text(label)));
        }
        lines.push("  }".to_owned());
    }
    lines.extend(arrows.iter().map(|(tail, state, head)| match state {
        State::Applied => format!("  {tail} -> {head};"),
        State::Ready => format!("  {tail} -> {head} [style=bold, label=\"ready\"];"),
    }));
    lines.join("\n") + "\n}\n"
}
