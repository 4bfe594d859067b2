//! What is in the redb file, and how damage to it is found.
//!
//! redb's checksums of its pages are verified when the file is opened. Those of the records are
//! verified at each load, as redb would seal a page anew that went bad while the file was open.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use redb::backends::InMemoryBackend;
use redb::{
    Builder, Database, Error, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, StorageBackend, TableDefinition, TableError, Value,
};

use crate::backend::Batch;
use crate::{Records, checksum};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("usher");
/// By the record's key. Format 1 lacks this table, and gets it with its next commit.
const CHECKSUMS: TableDefinition<&str, u32> = TableDefinition::new("checksums");
/// The pieces of blobs, which their digests guard.
const BLOBS: TableDefinition<&str, &[u8]> = TableDefinition::new("blobs");

/// Records are read once a term, so a cache would only hold memory.
const CACHE_BYTES: usize = 4 << 20;

fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

pub(super) fn open(path: &Path) -> Result<Database, Error> {
    if !path.try_exists()? {
        create(path)?;
    }
    Ok(builder().open(path)?)
}

/// Under another name at first, so that a file of no bytes is never one that is yet to be made.
fn create(path: &Path) -> Result<(), Error> {
    let draft = path.with_extension("new");
    super::private_file(&draft)?.set_len(0)?;
    drop(builder().create(&draft)?);
    fs::rename(draft, path)?;
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}

/// Reads every record of a copy in memory, since redb writes even to a file that it then refuses.
pub(super) fn examine(path: &Path) -> Result<(), Error> {
    if !path.try_exists()? {
        return Ok(());
    }
    let (mut file, copy) = (File::open(path)?, InMemoryBackend::new());
    if file.metadata()?.len() == 0 {
        return Err(Error::Corrupted(
            "it is empty; if it never held anything, delete it".to_owned(),
        ));
    }
    let failed = |error| std::io::Error::other(format!("cannot copy it to memory: {error:?}"));
    copy.set_len(file.metadata()?.len()).map_err(failed)?;
    let (mut chunk, mut offset) = (vec![0; 64 << 10], 0);
    while let length @ 1.. = file.read(&mut chunk)? {
        copy.write(offset, &chunk[..length]).map_err(failed)?;
        offset += length as u64;
    }
    let opened = builder().create_with_backend(copy).map_err(Error::from);
    match opened.and_then(|database| read(&database, |_, _| {})) {
        // Memory does not fail, so the file points past its own end.
        Err(Error::Io(error)) => Err(Error::Corrupted(error.to_string())),
        outcome => outcome,
    }
}

pub(super) fn get(database: &Database, key: &str) -> Result<Option<Vec<u8>>, Error> {
    let Some(records) = table(&database.begin_read()?, RECORDS)? else { return Ok(None) };
    Ok(records.get(key)?.map(|value| value.value().to_vec()))
}

pub(super) fn load(database: &Database) -> Result<Records, Error> {
    let mut records = Records::new();
    read(database, |key, value| _ = records.insert(key.to_owned(), value.to_vec()))?;
    Ok(records)
}

fn read(database: &Database, mut take: impl FnMut(&str, &[u8])) -> Result<(), Error> {
    let transaction = database.begin_read()?;
    let checksums = table(&transaction, CHECKSUMS)?;
    let mut count = 0;
    if let Some(records) = table(&transaction, RECORDS)? {
        for entry in records.iter()? {
            let (key, value) = entry?;
            let (key, value) = (key.value(), value.value());
            if let Some(checksums) = &checksums
                && checksums.get(key)?.map(|sum| sum.value()) != Some(checksum(key, value))
            {
                return Err(Error::Corrupted(format!("the record {key:?} fails its checksum")));
            }
            take(key, value);
            count += 1;
        }
    }
    match checksums {
        Some(checksums) if checksums.len()? != count => {
            Err(Error::Corrupted("a record is missing".to_owned()))
        }
        _ => Ok(()),
    }
}

pub(super) fn commit(database: &Database, batch: &Batch) -> Result<(), Error> {
    let lacks_checksums = table(&database.begin_read()?, CHECKSUMS)?.is_none();
    let transaction = database.begin_write()?;
    let mut records = transaction.open_table(RECORDS)?;
    let mut checksums = transaction.open_table(CHECKSUMS)?;
    if lacks_checksums {
        for entry in records.iter()? {
            let (key, value) = entry?;
            checksums.insert(key.value(), checksum(key.value(), value.value()))?;
        }
    }
    for (key, value) in batch {
        if let Some(value) = value {
            records.insert(key.as_str(), value.as_slice())?;
            checksums.insert(key.as_str(), checksum(key, value))?;
        } else {
            records.remove(key.as_str())?;
            checksums.remove(key.as_str())?;
        }
    }
    drop((records, checksums));
    Ok(transaction.commit()?)
}

pub(super) fn blob_keys(database: &Database) -> Result<Vec<String>, Error> {
    let Some(blobs) = table(&database.begin_read()?, BLOBS)? else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    for entry in blobs.iter()? {
        keys.push(entry?.0.value().to_owned());
    }
    Ok(keys)
}

pub(super) fn blob_piece(database: &Database, key: &str) -> Result<Option<Vec<u8>>, Error> {
    let Some(blobs) = table(&database.begin_read()?, BLOBS)? else { return Ok(None) };
    Ok(blobs.get(key)?.map(|piece| piece.value().to_vec()))
}

pub(super) fn put_piece(database: &Database, key: &str, piece: &[u8]) -> Result<(), Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(BLOBS)?.insert(key, piece)?;
    Ok(transaction.commit()?)
}

pub(super) fn delete_pieces(database: &Database, keys: &Range<String>) -> Result<(), Error> {
    let doomed = blob_keys(database)?.into_iter().filter(|key| keys.contains(key));
    let transaction = database.begin_write()?;
    let mut blobs = transaction.open_table(BLOBS)?;
    for key in doomed {
        blobs.remove(key.as_str())?;
    }
    drop(blobs);
    Ok(transaction.commit()?)
}

/// After a crash, redb takes damage to the last commit for a torn write, and silently goes back to
/// the one before. An empty commit makes that one hold the same records.
pub(super) fn confirm(database: &Database) -> Result<(), Error> {
    Ok(database.begin_write()?.commit()?)
}

/// `None` if it was never written.
fn table<V: Value>(
    transaction: &ReadTransaction,
    definition: TableDefinition<&'static str, V>,
) -> Result<Option<ReadOnlyTable<&'static str, V>>, Error> {
    match transaction.open_table(definition) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_format_1_get_checksums_with_the_next_commit() {
        for tampered in [Some(&b"replicas: 1"[..]), None] {
            let database = builder().create_with_backend(InMemoryBackend::new()).unwrap();
            let write_unchecked = |value: Option<&[u8]>| {
                let transaction = database.begin_write().unwrap();
                let mut records = transaction.open_table(RECORDS).unwrap();
                match value {
                    Some(value) => drop(records.insert("plan", value).unwrap()),
                    None => drop(records.remove("plan").unwrap()),
                }
                drop(records);
                transaction.commit().unwrap();
            };
            write_unchecked(Some(b"replicas: 3"));
            let before = load(&database).unwrap();
            commit(&database, &Batch::new()).unwrap();
            assert_eq!(load(&database).unwrap(), before);
            write_unchecked(tampered);
            assert!(matches!(load(&database), Err(Error::Corrupted(_))));
        }
    }
}
