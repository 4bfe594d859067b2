//! What Helm's and Argo CD's annotations make of an object.

use crate::object::Object;

const HELM_HOOK: &str = "helm.sh/hook";
pub(crate) const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
pub(crate) const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

/// What a step's manifests are being used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Install,
    Upgrade,
    Rollback,
    Remove,
}

/// The part of a schedule in which a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Before,
    Main,
    After,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is applied, and stays until it is pruned or removed.
    Lasting,
    Hook(Hook),
    /// It is never applied. This says why.
    Skipped(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// What an earlier run left under its name is deleted first.
    pub delete_before: bool,
    pub on_success: Cleanup,
    /// It asks to be deleted if it fails.
    pub delete_on_failure: bool,
    pub(crate) is_helms: bool,
    pub(crate) events: Vec<(Part, Occasion)>,
    /// Its events that usher has no occasion for.
    pub(crate) unused: Vec<&'static str>,
}

/// When a hook that succeeded is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    Never,
    /// Once its part of the schedule has succeeded, as Helm does.
    AfterPart,
    /// Once the whole schedule has succeeded, as Argo CD does.
    AfterAll,
}

impl Object {
    /// Argo CD's annotation wins over Helm's, as it does in Argo CD.
    pub fn role(&self) -> Role {
        let (is_helms, names) = match (self.annotation(ARGO_HOOK), self.annotation(HELM_HOOK)) {
            (Some(names), _) => (false, names),
            (None, Some(names)) => (true, names),
            (None, None) => return Role::Lasting,
        };
        let (mut events, mut unused) = (Vec::new(), Vec::new());
        for name in names.split(',').map(str::trim) {
            let event = if is_helms { helm_event(name) } else { argo_event(name) };
            match event {
                Event::Runs(part, occasions) => {
                    events.extend(occasions.iter().map(|it| (part, *it)))
                }
                Event::Unused(name) => unused.push(name),
                Event::Lasting => return Role::Lasting,
                Event::Skip => return Role::Skipped("it is marked `Skip` for Argo CD".to_owned()),
                // Helm drops the whole hook, and Argo CD only this event.
                Event::Unknown if is_helms => return unknown(HELM_HOOK),
                Event::Unknown => {}
            }
        }
        if events.is_empty() {
            return match unused.first() {
                Some(name) => Role::Skipped(format!("usher does not run `{name}` hooks")),
                None => unknown(ARGO_HOOK),
            };
        }
        let listed = |key, policy: &str| {
            let words = self.annotation(key).unwrap_or_default();
            words.split(',').any(|word| word.trim().eq_ignore_ascii_case(policy))
        };
        let asks = |helm, argo| listed(HELM_POLICY, helm) || !is_helms && listed(ARGO_POLICY, argo);
        let succeeded = asks("hook-succeeded", "HookSucceeded");
        let failed = asks("hook-failed", "HookFailed");
        // Those tools give such a hook a new name each time, and usher the same one.
        let generated = self.body["metadata"]["generateName"].is_string();
        let before = asks("before-hook-creation", "BeforeHookCreation") || generated;
        // Deleting a CRD would delete all objects of its kind.
        let deletable = !self.reference.is_definition();
        Role::Hook(Hook {
            delete_before: deletable && (before || !(succeeded || failed)),
            on_success: match (deletable && succeeded, is_helms) {
                (false, _) => Cleanup::Never,
                (true, true) => Cleanup::AfterPart,
                (true, false) => Cleanup::AfterAll,
            },
            delete_on_failure: deletable && failed,
            is_helms,
            events,
            unused,
        })
    }

    /// As written, if it is a hook.
    pub(crate) fn events(&self) -> Option<&str> {
        self.annotation(ARGO_HOOK).or(self.annotation(HELM_HOOK))
    }

    /// Its wave, or its weight as a hook. Both tools take what is no number for 0.
    pub(crate) fn wave(&self, hook: Option<&Hook>) -> i64 {
        let number = |key| self.annotation(key)?.parse().ok();
        let wave = match hook {
            None => number(ARGO_WAVE),
            Some(hook) if hook.is_helms => number(HELM_WEIGHT),
            Some(_) => number(ARGO_WAVE).or_else(|| number(HELM_WEIGHT)),
        };
        wave.unwrap_or(0)
    }
}

fn unknown(key: &str) -> Role {
    Role::Skipped(format!("its `{key}` names an event that does not exist"))
}

enum Event {
    Runs(Part, &'static [Occasion]),
    Unused(&'static str),
    Lasting,
    Skip,
    Unknown,
}

fn helm_event(name: &str) -> Event {
    use Occasion::{Install, Remove, Rollback, Upgrade};

    match name.to_ascii_lowercase().as_str() {
        "pre-install" => Event::Runs(Part::Before, &[Install]),
        "post-install" => Event::Runs(Part::After, &[Install]),
        "pre-upgrade" => Event::Runs(Part::Before, &[Upgrade]),
        "post-upgrade" => Event::Runs(Part::After, &[Upgrade]),
        "pre-rollback" => Event::Runs(Part::Before, &[Rollback]),
        "post-rollback" => Event::Runs(Part::After, &[Rollback]),
        "pre-delete" => Event::Runs(Part::Before, &[Remove]),
        "post-delete" => Event::Runs(Part::After, &[Remove]),
        "test" | "test-success" | "test-failure" => Event::Unused("test"),
        // Helm 2's way to put CRDs first, which the inferred order does anyway.
        "crd-install" => Event::Lasting,
        _ => Event::Unknown,
    }
}

fn argo_event(name: &str) -> Event {
    const SYNC: &[Occasion] = &[Occasion::Install, Occasion::Upgrade, Occasion::Rollback];
    match name {
        "PreSync" => Event::Runs(Part::Before, SYNC),
        "Sync" => Event::Runs(Part::Main, SYNC),
        "PostSync" => Event::Runs(Part::After, SYNC),
        "PreDelete" => Event::Runs(Part::Before, &[Occasion::Remove]),
        "PostDelete" => Event::Runs(Part::After, &[Occasion::Remove]),
        "SyncFail" => Event::Unused("SyncFail"),
        "Skip" => Event::Skip,
        _ => Event::Unknown,
    }
}
