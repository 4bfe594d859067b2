//! Resources.

use std::collections::BTreeSet;

use serde_json::json;
use usher_model::keys::Shape;
use usher_model::spec::{Cleanup, Helm, Manifests, Provider, RemoveWhen, Render, Resource};

use super::fields::Fields;
use super::places::Purpose;
use super::probe;
use super::value::Value;
use crate::language;

pub(super) fn read(fields: Fields<'_>) -> Option<Resource> {
    use Cleanup::{BeforeCreate, OnFailure, OnSuccess};
    let moment =
        |item: Value<'_>| item.word(language::CLEANUP, [BeforeCreate, OnSuccess, OnFailure]);
    let cleanup: BTreeSet<Cleanup> =
        fields.read("cleanup", |list| list.each(moment)).unwrap_or_default();
    let ready = fields.read("ready", probe::of_resource);
    let remove_when =
        fields.read("remove_when", |it| it.typed(it.shaped(Shape::Section(&RemoveWhen::SECTION))?));
    let prepare = fields.read("prepare", |value| value.command_for(Purpose::Prepare));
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
    Some(Resource { prepare, ready, cleanup, remove_when, ..Resource::new(provider) })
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
    let manifests = manifests(value.fields(&language::MANIFESTS)?, fields.value.key)?;
    Some(Provider::Kubernetes(Box::new(manifests)))
}

fn manifests(fields: Fields<'_>, step: &str) -> Option<Manifests> {
    let mut manifests: Manifests = fields.build(Manifests::KEYS, [("paths", json!([]))])?;
    let Some(source) = fields.one_of(&["manifests", "helm", "kustomize"]) else {
        let help = "say where its objects are, as in `manifests: [deploy/]`";
        return fields.lacks("`manifests`, `helm` or `kustomize`", help);
    };
    match source.key {
        "helm" => manifests.render = Some(Render::Helm(helm(source, step)?)),
        "kustomize" => manifests.render = Some(Render::Kustomize(source.path()?)),
        _ if source.items().is_empty() => {
            let help = "list them, as in `manifests: [deploy/]`";
            return source.must_be("at least one file or folder", help);
        }
        _ => manifests.paths = source.each(Value::path)?,
    }
    Some(manifests)
}

fn helm(value: Value<'_>, step: &str) -> Option<Helm> {
    let fields = value.fields(&language::HELM)?;
    let set = fields.get("set").map(|set| set.named("{image.tag: v2}")).unwrap_or_default();
    Some(Helm {
        values: fields.read("values", |files| files.each(Value::path)).unwrap_or_default(),
        set: set.into_iter().filter_map(|it| Some((it.key.to_owned(), it.text()?))).collect(),
        release: fields.read("release", Value::line).unwrap_or_else(|| step.to_owned()),
        chart: fields.read("chart", Value::path)?,
    })
}
