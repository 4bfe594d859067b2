//! A proxy's TCP sockets, towards clients and towards instances.

use std::io;
use std::net::{self, SocketAddr};
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::{TcpSocket, TcpStream};

const BACKLOG: u32 = 4096;

/// How long a client waits for the first set of endpoints, just after the proxy has started.
pub(crate) const FIRST_SET_LIMIT: Duration = Duration::from_secs(5);

/// How many endpoints are tried for a client while none can be reached.
pub(crate) const ATTEMPTS: usize = 8;

/// Long enough for two lost SYNs.
pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(4);

/// A peer that has vanished is noticed after two minutes: this silence, and then six probes.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 6;

/// A listener passes these options on to the connections that it accepts.
fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(&socket, KEEPALIVE_PROBES)?;
    Ok(socket)
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    tokio::time::timeout(CONNECT_LIMIT, socket_for(address)?.connect(address)).await?
}

/// Beside a socket that has `SO_REUSEPORT`. No third can then join in.
pub(crate) fn listen_sharing(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?.into_std()?;
    socket2::SockRef::from(&listener).set_reuse_port(false)?;
    Ok(listener)
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<net::TcpListener> {
    let socket = socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}
