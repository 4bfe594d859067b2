//! What the manifests' roles let each service account do.

use std::collections::HashMap;

use serde_json::Value;

use crate::kinds::{CONTEXT_NAMESPACE, Identity};
use crate::object::{Object, covers, items};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

/// With its namespace.
type Binding<'a> = (&'a Object, Option<&'a str>);

/// Objects come with their namespace, and names with the number of their cluster.
#[derive(Default)]
pub(super) struct Rights<'a> {
    bindings: HashMap<(usize, &'a str, &'a str), Vec<Binding<'a>>>,
    roles: HashMap<(usize, Identity<'a>), &'a Object>,
}

/// A binding of one account.
pub(super) struct Grant<'a> {
    pub binding: Identity<'a>,
    pub role: Identity<'a>,
    /// Empty if the role is not in the manifests.
    rules: &'a [Value],
}

/// The role that a binding in `namespace` refers to.
pub(super) fn role_of<'a>(binding: &'a Object, namespace: Option<&'a str>) -> Option<Identity<'a>> {
    if !matches!(binding.reference.group_and_kind(), (RBAC, "RoleBinding" | "ClusterRoleBinding")) {
        return None;
    }
    let role = &binding.body["roleRef"];
    let kind = role["kind"].as_str()?;
    Some((RBAC, kind, namespace.filter(|_| kind == "Role"), role["name"].as_str()?))
}

impl<'a> Rights<'a> {
    pub fn note(&mut self, cluster: usize, object: &'a Object, namespace: Option<&'a str>) {
        let (group, kind, _, name) = object.reference.key();
        if group == RBAC && matches!(kind, "Role" | "ClusterRole") {
            self.roles.insert((cluster, (group, kind, namespace, name)), object);
        }
        if role_of(object, namespace).is_none() {
            return;
        }
        for subject in
            items(&object.body["subjects"]).iter().filter(|it| it["kind"] == "ServiceAccount")
        {
            let home = subject["namespace"].as_str().or(namespace);
            if let Some((home, name)) = home.zip(subject["name"].as_str()) {
                let mut homes = vec![home];
                // An account that leaves its namespace to the context may be in any.
                homes.extend((home != CONTEXT_NAMESPACE).then_some(CONTEXT_NAMESPACE));
                for home in homes {
                    self.bindings
                        .entry((cluster, home, name))
                        .or_default()
                        .push((object, namespace));
                }
            }
        }
    }

    pub fn grants(&self, cluster: usize, namespace: &'a str, account: &'a str) -> Vec<Grant<'a>> {
        let bindings = self.bindings.get(&(cluster, namespace, account)).into_iter().flatten();
        let grant = |&(binding, namespace): &(&'a Object, Option<&'a str>)| {
            let role = role_of(binding, namespace)?;
            let rules =
                self.roles.get(&(cluster, role)).map_or(&[][..], |&it| items(&it.body["rules"]));
            let (group, kind, _, name) = binding.reference.key();
            Some(Grant { binding: (group, kind, namespace, name), role, rules })
        };
        bindings.filter_map(grant).collect()
    }
}

impl<'a> Grant<'a> {
    fn rules_on(&self, resource: &str) -> impl Iterator<Item = &'a Value> {
        let rules: &'a [Value] = self.rules;
        rules.iter().filter(move |rule| {
            covers(&rule["apiGroups"], "") && covers(&rule["resources"], resource)
        })
    }

    /// Whether it allows one of these verbs on a resource of the core API.
    pub fn allows(&self, verbs: &[&str], resource: &str, namespace: Option<&str>) -> bool {
        self.binding.2.is_none_or(|own| Some(own) == namespace)
            && self
                .rules_on(resource)
                .any(|rule| verbs.iter().any(|verb| covers(&rule["verbs"], verb)))
    }

    /// The Secrets that it names and lets be read, but not written.
    pub fn secrets_read(&self) -> Vec<&'a str> {
        let reads = |verb: &Value| matches!(verb.as_str(), Some("get" | "list" | "watch"));
        let rules = self.rules_on("secrets").filter(|rule| items(&rule["verbs"]).iter().all(reads));
        rules.flat_map(|rule| items(&rule["resourceNames"])).filter_map(Value::as_str).collect()
    }
}
