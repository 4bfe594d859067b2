//! Tells a deadlock in words, against the plan's own lines.

use std::collections::BTreeSet;

use usher_model::ids::StepName;
use usher_model::spec::Plan;
use usher_model::text::list;

use crate::deadlock::{Deadlock, Link, Relation};
use crate::diagnostic::Problem;
use crate::read::places::Places;
use crate::report::{Finding, quote};

/// How many links of one chain are shown.
const LINKS: usize = 12;

pub(super) fn explain(deadlock: &Deadlock, plan: &Plan, places: &Places) -> Finding {
    match deadlock {
        Deadlock::Circle { links, others } => circle(links, others, places),
        Deadlock::Gate { stage, stuck, chains, wait_for } => {
            let title = quote(&plan.stages[*stage].name);
            let message = format!(
                "deadlock: stage {title} waits for {}, which cannot be ready or done until a later stage opens",
                names(stuck)
            );
            let mut finding = Finding::error(Problem::Deadlock, message);
            let mut culprits = Vec::new();
            for (step, links) in stuck.iter().zip(chains) {
                let gate = &places.stages[*stage];
                let span = gate.wait_for.get(step).unwrap_or(&gate.name);
                finding = chain(
                    finding.label(*span, format!("stage {title} waits for `{step}`")),
                    links,
                    places,
                );
                let last = links.last().map_or(step, |link| &link.to);
                let later = quote(&plan.stages[plan.steps[last].stage].name);
                let words = format!("`{last}` is in stage {later}, which opens only after {title}");
                finding = finding.label(places.steps[last].stage, words);
                if !culprits.contains(last) {
                    culprits.push(last.clone());
                }
            }
            finding.help(remedy(&plan.stages[*stage].name, wait_for, &culprits))
        }
    }
}

fn circle(links: &[Link], others: &[StepName], places: &Places) -> Finding {
    let steps: Vec<StepName> = links.iter().map(|link| link.from.clone()).collect();
    let message = match steps.len() {
        1 => format!("deadlock: {} waits for itself, in a cycle", names(&steps)),
        _ => format!("deadlock: {} wait for one another in a cycle", names(&steps)),
    };
    let mut help =
        "remove one of these links; no change to the stages can break the cycle".to_owned();
    if !others.is_empty() {
        help += &format!("\nfurther cycles join it through {}", names(others));
    }
    chain(Finding::error(Problem::Deadlock, message), links, places).help(help)
}

fn chain(mut finding: Finding, links: &[Link], places: &Places) -> Finding {
    let hidden = links.len().saturating_sub(LINKS);
    for (at, Link { from, relation, to }) in links.iter().enumerate() {
        if (LINKS - 1..LINKS - 1 + hidden).contains(&at) {
            continue;
        }
        let (span, mut words) = match relation {
            Relation::Needs => (
                places.steps[from].needs[to],
                format!("`{from}` needs `{to}`, so it cannot start before that"),
            ),
            Relation::Uses => (
                places.steps[from].uses[to],
                format!("`{from}` uses `{to}`, so it cannot be ready before that"),
            ),
        };
        if hidden > 0 && at + 1 == links.len() {
            words = format!("and after {hidden} more links, {words}");
        }
        finding = finding.label(span, words);
    }
    finding
}

pub(crate) fn remedy(stage: &str, wait_for: &BTreeSet<StepName>, culprits: &[StepName]) -> String {
    let simple = stage.parse::<StepName>().is_ok() && !stage.eq_ignore_ascii_case("null");
    let name = if simple { stage.to_owned() } else { serde_json::Value::from(stage).to_string() };
    let gate: Vec<&str> = wait_for.iter().map(StepName::as_str).collect();
    let how = if gate.is_empty() { "open the next stage at once" } else { "narrow the gate" };
    format!(
        "{how}; the run still waits for every step:\n  {{name: {name}, wait_for: [{}]}}\nor move {} to stage {}",
        gate.join(", "),
        names(culprits),
        quote(stage),
    )
}

fn names(steps: &[StepName]) -> String {
    list(&steps.iter().map(|name| quote(name.as_str())).collect::<Vec<_>>())
}
