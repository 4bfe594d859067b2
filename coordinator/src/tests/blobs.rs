//! Uploads, who may read them, and how long they are kept.

use tonic::transport::Channel;
use tonic::{Code, Status};
use usher_model::blob::{CHUNK, Digest, LIMIT};
use usher_proto::v1::blob_service_client::BlobServiceClient;
use usher_proto::v1::{ApplyRequest, CancelRequest, GetBlobRequest, PutBlobRequest, RemoveRequest};
use usher_testkit::wait;
use usher_tls::Role;

use super::Lab;
use super::peers::{Agent, node};

async fn put(channel: &Channel, bytes: &[u8]) -> Result<String, Status> {
    let pieces: Vec<_> =
        bytes.chunks(CHUNK).map(|it| PutBlobRequest { chunk: it.into() }).collect();
    let mut client = BlobServiceClient::new(channel.clone());
    Ok(client.put_blob(tokio_stream::iter(pieces)).await?.into_inner().digest)
}

async fn get(channel: &Channel, digest: Digest) -> Result<Vec<u8>, Code> {
    let (request, mut bytes) = (GetBlobRequest { digest: digest.to_string() }, Vec::new());
    let answer = BlobServiceClient::new(channel.clone()).get_blob(request).await;
    let mut pieces = answer.map_err(|status| status.code())?.into_inner();
    while let Some(piece) = pieces.message().await.map_err(|status| status.code())? {
        bytes.extend(piece.chunk);
    }
    Ok(bytes)
}

fn request(blob: Digest) -> ApplyRequest {
    ApplyRequest {
        yaml: "{name: shop, resources: {app: {kubernetes: {manifests: a.yaml}}}}".into(),
        manifest_digests: [("app".into(), "objects".into())].into(),
        manifest_blobs: [("app".into(), blob.to_string())].into(),
        ..Default::default()
    }
}

#[tokio::test]
async fn an_apply_needs_its_blob_and_only_the_agent_that_got_the_work_can_read_that() {
    let lab = Lab::start().await;
    let (mut operator, channel) = (lab.operator().await, lab.connect(Role::Operator, "o").await);
    let (a, b) = (lab.connect(Role::Agent, "a").await, lab.connect(Role::Agent, "b").await);
    let _attached = Agent::attach(a.clone(), node("a")).await.unwrap();
    let bytes = vec![7; 2 * CHUNK + 1];
    let digest = Digest::of(&bytes);
    assert_eq!(operator.apply(request(digest)).await.unwrap_err().code(), Code::NotFound);

    assert_eq!(put(&channel, &bytes).await.unwrap(), digest.to_string());
    assert_eq!(get(&a, digest).await, Err(Code::NotFound));
    operator.apply(request(digest)).await.unwrap();
    assert!(get(&a, digest).await == Ok(bytes));
    assert_eq!(get(&b, digest).await, Err(Code::NotFound));

    // The same objects, written on other lines, need no upload: only the run is in the way.
    let moved = operator.apply(request(Digest::of(b"moved"))).await;
    assert_eq!(moved.unwrap_err().code(), Code::Aborted);
}

#[tokio::test]
async fn a_blob_goes_with_the_last_revision_that_names_it_and_an_upload_stays_for_its_apply() {
    let lab = Lab::start().await;
    let (mut operator, channel) = (lab.operator().await, lab.connect(Role::Operator, "o").await);
    for bytes in [b"named", b"spare"] {
        put(&channel, bytes).await.unwrap();
    }
    operator.apply(request(Digest::of(b"named"))).await.unwrap();
    operator.cancel(CancelRequest { plan: "shop".into() }).await.unwrap();
    operator.remove(RemoveRequest { plan: "shop".into(), ..Default::default() }).await.unwrap();
    let gone = async || get(&channel, Digest::of(b"named")).await == Err(Code::NotFound);
    wait::until_async("the blob is deleted", gone).await;
    assert_eq!(get(&channel, Digest::of(b"spare")).await.unwrap(), b"spare");
}

#[tokio::test]
async fn a_blob_over_the_limit_is_refused() {
    let lab = Lab::start().await;
    let channel = lab.connect(Role::Operator, "o").await;
    let refusal = put(&channel, &vec![0; LIMIT + 1]).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
}
