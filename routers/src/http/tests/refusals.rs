//! HTTP/2 endpoints that turn a request away.

use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, Request, Response};
use hyper::body::Bytes;
use tokio::sync::mpsc;

use super::h2c::post;
use super::*;
use crate::http::upload::KEEP_LIMIT;

/// A gRPC call with a body of this length and a trailer. Returns the status of its answer.
async fn call(front: SocketAddr, length: usize) -> u16 {
    let stream = TcpStream::connect(front).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(stream).await.unwrap();
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::post("http://shop.test/call").header("content-type", "application/grpc");
    let (response, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
    body.send_data(Bytes::from(pattern(length)), false).unwrap();
    body.send_trailers(HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())])).unwrap();
    within("an answer comes", response).await.unwrap().status().as_u16()
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

type Requests = mpsc::UnboundedReceiver<(Request<RecvStream>, SendResponse<Bytes>)>;

/// The requests on the proxy's next connection.
async fn requests(rig: &Rig) -> Requests {
    let mut connection = h2::server::handshake(rig.accept().await.0).await.unwrap();
    let (sender, requests) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(request)) = connection.accept().await {
            sender.send(request).ok();
        }
    });
    requests
}

struct Taken {
    body: RecvStream,
    read: Vec<u8>,
    reply: SendResponse<Bytes>,
}

impl Taken {
    /// Reads its body until there is `enough` of it.
    async fn read(requests: &mut Requests, enough: usize) -> Self {
        let (request, reply) = within("a request comes", requests.recv()).await.unwrap();
        let (mut body, mut read) = (request.into_body(), Vec::new());
        while read.len() < enough {
            let data = within("data comes", body.data()).await.unwrap().unwrap();
            body.flow_control().release_capacity(data.len()).unwrap();
            read.extend(data);
        }
        Self { body, read, reply }
    }
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_whole_however_much_of_it_was_read() {
    for (length, read) in [(5, 5), (KEEP_LIMIT, KEEP_LIMIT), (3 * KEEP_LIMIT, 1)] {
        let rig = Rig::start().await;
        let status = tokio::spawn(call(rig.front, length));
        let mut requests = requests(&rig).await;
        Taken::read(&mut requests, read).await.reply.send_reset(Reason::REFUSED_STREAM);
        let mut second = Taken::read(&mut requests, length).await;
        assert!(second.read == pattern(length));
        assert_eq!(second.body.trailers().await.unwrap().unwrap()["sum"], "7");
        second.reply.send_response(Response::new(()), true).unwrap();
        assert_eq!(status.await.unwrap(), 200);
    }
}

#[tokio::test]
async fn a_stream_that_was_not_refused_or_is_no_longer_kept_gets_502() {
    for (length, reason) in [(5, Reason::INTERNAL_ERROR), (KEEP_LIMIT + 1, Reason::REFUSED_STREAM)]
    {
        let rig = Rig::start().await;
        let status = tokio::spawn(call(rig.front, length));
        Taken::read(&mut requests(&rig).await, length).await.reply.send_reset(reason);
        assert_eq!(status.await.unwrap(), 502);
    }
}

#[tokio::test]
async fn a_goaway_sends_again_only_the_streams_after_its_last() {
    for (last, status) in [('\0', 200), ('\x01', 502)] {
        let rig = Rig::start().await;
        let response = tokio::spawn(post(rig.front, "application/grpc"));
        let mut server = rig.accept().await;
        server.read_to("order").await;
        server
            .write(&format!("\0\0\0\x04\0\0\0\0\0\0\0\x08\x07\0\0\0\0\0\0\0\0{last}\0\0\0\0"))
            .await;
        server.0.shutdown().await.unwrap();
        if status == 200 {
            Taken::read(&mut requests(&rig).await, 5)
                .await
                .reply
                .send_response(Response::new(()), true)
                .unwrap();
        }
        assert_eq!(response.await.unwrap().status(), status);
    }
}
