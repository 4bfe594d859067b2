//! How records become etcd's keys.
//!
//! etcd's cost is by the key, and a transaction holds few of them. So a batch is one entry in a
//! log, and from time to time the log is folded into a base. Below `PREFIX/data/`:
//!
//! | Key | Holds |
//! |---|---|
//! | `meta` | The store's own record, where an usher of any version can read it |
//! | `log/N/BYTES/PART-PARTS.CRC` | A part of batch N, which is committed once its last part is there |
//! | `base/N/BYTES/PART-PARTS.CRC` | A part of all the records as they were after batch N |
//!
//! The parts of an entry make up `BYTES` of [`frame`]s; if they are shorter, as one LZ4 block.
//! `CRC` is the checksum of the part and the rest of its key. Format 1 has none.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use crate::backend::Mark;
use crate::{Error, Records, Write, checksum, frame, meta};

pub(super) const PART_BYTES: usize = 128 << 10;
/// etcd allows 1.5 MiB in a request by default.
pub(super) const PARTS_IN_A_TRANSACTION: usize = 6;
/// Shorter entries stay readable with `etcdctl`.
const COMPRESS_FROM: usize = 16 << 10;
/// No LZ4 block grows by more.
const LARGEST_RATIO: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Base,
    Log,
}

impl Kind {
    fn folder(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Log => "log",
        }
    }

    /// The keys of all entries with these numbers.
    pub(super) fn keys(self, numbers: Range<u64>) -> Range<String> {
        self.start_of(numbers.start)..self.start_of(numbers.end)
    }

    fn start_of(self, number: u64) -> String {
        format!("{}/{number:020}/", self.folder())
    }
}

/// All that its keys say of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub kind: Kind,
    pub number: u64,
    pub bytes: usize,
    parts: usize,
}

impl Entry {
    /// With its parts, in the order in which they must be stored.
    pub(super) fn pack(kind: Kind, number: u64, frames: Vec<u8>) -> (Self, Vec<Write>) {
        let bytes = frames.len();
        let block = (bytes >= COMPRESS_FROM).then(|| lz4_flex::compress(&frames));
        let packed = block.filter(|block| block.len() < bytes).unwrap_or(frames);
        let entry = Self { kind, number, bytes, parts: packed.len().div_ceil(PART_BYTES).max(1) };
        let mut chunks = packed.chunks(PART_BYTES);
        let part = |part| {
            let value = chunks.next().unwrap_or_default();
            (with_checksum(&entry.key(part), value), Some(value.to_vec()))
        };
        (entry, (1..=entry.parts).map(part).collect())
    }

    fn read(self, stored: &Parts<'_>, read: impl FnMut(frame::Frame<'_>)) -> Result<(), Error> {
        let garbled = || Error::Damaged(format!("data/{} is garbled", self.key(1)));
        let frames = self.unpack(stored).ok_or_else(garbled)?;
        frame::parse(&frames).ok_or_else(garbled)?.into_iter().for_each(read);
        Ok(())
    }

    fn unpack<'a>(self, stored: &Parts<'a>) -> Option<Cow<'a, [u8]>> {
        let part = |part| stored.get(self.key(part).as_str()).copied();
        let packed = match self.parts {
            1 => Cow::Borrowed(part(1)?),
            parts => Cow::Owned((1..=parts).map(part).collect::<Option<Vec<_>>>()?.concat()),
        };
        if packed.len() == self.bytes {
            return Some(packed);
        } else if self.bytes > packed.len() * LARGEST_RATIO {
            return None;
        }
        let frames = lz4_flex::decompress(&packed, self.bytes).ok()?;
        (frames.len() == self.bytes).then_some(frames.into())
    }

    fn key(self, part: usize) -> String {
        format!("{}{}/{part}-{}", self.kind.start_of(self.number), self.bytes, self.parts)
    }

    /// With the number of the part.
    fn of_key(key: &str) -> Option<(Self, usize)> {
        let key = without_checksum(key);
        let words: Vec<_> = key.split(['/', '-']).collect();
        let [folder, number, bytes, part, parts] = words[..] else { return None };
        let kind = [Kind::Base, Kind::Log].into_iter().find(|kind| kind.folder() == folder)?;
        let (bytes, part, parts) = (bytes.parse().ok()?, part.parse().ok()?, parts.parse().ok()?);
        let entry = Self { kind, number: number.parse().ok()?, bytes, parts };
        ((1..=parts).contains(&part) && entry.key(part) == key).then_some((entry, part))
    }
}

/// By their keys without the checksums.
type Parts<'a> = BTreeMap<&'a str, &'a [u8]>;

fn with_checksum(key: &str, value: &[u8]) -> String {
    format!("{key}.{:08x}", checksum(key, value))
}

fn without_checksum(key: &str) -> &str {
    key.split_once('.').map_or(key, |(key, _)| key)
}

pub(super) fn lacks_checksum(key: &str) -> bool {
    key != meta::KEY && without_checksum(key) == key
}

/// Checks even the parts that seem not to count, as damage to a key can make one seem so.
fn verify(stored: &Records) -> Result<Parts<'_>, Error> {
    let mut parts = Parts::new();
    for (key, value) in stored {
        let name = without_checksum(key);
        if name != key && with_checksum(name, value) != *key {
            return Err(Error::Damaged(format!("data/{key} in etcd fails its checksum")));
        }
        parts.insert(name, value);
    }
    Ok(parts)
}

/// The entries that count, oldest first: the newest whole base, and each batch committed since.
///
/// A fold keeps the last batch that it took in, so a base that has gone missing shows as a gap.
pub(super) fn chain<'a>(keys: impl Iterator<Item = &'a String>) -> Result<Vec<Entry>, Error> {
    chain_from(keys, 1)
}

/// With no base among the keys, the log must begin at `first`.
fn chain_from<'a>(keys: impl Iterator<Item = &'a String>, first: u64) -> Result<Vec<Entry>, Error> {
    let mut found: BTreeMap<Entry, Vec<usize>> = BTreeMap::new();
    for key in keys.filter(|key| *key != meta::KEY) {
        let strange = || Error::Damaged(format!("usher did not write the key data/{key}"));
        let (entry, part) = Entry::of_key(key).ok_or_else(strange)?;
        found.entry(entry).or_default().push(part);
    }
    let base =
        found.iter().rfind(|(entry, parts)| entry.kind == Kind::Base && parts.len() == entry.parts);
    let mut chain: Vec<Entry> = base.map(|(entry, _)| *entry).into_iter().collect();
    let first = next_number(&chain).max(first);
    for (entry, parts) in found.iter().filter(|(it, _)| it.kind == Kind::Log && it.number >= first)
    {
        let (next, committed) = (next_number(&chain).max(first), parts.contains(&entry.parts));
        if entry.number != next || (committed && parts.len() < entry.parts) {
            return Err(Error::Damaged(format!("batch {next} of its log is missing")));
        }
        chain.extend(committed.then_some(*entry));
    }
    Ok(chain)
}

pub(super) fn next_number(chain: &[Entry]) -> u64 {
    chain.last().map_or(1, |entry| entry.number + 1)
}

/// Gives `read` each record but the store's own, in no order. Returns the number of the last batch.
pub(super) fn replay(stored: &Records, mut read: impl FnMut(&str, &[u8])) -> Result<u64, Error> {
    let (parts, chain) = (verify(stored)?, chain(stored.keys())?);
    let mut written_later = HashSet::new();
    // One entry at a time: unpacked, a long log is several times as large as its records.
    for entry in chain.iter().rev() {
        entry.read(&parts, |(key, value)| {
            if written_later.contains(key) {
                return;
            } else if entry.kind == Kind::Log {
                written_later.insert(key.to_owned());
            }
            if let Some(value) = value {
                read(key, value);
            }
        })?;
    }
    Ok(next_number(&chain) - 1)
}

/// The writes in a log that begins at `first`, in order, and the number of its last batch.
pub(super) fn writes_from(log: &Records, first: u64) -> Result<(Vec<Write>, u64), Error> {
    let (parts, chain) = (verify(log)?, chain_from(log.keys(), first)?);
    let mut writes = Vec::new();
    for entry in &chain {
        entry.read(&parts, |(key, value)| writes.push((key.into(), value.map(Vec::from))))?;
    }
    Ok((writes, next_number(&chain).max(first) - 1))
}

/// `None` if that batch is not among these keys.
pub(super) fn mark(stored: &Records, number: u64) -> Option<Mark> {
    let parts = stored.range(Kind::Log.keys(number..number + 1));
    let keys: Vec<_> = parts.map(|(key, _)| key.clone()).collect();
    (!keys.is_empty()).then_some(Mark { number, keys })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(entries: &[(Kind, u64, &[u8])]) -> Records {
        let parts = |&(kind, number, value)| {
            let mut frames = Vec::new();
            frame::push(&mut frames, "key", Some(value));
            Entry::pack(kind, number, frames).1
        };
        entries.iter().flat_map(parts).map(|(key, part)| (key, part.unwrap())).collect()
    }

    fn value(stored: &Records) -> Result<Vec<u8>, Error> {
        let mut values = Vec::new();
        replay(stored, |_, value| values.push(value.to_vec()))?;
        assert_eq!(values.len(), 1);
        Ok(values.remove(0))
    }

    fn three_parts() -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..2 * PART_BYTES).map(|_| random.u8(..)).collect()
    }

    fn without(mut stored: Records, ending: &str) -> Records {
        let before = stored.len();
        stored.retain(|key, _| !without_checksum(key).ends_with(ending));
        assert_eq!(stored.len(), before - 1);
        stored
    }

    #[test]
    fn an_entry_without_its_last_part_does_not_count() {
        let large = three_parts();
        for kind in [Kind::Log, Kind::Base] {
            let number = if kind == Kind::Log { 2 } else { 1 };
            let whole = stored(&[(Kind::Log, 1, b"old"), (kind, number, &large)]);
            assert!(value(&whole).unwrap() == large);
            assert_eq!(value(&without(whole, "/3-3")).unwrap(), b"old");
        }
    }

    #[test]
    fn what_is_older_than_the_newest_base_does_not_count() {
        let entries: [(_, _, &[u8]); 4] = [
            (Kind::Base, 2, b"2"),
            (Kind::Log, 4, b"4"),
            (Kind::Base, 9, b"9"),
            (Kind::Log, 9, b""),
        ];
        assert_eq!(value(&stored(&entries)).unwrap(), b"9");
    }

    #[test]
    fn a_flipped_bit_in_any_key_or_value_is_damage() {
        let whole = stored(&[(Kind::Base, 1, b"1"), (Kind::Log, 2, &[7; COMPRESS_FROM])]);
        for (key, part) in &whole {
            for bit in 0..(key.len() + part.len()) * 8 {
                let mut bytes = [key.as_bytes(), part].concat();
                bytes[bit / 8] ^= 1 << (bit % 8);
                let (flipped, part) = bytes.split_at(key.len());
                let mut damaged = whole.clone();
                damaged.remove(key);
                damaged.insert(String::from_utf8_lossy(flipped).into_owned(), part.to_vec());
                assert!(matches!(value(&damaged), Err(Error::Damaged(_))), "bit {bit} of {key}");
            }
        }
    }

    #[test]
    fn a_gap_a_strange_key_or_garbled_bytes_are_damage() {
        let (large, zeros) = (three_parts(), [0; COMPRESS_FROM]);
        let garble = |mut stored: Records| {
            stored.values_mut().for_each(|part| _ = part.pop());
            stored
        };
        for damaged in [
            stored(&[(Kind::Log, 1, b""), (Kind::Log, 3, b"")]),
            without(stored(&[(Kind::Log, 1, &large)]), "/2-3"),
            without(stored(&[(Kind::Log, 1, &large), (Kind::Log, 2, b"")]), "/3-3"),
            without(stored(&[(Kind::Base, 5, &large), (Kind::Log, 5, b"")]), "/3-3"),
            [("log/1/0/1-1".to_owned(), Vec::new())].into(),
            garble(stored(&[(Kind::Log, 1, b"plain")])),
            garble(stored(&[(Kind::Log, 1, &zeros)])),
        ] {
            assert!(matches!(value(&damaged), Err(Error::Damaged(_))), "{:?}", damaged.keys());
        }
    }
}
