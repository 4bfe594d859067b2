//! The socket on which a router serves its metrics. A built-in proxy gives it to its successor along
//! with its own, so that no scrape is refused in between.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Its clones share the socket. The default is for a router with no metrics.
#[derive(Clone, Debug, Default)]
pub struct MetricsPort {
    address: Option<SocketAddr>,
    socket: Arc<Mutex<Option<TcpListener>>>,
}

impl MetricsPort {
    pub fn new(address: Option<SocketAddr>) -> Self {
        Self { address, socket: Arc::default() }
    }

    /// Listens, unless it does already, and gives a copy of the socket.
    pub fn open(&self) -> io::Result<Option<TcpListener>> {
        let Some(address) = self.address else { return Ok(None) };
        let mut socket = self.socket();
        if socket.is_none() {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            *socket = Some(listener);
        }
        socket.as_ref().map(TcpListener::try_clone).transpose()
    }

    pub fn close(&self) {
        *self.socket() = None;
    }

    /// A copy of the socket for a successor, if it is open.
    pub(crate) fn offer(&self) -> Option<TcpListener> {
        self.socket().as_ref()?.try_clone().ok()
    }

    /// Keeps a predecessor's socket, if that has the right address.
    pub(crate) fn inherit(&self, listener: TcpListener) {
        if listener.local_addr().is_ok_and(|it| Some(it) == self.address) {
            *self.socket() = Some(listener);
        }
    }

    fn socket(&self) -> MutexGuard<'_, Option<TcpListener>> {
        self.socket.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
