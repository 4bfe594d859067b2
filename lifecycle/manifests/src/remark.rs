//! What is worth a warning in one step's manifests.

use crate::bundle::Bundle;
use crate::hook::{ARGO_WAVE, HELM_WEIGHT, Role};
use crate::object::{Object, Place, Reference};

/// A warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub topic: Topic,
    pub message: String,
    pub help: String,
    /// The objects concerned, and what is said of each. The first is the subject.
    pub objects: Vec<(Reference, Place, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// An object is written twice, differently.
    Duplicate,
    /// A hook, or one of its events, is not run.
    HookNotRun,
    /// A wave or a weight is no number.
    BadWave,
    /// Helm would delete what a failed hook needs.
    StrandedHook,
    /// An order between steps is needed, and cannot be kept.
    Unordered,
    /// Two renderings of a chart differ in a way that usher cannot make up for.
    Unsteady,
}

impl Remark {
    pub fn new(topic: Topic, message: String, help: impl Into<String>) -> Self {
        Self { topic, message, help: help.into(), objects: Vec::new() }
    }

    pub fn at(mut self, object: &Object, words: impl Into<String>) -> Self {
        self.objects.push((object.reference.clone(), object.place.clone(), words.into()));
        self
    }
}

/// Those that need no look at how the objects relate.
pub(crate) fn of(bundle: &Bundle) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (index, place) in &bundle.replaced {
        let object = &bundle.objects[*index];
        let message = format!("{} is written twice, and the two differ", object.reference);
        let mut remark = Remark::new(Topic::Duplicate, message, "remove one of the two")
            .at(object, "the last is applied, as by kubectl");
        remark.objects.push((
            object.reference.clone(),
            place.clone(),
            "this one is not".to_owned(),
        ));
        remarks.push(remark);
    }
    for object in &bundle.objects {
        let reference = &object.reference;
        let not_run = match object.role() {
            Role::Lasting => None,
            Role::Skipped(why) => Some(format!("{reference} is never applied: {why}")),
            Role::Hook(hook) => hook.unused.first().map(|event| {
                format!(
                    "{reference} runs only on its other events: usher does not run `{event}` hooks"
                )
            }),
        };
        let help = "if it must run, give it another event, or make it a job of the plan";
        remarks.extend(not_run.map(|it| Remark::new(Topic::HookNotRun, it, help).at(object, "")));
        for key in [ARGO_WAVE, HELM_WEIGHT] {
            if object.annotation(key).is_some_and(|text| text.parse::<i64>().is_err()) {
                let message =
                    format!("the `{key}` of {reference} is no whole number, and counts as 0");
                let help = "write it in quotes and without spaces, as in \"-5\"";
                remarks.push(Remark::new(Topic::BadWave, message, help).at(object, ""));
            }
        }
    }
    remarks
}
