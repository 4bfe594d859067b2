//! Against a leader whose every answer to a renewal the test dictates.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::TcpListenerStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Request;
use tonic::transport::Server;
use usher_proto::v1::lease_service_server::{LeaseService, LeaseServiceServer};

use super::*;
use crate::Config;

const HOUR: Duration = Duration::from_secs(3600);

type Answer = Result<Duration, Status>;

struct Leader {
    renewals: mpsc::Sender<oneshot::Sender<Answer>>,
    grants: AtomicU64,
}

#[tonic::async_trait]
impl LeaseService for Leader {
    async fn acquire(
        &self,
        _: Request<v1::AcquireRequest>,
    ) -> Result<Response<v1::AcquireResponse>, Status> {
        let token = self.grants.fetch_add(1, Ordering::Relaxed);
        Ok(Response::new(v1::AcquireResponse { token, ttl: field::wire_duration(HOUR) }))
    }

    async fn renew(
        &self,
        _: Request<v1::RenewRequest>,
    ) -> Result<Response<v1::RenewResponse>, Status> {
        let (answer, answered) = oneshot::channel();
        self.renewals.send(answer).await.map_err(|_| Status::unavailable("the test is over"))?;
        let ttl = answered.await.map_err(|_| Status::unavailable("no answer"))??;
        Ok(Response::new(v1::RenewResponse { ttl: field::wire_duration(ttl) }))
    }

    async fn release(
        &self,
        _: Request<v1::ReleaseRequest>,
    ) -> Result<Response<v1::ReleaseResponse>, Status> {
        Err(Status::unimplemented("not part of these tests"))
    }

    async fn list_leases(
        &self,
        _: Request<v1::ListLeasesRequest>,
    ) -> Result<Response<v1::ListLeasesResponse>, Status> {
        Err(Status::unimplemented("not part of these tests"))
    }
}

struct Script {
    renewals: mpsc::Receiver<oneshot::Sender<Answer>>,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Script {
    async fn start() -> (Self, Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let coordinators = vec![listener.local_addr().unwrap().into()];
        let client = Client::new(Config { coordinators, tls_dir: None, insecure: true }).unwrap();
        let (sender, renewals) = mpsc::channel(1);
        let leader = LeaseServiceServer::new(Leader { renewals: sender, grants: 1.into() });
        let server =
            Server::builder().serve_with_incoming(leader, TcpListenerStream::new(listener));
        let script = Self { renewals, _server: AbortOnDropHandle::new(tokio::spawn(server)) };
        (script, client)
    }

    /// Answers renewals in turn, and all later ones as the last. Notes when each had arrived.
    async fn answer(&mut self, answers: Vec<Answer>, arrivals: &mut Vec<Time>) -> ! {
        loop {
            let reply = self.renewals.recv().await.unwrap();
            let _ = reply.send(answers[arrivals.len().min(answers.len() - 1)].clone());
            arrivals.push(now().time);
        }
    }

    /// Runs `client` against these answers.
    async fn play<T>(
        &mut self,
        answers: Vec<Answer>,
        client: impl Future<Output = T>,
    ) -> (T, Vec<Time>) {
        let mut arrivals = Vec::new();
        let output = tokio::select! {
            output = client => output,
            never = self.answer(answers, &mut arrivals) => never,
        };
        (output, arrivals)
    }
}

async fn acquire(client: Client) -> Lease {
    Lease::acquire(client, &"billing".parse().unwrap(), "test", HOUR).await.unwrap()
}

fn granted(client: Client, ttl: Duration) -> Lease {
    let grant = Grant { client, name: "billing".parse().unwrap(), token: Token(1), claim: 1 };
    Lease { grant, term: Term { sent: now().time, ttl } }
}

#[tokio::test]
async fn the_deadline_counts_from_before_the_leader_saw_the_renewal() {
    let (mut script, client) = Script::start().await;
    let (lease, arrivals) = script.play(vec![Ok(HOUR)], acquire(client)).await;
    assert!(lease.deadline() <= *arrivals.last().unwrap() + HOUR * 4 / 5);
}

#[tokio::test]
async fn a_grant_that_was_lost_on_its_way_is_waited_for_again() {
    let (mut script, client) = Script::start().await;
    let answers = vec![Err(Status::failed_precondition("expired")), Ok(HOUR)];
    assert_eq!(script.play(answers, acquire(client)).await.0.token(), Token(2));
}

#[tokio::test]
async fn only_the_word_that_it_is_lost_ends_a_lease_before_its_deadline() {
    let (mut script, client) = Script::start().await;
    let mut lease = granted(client, Duration::from_secs(15));
    let answers = vec![
        Err(Status::unavailable("standing by")),
        Err(Status::resource_exhausted("too many requests")),
        Err(Status::failed_precondition("passed on")),
    ];
    let (held, arrivals) = script.play(answers, lease.hold(std::future::pending::<()>())).await;
    assert_eq!(held, Err(Lost::Revoked));
    assert!(arrivals.len() >= 3);
}

#[tokio::test]
async fn work_is_dropped_at_the_deadline_when_the_leader_is_silent() {
    let (_silent, client) = Script::start().await;
    let mut lease = granted(client, Duration::from_millis(50));
    assert_eq!(lease.hold(std::future::pending::<()>()).await, Err(Lost::Expired));
    assert!(now().time >= lease.deadline());
    assert_eq!(lease.hold(async { "work that is ready at once" }).await, Err(Lost::Expired));
}
