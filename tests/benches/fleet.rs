//! 5,000 agents with 50,000 endpoints, beside a fleet a tenth of that size; and twice that size.

use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use usher_client::Link;
use usher_proto::v1::WatchEndpointsRequest;
use usher_proto::v1::watch_endpoints_response::Update;
use usher_testkit::wait;
use usher_tls::Role;

use crate::crowd::Crowd;
use crate::drain::Drains;
use crate::etcd::Baseline;
use crate::figures::{Bound, Samples, Targets};
use crate::site::Site;
use crate::{handover, usage};

const AGENTS: usize = 5000;
const ENDPOINTS_EACH: usize = 10;
/// Of each service but the first, which has an instance for every agent.
const REPLICAS: usize = 100;
/// Below the limit on the streams of one certificate.
const WATCHES_EACH: usize = 500;

pub fn run(targets: &mut Targets) {
    let small = Installed::new(AGENTS / 10);
    small.register(1);
    small.idle();
    let small_drains = small.drains();
    small.peak();
    drop(small);

    let large = Installed::new(AGENTS);
    let registered = large.register(5);
    let etcd = Baseline::start();
    let puts = [100, 500, 2000].map(|at_once| etcd.puts_a_second(AGENTS * ENDPOINTS_EACH, at_once));
    let puts = Samples::new("/s", puts).show("single etcd puts, 100 to 2,000 at once");
    let ratio = registered.median() / puts.largest();
    targets.judge("registering, against the best of those", ratio, "times", Bound::AtLeast(4.0));
    drop(etcd);

    let (cpu, writes) = large.idle();
    targets.judge("idle coordinator", cpu.median(), "% of a core", Bound::AtMost(10.0));
    targets.judge("idle writes to etcd", writes as f64, "", Bound::AtMost(0.0));
    let drains = large.drains();
    for (what, (large, small)) in DRAINS.iter().zip(drains.iter().zip(&small_drains)) {
        targets.compare(&format!("{what}, against a tenth"), large, small, Bound::AtMost(1.3));
    }

    let (written, back, _) = large.hand_over(targets);
    handover::judge("50,000 endpoints on 5,000 agents", &written, 5.0, targets);
    targets.judge("until all 5,000 are back", back.median() / 1e3, "s", Bound::AtMost(3.0));
}

pub fn run_large(targets: &mut Targets) {
    let fleet = Installed::new(2 * AGENTS);
    fleet.register(1);
    fleet.idle();
    let (.., peak) = fleet.hand_over(targets);
    targets.judge("the leader's peak memory with 10,000", peak, "MiB", Bound::AtMost(700.0));
}

const DRAINS: [&str; 2] = ["drain in a service of 100", "drain in a service on every node"];

struct Installed {
    crowd: Crowd,
    services: Vec<usize>,
    site: Site,
}

impl Installed {
    fn new(agents: usize) -> Self {
        println!("  -- {agents} agents, {} endpoints", agents * ENDPOINTS_EACH);
        let site = Site::start(2);
        let crowd = Crowd::join(&site, agents);
        let mut services = vec![REPLICAS; 1 + agents * (ENDPOINTS_EACH - 1) / REPLICAS];
        services[0] = agents;
        let began = Instant::now();
        crowd.start(&site, &services);
        Samples::millis([began.elapsed()]).show("apply, until every instance has had its go");
        Self { crowd, services, site }
    }

    /// All instances become ready at one moment, and a watcher of each service counts them.
    fn register(&self, rounds: usize) -> Samples {
        let (seen, mut total) = watch::channel(0);
        let mut watchers = JoinSet::new();
        let clients = 0..self.services.len().div_ceil(WATCHES_EACH);
        let clients = clients.map(|it| self.site.client(Role::Service, &format!("bench/w{it}")));
        let clients: Vec<_> = clients.collect();
        for number in 0..self.services.len() {
            let request = || WatchEndpointsRequest { service: format!("fleet/s{number}") };
            let open =
                |link: Link| async move { link.discovery().watch_endpoints(request()).await };
            let stream = self.site.runtime.block_on(clients[number / WATCHES_EACH].call(open));
            let (mut stream, seen) = (stream.unwrap(), seen.clone());
            let count = async move {
                while let Ok(Some(message)) = stream.message().await {
                    if let Some(Update::Delta(delta)) = message.update {
                        seen.send_modify(|all| {
                            *all = *all + delta.changed.len() - delta.removed.len()
                        });
                    }
                }
            };
            watchers.spawn_on(count, self.site.runtime.handle());
        }
        let endpoints: usize = self.services.iter().sum();
        let mut turn = |ready: bool| {
            thread::sleep(Duration::from_secs(1));
            let began = Instant::now();
            self.crowd.set_ready(ready);
            let done = total.wait_for(|total| *total == if ready { endpoints } else { 0 });
            self.site.runtime.block_on(wait::within("the watchers have it", done)).unwrap();
            endpoints as f64 / began.elapsed().as_secs_f64()
        };
        let mut rates = vec![turn(true)];
        self.site.ok(&["wait", "fleet"]);
        for _ in 1..rounds {
            turn(false);
            rates.push(turn(true));
        }
        Samples::new("/s", rates).show("endpoints registered")
    }

    /// In the order of [`DRAINS`].
    fn drains(&self) -> Vec<Samples> {
        let measure = |(service, what)| {
            let mut drains = Drains::new(&self.site, service);
            drains.route_by(1);
            let times: Vec<_> = (0..30).map(|_| drains.one()).collect();
            drains.assert_all_clean();
            Samples::millis(times).show(what)
        };
        ["fleet/s1", "fleet/s0"].into_iter().zip(DRAINS).map(measure).collect()
    }

    /// The leader's share of a core, and how often etcd was written to.
    fn idle(&self) -> (Samples, u64) {
        const SPELL: Duration = Duration::from_secs(5);
        thread::sleep(SPELL);
        let (pid, revision) = (self.leader(), self.site.fleet.etcd().revision());
        let spell = |_| {
            let before = usage::cpu(pid);
            thread::sleep(SPELL);
            100.0 * (usage::cpu(pid) - before).div_duration_f64(SPELL)
        };
        let cpu = Samples::new("% of a core", (0..4).map(spell)).show("idle coordinator");
        (cpu, self.site.fleet.etcd().revision() - revision)
    }

    fn peak(&self) -> f64 {
        Samples::new("MiB", [usage::peak(self.leader())]).show("the leader's peak memory").median()
    }

    /// Returns the times of three handovers, and the higher peak of the first and the last leader.
    fn hand_over(&self, targets: &mut Targets) -> (Samples, Samples, f64) {
        let first = self.peak();
        let (written, back) = handover::measure(&self.site, &self.crowd, 3);
        let peak = first.max(self.peak());
        let what = format!("of {} nodes, lost in those handovers", self.crowd.size());
        targets.judge(&what, self.losses() as f64, "", Bound::AtMost(0.0));
        (written, back, peak)
    }

    /// Waits out the TTL that the last leader gave every node.
    fn losses(&self) -> usize {
        thread::sleep(Duration::from_secs(11));
        self.site.events("node_lost").len()
    }

    fn leader(&self) -> u32 {
        self.site.fleet.coordinator(self.site.leader()).pid()
    }
}
