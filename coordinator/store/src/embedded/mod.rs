//! The embedded back end: one redb file, which one process at a time has open.

mod file;

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use redb::Database;
use tokio::sync::watch;

use crate::backend::{Backend, Batch, BlobWriter, Leader, Mark, Seat};
use crate::{Error, Lease, Records};

/// The embedded store's file, within its folder.
pub const FILE_NAME: &str = "store.redb";
const LOCK_NAME: &str = "store.lock";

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
        let examined = this.blocking(|shared| file::examine(&shared.path)).await;
        let opened = async {
            examined?;
            this.with(|_| Ok(())).await
        };
        match opened.await {
            // `lead` waits for space, and says so.
            Ok(()) | Err(Error::Full(_)) => Ok(this),
            Err(error) => Err(error),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.blocking(move |shared| {
            let mut slot = shared.database.lock().unwrap_or_else(PoisonError::into_inner);
            let database = slot.take().map_or_else(|| file::open(&shared.path), Ok)?;
            let value = work(&database)?;
            *slot = Some(database);
            Ok(value)
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared));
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
        self.with(|database| file::get(database, crate::meta::KEY)).await
    }

    async fn load(&self) -> Result<(Records, Option<Mark>), Error> {
        Ok((self.with(file::load).await?, None))
    }

    async fn blob_keys(&self) -> Result<Vec<String>, Error> {
        self.with(file::blob_keys).await
    }

    async fn blob_piece(&self, key: String) -> Result<Option<Vec<u8>>, Error> {
        self.with(move |database| file::blob_piece(database, &key)).await
    }
}

/// Writes for as long as the seat is held.
struct Writer {
    store: Embedded,
    lease: Lease,
}

impl Writer {
    async fn write(
        &self,
        work: impl FnOnce(&Database) -> Result<(), redb::Error> + Send + 'static,
    ) -> Result<(), Error> {
        let lease = self.lease.clone();
        let stored = self.store.with(move |database| {
            // This work outlives a caller that gave up, and may get its turn after the next term's.
            if !lease.is_held() {
                return Ok(false);
            }
            work(database).map(|()| true)
        });
        if stored.await? { Ok(()) } else { Err(Error::Deposed) }
    }
}

#[async_trait]
impl BlobWriter for Writer {
    async fn put(&self, key: String, piece: Vec<u8>) -> Result<(), Error> {
        self.write(move |database| file::put_piece(database, &key, &piece)).await
    }

    async fn delete(&self, keys: Range<String>) -> Result<(), Error> {
        self.write(move |database| file::delete_pieces(database, &keys)).await
    }
}

struct EmbeddedSeat {
    store: Embedded,
    address: String,
    lease: Option<Lease>,
}

impl EmbeddedSeat {
    fn writer(&self) -> Option<Writer> {
        Some(Writer { store: self.store.clone(), lease: self.lease.clone()? })
    }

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
        let writer = self.writer().ok_or(Error::Deposed)?;
        writer.write(move |database| file::commit(database, &batch)).await?;
        // The batch is stored whatever becomes of this.
        if let Err(error) = self.store.with(file::confirm).await {
            tracing::debug!(%error, "could not confirm a commit");
        }
        Ok(())
    }

    fn blob_writer(&self) -> Option<Arc<dyn BlobWriter>> {
        Some(Arc::new(self.writer()?))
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
