//! Tables of nodes, routers, leases and instances.

use std::net::{IpAddr, SocketAddr};

use usher_model::text::list;
use usher_proto::v1::{Instance, Lease, Node, Router};

use crate::output::Table;
use crate::output::words::{age, count, duration, safe, span, state};

pub fn nodes(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        [
            safe(&node.name),
            state(&node.state),
            safe(&node.address),
            node.instances.len().to_string(),
            safe(&labels(node).join(",")),
            safe(&node_notes(node).join("; ")),
        ]
    };
    let header = ["NODE", "STATE", "ADDRESS", "INSTANCES", "LABELS", "NOTE"];
    Table::new(header, nodes.iter().map(row)).render()
}

pub fn labels(node: &Node) -> Vec<String> {
    node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

/// What an operator should know about a node beyond its state.
pub fn node_notes(node: &Node) -> Vec<String> {
    let mut notes = Vec::new();
    if !node.connected && !matches!(node.state.as_str(), "left" | "lost") {
        notes.push(format!("not heard from for {}", span(duration(node.silent_for))));
    }
    if !node.drain_failure.is_empty() {
        notes.push(format!("its drain failed: {}", node.drain_failure));
    }
    if let ("draining", Some(wait)) = (node.drain.as_str(), node.waits.first()) {
        notes.push(format!("waiting for {}", wait.message));
    }
    if !node.strays.is_empty() {
        notes.push(format!("runs {}, which the store does not know", list(&node.strays)));
    }
    if node.exec {
        notes.push("usher exec".into());
    }
    notes
}

pub fn routers<'a>(routers: impl IntoIterator<Item = &'a Router>) -> String {
    let row = |router: &Router| {
        let Router { id, service, port, kind, .. } = router;
        [safe(id), safe(service), safe(port), safe(kind), state(&router.state), router_note(router)]
    };
    let header = ["ROUTER", "SERVICE", "PORT", "KIND", "STATE", "NOTE"];
    Table::new(header, routers.into_iter().map(row)).render()
}

pub fn router_note(router: &Router) -> String {
    match router.state.as_str() {
        _ if !router.fault.is_empty() => safe(&router.fault),
        "silent" => format!(
            "not heard from for {}; if it is gone: usher router forget {}",
            span(duration(router.silent_for)),
            safe(&router.id)
        ),
        _ if !router.doubt.is_empty() => safe(&router.doubt),
        _ if router.blind => "cannot tell whether every request is answered".into(),
        _ => String::new(),
    }
}

pub fn leases(leases: &[Lease]) -> String {
    let row = |lease: &Lease| {
        [
            safe(&lease.name),
            safe(&lease.holder),
            lease.token.to_string(),
            age(lease.since),
            span(duration(lease.remaining)),
            safe(&list(&lease.waiters)),
        ]
    };
    let header = ["LEASE", "HOLDER", "TOKEN", "HELD FOR", "EXPIRES IN", "WAITING"];
    Table::new(header, leases.iter().map(row)).render()
}

pub fn instances<'a>(instances: impl IntoIterator<Item = &'a Instance>) -> String {
    let row = |instance: &Instance| {
        [
            safe(&instance.id),
            safe(&instance.node),
            state(&instance.state),
            sockets(instance),
            safe(&instance.version),
            count(instance.pid),
            count(instance.incarnation.saturating_sub(1)),
            age(instance.created),
            safe(&instance.message),
        ]
    };
    let header =
        ["INSTANCE", "NODE", "STATE", "ADDRESS", "VERSION", "PID", "RESTARTS", "AGE", "NOTE"];
    Table::new(header, instances.into_iter().map(row)).render()
}

/// `10.0.0.1:8080 admin=9090`.
pub fn sockets(instance: &Instance) -> String {
    let socket = |(name, &port): (&String, &u32)| match (
        name.as_str(),
        instance.address.parse::<IpAddr>(),
        u16::try_from(port),
    ) {
        ("", Ok(address), Ok(port)) => SocketAddr::new(address, port).to_string(),
        _ => format!("{}={port}", safe(name)),
    };
    instance.ports.iter().map(socket).collect::<Vec<_>>().join(" ")
}
