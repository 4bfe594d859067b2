//! A map of records that knows which of them really changed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::Hash;
use std::ops::{Index, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;
use slab::Slab;

/// For maps as large as the fleet. Its hasher has no random seed, so a simulation replays exactly.
#[expect(clippy::disallowed_types)]
pub(crate) type Lookup<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

pub(crate) type Write = (String, Option<Vec<u8>>);

pub(crate) trait Record: Clone + PartialEq + Serialize + DeserializeOwned {
    type Key: Clone + Ord + Hash + Display;
    /// Its key in the store is `FOLDER/KEY`.
    const FOLDER: &'static str;

    fn key(&self) -> &Self::Key;
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    // Room for most records, which would else be moved as they grow.
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("a record's map keys are all text or numbers");
    bytes
}

/// Walked in the order of its keys, and searched by their hashes.
pub(crate) struct Table<R: Record> {
    rows: Slab<R>,
    ordered: BTreeMap<R::Key, usize>,
    hashed: Lookup<R::Key, usize>,
    /// What the store holds for each row touched since the last flush.
    stored: Lookup<R::Key, Option<R>>,
}

impl<R: Record> Index<&R::Key> for Table<R> {
    type Output = R;

    #[track_caller]
    fn index(&self, key: &R::Key) -> &R {
        self.get(key).expect("the record exists")
    }
}

impl<R: Record> Table<R> {
    /// A table of what is stored already.
    pub(crate) fn of(rows: Slab<R>) -> Self {
        let slots = || rows.iter().map(|(slot, row)| (row.key().clone(), slot));
        let (ordered, hashed) = (slots().collect(), slots().collect());
        Self { rows, ordered, hashed, stored: Lookup::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn contains_key(&self, key: &R::Key) -> bool {
        self.hashed.contains_key(key)
    }

    pub(crate) fn get(&self, key: &R::Key) -> Option<&R> {
        self.hashed.get(key).map(|slot| &self.rows[*slot])
    }

    pub(crate) fn first_key(&self) -> Option<&R::Key> {
        self.ordered.keys().next()
    }

    pub(crate) fn keys(&self) -> impl DoubleEndedIterator<Item = &R::Key> {
        self.ordered.keys()
    }

    pub(crate) fn values(&self) -> impl DoubleEndedIterator<Item = &R> {
        self.ordered.values().map(|slot| &self.rows[*slot])
    }

    pub(crate) fn range<B: RangeBounds<R::Key>>(
        &self,
        keys: B,
    ) -> impl DoubleEndedIterator<Item = &R> {
        self.ordered.range(keys).map(|(_, slot)| &self.rows[*slot])
    }

    fn touch(&mut self, key: &R::Key) {
        if !self.stored.contains_key(key) {
            self.stored.insert(key.clone(), self.get(key).cloned());
        }
    }

    /// Does nothing if there is no such row.
    pub(crate) fn edit(&mut self, key: &R::Key, change: impl FnOnce(&mut R)) {
        self.touch(key);
        if let Some(slot) = self.hashed.get(key) {
            change(&mut self.rows[*slot]);
        }
    }

    pub(crate) fn put(&mut self, row: R) {
        let key = row.key().clone();
        self.touch(&key);
        if let Some(slot) = self.hashed.get(&key) {
            self.rows[*slot] = row;
        } else {
            let slot = self.rows.insert(row);
            self.ordered.insert(key.clone(), slot);
            self.hashed.insert(key, slot);
        }
    }

    pub(crate) fn delete(&mut self, key: &R::Key) {
        if let Some((key, slot)) = self.hashed.remove_entry(key) {
            self.ordered.remove(&key);
            let row = self.rows.remove(slot);
            self.stored.entry(key).or_insert(Some(row));
        }
    }

    /// The writes are in no order.
    pub(crate) fn flush(&mut self, writes: &mut Vec<Write>) {
        for (key, stored) in std::mem::take(&mut self.stored) {
            let row = self.get(&key);
            if row != stored.as_ref() {
                writes.push((format!("{}/{key}", R::FOLDER), row.map(encode)));
            }
        }
    }
}
