//! What a unit executes.

use std::fmt;

use usher_model::agent::{Program, Verb};
use usher_model::ids::RouterId;
use usher_model::spec::{Command, Helm, Manifests, Render, Router};

use super::{convert, first_routers};
use crate::field::{Invalid, parse};
use crate::v1::kubernetes_program::Render as WireRender;
use crate::v1::program::Kind;
use crate::v1::{self, KubernetesVerb};

convert!(
    Command,
    v1::Command,
    |command| match command {
        Command::Shell(script) => Self { shell: Some(script), exec: Vec::new() },
        Command::Exec(exec) => Self { shell: None, exec },
    },
    |wire| match (wire.shell, wire.exec.is_empty()) {
        (Some(script), true) => Self::Shell(script),
        (None, false) => Self::Exec(wire.exec),
        _ => return Err(Invalid::new("command", "set exactly one of shell and exec")),
    },
);

convert!(
    Program,
    v1::Program,
    |program| Self {
        kind: Some(match program {
            Program::Command(command) => Kind::Command(command.into()),
            Program::Router { id, router } => Kind::Router(wire_router(id, router)),
            Program::Kubernetes { verb, manifests } => {
                Kind::Kubernetes(wire_manifests(verb, *manifests))
            }
        }),
    },
    |wire| match wire.kind.ok_or_else(|| Invalid::missing("program"))? {
        Kind::Command(command) => Self::Command(command.try_into()?),
        Kind::Router(wire) => router(wire)?,
        Kind::Kubernetes(wire) => manifests(wire)?,
    },
);

fn wire_router(id: RouterId, router: Router) -> v1::RouterProgram {
    let Router { service, port, balancer, forget_with_node: _, metrics_listen } = router;
    v1::RouterProgram {
        id: id.into(),
        service: service.into(),
        port,
        settings: serde_json::json!(balancer).to_string(),
        metrics_listen: metrics_listen.map(|it| it.to_string()),
        balancer: first_routers::write(balancer),
    }
}

fn router(wire: v1::RouterProgram) -> Result<Program, Invalid> {
    let balancer = match wire.settings.as_str() {
        "" => first_routers::read(wire.balancer.ok_or_else(|| Invalid::missing("balancer"))?)?,
        // The parser's message could quote a command, and so a secret.
        json => serde_json::from_str(json).map_err(|_| Invalid::missing("settings"))?,
    };
    let router = Router {
        forget_with_node: false,
        metrics_listen: wire.metrics_listen.map(|it| parse("metrics_listen", &it)).transpose()?,
        service: parse("service", &wire.service)?,
        port: wire.port,
        balancer,
    };
    Ok(Program::Router { id: parse("id", &wire.id)?, router })
}

/// Leaves out the values of `set`, so that no log can hold them.
impl fmt::Debug for v1::HelmChart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HelmChart").field("chart", &self.chart).finish_non_exhaustive()
    }
}

fn wire_manifests(verb: Verb, manifests: Manifests) -> v1::KubernetesProgram {
    let verb = match verb {
        Verb::Apply => KubernetesVerb::Apply,
        Verb::Delete => KubernetesVerb::Delete,
        Verb::Diagnose => KubernetesVerb::Diagnose,
        Verb::Prune => KubernetesVerb::Prune,
        Verb::Watch => KubernetesVerb::Watch,
    };
    v1::KubernetesProgram {
        verb: verb.into(),
        paths: manifests.paths,
        kubeconfig: manifests.kubeconfig,
        context: manifests.context,
        delete_crds: manifests.delete_crds,
        delete_namespaces: manifests.delete_namespaces,
        digest: manifests.digest,
        blob: manifests.blob.map(Into::into),
        namespace: manifests.namespace,
        adopt: manifests.adopt,
        keep_claims: !manifests.delete_claims,
        render: manifests.render.map(|render| match render {
            Render::Helm(Helm { chart, values, set, release }) => {
                WireRender::Helm(v1::HelmChart { chart, values, set, release })
            }
            Render::Kustomize(folder) => WireRender::Kustomize(folder),
        }),
    }
}

fn manifests(wire: v1::KubernetesProgram) -> Result<Program, Invalid> {
    let verb = match wire.verb() {
        KubernetesVerb::Apply => Verb::Apply,
        KubernetesVerb::Delete => Verb::Delete,
        KubernetesVerb::Diagnose => Verb::Diagnose,
        KubernetesVerb::Prune => Verb::Prune,
        KubernetesVerb::Watch => Verb::Watch,
        KubernetesVerb::Unspecified => return Err(Invalid::missing("verb")),
    };
    let manifests = Manifests {
        paths: wire.paths,
        kubeconfig: wire.kubeconfig,
        context: wire.context,
        delete_crds: wire.delete_crds,
        delete_namespaces: wire.delete_namespaces,
        digest: wire.digest,
        blob: wire.blob.map(|blob| parse("blob", &blob)).transpose()?,
        namespace: wire.namespace,
        adopt: wire.adopt,
        delete_claims: !wire.keep_claims,
        render: wire.render.map(|render| match render {
            WireRender::Helm(v1::HelmChart { chart, values, set, release }) => {
                Render::Helm(Helm { chart, values, set, release })
            }
            WireRender::Kustomize(folder) => Render::Kustomize(folder),
        }),
    };
    Ok(Program::Kubernetes { verb, manifests: Box::new(manifests) })
}
