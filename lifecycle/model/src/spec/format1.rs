//! The migration from format 1: what a definition meant before it had these keys.
//!
//! usher writes each of them out, so one is missing only from a record or a message of format 1. Reading
//! that fills in the old meaning, and a new default applies only from the next `apply`.

use super::{Network, Statuses};

/// Any redirect passed.
pub fn status() -> Vec<Statuses> {
    vec![Statuses { first: 200, last: 399 }]
}

/// Any client's `X-Forwarded-*` was kept.
pub fn trusted_proxies() -> Vec<Network> {
    ["0.0.0.0/0", "::/0"].map(|all| all.parse().expect("a network")).into()
}

/// nginx's own defaults applied.
pub fn nginx_options() -> String {
    String::new()
}

/// Volume claims were deleted like any other object.
pub fn delete_claims() -> bool {
    true
}

/// The routers of an `exec` step all drove one balancer.
pub fn shared() -> bool {
    true
}
