//! Which roles may call which methods. What is not listed here, no certificate may call.

use std::time::SystemTime;

use tonic::Status;
use usher_tls::Role;
use usher_tls::Role::{Agent, Operator, Router, Service, Viewer};

use super::Caller;

pub(super) fn check(caller: &Caller, path: &str) -> Result<(), Status> {
    let Caller::Certified(certificate) = caller else { return Ok(()) };
    if certificate.expires < SystemTime::now() {
        return Err(Status::unauthenticated(format!("the certificate of {caller} has expired")));
    }
    let method = path.trim_start_matches('/');
    if roles(method).contains(&certificate.identity.role()) {
        return Ok(());
    }
    Err(caller.denied(format_args!("call {}", usher_model::text::head(method, 200))))
}

fn roles(method: &str) -> &'static [Role] {
    match method.split_once('/').unwrap_or_default() {
        ("grpc.health.v1.Health", "Check" | "Watch")
        | (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => &Role::ALL,
        ("usher.v1.OperatorService", method) => operator_service(method),
        ("usher.v1.AgentService", "Attach") => &[Agent, Service],
        ("usher.v1.BlobService", "PutBlob") => &[Operator],
        ("usher.v1.BlobService", "GetBlob") => &[Operator, Agent],
        ("usher.v1.DiscoveryService", "ListEndpoints" | "WatchEndpoints") => {
            &[Operator, Viewer, Service]
        }
        ("usher.v1.DiscoveryService", "Route") => &[Agent, Router, Service],
        ("usher.v1.DiscoveryService", "WatchRevocations") => {
            &[Operator, Viewer, Agent, Router, Service]
        }
        ("usher.v1.LeaseService", "Acquire" | "Renew" | "Release") => &[Service],
        ("usher.v1.LeaseService", "ListLeases") => &[Operator, Viewer, Service],
        _ => &[],
    }
}

fn operator_service(method: &str) -> &'static [Role] {
    match method {
        "Describe" | "GetFleet" | "GetLeader" | "GetOverview" | "GetRun" | "GetStatus"
        | "ListNodes" | "ListRouters" | "ListRuns" | "StreamEvents" | "WatchNode" | "WatchRun" => {
            &[Operator, Viewer]
        }
        // `Diff` changes nothing, but would tell a viewer whether a guess at an `env` value is right.
        "Apply" | "Backup" | "Cancel" | "Diff" | "DrainNode" | "ForgetNode" | "ForgetRouter"
        | "Pause" | "Promote" | "Reload" | "Remove" | "Restart" | "Resume" | "ResumeNode"
        | "Revoke" | "GetPlan" | "RestartInstance" | "Scale" | "Rollback" | "RunCommand"
        | "StreamLogs" => &[Operator],
        _ => &[],
    }
}
