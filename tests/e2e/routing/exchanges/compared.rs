//! The same exchanges through the built-in proxy and through HAProxy.

use usher_testkit::{Haproxy, HaproxyOptions};

use super::*;

struct Case {
    name: &'static str,
    request: String,
    script: Script,
    half_close: bool,
    /// The statuses that the client gets, other than 100. `cut` stands for no whole answer.
    statuses: &'static str,
    /// Why HAProxy's result may be another. Without this, all that both ends see must be the same.
    differs: Option<&'static str>,
}

fn case(name: &'static str, request: &str, answer: &str, statuses: &'static str) -> Case {
    let script = Script { answer: answer.into(), ..Script::default() };
    Case { name, request: request.into(), script, half_close: false, statuses, differs: None }
}

impl Case {
    fn then_close(mut self) -> Self {
        self.script.then_close = true;
        self
    }

    fn differs(self, why: &'static str) -> Self {
        Self { differs: Some(why), ..self }
    }

    /// What the client got, and what the backend did.
    fn through(&self, front: SocketAddr, backend: &Backend) -> (Vec<Message>, Vec<Message>) {
        let mut script = self.script.clone();
        if script.then_close {
            // Or the next case might be written to this connection as it closes.
            script.answer = script.answer.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        }
        backend.follow(&script);
        let mut client = Wire::connect(front);
        // A proxy may refuse a request before it has read all of it.
        client.write(&self.request).ok();
        if self.half_close {
            client.half_close();
        }
        let is_final = |status: &&str| !status.starts_with('1');
        let (mut finals, mut got) = (self.statuses.split(' ').filter(is_final).count(), Vec::new());
        while finals > 0 {
            let response = client.response(self.request.starts_with("HEAD"));
            let mut response =
                response.unwrap_or(Message { start: "cut".into(), ..Message::default() });
            finals -= usize::from(is_final(&response.start.as_str()));
            // The wording of a proxy's own answers is its own.
            if response.start.as_str() >= "400" {
                response = Message { start: response.start, ..Message::default() };
            }
            got.extend(Some(response).filter(|response| response.start != "100"));
        }
        (got, backend.seen())
    }
}

fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: shop\r\n{headers}\r\n")
}

fn post(headers: &str, body: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: shop\r\n{headers}\r\n{body}")
}

fn ok(headers: &str) -> String {
    format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 4\r\n\r\ndone")
}

fn many(count: usize) -> String {
    (0..count).map(|index| format!("X-{index}: {index}\r\n")).collect()
}

fn long(size: usize) -> String {
    format!("X-Long: {}\r\n", "a".repeat(size))
}

const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";
const SMALLER: &str = "HAProxy's limits are lower";
const STRICTER: &str = "HAProxy refuses it";
const ILLEGAL: &str = "HAProxy lets through what no sender may send";

#[rustfmt::skip]
fn requests() -> Vec<Case> {
    let sent = |name, request: &str, statuses| case(name, request, OK, statuses);
    let large = "x".repeat(1 << 20);
    vec![
        sent("plain", GET, "200"),
        Case { half_close: true, ..sent("half-closed", GET, "200") },
        Case { half_close: true, ..sent("half-closed, with a body", POST, "200") },
        sent("pipelined", &[POST, GET, POST].concat(), "200 200 200"),
        sent("an empty line between requests", &[POST, "\r\n", GET].concat(), "200 200"),
        sent("100 headers", &get("/", &many(99)), "200"),
        sent("500 headers", &get("/", &many(500)), "200").differs(SMALLER),
        sent("a header of 12 KB", &get("/", &long(12_000)), "200"),
        sent("a header of 100 KB", &get("/", &long(100_000)), "200").differs(SMALLER),
        sent("a header of 1 MB", &get("/", &long(1_000_000)), "431").differs("HAProxy says 400"),
        sent("a long target", &get(&format!("/?{}", "q".repeat(12_000)), ""), "200"),
        sent("an odd target", &get("//a/../%2e%2F;b=c/:@!$&'()*+,~?d=/?%00&[e]={f}|^`\\", ""), "200"),
        sent("an empty query", &get("/a?", ""), "200"),
        sent("UTF-8 in the target", &get("/caf\u{c3}\u{a9}?\u{c3}\u{a9}", ""), "200").differs(STRICTER),
        sent("< in the target", &get("/?a=<b>", ""), "400").differs(ILLEGAL),
        sent("an absolute target", &get("http://shop?a", ""), "200").differs(STRICTER),
        sent("OPTIONS *", "OPTIONS * HTTP/1.1\r\nHost: shop\r\n\r\n", "200"),
        sent("an unknown method", &POST.replace("POST", "M-SEARCH"), "200"),
        sent("odd headers", &get("/", "X-Empty:\r\nX_a.b!: \u{e9}\u{ff}\tz\r\nX-Two: 1\r\nX-Two: 2\r\n"), "200"),
        sent("two cookies", &get("/", "Cookie: a=1\r\nCookie: b=2\r\n"), "200"),
        sent("bare line feeds", &GET.replace('\r', ""), "200"),
        sent("a folded header", &get("/", "X-Folded: a\r\n b\r\n"), "400").differs(ILLEGAL),
        sent("a space before the colon", &get("/", "X-A : b\r\n"), "400"),
        sent("an IPv6 host", &GET.replace("shop", "[::1]:80"), "200"),
        sent("an empty host", &GET.replace(" shop", ""), "200"),
        sent("no host", "GET / HTTP/1.1\r\n\r\n", "400").differs(ILLEGAL),
        sent("two hosts", &get("/", "Host: bank\r\n"), "400"),
        sent("a path in the host", &GET.replace("shop", "shop/a b"), "400").differs(ILLEGAL),
        sent("HTTP/1.0", &POST.replace("1.1", "1.0"), "200"),
        sent("HTTP/1.0 with no host", "GET / HTTP/1.0\r\n\r\n", "200").differs("usher adds a host"),
        sent("HTTP/1.0, kept alive", &get("/", "Connection: keep-alive\r\n").replace("1.1", "1.0").repeat(2), "200 200"),
        sent("a POST with no length", &post("", ""), "200"),
        sent("a GET with a body", &POST.replace("POST", "GET"), "200"),
        sent("a large body", &post(&format!("Content-Length: {}\r\n", large.len()), &large), "200"),
        sent("one length twice", &post("Content-Length: 2\r\nContent-Length: 2\r\n", "ab"), "200"),
        sent("two lengths", &post("Content-Length: 2\r\nContent-Length: 3\r\n", "abc"), "400"),
        sent("chunks with extensions", &post(CHUNKED, "2;a=b\r\nab\r\n00A\r\n0123456789\r\n0\r\n\r\n"), "200"),
        sent("no chunks", &post(CHUNKED, "0\r\n\r\n"), "200"),
        sent("a trailer", &post(&format!("{CHUNKED}Trailer: x-sum\r\n"), "1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n"), "200"),
        sent("a broken chunk", &post(CHUNKED, "zz\r\n"), "400"),
        sent("an upgrade that is ignored", &get("/", "Connection: upgrade\r\nUpgrade: chat\r\n").repeat(2), "200 200"),
    ]
}

#[rustfmt::skip]
fn responses() -> Vec<Case> {
    let answered = |name, answer: &str, statuses| case(name, GET, answer, statuses);
    let (heads, twice) = (GET.replace("GET", "HEAD").repeat(2), GET.repeat(2));
    let chunked = format!("HTTP/1.1 200 OK\r\n{CHUNKED}");
    let hinted = format!("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n{OK}");
    let with_trailer = format!("{chunked}Trailer: x-sum\r\n\r\n1\r\na\r\n0\r\nX-Sum: 7\r\n\r\n");
    vec![
        answered("120 headers", &ok(&many(120)), "200").differs(SMALLER),
        answered("a header of 100 KB", &ok(&long(100_000)), "200").differs(SMALLER),
        answered("odd headers", &ok("Set-Cookie: a=1\r\nSet-Cookie: b=\u{e9}\r\nX-Empty:\r\n"), "200"),
        answered("a folded header", &ok("X-Folded: a\r\n b\r\n"), "200"),
        answered("a space before the colon", &ok("X-A : b\r\n"), "200").differs(STRICTER),
        answered("a control character", &ok("X-A: \u{1}\r\n"), "502").differs(ILLEGAL),
        answered("bare line feeds", &OK.replace('\r', ""), "200"),
        answered("no reason", &OK.replace(" OK", ""), "200"),
        answered("an unknown status", &OK.replace("200 OK", "299 Tr\u{e8}s bien"), "299"),
        answered("one length twice", &ok("Content-Length: 4\r\n"), "200"),
        answered("a list of lengths", &OK.replace(": 4", ": 4, 4"), "200"),
        answered("two lengths", &ok("Content-Length: 5\r\n"), "502"),
        answered("chunks and a length", &format!("{chunked}Content-Length: 1\r\n\r\n2\r\nab\r\n0\r\n\r\n"), "200"),
        answered("ended by closing", "HTTP/1.1 200 OK\r\n\r\ndone", "200").then_close(),
        answered("HTTP/1.0", "HTTP/1.0 200 OK\r\n\r\ndone", "200").then_close(),
        answered("too short", &OK.replace("done", "do"), "cut").then_close(),
        answered("chunks that break off", &format!("{chunked}\r\n2\r\nab\r\n"), "cut").then_close(),
        answered("not HTTP", "hello\r\n\r\n", "502").then_close(),
        answered("early hints", &hinted, "103 200"),
        case("early hints, pipelined", &twice, &hinted, "103 200 103 200"),
        case("early hints for HTTP/1.0", &GET.replace("1.1", "1.0"), &hinted, "200").differs(ILLEGAL),
        answered("an unasked 100", &format!("HTTP/1.1 100 Continue\r\n\r\n{OK}"), "200"),
        answered("processing", &format!("HTTP/1.1 102 Processing\r\n\r\n{OK}"), "102 200"),
        case("HEAD", &heads, &OK.replace("done", ""), "200 200"),
        case("HEAD, chunked", &heads, &format!("{chunked}\r\n"), "200 200"),
        case("HEAD, with one length twice", &heads, &ok("Content-Length: 4\r\n").replace("done", ""), "200 200"),
        case("204", &twice, "HTTP/1.1 204 No Content\r\n\r\n", "204 204"),
        case("304 with a length", &twice, "HTTP/1.1 304 Not Modified\r\nContent-Length: 4\r\n\r\n", "304 304"),
        case("a trailer", &get("/", "TE: trailers\r\n").repeat(2), &with_trailer, "200 200"),
        answered("an unasked trailer", &with_trailer, "200").differs("usher leaves the trailer out"),
        case("chunks for HTTP/1.0", &GET.replace("1.1", "1.0"), &format!("{chunked}\r\n1\r\na\r\n0\r\n\r\n"), "200"),
    ]
}

#[test]
fn no_exchange_goes_worse_than_through_haproxy() {
    let site = Site::start();
    let backend = Backend::start(site.back);
    // With a connection of its own for each request, one case cannot disturb the next.
    let lines = format!("option http-server-close\n    server one {}", site.back);
    let haproxy = Haproxy::start_with(&HaproxyOptions { backend: lines, ..Default::default() });
    let mut wrong = Vec::new();
    for case in requests().into_iter().chain(responses()) {
        let (ours, name) = (case.through(site.front, &backend), case.name);
        let theirs = case.through(haproxy.address(), &backend);
        let statuses =
            |got: &[Message]| got.iter().map(|it| it.start.clone()).collect::<Vec<_>>().join(" ");
        if statuses(&ours.0) != case.statuses {
            wrong.push(format!(
                "{name}: {}, and {} from HAProxy",
                statuses(&ours.0),
                statuses(&theirs.0)
            ));
        } else if case.differs.is_none() && ours != theirs {
            wrong.push(format!(
                "{name}:\n  usher   {:.600}\n  HAProxy {:.600}",
                format!("{ours:?}"),
                format!("{theirs:?}")
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
