//! Plans, nodes, routers and leases as they are now.

use usher_fleet::record::{CordonState, Hang};
use usher_fleet::view::{
    Condition, LeaseView, NodeView, PlanStatus, RouterView, StepStatus, UnitView,
};
use usher_proto::field::{or_empty, timestamp, wire_duration, wire_ports};
use usher_proto::v1;

use super::{Output, count, ending, names, release, run_summary, waits};

/// Without warnings, which are the whole fleet's.
pub fn plan(status: &PlanStatus<'_>, output: Output) -> v1::GetStatusResponse {
    let versions = status.versions.iter().map(|(id, version)| (id.to_string(), version.clone()));
    v1::GetStatusResponse {
        name: status.name.to_string(),
        revision: status.revision,
        conditions: status.conditions.iter().map(condition).collect(),
        versions: versions.collect(),
        steps: status.steps.iter().map(|it| step(it, output)).collect(),
        routers: status.routers.iter().map(router).collect(),
        run: status.run.map(run_summary),
        warnings: Vec::new(),
    }
}

pub(super) fn condition(condition: &Condition) -> v1::Condition {
    v1::Condition {
        r#type: condition.kind.to_string(),
        status: condition.status,
        reason: condition.reason.to_string(),
        message: condition.message.clone(),
    }
}

fn step(step: &StepStatus<'_>, output: Output) -> v1::StepStatus {
    let instances = step.units.iter().map(|it| instance(it, output)).collect();
    v1::StepStatus { instances, ..bare_step(step, output) }
}

/// Without its instances.
pub fn bare_step(step: &StepStatus<'_>, output: Output) -> v1::StepStatus {
    v1::StepStatus {
        name: step.id.step.to_string(),
        kind: step.kind.to_string(),
        stage: or_empty(step.stage.as_ref()),
        state: step.state.to_string(),
        message: step.message.clone(),
        version: or_empty(step.version.as_ref()),
        ready: count(step.ready),
        desired: count(step.desired),
        conditions: step.conditions.iter().map(condition).collect(),
        waits: waits(&step.waits),
        instances: Vec::new(),
        trial: step.trial.as_ref().map(|it| release::trial(it, output)),
        hangs: step.hangs.iter().map(|it| hang(it, output)).collect(),
    }
}

fn hang(hang: &Hang, output: Output) -> v1::Hang {
    v1::Hang {
        instance: hang.unit.to_string(),
        node: hang.node.to_string(),
        time: timestamp(hang.time),
        reason: hang.why.clone(),
        diagnosis: hang.diagnosis.as_ref().map(|it| ending(it, output)),
    }
}

pub fn instance(view: &UnitView<'_>, output: Output) -> v1::Instance {
    let status = view.unit.status.as_ref();
    v1::Instance {
        id: view.unit.id.to_string(),
        node: view.unit.node.to_string(),
        state: view.state.to_string(),
        message: view.message.clone(),
        version: or_empty(view.version),
        address: or_empty(view.address),
        ports: status.map(|status| wire_ports(status.ports.clone())).unwrap_or_default(),
        pid: status.and_then(|status| status.pid).unwrap_or(0),
        incarnation: status.map_or(0, |status| status.incarnation.0),
        created: timestamp(view.unit.created),
        last_exit: status.and_then(|status| status.last_exit.as_ref()).map(|it| ending(it, output)),
    }
}

pub fn node(view: &NodeView<'_>, output: Output) -> v1::Node {
    let node = view.node;
    let (drain, drain_failure) = match node.cordon.as_ref().map(|cordon| &cordon.state) {
        None => ("", ""),
        Some(CordonState::Draining) => ("draining", ""),
        Some(CordonState::Drained) => ("drained", ""),
        Some(CordonState::Failed(why)) => ("failed", why.as_str()),
    };
    v1::Node {
        name: node.name.to_string(),
        state: node.state().to_string(),
        address: node.address.to_string(),
        labels: node.labels.clone(),
        connected: view.connected,
        silent_for: wire_duration(view.silent_for),
        exec: node.guest.is_some(),
        drain: drain.into(),
        drain_failure: drain_failure.into(),
        waits: waits(&view.waits),
        instances: view.units.iter().map(|it| instance(it, output)).collect(),
        strays: names(view.strays.iter().map(|status| &status.unit)),
    }
}

pub fn router(view: &RouterView<'_>) -> v1::Router {
    let router = view.router;
    v1::Router {
        id: router.id.to_string(),
        service: router.service.to_string(),
        port: router.port.clone(),
        kind: router.kind.clone(),
        state: view.state.to_string(),
        fault: or_empty(view.fault),
        applied: view.applied.map(|revision| revision.0),
        blind: view.blind,
        doubt: or_empty(view.doubt),
        transient: router.transient,
        silent_for: wire_duration(view.silent_for),
        registered: timestamp(router.registered),
    }
}

pub fn lease(view: &LeaseView<'_>) -> v1::Lease {
    let lease = view.lease;
    v1::Lease {
        name: lease.name.to_string(),
        holder: lease.holder.to_string(),
        token: lease.token.0,
        ttl: wire_duration(lease.ttl),
        since: timestamp(lease.granted),
        remaining: wire_duration(view.remaining),
        waiters: names(&view.waiters),
    }
}
