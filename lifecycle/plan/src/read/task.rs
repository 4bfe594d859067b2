//! Jobs and resources.

use std::collections::BTreeSet;
use std::time::Duration;

use usher_model::spec::{Cleanup, Job, Manifests, Provider, Resource, When};

use super::fields::Fields;
use super::probe;
use super::value::Value;
use crate::{language, limits};

pub(super) fn job(fields: Fields<'_>, deadline: Option<Duration>) -> Option<Job> {
    let timeout = fields.read("timeout", Value::positive_duration);
    if let (Some(value), Some(timeout), Some(deadline)) = (fields.get("timeout"), timeout, deadline)
        && timeout > deadline
    {
        value.has_no_effect(
            "the step's `deadline` passes first",
            "raise `deadline`, or leave it out",
        );
    }
    Some(Job {
        timeout,
        when: fields.read("when", when).unwrap_or_else(|| [When::Install, When::Upgrade].into()),
        retries: fields.read("retries", |value| value.count(0..=limits::RETRIES)).unwrap_or(0),
        run: fields.read("run", Value::command)?,
    })
}

fn when(value: Value<'_>) -> Option<BTreeSet<When>> {
    use When::{Failure, Install, Remove, Rollback, Upgrade};
    if value.items().is_empty() {
        let warning = "with no kind of run in the list, the job never runs";
        value.has_no_effect(warning, "name one, or remove the job");
    }
    value.each(|item| item.word(language::WHEN, [Install, Upgrade, Rollback, Remove, Failure]))
}

pub(super) fn resource(fields: Fields<'_>) -> Option<Resource> {
    use Cleanup::{BeforeCreate, OnFailure, OnSuccess};
    let moment =
        |item: Value<'_>| item.word(language::CLEANUP, [BeforeCreate, OnSuccess, OnFailure]);
    let cleanup: BTreeSet<Cleanup> =
        fields.read("cleanup", |list| list.each(moment)).unwrap_or_default();
    let ready = fields.read("ready", probe::of_resource);
    let provider = provider(fields)?;
    if let (Some(value), Provider::Commands { delete: None, .. }) =
        (fields.get("cleanup"), &provider)
        && !cleanup.is_empty()
    {
        value.has_no_effect(
            "without `delete` nothing is deleted, and `create` only runs again",
            "add `delete`",
        );
    }
    Some(Resource { provider, ready, cleanup })
}

fn provider(fields: Fields<'_>) -> Option<Provider> {
    let Some(value) = fields.one_of(&["create", "kubernetes"]) else {
        return fields.lacks(
            "`create` or `kubernetes`",
            "say how it is made, as in `create: ./account add`",
        );
    };
    if value.key == "create" {
        let delete = fields.read("delete", Value::command);
        return Some(Provider::Commands { create: value.command()?, delete });
    }
    fields.one_of(&["kubernetes", "delete"]);
    let fields = value.fields(&language::MANIFESTS)?;
    let paths = |list: Value<'_>| match list.items().len() {
        0 => list.must_be("at least one file or folder", "list them, as in `manifests: [deploy/]`"),
        _ => list.each(Value::path),
    };
    Some(Provider::Kubernetes(Manifests {
        kubeconfig: fields.read("kubeconfig", Value::path),
        context: fields.read("context", Value::line),
        delete_crds: fields.read("delete_crds", Value::flag).unwrap_or(false),
        delete_namespaces: fields.read("delete_namespaces", Value::flag).unwrap_or(false),
        digest: None,
        paths: fields.read("manifests", paths)?,
    }))
}
