//! What each object needs of the others, webhooks apart.

use std::collections::{HashMap, HashSet};

use super::Reason;
use super::cast::{Cast, Member};
use super::rights::{self, Grant};
use crate::kinds::Identity;
use crate::object::Phase;
use crate::pod::Pod;
use crate::schedule::State::{self, Applied, Ready};

/// Every cluster has these.
const NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub(super) struct Need {
    pub waiter: usize,
    /// Any one of them will do.
    pub providers: Vec<usize>,
    /// What a provider must be.
    pub state: State,
    pub force: Force,
    pub reason: Reason,
}

#[derive(Clone, Copy)]
pub(super) enum Force {
    /// Until it is met, the waiter cannot reach this state.
    Blocks(State),
    MayBlock(State),
    /// The waiter can do without, at worst by failing and trying again.
    Prefers,
}

pub(super) fn of(cast: &Cast<'_>) -> Vec<Need> {
    let mut finder =
        Finder { cast, kinds: HashMap::new(), certificates: HashMap::new(), needs: Vec::new() };
    for (at, Member { object, cluster, namespace, .. }) in cast.members.iter().enumerate() {
        let spec = &object.body["spec"];
        if let Some((group, kind)) = object.defines() {
            finder.kinds.entry((*cluster, group, Some(kind))).or_default().push(at);
        } else if object.reference.kind == "APIService" && spec["service"].is_object() {
            let group = spec["group"].as_str().unwrap_or_default();
            finder.kinds.entry((*cluster, group, None)).or_default().push(at);
        } else if let Some(secret) = certified_secret(&cast[at]) {
            finder.certificates.entry((*cluster, *namespace, secret)).or_default().push(at);
        }
    }
    for at in 0..cast.members.len() {
        finder.of_any(at);
        finder.of_special_kinds(at);
        if let Some(pod) = cast[at].pod {
            finder.of_account(at, pod);
            finder.of_inputs(at, pod);
        }
    }
    finder.needs
}

/// The Secret that a controller makes for a Certificate, as cert-manager and Knative have them.
pub(super) fn certified_secret<'a>(member: &Member<'a>) -> Option<&'a str> {
    let object = member.object;
    object.body["spec"]["secretName"].as_str().filter(|_| object.reference.kind == "Certificate")
}

impl<'a> Cast<'a> {
    pub fn grants(&self, member: usize) -> Vec<Grant<'a>> {
        let Member { cluster, namespace, pod, .. } = self[member];
        pod.zip(namespace)
            .map_or_else(Vec::new, |(pod, home)| self.rights.grants(cluster, home, pod.account()))
    }

    /// Whether a workload needs something that neither an object nor a Certificate provides. It is
    /// there already, or else something makes it at run time.
    pub fn lacks_input(&self, member: usize) -> bool {
        let Member { cluster, namespace, pod, .. } = self[member];
        let is_certified = |name: &str| {
            let near =
                self.members.iter().filter(|it| (it.cluster, it.namespace) == (cluster, namespace));
            near.filter_map(certified_secret).any(|secret| secret == name)
        };
        pod.into_iter().flat_map(Pod::inputs).any(|input| {
            !input.optional
                && self.find(member, ("", input.kind, namespace, input.name)).is_empty()
                && !is_certified(input.name)
        })
    }

    /// Whether a member could bring about a Secret or a ConfigMap in a namespace.
    pub fn may_make_input(&self, member: usize, namespace: Option<&str>) -> bool {
        let Member { object, namespace: own, .. } = &self[member];
        let writes = |grant: &Grant| {
            ["secrets", "configmaps"].iter().any(|it| grant.allows(&["create"], it, namespace))
        };
        (object.reference.phase() == Phase::Custom && own.is_none_or(|own| Some(own) == namespace))
            || self.grants(member).iter().any(writes)
    }
}

struct Finder<'a> {
    cast: &'a Cast<'a>,
    /// CRDs by group and kind, and APIServices by group alone.
    kinds: HashMap<(usize, &'a str, Option<&'a str>), Vec<usize>>,
    /// By the namespace and name of their Secret.
    certificates: HashMap<(usize, Option<&'a str>, &'a str), Vec<usize>>,
    needs: Vec<Need>,
}

impl<'a> Finder<'a> {
    fn add(
        &mut self,
        waiter: usize,
        providers: Vec<usize>,
        state: State,
        force: Force,
        reason: Reason,
    ) {
        if !providers.is_empty() && !providers.contains(&waiter) {
            let providers = self.cast.nearest_first(waiter, providers);
            self.needs.push(Need { waiter, providers, state, force, reason });
        }
    }

    fn applied(&mut self, waiter: usize, identity: Identity<'_>, force: Force, reason: Reason) {
        self.add(waiter, self.cast.find(waiter, identity), Applied, force, reason);
    }

    fn of_any(&mut self, at: usize) {
        let cast = self.cast;
        let Member { object, cluster, namespace, .. } = cast[at];
        if let Some(name) = namespace {
            // A step makes its own `namespace` if that is missing.
            let exists = NAMESPACES.contains(&name)
                || cast.steps.iter().any(|(_, bundle)| bundle.namespace.as_deref() == Some(name));
            let force = if exists { Force::Prefers } else { Force::Blocks(Applied) };
            self.applied(at, ("", "Namespace", None, name), force, Reason::Namespace);
        }
        let (group, kind) = object.reference.group_and_kind();
        let servers =
            [Some(kind), None].into_iter().find_map(|kind| self.kinds.get(&(cluster, group, kind)));
        self.add(
            at,
            servers.cloned().unwrap_or_default(),
            Ready,
            Force::Blocks(Applied),
            Reason::Kind,
        );
    }

    fn of_special_kinds(&mut self, at: usize) {
        let cast = self.cast;
        let Member { object, namespace, .. } = cast[at];
        let spec = &object.body["spec"];
        if let Some(role) = rights::role_of(object, namespace) {
            self.applied(at, role, Force::Prefers, Reason::Refers);
        } else if let Some(account) = object.annotation("kubernetes.io/service-account.name") {
            // The cluster deletes a token whose account does not exist.
            self.applied(
                at,
                ("", "ServiceAccount", namespace, account),
                Force::Prefers,
                Reason::Refers,
            );
        } else if certified_secret(&cast[at]).is_some()
            && let Some(name) = spec["issuerRef"]["name"].as_str()
        {
            let kind = spec["issuerRef"]["kind"].as_str().unwrap_or("Issuer");
            let group = spec["issuerRef"]["group"].as_str().unwrap_or("cert-manager.io");
            // Without its CRD, a ClusterIssuer looks as if it had a namespace.
            for home in [namespace, None] {
                self.applied(at, (group, kind, home, name), Force::Prefers, Reason::Refers);
            }
        } else if object.reference.group_and_kind() == ("apiregistration.k8s.io", "APIService")
            && let Some(backend) = cast.backend(at, &spec["service"])
        {
            let force = if backend.is_sole { Force::Blocks(Ready) } else { Force::MayBlock(Ready) };
            self.add(at, vec![backend.service], Applied, Force::Blocks(Ready), Reason::Backend);
            self.add(at, vec![backend.workload], Ready, force, Reason::Backend);
        }
    }

    fn of_account(&mut self, at: usize, pod: Pod<'a>) {
        let Member { cluster, namespace, .. } = self.cast[at];
        let force = blocks_if(pod.is_awaited && pod.account() != "default");
        self.applied(at, ("", "ServiceAccount", namespace, pod.account()), force, Reason::Account);
        if let Some(name) = pod.priority_class() {
            let class = ("scheduling.k8s.io", "PriorityClass", None, name);
            self.applied(at, class, blocks_if(pod.is_awaited), Reason::Refers);
        }
        let mut hinted = HashSet::new();
        for grant in self.cast.grants(at) {
            self.applied(at, grant.binding, Force::Prefers, Reason::Rights);
            self.applied(at, grant.role, Force::Prefers, Reason::Rights);
            let home = grant.binding.2.or(namespace);
            for secret in grant.secrets_read() {
                if pod.is_awaited
                    && hinted.insert((home, secret))
                    && let Some(certificates) =
                        self.certificates.get(&(cluster, home, secret)).cloned()
                {
                    let role = format!("{} {}", grant.role.1, grant.role.3);
                    let reason = Reason::Hint { secret: secret.to_owned(), role };
                    self.add(at, certificates, Ready, Force::MayBlock(Ready), reason);
                }
            }
        }
    }

    fn of_inputs(&mut self, at: usize, pod: Pod<'a>) {
        let Member { cluster, namespace, .. } = self.cast[at];
        let mut inputs = pod.inputs();
        inputs.sort_by_key(|input| (input.kind, input.name, input.optional));
        inputs.dedup_by_key(|input| (input.kind, input.name));
        for input in inputs {
            let required = pod.is_awaited && !input.optional;
            let objects = self.cast.find(at, ("", input.kind, namespace, input.name));
            let certificates = self.certificates.get(&(cluster, namespace, input.name));
            match certificates.filter(|_| objects.is_empty() && input.kind == "Secret").cloned() {
                Some(certificates) => {
                    let state = if required { Ready } else { Applied };
                    let reason = Reason::Certificate { secret: input.name.to_owned() };
                    self.add(at, certificates, state, blocks_if(required), reason);
                }
                None => self.add(at, objects, Applied, blocks_if(required), Reason::Input),
            }
        }
    }
}

fn blocks_if(required: bool) -> Force {
    if required { Force::Blocks(Ready) } else { Force::Prefers }
}
