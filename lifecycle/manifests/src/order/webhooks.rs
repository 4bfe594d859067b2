//! Admission webhooks. Once its configuration is applied, a webhook that fails closed refuses all
//! that it guards until its workload is ready.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::cast::{Backend, Cast, Member};
use super::graph::Event;
use super::{Order, Reason, selector};
use crate::kinds::CONTEXT_NAMESPACE;
use crate::object::{covers, items};
use crate::schedule::State::{self, Applied, Ready};

const GROUP: &str = "admissionregistration.k8s.io";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// One webhook's hold on one object.
pub(super) struct Guard {
    configuration: usize,
    backend: Backend,
    guarded: usize,
    /// `Applied` if the object itself is refused, and `Ready` if only its pods are.
    blocks: State,
    /// False if it also depends on what the manifests do not show.
    certain: bool,
}

impl Guard {
    /// What makes the webhook answer.
    fn serving(&self) -> [(usize, State); 2] {
        [(self.backend.workload, Ready), (self.backend.service, Applied)]
    }
}

pub(super) fn guards(cast: &Cast<'_>) -> Vec<Guard> {
    let plurals: Vec<String> =
        cast.members.iter().map(|it| cast.kinds.plural(&it.object.reference)).collect();
    let mut guards = Vec::new();
    for (configuration, Member { object, cluster, .. }) in cast.members.iter().enumerate() {
        if object.reference.group_and_kind().0 != GROUP {
            continue;
        }
        for webhook in
            items(&object.body["webhooks"]).iter().filter(|it| it["failurePolicy"] != "Ignore")
        {
            let Some(backend) = cast.backend(configuration, &webhook["clientConfig"]["service"])
            else {
                continue;
            };
            for (guarded, member) in cast.members.iter().enumerate() {
                let group = member.object.reference.group_and_kind().0;
                // No webhook is asked about webhooks.
                if member.cluster != *cluster || group == GROUP {
                    continue;
                }
                let labels = &member.object.body["metadata"]["labels"];
                let itself = intercepts(cast, webhook, guarded, (group, &plurals[guarded]), labels);
                let pods = member.pod.filter(|pod| pod.is_awaited);
                let pods = pods
                    .and_then(|pod| intercepts(cast, webhook, guarded, ("", "pods"), pod.labels()));
                for (blocks, certain) in [(Applied, itself), (Ready, pods)] {
                    let certain = certain.map(|certain| certain && backend.is_sole);
                    guards.extend(certain.map(|certain| Guard {
                        configuration,
                        backend,
                        guarded,
                        blocks,
                        certain,
                    }));
                }
            }
        }
    }
    guards
}

/// Whether it is certain that the webhook is asked when this is created. `None` if it never is,
/// on any change.
fn intercepts(
    cast: &Cast<'_>,
    webhook: &Value,
    at: usize,
    (group, plural): (&str, &str),
    labels: &Value,
) -> Option<bool> {
    let Member { object, namespace, .. } = cast[at];
    let scope = if namespace.is_some() { "Namespaced" } else { "Cluster" };
    // Versions do not count: by default a request is converted to one that the rule names.
    let applies = |rule: &&Value| {
        covers(&rule["apiGroups"], group)
            && (covers(&rule["resources"], plural) || covers(&rule["resources"], "*/*"))
            && rule["scope"].as_str().is_none_or(|it| it == "*" || it == scope)
    };
    let rules = || items(&webhook["rules"]).iter().filter(applies);
    rules().next()?;
    let on_create = rules().any(|rule| covers(&rule["operations"], "CREATE"));

    let is_namespace = object.reference.group_and_kind() == ("", "Namespace");
    let own_name = is_namespace.then_some(object.reference.name.as_str());
    let label = |key: &str| own_name.filter(|_| key == NAME_LABEL).or(labels[key].as_str());
    if !selector::selects(&webhook["objectSelector"], label) {
        return None;
    }
    let mut certain = on_create && items(&webhook["matchConditions"]).is_empty();
    if let Some(name) = own_name.or(namespace) {
        let wanted = &webhook["namespaceSelector"];
        let home = cast.find(at, ("", "Namespace", None, name)).first().map(|&it| cast[it].object);
        let label = |key: &str| match key {
            NAME_LABEL => Some(name),
            _ => home?.body["metadata"]["labels"][key].as_str(),
        };
        if !selector::selects(wanted, label) {
            return None;
        }
        let is_known =
            |key: &str| home.is_some() || (key == NAME_LABEL && name != CONTEXT_NAMESPACE);
        certain &= selector::keys(wanted).all(is_known);
    }
    Some(certain)
}

impl Order<'_> {
    fn reason(&self, guard: &Guard) -> Reason {
        let configuration = self.cast[guard.configuration].object.reference.to_string();
        Reason::Guard { configuration, pods: guard.blocks == Ready }
    }

    /// Where the configuration is bound to come first, the cluster enforces the guard. Returns the
    /// guards for which an order can still be chosen.
    pub(super) fn enforce_guards(&mut self, mut open: Vec<Guard>) -> Vec<Guard> {
        loop {
            let is_bound = |guard: &mut Guard| {
                guard.certain
                    && self.precedes((guard.configuration, Applied), (guard.guarded, Applied))
            };
            let bound: Vec<Guard> = open.extract_if(.., is_bound).collect();
            if bound.is_empty() {
                return open;
            }
            for guard in bound {
                let (then, reason) = ((guard.guarded, guard.blocks), self.reason(&guard));
                for first in guard.serving() {
                    if !self.add(first, then, &reason) {
                        self.report(first, then, &reason, true);
                    }
                }
            }
        }
    }

    pub(super) fn arrange_guards(&mut self, guards: &[Guard]) {
        let workloads: HashSet<usize> = guards.iter().map(|guard| guard.backend.workload).collect();
        let lacking: HashSet<usize> =
            workloads.into_iter().filter(|&it| self.cast.lacks_input(it)).collect();
        for guard in guards {
            let workload = guard.backend.workload;
            if self.may_need(workload, guard.guarded, lacking.contains(&workload)) {
                self.add((guard.guarded, guard.blocks), (workload, Ready), &Reason::MayNeed);
            }
        }
        guards.iter().for_each(|guard| self.arrange(guard));
        // A mutating webhook must see what it guards, and none should be in force before it must.
        for guard in guards {
            self.prefer((guard.configuration, Applied), guard.guarded, &Reason::Checked);
        }
        let backends: BTreeSet<_> =
            guards.iter().map(|it| (it.configuration, it.backend.workload)).collect();
        for (configuration, workload) in backends {
            self.prefer((workload, Applied), configuration, &Reason::Backend);
        }
    }

    /// Whether a webhook's workload might need an object in a way that no manifest shows: by
    /// reading it through the API, or because it makes what the workload mounts.
    fn may_need(&self, workload: usize, other: usize, lacks_input: bool) -> bool {
        let (home, Member { object, namespace, .. }) =
            (self.cast[workload].namespace, &self.cast[other]);
        let resource = match object.reference.group_and_kind() {
            ("", "Secret") => "secrets",
            ("", "ConfigMap") => "configmaps",
            _ => return lacks_input && self.cast.may_make_input(other, home),
        };
        *namespace == home
            && self
                .cast
                .grants(workload)
                .iter()
                .any(|it| it.allows(&["get", "list"], resource, home))
    }

    /// Takes the first way that keeps the webhook from being asked about the object too early.
    fn arrange(&mut self, guard: &Guard) {
        let Guard { configuration, guarded, blocks, .. } = *guard;
        let (serving, reason) = (guard.serving(), self.reason(guard));
        let can_wait = |order: &Self, then: (usize, State)| {
            serving.iter().all(|&first| !order.precedes(then, first))
        };
        let steps = (self.cast[guarded].step, self.cast[configuration].step);
        let is_through_first = match steps.0 == steps.1 {
            true => self.precedes((guarded, blocks), (configuration, Applied)),
            false => self.precedes(Event::Done(steps.0), Event::Start(steps.1)),
        };
        if is_through_first {
            return;
        }
        if can_wait(self, (guarded, Applied)) {
            for first in serving {
                self.prefer(first, guarded, &reason);
            }
        } else if can_wait(self, (configuration, Applied)) {
            for first in serving {
                self.prefer(first, configuration, &Reason::Last);
            }
        } else if can_wait(self, (guarded, blocks)) {
            for first in serving {
                self.add(first, (guarded, blocks), &reason);
            }
        } else if !self.prefer((guarded, blocks), configuration, &Reason::Last)
            && let Some(first) =
                serving.into_iter().find(|&it| self.precedes((guarded, blocks), it))
        {
            self.report(first, (guarded, blocks), &reason, false);
        }
    }
}
