//! A follower on etcd has what the leader has stored, and reads it whole only when it must.

use usher_store::{Follower, Store};
use usher_testkit::{Etcd, wait};

use crate::proxy::{Fate, Proxy};
use crate::*;

/// Whether it had to read everything.
async fn catch_up(store: &Store, follower: &mut Follower, copy: &mut Records) -> bool {
    let Some(writes) = follower.writes().await.unwrap() else {
        (_, *copy, *follower) = store.follow().await.unwrap();
        return true;
    };
    for (key, value) in writes {
        match value {
            Some(value) => copy.insert(key, value),
            None => copy.remove(&key),
        };
    }
    false
}

#[tokio::test]
async fn it_keeps_up_through_batches_and_terms_and_starts_afresh_after_a_fold_has_passed_it() {
    let etcd = Etcd::start(1);
    let store = open_etcd(etcd.urls()).await;
    let (mut term, mut random) = (lead(&store, "a").await, fastrand::Rng::with_seed(1));
    let (_, mut copy, mut follower) = store.follow().await.unwrap();
    for round in 0..40 {
        for _ in 0..random.u8(..4) {
            let (gone, key) = (random.u8(..9).to_string(), random.u8(..9).to_string());
            term.commit(vec![delete(&gone), big(&key, random.usize(..20_000))]).await.unwrap();
        }
        if round == 20 {
            term.commit(vec![big("parts", 1 << 20)]).await.unwrap();
            term.resign().await;
            term = lead(&store, "b").await;
        }
        assert!(!catch_up(&store, &mut follower, &mut copy).await, "round {round}");
        assert!(copy == term.load().await.unwrap(), "round {round}");
    }

    term.commit(vec![delete("parts"), ("zeros".into(), Some(vec![0; 5 << 20]))]).await.unwrap();
    let log = || etcd.ctl(&["get", "--prefix", "--keys-only", "/usher/data/log/"]);
    wait::until_async("it is folded", async || log().split_whitespace().count() == 1).await;
    assert!(catch_up(&store, &mut follower, &mut copy).await);
    assert!(copy == term.load().await.unwrap());
    assert!(!catch_up(&store, &mut follower, &mut copy).await);
}

#[tokio::test]
async fn it_sees_nothing_of_a_batch_that_was_not_committed() {
    let etcd = Etcd::start(1);
    let (proxy, direct) = (Proxy::start(&etcd).await, open_etcd(etcd.urls()).await);
    let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
    let (.., mut follower) = direct.follow().await.unwrap();

    proxy.on("Txn", |call| if call == 0 { Fate::Pass } else { Fate::Refuse });
    let log = || etcd.ctl(&["get", "--prefix", "--keys-only", "/usher/data/log/"]);
    tokio::select! {
        result = term.commit(vec![big("half", 1 << 20)]) => panic!("it ended: {result:?}"),
        () = wait::until_async("some parts are stored", async || log().split_whitespace().count() > 1) => {}
    }
    assert_eq!(follower.writes().await.unwrap(), Some(Vec::new()));
    term.resign().await;
    lead(&direct, "b").await.commit(vec![put("whole", "yes")]).await.unwrap();
    assert_eq!(follower.writes().await.unwrap(), Some(vec![put("whole", "yes")]));
}

#[tokio::test]
async fn another_history_with_as_many_batches_is_not_taken_for_its_own() {
    let etcd = Etcd::start(1);
    let store = open_etcd(etcd.urls()).await;
    let history = async |key| {
        etcd.ctl(&["del", "--prefix", "/usher/"]);
        let mut term = lead(&store, "a").await;
        term.commit(vec![put(key, "")]).await.unwrap();
        term.resign().await;
    };
    history("first").await;
    let (_, mut copy, mut follower) = store.follow().await.unwrap();
    history("second").await;
    assert!(catch_up(&store, &mut follower, &mut copy).await);
    assert_eq!(copy, records(&[put("second", "")]));
}
