//! Moving a proxy to another IP address on the same port, with no connection refused or reset.
//!
//! A socket cannot be bound again, so the successor opens a new one beside the old.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::num::NonZeroU32;
use std::os::unix::fs::fchown;

use socket2::SockRef;

use crate::proxy::socket::{listen, listen_sharing};

/// The index of no network interface.
const NOWHERE: Option<NonZeroU32> = NonZeroU32::new(i32::MAX as u32);

/// Changes nothing for `old`'s clients if it fails. `None` if the addresses overlap and `old` belongs
/// to another user, as Linux lets only one user's sockets share a port.
pub(super) fn open_beside(
    old: &TcpListener,
    address: SocketAddr,
) -> io::Result<Option<TcpListener>> {
    match listen(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        opened => return opened.map(Some),
    }
    if fchown(old, Some(rustix::process::geteuid().as_raw()), None).is_err() {
        return Ok(None);
    }
    SockRef::from(old).set_reuse_port(true)?;
    listen_sharing(address).map(Some)
}

/// Sends new connections past `old`, while those that have begun can still be accepted from it.
/// Closing it would reset them, and a specific address would otherwise win over a wildcard.
pub(super) fn divert(old: &TcpListener) {
    // Or it would be in the way of a predecessor that takes the port back.
    let _ = SockRef::from(old).set_reuse_port(true);
    if let Err(error) = SockRef::from(old).bind_device_by_index_v4(NOWHERE) {
        tracing::warn!("cannot turn clients away from the old address: {error}; some may be reset");
    }
}

/// Where [`open_beside`] cannot. The port is closed between these two calls.
pub(super) fn replace(old: &TcpListener, address: SocketAddr) -> io::Result<TcpListener> {
    SockRef::from(old).shutdown(Shutdown::Read)?;
    listen(address)
}
