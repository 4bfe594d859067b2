//! A step that takes over from another, as when it is renamed. The release stays installed, so it
//! is neither installed again nor removed. Only the inventories of the two steps tell of that.

use std::collections::{HashMap, HashSet};

use usher_manifests::{Phase, Schedule, Task};

use super::record::{Entry, Record, Stage, Standing};
use super::session::Session;

/// Whether an installed step of the plan has the release that `new` lists: the same manifests, or
/// one of its objects and one of its hooks. Unrelated steps may well share one or the other.
pub(super) fn inherits(
    session: &Session<'_>,
    new: &Record,
    digest: &str,
    others: &[(String, Record)],
) -> bool {
    let with =
        |standing| new.entries.iter().filter(move |it| it.standing == standing && !it.is_shared());
    let mut hooks: Vec<&Entry> = with(Standing::Incidental).collect();
    // They may also share the account of their Jobs.
    if hooks.iter().any(|hook| hook.runs_once()) {
        hooks.retain(|hook| hook.runs_once());
    }
    others.iter().any(|(step, other)| {
        let keys: HashSet<_> = other.entries.iter().map(|entry| entry.key(session)).collect();
        let has = |entry: &Entry| keys.contains(&entry.key(session));
        session.is_of_plan(step)
            && other.state.stage == Stage::Installed
            && hooks.iter().any(|hook| has(hook))
            && (other.state.digest.as_deref() == Some(digest) || with(Standing::Wanted).any(has))
    })
}

/// Takes the hooks out of a removal's schedule that a step of the plan which stays has too.
pub(super) fn leave_hooks(
    session: &Session<'_>,
    schedule: &mut Schedule<'_>,
    others: &[(String, Record)],
) {
    let staying = others.iter().filter(|(step, other)| {
        let state = &other.state;
        session.is_of_plan(step) && !state.leaving && !matches!(state.stage, Stage::Removing { .. })
    });
    let mut heirs = HashMap::new();
    for (step, other) in staying {
        let hooks = other.entries.iter().filter(|it| it.standing == Standing::Incidental);
        heirs.extend(hooks.map(|entry| (entry.key(session), step)));
    }
    let heir = |task: &Task<'_>| heirs.get(&session.entry(&task.object.reference).key(session));
    for part in [&mut schedule.before, &mut schedule.after] {
        // A hook that does run may need the accounts and the configuration.
        let runs_any = part.iter().flatten().any(|task| heir(task).is_none());
        for wave in part.iter_mut() {
            wave.retain(|task| {
                let reference = &task.object.reference;
                let is_needed = runs_any && reference.phase() <= Phase::Supports;
                let Some(step) = heir(task).filter(|_| !is_needed) else { return true };
                session.voice.did(format!("skipped {reference}: {step} has this hook too"));
                false
            });
        }
        part.retain(|wave| !wave.is_empty());
    }
}
