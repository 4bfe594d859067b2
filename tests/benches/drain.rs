//! From SIGTERM to `usher exec` until its child has the signal.

use std::net::TcpListener;
use std::time::Duration;
use std::{env, thread};

use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{SignalKind, signal};
use usher_proto::v1::{ListEndpointsRequest, ListRoutersRequest};
use usher_testkit::{Process, Signal, wait};
use usher_tls::Role;

use crate::etcd::Baseline;
use crate::figures::{Bound, Samples, Targets};
use crate::site::Site;

const ROUNDS: usize = 40;
/// Before each measurement, and after it has begun: all is idle, and nothing here takes a core.
const QUIET: Duration = Duration::from_millis(100);

pub fn run(targets: &mut Targets) {
    let (site, mut etcd) = (Site::start(1), Baseline::start());
    let mut drains = Drains::new(&site, "bench/web");
    for (count, routers, limit) in [(1, "one router", 2.5), (100, "100 routers", 8.0)] {
        drains.route_by(count);
        let (ours, baseline): (Vec<_>, Vec<_>) = (0..ROUNDS)
            .map(|_| {
                thread::sleep(QUIET);
                let baseline = etcd.put_until_watched();
                (drains.one(), baseline)
            })
            .unzip();
        let baseline = Samples::millis(baseline).show("etcd put until a watcher sees it");
        let ours = Samples::millis(ours).show(&format!("drain, {routers}"));
        targets.compare(&format!("drain with {routers}"), &ours, &baseline, Bound::AtMost(limit));
    }
    drains.assert_all_clean();
}

/// Real `usher exec`s of one service, behind real built-in routers.
pub struct Drains<'a> {
    site: &'a Site,
    service: &'a str,
    routers: Vec<Process>,
    made: usize,
}

impl<'a> Drains<'a> {
    pub fn new(site: &'a Site, service: &'a str) -> Self {
        Self { site, service, routers: Vec::new(), made: 0 }
    }

    pub fn route_by(&mut self, count: usize) {
        for number in self.routers.len()..count {
            let id = format!("{}:{number}", self.service);
            let listen = usher_testkit::address().to_string();
            let args = ["router", "run", "http", "--service", self.service, "--id", &id];
            let mut command = self.site.command(Role::Router, &id, &args);
            self.routers.push(Process::spawn(&id, command.args(["--listen", &listen])));
        }
        wait::equal("the routers are on record", count, || {
            let list = |link: usher_client::Link| async move {
                link.operator().list_routers(ListRoutersRequest {}).await
            };
            self.site.call(list).routers.iter().filter(|it| it.service == self.service).count()
        });
    }

    pub fn one(&mut self) -> Duration {
        let port = usher_testkit::port();
        let args = ["exec", "--service", self.service, "--address", "127.0.0.1"];
        let mut command = self.site.command(Role::Service, self.service, &args);
        command.arg(format!("--port={port}")).arg("--").arg(env::current_exe().unwrap());
        let exec = Process::spawn("usher exec", command.arg(format!("--child={port}")));
        exec.wait_until("it is an endpoint", || self.serves(port));
        thread::sleep(QUIET);

        let sent = now();
        exec.signal(Signal::TERM);
        thread::sleep(QUIET);
        assert!(exec.wait().success());
        self.made += 1;
        Duration::from_nanos(exec.stdout().trim().parse().expect("the child's time")) - sent
    }

    /// A drain that gave up on a router would be no measurement.
    pub fn assert_all_clean(&self) {
        let mut drains = self.site.events("drain");
        drains.retain(|event| {
            event["message"].as_str().is_some_and(|it| it.contains(&format!("{}/", self.service)))
        });
        assert!(drains.iter().all(|event| event["outcome"] == "clean"), "{drains:?}");
        assert_eq!(drains.len(), self.made);
    }

    fn serves(&self, port: u16) -> bool {
        let list = self.site.call(|link| {
            let request = ListEndpointsRequest { service: self.service.into() };
            async move { link.discovery().list_endpoints(request).await }
        });
        let ours = |it: &usher_proto::v1::Endpoint| {
            it.address == "127.0.0.1" && it.ports.get("") == Some(&port.into())
        };
        list.endpoints.iter().any(ours)
    }
}

/// What `usher exec` runs: it listens, and prints when SIGTERM came.
#[tokio::main(flavor = "current_thread")]
pub async fn child(port: u16) {
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
    terminate.recv().await;
    println!("{}", now().as_nanos());
}

/// A clock that all processes share.
fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}
