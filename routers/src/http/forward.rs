//! One request: choosing its endpoint, and answering when none can be had.

use std::io;
use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use usher_client::route::{Backend, Backends};
use usher_telemetry::metrics::proxy::{self, Cause, Wait};

use super::body::Body;
use super::headers::{self, Peer};
use super::link::{Link, Ticket};
use super::upload::{Progress, Source, Upload};
use super::upstream::{self, Failure, Outbound, Upstream};
use crate::proxy::Tasks;
use crate::proxy::socket::{ATTEMPTS, FIRST_SET_LIMIT};

pub(super) struct Forwarder {
    pub backends: Arc<Backends<Arc<Upstream>>>,
    pub tasks: Tasks,
}

/// An answer of the proxy's own. It counts as an error unless the client is to blame.
struct Refusal(StatusCode, &'static str, Option<Cause>);

const NO_ENDPOINT: Refusal = Refusal(
    StatusCode::SERVICE_UNAVAILABLE,
    "usher: the service has no ready instance\n",
    Some(Cause::NoInstance),
);
const UNREACHABLE: Refusal = Refusal(
    StatusCode::BAD_GATEWAY,
    "usher: no instance of the service can be reached\n",
    Some(Cause::Unreachable),
);
const NO_ANSWER: Refusal = Refusal(
    StatusCode::BAD_GATEWAY,
    "usher: the instance gave no valid answer\n",
    Some(Cause::NoAnswer),
);
const NO_CONNECT: Refusal =
    Refusal(StatusCode::NOT_IMPLEMENTED, "usher: CONNECT is not supported\n", None);
const NO_HOST: Refusal =
    Refusal(StatusCode::BAD_REQUEST, "usher: a request needs one valid Host\n", None);
const BROKEN: Refusal =
    Refusal(StatusCode::BAD_REQUEST, "usher: the request's body is broken\n", None);
const STALLED: Refusal =
    Refusal(StatusCode::REQUEST_TIMEOUT, "usher: the request's body has stalled\n", None);

impl Forwarder {
    pub async fn forward(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
        link: &Arc<Link>,
    ) -> Response<Body> {
        let _wait = Wait::begin();
        let request = Upload::wrap(request, link);
        let (version, source) = (request.version(), request.body().source().clone());
        let response = self.try_forward(request, &source, peer, link).await;
        let mut response = response.unwrap_or_else(|Refusal(status, text, cause)| {
            cause.into_iter().for_each(proxy::failed);
            let mut response = Response::new(Either::Right(Full::from(text)));
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            response
        });
        // The rest of the body may never be read, and no request could then follow it.
        if !source.answered() && version != Version::HTTP_2 {
            response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        response
    }

    async fn try_forward(
        &self,
        mut request: Outbound,
        source: &Source,
        peer: &Peer,
        link: &Arc<Link>,
    ) -> Result<Response<Body>, Refusal> {
        if request.method() == Method::CONNECT {
            return Err(NO_CONNECT);
        }
        if !headers::has_valid_host(&request) {
            return Err(NO_HOST);
        }
        let upgrades = headers::from_client(&mut request, peer);
        let client = upgrades.then(|| hyper::upgrade::on(&mut request));
        let mut response = self.send(request, source, link).await?;
        // An endpoint that speaks HTTP/1.0 must not end the client's keep-alive.
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client) = client else {
                let error = io::Error::other("it switched protocols unasked");
                link.complaints.log(format_args!("502: no valid answer from an instance"), &error);
                return Err(NO_ANSWER);
            };
            return Ok(self.upgrade(response, client));
        }
        headers::from_endpoint(response.headers_mut());
        Ok(response)
    }

    async fn send(
        &self,
        mut request: Outbound,
        source: &Source,
        link: &Arc<Link>,
    ) -> Result<Response<Body>, Refusal> {
        let interim = request.version() == Version::HTTP_11;
        let mut tried = Vec::new();
        let mut backend = match self.backends.pick(&tried) {
            Some(backend) => backend,
            None => {
                let loaded = tokio::time::timeout(FIRST_SET_LIMIT, self.backends.loaded());
                Box::pin(loaded).await.map_err(|_| NO_ENDPOINT)?;
                self.backends.pick(&tried).ok_or(NO_ENDPOINT)?
            }
        };
        loop {
            let Backend { address, upstream, flight } = backend;
            let mut attempt = flight.attempt();
            let ticket = Ticket { address, flight, link: Arc::clone(link), interim };
            let error = match upstream::send(upstream, ticket, request).await {
                Ok(mut response) => {
                    attempt.answered(response.status(), response.headers());
                    if let Either::Left(relay) = response.body_mut() {
                        relay.attempt = Some(attempt);
                    }
                    return Ok(response);
                }
                Err(Failure::Lost(error)) => {
                    return Err(match source.progress() {
                        Progress::Stalled => STALLED,
                        Progress::Broken => BROKEN,
                        _ => {
                            attempt.failed();
                            link.complaints
                                .log(format_args!("502: no valid answer from {address}"), &error);
                            NO_ANSWER
                        }
                    });
                }
                Err(Failure::Unsent(unsent, error)) => {
                    request = *unsent;
                    error
                }
            };
            attempt.failed();
            tried.push(address);
            let Some(next) = self.backends.pick(&tried).filter(|_| tried.len() < ATTEMPTS) else {
                let count = tried.len();
                link.complaints.log(
                    format_args!("502: cannot reach {address}, the last of {count} tried"),
                    &error,
                );
                return Err(UNREACHABLE);
            };
            tracing::debug!("cannot reach {address}: {error}");
            backend = next;
        }
    }

    fn upgrade(&self, mut response: Response<Body>, client: OnUpgrade) -> Response<Body> {
        let endpoint = hyper::upgrade::on(&mut response);
        response.map(|body| {
            if let Either::Left(relay) = body {
                self.tasks.spawn(relay.tunnel(client, endpoint));
            }
            Either::Right(Full::default())
        })
    }
}
