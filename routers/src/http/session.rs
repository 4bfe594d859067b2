//! Serving one client's connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use usher_client::route::Backends;
use usher_model::spec::Network;

use super::client_socket::ClientSocket;
use super::complaints::Complaints;
use super::eager::eagerly;
use super::forward::Forwarder;
use super::headers::{COUNT_LIMIT, Peer, SIZE_LIMIT};
use super::http2::{CONNECTION_WINDOW, STREAM_WINDOW};
use super::link::Link;
use super::tasks::Tasks;
use super::upstream::Upstream;

/// How long a client may take over the head of its next request. Longer than the 60 s for which
/// the balancers that stand in front commonly keep a connection, so that they close it first.
const CLIENT_IDLE_LIMIT: Duration = Duration::from_secs(75);

/// What all of a proxy's connections share.
pub(super) struct Shared {
    pub forwarder: Forwarder,
    protocols: auto::Builder<Tasks>,
    trusted_proxies: Vec<Network>,
    complaints: Complaints,
}

/// What a connection's requests share.
pub(super) struct Session {
    shared: Arc<Shared>,
    peer: Peer,
    link: Arc<Link>,
    used: AtomicBool,
}

impl Shared {
    pub fn new(
        backends: Backends<Arc<Upstream>>,
        tasks: Tasks,
        trusted_proxies: Vec<Network>,
    ) -> Self {
        let mut protocols = auto::Builder::new(tasks.clone());
        let mut http1 = protocols.http1();
        http1.timer(TokioTimer::new()).header_read_timeout(CLIENT_IDLE_LIMIT);
        http1.title_case_headers(true).half_close(true).max_headers(COUNT_LIMIT);
        let mut http2 = protocols.http2();
        http2.max_header_list_size(SIZE_LIMIT).initial_stream_window_size(STREAM_WINDOW);
        http2.initial_connection_window_size(CONNECTION_WINDOW);
        let complaints = Complaints::new(tasks.clone());
        Self { forwarder: Forwarder { backends, tasks }, protocols, trusted_proxies, complaints }
    }
}

impl Session {
    pub fn new(shared: &Arc<Shared>, from: SocketAddr) -> Arc<Self> {
        let peer = Peer::new(from.ip(), &shared.trusted_proxies);
        let link = Link::new(shared.complaints.clone());
        Arc::new(Self { shared: Arc::clone(shared), peer, link, used: AtomicBool::new(false) })
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, stop: CancellationToken) {
        let service = service_fn(|request| {
            self.used.store(true, Ordering::Relaxed);
            let this = Arc::clone(&self);
            async move {
                Ok::<_, Infallible>(
                    this.shared.forwarder.forward(request, &this.peer, &this.link).await,
                )
            }
        });
        let stream = ClientSocket::new(stream, Arc::clone(&self.link));
        let protocols = &self.shared.protocols;
        let mut connection =
            pin!(protocols.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // hyper's own limit starts only once it knows the protocol.
        let unused = async {
            sleep(CLIENT_IDLE_LIMIT).await;
            if self.used.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        let result = tokio::select! {
            biased;
            result = eagerly(&mut connection) => result,
            () = unused => return,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!("a client's connection failed: {error}");
        }
    }
}
