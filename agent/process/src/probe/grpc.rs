//! The `grpc` check.

use std::future::ready;
use std::io;

use http::Uri;
use http::header::{HOST, USER_AGENT};
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::Failure;
use super::site::Site;

pub(super) async fn check(site: &Site, service: &str) -> Result<(), Failure> {
    let unreachable = || Failure::GrpcConnect(site.address);
    let mut stream = Some(site.connect("h2").await?);
    let only_that_stream = tower::service_fn(move |_: Uri| {
        ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    // HTTP/2 carries `Host` as the request's authority.
    let origin = format!("{}://{}", site.scheme(), site.host).parse().map_err(|_| unreachable())?;
    let mut headers = site.headers.clone();
    headers.remove(HOST);
    let endpoint = Endpoint::from_shared(format!("http://{}", site.address))
        .and_then(|endpoint| endpoint.origin(origin).user_agent(headers[USER_AGENT].clone()))
        .map_err(|_| unreachable())?;
    let channel = endpoint.connect_with_connector(only_that_stream).await;

    let mut request = tonic::Request::new(HealthCheckRequest { service: service.to_owned() });
    *request.metadata_mut() = MetadataMap::from_headers(headers);
    let answer = HealthClient::new(channel.map_err(|_| unreachable())?).check(request).await;
    match answer.map_err(|status| Failure::Grpc(status.code()))?.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        status => Err(Failure::NotServing(status)),
    }
}
