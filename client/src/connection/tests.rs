//! Against small servers that play a leader, a standby and worse.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Notify;
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status};
use usher_proto::v1::lease_service_server::{LeaseService, LeaseServiceServer};
use usher_proto::{LEADER_METADATA, v1};

use super::*;

const IMPATIENT: Patience = Patience { unreachable: Duration::ZERO, leaderless: Duration::MAX };

/// Lists one lease named after itself, or else fails with its status.
struct Actor(Result<&'static str, Status>);

#[tonic::async_trait]
impl LeaseService for Actor {
    async fn list_leases(
        &self,
        _: Request<v1::ListLeasesRequest>,
    ) -> Result<Response<v1::ListLeasesResponse>, Status> {
        let lease = v1::Lease { name: self.0.clone()?.into(), ..Default::default() };
        Ok(Response::new(v1::ListLeasesResponse { leases: vec![lease] }))
    }

    async fn acquire(
        &self,
        _: Request<v1::AcquireRequest>,
    ) -> Result<Response<v1::AcquireResponse>, Status> {
        std::future::pending().await
    }

    async fn renew(
        &self,
        _: Request<v1::RenewRequest>,
    ) -> Result<Response<v1::RenewResponse>, Status> {
        Err(Status::failed_precondition("lost"))
    }

    async fn release(
        &self,
        _: Request<v1::ReleaseRequest>,
    ) -> Result<Response<v1::ReleaseResponse>, Status> {
        Err(Status::permission_denied("viewers may not"))
    }
}

type Running = AbortOnDropHandle<()>;

async fn listen() -> (Address, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (listener.local_addr().unwrap().into(), listener)
}

async fn serve(actor: Actor) -> (Address, Running) {
    let (address, listener) = listen().await;
    let server = Server::builder()
        .serve_with_incoming(LeaseServiceServer::new(actor), TcpListenerStream::new(listener));
    (address, Running::new(tokio::spawn(async { server.await.unwrap() })))
}

fn standby(leader: &Address) -> Actor {
    let mut status = Status::unavailable("standing by");
    status.metadata_mut().insert(LEADER_METADATA, leader.to_string().parse().unwrap());
    Actor(Err(status))
}

fn client(coordinators: &[&Address]) -> Client {
    let coordinators = coordinators.iter().copied().cloned().collect();
    Client::new(Config { coordinators, tls_dir: None, insecure: true }).unwrap()
}

async fn who_leads(client: &Client) -> Result<String, Error> {
    let list =
        |link: Link| async move { link.leases().list_leases(v1::ListLeasesRequest {}).await };
    Ok(client.redial(IMPATIENT).open(list).await?.1.leases.remove(0).name)
}

fn nowhere() -> (Address, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (Address::in_data_dir(dir.path()), dir)
}

#[tokio::test]
async fn a_standby_leads_the_client_to_a_leader_that_it_was_never_told_of() {
    let (leader, _leader) = serve(Actor(Ok("leader"))).await;
    let (standby, _standby) = serve(standby(&leader)).await;
    assert_eq!(who_leads(&client(&[&standby])).await.unwrap(), "leader");
}

#[tokio::test]
async fn dead_frozen_and_misinformed_coordinators_are_passed_over() {
    let (dead, _dir) = nowhere();
    let (frozen, _never_accepts) = listen().await;
    let (misinformed, _misinformed) = serve(standby(&frozen)).await;
    let (leader, _leader) = serve(Actor(Ok("leader"))).await;
    let client = client(&[&dead, &frozen, &misinformed, &leader]);
    assert_eq!(who_leads(&client).await.unwrap(), "leader");
}

#[tokio::test]
async fn a_client_keeps_its_place_in_a_busy_leaders_queue() {
    let (leader, _leader) = serve(Actor(Ok("leader"))).await;
    let (busy, queue) = listen().await;
    let (standby, _standby) = serve(standby(&busy)).await;
    let client = client(&[&standby]);
    for _ in 0..2 {
        let link = client.link().await.unwrap();
        link.failed(link.leases().list_leases(v1::ListLeasesRequest {}).await.unwrap_err());
    }
    let serve_only_the_first = async {
        let (mut near, _) = queue.accept().await.unwrap();
        let mut far = tokio::net::TcpStream::connect(leader.to_string()).await.unwrap();
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    };
    tokio::select! {
        _ = serve_only_the_first => panic!("the client gave up its place"),
        who = who_leads(&client) => assert_eq!(who.unwrap(), "leader"),
    }
}

#[tokio::test]
async fn a_call_ends_when_its_coordinator_freezes() {
    let (Address::Tcp { host, port }, _leader) = serve(Actor(Ok("leader"))).await else {
        unreachable!()
    };
    let (address, listener) = listen().await;
    let freeze = Notify::new();
    let relay = async {
        let (mut near, _) = listener.accept().await.unwrap();
        let mut far = tokio::net::TcpStream::connect((host, port)).await.unwrap();
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
            () = freeze.notified() => {}
        }
        std::future::pending().await
    };
    let call = async {
        let link = client(&[&address]).link().await.unwrap();
        freeze.notify_one();
        link.failed(link.leases().acquire(v1::AcquireRequest::default()).await.unwrap_err())
    };
    let error = tokio::select! { error = relay => error, error = call => error };
    assert!(matches!(error, Error::NoLeader(_)), "{error}");
}

#[tokio::test]
async fn the_leaders_own_refusals_are_not_retried() {
    let (leader, _leader) = serve(Actor(Ok("leader"))).await;
    let client = client(&[&leader]);
    let renew =
        client.call(|link| async move { link.leases().renew(v1::RenewRequest::default()).await });
    assert_eq!(renew.await.unwrap_err().code(), Code::FailedPrecondition);
    let release = client
        .call(|link| async move { link.leases().release(v1::ReleaseRequest::default()).await });
    assert!(matches!(release.await, Err(Error::Denied(_))));
}

#[tokio::test]
async fn every_unreachable_address_is_named() {
    let ((first, _a), (second, _b)) = (nowhere(), nowhere());
    let Err(Error::Unreachable(why)) = who_leads(&client(&[&first, &second])).await else {
        panic!("something answered")
    };
    assert!(why.contains(&first.to_string()) && why.contains(&second.to_string()), "{why}");
}

#[tokio::test]
async fn a_server_that_is_no_coordinator_is_told_from_one_that_wants_tls() {
    for (greeting, denied) in
        [(&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], false), (b"\x15\x03\x03", true)]
    {
        let (address, listener) = listen().await;
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(greeting).await.unwrap();
            stream
        };
        let client = client(&[&address]);
        let error = tokio::join!(server, who_leads(&client)).1.unwrap_err();
        assert_eq!(matches!(error, Error::Denied(_)), denied, "{error}");
    }
}

#[tokio::test]
async fn plain_tcp_needs_consent_even_when_a_standby_points_to_it() {
    let (leader, _leader) = serve(Actor(Ok("leader"))).await;
    let config =
        |address: &Address| Config { coordinators: vec![address.clone()], ..Config::default() };
    assert!(matches!(Client::new(config(&leader)), Err(ConfigError::Plaintext(_))));

    let (socket, dir) = nowhere();
    let listener = UnixListener::bind(dir.path().join(usher_proto::SOCKET_NAME)).unwrap();
    let service = LeaseServiceServer::new(standby(&leader));
    let server = Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener));
    let _standby = AbortOnDropHandle::new(tokio::spawn(server));
    let refused = who_leads(&Client::new(config(&socket)).unwrap()).await;
    assert!(matches!(refused, Err(Error::Unreachable(why)) if why.contains("--insecure")));
    assert_eq!(who_leads(&client(&[&socket])).await.unwrap(), "leader");
}

#[test]
fn a_child_gets_paths_that_hold_in_any_folder() {
    let coordinators = Address::list("unix:data/usher.sock,a").unwrap();
    let env = Config { coordinators, tls_dir: Some(PathBuf::from("tls")), insecure: false }.env();
    let here = std::env::current_dir().unwrap();
    let addresses = format!("unix:{}/data/usher.sock,a:7480", here.display());
    let expected =
        [("USHER_COORDINATOR", addresses.into()), ("USHER_TLS_DIR", here.join("tls").into())];
    assert_eq!(env, expected);
}
