//! One connection: who is at its other end, and how long it may last.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tower::ServiceBuilder;
use usher_telemetry::clock;
use usher_tls::{Credentials, Peer};

use super::listener::Socket;
use super::turns::Turns;
use crate::access::{AccessLayer, Accounts, Bucket, Caller, Rate, Revoked};
use crate::expiry::Expiries;
use crate::limits;

/// A peer that has vanished is noticed within the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a closing connection gets to deliver what was last said on it.
const LINGER: Duration = Duration::from_millis(500);

/// How often an open connection's certificate is verified again.
const RECHECK: Duration = Duration::from_secs(10);

/// A connection whose certificate is about to expire is closed at this age, so that a peer whose
/// certificate has been renewed shows the new one, and the warning about it ends.
const EXPIRING_AGE: Duration = Duration::from_secs(600);

/// Strangers can cause complaints, so they must not be able to fill the log.
const COMPLAINTS: Rate = Rate { burst: 20, per_second: 1 };

/// What all connections share.
pub(crate) struct Server {
    routes: Routes,
    /// `None` serves TCP in the clear, to anyone.
    credentials: Option<Credentials>,
    expiries: Arc<Expiries>,
    revoked: Revoked,
    accounts: Accounts,
    handshakes: Turns,
    complaints: Mutex<Bucket>,
}

impl Server {
    pub fn new(
        routes: Routes,
        credentials: Option<Credentials>,
        expiries: Arc<Expiries>,
        revoked: Revoked,
    ) -> Self {
        let complaints = Mutex::new(Bucket::new(COMPLAINTS));
        let (accounts, handshakes) = Default::default();
        Self { routes, credentials, expiries, revoked, accounts, handshakes, complaints }
    }

    pub(super) fn complain(&self, about: fmt::Arguments<'_>) {
        let mut complaints = self.complaints.lock().unwrap_or_else(PoisonError::into_inner);
        if complaints.take(clock::now().time) {
            tracing::warn!("{}", usher_model::text::printable(&about.to_string()));
        }
    }

    pub(super) async fn serve(self: Arc<Self>, socket: Socket, stop: CancellationToken) {
        match (socket, &self.credentials) {
            (Socket::Unix(stream), _) => self.local(stream, &stop).await,
            (Socket::Tcp(stream, from), Some(credentials)) => {
                self.secured(stream, from, credentials, &stop).await;
            }
            (Socket::Tcp(stream, from), None) => {
                let access = AccessLayer::new(Caller::Anyone(from.ip()), Arc::default());
                self.speak(stream, access, stop.cancelled()).await;
            }
        }
    }

    async fn local(&self, stream: UnixStream, stop: &CancellationToken) {
        let owner = rustix::process::geteuid().as_raw();
        match stream.peer_cred().map(|peer| peer.uid()) {
            Ok(uid) if uid == owner || uid == 0 => {
                let access = AccessLayer::new(Caller::Owner { uid }, Arc::default());
                self.speak(stream, access, stop.cancelled()).await;
            }
            Ok(uid) => self.complain(format_args!("refused user {uid} on the Unix socket")),
            Err(error) => self.complain(format_args!("refused an unknown user: {error}")),
        }
    }

    async fn secured(
        &self,
        mut stream: TcpStream,
        from: SocketAddr,
        credentials: &Credentials,
        stop: &CancellationToken,
    ) {
        // Both boxed, or this task would keep room for several copies of each for as long as it runs.
        let handshake = Box::pin(async {
            self.handshakes.wait(&stream).await?;
            credentials.accept(&mut stream).await.map(|(stream, peer)| (Box::new(stream), peer))
        });
        match stop.run_until_cancelled(handshake).await {
            Some(Ok((stream, peer))) => {
                let _noted = self.expiries.note(&peer.certificate);
                let account = self.accounts.of(&peer.certificate.identity, from.ip());
                let access = AccessLayer::new(Caller::Certified(peer.certificate.clone()), account);
                let revoked = Box::pin(self.revoked.awaited(peer.certificate.clone()));
                let over = select(revoked, Box::pin(outlived(credentials, peer)));
                let over = stop.run_until_cancelled(over);
                return self.speak(stream, access, Box::pin(over.map(drop))).await;
            }
            // Port checks connect and hang up all day.
            Some(Err(usher_tls::HandshakeError::Broken(_))) | None => return,
            Some(Err(error)) => self.complain(format_args!("refused {from}: {error}")),
        }
        // Closing with bytes unread would reset the connection, and lose the alert that says why.
        let _ = stream.shutdown().await;
        let (mut rest, mut sink) = (stream.take(1 << 16), tokio::io::sink());
        let _ = timeout(LINGER, tokio::io::copy(&mut rest, &mut sink)).await;
    }

    async fn speak<S>(&self, stream: S, access: AccessLayer, over: impl Future<Output = ()>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send,
    {
        let service = ServiceBuilder::new()
            .layer(usher_telemetry::rpc::ServerLayer)
            .layer(access)
            .service(self.routes.clone());
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            // Above the access layer's limits, which refuse a call where this would leave it waiting.
            .max_concurrent_streams(4 * limits::OPEN_CALLS as u32)
            .max_send_buf_size(limits::SEND_BUFFER)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        let mut connection = Box::pin(connection);
        // In a set, it is polled only when it has been woken, and not with each heartbeat.
        let mut over = FuturesUnordered::from_iter([over]);
        tokio::select! {
            ended = &mut connection => {
                if let Err(error) = ended {
                    tracing::debug!(%error, "a connection broke");
                }
            }
            _ = over.next() => {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(LINGER, connection).await;
            }
        }
    }
}

/// Returns once a connection has outlived the trust that it was opened with.
async fn outlived(credentials: &Credentials, mut peer: Peer) {
    let opened = clock::now().time;
    loop {
        sleep(RECHECK).await;
        let stale = clock::now().time - opened > EXPIRING_AGE;
        if !credentials.trusts(&mut peer) || (stale && Expiries::is_near(peer.certificate.expires))
        {
            return;
        }
    }
}
