//! The store's own record, and how the caller's records are kept apart from it.

use serde::{Deserialize, Serialize};
use usher_model::ids::{ClusterId, Epoch};

use crate::backend::Batch;
use crate::{Error, Write};

/// The version of everything in a store, the fleet's records included. Raise it with any change
/// that an older usher would misread, and add samples of the new format to the tests.
pub const FORMAT: u32 = 2;

pub(crate) const KEY: &str = "meta";
const RECORDS: &str = "fleet/";
/// Begins the record's last field, the checksum of all before it. Format 1 has none.
const CHECKSUM: &str = r#","crc32":"#;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub format: u32,
    pub cluster: ClusterId,
    /// That of the latest term.
    pub epoch: Epoch,
}

impl Meta {
    /// For a store that nobody has led.
    pub(crate) fn fresh() -> Self {
        let id = format!("{:016x}", crate::random());
        let cluster = id.parse().expect("hex digits make a cluster id");
        Self { format: FORMAT, cluster, epoch: Epoch(0) }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        /// All that a later format promises to keep.
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        // First, or a flipped bit in the version would read as a newer format.
        if let Some((fields, _)) = String::from_utf8_lossy(bytes).rsplit_once(CHECKSUM)
            && with_checksum(fields) != bytes
        {
            return Err(Error::Damaged(format!("its `{KEY}` record fails its checksum")));
        }
        let damaged = |error| Error::Damaged(format!("its `{KEY}` record: {error}"));
        match serde_json::from_slice(bytes).map_err(damaged)? {
            Versioned { format } if format > FORMAT => Err(Error::NewerFormat(format)),
            _ => serde_json::from_slice(bytes).map_err(damaged),
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("numbers and text can be written as JSON");
        with_checksum(json.trim_end_matches('}'))
    }

    pub(crate) fn write(&self) -> Write {
        (KEY.to_owned(), Some(self.encode()))
    }
}

/// Closes a JSON object that lacks only its last brace.
fn with_checksum(fields: &str) -> Vec<u8> {
    format!("{fields}{CHECKSUM}{}}}", crate::checksum(KEY, fields.as_bytes())).into_bytes()
}

/// The caller's writes, under the keys that a back end sees. A key's last write counts.
pub(crate) fn batch(writes: impl IntoIterator<Item = Write>) -> Batch {
    writes.into_iter().map(|(key, value)| ([RECORDS, &key].concat(), value)).collect()
}

/// The caller's records, out of all that a back end holds.
pub(crate) fn records<V, C: IntoIterator<Item = (String, V)> + FromIterator<(String, V)>>(
    stored: C,
) -> C {
    let own = |(key, value): (String, _)| Some((key.strip_prefix(RECORDS)?.to_owned(), value));
    stored.into_iter().filter_map(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_changes_what_the_record_says() {
        let meta = Meta { format: FORMAT, cluster: "c0ffee".parse().unwrap(), epoch: Epoch(41) };
        for bit in 0..meta.encode().len() * 8 {
            let mut bytes = meta.encode();
            bytes[bit / 8] ^= 1 << (bit % 8);
            match Meta::decode(&bytes) {
                Ok(read) => assert_eq!(read, meta),
                Err(error) => assert!(matches!(error, Error::Damaged(_)), "{error}"),
            }
        }
    }
}
