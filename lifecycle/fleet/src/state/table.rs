//! A map of stored records that knows which of them really changed.

use std::fmt::Display;
use std::hash::Hash;
use std::ops::RangeBounds;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agenda::Subject;
use crate::track::Map;

/// Its hasher has no random seed, so a simulation replays exactly.
#[expect(clippy::disallowed_types)]
pub(crate) type Lookup<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

pub(super) type Write = (String, Option<Vec<u8>>);

/// `None` if the key is another owner's.
pub(super) type Followed = Option<serde_json::Result<()>>;

/// An owner of stored records.
pub(super) trait Stored {
    fn follow(&mut self, key: &str, value: Option<&[u8]>) -> Followed;

    /// Adds a write for each record that differs from what is stored, in no order.
    fn take_writes(&mut self, writes: &mut Vec<Write>);
}

pub(super) trait Record: Clone + Eq + Serialize + DeserializeOwned {
    type Key: Clone + Ord + Hash + Display + 'static;
    /// Its key in the store is `FOLDER/KEY`.
    const FOLDER: &'static str;
    const SUBJECTS: &'static [fn(Self::Key) -> Subject] = &[];

    fn key(&self) -> &Self::Key;

    /// The inverse of the key's `Display`.
    fn parse_key(text: &str) -> Option<Self::Key>;

    fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    /// Whether a change from `stored` is worth a write.
    fn supersedes(&self, stored: &Self) -> bool {
        self != stored
    }
}

/// Implements [`Record`] for a type whose key is one of its fields, with any more items.
macro_rules! record {
    ($record:ident in $folder:literal by $field:ident: $key:ty $(, $($more:item)*)?) => {
        impl $crate::state::table::Record for $record {
            type Key = $key;
            const FOLDER: &'static str = $folder;

            fn key(&self) -> &$key {
                &self.$field
            }

            fn parse_key(text: &str) -> Option<$key> {
                text.parse().ok()
            }

            $($($more)*)?
        }
    };
}
/// Implements [`Stored`] for an owner. A change in its `indexed` table goes to its `reindex`.
macro_rules! stored {
    ($owner:ident $(; indexed: $rows:ident)? $(; plain: $($table:ident),*)?) => {
        impl super::table::Stored for $owner {
            fn follow(&mut self, key: &str, value: Option<&[u8]>) -> super::table::Followed {
                $(if let Some(read) = self.$rows.follow(key, value) {
                    return Some(read.map(|change| self.reindex(change)));
                })?
                None$($(.or_else(|| self.$table.follow_plain(key, value)))*)?
            }

            fn take_writes(&mut self, writes: &mut Vec<super::table::Write>) {
                $(self.$rows.take_writes(writes);)?
                $($(self.$table.take_writes(writes);)*)?
            }
        }
    };
}
pub(super) use {record, stored};

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    // Room for most records, which would else be moved as they grow.
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("a record's map keys are all text or numbers");
    bytes
}

/// A row before and after a change.
pub(super) type Change<R> = (Option<Arc<R>>, Option<Arc<R>>);

#[derive(Clone)]
pub(super) struct Table<R: Record> {
    rows: Map<R::Key, Arc<R>>,
    /// What each row that was touched since the last flush held then.
    touched: Lookup<R::Key, Option<Arc<R>>>,
}

impl<R: Record> Default for Table<R> {
    fn default() -> Self {
        Self { rows: Map::of(R::SUBJECTS), touched: Lookup::default() }
    }
}

impl<R: Record> Table<R> {
    pub fn get(&self, key: &R::Key) -> Option<&R> {
        self.rows.get(key).map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn range<B: RangeBounds<R::Key>>(&self, keys: B) -> impl DoubleEndedIterator<Item = &R> {
        self.rows.range(keys).map(|(_, row)| &**row)
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.rows.subjects()
    }

    fn set(&mut self, key: &R::Key, row: Option<R>) -> Change<R> {
        let row = row.map(Arc::new);
        let old = self.rows.set(key, row.clone());
        self.touched.entry(key.clone()).or_insert_with(|| old.clone());
        (old, row)
    }

    pub fn put(&mut self, row: R) -> Change<R> {
        self.set(&row.key().clone(), Some(row))
    }

    /// Does nothing if there is no such row.
    pub fn edit(&mut self, key: &R::Key, change: impl FnOnce(&mut R)) -> Change<R> {
        let mut row = self.get(key).cloned();
        row.as_mut().map(change);
        self.set(key, row)
    }

    pub fn delete(&mut self, key: &R::Key) -> Change<R> {
        self.set(key, None)
    }

    pub fn follow(
        &mut self,
        key: &str,
        value: Option<&[u8]>,
    ) -> Option<serde_json::Result<Change<R>>> {
        let name = key.strip_prefix(R::FOLDER)?.strip_prefix('/')?;
        let (key, row) = match value.map(R::decode) {
            Some(Ok(row)) => (row.key().clone(), Some(Arc::new(row))),
            Some(Err(error)) => return Some(Err(error)),
            None => (R::parse_key(name)?, None),
        };
        Some(Ok((self.rows.set(&key, row.clone()), row)))
    }

    /// [`Self::follow`], for a table with no index.
    pub fn follow_plain(&mut self, key: &str, value: Option<&[u8]>) -> Followed {
        Some(self.follow(key, value)?.map(drop))
    }

    pub fn take_writes(&mut self, writes: &mut Vec<Write>) {
        for (key, before) in std::mem::take(&mut self.touched) {
            let row = self.get(&key);
            let differs = match (row, before) {
                (Some(row), Some(before)) => row.supersedes(&before),
                (row, before) => row.is_some() != before.is_some(),
            };
            writes.extend(differs.then(|| (format!("{}/{key}", R::FOLDER), row.map(encode))));
        }
    }
}
