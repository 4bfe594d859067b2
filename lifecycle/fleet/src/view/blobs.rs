//! Which blobs are needed, and by whom.

use std::collections::BTreeSet;

use usher_model::blob::Digest;
use usher_model::ids::{NodeName, PlanName, StepName};
use usher_model::spec::Manifests;

use crate::State;

impl State {
    /// Those that a revision on record, an installed step or a task names.
    pub fn blobs(&self) -> BTreeSet<Digest> {
        let revisions = self.plans.all().flat_map(|plan| self.plans.revisions(&plan.name));
        let planned = revisions.flat_map(|revision| revision.plan.steps.values());
        let steps = self.plans.all().flat_map(|plan| self.steps.of_plan(&plan.name));
        let installed = steps.flat_map(|step| step.templates.values()).map(|it| &it.spec);
        let tasks = self.units.all().filter(|it| it.is_task()).filter_map(|it| self.spec_of(it));
        let specs = planned.chain(installed).map(|spec| &**spec).chain(tasks);
        specs.flat_map(|spec| spec.blobs().copied()).collect()
    }

    /// Whether the node has been given work of a step that names this blob.
    pub fn needs_blob(&self, node: &NodeName, digest: &Digest) -> bool {
        let specs = self.units.on(node).flat_map(|unit| {
            // Until it has a new edition in force, a restart needs the files of the old one.
            let edition = unit.status.as_ref().map(|status| status.edition);
            let old = edition.and_then(|it| self.steps.get(&unit.id.step)?.templates.get(&it));
            self.spec_of(unit).into_iter().chain(old.map(|template| &*template.spec))
        });
        specs.flat_map(|spec| spec.blobs()).any(|it| it == digest)
    }

    /// The latest revision's blob, if that has the same objects. A blob also says where they were
    /// written, and a comment that moves them must not make a changed plan.
    pub fn same_blob(&self, plan: &PlanName, step: &StepName, new: &Manifests) -> Option<Digest> {
        let old = self.plans.latest(plan)?.plan.steps.get(step)?.manifests()?;
        old.blob
            .filter(|_| new.digest.is_some() && *old == Manifests { blob: old.blob, ..new.clone() })
    }
}
