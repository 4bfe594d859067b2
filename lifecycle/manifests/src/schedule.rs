//! What is applied when: hooks before, the objects wave by wave, hooks after.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::bundle::Bundle;
use crate::hook::{Hook, Occasion, Part, Role};
use crate::object::{Object, Phase};

/// The three parts run in this order, and within each its waves. A wave begins once all tasks of
/// the one before are applied, and those that are `awaited` are ready.
#[derive(Clone, Debug, Default)]
pub struct Schedule<'a> {
    /// Hooks, after the lasting namespaces and CRDs that they cannot do without.
    pub before: Vec<Wave<'a>>,
    /// The lasting objects, and Argo CD's `Sync` hooks. Empty for a removal.
    pub main: Vec<Wave<'a>>,
    pub after: Vec<Wave<'a>>,
}

/// Never empty. Each task comes after those that it waits for.
pub type Wave<'a> = Vec<Task<'a>>;

#[derive(Clone, Debug)]
pub struct Task<'a> {
    /// Into [`Bundle::objects`].
    pub index: usize,
    pub object: &'a Object,
    pub hook: Option<Hook>,
    /// False for a hook that Helm counts as done once it is created.
    pub awaited: bool,
    /// What it waits for within its wave.
    pub after: &'a [After],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct After {
    /// The [`Task::index`] of what is waited for.
    pub object: usize,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Applied,
    Ready,
}

impl<'a> Schedule<'a> {
    /// All waves, in order.
    pub fn waves(&self) -> impl Iterator<Item = &Wave<'a>> {
        self.before.iter().chain(&self.main).chain(&self.after)
    }
}

impl Bundle {
    pub fn schedule(&self, occasion: Occasion) -> Schedule<'_> {
        let (mut before, mut main, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for (index, object) in self.objects.iter().enumerate() {
            let task = Task { index, object, hook: None, awaited: true, after: &[] };
            match object.role() {
                Role::Lasting if occasion != Occasion::Remove => main.push(task),
                Role::Lasting | Role::Skipped(_) => {}
                Role::Hook(hook) => {
                    let reference = &object.reference;
                    let awaited =
                        !hook.is_helms || reference.completes() || reference.is_definition();
                    let parts = [
                        (Part::Before, &mut before),
                        (Part::Main, &mut main),
                        (Part::After, &mut after),
                    ];
                    for (part, tasks) in parts {
                        if hook.events.contains(&(part, occasion)) {
                            tasks.push(Task { hook: Some(hook.clone()), awaited, ..task.clone() });
                        }
                    }
                }
            }
        }
        let mut first = self.foundation(&before, &mut main);
        first.sort_by_key(|task| task.object.reference.phase());
        let first = Some(first).filter(|wave| !wave.is_empty());
        Schedule {
            before: first.into_iter().chain(hook_waves(before)).collect(),
            main: self.main_waves(main),
            after: hook_waves(after),
        }
    }

    /// The objects that stay, in the order in which they are applied. They are deleted in reverse.
    pub fn lasting(&self) -> Vec<&Object> {
        let schedule = self.schedule(Occasion::Install);
        let tasks = schedule.waves().flatten();
        tasks.filter(|task| task.hook.is_none()).map(|task| task.object).collect()
    }

    /// Takes out of `main` what Helm would have in place before any hook: the namespace, and the
    /// CRDs of a chart's `crds` folder. So is the CRD of a hook's own kind.
    fn foundation<'a>(&self, hooks: &[Task<'a>], main: &mut Vec<Task<'a>>) -> Wave<'a> {
        let references = || hooks.iter().map(|hook| &hook.object.reference);
        let kinds: HashSet<_> = references().map(|it| it.group_and_kind()).collect();
        let namespaces: HashSet<_> = references()
            .filter_map(|it| it.namespace.as_ref().or(self.namespace.as_ref()))
            .collect();
        let is_needed = |Task { object, hook, .. }: &mut Task<'a>| match object.defines() {
            _ if hooks.is_empty() || hook.is_some() => false,
            Some(kind) => {
                kinds.contains(&kind) || object.place.file.split('/').any(|it| it == "crds")
            }
            None => {
                object.reference.phase() == Phase::Namespaces
                    && namespaces.contains(&object.reference.name)
            }
        };
        main.extract_if(.., is_needed).collect()
    }

    fn main_waves<'a>(&'a self, tasks: Vec<Task<'a>>) -> Vec<Wave<'a>> {
        let mut waves = BTreeMap::<i64, Wave>::new();
        for task in tasks {
            let wave = waves.entry(task.object.wave(task.hook.as_ref())).or_default();
            wave.push(Task { after: &self.after[task.index], ..task });
        }
        waves.into_values().map(prerequisites_first).collect()
    }
}

/// By phase and then as written, except that what a task waits for moves up to just before it. So
/// a custom resource stays after the controllers, and is deleted while they still run.
fn prerequisites_first(mut wave: Wave<'_>) -> Wave<'_> {
    wave.sort_by_key(|task| task.object.reference.phase());
    let roots: Vec<usize> = wave.iter().map(|task| task.index).collect();
    let mut unseen: HashMap<usize, Task> =
        wave.into_iter().map(|task| (task.index, task)).collect();
    let mut sorted = Vec::new();
    for root in roots {
        let mut stack: Vec<(Task, usize)> =
            unseen.remove(&root).map(|it| (it, 0)).into_iter().collect();
        while let Some((task, next)) = stack.pop() {
            match task.after.get(next).map(|after| after.object) {
                Some(index) => {
                    stack.push((task, next + 1));
                    stack.extend(unseen.remove(&index).map(|it| (it, 0)));
                }
                None => sorted.push(task),
            }
        }
    }
    sorted
}

/// Helm runs the hooks of one weight one by one, by name, and Argo CD those of a wave together.
/// In both cases accounts, roles and configuration come first here, since pods wait for them.
fn hook_waves(mut hooks: Vec<Task<'_>>) -> Vec<Wave<'_>> {
    let level = |task: &Task| {
        let phase = task.object.reference.phase().min(Phase::Workloads);
        (task.object.wave(task.hook.as_ref()), phase)
    };
    hooks.sort_by_cached_key(|task| {
        let reference = &task.object.reference;
        (level(task), reference.name.clone(), reference.phase())
    });
    let is_argos = |task: &Task| task.hook.as_ref().is_some_and(|hook| !hook.is_helms);
    let together = |a: &Task, b: &Task| is_argos(a) && is_argos(b) && level(a) == level(b);
    hooks.chunk_by(|a, b| together(a, b)).map(<[Task]>::to_vec).collect()
}
