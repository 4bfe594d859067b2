//! `usher plan diff`.

use usher_model::text::list;
use usher_plan::{Action, Diff, Field, StepDiff};
use usher_proto::Invalid;
use usher_proto::field::parse;
use usher_proto::v1::{DiffRequest, FieldChange, Move, StepChange};

use super::apply::Apply;
use super::draft::{Draft, EarlierVars};
use super::object_diff::ObjectDiff;
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;
use crate::output::words::safe;
use crate::plan_file::PlanFile;

pub async fn run(file: PlanFile, earlier: EarlierVars, globals: &Globals) -> Result<(), Error> {
    let draft = Draft::read(file, earlier).await?;
    let client = globals.client()?;
    let (loaded, Apply { request: apply, .. }) = draft.complete(&client).await?;
    let request = DiffRequest {
        yaml: apply.yaml,
        vars: apply.vars,
        manifest_digests: apply.manifest_digests,
        inferred: apply.inferred,
        files: apply.files,
    };
    let mut response = call!(client, diff, request)?;
    if apply.reset_vars {
        response.reverted_vars.clear();
    }
    let objects = ObjectDiff::fetch(&client, &response, &loaded).await?;
    if globals.json {
        let mut answer = serde_json::to_value(&response).map_err(Error::failed)?;
        objects.add_to(&mut answer);
        return output::json(&answer);
    }

    let plan = &loaded.checked.plan.name;
    let title = match response.revision {
        0 => format!("{plan} is not installed"),
        revision if response.partly_installed => {
            format!(
                "{plan}, compared with what runs, as revision {revision} is not fully installed"
            )
        }
        revision => format!("{plan}, compared with revision {revision}"),
    };
    let steps = response.steps.into_iter().map(step).collect::<Result<_, _>>()?;
    let diff = Diff { plan: fields(response.fields), steps };
    let moves: String = response.moves.iter().map(uprooting).collect();
    let reverted = match safe(&list(&response.reverted_vars)).as_str() {
        "" => String::new(),
        names => format!(
            "--var was given for {names}, which would go back to the plan's default; apply needs \
             --reuse-vars or --reset-vars\n"
        ),
    };
    let conflict = match response.conflict.as_str() {
        "" => String::new(),
        why => format!("apply would be refused: {}\n", safe(why)),
    };
    output::bytes(
        format!("{title}:\n{diff}{moves}{reverted}{conflict}{}", objects.text()).as_bytes(),
    )
}

fn uprooting(Move { step, nodes }: &Move) -> String {
    let (step, nodes) = (safe(step), safe(&list(nodes)));
    format!("{step} would leave {nodes}, and its data stays behind; apply needs --move {step}\n")
}

fn step(change: StepChange) -> Result<StepDiff, Invalid> {
    use Action::{Add, Recreate, Reload, Remove, Replace, Roll, Scale, Update};

    let mut actions = [Add, Remove, Replace, Roll, Reload, Scale, Recreate, Update].into_iter();
    let mut kinds = ["service", "job", "resource", "router"].into_iter();
    Ok(StepDiff {
        step: parse("step", &change.step)?,
        kind: kinds.find(|kind| *kind == change.kind).unwrap_or("step"),
        action: actions.find(|it| it.name() == change.action).ok_or(Invalid::missing("action"))?,
        fields: fields(change.fields),
    })
}

fn fields(changes: Vec<FieldChange>) -> Vec<Field> {
    changes.into_iter().map(|FieldChange { key, old, new }| Field { key, old, new }).collect()
}
