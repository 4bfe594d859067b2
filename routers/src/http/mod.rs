//! The built-in proxy for HTTP/1.1 and h2c, with no TLS and no routing rules.

mod body;
mod client_socket;
mod eager;
mod endpoint_socket;
mod forward;
mod headers;
mod http1;
mod http2;
mod link;
mod parting;
mod patience;
mod session;
#[cfg(test)]
mod tests;
mod upload;
mod upstream;

pub(crate) use self::session::open;
