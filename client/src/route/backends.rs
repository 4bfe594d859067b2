//! A load balancer inside this process, as its requests use it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{Notify, watch};

use super::Balancer;
use super::keeper::Keeper;
use super::meter::{Attempt, Meter};
use super::rotation::Rotation;

/// The endpoints that serve, each with a `T` by which to reach it, such as a connection pool.
pub struct Backends<T> {
    serving: watch::Receiver<Option<Rotation<T>>>,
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
pub(super) struct Landing {
    landed: Arc<Notify>,
    cut: Cut,
    meter: Arc<Meter>,
}

/// Why the balancer last ended one of an endpoint's requests. It outlives the flights.
#[derive(Clone, Debug, Default)]
pub(super) struct Cut(Arc<Mutex<Option<&'static str>>>);

impl Cut {
    pub fn why(&self) -> MutexGuard<'_, Option<&'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Flight {
    pub(super) fn new(landed: Arc<Notify>) -> Self {
        Self(Arc::new(Landing { landed, cut: Cut::default(), meter: Arc::default() }))
    }

    /// Says that the balancer has ended a request before it had ended by itself. If the endpoint is
    /// draining, its drain is then `forced`, with this reason.
    pub fn cut(&self, why: &'static str) {
        *self.0.cut.why() = Some(why);
    }

    /// Says that a request goes to this endpoint now, for [`Backends::counting`].
    pub fn attempt(&self) -> Attempt {
        Attempt::begin(Arc::clone(&self.0.meter))
    }

    pub(super) fn meter(&self) -> &Arc<Meter> {
        &self.0.meter
    }

    /// What shows, once it is withdrawn, whether and how its requests have ended.
    pub(super) fn withdraw(&self) -> (Weak<Landing>, Cut) {
        // What was cut while it served is no part of its drain.
        *self.0.cut.why() = None;
        (Arc::downgrade(&self.0), self.0.cut.clone())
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
        (Self { serving }, Keeper::new(kind, open, published, false))
    }

    /// [`new`](Self::new) for a caller that makes an [`Attempt`] of each request. The router then
    /// reports counts, prefers the endpoints with fewer requests waiting, and withdraws one that
    /// answers nothing.
    pub fn counting<F>(kind: &'static str, open: F) -> (Self, impl Balancer + use<T, F>)
    where
        F: FnMut(SocketAddr, &Flight) -> T + Send,
    {
        let (published, serving) = watch::channel(None);
        (Self { serving }, Keeper::new(kind, open, published, true))
    }

    /// The endpoint for a request, by their weights and in turn. With `tried`, any other than those.
    pub fn pick(&self, tried: &[SocketAddr]) -> Option<Backend<T>> {
        let serving = self.serving.borrow();
        let serving = serving.as_ref()?;
        if tried.is_empty() { serving.first() } else { serving.other_than(tried) }.cloned()
    }

    pub fn all(&self) -> Vec<Backend<T>> {
        self.serving.borrow().iter().flat_map(Rotation::all).cloned().collect()
    }

    /// Waits until some endpoint serves. False if the router ends first.
    pub async fn stocked(&self) -> bool {
        let has_any =
            |set: &Option<Rotation<T>>| set.iter().flat_map(Rotation::all).next().is_some();
        self.serving.clone().wait_for(has_any).await.is_ok()
    }

    /// Waits for the first set of endpoints, which may be empty. False if the router ends first.
    pub async fn loaded(&self) -> bool {
        self.serving.clone().wait_for(Option::is_some).await.is_ok()
    }
}
