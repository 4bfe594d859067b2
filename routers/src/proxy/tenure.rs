//! A proxy's time on its port: taking it, serving, and stopping or handing over.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Balancer, Continuity, Fault, Router};
use usher_client::{Client, Error};
use usher_model::route::RETIRED_LIMIT;

use super::handover::{Door, Identity, Joint, Port, Predecessor, Successor, attend};
use super::server::{Entrance, Host, Protocol, Proxy};
use super::workers::Workers;
use crate::{Controls, End, Seat};

/// How long requests in flight get when the proxy stops: within a step's default `stop.grace`.
const STOP_LIMIT: Duration = Duration::from_secs(25);

/// How long they get when it has been replaced, and nothing waits for it to end.
const REPLACED_LIMIT: Duration = Duration::from_secs(10 * 60);

/// How long a proxy that stops serves on, for a predecessor that is to take the port back.
const RETURN_LIMIT: Duration = Duration::from_secs(4);

/// How long a proxy that has stopped tries to get off the record.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

/// A proxy that serves, and whose router is yet to [run](Self::run).
pub(crate) struct Tenure {
    door: Door,
    predecessor: Option<Predecessor>,
    continuity: Continuity,
    balancer: Joint,
    entrance: Entrance,
    serving: Serving,
    _workers: Workers,
}

struct Serving {
    task: AbortOnDropHandle<()>,
    /// Ends the accepting, and each connection at its next pause.
    close: CancellationToken,
    cutting: CancellationToken,
}

impl Tenure {
    /// `open` makes the protocol, and the balancer through which the router gives it its endpoints.
    pub async fn begin<P: Protocol, B: Balancer + 'static>(
        router: &Router,
        address: SocketAddr,
        seat: &Seat,
        open: impl FnOnce(Host) -> (P, B),
    ) -> Result<Self, Fault> {
        let workers =
            Workers::start().map_err(|it| Fault(format!("cannot start threads: {it}")))?;
        let boot = usher_process::boot_id();
        let boot = boot.map_err(|why| Fault(format!("cannot read the boot id: {why}")))?;
        // A request takes up to three descriptors.
        usher_process::raise_file_limit();
        let Router { id, service, port, .. } = router.clone();
        let Seat { unit, folder, coordinators, key, port_from, metrics, .. } = seat.clone();
        // After a reboot the file may lack its last write, and this machine's ports have new owners.
        let owner =
            format!("{boot} {id} {} {service} {port}", unit.as_ref().map_or(0, |it| it.serial));
        let file = folder.join(format!("proxy-{address}.json"));

        let identity = Identity {
            id,
            service,
            port,
            unit: unit.clone(),
            folder,
            coordinators,
            address,
            resumes: P::resumes(),
            key,
            metrics,
        };
        let Port { listener, door, process, inherited, predecessor, former } =
            Port::obtain(identity, port_from).await?;
        usher_telemetry::metrics::proxy::begin(&router.id, &router.service);
        let _there = workers.handle.enter();
        let (proxy, own) = Proxy::new(listener, open)
            .map_err(|why| Fault(format!("cannot listen on {address}: {why}")))?;
        let how = if predecessor.is_some() { ", taken over from the last proxy" } else { "" };
        tracing::info!("listening on {}{how}", proxy.address());

        let (close, mut balancer) = (CancellationToken::new(), Joint::new(own));
        let entrance = proxy.entrance(close.clone());
        if let Some(predecessor) = &predecessor {
            balancer.include(predecessor.clone(), &entrance);
        }
        former.into_iter().for_each(|listener| entrance.use_up(listener));
        let task = AbortOnDropHandle::new(tokio::spawn(proxy.serve(close.clone())));
        let serving = Serving { task, close, cutting: balancer.cutting.clone() };
        let continuity = Continuity { process, unit, file, owner, inherited };
        drop(_there);
        Ok(Self { door, predecessor, continuity, balancer, entrance, serving, _workers: workers })
    }

    pub fn took_over(&self) -> bool {
        self.predecessor.is_some()
    }

    pub async fn run(
        self,
        router: Router,
        client: &Client,
        controls: &Controls,
    ) -> Result<End, Error> {
        let Self { door, predecessor, continuity, mut balancer, entrance, mut serving, _workers } =
            self;
        let (id, process, stop) = (router.id.clone(), continuity.process, &controls.stop);
        let served = CancellationToken::new();
        let routing = async {
            router.resume(client, &mut balancer, Some(continuity), served.cancelled()).await?;
            // Once it is being stopped, it has its own time for its requests.
            if timeout(RETIRED_LIMIT, stop.cancelled()).await.is_ok() {
                served.cancelled().await;
            }
            Ok(End::Stopped)
        };
        let holding = async {
            let successor = hold(door, predecessor.as_ref(), stop).await;
            if successor.is_none() {
                serving.finish(sleep(STOP_LIMIT)).await;
                served.cancel();
                sleep(LEAVE_LIMIT).await;
                tracing::warn!(
                    "no leader has taken this router off the record; start it again, or run `usher router forget {id}`"
                );
            }
            successor
        };
        let successor = tokio::select! {
            biased;
            end = routing => return end,
            successor = holding => successor,
        };
        let Some(successor) = successor else { return Ok(End::Stopped) };

        // A plan's unit that ended now would be started again. So it waits for the leader's choice.
        let (stay, recalled) = (successor.is_other_unit, End::Recalled { from: successor.address });
        let resumes = successor.resumes;
        let channel = match successor.release(process, balancer.targets.clone()).await {
            Ok(channel) => channel,
            Err(error) => {
                tracing::warn!("the new proxy failed as it took over: {error}");
                return Ok(recalled);
            }
        };
        tracing::info!("a new proxy has the port; finishing the requests in flight");
        controls.replaced.cancel();
        let (clients, hurry) = (entrance.divert(resumes), stop.child_token());
        let limit = || async {
            let _ = timeout(REPLACED_LIMIT - STOP_LIMIT, hurry.cancelled()).await;
            sleep(STOP_LIMIT).await;
        };
        let attended =
            attend(channel, &mut balancer, clients, serving.finish(limit()), (&hurry, stay));
        // A successor that reads nothing must not keep this process for ever.
        let stuck = async {
            limit().await;
            sleep(LEAVE_LIMIT / 2).await;
        };
        tokio::select! {
            attended = attended => if let Err(error) = attended {
                tracing::warn!("the new proxy is gone: {error}");
            },
            () = stuck => {}
        }
        Ok(if stay { recalled } else { End::Replaced })
    }
}

/// Keeps the door open until a successor has come through it, or the proxy is to stop.
async fn hold(
    door: Door,
    predecessor: Option<&Predecessor>,
    stop: &CancellationToken,
) -> Option<Successor> {
    let mut successor = pin!(door.successor(stop));
    if let Some(successor) = stop.run_until_cancelled(&mut successor).await {
        return Some(successor);
    }
    let returning =
        async { if predecessor?.recall().await { Some(successor.await) } else { None } };
    timeout(RETURN_LIMIT, returning).await.ok().flatten()
}

impl Serving {
    /// Takes no more requests. Returns whether those in flight ended before `limit`, which cuts them off.
    async fn finish(&mut self, limit: impl Future<Output = ()>) -> bool {
        self.close.cancel();
        tokio::select! {
            ended = &mut self.task => {
                ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
                true
            }
            () = limit => {
                tracing::warn!("cutting off the requests that are still in flight");
                self.cutting.cancel();
                self.task.abort();
                false
            }
        }
    }
}
