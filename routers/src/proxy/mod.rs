//! What the built-in proxies share: the port, the threads, and giving way to the next process.

mod complaints;
mod handover;
mod server;
pub(crate) mod socket;
mod tasks;
mod tenure;
mod workers;

pub(crate) use self::complaints::Complaints;
#[cfg(test)]
pub(crate) use self::server::{Entrance, Proxy};
pub(crate) use self::server::{Exit, Host, Onward, Parcel, Protocol, covers};
pub(crate) use self::tasks::Tasks;
pub(crate) use self::tenure::Tenure;
