//! Files, reloads, followed addresses and edited `env_file`s.

mod files;
mod following;
mod reloads;
mod shop;

use std::net::SocketAddr;

use usher_testkit::http;

use crate::harness::Fleet;

/// A fleet of one node, with `app.py` in its folder.
fn fleet() -> Fleet {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("app.py", include_str!("app.py"));
    fleet
}

/// The service `web`, which runs `app.py` on the template `app.j2`.
fn web(replicas: usize) -> String {
    format!(
        "  web:
    run: [python3, app.py, '${{USHER_FILES}}/app.conf']
    replicas: {replicas}
    port: auto
    files: {{app.conf: {{template: app.j2}}}}
    ready: {{http: /healthz, timeout: 30s, interval: 100ms}}
"
    )
}

fn front(address: SocketAddr) -> String {
    format!("routers:\n  front: {{service: web, http: {{listen: '{address}'}}}}\n")
}

/// The pid and the configuration of each instance of `shop/web`, by pid.
fn answers(fleet: &Fleet) -> Vec<(u32, String)> {
    let ask = |address| {
        let body = http::get(address, "/healthz").unwrap().body;
        let (pid, configuration) = body.split_once(' ').unwrap();
        (pid.parse().unwrap(), configuration.to_owned())
    };
    let mut all: Vec<_> = fleet.endpoints("shop/web").into_iter().map(ask).collect();
    all.sort();
    all
}
