//! nginx as an h2c instance.

use std::collections::BTreeMap;

use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::*;

/// It stores each PUT in the folder `put`, and ends a connection after 40 requests.
fn start_nginx(site: &Site) {
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            server {{
                listen {} http2;
                keepalive_requests 40;
                http2_max_concurrent_streams 8;
                large_client_header_buffers 4 64k;
                client_max_body_size 1m;
                location / {{ root put; dav_methods PUT; }}
                location /echo {{ add_header x-long $http_x_long; return 204; }}
            }}
        }}\n",
        site.back
    );
    site.fleet.write("nginx.conf", &config);
    std::fs::create_dir(site.fleet.path("put")).unwrap();
    let mut nginx = site.fleet.program(usher_testkit::tool_path("nginx"));
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(site.fleet.dir());
    let nginx = site.fleet.spawn_as("nginx", &mut nginx);
    nginx.wait_until("it listens", || std::net::TcpStream::connect(site.back).is_ok());
}

async fn connect(front: SocketAddr) -> SendRequest<Full<Bytes>> {
    let stream = TcpStream::connect(front).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let mut builder = Builder::new(TokioExecutor::new());
    let handshake = builder.max_header_list_size(1 << 20).handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn put(sender: &mut SendRequest<Full<Bytes>>, name: usize, body: String) -> u16 {
    let request = Request::put(format!("http://shop/{name}")).body(Full::from(body)).unwrap();
    let response = wait::within("an answer comes", sender.send_request(request)).await.unwrap();
    let status = response.status().as_u16();
    response.into_body().collect().await.expect("the answer broke off");
    status
}

#[tokio::test]
async fn goaway_and_refused_stream_from_nginx_cost_no_request_and_repeat_none() {
    let site = Site::start();
    start_nginx(&site);
    let body = |name: usize| format!("{name} ").repeat(if name % 10 == 3 { 30_000 } else { 3 });
    let (sender, mut clients) = (connect(site.front).await, JoinSet::new());
    for client in 0..16 {
        let mut sender = sender.clone();
        clients.spawn(async move {
            let mut statuses = Vec::new();
            for name in client * 25..(client + 1) * 25 {
                statuses.push(put(&mut sender, name, body(name)).await);
            }
            statuses
        });
    }
    let mut counts = BTreeMap::new();
    for status in clients.join_all().await.concat() {
        *counts.entry(status).or_insert(0) += 1;
    }
    // A second PUT of one name would get 204.
    assert_eq!(counts, [(201, 400)].into());
    assert!((0..400).all(|name| site.fleet.read(&format!("put/{name}")) == body(name)));
}

#[tokio::test]
async fn an_early_413_and_long_headers_pass_over_h2c() {
    let site = Site::start();
    start_nginx(&site);
    let mut sender = connect(site.front).await;
    for name in 0..10 {
        assert_eq!(put(&mut sender, name, "x".repeat(4 << 20)).await, 413);
    }
    let long = "a".repeat(30_000);
    let request = Request::get("http://shop/echo").header("x-long", &long).body(Full::default());
    let response = sender.send_request(request.unwrap()).await.unwrap();
    assert_eq!(response.status(), 204);
    assert!(response.headers()["x-long"] == long);
}
