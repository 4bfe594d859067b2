//! What the proxy changes in a message's head.

use std::net::{IpAddr, SocketAddr};

use http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, FORWARDED, HOST, PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, Version};
use http_body::Body;
use usher_model::spec::Network;

/// The most fields in an HTTP/1 head, whose size hyper limits to 408 KiB.
pub(super) const COUNT_LIMIT: usize = 1000;

/// The size of an HTTP/2 head, as that protocol counts it.
pub(super) const SIZE_LIMIT: u32 = 408 * 1024;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// These are about one connection. So is `Transfer-Encoding`, but it must stay with a body that
/// hyper would not frame otherwise.
static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("http2-settings"),
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    UPGRADE,
];

/// A client's address, made ready once for all of its requests.
pub(super) struct Peer {
    ip: IpAddr,
    text: Option<HeaderValue>,
    /// Whether it is a proxy whose word on the real client is believed.
    trusted: bool,
}

impl Peer {
    pub fn new(ip: IpAddr, trusted_proxies: &[Network]) -> Self {
        let ip = ip.to_canonical();
        let trusted = trusted_proxies.iter().any(|network| network.contains(ip));
        Self { ip, text: HeaderValue::try_from(ip.to_string()).ok(), trusted }
    }
}

/// Whether it is beyond doubt which host the request is for (RFC 9112, section 3.2).
pub(super) fn has_valid_host<B>(request: &Request<B>) -> bool {
    let mut hosts = request.headers().get_all(HOST).iter();
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=%:[]".contains(byte);
    match (hosts.next(), hosts.next(), request.version()) {
        (Some(host), None, _) => host.as_bytes().iter().all(|byte| fits(byte) || !byte.is_ascii()),
        (None, _, Version::HTTP_10) => true,
        (None, _, Version::HTTP_2) => request.uri().authority().is_some(),
        _ => false,
    }
}

/// Readies a client's request for any endpoint. Returns whether it asks for an upgrade.
pub(super) fn from_client<B>(request: &mut Request<B>, peer: &Peer) -> bool {
    let host = request.uri().authority().and_then(|host| host.as_str().rsplit('@').next());
    let host = host.and_then(|host| HeaderValue::from_str(host).ok());
    let can_upgrade = request.version() == Version::HTTP_11;
    let headers = request.headers_mut();
    let host = host.or_else(|| headers.get(HOST).cloned());
    let trailers = has_token(headers, &TE, "trailers");
    // An upgrade to h2c is declined: in a tunnel, its requests could not be moved off an endpoint.
    let upgrades = can_upgrade
        && has_token(headers, &CONNECTION, "upgrade")
        && !has_token(headers, &UPGRADE, "h2c");
    let upgrade = upgrades.then(|| headers.get(UPGRADE).cloned()).flatten();
    remove_hop_by_hop(headers);
    if !peer.trusted {
        remove_claims(headers);
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(host) = host {
        headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.clone());
        headers.insert(HOST, host);
    }
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    if let Some(text) = &peer.text
        && headers.append(X_FORWARDED_FOR, text.clone())
    {
        join(headers, X_FORWARDED_FOR, b", ");
    }
    if headers.contains_key(FORWARDED) {
        let element = match peer.ip {
            IpAddr::V4(ip) => format!("for={ip}"),
            IpAddr::V6(ip) => format!("for=\"[{ip}]\""),
        };
        if let Ok(element) = HeaderValue::try_from(element) {
            headers.append(FORWARDED, element);
            join(headers, FORWARDED, b", ");
        }
    }
    let Some(protocol) = upgrade else { return false };
    headers.insert(UPGRADE, protocol);
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    true
}

pub(super) fn from_endpoint(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    // hyper accepts one length that is stated twice, but cannot always send that on.
    let length = {
        let mut lengths = tokens(headers, &CONTENT_LENGTH);
        lengths.next().filter(|_| lengths.next().is_some()).map(HeaderValue::from_bytes)
    };
    if let Some(Ok(length)) = length {
        headers.insert(CONTENT_LENGTH, length);
    }
    if headers.get(TRANSFER_ENCODING).is_some_and(|coding| coding == "chunked") {
        headers.remove(TRANSFER_ENCODING);
    }
}

pub(super) fn for_http1<B: Body>(request: &mut Request<B>, endpoint: SocketAddr) {
    if request.version() == Version::HTTP_2 {
        join(request.headers_mut(), COOKIE, b"; ");
        if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    *request.version_mut() = Version::HTTP_11;
    if let Some(host) = request.uri().authority() {
        // An HTTP/2 endpoint that could not be reached has left the host only in the target.
        if let Ok(host) = HeaderValue::from_str(host.as_str()) {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        *request.uri_mut() = path_of(request.uri()).into();
    }
    if !request.headers().contains_key(HOST)
        && let Ok(host) = HeaderValue::try_from(endpoint.to_string())
    {
        request.headers_mut().insert(HOST, host);
    }
}

/// In HTTP/2 the host is part of the target.
pub(super) fn for_http2<B>(request: &mut Request<B>, endpoint: SocketAddr) {
    let host = request.headers_mut().remove(HOST);
    if request.uri().authority().is_none() {
        let endpoint = endpoint.to_string();
        let host = host.as_ref().map_or(endpoint.as_bytes(), HeaderValue::as_bytes);
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(host);
        if let Ok(uri) = uri.path_and_query(path_of(request.uri())).build() {
            *request.uri_mut() = uri;
        }
    }
}

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    kind.is_some_and(|kind| kind == b"application/grpc" || kind.starts_with(b"application/grpc+"))
}

fn path_of(uri: &Uri) -> PathAndQuery {
    uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"))
}

/// Removes what a client says about where its request came from. To CGI and its heirs, `_` is `-`.
fn remove_claims(headers: &mut HeaderMap) {
    let is_claim = |name: &&HeaderName| match name.as_str().as_bytes() {
        [b'x', b'-' | b'_', rest @ ..] => {
            matches!(rest.strip_prefix(b"forwarded"), Some([b'-' | b'_', ..]))
        }
        name => name == b"forwarded",
    };
    for name in headers.keys().filter(is_claim).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // A body has one length, or the next hop might find a request inside it.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    // Most messages have none, and a few comparisons are cheaper than eight look-ups.
    if !headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        return;
    }
    let named = tokens(headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    let named: Vec<_> = named.filter(|name| name != TRANSFER_ENCODING).collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Makes one line of several, as many servers read only the first or the last.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    let values: Vec<_> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
    if values.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&values.join(separator))
    {
        headers.insert(name, joined);
    }
}
