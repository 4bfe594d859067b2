//! The objects of a first install, and ways to find one from another's reference to it.

use std::collections::HashMap;
use std::ops::Index;

use usher_model::ids::StepName;
use usher_model::spec::Plan;

use super::rights::Rights;
use super::selector;
use crate::bundle::Bundle;
use crate::hook::Occasion;
use crate::kinds::{CONTEXT_NAMESPACE, Identity, Kinds};
use crate::object::Object;
use crate::pod::Pod;

/// One application of an object. A hook that runs both before and after is two members.
pub(super) struct Member<'a> {
    pub object: &'a Object,
    /// Into [`Cast::steps`].
    pub step: usize,
    /// Into its bundle's objects.
    pub index: usize,
    /// Counted through all steps.
    pub wave: usize,
    pub is_main: bool,
    pub is_hook: bool,
    pub awaited: bool,
    /// Members with different numbers may be in different clusters, and have nothing in common.
    pub cluster: usize,
    /// `None` for a kind that has none.
    pub namespace: Option<&'a str>,
    pub pod: Option<Pod<'a>>,
}

pub(super) struct Cast<'a> {
    /// A step that is ordered by itself has no name.
    pub steps: &'a [(Option<&'a StepName>, &'a Bundle)],
    /// By step and wave.
    pub members: Vec<Member<'a>>,
    pub kinds: Kinds<'a>,
    pub rights: Rights<'a>,
    by_identity: HashMap<(usize, Identity<'a>), Vec<usize>>,
    /// The workloads that keep running, by the labels of their pods.
    by_label: HashMap<(usize, &'a str, &'a str), Vec<usize>>,
}

impl<'a> Index<usize> for Cast<'a> {
    type Output = Member<'a>;

    fn index(&self, member: usize) -> &Member<'a> {
        &self.members[member]
    }
}

impl<'a> Cast<'a> {
    pub fn new(plan: Option<&Plan>, steps: &'a [(Option<&'a StepName>, &'a Bundle)]) -> Self {
        let objects = || steps.iter().flat_map(|&(_, bundle)| &bundle.objects);
        let kinds = Kinds::new(objects());
        let (mut members, mut wave) = (Vec::new(), 0);
        let (mut by_identity, mut by_label) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        let (mut clusters, mut rights) = (HashMap::new(), Rights::default());
        for (step, &(name, bundle)) in steps.iter().enumerate() {
            let next = clusters.len();
            let cluster = *clusters.entry(plan.zip(name).and_then(address)).or_insert(next);
            let default = bundle.namespace.as_deref();
            for object in &bundle.objects {
                rights.note(cluster, object, kinds.identity(&object.reference, default).2);
            }
            let schedule = bundle.schedule(Occasion::Install);
            let main = schedule.before.len()..schedule.before.len() + schedule.main.len();
            for (at, tasks) in schedule.waves().enumerate() {
                for task in tasks {
                    let object: &'a Object = task.object;
                    let identity = kinds.identity(&object.reference, default);
                    by_identity.entry((cluster, identity)).or_default().push(members.len());
                    let pod = Pod::of(object);
                    let serves = pod.filter(|pod| pod.is_awaited && !object.reference.is_job());
                    for (key, value) in
                        serves.into_iter().flat_map(|it| selector::pairs(it.labels()))
                    {
                        by_label.entry((cluster, key, value)).or_default().push(members.len());
                    }
                    members.push(Member {
                        object,
                        step,
                        index: task.index,
                        wave,
                        is_main: main.contains(&at),
                        is_hook: task.hook.is_some(),
                        awaited: task.awaited,
                        cluster,
                        namespace: identity.2,
                        pod,
                    });
                }
                wave += 1;
            }
        }
        Self { steps, members, kinds, rights, by_identity, by_label }
    }

    /// The members that are this object in the cluster of `asker`, those of its own step first.
    pub fn find(&self, asker: usize, identity: Identity<'_>) -> Vec<usize> {
        let known: &HashMap<(usize, Identity<'_>), Vec<usize>> = &self.by_identity;
        let found = known.get(&(self[asker].cluster, identity));
        self.nearest_first(asker, found.cloned().unwrap_or_default())
    }

    pub fn nearest_first(&self, asker: usize, mut members: Vec<usize>) -> Vec<usize> {
        members.sort_by_key(|&member| self[member].step != self[asker].step);
        members
    }

    /// What answers at the Service that a webhook or an APIService names.
    pub fn backend(&self, asker: usize, service: &serde_json::Value) -> Option<Backend> {
        let (namespace, name) = (service["namespace"].as_str()?, service["name"].as_str()?);
        // The reference must name a namespace, where the Service may leave its own to the context.
        let service = [namespace, CONTEXT_NAMESPACE]
            .into_iter()
            .find_map(|it| self.find(asker, ("", "Service", Some(it), name)).first().copied())?;
        let Member { object, cluster, namespace, .. } = &self[service];
        let wanted = &object.body["spec"]["selector"];
        let candidates = selector::pairs(wanted)
            .map(|(key, value)| {
                self.by_label.get(&(*cluster, key, value)).map_or(&[][..], Vec::as_slice)
            })
            .min_by_key(|candidates| candidates.len())?;
        let is_selected = |member: &usize| {
            let member = &self[*member];
            member.namespace == *namespace
                && member.pod.is_some_and(|pod| {
                    selector::pairs(wanted).all(|(key, value)| pod.labels()[key] == value)
                })
        };
        let workloads =
            self.nearest_first(asker, candidates.iter().copied().filter(is_selected).collect());
        Some(Backend { service, workload: *workloads.first()?, is_sole: workloads.len() == 1 })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Backend {
    pub service: usize,
    pub workload: usize,
    /// No other workload could answer in its place.
    pub is_sole: bool,
}

/// All in a plan that decides which cluster a step talks to.
fn address<'p>((plan, name): (&'p Plan, &StepName)) -> Option<impl Eq + std::hash::Hash + use<'p>> {
    let step = plan.steps.get(name)?;
    let manifests = step.manifests()?;
    let file = manifests.kubeconfig.as_ref().or(step.context.env.get("KUBECONFIG"));
    let dir = step.context.dir.as_ref().filter(|_| file.is_some_and(|it| !it.starts_with('/')));
    let ambient = file.is_none().then_some((&step.context.user, &step.context.env_files));
    Some((&step.nodes, file, dir, ambient, &manifests.context))
}
