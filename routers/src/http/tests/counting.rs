use std::convert::Infallible;

use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Bytes;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::*;
use crate::fixtures::counted;

#[tokio::test]
async fn an_answer_is_an_error_if_it_is_a_5xx_or_missing_or_cut() {
    for (answer, errors) in [
        (OK, 0),
        ("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", 0),
        ("HTTP/1.1 500 Oh\r\nContent-Length: 0\r\n\r\n", 1),
        ("HTTP/1.1 500 Oh\r\nContent-Length: 9\r\n\r\ncut", 1),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", 1),
        ("", 1),
    ] {
        let rig = Rig::start().await;
        let mut counter = rig.balancer.counter().unwrap();
        let request = POST.replace("Host:", "Connection: close\r\nHost:");
        let (mut client, mut server, _) = rig.begin(&request, "order").await;
        assert_eq!(counted(&mut *counter).await, [], "its outcome is not known yet");
        server.write(answer).await;
        server.hang_up().await;
        client.closed().await;
        assert_eq!(counted(&mut *counter).await, [(rig.back(), 1, errors)], "{answer}");
    }
}

#[tokio::test]
async fn a_stream_counts_at_its_head_and_a_clients_own_fault_is_no_error() {
    let rig = Rig::start().await;
    let mut counter = rig.balancer.counter().unwrap();
    let (mut client, mut server, _) = rig.begin(POST, "order").await;
    server.write("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nfirst").await;
    client.read_to("first").await;
    assert_eq!(counted(&mut *counter).await, [(rig.back(), 1, 0)]);

    let chunked = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nzz\r\n";
    let (mut client, _server, _) = rig.begin(chunked, "zz").await;
    client.write("no size\r\n").await;
    assert!(client.read_to("\r\n").await.contains("400"));
    assert_eq!(counted(&mut *counter).await, []);
}

#[tokio::test]
async fn a_failed_connection_counts_though_a_retry_hid_it() {
    let (mut rig, dead) = (Rig::start().await, usher_testkit::address());
    let mut counter = rig.balancer.counter().unwrap();
    rig.route(&[rig.back(), dead]).await;
    for _ in 0..2 {
        let (mut client, mut server, _) = rig.begin(POST, "order").await;
        server.write(&OK.replace("Content", "Connection: close\r\nContent")).await;
        client.read_to("done").await;
    }
    let mut wanted = [(rig.back(), 2, 0), (dead, 1, 1)];
    wanted.sort();
    assert_eq!(counted(&mut *counter).await, wanted);
}

#[tokio::test]
async fn a_grpc_status_in_the_trailers_counts_if_it_blames_the_server() {
    for (status, errors) in [(0, 0), (5, 0), (13, 1)] {
        let rig = Rig::start().await;
        let mut counter = rig.balancer.counter().unwrap();
        let response = tokio::spawn(h2c::post(rig.front, "application/grpc"));
        let service = service_fn(move |_| async move {
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]);
            let frames = [Ok::<_, Infallible>(Frame::<Bytes>::trailers(trailers))];
            Ok::<_, Infallible>(Response::new(StreamBody::new(tokio_stream::iter(frames))))
        });
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(rig.accept().await.0), service));
        within("the body ends", response.await.unwrap().into_body().collect()).await.unwrap();
        assert_eq!(counted(&mut *counter).await, [(rig.back(), 1, errors)], "{status}");
    }
}
