//! The built-in proxy loses nothing that an instance could have answered.

mod compared;
mod h2c;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use usher_testkit::{Process, wait};

use self::wire::{Backend, Message, Script, Wire};
use super::{http_args, installed, wait_for_state};
use crate::harness::Fleet;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
const POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 5\r\n\r\norder";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone";

/// A proxy with one instance, on whose port the test puts a server of its own.
struct Site {
    front: SocketAddr,
    back: SocketAddr,
    router: Arc<Process>,
    fleet: Fleet,
}

impl Site {
    fn start() -> Self {
        let (front, back) = (usher_testkit::address(), usher_testkit::address());
        let fleet = installed(&format!(
            "name: shop\nservices:\n  web: {{run: [sleep, '600'], port: {}, ready: {{run: 'true'}}}}\n",
            back.port()
        ));
        let router = fleet.spawn(&http_args("edge", &front.to_string()));
        wait_for_state(&fleet, "edge", "live");
        Self { front, back, router, fleet }
    }

    fn backend(&self, answer: &str) -> Backend {
        let backend = Backend::start(self.back);
        backend.follow(&Script { answer: answer.into(), ..Script::default() });
        backend
    }

    fn status(&self, request: &str) -> String {
        let mut client = Wire::connect(self.front);
        client.write(request).unwrap();
        client.response(false).unwrap().start
    }
}

#[test]
fn an_early_413_reaches_a_client_that_sends_all_before_it_reads() {
    let site = Site::start();
    let (backend, body) = (site.backend(""), vec![0; 8 << 20]);
    for connection in ["close", "keep-alive"].repeat(10) {
        let answer = format!(
            "HTTP/1.1 413 Too Large\r\nConnection: {connection}\r\nContent-Length: 2\r\n\r\nno"
        );
        backend.follow(&Script { answer, early: true, then_close: true });
        let mut client = Wire::connect(site.front);
        client
            .write(&format!(
                "PUT / HTTP/1.1\r\nHost: shop\r\nContent-Length: {}\r\n\r\n",
                body.len()
            ))
            .unwrap();
        client.write_bytes(&body).expect("the upload was reset");
        let response = client.response(false).unwrap();
        assert_eq!((&*response.start, &*response.body), ("413", "no"));
    }
}

#[test]
fn a_client_that_waits_for_100_continue_gets_it_once() {
    let site = Site::start();
    let backend = site.backend(&format!("HTTP/1.1 100 Continue\r\n\r\n{OK}"));
    let mut client = Wire::connect(site.front);
    client.write(&POST.replace("\r\norder", "Expect: 100-continue\r\n\r\n")).unwrap();
    assert_eq!(client.response(false).unwrap().start, "100");
    client.write("order").unwrap();
    assert_eq!(client.response(false).unwrap().body, "done");
    assert_eq!(backend.seen()[0].body, "order");
}

#[test]
fn every_502_is_logged_with_its_cause_or_counted() {
    let site = Site::start();
    assert_eq!(site.status(GET), "502");
    site.router.wait_for_log(&format!("502: cannot reach {}", site.back));
    site.router.wait_for_log("Connection refused");

    let _backend = site.backend(&OK.replace(": 4", ": four"));
    (1..200).for_each(|_| assert_eq!(site.status(GET), "502"));
    site.router
        .wait_for_log(&format!("502: no valid answer from {}: invalid content-length", site.back));
    let lines = || site.router.log().matches("502: ").count();
    let count =
        |line: &str| line.split_once(" more failed")?.0.rsplit(' ').next()?.parse::<usize>().ok();
    wait::equal("all are accounted for", 200, || {
        lines() + site.router.log().lines().filter_map(count).sum::<usize>()
    });
    assert!(lines() < 200);
}

#[test]
fn forwarding_headers_are_believed_only_from_a_trusted_proxy() {
    let site = Site::start();
    let backend = site.backend(OK);
    // Any address in 127.0.0.0/8 is this host's, and only 127.0.0.1 is trusted.
    let forwarded = |from: &str| {
        let mut curl = site.fleet.program("curl");
        curl.args([
            "-sS",
            "--interface",
            from,
            "-H",
            "Forwarded: proto=https",
            &site.front.to_string(),
        ]);
        crate::harness::Output::of(&mut curl).expect_code(0);
        backend
            .seen()
            .remove(0)
            .headers
            .into_iter()
            .find(|(name, _)| name == "forwarded")
            .map(|it| it.1)
    };
    assert_eq!(forwarded("127.0.0.1").as_deref(), Some("proto=https, for=127.0.0.1"));
    assert_eq!(forwarded("127.0.0.2"), None);
}
