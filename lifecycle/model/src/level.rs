//! What an agent can do. An older one would drop a key that it does not know, so it gets no work that
//! has one.

use serde::{Deserialize, Serialize};

use crate::spec::{Check, Command, Kind, Manifests, Probe, Step, format1};

/// Rises with each release that adds to what an assignment can ask for. The first release sends none,
/// which reads as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(pub u32);

impl Level {
    /// That of this build.
    pub const OWN: Self = Self(1);

    /// The key of this step that an agent of this level would not follow, if there is one.
    pub fn lacks(self, step: &Step) -> Option<&'static str> {
        match &step.kind {
            Kind::Router(router) => router.balancer.settings().too_new_for(self),
            _ if self >= Self(1) => None,
            Kind::Service(service) => match service.run {
                Command::Shell(_) if !service.stop.group => Some("stop.group"),
                Command::Shell(_) | Command::Exec(_) => probe_key(&service.ready),
            },
            Kind::Job(_) => None,
            Kind::Resource(resource) => (resource.ready.as_ref().and_then(probe_key))
                .or_else(|| step.manifests().and_then(manifests_key)),
        }
    }
}

fn probe_key(probe: &Probe) -> Option<&'static str> {
    let keys = [
        (!probe.headers.is_empty(), "ready.headers"),
        (probe.tls, "ready.tls"),
        (
            matches!(probe.check, Check::Http(_)) && probe.status != format1::status(),
            "ready.status",
        ),
    ];
    keys.into_iter().find_map(|(set, key)| set.then_some(key))
}

/// Such an agent would also prune at once, and delete volume claims.
fn manifests_key(manifests: &Manifests) -> Option<&'static str> {
    let keys = [
        (manifests.blob.is_some() || manifests.render.is_some(), "kubernetes"),
        (manifests.namespace.is_some(), "kubernetes.namespace"),
        (manifests.adopt, "kubernetes.adopt"),
        (manifests.delete_claims != format1::delete_claims(), "kubernetes.delete_claims"),
    ];
    keys.into_iter().find_map(|(set, key)| set.then_some(key))
}
