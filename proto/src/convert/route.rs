//! Endpoints, and the streams of routers and watchers.

use usher_model::ids::{Epoch, Incarnation, Nonce, Revision};
use usher_model::route::{
    Abilities, Confirmation, Count, Delta, Endpoint, Hello, Update, Withdrawal,
};

use super::convert;
use super::status::remark;
use crate::field::{
    Empty, Invalid, all, each, optional, or_empty, parse, parse_each, parse_optional, ports,
    wire_ports,
};
use crate::v1;
use crate::v1::route_request::Message as Up;
use crate::v1::route_response::Update as Down;
use crate::v1::watch_endpoints_response::Update as Watched;

/// A checked [`v1::RouteRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FromRouter {
    Hello(Hello),
    Confirmation(Confirmation),
}

convert!(
    FromRouter,
    v1::RouteRequest,
    |message| Self {
        message: Some(match message {
            FromRouter::Hello(hello) => Up::Hello(hello.into()),
            FromRouter::Confirmation(confirmation) => wire_confirmation(confirmation),
        }),
    },
    |wire| Self::Confirmation(match wire.message.ok_or_else(|| Invalid::missing("message"))? {
        Up::Hello(hello) => return Ok(Self::Hello(hello.try_into()?)),
        Up::Heartbeat(_) => Confirmation::Heartbeat,
        Up::Applied(v1::Applied { revision, blind, pending }) => {
            let entry = |(at, why): (String, String)| Ok((parse("pending", &at)?, remark(&why)));
            let pending = pending.into_iter().map(entry).collect::<Result<_, Invalid>>()?;
            Confirmation::Applied { revision: Revision(revision), blind, pending }
        }
        Up::Drained(drained) => Confirmation::Drained {
            unit: parse("instance", &drained.instance)?,
            incarnation: Incarnation(drained.incarnation),
            revision: Revision(drained.revision),
            cut: drained.cut.as_deref().map(remark),
        },
        Up::Counts(v1::Counts { idle, counts }) => {
            Confirmation::Counts { idle, counts: each(counts)? }
        }
        Up::Fault(why) => Confirmation::Fault(remark(&why)),
        Up::Doubt(why) => Confirmation::Doubt(remark(&why)),
        Up::Unregister(_) => Confirmation::Unregister,
    }),
);

fn wire_confirmation(confirmation: Confirmation) -> Up {
    match confirmation {
        Confirmation::Heartbeat => Up::Heartbeat(Empty {}),
        Confirmation::Applied { revision, blind, pending } => {
            let pending = pending.into_iter().map(|(at, why)| (at.to_string(), why)).collect();
            Up::Applied(v1::Applied { revision: revision.0, blind, pending })
        }
        Confirmation::Drained { unit, incarnation, revision, cut } => Up::Drained(v1::Drained {
            instance: unit.into(),
            incarnation: incarnation.0,
            revision: revision.0,
            cut,
        }),
        Confirmation::Counts { idle, counts } => {
            Up::Counts(v1::Counts { idle, counts: all(counts) })
        }
        Confirmation::Fault(why) => Up::Fault(why),
        Confirmation::Doubt(why) => Up::Doubt(why),
        Confirmation::Unregister => Up::Unregister(Empty {}),
    }
}

convert!(
    Hello,
    v1::RouterHello,
    |hello| Self {
        id: hello.id.into(),
        process: hello.process.0,
        service: hello.service.into(),
        port: hello.port,
        kind: hello.kind,
        transient: hello.transient,
        cluster: or_empty(hello.cluster),
        instance: or_empty(hello.unit),
        counts: hello.abilities.counts,
        weights: hello.abilities.weights,
    },
    |wire| Self {
        id: parse("id", &wire.id)?,
        process: Nonce(wire.process),
        service: parse("service", &wire.service)?,
        port: remark(&wire.port),
        kind: remark(&wire.kind),
        transient: wire.transient,
        unit: parse_optional("instance", &wire.instance)?,
        cluster: parse_optional("cluster", &wire.cluster)?,
        abilities: Abilities { counts: wire.counts, weights: wire.weights },
    },
);

convert!(
    Count,
    v1::Count,
    |Count { unit, requests, errors, silent, unanswered }| Self {
        instance: unit.into(),
        requests,
        errors,
        silent,
        unanswered,
    },
    |wire| Self {
        unit: parse("instance", &wire.instance)?,
        requests: wire.requests,
        errors: match wire.errors {
            errors if errors <= wire.requests => errors,
            _ => return Err(Invalid::new("errors", "more than `requests`, which includes them")),
        },
        silent: wire.silent,
        unanswered: wire.unanswered,
    },
);

convert!(
    Update,
    v1::RouteResponse,
    |update| Self {
        update: Some(match update {
            Update::Snapshot { cluster, epoch, revision, endpoints } => {
                Down::Snapshot(v1::EndpointSnapshot {
                    cluster: cluster.into(),
                    epoch: epoch.0,
                    revision: revision.0,
                    endpoints: all(endpoints),
                })
            }
            Update::Delta(delta) => Down::Delta(delta.into()),
            Update::Count(on) => Down::Count(on),
            Update::Alive => Down::Alive(Empty {}),
            Update::Retire => Down::Retire(Empty {}),
            Update::Unregistered => Down::Unregistered(Empty {}),
            Update::Refused(refusal) => Down::Refused(refusal.into()),
        }),
    },
    |wire| match wire.update.ok_or_else(|| Invalid::missing("update"))? {
        Down::Snapshot(wire) => snapshot(wire)?,
        Down::Delta(delta) => Self::Delta(delta.try_into()?),
        Down::Count(on) => Self::Count(on),
        Down::Alive(_) => Self::Alive,
        Down::Retire(_) => Self::Retire,
        Down::Unregistered(_) => Self::Unregistered,
        Down::Refused(refusal) => Self::Refused(refusal.try_into()?),
    },
);

fn snapshot(wire: v1::EndpointSnapshot) -> Result<Update, Invalid> {
    Ok(Update::Snapshot {
        cluster: parse("cluster", &wire.cluster)?,
        epoch: Epoch(wire.epoch),
        revision: Revision(wire.revision),
        endpoints: each(wire.endpoints)?,
    })
}

impl v1::WatchEndpointsResponse {
    /// `None` for an update that only routers get.
    pub fn of(update: Update) -> Option<Self> {
        match v1::RouteResponse::from(update).update? {
            Down::Snapshot(snapshot) => Some(Self { update: Some(Watched::Snapshot(snapshot)) }),
            Down::Delta(delta) => Some(Self { update: Some(Watched::Delta(delta)) }),
            Down::Count(_)
            | Down::Alive(_)
            | Down::Retire(_)
            | Down::Unregistered(_)
            | Down::Refused(_) => None,
        }
    }
}

/// Gives only snapshots and deltas.
impl TryFrom<v1::WatchEndpointsResponse> for Update {
    type Error = Invalid;

    fn try_from(wire: v1::WatchEndpointsResponse) -> Result<Self, Invalid> {
        match wire.update.ok_or_else(|| Invalid::missing("update"))? {
            Watched::Snapshot(wire) => snapshot(wire),
            Watched::Delta(delta) => delta.try_into().map(Self::Delta),
        }
    }
}

convert!(
    Delta,
    v1::EndpointDelta,
    |delta| Self {
        revision: delta.revision.0,
        changed: all(delta.changed),
        removed: all(delta.removed),
    },
    |wire| Self {
        revision: Revision(wire.revision),
        changed: each(wire.changed)?,
        removed: parse_each("removed", &wire.removed)?,
    },
);

convert!(
    Endpoint,
    v1::Endpoint,
    |endpoint| Self {
        instance: endpoint.unit.into(),
        incarnation: endpoint.incarnation.0,
        node: endpoint.node.into(),
        address: endpoint.address.to_string(),
        ports: wire_ports(endpoint.ports),
        draining: endpoint.draining.map(Into::into),
        weight: endpoint.weight,
    },
    |wire| Self {
        unit: parse("instance", &wire.instance)?,
        incarnation: Incarnation(wire.incarnation),
        node: parse("node", &wire.node)?,
        address: parse("address", &wire.address)?,
        ports: ports(wire.ports)?,
        draining: optional(wire.draining)?,
        weight: match wire.weight {
            weight @ (None | Some(1..=Endpoint::MAX_WEIGHT)) => weight,
            Some(_) => return Err(Invalid::new("weight", "not from 1 to 1,000,000")),
        },
    },
);

convert!(
    Withdrawal,
    v1::Withdrawal,
    |Withdrawal { revision, trace }| Self { revision: revision.0, traceparent: or_empty(trace) },
    |wire| Self {
        revision: Revision(wire.revision),
        trace: parse_optional("traceparent", &wire.traceparent)?,
    },
);
