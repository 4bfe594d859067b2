//! The Service: made if it is missing, and only read if it is someone else's.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};

use super::objects::{Claim, Objects};
use super::{Error, Settings};

const DEFAULT_PORT: u16 = 80;

/// Returns the Service's port that the endpoints stand behind. Proxies match the two by name.
pub(super) async fn reconcile(
    services: &Objects<Service>,
    claim: &Claim,
    settings: &Settings,
) -> Result<ServicePort, Error> {
    let obstacle = |what: &str| {
        Error::Obstacle(format!("Service {}/{} {what}", services.namespace, claim.name))
    };
    let old = services.items.first();
    let service = match old {
        Some(foreign) if !claim.covers(&foreign.metadata) => {
            if let Some(other) =
                Claim::publisher(&foreign.metadata).filter(|other| **other != claim.publishes)
            {
                return Err(obstacle(&format!(
                    "already publishes {other}; give this router another `name`"
                )));
            }
            if foreign
                .spec
                .iter()
                .flat_map(|spec| &spec.selector)
                .any(|selector| !selector.is_empty())
            {
                return Err(obstacle(
                    "has a selector, so Kubernetes chooses its endpoints; remove it, or give this router another `name`",
                ));
            }
            foreign.clone()
        }
        _ => {
            let new = wanted(old, claim, settings);
            services.write(old, &new).await?;
            new
        }
    };
    let mut ports = service.spec.and_then(|spec| spec.ports).unwrap_or_default();
    match choose(&ports, claim, settings) {
        Some(index) => Ok(ports.swap_remove(index)),
        // A headless Service needs no port.
        None if ports.is_empty() => Ok(ServicePort::default()),
        None => Err(obstacle(
            "has no port that is clearly this router's; set `service_port` to one of its ports",
        )),
    }
}

/// What else people set on our Service, such as its type, is theirs to keep.
fn wanted(old: Option<&Service>, claim: &Claim, settings: &Settings) -> Service {
    let mut service = old.cloned().unwrap_or_else(|| Service {
        spec: Some(ServiceSpec {
            ip_family_policy: Some("PreferDualStack".to_owned()),
            ..Default::default()
        }),
        ..Default::default()
    });
    service.metadata.name = Some(claim.name.clone());
    claim.mark(&mut service.metadata, &[]);
    let spec = service.spec.get_or_insert_default();
    spec.selector = None;
    let ports = spec.ports.get_or_insert_default();
    match (ports.as_mut_slice(), settings.service_port) {
        ([], number) => ports.push(ServicePort {
            port: number.unwrap_or(DEFAULT_PORT).into(),
            ..Default::default()
        }),
        ([only], Some(number)) => only.port = number.into(),
        _ => {}
    }
    service
}

fn choose(ports: &[ServicePort], claim: &Claim, settings: &Settings) -> Option<usize> {
    let numbered =
        ports.iter().position(|port| Some(port.port) == settings.service_port.map(i32::from));
    let named = ports.iter().position(|port| port.name.as_ref() == Some(&claim.port));
    numbered.or(named).or((ports.len() == 1).then_some(0))
}
