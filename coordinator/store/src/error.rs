//! What can go wrong with a store.

use std::path::PathBuf;

use crate::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing of the batch was stored. This is the one failure that a term survives.
    #[error("the store is full: {0}")]
    Full(String),
    /// A batch under way may or may not have been stored.
    #[error("this coordinator no longer leads")]
    Deposed,
    /// A batch under way may or may not have been stored.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// etcd answered, and would give the same answer again.
    #[error("etcd refused: {0}")]
    Refused(String),
    #[error("{0}")]
    Config(String),
    #[error(
        "another process has the store in {} open; stop it, or use another --data-dir",
        .0.display()
    )]
    InUse(PathBuf),
    #[error(
        "the stored data has format {0}, and this usher reads formats up to {FORMAT}; upgrade usher"
    )]
    NewerFormat(u32),
    #[error("the store is damaged ({0}); restore a backup into a new --etcd-prefix or --data-dir")]
    Damaged(String),
    #[error("the store is empty: no coordinator has ever led it")]
    Empty,
    #[error("the store already holds {0} records")]
    NotEmpty(usize),
    #[error("{0} leads this store; stop every coordinator first")]
    Led(String),
}

impl Error {
    /// Whether the same request may succeed later.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Deposed | Self::Unavailable(_))
    }

    pub(crate) fn count(&self) {
        usher_telemetry::metrics::store_failed(match self {
            Self::Full(_) => "full",
            Self::Deposed => "deposed",
            Self::Unavailable(_) => "unavailable",
            _ => "other",
        });
    }
}
