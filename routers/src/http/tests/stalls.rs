//! Clients that do nothing, and what becomes of a drain when the proxy gives up on them.

use std::time::Duration;

use super::*;
use crate::http::patience::TEST_LIMIT;

async fn impatient() -> Rig {
    TEST_LIMIT.set(Duration::from_millis(600));
    Rig::start().await
}

async fn assert_cut(rig: &mut Rig, reason: &str) {
    rig.drained().await;
    // The router applies again before it asks.
    rig.balancer.apply(&crate::fixtures::targets(&[], &[rig.back()])).await.unwrap();
    let traffic = rig.traffic().await;
    assert!(matches!(traffic, Traffic::Cut(why) if why.contains(reason)), "{traffic:?}");
}

#[tokio::test]
async fn an_upload_that_stalls_gets_408_and_does_not_spoil_a_later_drain() {
    let mut rig = impatient().await;
    let (mut client, mut server, _) = rig.begin(&POST.replace("order", "or"), "\r\n\r\nor").await;
    assert!(client.closed().await.starts_with("HTTP/1.1 408"));
    assert_eq!(server.closed().await, "");
    rig.route(&[]).await;
    assert_eq!(rig.traffic().await, Traffic::Idle);
}

#[tokio::test]
async fn an_upload_that_is_given_up_during_a_drain_is_reported_as_cut() {
    for answer in ["", OK] {
        let mut rig = impatient().await;
        let (_client, mut server, _) = rig.begin(&POST.replace("order", "or"), "\r\n\r\nor").await;
        server.write(answer).await;
        rig.route(&[]).await;
        assert_cut(&mut rig, "stalled").await;
    }
}

#[tokio::test]
async fn a_slow_upload_and_a_slow_answer_outlast_the_limit() {
    let rig = impatient().await;
    let (mut client, mut server, _) = rig.begin(&POST.replace("order", ""), "\r\n\r\n").await;
    for byte in ["o", "r", "d", "e", "r"] {
        tokio::time::sleep(TEST_LIMIT.get() / 3).await;
        client.write(byte).await;
    }
    server.read_to("order").await;
    tokio::time::sleep(TEST_LIMIT.get() * 2).await;
    server.write(OK).await;
    assert!(client.read_to("done").await.starts_with("http/1.1 200"));
}

#[tokio::test]
async fn a_client_that_stops_reading_is_given_up() {
    let mut rig = impatient().await;
    let (_client, mut server, _) = rig.begin(POST, "order").await;
    rig.route(&[]).await;
    server.write("HTTP/1.1 200 OK\r\n\r\n").await;
    let endless = async { while server.0.write_all(&[0; 65536]).await.is_ok() {} };
    within("the proxy hangs up", endless).await;
    assert_cut(&mut rig, "stopped reading").await;
}

#[tokio::test]
async fn a_request_that_stays_silent_after_its_client_has_closed_is_given_up() {
    for answer in ["", "HTTP/1.1 200 OK\r\n\r\nevent"] {
        let mut rig = impatient().await;
        let (mut client, mut server, _) = rig.begin(POST, "order").await;
        server.write(answer).await;
        rig.route(&[]).await;
        client.0.shutdown().await.unwrap();
        assert_cut(&mut rig, "closed its side").await;
        assert_eq!(server.closed().await, "");
    }
}
