//! On a real etcd, with a TTL that no test outlasts: a standby can lead only if the lease was released.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use usher_store::{EtcdConfig, Location};
use usher_testkit::{Etcd, wait};

use super::*;

const TTL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    StartFails,
    StartHangs,
    Fails,
    Panics,
}

/// Its first term has the fault, and all later ones are sound.
struct Script {
    fault: Fault,
    terms: AtomicUsize,
    /// Held for as long as work goes on.
    working: tokio::sync::Mutex<()>,
    /// Holds the fault back.
    gate: CancellationToken,
}

impl Script {
    fn new(fault: Fault) -> Self {
        Self { fault, terms: 0.into(), working: ().into(), gate: CancellationToken::new() }
    }

    async fn strikes(&self, fault: Fault) -> bool {
        let due = self.fault == fault && self.terms.load(SeqCst) == 1;
        if due {
            self.gate.cancelled().await;
        }
        due
    }

    async fn reaches_term(&self, term: usize) {
        wait::until_async("the term begins", async || self.terms.load(SeqCst) >= term).await;
    }
}

fn broken() -> Error {
    usher_store::Error::Unavailable("on purpose".into()).into()
}

impl Work for Script {
    type Ready = ();

    async fn start(&self, _: &Term) -> Result<(), Error> {
        let _working = self.working.lock().await;
        self.terms.fetch_add(1, SeqCst);
        if self.strikes(Fault::StartHangs).await {
            pending::<()>().await;
        }
        if self.strikes(Fault::StartFails).await { Err(broken()) } else { Ok(()) }
    }

    async fn serve(&self, _: &mut Term, (): &mut ()) -> Error {
        let _working = self.working.lock().await;
        assert!(!self.strikes(Fault::Panics).await, "on purpose");
        if self.strikes(Fault::Fails).await { broken() } else { pending().await }
    }
}

async fn open(etcd: &Etcd) -> Store {
    Store::open(Location::Etcd(EtcdConfig::new(etcd.urls()))).await.unwrap()
}

/// Runs `test` beside a campaign, which it stops by the token or by ending.
async fn with_campaign(etcd: &Etcd, script: &Script, test: impl AsyncFnOnce(&CancellationToken)) {
    let (store, stop) = (open(etcd).await, CancellationToken::new());
    let hangs = script.fault == Fault::StartHangs;
    let start_deadline = if hangs { Duration::from_millis(200) } else { TTL };
    let campaign = Campaign { store: &store, name: "first", ttl: TTL, start_deadline };
    let test = async {
        test(&stop).await;
        stop.cancel();
    };
    let both = async { tokio::join!(campaign.run(script, &stop), test) };
    wait::within("the campaign ends", both).await.0.unwrap();
}

/// The faulty leader may win again before the standby does; either way the lease has been released.
async fn is_released_after(fault: Fault) {
    let (etcd, script) = (Etcd::start(1), Script::new(fault));
    with_campaign(&etcd, &script, async |stop| {
        script.reaches_term(1).await;
        script.gate.cancel();
        let standby = open(&etcd).await;
        tokio::select! {
            term = standby.lead("second", TTL, stop) => term.unwrap().unwrap().resign().await,
            () = script.reaches_term(2) => {}
        }
    })
    .await;
}

#[tokio::test]
async fn a_leader_whose_start_fails_releases_its_lease() {
    is_released_after(Fault::StartFails).await;
}

#[tokio::test]
async fn a_leader_whose_start_never_ends_releases_its_lease() {
    is_released_after(Fault::StartHangs).await;
}

#[tokio::test]
async fn a_leader_whose_work_fails_releases_its_lease() {
    is_released_after(Fault::Fails).await;
}

#[tokio::test]
async fn a_leader_that_panics_releases_its_lease_and_leads_again() {
    let (etcd, script) = (Etcd::start(1), Script::new(Fault::Panics));
    script.gate.cancel();
    with_campaign(&etcd, &script, async |_| script.reaches_term(2).await).await;
}

#[tokio::test]
async fn a_leader_that_is_stopped_ends_its_work_before_a_standby_leads() {
    let (etcd, script) = (Etcd::start(1), Script::new(Fault::None));
    with_campaign(&etcd, &script, async |stop| {
        script.reaches_term(1).await;
        assert!(script.working.try_lock().is_err());
        stop.cancel();
        let term = open(&etcd).await.lead("second", TTL, &CancellationToken::new()).await;
        assert!(script.working.try_lock().is_ok());
        term.unwrap().unwrap().resign().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_leader_whose_lease_is_taken_away_stops_work_and_wins_again() {
    let (etcd, script) = (Etcd::start(1), Script::new(Fault::None));
    let (store, stop) = (open(&etcd).await, CancellationToken::new());
    // Short enough for the next renewal to find the lease gone.
    let ttl = Duration::from_secs(12);
    let campaign = Campaign { store: &store, name: "first", ttl, start_deadline: TTL };
    let depose = async {
        script.reaches_term(1).await;
        for lease in etcd.ctl(&["lease", "list"]).lines().skip(1) {
            etcd.ctl(&["lease", "revoke", lease]);
        }
        // A second term begins only once the first has let go of `working`.
        script.reaches_term(2).await;
        stop.cancel();
    };
    tokio::join!(campaign.run(&script, &stop), depose).0.unwrap();
}
