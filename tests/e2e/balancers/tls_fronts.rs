//! Caddy and Traefik in front of the built-in proxy, each configured as the manual says.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use usher_testkit::{Load, Process, Signal, pids, tool_path, wait};

use crate::harness::{Fleet, Output, shop};
use crate::routing::{installed, wait_until_held};

const PAGE: &str = include_str!("../../../docs/routers/caddy-and-traefik.md");

/// Writes each block of the page that starts with `# FILE`, with the test's addresses and folder.
fn configure(fleet: &Fleet, front: SocketAddr, proxy: SocketAddr) {
    let page = (PAGE.replace("127.0.0.1:8080", &proxy.to_string()))
        .replace("0.0.0.0", "127.0.0.1")
        .replace(":443", &format!(":{}", front.port()))
        .replace("/etc/shop", &fleet.dir().to_string_lossy());
    for block in page.split("```").skip(1).step_by(2) {
        let text = block.split_once('\n').unwrap().1;
        if let Some(file) = text.lines().next().and_then(|line| line.strip_prefix("# ")) {
            fleet.write(file.rsplit('/').next().unwrap(), text);
        }
    }
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop \
                   -addext subjectAltName=DNS:shop.example -keyout tls.key -out tls.crt";
    Output::of(fleet.program("openssl").args(request.split(' '))).expect_code(0);
}

fn loses_nothing_behind(program: &str, args: &[&str]) {
    let (front, proxy) = (usher_testkit::address(), usher_testkit::address());
    let router = format!("routers:\n  front: {{service: web, http: {{listen: '{proxy}'}}}}");
    let fleet = installed(&(shop(2) + &router));
    configure(&fleet, front, proxy);
    let server = fleet.spawn_as(program, fleet.program(tool_path(program)).args(args));
    server.wait_until("it listens", || TcpStream::connect(front).is_ok());

    let certificate = fleet.path("tls.crt");
    let post = move |query: &str| {
        let (mut curl, port) = (Command::new(tool_path("curl")), front.port());
        curl.env_clear().args(["-qsS", "--fail", "--fail-early", "-d", "order", "--cacert"]);
        curl.arg(&certificate).args(["--resolve", &format!("shop.example:{port}:127.0.0.1")]);
        curl.args(["-H", "X-Forwarded-Proto: forged", "-H", "X-Forwarded-For: forged"]);
        curl.arg(format!("https://shop.example:{port}/{query}"));
        curl
    };
    let send = |query| Output::of(&mut post(query));
    wait::matching("it has its routes", || send(""), Output::succeeded);
    assert_eq!(send("?header=x-forwarded-proto").stdout, "https");
    assert_eq!(send("?header=x-forwarded-for").stdout, "127.0.0.1, 127.0.0.1");

    let load = Load::of(|| {
        let post = post.clone();
        // Five requests on one connection.
        move || match Output::of(&mut post("[1-5]?ms=50")) {
            output if output.succeeded() => Ok(String::new()),
            output => Err(output.stderr),
        }
    });
    let slow = Process::spawn("curl", &mut post("?hold=slow"));
    let holder = fleet.holder("slow");
    let restart = fleet.spawn(&["restart", "shop/web"]);
    wait_until_held(&fleet, &holder);
    fleet.release("slow");
    assert!(slow.wait().success() && restart.wait().success());
    fleet.ok(&["restart", "shop/front"]);
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);

    // The control: the same signal, without a drain.
    let lost = Process::spawn("curl", &mut post("?hold=lost"));
    pids::signal(fleet.holder("lost").pid, Signal::TERM);
    assert!(!lost.wait().success() && lost.stderr().contains("502"));
}

#[test]
fn caddy_ends_tls_and_loses_no_request_in_a_roll() {
    loses_nothing_behind("caddy", &["run", "--config", "Caddyfile"]);
}

#[test]
fn traefik_ends_tls_and_loses_no_request_in_a_roll() {
    loses_nothing_behind("traefik", &["--configFile=traefik.yaml"]);
}
