//! What a client's socket and the requests on it tell each other.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use http::{HeaderMap, StatusCode};
use usher_client::route::Flight;

use super::headers;
use crate::proxy::Complaints;

/// The most bytes of interim responses that wait for a client. Later ones are left out.
const INTERIM_LIMIT: usize = 64 * 1024;

pub(super) struct Link {
    pub complaints: Complaints,
    /// Why the proxy ended the connection of its own accord.
    pub given_up: OnceLock<&'static str>,
    /// A request's body was not read to its end, so the client may still be sending it.
    pub unread: AtomicBool,
    /// hyper has written part of a message to the socket, and nothing may come in between.
    pub mid_write: AtomicBool,
    /// hyper cannot send these, so the socket does.
    interim: Mutex<Vec<u8>>,
}

/// One request's hold on its endpoint.
pub(super) struct Ticket {
    pub address: SocketAddr,
    pub flight: Flight,
    pub link: Arc<Link>,
    /// Whether the client can be sent interim responses.
    pub interim: bool,
}

impl Link {
    pub fn new(complaints: Complaints) -> Arc<Self> {
        let (given_up, unread, mid_write, interim) = Default::default();
        Arc::new(Self { complaints, given_up, unread, mid_write, interim })
    }

    /// Passes on a 1xx response, other than the 100 that hyper sends by itself.
    pub fn inform(&self, status: StatusCode, headers: &HeaderMap) {
        if status == StatusCode::CONTINUE || self.mid_write.load(Ordering::Relaxed) {
            return;
        }
        let mut headers = headers.clone();
        headers::from_endpoint(&mut headers);
        let reason = status.canonical_reason().unwrap_or_default();
        let mut head = format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).into_bytes();
        for (name, value) in &headers {
            head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        let mut interim = self.interim();
        if interim.len() + head.len() <= INTERIM_LIMIT {
            interim.extend(head);
        }
    }

    pub fn interim(&self) -> MutexGuard<'_, Vec<u8>> {
        self.interim.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(why) = self.link.given_up.get() {
            self.flight.cut(why);
        }
    }
}
