//! Routers.

use std::net::SocketAddr;
use std::sync::Arc;

use usher_model::ids::StepId;
use usher_model::spec::{Balancer, Kind, Network, Plan, Port, Router};

use super::fields::Fields;
use super::service::port_name;
use super::value::Value;
use super::{Group, Outline};
use crate::diagnostic::Problem;
use crate::language;
use crate::report::either;

const KINDS: [&str; 5] = ["http", "haproxy", "nginx", "exec", "kubernetes"];

pub(super) fn read(fields: Fields<'_>, outline: &Outline<'_>) -> Option<Router> {
    let everywhere = fields.read("replicas", Value::text).is_some_and(|it| it.trim() == "all");
    let service = fields.read("service", |value| service(value, outline));
    let port = fields.read("port", |value| port_name(value, &value.line()?)).unwrap_or_default();
    let balancer = match fields.one_of(&KINDS) {
        Some(value) => balancer(value, everywhere),
        None => fields.lacks("load balancer", format!("add one of {}", either(KINDS))),
    };
    let forget =
        fields.read("on_node_loss", |value| value.word(language::ROUTER_LOSS, [false, true]));
    Some(Router {
        service: service?,
        port,
        balancer: balancer?,
        forget_with_node: forget == Some(true),
    })
}

fn service(value: Value<'_>, outline: &Outline<'_>) -> Option<StepId> {
    let (text, plan) = (value.line()?, outline.name.clone()?);
    let name = match text.split_once('/') {
        None => &text,
        Some((own, name)) if own == plan.as_str() => name,
        Some(_) => return value.name(),
    };
    let step = outline.step(value, name)?;
    match outline.steps[&step].group {
        Group::Services => Some(StepId { plan, step }),
        other @ (Group::Jobs | Group::Resources | Group::Routers) => {
            let message =
                format!("`{step}` is {}, and only a service has endpoints", other.section().what);
            value.refuse(Problem::BadValue, message, "name a service")
        }
    }
}

fn balancer(value: Value<'_>, everywhere: bool) -> Option<Balancer> {
    Some(match value.key {
        "http" => {
            let fields = value.fields(&language::HTTP)?;
            let networks =
                |list: Value<'_>| list.each(|item| item.parsed("an address or a network"));
            Balancer::Http {
                trusted_proxies: fields
                    .read("trusted_proxies", networks)
                    .unwrap_or_else(Network::localhost),
                listen: fields.read("listen", listen)?,
            }
        }
        "haproxy" => {
            let fields = value.fields(&language::HAPROXY)?;
            Balancer::Haproxy {
                master_socket: fields.read("master_socket", Value::path),
                server_options: fields.read("server_options", server_options),
                server_file: server_file(fields),
                socket: fields.read("socket", Value::path)?,
                backend: fields.read("backend", backend)?,
            }
        }
        "nginx" => {
            let fields = value.fields(&language::NGINX)?;
            let written = fields.read("server_options", Value::line).unwrap_or_default();
            Balancer::Nginx {
                server_options: Balancer::nginx_options(&written).map_or_else(
                    |help| fields.get("server_options")?.must_be("options of one server", help),
                    Some,
                )?,
                upstream_file: fields.read("upstream_file", Value::path)?,
                pid_file: fields.read("pid_file", Value::path)?,
            }
        }
        "exec" => {
            let fields = value.fields(&language::EXEC)?;
            let shared = shared(fields, everywhere);
            let exec = Balancer::Exec {
                drained: fields.read("drained", Value::command),
                list: fields.read("list", Value::command),
                add: fields.read("add", Value::command)?,
                remove: fields.read("remove", Value::command)?,
            };
            if shared? { exec } else { Balancer::PerNode(Box::new(exec)) }
        }
        _ => {
            let fields = value.fields(&language::KUBERNETES)?;
            Balancer::Kubernetes {
                namespace: fields.read("namespace", dns_label),
                name: fields.read("name", dns_label),
                service_port: fields
                    .read("service_port", |value| value.count(1..=65535)?.try_into().ok()),
                kubeconfig: fields.read("kubeconfig", Value::path),
                context: fields.read("context", Value::line),
            }
        }
    })
}

fn listen(value: Value<'_>) -> Option<SocketAddr> {
    let text = value.line()?;
    text.trim().replacen("localhost:", "127.0.0.1:", 1).parse().ok().or_else(|| {
        let port: u16 = text.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(8080);
        let help = format!(
            "write \"127.0.0.1:{port}\" for this node alone, or \"0.0.0.0:{port}\" for everyone"
        );
        value.must_be("an IP address and a port", help)
    })
}

fn backend(value: Value<'_>) -> Option<String> {
    match value.line()? {
        name if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) => Some(name),
        _ => value.must_be("a backend's name", "HAProxy allows letters, digits, -, _, . and :"),
    }
}

fn server_file(fields: Fields<'_>) -> Option<String> {
    match fields.get("server_file") {
        Some(value) => value.path().filter(|file| file != "none"),
        None => fields.lacks(
            "`server_file`, so HAProxy would answer 503 after each reload",
            "name the configuration file that holds the backend, such as /etc/haproxy/haproxy.cfg, \
             or write `server_file: none` to accept that",
        ),
    }
}

/// On every node either answer is usual, and a wrong guess empties a balancer or leaves one filled.
fn shared(fields: Fields<'_>, everywhere: bool) -> Option<bool> {
    match fields.get("shared") {
        Some(value) => value.flag(),
        None if everywhere => fields.lacks(
            "`shared`, which a router with `replicas: all` needs",
            "write `shared: true` if its commands drive one balancer from every node, or \
             `shared: false` if each node has its own, which a node drain then empties",
        ),
        None => Some(true),
    }
}

fn server_options(value: Value<'_>) -> Option<String> {
    match value.line()? {
        options if !options.contains(';') => Some(options),
        _ => value.must_be(
            "options of one server",
            "remove the `;`, at which HAProxy starts another command",
        ),
    }
}

fn dns_label(value: Value<'_>) -> Option<String> {
    match value.line()? {
        name if is_dns_label(&name) => Some(name),
        _ => value.must_be("a Kubernetes name", DNS_LABEL_RULE),
    }
}

/// What to tell someone whose name fails [`is_dns_label`].
pub const DNS_LABEL_RULE: &str =
    "use up to 63 lower-case letters, digits and `-`, with no `-` at either end";

/// Whether this can name a Kubernetes namespace or Service.
pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.trim_matches('-') == name
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// A Kubernetes Service takes the port of the service behind it, if the plan fixes that.
pub(super) fn inherit_service_ports(plan: &mut Plan) {
    let fixed_port = |router: &Router| {
        let step =
            plan.steps.get(&router.service.step).filter(|_| router.service.plan == plan.name)?;
        match step.service()?.ports.get(&router.port)? {
            Port::Fixed(number) => Some(*number),
            Port::Auto => None,
        }
    };
    let ports: Vec<Option<u16>> =
        plan.steps.values().map(|step| fixed_port(step.router()?)).collect();
    for (step, port) in plan.steps.values_mut().zip(ports) {
        if let Kind::Router(Router {
            balancer: Balancer::Kubernetes { service_port, .. }, ..
        }) = &mut Arc::make_mut(step).kind
        {
            *service_port = service_port.or(port);
        }
    }
}
