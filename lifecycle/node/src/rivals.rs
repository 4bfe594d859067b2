//! A router and a service that want one port of the node's address.
//!
//! The kernel cannot settle this: a service binds its port some time after its start, and if the router
//! has it by then, the service's probe passes on the router. So the first to start keeps the port.

use std::net::{IpAddr, SocketAddr};

use usher_model::agent::{Exit, Program};
use usher_model::spec::Port;

use crate::Record;
use crate::record::{Phase, instance};

/// Why this unit must not start beside these others.
pub(crate) fn objection<'a>(
    node: IpAddr,
    own: &Record,
    others: impl Iterator<Item = &'a Record>,
) -> Option<String> {
    let wants_port = listens(own, node).next().is_some() || fixed_ports(own).next().is_some();
    if own.main().is_some() || !wants_port {
        return None;
    }
    others.filter(|other| keeps_its_port(other)).find_map(|other| {
        let (router, service, at) =
            [(own, other), (other, own)].into_iter().find_map(|(a, b)| {
                let at =
                    listens(a, node).find(|at| fixed_ports(b).any(|port| port == at.port()))?;
                Some((&a.unit().step, &b.unit().step, at))
            })?;
        Some(format!(
            "router {router} listens on {at}, which takes port {} of {service} at this node's \
             address, {node}; give the service `port: auto`, or the router another address or port",
            at.port()
        ))
    })
}

/// Also between a crash and its restart, unless it could not start at all.
fn keeps_its_port(record: &Record) -> bool {
    let has_run =
        record.last_exit.as_ref().is_none_or(|it| !matches!(it.exit, Exit::NotStarted(_)));
    matches!(record.phase, Phase::Running { .. })
        || (matches!(record.phase, Phase::Restarting { .. }) && has_run)
}

/// Those of a router's addresses that cover the node's.
fn listens(record: &Record, node: IpAddr) -> impl Iterator<Item = SocketAddr> {
    let addresses = instance(&record.assignment).and_then(|it| {
        if let Program::Router { router, .. } = &it.program {
            Some(router.addresses())
        } else {
            None
        }
    });
    addresses.into_iter().flatten().filter(move |at| {
        let is_wild = at.ip().is_unspecified() && (at.is_ipv6() || node.is_ipv4());
        is_wild || at.ip() == node
    })
}

fn fixed_ports(record: &Record) -> impl Iterator<Item = u16> {
    let service =
        instance(&record.assignment).filter(|it| matches!(it.program, Program::Command(_)));
    service.into_iter().flat_map(|it| it.ports.values()).filter_map(|port| match port {
        Port::Fixed(number) => Some(*number),
        Port::Auto => None,
    })
}
