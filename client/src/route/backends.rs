//! A load balancer inside this process.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use tokio::sync::{Notify, watch};
use usher_model::ids::{Incarnation, UnitId};

use super::{Balancer, Fault, InFlight, Profile, Targets, Traffic};

/// The endpoints that serve, each with a `T` by which to reach it, such as a connection pool.
pub struct Backends<T> {
    serving: watch::Receiver<Option<Vec<Backend<T>>>>,
    turn: AtomicUsize,
}

/// One endpoint. Its drain is not confirmed while a clone of its `flight` is alive.
#[derive(Clone, Debug)]
pub struct Backend<T> {
    pub address: SocketAddr,
    pub upstream: T,
    pub flight: Flight,
}

/// Held by whatever is under way to an endpoint, until it has ended.
#[derive(Clone, Debug)]
pub struct Flight(Arc<Landing>);

/// Tells the router when the last [`Flight`] to an endpoint is dropped.
#[derive(Debug)]
struct Landing {
    landed: Arc<Notify>,
    cut: Cut,
}

/// Why the balancer last ended one of an endpoint's requests. It outlives the flights.
#[derive(Clone, Debug, Default)]
struct Cut(Arc<Mutex<Option<&'static str>>>);

impl Cut {
    fn why(&self) -> MutexGuard<'_, Option<&'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Flight {
    /// Says that the balancer has ended a request before it had ended by itself. If the endpoint is
    /// draining, its drain is then `forced`, with this reason.
    pub fn cut(&self, why: &'static str) {
        *self.0.cut.why() = Some(why);
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        self.landed.notify_one();
    }
}

impl<T: Clone + Send + Sync + 'static> Backends<T> {
    /// Returns the backends, and the balancer through which a router keeps them current.
    ///
    /// `open` makes the `T` of an endpoint that joins. It is dropped when the endpoint leaves.
    pub fn new<F>(kind: &'static str, open: F) -> (Self, impl Balancer + use<T, F>)
    where
        F: FnMut(SocketAddr, &Flight) -> T + Send,
    {
        let (published, serving) = watch::channel(None);
        let (held, withdrawn, landed) = Default::default();
        let keeper = Keeper { kind, open, published, held, withdrawn, landed };
        (Self { serving, turn: AtomicUsize::new(0) }, keeper)
    }

    /// The next in turn that is not among `tried`.
    pub fn pick(&self, tried: &[SocketAddr]) -> Option<Backend<T>> {
        let serving = self.serving.borrow();
        let serving = serving.as_deref()?;
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(serving.len())?;
        let (before, after) = serving.split_at(turn);
        after.iter().chain(before).find(|backend| !tried.contains(&backend.address)).cloned()
    }

    pub fn all(&self) -> Vec<Backend<T>> {
        self.serving.borrow().clone().unwrap_or_default()
    }

    /// Waits for the first set of endpoints, which may be empty. False if the router ends first.
    pub async fn loaded(&self) -> bool {
        self.serving.clone().wait_for(Option::is_some).await.is_ok()
    }
}

struct Keeper<T, F> {
    kind: &'static str,
    open: F,
    /// In order of address.
    published: watch::Sender<Option<Vec<Backend<T>>>>,
    /// The process of each backend. A new one at an old address gets a new backend.
    held: BTreeMap<SocketAddr, (UnitId, Incarnation)>,
    /// An address is here more than once if its drain was cancelled and begun again.
    withdrawn: Vec<(SocketAddr, Weak<Landing>, Cut)>,
    landed: Arc<Notify>,
}

#[async_trait]
impl<T, F> Balancer for Keeper<T, F>
where
    T: Clone + Send + Sync,
    F: FnMut(SocketAddr, &Flight) -> T + Send,
{
    fn profile(&self) -> Profile {
        Profile { kind: self.kind, blind: false, drift_check: None, poll: None }
    }

    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault> {
        let everywhere = self.held.keys().chain(targets.serving.keys()).copied().collect();
        self.amend(targets, &everywhere).await
    }

    async fn amend(
        &mut self,
        targets: &Targets,
        changed: &BTreeSet<SocketAddr>,
    ) -> Result<(), Fault> {
        let mut edits = Vec::new();
        for &address in changed {
            let process = targets.serving.get(&address).map(|it| (it.unit.clone(), it.incarnation));
            if self.held.remove(&address) != process {
                let backend = process.is_some().then(|| {
                    let landed = Arc::clone(&self.landed);
                    let flight = Flight(Arc::new(Landing { landed, cut: Cut::default() }));
                    Backend { address, upstream: (self.open)(address, &flight), flight }
                });
                edits.push((address, backend));
            }
            self.held.extend(process.map(|process| (address, process)));
        }
        let mut gone = Vec::new();
        self.published.send_modify(|serving| {
            let serving = serving.get_or_insert_default();
            for (address, backend) in edits {
                let found = serving.binary_search_by_key(&address, |backend| backend.address);
                let place = found.map_or_else(|at| at..at, |at| at..at + 1);
                gone.extend(serving.splice(place, backend));
            }
        });
        self.withdrawn.retain(|(address, landing, cut)| {
            landing.strong_count() > 0
                || (targets.draining.contains_key(address) && cut.why().is_some())
        });
        for Backend { address, flight: Flight(landing), .. } in gone {
            // What was cut while it served is no part of its drain.
            *landing.cut.why() = None;
            self.withdrawn.push((address, Arc::downgrade(&landing), landing.cut.clone()));
        }
        Ok(())
    }

    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault> {
        let mut answers: InFlight = addresses.iter().map(|&at| (at, Traffic::Idle)).collect();
        for (address, landing, cut) in &self.withdrawn {
            let Some(traffic) = answers.get_mut(address) else { continue };
            if landing.strong_count() > 0 {
                *traffic = Traffic::Busy;
            } else if let (Traffic::Idle, Some(why)) = (*traffic, *cut.why()) {
                *traffic = Traffic::Cut(why);
            }
        }
        Ok(answers)
    }

    async fn changed(&mut self) {
        self.landed.notified().await;
    }
}
