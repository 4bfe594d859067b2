//! The embedded back end: one redb file, which one process at a time has open.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::watch;

use crate::backend::{Backend, Batch, Leader, Seat};
use crate::{Error, Lease, Records};

/// The embedded store's file, within its folder.
pub const FILE_NAME: &str = "store.redb";
const LOCK_NAME: &str = "store.lock";
const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("usher");

/// Records are read once a term, so a cache would only hold memory.
const CACHE_BYTES: usize = 4 << 20;

/// Long enough for a process that was just killed to be gone.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Embedded(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// `None` after a failure, from which redb recovers only by being opened again.
    database: Mutex<Option<Database>>,
    /// The address of whoever has the seat.
    holder: watch::Sender<Option<String>>,
    /// Unlike redb's own lock, this one is held while the file is opened again.
    _lock: File,
}

impl Embedded {
    pub(crate) async fn open(dir: PathBuf) -> Result<Self, Error> {
        let shared = Shared {
            path: dir.join(FILE_NAME),
            database: Mutex::default(),
            holder: watch::Sender::default(),
            _lock: lock(&dir).await?,
        };
        let this = Self(Arc::new(shared));
        match this.with(|_| Ok(())).await {
            // `lead` waits for space, and says so.
            Ok(()) | Err(Error::Full(_)) => Ok(this),
            Err(error) => Err(error),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.0.clone();
        let done = tokio::task::spawn_blocking(move || {
            let mut slot = shared.database.lock().unwrap_or_else(PoisonError::into_inner);
            let database = slot.take().map_or_else(|| open_database(&shared.path), Ok)?;
            let value = work(&database)?;
            *slot = Some(database);
            Ok(value)
        });
        let path = self.0.path.display();
        let panicked = |error| Error::Damaged(format!("{path}: {error}"));
        done.await.map_err(panicked)?.map_err(|error| match error {
            redb::Error::Io(error) => io_error(&self.0.path, &error),
            redb::Error::DatabaseAlreadyOpen => Error::Unavailable(format!("{path} is locked")),
            error => Error::Damaged(format!("{path}: {error}")),
        })
    }
}

async fn lock(dir: &Path) -> Result<File, Error> {
    let unusable =
        |error| Error::Config(format!("cannot keep a store in {}: {error}", dir.display()));
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
    let file = private_file(&dir.join(LOCK_NAME)).map_err(unusable)?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
            Err(_) if began.elapsed() > LOCK_WAIT => return Err(Error::InUse(dir.to_owned())),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn open_database(path: &Path) -> Result<Database, redb::Error> {
    private_file(path)?;
    Ok(Database::builder().set_cache_size(CACHE_BYTES).create(path)?)
}

fn io_error(path: &Path, error: &io::Error) -> Error {
    let what = format!("{}: {error}", path.display());
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Error::Full(format!("{what}; free some space there"))
        }
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => Error::Damaged(what),
        ErrorKind::PermissionDenied | ErrorKind::IsADirectory => Error::Config(what),
        _ => Error::Unavailable(what),
    }
}

/// The table, unless nothing was ever written.
fn table(
    database: &Database,
) -> Result<Option<redb::ReadOnlyTable<&'static str, &'static [u8]>>, redb::Error> {
    match database.begin_read()?.open_table(TABLE) {
        Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn leader(&self) -> Result<Option<Leader>, Error> {
        let holder = self.0.holder.borrow();
        Ok(holder.as_ref().map(|address| Leader { address: address.clone(), seen_at: 0 }))
    }

    async fn outlast(&self, leader: &Leader) {
        let mut holder = self.0.holder.subscribe();
        let _ = holder.wait_for(|now| now.as_ref() != Some(&leader.address)).await;
    }

    fn seat(&self, address: &str, _: Duration) -> Box<dyn Seat> {
        Box::new(EmbeddedSeat { store: self.clone(), address: address.to_owned(), lease: None })
    }

    async fn meta(&self) -> Result<Option<Vec<u8>>, Error> {
        self.with(|database| {
            let Some(table) = table(database)? else { return Ok(None) };
            Ok(table.get(crate::meta::KEY)?.map(|value| value.value().to_vec()))
        })
        .await
    }

    async fn load(&self) -> Result<Records, Error> {
        self.with(|database| {
            let mut records = Records::new();
            let Some(table) = table(database)? else { return Ok(records) };
            for entry in table.iter()? {
                let (key, value) = entry?;
                records.insert(key.value().to_owned(), value.value().to_vec());
            }
            Ok(records)
        })
        .await
    }
}

struct EmbeddedSeat {
    store: Embedded,
    address: String,
    lease: Option<Lease>,
}

impl EmbeddedSeat {
    fn free(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.end();
            self.store.0.holder.send_replace(None);
        }
    }
}

#[async_trait]
impl Seat for EmbeddedSeat {
    async fn take(&mut self) -> Result<Option<Lease>, Error> {
        self.store.0.holder.send_if_modified(|holder| {
            let vacant = holder.is_none();
            if vacant {
                *holder = Some(self.address.clone());
                self.lease = Some(Lease::unlimited());
            }
            vacant
        });
        Ok(self.lease.clone())
    }

    async fn commit(&mut self, batch: Batch) -> Result<(), Error> {
        let lease = self.lease.clone().ok_or(Error::Deposed)?;
        let stored = self.store.with(move |database| {
            // This work outlives a caller that gave up, and may get its turn after the next term's.
            if !lease.is_held() {
                return Ok(false);
            }
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for (key, value) in &batch {
                match value {
                    Some(value) => table.insert(key.as_str(), value.as_slice())?,
                    None => table.remove(key.as_str())?,
                };
            }
            drop(table);
            transaction.commit()?;
            Ok(true)
        });
        if stored.await? { Ok(()) } else { Err(Error::Deposed) }
    }

    async fn leave(&mut self) {
        self.free();
    }
}

impl Drop for EmbeddedSeat {
    fn drop(&mut self) {
        self.free();
    }
}
