//! The built-in proxy for any protocol: each client's connection is joined to one instance.

mod ledger;
mod relay;
mod session;
#[cfg(test)]
mod tests;

pub(crate) use self::session::{most_connections, open};
