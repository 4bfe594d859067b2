//! What the tests against real balancers share.

use std::net::{Ipv6Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Balancer, Counter, Targets, Traffic};
use usher_testkit::http::Connection;
use usher_testkit::{endpoints, wait};

pub fn targets(serving: &[SocketAddr], draining: &[SocketAddr]) -> Targets {
    Targets { serving: endpoints(serving), draining: endpoints(draining) }
}

pub fn weighted(canary: SocketAddr, weight: u32, others: &[SocketAddr]) -> Targets {
    let mut targets = targets(&[others, &[canary]].concat(), &[]);
    targets.serving.get_mut(&canary).unwrap().weight = Some(weight);
    targets
}

/// The requests and errors of each address that has any.
pub async fn counted(counter: &mut dyn Counter) -> Vec<(SocketAddr, u64, u64)> {
    let tallies = counter.read().await.unwrap().tallies.into_iter();
    let counts = tallies.map(|(address, tally)| (address, tally.requests, tally.errors));
    counts.filter(|(_, requests, errors)| requests + errors > 0).collect()
}

/// A server that gives every request the same answer, and hangs up.
pub struct Parrot {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Parrot {
    pub async fn with_status(status: u16) -> Self {
        Self::saying(format!(
            "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        ))
        .await
    }

    pub async fn saying(answer: String) -> Self {
        let Origin { address, listener } = Origin::start().await;
        let task = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n")
                    && stream.read_buf(&mut head).await.is_ok_and(|read| read > 0)
                {}
                stream.write_all(answer.as_bytes()).await.ok();
                stream.shutdown().await.ok();
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }
}

/// Sends `count` requests, one after another, and returns how many were answered with `status`.
pub async fn answers(front: SocketAddr, count: usize, status: u16) -> usize {
    let get = move || usher_testkit::http::get(front, "/").is_ok_and(|it| it.status == status);
    tokio::task::spawn_blocking(move || (0..count).filter(|_| get()).count()).await.unwrap()
}

pub async fn traffic(balancer: &mut impl Balancer, address: SocketAddr) -> Traffic {
    balancer.in_flight(&[address].into()).await.unwrap()[&address]
}

/// Waits until the address is no longer busy, and returns what it is then.
pub async fn settled(balancer: &mut impl Balancer, address: SocketAddr) -> Traffic {
    wait::ok_async("the address is not busy", async || match traffic(balancer, address).await {
        Traffic::Busy => Err(Traffic::Busy),
        other => Ok(other),
    })
    .await
}

/// Why an apply fails.
pub async fn fault(balancer: &mut impl Balancer, targets: &Targets) -> String {
    balancer.apply(targets).await.expect_err("the apply was confirmed").0
}

/// A server whose every request is answered by hand.
pub struct Origin {
    pub address: SocketAddr,
    listener: TcpListener,
}

/// A request that has reached an [`Origin`].
pub struct Request {
    client: Connection,
    upstream: TcpStream,
}

impl Origin {
    pub async fn start() -> Self {
        Self::at(usher_testkit::address()).await
    }

    pub async fn on_ipv6() -> Self {
        Self::at((Ipv6Addr::LOCALHOST, usher_testkit::port()).into()).await
    }

    pub async fn at(address: SocketAddr) -> Self {
        Self { address, listener: TcpListener::bind(address).await.unwrap() }
    }

    /// Sends a request to the balancer at `front`, which must pass it to this server.
    pub async fn request_through(&self, front: SocketAddr) -> Request {
        self.request_on(Connection::open(front).unwrap()).await
    }

    pub async fn request_on(&self, mut client: Connection) -> Request {
        client.send("GET", "/", "").unwrap();
        self.receive(client).await
    }

    /// Waits for the request that `client` has sent.
    pub async fn receive(&self, client: Connection) -> Request {
        let (mut upstream, _) =
            wait::within("the request arrives", self.listener.accept()).await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(wait::within("the request arrives", upstream.read_u8()).await.unwrap());
        }
        Request { client, upstream }
    }
}

impl Request {
    /// Answers it, and checks that the client gets the answer.
    pub async fn finish(mut self) {
        let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
        self.upstream.write_all(answer).await.unwrap();
        assert_eq!(self.client.receive().unwrap().status, 200);
    }
}
