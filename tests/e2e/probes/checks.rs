//! Single checks, against real servers.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use usher_model::spec::{Check, Context, Probe, format1};
use usher_process::probe::{self, Answer, Away, Failure};
use usher_testkit::wait;

use super::with_app;
use crate::harness::{Fleet, Output};

fn serve(fleet: &Fleet, args: &[&str]) -> SocketAddr {
    let (address, mut python) = (usher_testkit::address(), fleet.program("python3"));
    python.args(["app.py", "127.0.0.1"]).args(args).env("PORT", address.port().to_string());
    fleet.spawn_as("app", &mut python).wait_for_log("listening");
    address
}

/// Writes `tls.crt` and `tls.key`, which nobody has signed and which name another host.
fn certify(fleet: &Fleet) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other \
                   -keyout tls.key -out tls.crt";
    Output::of(fleet.program("openssl").args(request.split(' '))).expect_code(0);
}

fn get(path: &str) -> Probe {
    Probe { timeout: wait::BOUND, ..Probe::new(Check::Http(path.into())) }
}

async fn check(probe: Probe, at: SocketAddr) -> Result<(), Failure> {
    let ports = [(String::new(), at.port())].into();
    probe::check(&probe, at.ip(), &ports, &Context::default(), &BTreeMap::new(), false).await
}

async fn answer(probe: Probe, at: SocketAddr) -> Answer {
    match check(probe, at).await {
        Err(Failure::Http { answer, .. }) => answer,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_listed_status_passes_and_no_redirect_leads_away_or_on_for_ever() {
    let fleet = with_app(Fleet::empty());
    let app = serve(&fleet, &[]);
    let only = |status: &str, path| Probe { status: vec![status.parse().unwrap()], ..get(path) };
    check(only("301", "/secure"), app).await.unwrap();
    check(only("401", "/to/to/401"), app).await.unwrap();
    assert!(matches!(answer(only("401", "/"), app).await, Answer::Status(status) if status == 200));
    assert!(matches!(answer(get("/loop"), app).await, Answer::Loops));

    let neighbour = TcpListener::bind(usher_testkit::address()).unwrap();
    neighbour.set_nonblocking(true).unwrap();
    let away = get(&format!("/port/{}", neighbour.local_addr().unwrap().port()));
    assert!(matches!(answer(away, app).await, Answer::Leaves(_, Away::Host)));
    assert!(neighbour.accept().is_err());
}

#[tokio::test]
async fn a_body_that_never_ends_passes_only_as_in_format_1() {
    let fleet = with_app(Fleet::empty());
    let app = serve(&fleet, &[]);
    assert!(matches!(answer(get("/endless"), app).await, Answer::Endless(_)));
    check(Probe { status: format1::status(), ..get("/endless") }, app).await.unwrap();
    let stalled = check(Probe { timeout: Duration::from_millis(500), ..get("/stall") }, app).await;
    // On a busy machine the head may be late too.
    assert!(matches!(
        stalled,
        Err(Failure::Http { answer: Answer::Endless(_), .. } | Failure::Silent(..))
    ));
}

#[tokio::test]
async fn an_https_check_takes_any_certificate_but_no_half_answer() {
    let fleet = with_app(Fleet::empty());
    certify(&fleet);
    let (secure, plain) = (serve(&fleet, &["tls.crt", "tls.key"]), serve(&fleet, &[]));
    let tls = |path| Probe { tls: true, ..get(path) };
    check(tls("/"), secure).await.unwrap();
    assert!(matches!(answer(tls("/cut"), secure).await, Answer::CutShort(_)));
    assert!(matches!(answer(tls("/to/"), secure).await, Answer::Leaves(_, Away::Scheme)));
    assert!(matches!(answer(get("/"), secure).await, Answer::Missing(_)));
    assert!(matches!(
        check(Probe { timeout: Duration::from_secs(1), ..tls("/") }, plain).await,
        Err(Failure::Tls(..) | Failure::Silent(..))
    ));
}

#[tokio::test]
async fn a_grpc_check_sends_its_headers_over_tls() {
    let fleet = Fleet::empty();
    certify(&fleet);
    let identity = Identity::from_pem(fleet.read("tls.crt"), fleet.read("tls.key"));
    let address = usher_testkit::address();
    let (seen, requests) = std::sync::mpsc::channel();
    let record = tower::util::MapRequestLayer::new(move |request: http::Request<_>| {
        seen.send((request.uri().to_string(), request.headers().get("token").cloned())).unwrap();
        request
    });
    let server = Server::builder().tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server =
        server.layer(record).serve_with_incoming(health, TcpIncoming::bind(address).unwrap());

    let headers = [("Host".into(), "shop.test".into()), ("Token".into(), "t".into())].into();
    let probe = Probe { check: Check::Grpc(String::new()), tls: true, headers, ..get("") };
    tokio::select! {
        checked = check(probe, address) => checked.unwrap(),
        ended = server => panic!("the server ended: {ended:?}"),
    }
    let (uri, token) = requests.try_recv().unwrap();
    assert_eq!(uri, "https://shop.test/grpc.health.v1.Health/Check");
    assert_eq!(token.unwrap(), "t");
}
