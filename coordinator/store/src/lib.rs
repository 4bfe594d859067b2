//! The coordinator's durable state and its election, on etcd or in an embedded file.
//!
//! Keys and values mean nothing here. A [`Term`] is the only way to write, and:
//! - a batch is stored whole or not at all, whatever its size and whenever the process dies;
//! - once a later term has begun, nothing from an earlier one is stored;
//! - each term has a higher epoch than all before it;
//! - what has changed since it was stored is [`Error::Damaged`], and is never returned.

mod backend;
mod backup;
mod blobs;
mod embedded;
mod error;
mod etcd;
mod follower;
mod frame;
mod lease;
mod meta;
mod store;
mod term;

use std::collections::BTreeMap;

pub use crate::backup::{Backup, BadBackup, Existing};
pub use crate::blobs::Blobs;
pub use crate::embedded::FILE_NAME;
pub use crate::error::Error;
pub use crate::etcd::{EtcdConfig, Login, Password};
pub use crate::follower::Follower;
pub use crate::lease::Lease;
pub use crate::meta::FORMAT;
pub use crate::store::{Location, Standing, Store};
pub use crate::term::Term;

pub type Records = BTreeMap<String, Vec<u8>>;

/// A key, and its new value or `None` to delete it.
pub type Write = (String, Option<Vec<u8>>);

/// Seeded by the operating system, so machines cloned from one image do not draw the same.
fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}

/// Covers the key too, so that a value cannot turn up under another.
fn checksum(key: &str, value: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key.as_bytes());
    crc.update(&[0]);
    crc.update(value);
    crc.finalize()
}
