//! Serving one client's connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Backends, Balancer};
use usher_model::spec::Network;

use super::body::Body;
use super::client_socket::ClientSocket;
use super::eager::eagerly;
use super::forward::Forwarder;
use super::headers::{COUNT_LIMIT, Peer, SIZE_LIMIT};
use super::http1::IDLE_LIMIT;
use super::http2::{CONNECTION_WINDOW, STREAM_WINDOW};
use super::link::Link;
use super::parting::{HeadTimer, speaks_http2};
use super::upstream::Upstream;
use crate::proxy::{Complaints, Exit, Host, Parcel, Protocol, Tasks};

/// How long a client may take over the head of its next request. Longer than the 60 s for which
/// the balancers that stand in front commonly keep a connection, so that they close it first.
const CLIENT_IDLE_LIMIT: Duration = Duration::from_secs(75);

/// What all of a proxy's connections share.
pub(crate) struct Shared {
    forwarder: Forwarder,
    exit: Exit,
    http2: conn::http2::Builder<Tasks>,
    trusted_proxies: Vec<Network>,
    complaints: Complaints,
}

/// What a connection's requests share.
struct Session {
    shared: Arc<Shared>,
    peer: Peer,
    link: Arc<Link>,
}

/// Returns the protocol, and the balancer through which a router gives it its endpoints.
pub(crate) fn open(host: Host, trusted_proxies: Vec<Network>) -> (Shared, impl Balancer) {
    let Host { tasks, exit, .. } = host;
    let (backends, balancer) = Backends::counting("http", {
        let tasks = tasks.clone();
        move |address, flight| Arc::new(Upstream::new(address, flight, &tasks))
    });
    let backends = Arc::new(backends);
    let swept = Arc::clone(&backends);
    tasks.spawn_helper(async move {
        loop {
            sleep(IDLE_LIMIT).await;
            swept.all().iter().for_each(|one| one.upstream.sweep());
        }
    });
    let mut http2 = conn::http2::Builder::new(tasks.clone());
    http2.max_header_list_size(SIZE_LIMIT).initial_stream_window_size(STREAM_WINDOW);
    http2.initial_connection_window_size(CONNECTION_WINDOW);
    let complaints = Complaints::new(tasks.clone());
    let forwarder = Forwarder { backends, tasks };
    (Shared { forwarder, exit, http2, trusted_proxies, complaints }, balancer)
}

impl Protocol for Shared {
    fn serve(
        self: Arc<Self>,
        client: TcpStream,
        from: SocketAddr,
        unread: Vec<u8>,
        close: CancellationToken,
    ) {
        self.forwarder.tasks.spawn(Session::new(&self, from).serve(client, unread, close));
    }
}

impl Session {
    fn new(shared: &Arc<Shared>, from: SocketAddr) -> Arc<Self> {
        let peer = Peer::new(from.ip(), &shared.trusted_proxies);
        let link = Link::new(shared.complaints.clone());
        Arc::new(Self { shared: Arc::clone(shared), peer, link })
    }

    /// `unread` is what another process has read of the next request.
    async fn serve(
        self: Arc<Self>,
        mut stream: TcpStream,
        mut unread: Vec<u8>,
        stop: CancellationToken,
    ) {
        let opening = timeout(CLIENT_IDLE_LIMIT, speaks_http2(&mut stream, &mut unread));
        let http2 = match stop.run_until_cancelled(opening).await {
            Some(Ok(Ok(http2))) => http2,
            Some(_) => return,
            None => return self.pass_on(stream, unread).await,
        };
        let socket = TokioIo::new(ClientSocket::new(stream, unread, Arc::clone(&self.link)));
        let result = if http2 {
            Box::pin(self.serve_http2(socket, stop)).await
        } else {
            self.serve_http1(socket, stop).await
        };
        if let Err(error) = result {
            tracing::debug!("a client's connection failed: {error}");
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(self.shared.forwarder.forward(request, &self.peer, &self.link).await)
    }

    async fn serve_http1(
        self: &Arc<Self>,
        socket: TokioIo<ClientSocket>,
        stop: CancellationToken,
    ) -> hyper::Result<()> {
        let timer = HeadTimer::default();
        let service = service_fn(|request| {
            timer.head_arrived();
            Arc::clone(self).answer(request)
        });
        let mut http1 = conn::http1::Builder::new();
        http1.timer(timer.clone()).header_read_timeout(CLIENT_IDLE_LIMIT);
        http1.title_case_headers(true).half_close(true).max_headers(COUNT_LIMIT);
        let mut connection = http1.serve_connection(socket, service).with_upgrades();
        tokio::select! {
            biased;
            result = eagerly(&mut connection) => return result,
            () = stop.cancelled() => {}
        }
        if !self.shared.exit.is_open() {
            Pin::new(&mut connection).graceful_shutdown();
            return connection.await;
        }
        let is_idle = || timer.awaits_head() && !self.link.mid_write.load(Ordering::Relaxed);
        let ended = poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Pending if is_idle() => Poll::Ready(None),
            poll => poll.map(Some),
        });
        if let Some(result) = ended.await {
            return result;
        }
        if let Some((socket, read)) = connection.into_parts().map(|it| (it.io, it.read_buf)) {
            let ClientSocket { stream, unread, .. } = socket.into_inner();
            self.pass_on(stream, [read, unread].concat()).await;
        }
        Ok(())
    }

    /// At `stop` a GOAWAY lets its streams finish, and has the client open another connection.
    async fn serve_http2(
        self: &Arc<Self>,
        socket: TokioIo<ClientSocket>,
        stop: CancellationToken,
    ) -> hyper::Result<()> {
        let used = AtomicBool::new(false);
        let service = service_fn(|request| {
            used.store(true, Ordering::Relaxed);
            Arc::clone(self).answer(request)
        });
        let mut connection = pin!(self.shared.http2.serve_connection(socket, service));
        let unused = async {
            sleep(CLIENT_IDLE_LIMIT).await;
            if used.load(Ordering::Relaxed) {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            result = eagerly(&mut connection) => result,
            () = unused => Ok(()),
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    }

    /// With no successor, the connection is closed.
    async fn pass_on(&self, stream: TcpStream, unread: Vec<u8>) {
        if let Ok(stream) = stream.into_std() {
            self.shared.exit.pass(Parcel { stream, unread, onward: None }).await;
        }
    }
}
