//! Reads what is installed of the values that a chart generates, so that they stay.

use kube::ResourceExt;
use serde_json::{Value, json};
use usher_manifests::{Bundle, Object, Role, Settled};

use super::refusal::{Attempt, Setback};
use super::session::{OWNER, Session};
use crate::certificate;

/// `None` if nothing is generated. Call it before any write, as hooks are deleted to be made again.
pub(super) async fn settle(session: &Session<'_>, bundle: &Bundle) -> Attempt<Option<Settled>> {
    if !bundle.objects().iter().any(Object::has_generated) {
        return Ok(None);
    }
    let mut live = Vec::new();
    for object in bundle.objects() {
        live.push(installed(session, object).await?);
    }
    let settled =
        bundle.settle(&live, certificate::read).map_err(|lost| Setback::Fail(lost.to_string()))?;
    for value in &settled.values {
        session.voice.learn(&json!({"stringData": {"generated": value}}));
    }
    let secrets = settled.bundle.objects().iter().filter(|it| it.reference.is_secret());
    secrets.for_each(|it| session.voice.learn(&it.body));
    Ok(Some(settled))
}

async fn installed(session: &Session<'_>, object: &Object) -> Attempt<Value> {
    let entry = session.entry(&object.reference);
    let lasts = match object.role() {
        Role::Lasting => true,
        Role::Hook(_) => !entry.runs_once(),
        Role::Skipped(_) => false,
    };
    if !lasts || !object.has_generated() {
        return Ok(Value::Null);
    }
    let live = session.find(&entry).await?.map(|(_, live)| live);
    Ok(json!(live.filter(|it| it.annotations().get(OWNER).is_none_or(|it| session.is_of_plan(it)))))
}
