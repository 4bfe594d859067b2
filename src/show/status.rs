//! The status of a plan, and of the fleet.

use std::time::Duration;

use console::style;
use usher_proto::v1::{Condition, GetFleetResponse, GetStatusResponse, Hang, Node, StepStatus};

use super::run::{self, Detail};
use super::{indent, paragraphs, peers, release, section};
use crate::output::Table;
use crate::output::words::{age, count, now, safe, state, tone, wall};

/// With more nodes than this, the fleet's status lists only those that need attention.
const FEW_NODES: usize = 10;
/// Older hangs are left to `usher describe`.
const RECENT: Duration = Duration::from_secs(24 * 3600);

pub fn plan(status: &GetStatusResponse) -> String {
    let run = status.run.as_ref().map(run::summary).unwrap_or_default();
    plan_with(status, run, hangs(std::slice::from_ref(status)))
}

/// Without its run, which follows in full, and with the evidence of hangs and of exits.
pub fn describe(status: &GetStatusResponse) -> String {
    let instances = status.steps.iter().flat_map(|step| &step.instances);
    let exits = instances.filter_map(|instance| {
        Some(run::ending(&instance.id, &instance.node, instance.last_exit.as_ref()?, Detail::Brief))
    });
    let hangs = status.steps.iter().flat_map(|step| &step.hangs).map(|it| {
        let diagnosis = it.diagnosis.as_ref().map(|ending| {
            let output = run::quote(&ending.output, Detail::Full);
            indent(&format!("its diagnosis {}\n{output}", run::exit(ending)))
        });
        hang(it) + &diagnosis.unwrap_or_default()
    });
    paragraphs([
        plan_with(status, String::new(), section("Hangs", &hangs.collect::<String>())),
        section("Last exits", &exits.collect::<String>()),
    ])
}

fn plan_with(status: &GetStatusResponse, run: String, hangs: String) -> String {
    let revision = match status.revision {
        0 => " (no plan is installed under this name)".into(),
        number => format!(", revision {number}"),
    };
    let title = format!("{}{revision}\n", style(safe(&status.name)).bold());
    let alone = std::slice::from_ref(status);
    paragraphs([
        commands(alone),
        warnings(&status.warnings),
        title + &indent(&conditions(&status.conditions)),
        run,
        steps(&status.steps),
        trials(alone),
        peers::instances(status.steps.iter().flat_map(|step| &step.instances)),
        peers::routers(&status.routers),
        hangs,
        section("Waiting", &Table::bare(waits(status, "")).render()),
    ])
}

pub fn fleet(fleet: &GetFleetResponse) -> String {
    let routers = fleet.plans.iter().flat_map(|plan| &plan.routers);
    let of_plans = fleet.plans.iter().flat_map(|plan| waits(plan, &format!("{}/", plan.name)));
    let of_nodes = fleet.nodes.iter().filter(|node| node.drain == "draining").flat_map(|node| {
        let name = format!("node {}", safe(&node.name));
        node.waits.iter().map(move |wait| [name.clone(), format!("for {}", safe(&wait.message))])
    });
    paragraphs([
        commands(&fleet.plans),
        warnings(&fleet.warnings),
        format!("Leader: {}\n", safe(&fleet.leader)),
        plans(&fleet.plans),
        trials(&fleet.plans),
        nodes(&fleet.nodes),
        peers::routers(routers.filter(|router| router.state != "live" || !router.doubt.is_empty())),
        hangs(&fleet.plans),
        section("Waiting", &Table::bare(of_plans.chain(of_nodes)).render()),
    ])
}

fn commands(plans: &[GetStatusResponse]) -> String {
    let of_plan = |plan: &GetStatusResponse| {
        let waits = plan.steps.iter().flat_map(|step| &step.waits);
        plan.run.as_ref().map(|run| release::commands(run, waits)).unwrap_or_default()
    };
    let row = |[command, what]: [String; 2]| [style(command).yellow().bold().to_string(), what];
    section("Waiting for you", &Table::bare(plans.iter().flat_map(of_plan).map(row)).render())
}

fn trials(plans: &[GetStatusResponse]) -> String {
    let steps = plans.iter().flat_map(|plan| plan.steps.iter().map(move |step| (plan, step)));
    let rows = steps.filter_map(|(plan, step)| {
        Some([safe(&format!("{}/{}", plan.name, step.name)), release::leg(step.trial.as_ref()?)])
    });
    section("Releases", &Table::bare(rows).render())
}

fn hangs(plans: &[GetStatusResponse]) -> String {
    let all = plans.iter().flat_map(|plan| &plan.steps).flat_map(|step| &step.hangs);
    let recent = all.filter(|hang| wall(hang.time).is_some_and(|time| now().since(time) < RECENT));
    section("Recent hangs", &recent.map(hang).collect::<String>())
}

pub fn hang(hang: &Hang) -> String {
    let Hang { instance, node, reason, .. } = hang;
    format!("{} on {} hung {} ago: {}\n", safe(instance), safe(node), age(hang.time), safe(reason))
}

fn warnings(warnings: &[String]) -> String {
    let label = style("warning:").yellow().bold();
    warnings.iter().map(|warning| format!("{label} {}\n", safe(warning))).collect()
}

fn conditions(conditions: &[Condition]) -> String {
    let row = |condition: &Condition| {
        let Condition { r#type, reason, message, .. } = condition;
        [safe(r#type), answer(condition), safe(reason), safe(message)]
    };
    Table::bare(conditions.iter().map(row)).render()
}

fn answer(condition: &Condition) -> String {
    let answer = if condition.status { "yes" } else { "no" };
    match (condition.r#type.as_str(), condition.status) {
        ("Available", true) => tone("ready").apply_to(answer).to_string(),
        ("Available", false) | ("Degraded", true) => tone("failed").apply_to(answer).to_string(),
        ("Progressing", true) => tone("running").apply_to(answer).to_string(),
        _ => answer.into(),
    }
}

/// Ready of desired, or nothing for a step that has no instances to count.
pub fn readiness(step: &StepStatus) -> String {
    let counted = step.kind != "job" && (step.ready, step.desired) != (0, 0);
    if counted { format!("{}/{}", step.ready, step.desired) } else { String::new() }
}

fn steps(steps: &[StepStatus]) -> String {
    let row = |step: &StepStatus| {
        [
            safe(&step.name),
            safe(&step.kind),
            safe(&step.stage),
            state(&step.state),
            readiness(step),
            safe(&step.version),
            safe(&step.message),
        ]
    };
    let header = ["STEP", "KIND", "STAGE", "STATE", "READY", "VERSION", "NOTE"];
    Table::new(header, steps.iter().map(row)).render()
}

fn waits(status: &GetStatusResponse, prefix: &str) -> Vec<[String; 2]> {
    let waits =
        status.steps.iter().flat_map(|step| step.waits.iter().map(move |wait| (step, wait)));
    let rows = waits.map(|(step, wait)| {
        [safe(&format!("{prefix}{}", step.name)), format!("for {}", safe(&wait.message))]
    });
    rows.collect()
}

fn plans(plans: &[GetStatusResponse]) -> String {
    if plans.is_empty() {
        return "No plan is installed. Install one with `usher apply PLAN`.\n".into();
    }
    let row = |plan: &GetStatusResponse| {
        let find = |kind| plan.conditions.iter().find(|condition| condition.r#type == kind);
        let [available, progressing, degraded] = ["Available", "Progressing", "Degraded"].map(find);
        let trouble = degraded.filter(|it| it.status).or(available.filter(|it| !it.status));
        let last = |run: &usher_proto::v1::Run| {
            format!("{} {} {}", run.number, safe(&run.kind), state(&run.state))
        };
        [
            safe(&plan.name),
            count(plan.revision),
            available.map(answer).unwrap_or_default(),
            progressing.map(answer).unwrap_or_default(),
            degraded.map(answer).unwrap_or_default(),
            plan.run.as_ref().map(last).unwrap_or_default(),
            trouble.map(|condition| safe(&condition.message)).unwrap_or_default(),
        ]
    };
    let header = ["PLAN", "REVISION", "AVAILABLE", "PROGRESSING", "DEGRADED", "LAST RUN", "NOTE"];
    Table::new(header, plans.iter().map(row)).render()
}

fn nodes(nodes: &[Node]) -> String {
    match nodes.len() {
        0 => "No node has joined. Start one with `usher agent --node NAME`.\n".into(),
        1..=FEW_NODES => peers::nodes(nodes),
        all => {
            let calm =
                |node: &&Node| node.state == "up" && node.connected && node.strays.is_empty();
            let others: Vec<_> = nodes.iter().filter(|node| !calm(node)).cloned().collect();
            format!(
                "{} of {all} nodes are up and well.\n{}",
                all - others.len(),
                peers::nodes(&others)
            )
        }
    }
}
