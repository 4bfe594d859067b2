//! Has the leader's lease renewed only while the loop that owns the fleet makes progress.

use std::convert::Infallible;
use std::time::Duration;

use usher_store::Lease;

use super::Leader;

const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a commit waits for an election in etcd.
const LONGEST_STALL: Duration = Duration::from_secs(5);

/// The loop calls this in each turn, as a query may wait for many turns of a busy one.
pub(super) fn made(lease: &Lease) {
    lease.renew_for(LONGEST_STALL);
}

/// Asks the loop whether it is there, as an idle one takes no turns.
pub(super) async fn vouch(leader: Leader, lease: Lease) -> Infallible {
    loop {
        if leader.query(|_| ()).await.is_ok() {
            made(&lease);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::runtime::Handle;
    use tokio_util::sync::CancellationToken;
    use usher_store::{EtcdConfig, Location, Store};
    use usher_testkit::{Etcd, temp_dir, wait};

    use super::*;
    use crate::leader::{Seat, lead};
    use crate::{Config, Coordinator};

    const TTL: Duration = Duration::from_secs(6);

    #[tokio::test(flavor = "multi_thread")]
    async fn a_leader_whose_loop_hangs_loses_its_lease() {
        let (etcd, dir, stop) = (Etcd::start(1), temp_dir(), CancellationToken::new());
        let _stop = stop.drop_guard_ref();
        let location = Location::Etcd(EtcdConfig::new(etcd.urls()));
        let config = Config::local(dir.path().into(), location.clone());
        let Coordinator { store, settings, .. } = Coordinator::open(config).await.unwrap();
        let seat = Seat::new("hangs".into(), store.standing());
        // As in the binary, the loop has a thread to itself and renewals run on the others.
        tokio::task::spawn_blocking({
            let (seat, stop) = (seat.clone(), stop.clone());
            move || Handle::current().block_on(lead(&store, &seat, TTL, settings, &stop))
        });
        let leader = wait::ok_async("it leads", async || seat.leader().await).await;
        let (_hanging, hang) = mpsc::channel::<()>();
        let standby = Store::open(location).await.unwrap();
        tokio::select! {
            _ = leader.query(move |_| hang.recv()) => panic!("the loop did not hang"),
            term = wait::within("the standby leads", standby.lead("standby", TTL, &stop)) => {
                term.unwrap().unwrap().resign().await;
            }
        }
    }
}
