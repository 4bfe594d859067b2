//! From SIGTERM to the leader until the next one has stored a client's write.

use std::time::{Duration, Instant};

use usher_client::Link;
use usher_proto::v1::AcquireRequest;
use usher_testkit::{Signal, wait};

use crate::crowd::Crowd;
use crate::figures::{Bound, Samples, Targets};
use crate::site::{LEASE_TTL, Site};

/// A stream that was shorter than 3 s counts as a failed attempt, and its client backs off.
const SETTLE: Duration = Duration::from_millis(3500);

pub fn run(targets: &mut Targets) {
    for (agents, services, what, limit) in
        [(10, 1, "100 endpoints", 3.0), (500, 500, "50,000 endpoints on 500 agents", 20.0)]
    {
        let site = Site::start(2);
        let crowd = Crowd::join(&site, agents);
        crowd.set_ready(true);
        crowd.start(&site, &vec![100; services]);
        site.ok(&["wait", "fleet"]);
        judge(what, &measure(&site, &crowd, 5).0, limit, targets);
    }
}

/// The times until the write, and until every agent is back.
pub fn measure(site: &Site, crowd: &Crowd, rounds: usize) -> (Samples, Samples) {
    let (written, back): (Vec<_>, Vec<_>) =
        (0..rounds).map(|round| one(site, crowd, round)).unzip();
    let written = Samples::millis(written).show(&format!("handover, {} agents", crowd.size()));
    (written, Samples::millis(back).show("  until every agent is back"))
}

/// `limit` is in percent of the leader's TTL.
pub fn judge(what: &str, written: &Samples, limit: f64, targets: &mut Targets) {
    let share = 100.0 * written.median() / LEASE_TTL.as_millis() as f64;
    targets.judge(&format!("handover with {what}"), share, "% of TTL", Bound::AtMost(limit));
}

fn one(site: &Site, crowd: &Crowd, round: usize) -> (Duration, Duration) {
    std::thread::sleep(SETTLE);
    let old = site.leader();
    let (standby, welcomes) = (site.link_to(1 - old), crowd.welcomes());
    let began = Instant::now();
    site.fleet.coordinator(old).signal(Signal::TERM);
    site.runtime.block_on(wait::within("the standby has written", write(&standby, round)));
    let written = began.elapsed();
    wait::until("every agent is back", || crowd.welcomes() >= welcomes + crowd.size());
    let back = began.elapsed();

    assert!(site.fleet.coordinator(old).wait().success());
    site.fleet.start_coordinator(old).wait_for_log("standing by");
    (written, back)
}

/// Takes a lease, which is answered only once it is stored.
async fn write(link: &Link, round: usize) {
    let name = format!("round-{round}");
    let request = AcquireRequest { name, claim: 1, ..AcquireRequest::default() };
    while let Err(status) = link.leases().acquire(request.clone()).await {
        assert_eq!(status.code(), tonic::Code::Unavailable, "{status}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
