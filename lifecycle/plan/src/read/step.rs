//! The keys that every step has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use usher_model::spec::{Context, Job, Kind, Labels, Replicas, Step};

use super::fields::Fields;
use super::places::{Purpose, StepPlaces};
use super::value::Value;
use super::{Declared, Group, Outline, files, follows, resource, router, service, task};
use crate::diagnostic::Problem;
use crate::limits;
use crate::report::{Finding, either, quote};
use crate::variables::Consumer;

/// What a job's default deadline allows on top of its attempts.
const JOB_SLACK: Duration = Duration::from_secs(180);

pub(super) fn read(declared: Declared<'_>, outline: &Outline<'_>) -> Option<(Step, StepPlaces)> {
    let Declared { group, value } = declared;
    let fields = value.fields(group.section())?;
    let stage = stage(fields, outline);
    let (needs, foreign_needs) =
        fields.get("needs").map(|list| outline.needs_in(list)).unwrap_or_default();
    let uses = fields.get("uses").map(|list| outline.steps_in(list)).unwrap_or_default();
    let nodes = fields.get("nodes").map(labels).unwrap_or_default();
    let replicas =
        fields.read("replicas", |value| replicas(value, group)).unwrap_or(Replicas::Count(1));
    let mut not_for_scripts = BTreeSet::new();
    let context = context(fields, &mut not_for_scripts);
    let deadline = fields.read("deadline", Value::positive_duration);
    let diagnose = fields.read("diagnose", |value| value.command_for(Purpose::Diagnose));
    let kind = match group {
        Group::Services => service::read(fields, replicas).map(|it| Kind::Service(Box::new(it))),
        Group::Jobs => task::job(fields, deadline).map(Kind::Job),
        Group::Resources => resource::read(fields).map(Kind::Resource),
        Group::Routers => router::read(fields, outline).map(Kind::Router),
    };

    let span = |key| fields.get(key).map(Value::span);
    let (rollout, canary) = service::rollout_places(fields).unwrap_or_default();
    let mut places = StepPlaces {
        templates: BTreeMap::new(),
        rollout,
        canary,
        name: value.key_span,
        stage: span("stage").unwrap_or(value.key_span),
        target: span("port").or(span("service")).unwrap_or(value.key_span),
        snippets: value.reader.snippets.take(),
        not_for_scripts,
        needs,
        foreign_needs,
        uses,
    };
    let kind = kind?;
    let mut step = Step {
        stage: stage.unwrap_or_default(),
        needs: places.needs.keys().cloned().collect(),
        foreign_needs: places.foreign_needs.keys().cloned().collect(),
        uses: places.uses.keys().cloned().collect(),
        deadline: deadline.unwrap_or(match kind {
            Kind::Job(Job { timeout: Some(timeout), retries, ref prepare, .. }) => {
                let slack = if prepare.is_some() { Step::DEFAULT_DEADLINE } else { JOB_SLACK };
                timeout * (retries + 1) + slack
            }
            Kind::Service(_) | Kind::Job(_) | Kind::Resource(_) | Kind::Router(_) => {
                Step::DEFAULT_DEADLINE
            }
        }),
        nodes,
        replicas,
        context,
        files: BTreeMap::new(),
        follows: BTreeMap::new(),
        diagnose,
        kind,
    };
    let plan = outline.name.as_ref()?;
    if let Some(list) = fields.get("files") {
        step.files = files::files(list, plan, &step, &mut places);
    }
    step.follows = follows::read(fields.get("follows"), (plan, outline), &step, &places);
    Some((step, places))
}

fn stage(fields: Fields<'_>, outline: &Outline<'_>) -> Option<usize> {
    let choices = || {
        let mut some: Vec<(&String, &usize)> = outline.stages.iter().take(10).collect();
        some.sort_by_key(|(_, index)| **index);
        either(some.into_iter().map(|(name, _)| name.as_str()))
    };
    let Some(value) = fields.get("stage") else {
        if outline.stages.is_empty() {
            return None;
        }
        return fields.lacks(
            "`stage`",
            format!("the plan has stages, so every step needs one, such as {}", choices()),
        );
    };
    let name = value.line()?;
    if let Some(index) = outline.stages.get(&name) {
        return Some(*index);
    }
    let help = if outline.stages.is_empty() {
        "the plan has no `stages`: list them at the top, or remove this key".to_owned()
    } else {
        let close = value.reader.report.suggest(&name, outline.stages.keys().map(String::as_str));
        close.unwrap_or_else(|| format!("add it to `stages`, or use one such as {}", choices()))
    };
    value.refuse(Problem::UnknownStage, format!("unknown stage {}", quote(&name)), help)
}

fn replicas(value: Value<'_>, group: Group) -> Option<Replicas> {
    let least = u32::from(matches!(group, Group::Jobs | Group::Resources));
    match value.text()?.trim() {
        "all" => Some(Replicas::All),
        text => value.number(text, least..=limits::REPLICAS, ", or `all`").map(Replicas::Count),
    }
}

fn labels(value: Value<'_>) -> Labels {
    let label = |label: Value<'_>| Some((pair_key(label, "label")?, label.text()?));
    value.named("{role: db}").into_iter().filter_map(label).collect()
}

fn context(fields: Fields<'_>, not_for_scripts: &mut BTreeSet<String>) -> Context {
    Context {
        env: fields.get("env").map(|value| env(value, not_for_scripts)).unwrap_or_default(),
        env_files: fields.read("env_file", |files| files.each(Value::path)).unwrap_or_default(),
        dir: fields.read("dir", Value::path),
        user: fields.read("user", Value::line),
    }
}

fn env(value: Value<'_>, not_for_scripts: &mut BTreeSet<String>) -> BTreeMap<String, String> {
    let variable = |variable: Value<'_>| {
        let name = pair_key(variable, "environment variable")?;
        let filled = variable.filled(Consumer::Other)?;
        if filled.as_script().is_err() {
            not_for_scripts.insert(name.clone());
        }
        let text = filled.text;
        if ["${PORT", "$PORT", "${USHER_", "$USHER_"].iter().any(|ours| text.contains(ours)) {
            let message = format!(
                "{} is passed on as typed: `$NAME` is not filled in under `env`",
                quote(&name)
            );
            let help = "set it in a string command instead, as in `NAME=$PORT exec ./web`";
            let warning =
                Finding::warning(Problem::NoEffect, message).at(variable.key_span).help(help);
            variable.reader.report.add(warning);
        }
        Some((name, text))
    };
    value.named("{LOG_LEVEL: info}").into_iter().filter_map(variable).collect()
}

/// A key that will be written as `KEY=VALUE`.
fn pair_key(value: Value<'_>, what: &str) -> Option<String> {
    if value.key.is_empty()
        || value.key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
    {
        let finding = Finding::error(Problem::BadValue, format!("this is not a valid {what} name"));
        let help = "write `NAME: value`, with no `=` or space in the name";
        return value.reader.report.refuse(finding.at(value.key_span).help(help));
    }
    Some(value.key.to_owned())
}
