//! Whether a failed request is worth repeating.

use kube::core::Status;
use usher_manifests::Reference;

use crate::cluster::RequestError;

/// Why an attempt did not get through. The text may still quote a Secret.
pub(super) enum Setback {
    Wait(String),
    Fail(String),
}

pub(super) type Attempt<T = ()> = Result<T, Setback>;

impl Setback {
    pub fn text(&self) -> &str {
        let (Self::Wait(text) | Self::Fail(text)) = self;
        text
    }

    /// The admission webhook that the API server could not call.
    pub fn webhook(&self) -> Option<&str> {
        let Self::Wait(text) = self else { return None };
        text.split_once("failed calling webhook \"")?.1.split('"').next()
    }
}

pub(super) fn setback(verb: &str, reference: &Reference, error: RequestError) -> Setback {
    let (passing, why) = match &error {
        RequestError::Unreachable(_) => (true, error.to_string()),
        RequestError::Unauthorized => (false, error.to_string()),
        RequestError::Refused(status) if reference.is_secret() => {
            (is_passing(status), discreet(status))
        }
        RequestError::Refused(status) => (is_passing(status), error.to_string()),
    };
    let text = format!("cannot {verb} {reference}: {why}");
    if passing { Setback::Wait(text) } else { Setback::Fail(text) }
}

pub(super) fn has_cause(status: &Status, reason: &str) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason)
}

fn is_passing(status: &Status) -> bool {
    match status.code {
        _ if status.message.contains("denied the request") => false,
        // Another step may be about to create the namespace, or to finish deleting it.
        404 | 408 | 429 => true,
        403 => has_cause(status, "NamespaceTerminating"),
        409 => !has_cause(status, "FieldManagerConflict"),
        // An object that does not fit its schema gets a 500, like one whose webhook is down.
        500.. => !status.message.contains("failed to create typed patch object"),
        _ => false,
    }
}

/// Messages about an object's content may quote it, so only those known not to are passed on.
fn discreet(status: &Status) -> String {
    let harmless = [
        "failed calling webhook",
        "cannot get resource",
        "cannot patch resource",
        "cannot create resource",
        "cannot delete resource",
    ];
    if status.code == 404 || harmless.iter().any(|words| status.message.contains(words)) {
        return status.message.clone();
    }
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let fields: String =
        causes.filter(|it| !it.field.is_empty()).map(|it| format!(", at {}", it.field)).collect();
    format!(
        "refused with status {}{fields}; the message could quote the Secret, so see it with \
         `kubectl apply --server-side --dry-run=server`",
        status.code
    )
}
