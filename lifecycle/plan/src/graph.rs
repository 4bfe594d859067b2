//! A plan as a picture. Arrows point the way that a run goes: from a step to what waits for it.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::{StepId, StepName};
use usher_model::spec::{Kind, Plan};

#[derive(Clone, Copy)]
enum End<'a> {
    Step(&'a StepName),
    /// A step of another plan.
    Foreign(&'a StepId),
    /// The gate of this stage.
    Gate(usize),
}

#[derive(Clone, Copy)]
enum Arrow {
    Needs,
    Uses,
    /// Into a gate, or out of it to a step that it lets start.
    Gate,
    /// From a service to its router, which does not wait for it.
    Routes,
}

/// The steps of each stage; of a plan without stages, one group.
fn groups(plan: &Plan) -> Vec<Vec<(&StepName, &Kind)>> {
    let mut groups = vec![Vec::new(); plan.stages.len().max(1)];
    for (name, step) in &plan.steps {
        groups[step.stage].push((name, &step.kind));
    }
    groups
}

fn foreign(plan: &Plan) -> BTreeSet<&StepId> {
    plan.steps.values().flat_map(|step| &step.foreign_needs).collect()
}

/// The last stage's gate opens nothing.
fn gate_count(plan: &Plan) -> usize {
    plan.stages.len().saturating_sub(1)
}

fn arrows<'a>(plan: &'a Plan, gates: &'a [Vec<StepName>]) -> Vec<(End<'a>, Arrow, End<'a>)> {
    let mut arrows = Vec::new();
    for (stage, gate) in gates.iter().enumerate().take(gate_count(plan)) {
        arrows.extend(gate.iter().map(|name| (End::Step(name), Arrow::Gate, End::Gate(stage))));
        // A gate also waits for the one before, which a step of its own stage implies.
        if stage > 0 && !gate.iter().any(|name| plan.steps[name].stage == stage) {
            arrows.push((End::Gate(stage - 1), Arrow::Gate, End::Gate(stage)));
        }
    }
    for (name, step) in &plan.steps {
        let to = End::Step(name);
        if step.stage > 0 && !step.needs.iter().any(|need| plan.steps[need].stage == step.stage) {
            arrows.push((End::Gate(step.stage - 1), Arrow::Gate, to));
        }
        arrows.extend(step.needs.iter().map(|need| (End::Step(need), Arrow::Needs, to)));
        arrows.extend(step.foreign_needs.iter().map(|need| (End::Foreign(need), Arrow::Needs, to)));
        arrows.extend(step.uses.iter().map(|used| (End::Step(used), Arrow::Uses, to)));
        let routed = step.router().into_iter().flat_map(|router| router.services());
        let routed = routed.filter(|service| service.plan == plan.name);
        arrows.extend(routed.map(|service| (End::Step(&service.step), Arrow::Routes, to)));
    }
    arrows
}

/// A Mermaid flowchart of a checked plan.
pub fn mermaid(plan: &Plan) -> String {
    // Names such as `end` and `a--b` mean something to Mermaid, so they appear only in labels.
    let numbers: BTreeMap<&StepName, usize> = plan.steps.keys().zip(0..).collect();
    let others: BTreeMap<&StepId, usize> = foreign(plan).into_iter().zip(0..).collect();
    let id = |end| match end {
        End::Step(name) => format!("step{}", numbers[name]),
        End::Foreign(need) => format!("other{}", others[need]),
        End::Gate(stage) => format!("gate{stage}"),
    };
    let mut lines = vec!["flowchart TD".to_owned()];
    lines.extend(others.keys().map(|need| format!("  {}>\"{need}\"]", id(End::Foreign(need)))));
    for (index, steps) in groups(plan).into_iter().enumerate() {
        let stage = plan.stages.get(index).map(|stage| mermaid_text(&stage.name));
        lines.extend(stage.iter().map(|name| format!("  subgraph stage{index} [\"{name}\"]")));
        let indent = if stage.is_some() { "    " } else { "  " };
        for (name, kind) in steps {
            let (open, close) = match kind {
                Kind::Service(_) => ("(", ")"),
                Kind::Job(_) => ("[", "]"),
                Kind::Resource(_) => ("[(", ")]"),
                Kind::Router(_) => ("{{", "}}"),
            };
            lines.push(format!(
                "{indent}{}{open}\"{} {name}\"{close}",
                id(End::Step(name)),
                kind.name()
            ));
        }
        lines.extend(stage.iter().map(|_| "  end".to_owned()));
        if let Some(name) = stage.filter(|_| index < gate_count(plan)) {
            lines.push(format!("  gate{index}{{\"{name} passed\"}}"));
        }
    }
    let gates = plan.gates();
    for (from, arrow, to) in arrows(plan, &gates) {
        let arrow = match arrow {
            Arrow::Needs => "-->",
            Arrow::Uses => "-. used by .->",
            Arrow::Gate => "==>",
            Arrow::Routes => "-. routed by .-",
        };
        lines.push(format!("  {} {arrow} {}", id(from), id(to)));
    }
    lines.join("\n") + "\n"
}

/// A Graphviz digraph of a checked plan.
pub fn dot(plan: &Plan) -> String {
    // No step's name has a space.
    let id = |end| match end {
        End::Step(name) => format!("\"{name}\""),
        End::Foreign(need) => format!("\"{need}\""),
        End::Gate(stage) => format!("\"gate {stage}\""),
    };
    let mut lines = vec![format!("digraph \"{}\" {{", plan.name)];
    lines.extend(
        foreign(plan).iter().map(|need| format!("  \"{need}\" [shape=box, style=dashed];")),
    );
    for (index, steps) in groups(plan).into_iter().enumerate() {
        let stage = plan.stages.get(index).map(|stage| dot_text(&stage.name));
        lines.extend(
            stage
                .iter()
                .map(|name| format!("  subgraph cluster_{index} {{\n    label=\"{name}\";")),
        );
        let indent = if stage.is_some() { "    " } else { "  " };
        for (name, kind) in steps {
            let shape = match kind {
                Kind::Service(_) => "box, style=rounded",
                Kind::Job(_) => "box",
                Kind::Resource(_) => "cylinder",
                Kind::Router(_) => "hexagon",
            };
            lines.push(format!(
                "{indent}\"{name}\" [label=\"{} {name}\", shape={shape}];",
                kind.name()
            ));
        }
        lines.extend(stage.iter().map(|_| "  }".to_owned()));
        if let Some(name) = stage.filter(|_| index < gate_count(plan)) {
            lines.push(format!("  \"gate {index}\" [label=\"{name} passed\", shape=diamond];"));
        }
    }
    let gates = plan.gates();
    for (from, arrow, to) in arrows(plan, &gates) {
        let look = match arrow {
            Arrow::Needs => "",
            Arrow::Uses => " [style=dashed, label=\"used by\"]",
            Arrow::Gate => " [style=bold]",
            Arrow::Routes => " [style=dotted, dir=none, label=\"routed by\"]",
        };
        lines.push(format!("  {} -> {}{look};", id(from), id(to)));
    }
    lines.join("\n") + "\n}\n"
}

pub(crate) fn mermaid_text(text: &str) -> String {
    let safe = |c: char| c.is_alphanumeric() || " -_./".contains(c);
    text.chars()
        .map(|c| if safe(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
        .collect()
}

pub(crate) fn dot_text(text: &str) -> String {
    usher_model::text::printable(text).replace('\\', "\\\\").replace('"', "\\\"")
}
