//! The instance as an `http` or `grpc` check addresses it, and which redirects stay there.

use std::net::SocketAddr;

use http::header::HOST;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use usher_model::spec::Probe;

use super::{Failure, connect, tls};

/// What browsers escape in a `Location` before they ask for it.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub(super) type Stream = TokioIo<Either<TcpStream, TlsStream<TcpStream>>>;

pub(super) struct Site {
    /// The only address that is ever connected to.
    pub address: SocketAddr,
    pub tls: bool,
    /// They include `Host` and `User-Agent`.
    pub headers: HeaderMap,
    /// The `Host` that is sent.
    pub host: Authority,
}

/// Why a redirect is not followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Away {
    #[error("to HTTPS")]
    Https,
    #[error("to another scheme")]
    Scheme,
    #[error("to another host or port")]
    Host,
    #[error("with no usable Location")]
    Nowhere,
}

impl Site {
    pub fn new(probe: &Probe, address: SocketAddr) -> Result<Self, Failure> {
        let own_address = address.to_string();
        let own = [("host", own_address.as_str()), ("user-agent", "usher-probe")];
        let given = probe.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut headers = HeaderMap::new();
        for (name, value) in own.into_iter().chain(given) {
            let bad = || Failure::BadHeader(name.to_owned());
            let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| bad())?;
            let name = HeaderName::try_from(name).map_err(|_| bad())?;
            headers.try_insert(name, value).map_err(|_| bad())?;
        }
        let host = Authority::try_from(headers[HOST].as_bytes());
        let host = host.map_err(|_| Failure::BadHeader("Host".into()))?;
        Ok(Self { address, tls: probe.tls, headers, host })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// `protocol` is what TLS negotiates.
    pub async fn connect(&self, protocol: &str) -> Result<Stream, Failure> {
        let stream = connect(self.address).await?;
        if !self.tls {
            return Ok(TokioIo::new(Either::Left(stream)));
        }
        let secured = tls::handshake(stream, self.host.host(), self.address.ip(), protocol).await;
        Ok(TokioIo::new(Either::Right(secured.map_err(|error| Failure::Tls(self.address, error))?)))
    }

    /// What to ask for next, if a redirect from `from` stays at this instance.
    pub fn follow(&self, from: &PathAndQuery, location: &[u8]) -> Result<PathAndQuery, Away> {
        let location = percent_encode(location, UNSENDABLE).to_string();
        let location = location.split('#').next().unwrap_or_default();
        let first_part = location.split(['/', '?']).next().unwrap_or_default();
        let target = if first_part.contains(':') {
            self.within(location)?
        } else if location.starts_with("//") {
            self.within(&format!("{}:{location}", self.public_scheme()))?
        } else if location.starts_with('/') {
            location.to_owned()
        } else if first_part.is_empty() {
            format!("{}{location}", from.path())
        } else {
            format!("{}/{location}", from.path().rsplit_once('/').unwrap_or_default().0)
        };
        without_dots(&target).parse().map_err(|_| Away::Nowhere)
    }

    /// The scheme of clients' URLs. Behind a proxy that ends TLS, it is the one that the proxy names.
    fn public_scheme(&self) -> &'static str {
        let forwarded = self.headers.get("x-forwarded-proto");
        let https = forwarded.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"https"));
        if https { "https" } else { self.scheme() }
    }

    /// The path and query of a whole URL, if that is one of this instance's.
    fn within(&self, url: &str) -> Result<String, Away> {
        let url: Uri = url.parse().map_err(|_| Away::Nowhere)?;
        let (scheme, authority) = url.scheme_str().zip(url.authority()).ok_or(Away::Nowhere)?;
        let https = scheme.eq_ignore_ascii_case("https");
        if ![self.scheme(), self.public_scheme()].iter().any(|it| scheme.eq_ignore_ascii_case(it)) {
            return Err(if https { Away::Https } else { Away::Scheme });
        }
        let port_of = |it: &Authority| it.port_u16().unwrap_or(if https { 443 } else { 80 });
        let (name, port) = (authority.host(), port_of(authority));
        let by_address = format!("{name}:{port}").parse() == Ok(self.address);
        // Some servers, nginx among them, add their own port to the name that they were sent.
        let by_name = name.eq_ignore_ascii_case(self.host.host())
            && [port_of(&self.host), self.address.port()].contains(&port);
        if !by_address && !by_name {
            return Err(Away::Host);
        }
        Ok(url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path())))
    }
}

/// Resolves the `.` and `..` of a path that begins with `/`.
fn without_dots(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}{query}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use usher_model::spec::Check;

    use super::*;

    fn follow(headers: &[(&str, &str)], location: &str) -> Result<String, Away> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let probe = Probe { headers: headers.collect(), ..Probe::new(Check::Tcp) };
        let site = Site::new(&probe, "[::1]:8000".parse().unwrap()).unwrap();
        site.follow(&"/a/b?q".parse().unwrap(), location.as_bytes()).map(|to| to.to_string())
    }

    #[test]
    fn a_redirect_that_stays_is_resolved_as_a_browser_would() {
        for (location, expected) in [
            ("/login?next=http://x/../#top", "/login?next=http://x/../"),
            ("c", "/a/c"),
            ("./c/../d/.", "/a/d/"),
            ("../../../c", "/c"),
            ("?r=a:b", "/a/b?r=a:b"),
            ("/é b", "/%C3%A9%20b"),
            ("http://[::1]:8000", "/"),
            ("HTTP://Shop.Test:80/c?r", "/c?r"),
            ("http://shop.test:8000/c", "/c"),
            ("//shop.test/c", "/c"),
        ] {
            assert_eq!(follow(&[("Host", "shop.test")], location).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn any_other_scheme_host_or_port_is_away() {
        for (location, expected) in [
            ("https://shop.test/", Away::Https),
            ("https://[::1]:8000/", Away::Https),
            ("ftp://shop.test/", Away::Scheme),
            ("http://shop.test:8001/", Away::Host),
            ("http://[::1]/", Away::Host),
            ("http://shop.test@other.test/", Away::Host),
            ("//other.test/", Away::Host),
            ("mailto:x", Away::Nowhere),
        ] {
            assert_eq!(follow(&[("Host", "shop.test")], location), Err(expected), "{location}");
        }
    }

    #[test]
    fn a_probe_that_says_it_came_by_https_follows_https_to_its_own_host() {
        let headers = [("Host", "shop.test"), ("X-Forwarded-Proto", "https")];
        assert_eq!(follow(&headers, "https://shop.test/c").as_deref(), Ok("/c"));
        assert_eq!(follow(&headers, "https://other.test/c"), Err(Away::Host));
    }
}
