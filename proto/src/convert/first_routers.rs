//! A router's settings as the first release sends and reads them. Later kinds and keys travel only in
//! `RouterProgram.settings`, so nothing is added here.

use usher_model::spec::balancers::{Exec, Haproxy, Http, Kubernetes, Nginx};
use usher_model::spec::{Balancer, format1};

use crate::field::{Invalid, optional, parse, port, required};
use crate::v1;
use crate::v1::router_program::Balancer as Wire;

pub(super) fn write(balancer: Balancer) -> Option<Wire> {
    Some(match balancer {
        Balancer::Http(it) => Wire::Http(v1::HttpBalancer { listen: it.listen.to_string() }),
        Balancer::Haproxy(it) => Wire::Haproxy(v1::HaproxyBalancer {
            socket: it.socket,
            backend: it.backend,
            master_socket: it.master_socket,
            server_options: it.server_options,
            server_file: it.server_file,
        }),
        Balancer::Nginx(Nginx { upstream_file, pid_file, .. }) => {
            Wire::Nginx(v1::NginxBalancer { upstream_file, pid_file })
        }
        Balancer::Exec(it) => Wire::Exec(v1::ExecBalancer {
            add: Some(it.add.into()),
            remove: Some(it.remove.into()),
            drained: it.drained.map(Into::into),
            list: it.list.map(Into::into),
        }),
        Balancer::Kubernetes(it) => Wire::Kubernetes(v1::KubernetesBalancer {
            namespace: it.namespace,
            name: it.name,
            service_port: it.service_port.map(u32::from),
            kubeconfig: it.kubeconfig,
            context: it.context,
        }),
        #[allow(unreachable_patterns, reason = "it is for the kinds of later releases")]
        _ => return None,
    })
}

pub(super) fn read(wire: Wire) -> Result<Balancer, Invalid> {
    Ok(match wire {
        Wire::Http(it) => Balancer::Http(Http {
            listen: parse("listen", &it.listen)?,
            trusted_proxies: format1::trusted_proxies(),
        }),
        Wire::Haproxy(it) => Balancer::Haproxy(Haproxy {
            socket: it.socket,
            backend: it.backend,
            master_socket: it.master_socket,
            server_options: it.server_options,
            server_file: it.server_file,
        }),
        Wire::Nginx(it) => Balancer::Nginx(Nginx {
            upstream_file: it.upstream_file,
            pid_file: it.pid_file,
            server_options: format1::nginx_options(),
        }),
        Wire::Exec(it) => Balancer::Exec(Exec {
            add: required("add", it.add)?,
            remove: required("remove", it.remove)?,
            drained: optional(it.drained)?,
            list: optional(it.list)?,
            shared: format1::shared(),
        }),
        Wire::Kubernetes(it) => Balancer::Kubernetes(Kubernetes {
            namespace: it.namespace,
            name: it.name,
            service_port: it.service_port.map(port).transpose()?,
            kubeconfig: it.kubeconfig,
            context: it.context,
        }),
    })
}

#[cfg(test)]
mod tests {
    use usher_model::agent::Program;
    use usher_model::spec::Router;

    use super::*;

    #[test]
    fn what_the_first_release_stored_arrives_whole_without_the_later_field() {
        for stored in [
            r#"{"http": {"listen": "[::1]:80"}}"#,
            r#"{"haproxy": {"socket": "a", "backend": "b", "master_socket": "c",
                "server_options": "d", "server_file": "e"}}"#,
            r#"{"nginx": {"upstream_file": "a", "pid_file": "b"}}"#,
            r#"{"exec": {"add": {"shell": "a"}, "remove": {"exec": ["b"]},
                "drained": {"shell": "c"}, "list": {"shell": "d"}}}"#,
            r#"{"kubernetes": {"namespace": "a", "name": "b", "service_port": 1,
                "kubeconfig": "c", "context": "d"}}"#,
        ] {
            let stored = format!(r#"{{"service": "shop/web", "port": "", "balancer": {stored}}}"#);
            let router: Router = serde_json::from_str(&stored).unwrap();
            let program = Program::Router { id: "shop/front@a".parse().unwrap(), router };
            let mut wire = v1::Program::from(program.clone());
            let Some(v1::program::Kind::Router(sent)) = &mut wire.kind else { unreachable!() };
            sent.settings.clear();
            assert_eq!(Program::try_from(wire), Ok(program));
        }
    }
}
