//! The `xds` router: a control plane for gRPC clients and Envoy, which balance by themselves.
//!
//! [`usher_xds`] decides what each client is sent and when a drain is over. This module gives it
//! sockets, a clock and a file, and runs one router for each service.

mod access;
mod balancer;
mod bootstrap;
mod connection;
mod hub;
mod ledger;
mod listener;
mod resources;
mod revoked;
mod session;

use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::future::{OptionFuture, try_join_all};
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Continuity, Fault, Router};
use usher_client::{Client, Error};
use usher_model::ids::{Nonce, StepId};
use usher_model::spec::balancers::Xds;

use self::balancer::{Crew, Service};
use self::hub::Hub;
use self::ledger::Ledger;
use self::revoked::Revoked;
use crate::Seat;

/// It listens, and gives no client any endpoints until it [runs](Self::run).
pub(crate) struct Server {
    hub: Arc<Hub>,
    routers: Vec<(Router, Continuity)>,
    /// `None` if clients have no certificates.
    revoked: Option<Revoked>,
    _serving: AbortOnDropHandle<()>,
}

impl Server {
    pub fn open(router: &Router, settings: &Xds, seat: &Seat) -> Result<Self, Fault> {
        let credentials = access::credentials(settings.listen, seat)?;
        let boot = usher_process::boot_id();
        let boot = boot.map_err(|why| Fault(format!("cannot read the boot id: {why}")))?;
        usher_process::raise_file_limit();
        let (listener, address) = listener::bind(settings.listen).map_err(|error| {
            let why = match error.kind() {
                ErrorKind::AddrInUse => {
                    "the port is in use; stop what uses it, or choose another".into()
                }
                _ => error.to_string(),
            };
            Fault(format!("cannot listen on {}: {why}", settings.listen))
        })?;
        bootstrap::write(settings, address, credentials.as_ref())?;

        let further = settings.further_services.iter().map(|service| also_for(router, service));
        let routers: Vec<Router> =
            [Ok(router.clone())].into_iter().chain(further).collect::<Result<_, _>>()?;
        let services: Vec<String> = routers.iter().map(|it| it.service.to_string()).collect();
        let file = seat.folder.join(format!("xds-{address}.clients"));
        let ledger = Ledger::new(file, boot.to_string(), services.clone());
        let hub = Arc::new(Hub::open(services, ledger, address.ip().is_loopback())?);

        let serial = seat.unit.as_ref().map_or(0, |unit| unit.serial);
        let resumed = |router: Router| {
            let Router { id, service, port, .. } = &router;
            let name = format!("xds-{address}-{}+{}.json", service.plan, service.step);
            let continuity = Continuity {
                process: Nonce(fastrand::u64(..)),
                unit: None,
                file: seat.folder.join(name),
                owner: format!("{boot} {id} {serial} {service} {port}"),
                inherited: None,
            };
            // The id of its store is kept with the last set.
            (Router { memory: None, ..router }, continuity)
        };
        let routers = routers.into_iter().map(resumed).collect();
        tracing::info!("listening on {address}");
        let revoked = credentials
            .is_some()
            .then(|| Revoked::open(seat.folder.join(format!("xds-{address}.revoked"))))
            .transpose()?;
        let gate = credentials.zip(revoked.as_ref().map(Revoked::list));
        let serving = tokio::spawn(listener::serve(listener, Arc::clone(&hub), gate));
        Ok(Self { hub, routers, revoked, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Returns once it has retired. Dropping it leaves each client with the endpoints that it has.
    pub async fn run(self, client: &Client) -> Result<(), Error> {
        let Self { hub, routers, revoked, _serving } = self;
        let crew = Crew::new(routers.len());
        let route = async |(index, (router, continuity)): (usize, (Router, Continuity))| {
            let mut service = Service::new(Arc::clone(&hub), index, crew.clone());
            router.resume(client, &mut service, Some(continuity), crew.dismissal(index)).await?;
            crew.note_retired(index);
            Ok::<(), Error>(())
        };
        // Each connection looks at its certificate when it is woken.
        let wake = || hub.news.send_replace(());
        let following = OptionFuture::from(revoked.as_ref().map(|it| it.follow(client, wake)));
        tokio::select! {
            all = try_join_all(routers.into_iter().enumerate().map(route)) => all.map(drop),
            Some(never) = following => match never {},
        }
    }
}

fn also_for(router: &Router, service: &StepId) -> Result<Router, Fault> {
    let id = router.id.also_for(service).map_err(|_| {
        Fault(format!("the id {}+{service} would be too long; shorten a name in it", router.id))
    })?;
    Ok(Router { id, service: service.clone(), ..router.clone() })
}
