//! The `http` check: it goes where a client would end up, and reads the answer to its end.

use std::error::Error;
use std::io;
use std::pin::pin;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, LOCATION, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use tokio::time::{Instant, timeout_at};
use usher_model::spec::{Probe, format1};

use super::Failure;
use super::site::{Away, Site};

const REDIRECT_LIMIT: usize = 10;
const HEADER_LIMIT: usize = 1000;
const BODY_LIMIT: usize = 16 * 1024 * 1024;

/// What is wrong with an answer. Each completes "GET /path".
#[derive(Debug, thiserror::Error)]
pub enum Answer {
    #[error("got no HTTP answer: {0}")]
    Missing(hyper::Error),
    #[error("answered {0}{hint}", hint = hint(*.0))]
    Status(StatusCode),
    #[error(
        "answered {0}, a redirect {1}, which is not followed; send what the service expects in \
         `headers` (such as Host, or X-Forwarded-Proto: https), or accept it in `status`"
    )]
    Leaves(StatusCode, Away),
    #[error(
        "was redirected more than {REDIRECT_LIMIT} times; send what the service expects in \
         `headers`, or accept the redirect in `status`"
    )]
    Loops,
    #[error("answered {0}, but its body was cut short")]
    CutShort(StatusCode),
    #[error(
        "answered {0}, but its body did not end within the probe's timeout and {limit} MiB",
        limit = BODY_LIMIT >> 20
    )]
    Endless(StatusCode),
}

fn hint(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 | 403 | 421 => "; if the service checks Host, set that in `headers`",
        401 => "; send credentials in `headers`, or accept it in `status`",
        _ => "",
    }
}

pub(super) async fn check(probe: &Probe, site: &Site, path: &str) -> Result<(), Failure> {
    let deadline = Instant::now() + probe.timeout;
    let mut target: PathAndQuery = path.parse().map_err(|_| Failure::BadPath(path.to_owned()))?;
    let failed = |answer, redirected| Failure::Http { path: path.to_owned(), redirected, answer };
    for redirects in 0..=REDIRECT_LIMIT {
        let silent = || Failure::Silent(site.address, probe.timeout);
        let stream =
            timeout_at(deadline, site.connect("http/1.1")).await.map_err(|_| silent())??;
        let failed = |answer| failed(answer, redirects > 0);
        let handshake = http1::Builder::new().max_headers(HEADER_LIMIT).handshake(stream).await;
        let (mut sender, connection) = handshake.map_err(|error| failed(Answer::Missing(error)))?;
        let asked = target.clone();
        let mut exchange = pin!(async {
            let response = timeout_at(deadline, sender.send_request(request(site, &asked))).await;
            let response = response.map_err(|_| silent())?;
            let response = response.map_err(|error| failed(Answer::Missing(error)))?;
            judge(probe, site, &asked, response, deadline).await.map_err(failed)
        });
        let next = tokio::select! {
            next = &mut exchange => next,
            // A connection that has ended has left its answer or its error with the request.
            _ = connection => exchange.as_mut().await,
        };
        match next? {
            Some(next) => target = next,
            None => return Ok(()),
        }
    }
    Err(failed(Answer::Loops, false))
}

fn request(site: &Site, target: &PathAndQuery) -> Request<Empty<Bytes>> {
    let mut request = Request::new(Empty::new());
    *request.uri_mut() = target.clone().into();
    *request.headers_mut() = site.headers.clone();
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    request
}

/// `None` is a pass, and anything else is to be asked for next.
async fn judge(
    probe: &Probe,
    site: &Site,
    asked: &PathAndQuery,
    response: Response<Incoming>,
    deadline: Instant,
) -> Result<Option<PathAndQuery>, Answer> {
    let status = response.status();
    if probe.status.iter().any(|range| range.contains(status.as_u16())) {
        let read = timeout_at(deadline, read_to_end(response)).await;
        return match read.unwrap_or(Err(Answer::Endless(status))) {
            // Plans of format 1 may probe a stream, and an upgrade must not withdraw their instances.
            Err(Answer::Endless(_)) if probe.status == format1::status() => Ok(None),
            read => read.map(|()| None),
        };
    }
    if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
        return Err(Answer::Status(status));
    }
    let location = response.headers().get(LOCATION).ok_or(Away::Nowhere);
    let next = location.and_then(|location| site.follow(asked, location.as_bytes()));
    next.map(Some).map_err(|away| Answer::Leaves(status, away))
}

async fn read_to_end(response: Response<Incoming>) -> Result<(), Answer> {
    let (head, mut body) = response.into_parts();
    let framed = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| head.headers.contains_key(it));
    let mut size = 0;
    while size <= BODY_LIMIT {
        match body.frame().await {
            Some(Ok(frame)) => size += frame.data_ref().map_or(0, Bytes::len),
            None => return Ok(()),
            // Many servers end such a body by closing the socket, without TLS's own goodbye.
            Some(Err(error)) if !framed && is_early_end(&error) => return Ok(()),
            Some(Err(_)) => return Err(Answer::CutShort(head.status)),
        }
    }
    Err(Answer::Endless(head.status))
}

fn is_early_end(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}
