//! The built-in proxy: HTTP/1.1 and h2c, with no TLS and no routing rules.

mod body;
mod client_socket;
mod complaints;
mod eager;
mod endpoint_socket;
mod forward;
mod headers;
mod http1;
mod http2;
mod link;
mod patience;
mod server;
mod session;
mod tasks;
#[cfg(test)]
mod tests;
mod upload;
mod upstream;
mod workers;

pub use self::server::Proxy;
pub(crate) use self::workers::Workers;
