//! `BlobService`.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};
use usher_model::blob::{Digest, Hasher, LIMIT};
use usher_model::ids::NodeName;
use usher_proto::field::parse;
use usher_proto::v1::blob_service_server::BlobService;
use usher_proto::v1::{GetBlobRequest, GetBlobResponse, PutBlobRequest, PutBlobResponse};

use super::Api;
use crate::limits;

#[tonic::async_trait]
impl BlobService for Api {
    type GetBlobStream = BoxStream<'static, Result<GetBlobResponse, Status>>;

    async fn put_blob(
        &self,
        request: Request<Streaming<PutBlobRequest>>,
    ) -> Result<Response<PutBlobResponse>, Status> {
        let (leader, _, pieces) = self.enter(request).await?;
        let late = |_| Status::aborted("the upload took too long");
        let _turn = timeout(limits::UPLOAD_TIME, self.uploads.acquire()).await.map_err(late)?;
        let (digest, bytes) =
            timeout(limits::UPLOAD_TIME, receive(pieces)).await.map_err(late)??;
        leader.shelf().put(digest, &bytes).await?;
        Ok(Response::new(PutBlobResponse { digest: digest.to_string() }))
    }

    async fn get_blob(
        &self,
        request: Request<GetBlobRequest>,
    ) -> Result<Response<Self::GetBlobStream>, Status> {
        let (leader, caller, request) = self.enter(request).await?;
        let digest: Digest = parse("digest", &request.digest)?;
        if let Some(node) = caller.node() {
            let node: NodeName = parse("node", node)?;
            if !leader.read(move |fleet| fleet.needs_blob(&node, &digest)).await? {
                return Err(Status::not_found(format!("{caller} has no work with blob {digest}")));
            }
        }
        let pieces = stream::try_unfold((leader, 0), move |(leader, number)| async move {
            let piece = leader.shelf().piece(&digest, number).await?;
            match piece {
                Some(chunk) => Ok(Some((GetBlobResponse { chunk }, (leader, number + 1)))),
                None if number > 0 => Ok(None),
                None => Err(Status::not_found(format!("blob {digest} is not stored"))),
            }
        });
        Ok(Response::new(pieces.boxed()))
    }
}

async fn receive(mut pieces: Streaming<PutBlobRequest>) -> Result<(Digest, Vec<u8>), Status> {
    let (mut hasher, mut bytes) = (Hasher::default(), Vec::new());
    let refusal = || Status::invalid_argument(format!("a blob has 1 byte to {} MiB", LIMIT >> 20));
    while let Some(PutBlobRequest { chunk }) = pieces.message().await? {
        if bytes.len() + chunk.len() > LIMIT {
            return Err(refusal());
        }
        hasher.add(&chunk);
        bytes.extend(chunk);
    }
    if bytes.is_empty() { Err(refusal()) } else { Ok((hasher.finish(), bytes)) }
}
