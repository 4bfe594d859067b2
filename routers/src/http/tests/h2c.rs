use std::convert::Infallible;

use http::{HeaderMap, Request, Response, Version};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::*;
use crate::http::http2::STREAMS;

pub(super) async fn post(front: SocketAddr, kind: &'static str) -> Response<Incoming> {
    let stream = TokioIo::new(TcpStream::connect(front).await.unwrap());
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post("http://shop.test/call").header("content-type", kind);
    let request = request.header("te", "trailers").header("cookie", "a=1").header("cookie", "b=2");
    let request = request.body(Full::<Bytes>::from("order")).unwrap();
    within("an answer comes", sender.send_request(request)).await.unwrap()
}

#[tokio::test]
async fn a_stream_goes_over_h2c_with_its_trailers_and_is_in_flight_until_it_ends() {
    for kind in ["application/grpc", "text/plain"] {
        let mut rig = Rig::start().await;
        let response = tokio::spawn(post(rig.front, kind));
        if kind == "text/plain" {
            rig.accept().await.write("\0\0\0\x04\0\0\0\0\0").await;
        }
        let (frames, body) = mpsc::channel::<Result<_, Infallible>>(2);
        let body = std::sync::Mutex::new(Some(StreamBody::new(ReceiverStream::new(body))));
        let service = service_fn(move |request: Request<Incoming>| {
            assert_eq!(request.version(), Version::HTTP_2);
            assert_eq!(request.uri(), "http://shop.test/call");
            assert_eq!(request.headers()["te"], "trailers");
            std::future::ready(
                body.lock().unwrap().take().map(Response::new).ok_or("a second call"),
            )
        });
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        let stream = TokioIo::new(rig.accept().await.0);
        let connection = tokio::spawn(server.serve_connection(stream, service));

        let mut body = response.await.unwrap().into_body();
        rig.route(&[]).await;
        frames.send(Ok(Frame::data(Bytes::from("first")))).await.unwrap();
        let first = within("data comes", body.frame()).await.unwrap().unwrap();
        assert_eq!(first.into_data().unwrap(), "first");
        assert!(rig.is_busy().await);

        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        frames.send(Ok(Frame::trailers(trailers.clone()))).await.unwrap();
        let rest = within("the body ends", body.collect()).await.unwrap();
        assert_eq!(rest.trailers(), Some(&trailers));
        rig.drained().await;
        within("the connection is closed", connection).await.unwrap().ok();
    }
}

#[tokio::test]
async fn an_endpoint_with_no_http2_gets_the_request_in_http1() {
    let rig = Rig::start().await;
    let response = tokio::spawn(post(rig.front, "text/plain"));
    rig.accept().await.write("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let mut server = rig.accept().await;
    let seen = server.read_to("order").await;
    for line in ["post /call http/1.1\r\n", "host: shop.test\r\n", "cookie: a=1; b=2\r\n"] {
        assert!(seen.contains(line), "{seen}");
    }
    server.write(OK).await;
    let body = within("the body ends", response.await.unwrap().into_body().collect()).await;
    assert_eq!(body.unwrap().to_bytes(), "done");
}

#[tokio::test]
async fn a_cancelled_request_is_in_flight_until_its_http1_endpoint_has_noticed() {
    let mut rig = Rig::start().await;
    let response = tokio::spawn(post(rig.front, "text/plain"));
    rig.accept().await.write("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let mut server = rig.accept().await;
    server.read_to("order").await;
    rig.route(&[]).await;
    response.abort();
    server.closed().await;
    assert!(rig.is_busy().await);
    server.hang_up().await;
    rig.drained().await;
    assert_eq!(rig.traffic().await, Traffic::Idle);
}

#[tokio::test]
async fn an_endpoint_that_is_too_busy_to_say_what_it_speaks_gets_the_request_in_http1() {
    let rig = Rig::start().await;
    let response = tokio::spawn(post(rig.front, "text/plain"));
    let _unanswered = rig.accept().await;
    let mut server = rig.accept().await;
    server.read_to("order").await;
    server.write(OK).await;
    assert_eq!(response.await.unwrap().status(), 200);
}

/// Accepts a connection, and answers each request on it with a body that never ends. Once `retire`
/// is cancelled, it tells the proxy to go away.
async fn endless(rig: &Rig, retire: CancellationToken) -> AbortOnDropHandle<()> {
    let body = || StreamBody::new(tokio_stream::pending::<Result<Frame<Bytes>, Infallible>>());
    let service = service_fn(move |_| async move { Ok::<_, Infallible>(Response::new(body())) });
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(STREAMS as u32);
    let mut connection =
        Box::pin(server.serve_connection(TokioIo::new(rig.accept().await.0), service));
    AbortOnDropHandle::new(tokio::spawn(async move {
        if retire.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }))
}

#[tokio::test]
async fn streams_that_fill_a_connection_hold_no_other_request_back() {
    let (rig, never) = (Rig::start().await, CancellationToken::new());
    let calls = async {
        let mut streams = Vec::new();
        for _ in 0..=STREAMS {
            streams.push(post(rig.front, "application/grpc").await);
        }
        streams
    };
    let servers =
        async { (endless(&rig, never.clone()).await, endless(&rig, never.clone()).await) };
    let (streams, _servers) = tokio::join!(calls, servers);
    assert!(streams.iter().all(|stream| stream.status() == 200));
}

#[tokio::test]
async fn a_connection_that_was_told_to_go_away_costs_no_call() {
    let (rig, retire) = (Rig::start().await, CancellationToken::new());
    let call = || post(rig.front, "application/grpc");
    let (_stream, _old) = tokio::join!(call(), endless(&rig, retire.clone()));
    retire.cancel();
    rig.catch_up().await;
    let (answer, _new) = tokio::join!(call(), endless(&rig, CancellationToken::new()));
    assert_eq!(answer.status(), 200);
}
