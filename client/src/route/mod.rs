//! Routers: apply a service's endpoints to a load balancer, and confirm each drain.
//!
//! Implement [`Balancer`] and give it to [`Router::run`]. For a balancer inside the process, take
//! [`Backends`].

mod backends;
mod balancer;
mod continuity;
mod keeper;
mod memory;
mod meter;
mod rotation;
mod router;
#[cfg(test)]
pub(crate) mod tests;
mod wire;

pub use usher_confirm::{Fault, InFlight, Profile, Reading, Tally, Targets, Traffic};
pub use usher_model::route::Pending;

pub use self::backends::{Backend, Backends, Flight};
pub use self::balancer::{Balancer, Counter};
#[doc(hidden)]
pub use self::continuity::Continuity;
pub use self::meter::Attempt;
pub use self::router::Router;
