//! What a coordinator may rely on, whichever store it has.

use tokio_util::sync::CancellationToken;
use usher_model::blob::{CHUNK, Digest};
use usher_model::time::WallTime;
use usher_store::{Backup, Error, Existing, Location, Records, Standing, Store};
use usher_testkit::{Etcd, TempDir, temp_dir, wait};

use crate::*;

const NOW: WallTime = WallTime(1_800_000_000_000_000);

enum Site {
    Embedded(TempDir),
    Etcd(Box<Etcd>),
}

impl Site {
    async fn open(&self) -> Store {
        match self {
            Self::Embedded(dir) => {
                Store::open(Location::Embedded(dir.path().into())).await.unwrap()
            }
            Self::Etcd(etcd) => open_etcd(etcd.urls()).await,
        }
    }
}

macro_rules! on_both_stores {
    ($($test:ident,)*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                super::$test(&Site::Embedded(temp_dir())).await;
            }

            #[tokio::test]
            async fn etcd() {
                super::$test(&Site::Etcd(Box::new(Etcd::start(1)))).await;
            }
        }
    )*};
}

on_both_stores! {
    records_and_the_cluster_id_outlive_the_process_and_the_epoch_rises,
    keys_and_values_mean_nothing_to_the_store,
    blobs_are_kept_apart_from_records_fenced_and_backed_up,
    a_batch_and_its_values_may_have_any_size,
    a_standby_names_the_leader_and_leads_once_it_resigns,
    a_cancelled_campaign_holds_nothing,
    a_commit_that_is_given_up_ends_its_term,
    a_backup_never_holds_half_a_batch,
    a_restore_keeps_the_cluster_id_and_passes_every_epoch,
    a_restore_leaves_a_store_in_use_alone,
}

async fn records_and_the_cluster_id_outlive_the_process_and_the_epoch_rises(site: &Site) {
    let mut first = lead(&site.open().await, "a").await;
    assert_eq!(first.load().await.unwrap(), Records::new());
    first.commit(vec![put("kept", "1"), put("changed", "1"), put("gone", "1")]).await.unwrap();
    first.commit(vec![put("changed", "2")]).await.unwrap();
    first.commit(vec![delete("gone"), delete("never there")]).await.unwrap();
    let (cluster, epoch) = (first.cluster().clone(), first.epoch());
    first.resign().await;

    let second = lead(&site.open().await, "a").await;
    assert_eq!(second.load().await.unwrap(), records(&[put("kept", "1"), put("changed", "2")]));
    assert_eq!(second.cluster(), &cluster);
    assert!(second.epoch() > epoch);
}

async fn keys_and_values_mean_nothing_to_the_store(site: &Site) {
    let mut term = lead(&site.open().await, "a").await;
    let keys = ["", "meta", "../leader", "a\0b", "a\nb", "é\u{10ffff}", "a", "a/000000", "sealed"];
    let mut writes: Vec<_> = keys.iter().map(|key| put(key, key)).collect();
    writes.extend([
        put("twice", "1"),
        put("twice", "2"),
        ("binary".into(), Some(vec![0, 255, 10])),
    ]);
    term.commit(writes.clone()).await.unwrap();
    assert_eq!(term.load().await.unwrap(), records(&writes));
}

async fn a_batch_and_its_values_may_have_any_size(site: &Site) {
    let store = site.open().await;
    let mut term = lead(&store, "a").await;
    let mut writes = many("1");
    writes.extend([big("huge", 4_300_000), big("whole chunks", 256 << 10), big("gone", 300_000)]);
    term.commit(writes.clone()).await.unwrap();
    assert!(term.load().await.unwrap() == records(&writes));

    term.commit(vec![delete("gone")]).await.unwrap();
    term.resign().await;
    let mut term = lead(&store, "a").await;
    let smaller = [big("huge", 200_000), put("whole chunks", "")];
    term.commit(smaller.to_vec()).await.unwrap();
    assert!(term.load().await.unwrap() == records(&[many("1"), smaller.into()].concat()));
}

async fn a_standby_names_the_leader_and_leads_once_it_resigns(site: &Site) {
    let store = site.open().await;
    let first = lead(&store, "a:1").await;
    assert_eq!(*store.standing().borrow(), Standing::Leading);
    let standby = campaign(&store, "b:1");
    wait_until_following(&store, "a:1").await;
    let (lease, epoch) = (first.lease(), first.epoch());
    assert!(lease.is_held() && !standby.is_finished());

    first.resign().await;
    wait::within("the lease is lost", lease.lost()).await;
    assert!(standby.await.unwrap().epoch() > epoch);
}

async fn a_cancelled_campaign_holds_nothing(site: &Site) {
    let store = site.open().await;
    // Cancels at every stage, from before the first request to after the win.
    for polls in 0.. {
        let cancel = CancellationToken::new();
        let mut leading = Box::pin(store.lead("a", LONG_TTL, &cancel));
        let mut left = polls;
        let outcome = std::future::poll_fn(|context| {
            if left == 0 {
                cancel.cancel();
            }
            left -= 1;
            leading.as_mut().poll(context)
        });
        if let Some(term) = wait::within("the campaign ends", outcome).await.unwrap() {
            term.resign().await;
            break;
        }
    }
    assert!(lead(&store, "b").await.lease().is_held());
}

async fn a_commit_that_is_given_up_ends_its_term(site: &Site) {
    let store = site.open().await;
    let mut term = lead(&store, "a").await;
    let finished = futures_util::FutureExt::now_or_never(term.commit(many("1"))).is_some();
    assert_eq!(term.lease().is_held(), finished);
    if !finished {
        assert!(matches!(term.commit(vec![put("late", "1")]).await, Err(Error::Deposed)));
    }
    term.resign().await;
    let found = lead(&store, "b").await.load().await.unwrap();
    assert!(found.is_empty() || found == records(&many("1")));
}

async fn a_backup_never_holds_half_a_batch(site: &Site) {
    let store = site.open().await;
    assert!(matches!(store.backup().await, Err(Error::Empty)));
    let mut term = lead(&store, "a").await;
    term.commit(many("0")).await.unwrap();
    for round in 1..6 {
        let (old, new) = (many(&(round - 1).to_string()), many(&round.to_string()));
        let (committed, backup) = tokio::join!(term.commit(new.clone()), store.backup());
        committed.unwrap();
        assert!([records(&old), records(&new)].contains(&backup.unwrap().records));
    }
}

async fn a_restore_keeps_the_cluster_id_and_passes_every_epoch(site: &Site) {
    let backup = foreign_backup().await;
    let store = site.open().await;
    // A coordinator that was started too early, and stored nothing, does not count.
    lead(&store, "early").await.resign().await;
    store.restore(&backup, Existing::Refuse, NOW).await.unwrap();
    let mut term = lead(&store, "a").await;
    assert_eq!(term.cluster(), backup.cluster());
    assert_eq!(term.load().await.unwrap(), backup.records);
    term.commit(vec![put("later", "1")]).await.unwrap();
    let epoch = term.epoch();
    assert!(epoch.0 > NOW.0 / 1000);
    term.resign().await;

    // Even by a clock that is far behind.
    store.restore(&backup, Existing::Replace, WallTime(0)).await.unwrap();
    let term = lead(&store, "a").await;
    assert!(term.epoch() > epoch);
    assert_eq!(term.load().await.unwrap(), backup.records);
}

async fn a_restore_leaves_a_store_in_use_alone(site: &Site) {
    let backup = foreign_backup().await;
    let store = site.open().await;
    let mut term = lead(&store, "a:1").await;
    let refused = store.restore(&backup, Existing::Replace, NOW).await;
    assert!(matches!(refused, Err(Error::Led(by)) if by.contains("a:1")));
    term.commit(vec![put("mine", "1")]).await.unwrap();
    term.resign().await;

    let refused = store.restore(&backup, Existing::Refuse, NOW).await;
    assert!(matches!(refused, Err(Error::NotEmpty(1))));
    let term = lead(&store, "a:1").await;
    assert_ne!(term.cluster(), backup.cluster());
    assert_eq!(term.load().await.unwrap(), records(&[put("mine", "1")]));
}

/// A backup of another store, by way of its file.
async fn foreign_backup() -> Backup {
    let site = Site::Embedded(temp_dir());
    let store = site.open().await;
    lead(&store, "other").await.commit(many("saved")).await.unwrap();
    Backup::decode(&store.backup().await.unwrap().encode()).unwrap()
}

async fn blobs_are_kept_apart_from_records_fenced_and_backed_up(site: &Site) {
    let store = site.open().await;
    let term = lead(&store, "a").await;
    let (blobs, bytes) = (term.blobs(), big("", 7 * CHUNK + 1).1.unwrap());
    let (large, small) = (Digest::of(&bytes), Digest::of(b"small"));
    blobs.put(&large, &bytes[..CHUNK]).await.unwrap();
    blobs.put(&small, b"smell").await.unwrap();
    assert!(!blobs.has(&large).await.unwrap() && !blobs.has(&small).await.unwrap());
    blobs.put(&large, &bytes).await.unwrap();
    blobs.put(&small, b"small").await.unwrap();
    assert_eq!(term.load().await.unwrap(), Records::new());
    let backup = Backup::decode(&store.backup().await.unwrap().encode()).unwrap();
    assert_eq!(backup.records, Records::new());

    blobs.delete(&large).await.unwrap();
    assert_eq!(blobs.list().await.unwrap(), [small].into());
    term.resign().await;
    assert!(matches!(blobs.delete(&small).await, Err(Error::Deposed)));
    assert!(matches!(blobs.put(&large, &bytes).await, Err(Error::Deposed)));

    store.restore(&backup, Existing::Replace, NOW).await.unwrap();
    let blobs = lead(&store, "b").await.blobs();
    assert!(blobs.has(&large).await.unwrap() && blobs.has(&small).await.unwrap());
}
