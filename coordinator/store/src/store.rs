//! Opening a store, and campaigning to lead it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use usher_model::backoff::Backoff;
use usher_model::ids::Epoch;
use usher_telemetry::metrics;

use crate::backend::{Backend, Batch, Seat};
use crate::embedded::Embedded;
use crate::etcd::Etcd;
use crate::meta::Meta;
use crate::{Error, EtcdConfig, FORMAT, Lease, Term};

const RETRY: Backoff = Backoff { first: Duration::from_millis(50), cap: Duration::from_secs(1) };

#[derive(Clone, Debug)]
pub enum Location {
    /// A file in this folder.
    Embedded(PathBuf),
    Etcd(EtcdConfig),
}

/// Where a coordinator stands in the election.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// No other leader is known.
    #[default]
    Campaigning,
    /// Another leads, at this address.
    Following {
        leader: String,
    },
    Leading,
    /// It cannot tell who leads, or cannot take the lead, and keeps trying.
    Stuck {
        reason: String,
    },
}

/// A handle on a store. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    standing: watch::Sender<Standing>,
    /// Whether it has led or stood by. From then on a refusal is a change in etcd, which its
    /// operator can mend, and no mistake in the flags.
    admitted: Arc<AtomicBool>,
}

impl Store {
    /// Creates and locks an embedded store. etcd is not contacted until it is needed.
    pub async fn open(location: Location) -> Result<Self, Error> {
        let backend: Arc<dyn Backend> = match location {
            Location::Embedded(dir) => Arc::new(Embedded::open(dir).await?),
            Location::Etcd(config) => Arc::new(Etcd::new(config)?),
        };
        Ok(Self { backend, standing: watch::Sender::default(), admitted: Arc::default() })
    }

    /// What an operator should mend before it stops the store. Known only while leading.
    pub fn warning(&self) -> Option<String> {
        self.backend.warning()
    }

    /// Kept up to date while [`Self::lead`] runs and while its term lasts.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    /// Waits for the lead, through any outage, and returns `None` once `cancel` is cancelled. An
    /// error is one that waiting cannot mend. Others are told that the leader is at `address`.
    ///
    /// Dropping this future may leave the store without a leader for `ttl`: cancel it instead.
    pub async fn lead(
        &self,
        address: &str,
        ttl: Duration,
        cancel: &CancellationToken,
    ) -> Result<Option<Term>, Error> {
        metrics::set_leading(false);
        let mut failures = 0;
        while !cancel.is_cancelled() {
            match self.campaign(address, ttl, cancel).await {
                Ok(Some(term)) => return Ok(Some(term)),
                Ok(None) => failures = 0,
                Err(error) if self.may_wait_out(&error) => {
                    error.count();
                    if self.stand(Standing::Stuck { reason: error.to_string() }) {
                        tracing::warn!("cannot lead, and will keep trying: {error}");
                    }
                    failures += 1;
                    let pause = RETRY.jittered(failures, crate::random() as u32);
                    cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn may_wait_out(&self, error: &Error) -> bool {
        error.may_pass()
            || (matches!(error, Error::Refused(_)) && self.admitted.load(Ordering::Relaxed))
    }

    /// Waits until nobody leads, and tries once.
    async fn campaign(
        &self,
        address: &str,
        ttl: Duration,
        cancel: &CancellationToken,
    ) -> Result<Option<Term>, Error> {
        match cancel.run_until_cancelled(self.vacancy(address)).await {
            Some(vacant) => vacant?,
            None => return Ok(None),
        }
        let mut seat = self.backend.seat(address, ttl);
        match cancel.run_until_cancelled(self.begin(&mut *seat)).await.unwrap_or(Ok(None)) {
            Ok(Some((lease, meta))) => {
                self.admitted.store(true, Ordering::Relaxed);
                let (backend, standing) = (self.backend.clone(), self.standing.clone());
                Ok(Some(Term::new(backend, seat, lease, meta, standing)))
            }
            lost => {
                seat.leave().await;
                lost.map(|_| None)
            }
        }
    }

    async fn vacancy(&self, own_address: &str) -> Result<(), Error> {
        // A standby that could never lead should say so now, and not when it is needed.
        self.meta().await?;
        while let Some(leader) = self.backend.leader().await? {
            self.admitted.store(true, Ordering::Relaxed);
            // Neither a restore nor a past term of our own is anyone to send a client to.
            if leader.address.is_empty() || leader.address == own_address {
                self.stand(Standing::Campaigning);
            } else if self.stand(Standing::Following { leader: leader.address.clone() }) {
                tracing::info!(leader = %leader.address, "standing by");
            }
            self.backend.outlast(&leader).await;
        }
        // One that is stuck keeps its reason: nobody leads a full store.
        if matches!(*self.standing.borrow(), Standing::Following { .. }) {
            self.stand(Standing::Campaigning);
        }
        // The leader that has gone may have raised the format.
        self.meta().await.map(drop)
    }

    async fn begin(&self, seat: &mut dyn Seat) -> Result<Option<(Lease, Meta)>, Error> {
        let Some(lease) = seat.take().await? else { return Ok(None) };
        let last = self.meta().await?.unwrap_or_else(Meta::fresh);
        let meta = Meta { format: FORMAT, epoch: Epoch(last.epoch.0.saturating_add(1)), ..last };
        seat.commit(Batch::from([meta.write()])).await?;
        Ok(Some((lease, meta)))
    }

    pub(crate) async fn meta(&self) -> Result<Option<Meta>, Error> {
        self.backend.meta().await?.as_deref().map(Meta::decode).transpose()
    }

    /// Whether that is news.
    fn stand(&self, standing: Standing) -> bool {
        self.standing.send_if_modified(|was| std::mem::replace(was, standing.clone()) != standing)
    }
}
