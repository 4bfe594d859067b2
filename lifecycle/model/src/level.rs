//! What an agent can do. An older one would drop a key that it does not know, so it gets no work that
//! has one.

use serde::{Deserialize, Serialize};

use crate::spec::{Check, Command, Kind, Manifests, Probe, Service, Step, format1};
use crate::variables;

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
            _ if self < Self(1) && !step.files.is_empty() => Some("files"),
            Kind::Router(router) if self < Self(1) && router.metrics_listen.is_some() => {
                Some("metrics_listen")
            }
            Kind::Router(router) => router.balancer.settings().too_new_for(self),
            _ if self >= Self(1) => None,
            Kind::Service(service) => (service_key(service).or_else(|| probe_key(&service.ready)))
                .or_else(|| variable(step, service)),
            Kind::Job(job) => job.prepare.as_ref().map(|_| "prepare"),
            Kind::Resource(resource) if resource.prepare.is_some() => Some("prepare"),
            Kind::Resource(resource) => (resource.ready.as_ref().and_then(probe_key))
                .or_else(|| step.manifests().and_then(manifests_key)),
        }
    }
}

fn service_key(service: &Service) -> Option<&'static str> {
    let keys = [
        (service.live.is_some(), "live"),
        (service.reload.is_some(), "reload"),
        (service.rollout.canary.iter().any(|step| step.check.is_some()), "rollout.canary.check"),
        (service.stop.permit.is_some(), "stop.permit"),
        (service.stop.last.is_some(), "stop.last"),
        (matches!(service.run, Command::Shell(_)) && !service.stop.group, "stop.group"),
    ];
    keys.into_iter().find_map(|(set, key)| set.then_some(key))
}

/// One that the agent itself sets, and that the step names.
fn variable(step: &Step, service: &Service) -> Option<&'static str> {
    let probe = if let Check::Run(command) = &service.ready.check { Some(command) } else { None };
    let hooks = service.pre_stop.iter().map(|hook| &hook.run);
    let commands = [Some(&service.run), service.prepare.as_ref(), step.diagnose.as_ref(), probe];
    let words = commands.into_iter().flatten().chain(hooks).flat_map(|command| match command {
        Command::Shell(script) => std::slice::from_ref(script),
        Command::Exec(words) => words.as_slice(),
    });
    let texts: Vec<&String> = words.chain(step.context.env.values()).collect();
    [variables::STATE_DIR, variables::ORDINAL]
        .into_iter()
        .find(|name| texts.iter().any(|text| text.contains(name)))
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
