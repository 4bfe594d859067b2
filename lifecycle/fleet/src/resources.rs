//! Where resources exist, and the tasks that change that.

use std::sync::Arc;
use std::time::Duration;

use usher_model::ids::{Edition, NodeName, StepId, StepName, UnitId};
use usher_model::spec::{Replicas, Step};

use crate::record::{Chore, Installed, ResourceCopy, Role, Unit};
use crate::timers::Timer;
use crate::wait::distinct;
use crate::{Fleet, Wait};

const RECREATE_PAUSE: Duration = Duration::from_secs(10);

impl Installed {
    /// Whether the node has the resource as `spec` describes it.
    pub(crate) fn has_copy(&self, node: &NodeName, spec: &Step) -> bool {
        let copy = self.copies.get(node).filter(|copy| copy.whole);
        copy.and_then(|copy| self.templates.get(&copy.edition))
            .is_some_and(|t| t.spec.runs_the_same(spec))
    }
}

impl Fleet {
    /// Outside a run, a resource with `replicas: all` is created on the nodes that join.
    pub(crate) fn tend_resource(&mut self, id: &StepId) -> Vec<Wait> {
        let installed = &self.db.steps[id];
        let idle = installed.rolling.is_none() && !installed.leaving && !installed.halted;
        let target = installed.target().filter(|(_, t)| idle && t.spec.replicas == Replicas::All);
        let Some((edition, template)) = target.map(|(edition, t)| (edition, t.clone())) else {
            return Vec::new();
        };
        let nodes = self.eligible(&template.spec).map(|node| node.name.clone());
        let bare: Vec<NodeName> =
            nodes.filter(|node| !installed.has_copy(node, &template.spec)).collect();
        let mut waits = Vec::new();
        for node in bare {
            if let Some(task) = self.tasks_on(id, &node).next() {
                waits.push(self.end_of(task));
            } else if self.timers.due(&Timer::Recreate(id.clone(), node.clone())).is_some() {
                waits.push(Wait::Node(node, "due for another try at the create command"));
            } else if let Some(wait) = self.upgrade(&node, &template.spec) {
                waits.push(wait);
            } else if let Some(wait) = self.unmet_needs(id, &template, &node) {
                self.index.blocked.insert(id.clone());
                waits.push(wait);
            } else {
                self.spawn_task(id, &node, Chore::Create, template.spec.clone(), edition);
            }
        }
        distinct(waits)
    }

    pub(crate) fn tasks_on<'a>(
        &'a self,
        step: &'a StepId,
        node: &NodeName,
    ) -> impl Iterator<Item = &'a Unit> {
        self.units_on(node).filter(move |u| u.id.step == *step && u.is_task() && u.may_run())
    }

    pub(crate) fn spawn_task(
        &mut self,
        step: &StepId,
        node: &NodeName,
        chore: Chore,
        spec: Arc<Step>,
        edition: Edition,
    ) -> UnitId {
        if matches!(chore, Chore::Create | Chore::Delete) {
            // On record before the command starts, as one that fails may have done half its work.
            let copy = ResourceCopy { edition, whole: false };
            self.db.steps.edit(step, |step| _ = step.copies.insert(node.clone(), copy));
        }
        let id = self.create_unit(step, node, Role::Task(chore, spec), edition);
        self.start(&id);
        id
    }

    pub(crate) fn update_copy(&mut self, task: &Unit, succeeded: bool) {
        let (step, node) = (&task.id.step, &task.node);
        match task.role {
            Role::Task(Chore::Create, _) if succeeded => self.db.steps.edit(step, |step| {
                step.copies.entry(node.clone()).and_modify(|copy| copy.whole = true);
            }),
            Role::Task(Chore::Create, _) if task.owner.is_none() => {
                let timer = Timer::Recreate(step.clone(), node.clone());
                self.timers.set(timer, self.now.time + RECREATE_PAUSE);
            }
            Role::Task(Chore::Delete, _) if succeeded => {
                self.db.steps.edit(step, |step| _ = step.copies.remove(node));
            }
            _ => {}
        }
    }

    /// The units that may be using a resource. One whose step is no longer known may use anything.
    pub(crate) fn users(&self, resource: &StepId) -> Vec<UnitId> {
        let uses = |unit: &&Unit| match unit.role {
            Role::Guest(_) => false,
            _ => self
                .spec_of(unit)
                .is_none_or(|spec| spec.dependencies().any(|d| *d == resource.step)),
        };
        let units = self.db.units_of_plan(&resource.plan).filter(|unit| unit.may_run());
        units.filter(uses).map(|unit| unit.id.clone()).collect()
    }

    /// The installed steps that need or use a resource, and so may use it at any time.
    pub(crate) fn dependents(&self, resource: &StepId) -> Vec<StepName> {
        let depends = |step: &&Installed| {
            let exists = match step.template().is_some_and(|t| t.spec.resource().is_some()) {
                true => !step.copies.is_empty(),
                false => step.current.is_some(),
            };
            let mut specs = step.templates.values().map(|template| &template.spec);
            exists && specs.any(|spec| spec.dependencies().any(|name| *name == resource.step))
        };
        self.db.steps_of(&resource.plan).filter(depends).map(|step| step.id.step.clone()).collect()
    }
}
