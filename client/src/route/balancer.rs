//! The interface between a router and its load balancer.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use async_trait::async_trait;
use usher_confirm::{Fault, InFlight, Profile, Reading, Targets};
use usher_model::route::Pending;

/// A load balancer, as a router drives it.
///
/// # What the router guarantees
///
/// - Calls come one at a time, and none comes before the first set of endpoints has arrived.
/// - A call that fails is reported in `usher status` and confirms nothing. After a growing pause the
///   router starts again with [`apply`](Self::apply), so no call needs to retry for long.
/// - The calls go on with the last set while there is no coordinator.
///
/// # What it assumes
///
/// - Making or dropping a `Balancer` changes no routes, so a router can restart unnoticed.
/// - Every call ends within a bound.
/// - Any call may be dropped half way when the router stops.
#[async_trait]
pub trait Balancer: Send {
    /// Read once, at the start.
    fn profile(&self) -> Profile;

    /// Whether [`apply`](Self::apply) gives each endpoint the share of requests that its `weight`
    /// asks for, also when nothing else has changed. Read once, at the start.
    fn follows_weights(&self) -> bool {
        false
    }

    /// What reads its counts, if it sees answers, so that releases are judged by them. Taken once, at
    /// the start.
    fn counter(&self) -> Option<Box<dyn Counter>> {
        None
    }

    /// Makes the balancer send new requests to all of `targets.serving` and to nothing else that
    /// the router manages, and returns once that is so. It does not wait for requests in flight.
    ///
    /// This is also the check for drift. So compare with the balancer's real state, not with what
    /// was last written, and write nothing where it already matches. Add before removing, and
    /// remove nothing after an add has failed.
    async fn apply(&mut self, targets: &Targets) -> Result<(), Fault>;

    /// Called in place of [`apply`](Self::apply) when the last of either succeeded, and `targets` has
    /// changed since at no address but these. A balancer that cannot drift may look only there.
    async fn amend(
        &mut self,
        targets: &Targets,
        _changed: &BTreeSet<SocketAddr>,
    ) -> Result<(), Fault> {
        self.apply(targets).await
    }

    /// The addresses at which the last [`apply`](Self::apply) returned without having had its effect,
    /// each with the reason: one that serves and gets no requests yet, or one that does not serve and
    /// may still get some. The leader waits for just those, so that one endpoint never holds up
    /// another, and the router applies again several times a second until there are none.
    fn pending(&self) -> Pending {
        Pending::new()
    }

    /// Says what is under way to these addresses, all draining in the last [`apply`](Self::apply).
    ///
    /// The answer covers requests that were sent before this process began, and an address that was
    /// out of the targets for a while. One that could still get a new request is not idle. The call
    /// is dropped if new endpoints arrive meanwhile, and never made if the profile is blind.
    async fn in_flight(&mut self, addresses: &BTreeSet<SocketAddr>) -> Result<InFlight, Fault>;

    /// What keeps it from seeing some requests in flight, in a line, or empty. It is read after each
    /// call. `usher status` shows it, and so does a drain that is `assumed` for it.
    fn doubt(&self) -> String {
        String::new()
    }

    /// Returns when the balancer may have drifted, or a busy address may have fallen idle. The
    /// router then applies and asks again. It is awaited between the other calls and dropped for
    /// them, so it must not lose news that comes meanwhile.
    async fn changed(&mut self) {
        std::future::pending().await
    }

    /// The last call of a router that retires: every endpoint has been drained, and the balancer
    /// is to hold none of them.
    async fn release(&mut self) -> Result<(), Fault> {
        self.apply(&Targets::default()).await
    }
}

/// A load balancer's counts of requests and errors.
///
/// It is read ten times a second while a release is judged, and not otherwise. A reading runs beside
/// the calls on the [`Balancer`], so a slow one holds up no drain.
#[async_trait]
pub trait Counter: Send {
    /// The counts since the last reading that worked. Of the first for each release, only `idle` is used.
    async fn read(&mut self) -> Result<Reading, Fault>;
}
