//! Blobs. They are kept in pieces beside the records, so that loading or folding those never reads them.
//!
//! A piece's key is `DIGEST/NUMBER`. The digest is the only checksum: a blob that was stored in part, or
//! has been damaged, does not have it.

use std::collections::BTreeSet;
use std::sync::Arc;

use usher_model::blob::{CHUNK, Digest, Hasher};

use crate::Error;
use crate::backend::{Backend, BlobWriter};

/// One term's access to the blobs. It does not hold up that term's commits.
#[derive(Clone)]
pub struct Blobs {
    pub(crate) backend: Arc<dyn Backend>,
    /// `None` without the lead.
    pub(crate) writer: Option<Arc<dyn BlobWriter>>,
}

fn key(digest: &Digest, number: usize) -> String {
    format!("{digest}/{number:04}")
}

impl Blobs {
    /// Those of which any piece is stored.
    pub async fn list(&self) -> Result<BTreeSet<Digest>, Error> {
        let keys = self.backend.blob_keys().await?;
        Ok(keys.iter().filter_map(|key| key.split_once('/')?.0.parse().ok()).collect())
    }

    /// `None` after the last.
    pub async fn piece(&self, digest: &Digest, number: usize) -> Result<Option<Vec<u8>>, Error> {
        self.backend.blob_piece(key(digest, number)).await
    }

    /// Whether it is stored whole and sound. This reads all of it.
    pub async fn has(&self, digest: &Digest) -> Result<bool, Error> {
        self.read(digest, |_| ()).await
    }

    pub(crate) async fn read(
        &self,
        digest: &Digest,
        mut take: impl FnMut(&[u8]),
    ) -> Result<bool, Error> {
        let (mut hasher, mut number) = (Hasher::default(), 0);
        while let Some(piece) = self.piece(digest, number).await? {
            hasher.add(&piece);
            take(&piece);
            number += 1;
        }
        Ok(hasher.finish() == *digest)
    }

    /// Replaces what is stored under this digest, and so mends it.
    pub async fn put(&self, digest: &Digest, bytes: &[u8]) -> Result<(), Error> {
        for (number, piece) in bytes.chunks(CHUNK).enumerate() {
            self.writer()?.put(key(digest, number), piece.to_vec()).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, digest: &Digest) -> Result<(), Error> {
        // `0` follows `/`.
        self.writer()?.delete(format!("{digest}/")..format!("{digest}0")).await
    }

    fn writer(&self) -> Result<&dyn BlobWriter, Error> {
        self.writer.as_deref().ok_or(Error::Deposed)
    }
}
