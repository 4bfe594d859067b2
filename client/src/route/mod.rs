//! Routers: apply a service's endpoints to a load balancer, and confirm each drain.
//!
//! Implement [`Balancer`] and give it to [`Router::run`]. For a balancer inside the process, take
//! [`Backends`].

mod backends;
mod balancer;
mod continuity;
mod memory;
mod router;
mod wire;

pub use usher_confirm::{Fault, InFlight, Profile, Targets, Traffic};
pub use usher_model::route::Pending;

pub use self::backends::{Backend, Backends, Flight};
pub use self::balancer::Balancer;
#[doc(hidden)]
pub use self::continuity::Continuity;
pub use self::router::Router;
