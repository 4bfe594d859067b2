//! All that an operation says, with the data of Secrets taken out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use usher_manifests::Secrets;
use usher_model::text::{head, printable};

use super::Progress;

const LINE_BYTES: usize = 600;

/// Of several reasons to wait, one of the first kind is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Refused,
    NotReady,
    Unanswered,
}

pub(super) struct Voice<'a> {
    report: &'a (dyn Fn(Progress) + Sync),
    secrets: RefCell<Secrets>,
    reasons: RefCell<BTreeMap<(Cause, u64), String>>,
    waits: Cell<u64>,
    said: RefCell<Option<String>>,
    /// Whether there is a reason other than `Unanswered`.
    busy: watch::Sender<bool>,
}

/// One of the waits that are under way. Dropping it takes its reason back.
pub(super) struct Wait<'a> {
    voice: &'a Voice<'a>,
    key: (Cause, u64),
}

impl<'a> Voice<'a> {
    pub fn new(report: &'a (dyn Fn(Progress) + Sync)) -> Self {
        Self {
            report,
            secrets: RefCell::default(),
            reasons: RefCell::default(),
            waits: Cell::new(0),
            said: RefCell::default(),
            busy: watch::Sender::new(false),
        }
    }

    pub fn learn(&self, secret: &Value) {
        self.secrets.borrow_mut().learn(secret);
    }

    pub fn hide(&self, text: &str) -> String {
        self.secrets.borrow().hide(text)
    }

    pub fn did(&self, what: impl ToString) {
        (self.report)(Progress::Did(printable(&self.hide(&what.to_string())).into_owned()));
    }

    /// Shows the first of these reasons, and how many more there are.
    pub fn say<'r>(&self, mut reasons: impl ExactSizeIterator<Item = &'r String>) {
        let first = self.hide(reasons.next().map_or("", String::as_str));
        let mut line = printable(head(&first, LINE_BYTES)).replace('\n', " ");
        if reasons.len() > 0 {
            line += &format!(" (and {} more)", reasons.len());
        }
        if self.said.replace(Some(line.clone())).as_ref() != Some(&line) {
            (self.report)(Progress::Waiting(line));
        }
    }

    pub fn wait(&self) -> Wait<'_> {
        Wait { voice: self, key: (Cause::Refused, self.waits.replace(self.waits.get() + 1)) }
    }

    /// Returns once the operation has for this long waited only for what is unanswered. Until then,
    /// the controller that is to answer may be among what is starting.
    pub async fn idle_for(&self, time: Duration) {
        let mut busy = self.busy.subscribe();
        while busy.wait_for(|busy| !busy).await.is_ok()
            && tokio::time::timeout(time, busy.changed()).await.is_ok()
        {}
    }

    fn changed(&self) {
        let reasons = self.reasons.borrow();
        let busy = reasons.keys().next().is_some_and(|(cause, _)| *cause != Cause::Unanswered);
        self.busy.send_if_modified(|was| std::mem::replace(was, busy) != busy);
        self.say(reasons.values());
    }
}

impl Wait<'_> {
    pub fn because(&mut self, cause: Cause, reason: String) {
        self.voice.reasons.borrow_mut().remove(&self.key);
        self.key.0 = cause;
        self.voice.reasons.borrow_mut().insert(self.key, reason);
        self.voice.changed();
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let had_reason = self.voice.reasons.borrow_mut().remove(&self.key).is_some();
        if had_reason {
            self.voice.changed();
        }
    }
}
