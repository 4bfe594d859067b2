//! On etcd a batch is stored once, whole or not at all, whatever becomes of its transactions.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use usher_store::Error;
use usher_testkit::{Etcd, wait};

use crate::proxy::{Fate, Proxy};
use crate::*;

/// Takes three transactions.
fn large(value: &str) -> Vec<Write> {
    [many(value), vec![big(&format!("big {value}"), 1_600_000)]].concat()
}

#[tokio::test]
async fn a_leader_that_dies_at_any_step_of_a_large_batch_leaves_all_of_it_or_none() {
    let etcd = Etcd::start(1);
    let (proxy, direct) = (Proxy::start(&etcd).await, open_etcd(etcd.urls()).await);
    let store = open_etcd(proxy.urls()).await;
    let (before, after) = (records(&many("old")), records(&large("new")));
    let mut outcomes = Vec::new();
    for steps in 0.. {
        proxy.on("Txn", |_| Fate::Pass);
        let mut term = lead(&store, "a").await;
        term.commit([many("old"), vec![delete("big new")]].concat()).await.unwrap();
        let death = CancellationToken::new();
        let dying = death.clone();
        proxy.on("Txn", move |call| {
            if call < steps {
                return Fate::Pass;
            }
            dying.cancel();
            Fate::Refuse
        });
        let finished = death.run_until_cancelled(term.commit(large("new"))).await;
        term.resign().await;

        let backed_up = direct.backup().await.unwrap().records;
        let next = lead(&direct, "b").await;
        let found = next.load().await.unwrap();
        assert!(found == before || found == after, "half a batch after {steps} steps");
        assert!(found == backed_up);
        next.resign().await;
        outcomes.push(found == after);
        if finished.is_some() {
            break;
        }
    }
    assert!(outcomes.starts_with(&[false; 3]) && outcomes.ends_with(&[true]));
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_read_back_and_not_applied_again() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
    let revision = etcd.revision();
    proxy.once("Txn", Fate::LoseAnswer);
    term.commit(vec![put("key", "1")]).await.unwrap();
    assert_eq!(etcd.revision(), revision + 1);
    assert_eq!(term.load().await.unwrap(), records(&[put("key", "1")]));
}

#[tokio::test]
async fn an_election_whose_answers_are_lost_is_still_won() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    proxy.once("Txn", Fate::LoseAnswer);
    assert_eq!(lead(&open_etcd(proxy.urls()).await, "a").await.epoch().0, 1);
}

#[tokio::test]
async fn a_lease_that_could_not_be_revoked_is_not_waited_out_once_etcd_is_back() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let store = open_etcd(proxy.urls()).await;
    let term = lead(&store, "a").await;
    proxy.on("LeaseRevoke", |_| Fate::Refuse);
    term.resign().await;
    assert_eq!(etcd.ctl(&["get", "--print-value-only", "/usher/leader"]).trim(), "a");

    proxy.on("LeaseRevoke", |_| Fate::Pass);
    assert_eq!(lead(&store, "a").await.epoch().0, 2);
}

#[tokio::test]
async fn a_copy_of_a_write_that_arrives_late_changes_nothing() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
    for stale in [put("key", "stale"), delete("key")] {
        proxy.once("Txn", Fate::Delay);
        term.commit(vec![stale]).await.unwrap();
        term.commit(vec![put("key", "fresh")]).await.unwrap();
        proxy.deliver_late().await;
        assert_eq!(term.load().await.unwrap(), records(&[put("key", "fresh")]));
    }
}

#[tokio::test]
async fn etcd_refuses_a_leader_that_does_not_know_it_was_deposed() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let mut stale = lead(&open_etcd(proxy.urls()).await, "a").await;
    // Any renewal that got through would tell it.
    let renewals = CancellationToken::new();
    let renewing = renewals.clone();
    proxy.on("LeaseKeepAlive", move |_| {
        renewing.cancel();
        Fate::Refuse
    });
    wait::within("a renewal fails", renewals.cancelled()).await;
    etcd.ctl(&["del", "/usher/leader"]);
    let next = lead(&open_etcd(etcd.urls()).await, "b").await;

    assert!(matches!(stale.commit(vec![put("key", "stale")]).await, Err(Error::Deposed)));
    assert!(!stale.lease().is_held());
    stale.resign().await;
    assert!(next.load().await.unwrap().is_empty());
    assert_eq!(etcd.ctl(&["get", "--print-value-only", "/usher/leader"]).trim(), "b");
}

#[tokio::test]
async fn a_full_etcd_fails_commits_clearly_and_the_term_goes_on() {
    let etcd = Etcd::start(1);
    let mut term = lead(&open_etcd(etcd.urls()).await, "a").await;
    term.commit(vec![put("kept", "1")]).await.unwrap();
    etcd.set_full(true);
    for batch in [vec![put("new", "1"), delete("kept")], large("new")] {
        let refused = term.commit(batch).await;
        assert!(matches!(&refused, Err(Error::Full(advice)) if advice.contains("alarm disarm")));
    }
    assert_eq!(term.load().await.unwrap(), records(&[put("kept", "1")]));

    etcd.set_full(false);
    term.commit(vec![put("new", "2")]).await.unwrap();
    assert_eq!(term.load().await.unwrap(), records(&[put("kept", "1"), put("new", "2")]));
}

#[tokio::test]
async fn the_write_that_fills_etcd_counts_as_stored() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
    proxy.once("Txn", Fate::AnswerFull);
    term.commit(vec![put("last", "1")]).await.unwrap();
    assert_eq!(term.load().await.unwrap(), records(&[put("last", "1")]));
}

#[tokio::test]
async fn a_large_batch_is_whole_or_absent_wherever_etcd_fills_up() {
    let etcd = Arc::new(Etcd::start(1));
    let proxy = Proxy::start(&etcd).await;
    let mut term = lead(&open_etcd(proxy.urls()).await, "a").await;
    for steps in 1..4 {
        let filling = etcd.clone();
        proxy.on("Txn", move |call| {
            if call == steps {
                filling.set_full(true);
            }
            Fate::Pass
        });
        let batch = large(&steps.to_string());
        let mut expected = term.load().await.unwrap();
        match term.commit(batch.clone()).await {
            Ok(()) => expected.extend(records(&batch)),
            Err(error) => assert!(matches!(error, Error::Full(_)), "{error}"),
        }
        assert!(term.load().await.unwrap() == expected, "full after {steps} steps");

        proxy.on("Txn", |_| Fate::Pass);
        etcd.set_full(false);
        let later = [put("key/0", "later"), delete(&format!("big {steps}"))];
        term.commit(later.to_vec()).await.unwrap();
        expected.remove(&later[1].0);
        expected.extend(records(&later));
        assert!(term.load().await.unwrap() == expected);
    }
}

#[tokio::test]
async fn a_read_that_etcd_compacts_between_its_pages_starts_again() {
    let etcd = Arc::new(Etcd::start(1));
    let mut term = lead(&open_etcd(etcd.urls()).await, "a").await;
    for write in many("1") {
        term.commit(vec![write]).await.unwrap();
    }
    let (proxy, compacting) = (Proxy::start(&etcd).await, etcd.clone());
    // The store's own record is read first.
    proxy.on("Range", move |read| {
        if read == 2 {
            let key = format!("/usher/data/log/{:020}/19/1-1", 302);
            compacting.ctl(&["put", &key, "11 1\nfleet/added\n1\n"]);
            compacting.ctl(&["compact", &compacting.revision().to_string()]);
        }
        Fate::Pass
    });
    let backup = open_etcd(proxy.urls()).await.backup().await.unwrap();
    assert_eq!(backup.records, records(&[many("1"), vec![put("added", "1")]].concat()));
}

#[tokio::test]
async fn a_missing_batch_is_reported_as_damage() {
    let etcd = Etcd::start(1);
    let mut term = lead(&open_etcd(etcd.urls()).await, "a").await;
    term.commit(vec![put("lost", "1")]).await.unwrap();
    term.commit(vec![put("later", "1")]).await.unwrap();
    etcd.ctl(&["del", "--prefix", &format!("/usher/data/log/{:020}/", 2)]);
    assert!(matches!(term.load().await, Err(Error::Damaged(why)) if why.contains("batch 2")));
}
