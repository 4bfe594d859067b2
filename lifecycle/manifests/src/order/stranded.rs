//! Hook Jobs that Helm could strand.
//!
//! When a hook fails or times out, Helm deletes the earlier hooks of that event that have
//! `hook-succeeded`. A Job without `hook-failed` stays and goes on trying, without its account.

use std::collections::HashMap;

use usher_model::text::list;

use super::cast::Cast;
use super::rights::Rights;
use crate::hook::{Cleanup, Hook, Role};
use crate::kinds::Identity;
use crate::object::Object;
use crate::pod::Pod;
use crate::remark::{Remark, Topic};

pub(super) fn hooks(cast: &Cast<'_>) -> Vec<Remark> {
    let mut remarks = Vec::new();
    for (_, bundle) in cast.steps {
        let mut hooks: Vec<(Identity, &Object, Hook)> = Vec::new();
        let (mut rights, mut fleeting) =
            (Rights::default(), HashMap::<Identity, Vec<usize>>::new());
        for object in &bundle.objects {
            let identity = cast.kinds.identity(&object.reference, bundle.namespace.as_deref());
            rights.note(0, object, identity.2);
            if let Role::Hook(hook) = object.role()
                && hook.is_helms
            {
                if hook.on_success != Cleanup::Never {
                    fleeting.entry(identity).or_default().push(hooks.len());
                }
                hooks.push((identity, object, hook));
            }
        }
        for &((_, _, namespace, _), job, ref hook) in &hooks {
            let pod = Pod::of(job).filter(|_| job.reference.is_job() && !hook.delete_on_failure);
            let Some((pod, home)) = pod.zip(namespace) else { continue };
            let mut needed = vec![("", "ServiceAccount", namespace, pod.account())];
            for grant in rights.grants(0, home, pod.account()) {
                needed.extend([grant.role, grant.binding]);
            }
            let mut lost: Vec<usize> =
                needed.iter().filter_map(|it| fleeting.get(it)).flatten().copied().collect();
            lost.retain(|&it| hooks[it].2.events.iter().any(|event| hook.events.contains(event)));
            lost.sort();
            lost.dedup();
            let lost: Vec<&Object> = lost.into_iter().map(|it| hooks[it].1).collect();
            remarks.extend((!lost.is_empty()).then(|| remark(job, &lost)));
        }
    }
    remarks
}

fn remark(job: &Object, lost: &[&Object]) -> Remark {
    let kinds: Vec<&str> = lost.iter().map(|it| it.reference.kind.as_str()).collect();
    let message = format!(
        "Helm could strand {}: if it fails, Helm deletes its {} and leaves it running",
        job.reference,
        list(&kinds)
    );
    let help = "add `hook-failed` to the Job's `helm.sh/hook-delete-policy`\n\
                usher itself deletes nothing from under a failed hook";
    let remark =
        Remark::new(Topic::StrandedHook, message, help).at(job, "this has no `hook-failed`");
    lost.iter().take(5).fold(remark, |remark, it| remark.at(it, "this has `hook-succeeded`"))
}
