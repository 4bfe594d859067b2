//! `usher plan`: working with a plan file without applying it.

use serde_json::json;
use usher_model::spec::Plan;
use usher_model::text::printable;
use usher_plan::{Checked, object_graph};

use super::draft::EarlierVars;
use super::plan_diff;
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::interruptible;
use crate::output;
use crate::plan_file::{Loaded, PlanFile};

/// Check, draw or compare a plan file
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check a plan for mistakes and deadlocks; needs no coordinator
    Check(PlanFile),
    /// Print the order of a plan's steps as a graph
    Graph {
        #[command(flatten)]
        file: PlanFile,
        /// The language to print it in
        #[arg(long, value_enum, default_value_t = Format::Mermaid)]
        format: Format,
        /// Draw the Kubernetes objects of its resources, in the inferred order
        #[arg(long)]
        objects: bool,
    },
    /// Show what applying a plan would change
    Diff {
        #[command(flatten)]
        file: PlanFile,
        #[command(flatten)]
        earlier: EarlierVars,
    },
    /// Print the JSON Schema of plan files, for editors
    Schema,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mermaid,
    /// Graphviz
    Dot,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    match args.action {
        Action::Check(file) if globals.json => check_as_json(&file),
        Action::Check(file) => {
            let Loaded { checked, release } = file.load()?;
            output::line(summary(&checked.plan))?;
            release.elsewhere.iter().try_for_each(|(step, why)| {
                output::line(printable(&format!(
                    "{step} was not checked, and its node must have its manifests: {why}"
                )))
            })
        }
        Action::Graph { file, format, objects } => {
            let Loaded { checked: Checked { plan, .. }, release } = file.load()?;
            if objects && release.bundles.is_empty() {
                return Err(Error::input(
                    "there are no objects to draw: the plan has no manifests here",
                ));
            }
            let graph = match format {
                Format::Mermaid if objects => object_graph::mermaid(&plan, &release),
                Format::Dot if objects => object_graph::dot(&plan, &release),
                Format::Mermaid => usher_plan::graph::mermaid(&plan),
                Format::Dot => usher_plan::graph::dot(&plan),
            };
            if globals.json {
                return output::json(&json!({"plan": plan.name, "graph": graph}));
            }
            output::bytes(graph.as_bytes())
        }
        Action::Diff { file, earlier } => {
            interruptible(plan_diff::run(file, earlier, globals)).await
        }
        Action::Schema if globals.json => output::json(&usher_plan::schema()),
        Action::Schema => output::line(format_args!("{:#}", usher_plan::schema())),
    }
}

fn check_as_json(file: &PlanFile) -> Result<(), Error> {
    match file.check() {
        Ok(Loaded { checked, release }) => output::json(&json!({
            "valid": true,
            "plan": checked.plan.name,
            "diagnostics": checked.warnings,
            "unchecked": Vec::from_iter(release.elsewhere.keys()),
        })),
        Err(errors) => {
            output::json(
                &json!({"valid": false, "plan": "", "diagnostics": errors, "unchecked": []}),
            )?;
            Err(Error::Exit(2))
        }
    }
}

fn summary(plan: &Plan) -> String {
    let count =
        |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let stages = match plan.stages.len() {
        0 => String::new(),
        stages => format!(" in {}", count(stages, "stage")),
    };
    format!("plan {} is valid: {}{stages}", plan.name, count(plan.steps.len(), "step"))
}
