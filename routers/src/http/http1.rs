//! HTTP/1.1 connections to an endpoint.
//!
//! A connection has no task of its own: the request that uses it drives it. That saves two hops
//! between tasks on each request, and a connection that is dropped is closed there and then.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use http::{Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use tokio::net::TcpStream;
use tokio::time::timeout;
use usher_client::route::Flight;

use super::endpoint_socket::EndpointSocket;
use super::link::Ticket;
use super::upload::Upload;
use super::upstream::{Failure, Outbound, head_of, is_harmless};
use super::{headers, patience};
use crate::proxy::Tasks;
use crate::proxy::socket::connect;

/// Below the shortest keep-alive that servers commonly have (2 s), so that none closes a
/// connection just as a request is written to it.
pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(1);

/// The most idle connections to one endpoint.
const POOL_LIMIT: usize = 1024;

const ABANDONED: &str = "the proxy gave up on a request that its client had cancelled";

pub(super) struct Pool {
    address: SocketAddr,
    tasks: Tasks,
    /// The most recently used is last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

pub(super) struct Connection {
    sender: SendRequest<Upload>,
    /// `None` once it has closed, or been upgraded.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
    /// The socket that `driver` owns, by which to ask the kernel whether it is still open.
    socket: OwnedFd,
    pool: Weak<Pool>,
    tasks: Tasks,
}

impl Pool {
    pub fn new(address: SocketAddr, tasks: Tasks) -> Self {
        Self { address, tasks, idle: Mutex::default() }
    }

    /// The connection must be driven for as long as the response's body is read.
    pub async fn send(
        self: Arc<Self>,
        request: Outbound,
        ticket: &Ticket,
    ) -> Result<(Response<Incoming>, Connection), Failure> {
        let (address, pool, pooled) = (self.address, Arc::downgrade(&self), self.take());
        let (request, tasks) = match pooled {
            None => {
                let tasks = self.tasks.clone();
                drop(self);
                (request, tasks)
            }
            Some(connection) => {
                drop(self);
                // The endpoint may close the connection just as the request arrives.
                let spare = is_harmless(&request).then(|| head_of(&request));
                let mut asking = Asking { connection: Some(connection), ticket };
                match (asking.ask(request).await, spare) {
                    (Ok(answer), _) => return Ok(answer),
                    (Err((Failure::Unsent(request, _), tasks)), _) => (*request, tasks),
                    (Err((Failure::Lost(error), tasks)), Some(spare)) if !error.is_parse() => {
                        (spare.map(|()| Upload::default()), tasks)
                    }
                    (Err((lost, _)), _) => return Err(lost),
                }
            }
        };
        match Box::pin(Connection::open(address, pool, tasks)).await {
            Ok(connection) => {
                let mut asking = Asking { connection: Some(connection), ticket };
                asking.ask(request).await.map_err(|(failure, _)| failure)
            }
            Err(error) => Err(Failure::Unsent(Box::new(request), error)),
        }
    }

    /// Closes the connections that have been idle for too long.
    pub fn sweep(&self) {
        self.idle().retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
    }

    fn take(&self) -> Option<Connection> {
        loop {
            let (connection, since) = self.idle().pop()?;
            if since.elapsed() < IDLE_LIMIT && connection.is_quiet() {
                return Some(connection);
            }
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection that waits for the head of its answer.
struct Asking<'a> {
    connection: Option<Connection>,
    ticket: &'a Ticket,
}

impl Asking<'_> {
    async fn ask(
        &mut self,
        mut request: Outbound,
    ) -> Result<(Response<Incoming>, Connection), (Failure, Tasks)> {
        const ONCE: &str = "a connection is asked once";
        if self.ticket.interim {
            let link = Arc::clone(&self.ticket.link);
            hyper::ext::on_informational(&mut request, move |it| {
                link.inform(it.status(), it.headers())
            });
        }
        let connection = self.connection.as_mut().expect(ONCE);
        let response = connection.sender.try_send_request(request);
        let response = connection.driving(response).await;
        let mut connection = self.connection.take().expect(ONCE);
        match response {
            Ok(response) => {
                // hyper would send the next request as HTTP/1.0 too, and leave out a chunked body.
                if response.version() == Version::HTTP_10 {
                    connection.pool = Weak::new();
                }
                Ok((response, connection))
            }
            Err(error) => Err((error.into(), connection.tasks)),
        }
    }
}

impl Drop for Asking<'_> {
    /// The client has cancelled. The endpoint is told, but many work on regardless, so the request
    /// is in flight until the endpoint answers or closes.
    fn drop(&mut self) {
        let Some(Connection { socket, tasks, .. }) = self.connection.take() else { return };
        if self.ticket.link.given_up.get().is_some() || shutdown(&socket, Shutdown::Write).is_err()
        {
            return;
        }
        let flight = self.ticket.flight.clone();
        tasks.spawn_helper(async move {
            let Ok(socket) = TcpStream::from_std(socket.into()) else {
                return flight.cut(ABANDONED);
            };
            if timeout(patience::limit(), socket.readable()).await.is_err() {
                flight.cut(ABANDONED);
            }
        });
    }
}

impl Connection {
    async fn open(address: SocketAddr, pool: Weak<Pool>, tasks: Tasks) -> io::Result<Self> {
        let stream = connect(address).await?;
        let socket = stream.as_fd().try_clone_to_owned()?;
        let mut builder = Builder::new();
        builder.title_case_headers(true).max_headers(headers::COUNT_LIMIT);
        builder.allow_obsolete_multiline_headers_in_responses(true);
        builder.allow_spaces_after_header_name_in_responses(true);
        let handshake = builder.handshake(TokioIo::new(EndpointSocket(stream)));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { sender, driver: Some(Box::pin(driver.with_upgrades())), socket, pool, tasks })
    }

    /// Whether the endpoint has neither closed it nor sent anything unasked.
    fn is_quiet(&self) -> bool {
        let peeked = recv(&self.socket, &mut [0_u8; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked.err() == Some(rustix::io::Errno::AGAIN)
    }

    pub async fn driving<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| {
            self.drive(cx);
            future.as_mut().poll(cx)
        })
        .await
    }

    /// hyper reports a connection's errors through the response or its body as well.
    pub fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
    }

    /// Returns it to its pool, now that the whole response has been read.
    pub fn recycle(mut self, flight: &Flight) {
        if !self.sender.is_ready() {
            self.drive(&mut Context::from_waker(Waker::noop()));
        }
        if self.sender.is_ready() {
            self.park();
        } else if self.driver.is_some() {
            // The endpoint has answered early, and the request's body is still on its way.
            let flight = flight.clone();
            self.tasks.clone().spawn(async move {
                let sent = poll_fn(|cx| {
                    self.drive(cx);
                    self.sender.poll_ready(cx)
                });
                if sent.await.is_ok() {
                    self.park();
                }
                drop(flight);
            });
        }
    }

    fn park(self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let mut idle = pool.idle();
        if idle.len() < POOL_LIMIT {
            idle.push((self, Instant::now()));
        }
    }
}
