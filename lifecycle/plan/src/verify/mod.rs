//! The checks that involve more than one step.

mod environment;
mod files;
mod members;
mod order;
mod rollout;
mod templates;

use std::net::SocketAddr;

use usher_model::ids::{StepId, StepName};
use usher_model::spec::{Balancer, Cleanup, Place, Plan, Replicas, Router, Step};

pub(crate) use self::order::remedy;
use crate::diagnostic::Problem;
use crate::read::places::{Places, StepPlaces};
use crate::report::{Finding, Report, Span, either};

pub(crate) fn plan(plan: &Plan, places: &Places, report: &Report, try_templates: bool) {
    for deadlock in crate::deadlocks(plan) {
        report.add(order::explain(&deadlock, plan, places));
    }
    rival_routers(plan, places, report);
    rival_listeners(plan, places, report);
    covered_ports(plan, places, report);
    rollout::check(plan, places, report);
    for (name, step) in &plan.steps {
        let places = &places.steps[name];
        environment::check(plan, name, places, report);
        files::check(step, places, report);
        templates::check(plan, name, places, report, try_templates);
        futile_cleanups(plan, name, places, report);
        if let Some(router) = step.router() {
            let missing = |service| missing_port(plan, router, service, places.target);
            router.services().filter_map(missing).for_each(|finding| report.add(finding));
            futile_tls(router, places.name).into_iter().for_each(|finding| report.add(finding));
        }
    }
}

/// Two routers of one backend or upstream would take each other's servers out. Where their labels
/// leave it open whether they meet on a node, the second is refused there.
fn rival_routers(plan: &Plan, places: &Places, report: &Report) {
    fn target(step: &Step) -> Option<(&'static str, &str, Option<&str>, Option<&String>)> {
        let Place::File { what, path, part } = step.router()?.balancer.place() else { return None };
        let dir = step.context.dir.as_ref().filter(|_| !path.starts_with('/'));
        (step.replicas != Replicas::Count(0)).then_some((what, path, part, dir))
    }
    let routers: Vec<_> =
        plan.steps.iter().filter_map(|(name, step)| Some((name, step, target(step)?))).collect();
    for (index, (name, step, own)) in routers.iter().enumerate() {
        let rival = routers[..index].iter().find(|(_, other, theirs)| {
            own == theirs && (step.matches(&other.nodes) || other.matches(&step.nodes))
        });
        if let Some((first, ..)) = rival {
            let message = format!("`{first}` and `{name}` would drive the same {}", own.0);
            let finding = Finding::error(Problem::Conflict, message).at(places.steps[*name].name);
            let help = "give each its own, or keep them on different machines with `nodes`";
            report.add(finding.at(places.steps[*first].name).help(help));
        }
    }
}

/// A router with `replicas: all` has its port on every node that it matches. Other routers of one
/// port may never meet, and the second is refused on the node if they do.
fn rival_listeners(plan: &Plan, places: &Places, report: &Report) {
    let running = plan.steps.iter().filter(|(_, step)| step.replicas != Replicas::Count(0));
    let routers: Vec<_> =
        running.flat_map(|(name, step)| listens(step).map(move |at| (name, step, at))).collect();
    for (index, (name, step, own)) in routers.iter().enumerate() {
        let rival = routers[..index].iter().find(|(first, other, theirs)| {
            let (a, b) = (own.ip(), theirs.ip());
            let wild = a.is_ipv4() == b.is_ipv4() && (a.is_unspecified() || b.is_unspecified());
            (own.port() == theirs.port() && own.port() != 0 && (a == b || wild))
                && (first == name || must_meet(step, other))
        });
        if let Some((first, ..)) = rival {
            let both = match first == name {
                true => format!("`{name}` and its `metrics_listen`"),
                false => format!("`{first}` and `{name}`"),
            };
            let message = format!("{both} would both listen on port {}", own.port());
            let finding = Finding::error(Problem::Conflict, message).at(places.steps[*name].name);
            let help = "give each its own port or address, such as 127.0.0.2";
            report.add(finding.at(places.steps[*first].name).help(help));
        }
    }
}

/// Whether a router on one address takes a service's port depends on the node's, so the node decides.
fn covered_ports(plan: &Plan, places: &Places, report: &Report) {
    let running = || plan.steps.iter().filter(|(_, step)| step.replicas != Replicas::Count(0));
    let routers = running().flat_map(|(name, step)| listens(step).map(move |at| (name, step, at)));
    for (name, step, at) in routers.filter(|(.., at)| at.ip().is_unspecified()) {
        let rival = running().find(|(_, other)| {
            other.service().is_some_and(|it| it.fixed_ports().any(|port| port == at.port()))
                && must_meet(step, other)
        });
        if let Some((service, _)) = rival {
            let message =
                format!("`{service}` and `{name}` would both listen on port {}", at.port());
            let finding = Finding::error(Problem::Conflict, message).at(places.steps[name].name);
            let help = format!("give `{service}` `port: auto`, or `{name}` another port");
            report.add(finding.at(places.steps[service].name).help(help));
        }
    }
}

fn listens(step: &Step) -> impl Iterator<Item = SocketAddr> {
    step.router().into_iter().flat_map(Router::addresses)
}

fn must_meet(a: &Step, b: &Step) -> bool {
    let surrounds = |a: &Step, b: &Step| a.replicas == Replicas::All && a.matches(&b.nodes);
    surrounds(a, b) || surrounds(b, a)
}

fn futile_tls(router: &Router, span: Span) -> Option<Finding> {
    let Balancer::Xds(xds) = &router.balancer else { return None };
    xds.client_tls_dir.as_ref()?;
    let (message, remedy) = if xds.listen.ip().is_loopback() {
        (
            "`client_tls_dir` is for mutual TLS, and there is none on loopback",
            "listen beyond loopback",
        )
    } else if xds.bootstrap_file.is_none() {
        ("`client_tls_dir` is only for the bootstrap file", "set `bootstrap_file`")
    } else {
        return None;
    };
    let help = format!("leave it out, or {remedy}");
    Some(Finding::error(Problem::Conflict, message.to_owned()).at(span).help(help))
}

/// A resource is kept for as long as a service or router that depends on it is installed.
fn futile_cleanups(plan: &Plan, user: &StepName, places: &StepPlaces, report: &Report) {
    let step = &plan.steps[user];
    if step.router().is_none() && step.service().is_none() {
        return;
    }
    for name in step.dependencies() {
        let Some(resource) = plan.steps.get(name).and_then(|it| it.resource()) else { continue };
        if resource.cleanup.iter().any(|when| *when != Cleanup::OnFailure)
            && let Some(span) = places.needs.get(name).or(places.uses.get(name))
        {
            let message = format!(
                "`{name}` is never cleaned up while `{user}`, which depends on it, is installed"
            );
            let help = format!(
                "take `before_create` and `on_success` out of the `cleanup` of `{name}`, or let only jobs depend on it"
            );
            report.add(Finding::warning(Problem::NoEffect, message).at(*span).help(help));
        }
    }
}

/// A router of another plan's service can be checked only once it runs.
fn missing_port(plan: &Plan, router: &Router, service: &StepId, span: Span) -> Option<Finding> {
    let name = &service.step;
    let ports = &plan.steps.get(name).filter(|_| service.plan == plan.name)?.service()?.ports;
    if ports.contains_key(&router.port) {
        return None;
    }
    let message = match router.port.as_str() {
        "" => format!("service `{name}` has no `port` to route to"),
        port => format!("service `{name}` has no port named `{port}`"),
    };
    let mut named = ports.keys().map(String::as_str).filter(|port| !port.is_empty()).peekable();
    let help = match named.peek() {
        Some(_) => format!("set the router's `port` to {}", either(named)),
        None if ports.is_empty() => format!("give `{name}` a port, as in `port: auto`"),
        None => "leave the router's `port` out to use the main one".to_owned(),
    };
    Some(Finding::error(Problem::UnknownPort, message).at(span).help(help))
}
