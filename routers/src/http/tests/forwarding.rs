use super::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";

#[tokio::test]
async fn an_empty_set_is_answered_with_503() {
    let mut rig = Rig::start().await;
    rig.route(&[]).await;
    assert!(rig.send(GET).await.read_to("\r\n").await.contains("503"));
}

#[tokio::test]
async fn a_request_that_comes_before_the_first_set_waits_for_it() {
    let mut rig = Rig::unloaded().await;
    let _client = rig.send(POST).await;
    rig.catch_up().await;
    rig.route(&[rig.back()]).await;
    rig.accept().await.read_to("order").await;
}

#[tokio::test]
async fn an_endpoint_that_refuses_connections_is_passed_over_and_502_comes_if_all_do() {
    let mut rig = Rig::start().await;
    let dead = usher_testkit::address();
    rig.route(&[dead, rig.back()]).await;
    for _ in 0..2 {
        let (_client, server) = rig.exchange().await;
        server.hang_up().await;
    }
    rig.route(&[dead]).await;
    assert!(rig.send(POST).await.read_to("\r\n").await.contains("502"));
}

#[tokio::test]
async fn a_pooled_connection_that_the_endpoint_has_closed_costs_no_post() {
    let rig = Rig::start().await;
    let (mut client, server) = rig.exchange().await;
    server.hang_up().await;
    client.write(POST).await;
    let mut server = rig.accept().await;
    server.read_to("order").await;
    server.write(OK).await;
    assert!(client.read_to("done").await.starts_with("http/1.1 200"));
}

/// Sends `request` until the pool, which a stall may have emptied, carries it on an old connection.
async fn reuse(rig: &Rig, request: &str) -> (Wire, Wire) {
    within("a connection is used again", async {
        loop {
            let (mut client, mut server) = rig.exchange().await;
            client.write(request).await;
            if server.0.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
                server.read_to("\r\n\r\n").await;
                return (client, server);
            }
            drop(rig.accept().await);
        }
    })
    .await
}

#[tokio::test]
async fn a_request_lost_on_a_pooled_connection_is_repeated_only_if_that_is_harmless() {
    let rig = Rig::start().await;
    let (mut client, _) = reuse(&rig, POST).await;
    assert!(client.read_to("\r\n").await.contains("502"));

    let (mut client, _) = reuse(&rig, GET).await;
    let mut server = rig.accept().await;
    assert!(server.read_to("\r\n\r\n").await.starts_with("get / "));
    server.write(OK).await;
    assert!(client.read_to("done").await.starts_with("http/1.1 200"));
}

#[tokio::test]
async fn forwarded_headers_are_added_and_those_of_one_hop_are_taken_out() {
    let rig = Rig::start().await;
    let request = "GET http://shop.test/a?b HTTP/1.1\r\nHost: other\r\nConnection: x-hop\r\nX-Hop: 1\r\n\
        X-Forwarded-For: 192.0.2.1\r\nForwarded: for=192.0.2.1\r\nKeep-Alive: 5\r\nX-Kept: 1\r\n\r\n";
    let (mut client, mut server, seen) = rig.begin(request, "\r\n\r\n").await;
    let mut lines: Vec<_> = seen.trim().lines().collect();
    lines.sort_unstable();
    let expected = [
        "forwarded: for=192.0.2.1, for=127.0.0.1",
        "get /a?b http/1.1",
        "host: shop.test",
        "x-forwarded-for: 192.0.2.1, 127.0.0.1",
        "x-forwarded-host: shop.test",
        "x-forwarded-proto: http",
        "x-kept: 1",
    ];
    assert_eq!(lines, expected);

    server.write("HTTP/1.0 200 OK\r\nConnection: close\r\n\r\ndone").await;
    drop(server);
    let answer = client.read_to("done\r\n0\r\n\r\n").await;
    assert!(answer.starts_with("http/1.1 200") && !answer.contains("close"), "{answer}");
}

#[tokio::test]
async fn a_chunked_body_reaches_an_endpoint_that_last_answered_in_http_1_0() {
    let rig = Rig::start().await;
    let (mut client, mut old, _) = rig.begin(POST, "order").await;
    old.write("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 4\r\n\r\ndone").await;
    client.read_to("done").await;
    let chunked = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n5\r\norder\r\n0\r\n\r\n";
    client.write(chunked).await;
    assert_eq!(old.closed().await, "");
    rig.accept().await.read_to("order").await;
}

#[tokio::test]
async fn an_interim_response_is_passed_on_before_the_final_one_exists() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(GET, "\r\n\r\n").await;
    server.write("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n").await;
    assert_eq!(
        client.read_to("\r\n\r\n").await,
        "http/1.1 103 early hints\r\nlink: </a.css>\r\n\r\n"
    );
    server.write(OK).await;
    assert!(client.read_to("done").await.starts_with("http/1.1 200"));
}

#[tokio::test]
async fn what_an_untrusted_client_says_of_its_origin_is_replaced() {
    let mut rig = Rig::trusting(vec!["10.0.0.0/8".parse().unwrap()]).await;
    rig.route(&[rig.back()]).await;
    let request = "GET / HTTP/1.1\r\nHost: shop\r\nX-Forwarded-For: 10.0.0.1\r\nForwarded: proto=https\r\n\
        X-Forwarded-Proto: https\r\nX-Forwarded-Host: bank\r\nX-Forwarded-Port: 443\r\nX_Forwarded_Ssl: on\r\n\r\n";
    let (_client, _server, seen) = rig.begin(request, "\r\n\r\n").await;
    let mut lines: Vec<_> = seen.trim().lines().skip(1).collect();
    lines.sort_unstable();
    let expected = [
        "host: shop",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: shop",
        "x-forwarded-proto: http",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_chunked_body_is_streamed_with_one_framing_whatever_the_method() {
    let rig = Rig::start().await;
    let request = "GET / HTTP/1.1\r\nHost: shop\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\
        \r\n5\r\nfirst\r\n";
    let (mut client, mut server, seen) = rig.begin(request, "first\r\n").await;
    assert!(seen.contains("transfer-encoding: chunked") && !seen.contains("content-length"));
    client.write("0\r\n\r\n").await;
    server.read_to("0\r\n\r\n").await;
}

#[tokio::test]
async fn a_response_that_breaks_off_does_not_look_whole() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(POST, "order").await;
    server.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").await;
    client.read_to("half\r\n").await;
    drop(server);
    assert_eq!(client.closed().await, "");
}

#[tokio::test]
async fn the_answer_to_head_keeps_its_length_and_the_connection() {
    let rig = Rig::start().await;
    let (mut client, mut server, _) = rig.begin(&GET.replace("GET", "HEAD"), "\r\n\r\n").await;
    server.write(&OK.replace("done", "")).await;
    assert!(client.read_to("\r\n\r\n").await.contains("content-length: 4\r\n"));
    server.hang_up().await;
    client.write(POST).await;
    rig.accept().await.read_to("order").await;
}
