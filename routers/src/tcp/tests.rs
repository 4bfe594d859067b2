//! The proxy between a client and instances whose bytes the test writes.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Balancer, Targets, Traffic};
use usher_model::route::Endpoint;
use usher_testkit::address;
use usher_testkit::wait::{ok_async, within};

use super::relay::reset;
use crate::fixtures::{Parrot, targets, weighted};
use crate::proxy::socket::listen;
use crate::proxy::{Entrance, Proxy};

const IDLE: Duration = Duration::from_millis(200);

struct Rig {
    front: SocketAddr,
    back: SocketAddr,
    instance: TcpListener,
    balancer: Box<dyn Balancer>,
    entrance: Entrance,
    stop: CancellationToken,
    served: AbortOnDropHandle<()>,
}

impl Rig {
    async fn start() -> Self {
        Self::with(None, 100).await
    }

    /// A proxy that routes to its one instance.
    async fn with(idle: Option<Duration>, most: usize) -> Self {
        let (front, back, stop) = (address(), address(), CancellationToken::new());
        let (proxy, balancer) =
            Proxy::new(listen(front).unwrap(), |host| super::open(host, idle, most)).unwrap();
        let entrance = proxy.entrance(stop.clone());
        let served = AbortOnDropHandle::new(tokio::spawn(proxy.serve(stop.clone())));
        let (instance, balancer) = (TcpListener::bind(back).await.unwrap(), Box::new(balancer));
        let mut rig = Self { front, back, instance, balancer, entrance, stop, served };
        rig.serve().await;
        rig
    }

    async fn apply(&mut self, targets: Targets) {
        self.balancer.apply(&targets).await.unwrap();
    }

    async fn serve(&mut self) {
        self.apply(targets(&[self.back], &[])).await;
    }

    async fn drain(&mut self) {
        self.apply(targets(&[], &[self.back])).await;
    }

    async fn traffic(&mut self) -> Traffic {
        self.balancer.in_flight(&[self.back].into()).await.unwrap()[&self.back]
    }

    /// Waits to be told, as the router does.
    async fn drained(&mut self) -> Traffic {
        loop {
            match self.traffic().await {
                Traffic::Busy => within("it tells of a change", self.balancer.changed()).await,
                traffic => return traffic,
            }
        }
    }

    async fn dial(&self) -> TcpStream {
        TcpStream::connect(self.front).await.unwrap()
    }

    /// The client's end and the instance's.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        let client = self.dial().await;
        (client, within("the proxy connects", self.instance.accept()).await.unwrap().0)
    }

    async fn refuses(&self) -> bool {
        let ended = async { rest(&mut TcpStream::connect(self.front).await?).await };
        ended.await.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
    }
}

async fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    let (written, ()) = tokio::join!(from.write_all(bytes), expect(to, bytes));
    written.unwrap();
}

async fn expect(stream: &mut TcpStream, bytes: &[u8]) {
    let mut read = vec![0; bytes.len()];
    within("the bytes arrive", stream.read_exact(&mut read)).await.unwrap();
    assert!(read == bytes, "other bytes arrived");
}

async fn rest(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut rest = Vec::new();
    within("the stream ends", stream.read_to_end(&mut rest)).await.map(|_| rest)
}

/// Writes until every buffer on the way is full, and returns what it wrote.
async fn clog(stream: &mut TcpStream) -> Vec<u8> {
    let (block, mut written) = (noise(100_003), Vec::new());
    while let Ok(count) = tokio::time::timeout(IDLE / 2, stream.write(&block)).await {
        written.extend_from_slice(&block[..count.unwrap()]);
    }
    written
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[tokio::test]
async fn either_side_may_speak_first_and_either_may_close_its_half_first() {
    for client_first in [true, false] {
        let mut rig = Rig::start().await;
        let (client, instance) = rig.connect().await;
        let (mut a, mut b) = if client_first { (client, instance) } else { (instance, client) };
        a.write_all(b"question").await.unwrap();
        a.shutdown().await.unwrap();
        assert_eq!(rest(&mut b).await.unwrap(), b"question");
        rig.drain().await;
        pass(&mut b, &mut a, &noise(4 << 20)).await;
        assert_eq!(rig.traffic().await, Traffic::Busy);
        b.shutdown().await.unwrap();
        assert_eq!(rest(&mut a).await.unwrap(), b"");
        assert_eq!(rig.drained().await, Traffic::Idle);
    }
}

#[tokio::test]
async fn a_reader_that_lags_loses_nothing_and_holds_up_only_its_own_direction() {
    let rig = Rig::start().await;
    let (mut client, mut instance) = rig.connect().await;
    let written = clog(&mut instance).await;
    pass(&mut client, &mut instance, b"still there").await;
    expect(&mut client, &written).await;
}

#[tokio::test]
async fn a_reset_arrives_as_a_reset_after_what_was_sent_before_it() {
    for by_client in [true, false] {
        let mut rig = Rig::start().await;
        let (client, instance) = rig.connect().await;
        let (mut a, mut b) = if by_client { (client, instance) } else { (instance, client) };
        pass(&mut b, &mut a, b"hello").await;
        a.write_all(b"FATAL").await.unwrap();
        reset(a);
        rig.drain().await;
        assert_eq!(rig.drained().await, Traffic::Idle);
        expect(&mut b, b"FATAL").await;
        assert_eq!(rest(&mut b).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[tokio::test]
async fn a_client_that_has_closed_its_half_and_then_resets_frees_a_silent_instance() {
    let mut rig = Rig::start().await;
    let (mut client, mut instance) = rig.connect().await;
    client.shutdown().await.unwrap();
    rest(&mut instance).await.unwrap();
    rig.drain().await;
    reset(client);
    assert_eq!(rig.drained().await, Traffic::Idle);
}

#[tokio::test]
async fn an_instance_that_refuses_is_skipped_and_with_none_left_the_client_is_reset() {
    let (mut rig, dead) = (Rig::start().await, address());
    rig.apply(targets(&[dead, rig.back], &[])).await;
    for _ in 0..4 {
        let (mut client, mut instance) = rig.connect().await;
        pass(&mut client, &mut instance, b"hello").await;
    }
    for serving in [&[dead][..], &[], &[rig.front]] {
        rig.apply(targets(serving, &[])).await;
        assert!(rig.refuses().await, "{serving:?}");
    }
}

#[tokio::test]
async fn a_client_that_comes_while_no_instance_is_ready_waits_for_the_next() {
    let mut rig = Rig::start().await;
    rig.drain().await;
    let mut client = rig.dial().await;
    client.write_all(b"hello").await.unwrap();
    // Time for the proxy to find that it has no instance.
    tokio::time::sleep(Duration::from_millis(50)).await;
    rig.serve().await;
    let (mut instance, _) =
        usher_testkit::wait::within("it is joined", rig.instance.accept()).await.unwrap();
    expect(&mut instance, b"hello").await;
}

#[tokio::test]
async fn a_client_beyond_the_limit_is_reset_until_another_leaves() {
    let rig = Rig::with(None, 2).await;
    let (first, (mut client, mut instance)) = (rig.connect().await, rig.connect().await);
    assert!(rig.refuses().await);
    pass(&mut client, &mut instance, b"unharmed").await;
    reset(first.0);
    ok_async("there is room", async || {
        tokio::select! {
            _ = rig.refuses() => Err("refused"),
            _ = rig.instance.accept() => Ok(()),
        }
    })
    .await;
}

#[tokio::test]
async fn connections_follow_the_weights_and_nothing_is_counted() {
    let mut rig = Rig::start().await;
    let (new, old) = (Parrot::saying("new".into()).await, Parrot::saying("old".into()).await);
    rig.apply(weighted(new.address, Endpoint::USUAL_WEIGHT / 4, &[old.address])).await;
    let mut to_new = 0;
    for _ in 0..100 {
        let mut client = rig.dial().await;
        client.shutdown().await.unwrap();
        to_new += usize::from(rest(&mut client).await.unwrap() == b"new");
    }
    assert!((18..=22).contains(&to_new), "{to_new}");
    assert!(rig.balancer.follows_weights() && rig.balancer.counter().is_none());
}

#[tokio::test]
async fn idle_closes_a_silent_connection_only_while_its_instance_drains() {
    let mut rig = Rig::with(Some(IDLE), 100).await;
    let (mut client, mut instance) = rig.connect().await;
    pass(&mut client, &mut instance, b"hello").await;
    // A drain that is cancelled.
    rig.drain().await;
    rig.serve().await;
    sleep(2 * IDLE).await;
    let spoke = Instant::now();
    pass(&mut instance, &mut client, b"still there").await;

    rig.drain().await;
    assert_eq!(rig.drained().await, Traffic::Unknown);
    assert!(rig.balancer.doubt().contains("`idle`"));
    assert!(spoke.elapsed() >= IDLE);
    assert_eq!(rest(&mut client).await.unwrap(), b"");
    assert_eq!(rest(&mut instance).await.unwrap(), b"");

    rig.serve().await;
    rig.drain().await;
    assert_eq!(rig.traffic().await, Traffic::Idle, "the doubt ends with its drain");
}

#[tokio::test]
async fn bytes_that_wait_for_a_slow_reader_are_no_silence() {
    let mut rig = Rig::with(Some(IDLE), 100).await;
    let (mut client, mut instance) = rig.connect().await;
    let written = clog(&mut instance).await;
    rig.drain().await;
    sleep(2 * IDLE).await;
    assert_eq!(rig.traffic().await, Traffic::Busy);
    expect(&mut client, &written).await;
}

#[tokio::test]
async fn a_connection_moves_to_the_next_proxy_with_its_bytes_its_half_close_and_its_hold() {
    let (mut old, mut next) = (Rig::start().await, Rig::start().await);
    let (mut client, mut instance) = old.connect().await;
    let (up, down) = (clog(&mut client).await, clog(&mut instance).await);
    client.shutdown().await.unwrap();
    next.back = old.back;
    old.drain().await;
    next.drain().await;

    let mut leaving = old.entrance.divert(true);
    old.stop.cancel();
    let mut parcel = within("it leaves", leaving.recv()).await.unwrap();
    let hold = parcel.onward.as_mut().unwrap()._hold.take();
    assert_eq!(old.traffic().await, Traffic::Busy, "it is held on its way");
    next.entrance.admit(parcel).unwrap();
    drop(hold);
    assert_eq!((old.traffic().await, next.traffic().await), (Traffic::Idle, Traffic::Busy));
    within("the old proxy ends", old.served).await.unwrap();

    assert!(rest(&mut instance).await.unwrap() == up);
    instance.shutdown().await.unwrap();
    assert!(rest(&mut client).await.unwrap() == down);
    assert_eq!(next.drained().await, Traffic::Idle);
}

#[tokio::test]
async fn a_connection_that_no_successor_takes_goes_on_until_it_closes_or_is_idle() {
    for idle in [None, Some(IDLE)] {
        let mut rig = Rig::with(idle, 100).await;
        let (mut client, mut instance) = rig.connect().await;
        let mut leaving = rig.entrance.divert(false);
        rig.stop.cancel();
        if idle.is_none() {
            pass(&mut client, &mut instance, b"hello").await;
            rig.drain().await;
            assert!(rig.traffic().await == Traffic::Busy && !rig.served.is_finished());
            reset(client);
        }
        within("the proxy ends", rig.served).await.unwrap();
        assert!(leaving.try_recv().is_err());
    }
}
