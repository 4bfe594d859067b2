//! Keeps the leader's metrics up to date. It counts on a snapshot, so no decision waits for it.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use usher_telemetry::{clock, metrics};

use super::Leader;

/// Counting the fleet costs as much as the fleet is large, so changes are counted together.
const DELAY: Duration = Duration::from_secs(2);
/// In a large fleet the delay is this many times what the last count took, up to a limit.
const REST: u32 = 200;
const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// For a change that no watcher is told of.
const LONGEST_QUIET: Duration = Duration::from_secs(60);

/// Withdraws the census when dropped, however the term ended.
struct Published;

impl Drop for Published {
    fn drop(&mut self) {
        metrics::withdraw_census();
    }
}

pub(super) async fn keep(leader: Leader, changed: &Notify) -> Infallible {
    let (_published, mut delay) = (Published, DELAY);
    loop {
        // The first delay lets agents and routers find the new leader.
        sleep(delay).await;
        if !metrics::are_served() {
            continue;
        }
        let counting = leader.read(|fleet| {
            let began = clock::now().time;
            (fleet.census(), clock::now().time - began)
        });
        if let Ok((census, took)) = counting.await {
            metrics::set_census(census);
            delay = (took * REST).clamp(DELAY, LONGEST_DELAY);
        }
        let _ = timeout(LONGEST_QUIET, changed.notified()).await;
    }
}
