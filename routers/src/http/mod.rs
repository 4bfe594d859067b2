//! The built-in proxy: HTTP/1.1 and h2c, with no TLS and no routing rules.

mod body;
mod client_socket;
mod complaints;
mod eager;
mod endpoint_socket;
mod forward;
mod handover;
mod headers;
mod http1;
mod http2;
mod link;
mod parting;
mod patience;
mod server;
mod session;
mod tasks;
mod tenure;
#[cfg(test)]
mod tests;
mod upload;
mod upstream;
mod workers;

pub(crate) use self::tenure::Tenure;
