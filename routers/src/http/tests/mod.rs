//! The proxy between a client and an endpoint whose bytes the test writes.

mod counting;
mod draining;
mod forwarding;
mod h2c;
mod parting;
mod refusals;
mod stalls;

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Balancer, Traffic};
use usher_model::spec::Network;
use usher_testkit::wait::within;

use crate::proxy::socket::listen;
use crate::proxy::{Entrance, Proxy};

const POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 5\r\n\r\norder";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone";

struct Rig {
    front: SocketAddr,
    endpoint: TcpListener,
    balancer: Box<dyn Balancer>,
    entrance: Entrance,
    stop: CancellationToken,
    served: AbortOnDropHandle<()>,
}

impl Rig {
    /// A proxy that routes to its one endpoint.
    async fn start() -> Self {
        let mut rig = Self::unloaded().await;
        rig.route(&[rig.back()]).await;
        rig
    }

    async fn unloaded() -> Self {
        Self::trusting(vec!["127.0.0.1".parse().unwrap()]).await
    }

    async fn trusting(proxies: Vec<Network>) -> Self {
        let listener = listen(usher_testkit::address()).unwrap();
        let (proxy, balancer) = Proxy::new(listener, |host| super::open(host, proxies)).unwrap();
        let (front, stop) = (proxy.address(), CancellationToken::new());
        let entrance = proxy.entrance(stop.clone());
        let served = AbortOnDropHandle::new(tokio::spawn(proxy.serve(stop.clone())));
        let endpoint = TcpListener::bind(usher_testkit::address()).await.unwrap();
        Self { front, endpoint, balancer: Box::new(balancer), entrance, stop, served }
    }

    fn back(&self) -> SocketAddr {
        self.endpoint.local_addr().unwrap()
    }

    async fn route(&mut self, addresses: &[SocketAddr]) {
        self.balancer.apply(&crate::fixtures::targets(addresses, &[])).await.unwrap();
    }

    async fn traffic(&mut self) -> Traffic {
        let back = self.back();
        self.balancer.in_flight(&[back].into()).await.unwrap()[&back]
    }

    async fn is_busy(&mut self) -> bool {
        self.traffic().await == Traffic::Busy
    }

    /// Waits to be told, as the router does.
    async fn drained(&mut self) {
        while self.is_busy().await {
            within("the balancer tells of a change", self.balancer.changed()).await;
        }
    }

    async fn send(&self, request: &str) -> Wire {
        let mut client = Wire(TcpStream::connect(self.front).await.unwrap());
        client.write(request).await;
        client
    }

    /// The proxy shares the test's thread, so once it has refused a `CONNECT` it has read all that
    /// was sent to it before.
    async fn catch_up(&self) {
        let mut client = self.send("CONNECT shop:443 HTTP/1.1\r\nHost: shop\r\n\r\n").await;
        assert!(client.read_to("\r\n").await.contains("501"));
    }

    async fn accept(&self) -> Wire {
        let (stream, _) = within("the proxy connects", self.endpoint.accept()).await.unwrap();
        // Or a write could still be waiting for an ACK after `catch_up`.
        stream.set_nodelay(true).unwrap();
        Wire(stream)
    }

    /// The two ends of a request that the endpoint has read up to `end`, and what it read.
    async fn begin(&self, request: &str, end: &str) -> (Wire, Wire, String) {
        let client = self.send(request).await;
        let mut server = self.accept().await;
        let seen = server.read_to(end).await;
        (client, server, seen)
    }

    /// The two ends of a request that has been answered.
    async fn exchange(&self) -> (Wire, Wire) {
        let (mut client, mut server, _) = self.begin(POST, "order").await;
        server.write(OK).await;
        client.read_to("done").await;
        (client, server)
    }
}

struct Wire(TcpStream);

impl Wire {
    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// Closes it at once. A drop does not while another test's child, between its fork and its
    /// exec, holds a copy of the socket.
    async fn hang_up(mut self) {
        self.0.shutdown().await.ok();
    }

    /// In lower case.
    async fn read_to(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let byte = within(&format!("{end:?} follows {text:?}"), self.0.read_u8()).await;
            let byte = byte.unwrap_or_else(|error| panic!("{error} after {text:?}"));
            text.push(char::from(byte).to_ascii_lowercase());
        }
        text
    }

    /// Waits until the other side has closed, and returns what it sent before.
    async fn closed(&mut self) -> String {
        let mut rest = Vec::new();
        within("the connection is closed", self.0.read_to_end(&mut rest)).await.ok();
        String::from_utf8_lossy(&rest).into_owned()
    }
}
