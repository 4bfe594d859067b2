//! Bytes that the coordinator keeps for a plan, such as a resource's Kubernetes objects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use tokio::time::timeout;
use tonic::{Response, Status};
pub use usher_model::blob::Digest;
use usher_model::blob::{CHUNK, LIMIT};
use usher_proto::v1::{GetBlobRequest, PutBlobRequest};

use crate::{Client, Error, Link, Patience};

/// For a whole upload: the largest, at half a megabit a second.
const UPLOAD_DEADLINE: Duration = Duration::from_secs(300);
/// For each piece of a download.
const PIECE_DEADLINE: Duration = Duration::from_secs(15);

/// Stores a blob for an apply that follows soon.
pub async fn put(client: &Client, bytes: Arc<[u8]>) -> Result<(), Error> {
    let upload = |link: Link| {
        let bytes = bytes.clone();
        let pieces = (0..bytes.len()).step_by(CHUNK).map(move |start| PutBlobRequest {
            chunk: bytes[start..bytes.len().min(start + CHUNK)].to_vec(),
        });
        let pieces = stream::iter(Vec::from_iter(pieces));
        async move { timeout(UPLOAD_DEADLINE, link.blobs().put_blob(pieces)).await.map_err(late)? }
    };
    client.redial(Patience::COMMAND).open(upload).await.map(drop)
}

/// Returns nothing but the bytes that have this digest.
pub async fn get(client: &Client, digest: &Digest, patience: Patience) -> Result<Vec<u8>, Error> {
    let download = |link: Link| async move {
        let request = GetBlobRequest { digest: digest.to_string() };
        let answer = timeout(PIECE_DEADLINE, link.blobs().get_blob(request)).await.map_err(late)?;
        let (mut pieces, mut bytes) = (answer?.into_inner(), Vec::new());
        while bytes.len() <= LIMIT
            && let Some(piece) = timeout(PIECE_DEADLINE, pieces.message()).await.map_err(late)??
        {
            bytes.extend(piece.chunk);
        }
        Ok::<_, Status>(Response::new(bytes))
    };
    let (_, bytes) = client.redial(patience).open(download).await?;
    if Digest::of(&bytes) != *digest {
        let why =
            format!("the coordinator's copy of blob {digest} is damaged; apply its plan again");
        return Err(Error::Refused(Status::data_loss(why)));
    }
    Ok(bytes)
}

fn late(_: tokio::time::error::Elapsed) -> Status {
    Status::deadline_exceeded("the transfer of a blob has stalled")
}
