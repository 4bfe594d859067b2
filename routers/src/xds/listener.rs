//! Accepting clients, up to a limit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use usher_model::text::printable;
use usher_telemetry::clock;
use usher_tls::{Credentials, HandshakeError, Revocations};

use super::hub::Hub;
use super::{access, connection};

/// One more is closed at once.
const CONNECTIONS: usize = 10_000;

/// Room for many clients that come back together after a restart.
const BACKLOG: u32 = 4096;

/// The kernel looks for clients that have vanished, so that an idle one wakes nothing here.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
const VANISHED_AFTER: Duration = Duration::from_secs(90);

/// What a client's certificate is checked against.
type Gate = (Credentials, watch::Receiver<Revocations>);

pub(super) fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

pub(super) async fn serve(listener: TcpListener, hub: Arc<Hub>, gate: Option<Gate>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = connections.join_next() => {
                if let Err(error) = ended {
                    tracing::error!("a client's connection failed: {error}");
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((_, from)) if connections.len() >= CONNECTIONS => {
                    complain(&format!("refused {from}: {CONNECTIONS} clients are connected"));
                }
                Ok((socket, from)) => {
                    connections.spawn(admit(socket, from, Arc::clone(&hub), gate.clone()));
                }
                Err(error) => {
                    complain(&format!("cannot accept a client: {error}"));
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn admit(socket: TcpStream, from: SocketAddr, hub: Arc<Hub>, gate: Option<Gate>) {
    // These fail only on a connection that is already dead, which its first read will tell.
    let _ = socket.set_nodelay(true);
    let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
    let _ = SockRef::from(&socket).set_tcp_user_timeout(Some(VANISHED_AFTER));
    // Each is boxed, or every client would keep room for all three.
    let Some((credentials, revoked)) = gate else {
        return Box::pin(connection::serve(socket, from, hub, || true)).await;
    };
    match Box::pin(credentials.accept(socket)).await {
        Ok((_, peer)) if revoked.borrow().covers(&peer.certificate) => complain(&format!(
            "refused {from}: the certificate of {} has been revoked",
            peer.certificate.identity
        )),
        Ok((socket, mut peer)) if access::ROLES.contains(&peer.certificate.identity.role()) => {
            let is_trusted = move || {
                credentials.trusts(&mut peer) && !revoked.borrow().covers(&peer.certificate)
            };
            Box::pin(connection::serve(Box::new(socket), from, hub, is_trusted)).await;
        }
        Ok((_, peer)) => complain(&format!(
            "refused {from}: the certificate of {} may not list endpoints",
            peer.certificate.identity
        )),
        // Port checks connect and hang up all day.
        Err(HandshakeError::Broken(_)) => {}
        Err(error) => complain(&format!("refused {from}: {error}")),
    }
}

/// Logs at most one line a second, as clients must not be able to fill the log.
pub(super) fn complain(about: &str) {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let second = clock::now().time.0.as_secs();
    if LAST.swap(second, Ordering::Relaxed) != second {
        tracing::warn!("{}", printable(about));
    }
}
