//! usher and Kubernetes: a [`router`] that publishes a service's endpoints in a cluster, and a
//! [`resource`] that installs manifests as a step of a plan. Each runs in a process of its own, so
//! a plan without them pays nothing.

mod certificate;
mod cluster;
pub mod resource;
pub mod router;
pub mod source;

pub use self::cluster::{ConfigError, RequestError};

/// The field manager of every write, and the value of every managed-by label.
const MANAGER: &str = "usher";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
