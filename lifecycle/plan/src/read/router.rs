//! Routers.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::json;
use usher_model::ids::StepId;
use usher_model::keys::Shape;
use usher_model::spec::balancers::{Exec, LISTEN};
use usher_model::spec::{Balancer, Kind, Plan, Port, Router};

use super::fields::Fields;
use super::service::port_name;
use super::value::Value;
use super::{Group, Outline};
use crate::diagnostic::Problem;
use crate::language;
use crate::report::either;

pub(super) fn read(fields: Fields<'_>, outline: &Outline<'_>) -> Option<Router> {
    let services: Option<(Value<'_>, Vec<StepId>)> =
        fields.read("service", |value| Some((value, value.each(|it| service(it, outline))?)));
    let port = fields.read("port", |value| port_name(value, &value.line()?)).unwrap_or_default();
    let balancer = balancer(fields);
    let forget =
        fields.read("on_node_loss", |value| value.word(language::ROUTER_LOSS, [false, true]));
    let metrics_listen = fields.read("metrics_listen", metrics_address);
    let ((value, services), mut balancer) = (services?, balancer?);
    let Some((service, rest)) = services.split_first() else {
        return value.refuse(Problem::BadValue, "`service` is an empty list", "name a service");
    };
    if let Err(why) = balancer.also_route(service, rest.to_vec()) {
        return value.refuse(Problem::BadValue, why, "shorten the list, or add another router");
    }
    Some(Router {
        service: service.clone(),
        port,
        balancer,
        forget_with_node: forget == Some(true),
        metrics_listen,
    })
}

fn metrics_address(value: Value<'_>) -> Option<SocketAddr> {
    let address: SocketAddr = value.typed(value.shaped(Shape::Checked(LISTEN))?)?;
    if address.port() == 0 {
        let message = "`metrics_listen` has port 0, which Prometheus could not find";
        return value.refuse(Problem::BadValue, message, "choose a port");
    }
    Some(address)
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

fn balancer(fields: Fields<'_>) -> Option<Balancer> {
    let kinds: Vec<&str> = Balancer::KINDS.iter().map(|kind| kind.name).collect();
    let Some(value) = fields.one_of(&kinds) else {
        return fields.lacks("load balancer", format!("add one of {}", either(kinds)));
    };
    let settings = value.shaped(language::ROUTER.key(value.key)?.shape)?;
    // On every node either answer is usual, and a wrong guess empties a balancer or leaves one filled.
    if value.key == "exec"
        && fields.read("replicas", Value::text).is_some_and(|it| it.trim() == "all")
        && let Some(exec) = value.fields(&Exec::SECTION).filter(|it| it.get("shared").is_none())
    {
        return exec.lacks(
            "`shared`, which a router with `replicas: all` needs",
            "write `shared: true` if its commands drive one balancer from every node, or \
             `shared: false` if each node has its own, which a node drain then empties",
        );
    }
    value.typed(json!({value.key: settings}))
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
        if let Kind::Router(Router { balancer: Balancer::Kubernetes(settings), .. }) =
            &mut Arc::make_mut(step).kind
        {
            settings.service_port = settings.service_port.or(port);
        }
    }
}
