//! On etcd the log is folded in the background, and no record ever changes by that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use usher_testkit::{Etcd, wait};

use crate::proxy::{Fate, Proxy};
use crate::*;

fn keys(etcd: &Etcd, folder: &str) -> Vec<String> {
    let keys = etcd.ctl(&["get", "--prefix", "--keys-only", &format!("/usher/data/{folder}/")]);
    keys.split_whitespace().map(str::to_owned).collect()
}

/// Enough for a fold by itself, in one transaction. Its base has three parts.
fn bulky(round: usize) -> Vec<Write> {
    vec![("zeros".into(), Some(vec![0; (5 + round) << 20])), big("noise", 300_000)]
}

#[tokio::test]
async fn the_log_stays_short_and_the_records_right_through_many_batches_and_terms() {
    let etcd = Etcd::start(1);
    let store = open_etcd(etcd.urls()).await;
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), Records::new());
    let mut term = lead(&store, "a").await;
    for batch in 1..2400 {
        let (gone, key) = (random.u8(..40).to_string(), random.u8(..40).to_string());
        let writes = vec![delete(&gone), put(&key, &batch.to_string())];
        expected.remove(&gone);
        expected.extend(records(&writes));
        term.commit(writes).await.unwrap();
        if batch == 700 || batch == 1001 {
            term.resign().await;
            term = lead(&store, "a").await;
        }
        if batch % 50 == 0 {
            assert_eq!(term.load().await.unwrap(), expected, "after batch {batch}");
        }
    }
    let short = async || keys(&etcd, "log").len() <= 1000 && keys(&etcd, "base").len() == 1;
    wait::until_async("the log is folded", short).await;
    assert_eq!(term.load().await.unwrap(), expected);
}

#[tokio::test]
async fn a_leader_that_dies_at_any_step_of_a_fold_loses_nothing_and_the_next_cleans_up() {
    let etcd = Etcd::start(1);
    let (proxy, direct) = (Proxy::start(&etcd).await, open_etcd(etcd.urls()).await);
    // Three parts, and the deletion.
    for steps in 0..4 {
        proxy.on("Txn", |_| Fate::Pass);
        let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
        term.commit(bulky(steps)).await.unwrap();
        // There is one thread, so the fold has not begun.
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        proxy.on("Txn", move |call| {
            counted.fetch_add(1, Ordering::Relaxed);
            if call < steps { Fate::Pass } else { Fate::Refuse }
        });
        wait::until_async("the fold is stuck", async || calls.load(Ordering::Relaxed) > steps)
            .await;
        term.resign().await;
        assert!(direct.backup().await.unwrap().records == records(&bulky(steps)));
    }
    let mut term = lead(&direct, "b").await;
    term.commit(bulky(4)).await.unwrap();
    let clean = async || (keys(&etcd, "log").len(), keys(&etcd, "base").len()) == (3, 3);
    wait::until_async("only the last batch and its base are left", clean).await;
    assert!(term.load().await.unwrap() == records(&bulky(4)));
}
