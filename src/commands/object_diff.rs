//! The part of `usher plan diff` that is about Kubernetes objects. It asks no cluster.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};
use usher_client::{Client, Patience, blob};
use usher_manifests::{Bundle, Fate, FieldChange, ObjectChange, Side};
use usher_model::ids::StepName;
use usher_model::spec::Manifests;
use usher_model::text::printable;
use usher_plan::Field;
use usher_proto::field::parse;
use usher_proto::v1::DiffResponse;

use crate::error::Error;
use crate::plan_file::Loaded;

pub struct ObjectDiff {
    changes: Vec<ObjectChange>,
    /// The steps whose objects only a node has, now or in the installed revision.
    uncompared: Vec<StepName>,
}

impl ObjectDiff {
    pub async fn fetch(
        client: &Client,
        installed: &DiffResponse,
        new: &Loaded,
    ) -> Result<Self, Error> {
        let mut uncompared: Vec<StepName> = new.release.elsewhere.keys().cloned().collect();
        let mut old = Vec::new();
        for (name, it) in &installed.kubernetes_steps {
            let step: StepName = parse("kubernetes_steps", name)?;
            let Some(digest) = installed.manifest_blobs.get(name) else {
                uncompared.push(step);
                continue;
            };
            let bytes =
                blob::get(client, &parse("manifest_blobs", digest)?, Patience::COMMAND).await?;
            let bundle = Bundle::decode(&bytes)
                .map_err(|error| Error::failed(format!("{step}: {error}")))?;
            let set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
            let manifests = Manifests {
                kubeconfig: set(&it.kubeconfig),
                context: set(&it.context),
                delete_crds: it.delete_crds,
                delete_namespaces: it.delete_namespaces,
                delete_claims: it.delete_claims,
                ..Manifests::default()
            };
            old.push((step, bundle, manifests));
        }
        uncompared.sort();
        uncompared.dedup();

        let steps = &new.checked.plan.steps;
        let old =
            old.iter().map(|(step, bundle, manifests)| (step.clone(), Side { bundle, manifests }));
        let new = new.release.bundles.iter().filter_map(|(step, bundle)| {
            Some((step.clone(), Side { bundle, manifests: steps.get(step)?.manifests()? }))
        });
        let mut sides: [BTreeMap<_, _>; 2] = [old.collect(), new.collect()];
        sides.iter_mut().for_each(|side| side.retain(|step, _| !uncompared.contains(step)));
        Ok(Self { changes: usher_manifests::diff(&sides[0], &sides[1]), uncompared })
    }

    /// Whole lines.
    pub fn text(&self) -> String {
        let mut text = String::new();
        for changes in self.changes.chunk_by(|a, b| a.step == b.step) {
            let _ = writeln!(text, "\nobjects of {}:", changes[0].step);
            changes.iter().for_each(|change| describe(change, &mut text));
        }
        for step in &self.uncompared {
            let _ = writeln!(
                text,
                "\nthe objects of {step} are not compared: only its node has the old or the new"
            );
        }
        printable(&text).into_owned()
    }

    /// Adds its fields to those of the coordinator's answer.
    pub fn add_to(&self, answer: &mut Value) {
        answer["objects"] = self.changes.iter().map(as_json).collect();
        answer["uncompared"] = json!(self.uncompared);
    }
}

fn describe(change: &ObjectChange, text: &mut String) {
    let (mark, what) = match &change.fate {
        Fate::Add => ('+', "is added".to_owned()),
        Fate::Change => ('~', "changes".to_owned()),
        Fate::Move(from) => ('>', format!("moves here from {from}, and is not deleted")),
        Fate::Prune => ('-', "is pruned".to_owned()),
        Fate::Keep(why) => ('=', format!("is kept: {why}")),
    };
    let hook = if change.is_hook { "hook " } else { "" };
    let _ = writeln!(text, "{mark} {hook}{} {what}", change.reference);
    for FieldChange { path, old, new } in change.fields.iter().cloned() {
        let _ = writeln!(text, "    {}", Field { key: path, old, new });
    }
    if change.more_fields > 0 {
        let _ = writeln!(text, "    and {} more", change.more_fields);
    }
}

fn as_json(change: &ObjectChange) -> Value {
    let (action, from, reason) = match &change.fate {
        Fate::Add => ("add", "", ""),
        Fate::Change => ("change", "", ""),
        Fate::Move(from) => ("move", from.as_str(), ""),
        Fate::Prune => ("prune", "", ""),
        Fate::Keep(why) => ("keep", "", why.as_str()),
    };
    let field = |it: &FieldChange| json!({"key": it.path, "old": it.old, "new": it.new});
    let reference = &change.reference;
    json!({
        "step": change.step,
        "action": action,
        "apiVersion": reference.api_version,
        "kind": reference.kind,
        "namespace": reference.namespace.as_deref().unwrap_or_default(),
        "name": reference.name,
        "hook": change.is_hook,
        "from": from,
        "reason": reason,
        "fields": change.fields.iter().map(field).collect::<Value>(),
        "moreFields": change.more_fields,
    })
}
