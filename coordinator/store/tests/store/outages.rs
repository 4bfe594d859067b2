//! The election while etcd, or the way to it, fails.

use std::sync::Arc;
use std::time::Duration;

use usher_store::{Error, EtcdConfig, Location, Store};
use usher_testkit::{Etcd, Relay, wait};

use crate::proxy::{Fate, Proxy};
use crate::*;

const SHORT_TTL: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_leader_that_is_cut_off_steps_down_before_another_leads_and_can_win_again() {
    let etcd = Etcd::start(1);
    let relay = Relay::start(etcd.address(0));
    let cut_off = open_etcd(vec![relay.address().to_string()]).await;
    let mut first = try_lead(&cut_off, "a", SHORT_TTL).await.unwrap();
    relay.stall();

    let second = lead(&open_etcd(etcd.urls()).await, "b").await;
    assert!(!first.lease().is_held());
    assert!(matches!(first.commit(vec![put("key", "1")]).await, Err(Error::Deposed)));
    relay.heal();
    first.resign().await;

    let again = campaign(&cut_off, "a");
    wait_until_following(&cut_off, "b").await;
    let epoch = second.epoch();
    second.resign().await;
    assert!(again.await.unwrap().epoch() > epoch);
}

#[tokio::test]
async fn a_renewal_that_fails_is_tried_again() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let lease_holder = lead(&open_etcd(proxy.urls()).await, "a").await;
    proxy.once("LeaseKeepAlive", Fate::Refuse);
    let lease = lease_holder.lease();
    let first_deadline = lease.deadline();
    wait::until_async("it is renewed", async || lease.deadline() > first_deadline).await;
}

#[tokio::test]
async fn a_renewal_that_hangs_is_sent_again_at_a_pace_that_does_not_slacken() {
    let etcd = Etcd::start(1);
    let proxy = Proxy::start(&etcd).await;
    let term = try_lead(&open_etcd(proxy.urls()).await, "a", SHORT_TTL * 6).await.unwrap();
    let passed = CancellationToken::new();
    let passing = passed.clone();
    proxy.on("LeaseKeepAlive", move |call| {
        if call < 10 {
            return Fate::Hang;
        }
        passing.cancel();
        Fate::Pass
    });
    tokio::select! {
        () = passed.cancelled() => {}
        () = async { term.lease().lost().await } => panic!("the lease was lost first"),
    }
}

#[tokio::test]
async fn a_leader_learns_that_its_lease_was_revoked_or_its_key_deleted() {
    let etcd = Etcd::start(1);
    let store = open_etcd(etcd.urls()).await;
    let term = lead(&store, "a").await;
    for lease in etcd.ctl(&["lease", "list"]).lines().skip(1) {
        etcd.ctl(&["lease", "revoke", lease]);
    }
    wait::within("it is deposed", term.lease().lost()).await;
    term.resign().await;

    let term = lead(&store, "a").await;
    etcd.ctl(&["del", "/usher/leader"]);
    wait::within("it is deposed", term.lease().lost()).await;
    assert!(matches!(term.load().await, Err(Error::Deposed)));
}

#[tokio::test]
async fn a_term_outlasts_the_freezing_and_the_death_of_each_member() {
    let mut etcd = Etcd::start(3);
    let mut term = lead(&open_etcd(etcd.urls()).await, "a").await;
    let mut stored = Vec::new();
    // The store moves on to the next member each time, so each fault hits the one in use.
    for member in 0..3 {
        if member == 1 {
            etcd.member(member).kill()
        } else {
            etcd.member(member).freeze()
        }
        stored.push(put(&format!("without {member}"), "1"));
        term.commit(stored.clone()).await.unwrap();
        let loaded = wait::ok_async("it loads", async || term.load().await).await;
        assert_eq!(loaded, records(&stored));
        if member == 1 {
            etcd.restart(member)
        } else {
            etcd.member(member).thaw()
        }
        etcd.wait_until_healthy(member);
    }
    assert!(term.lease().is_held());
}

#[tokio::test]
async fn a_standby_whose_member_goes_silent_sees_the_leader_leave_through_another() {
    let etcd = Etcd::start(1);
    let relay = Relay::start(etcd.address(0));
    let first = lead(&open_etcd(etcd.urls()).await, "a").await;
    let store = open_etcd([vec![relay.address().to_string()], etcd.urls()].concat()).await;
    let standby = campaign(&store, "b");
    wait_until_following(&store, "a").await;
    relay.stall();
    first.resign().await;
    assert_eq!(standby.await.unwrap().epoch().0, 2);
}

#[tokio::test]
async fn without_a_quorum_the_leader_steps_down_and_leads_again_when_it_returns() {
    let etcd = Etcd::start(3);
    let store = open_etcd(etcd.urls()).await;
    let term = try_lead(&store, "a", SHORT_TTL).await.unwrap();
    let leader = etcd.leader();
    let followers = [(leader + 1) % 3, (leader + 2) % 3].map(|member| etcd.member(member));
    followers.iter().for_each(|member| member.freeze());
    wait::within("it steps down", term.lease().lost()).await;
    followers.iter().for_each(|member| member.thaw());
    let epoch = term.epoch();
    term.resign().await;
    assert!(lead(&store, "a").await.epoch() > epoch);
}

#[tokio::test]
async fn a_watch_from_a_compacted_revision_does_not_hide_that_the_leader_left() {
    let etcd = Arc::new(Etcd::start(1));
    let _first = lead(&open_etcd(etcd.urls()).await, "a").await;
    let (proxy, compacting) = (Proxy::start(&etcd).await, etcd.clone());
    proxy.on("Watch", move |call| {
        if call == 0 {
            compacting.ctl(&["del", "/usher/leader"]);
            compacting.ctl(&["put", "/other", "1"]);
            compacting.ctl(&["compact", &compacting.revision().to_string()]);
        }
        Fate::Pass
    });
    assert_eq!(lead(&open_etcd(proxy.urls()).await, "b").await.epoch().0, 2);
}

#[tokio::test]
async fn a_coordinator_waits_for_an_etcd_that_is_down_or_full_and_says_why() {
    let mut etcd = Etcd::start(1);
    etcd.member(0).kill();
    let store = open_etcd(etcd.urls()).await;
    let leading = campaign(&store, "a");
    assert!(wait_until_stuck(&store).await.contains(&etcd.urls()[0]));
    etcd.restart(0);
    leading.await.unwrap().resign().await;

    etcd.set_full(true);
    let leading = campaign(&store, "a");
    wait::until_async("it blames the alarm", async || {
        wait_until_stuck(&store).await.contains("NOSPACE")
    })
    .await;
    etcd.set_full(false);
    assert!(leading.await.unwrap().lease().is_held());
}

#[tokio::test]
async fn a_leader_and_its_standby_write_nothing_while_idle() {
    let etcd = Etcd::start(1);
    let mut term = lead(&open_etcd(etcd.urls()).await, "a").await;
    let store = open_etcd(etcd.urls()).await;
    let _standby = campaign(&store, "b");
    wait_until_following(&store, "a").await;
    let (revision, lease) = (etcd.revision(), term.lease());
    term.commit(Vec::new()).await.unwrap();
    for _ in 0..2 {
        let deadline = lease.deadline();
        wait::until_async("it is renewed", async || lease.deadline() > deadline).await;
    }
    assert_eq!(etcd.revision(), revision);
}

#[tokio::test]
async fn fleets_under_different_prefixes_share_nothing() {
    let etcd = Etcd::start(1);
    let mut terms = Vec::new();
    for prefix in ["/usher/", "/usher2", "/usher/inner"] {
        let config = EtcdConfig { prefix: prefix.into(), ..EtcdConfig::new(etcd.urls()) };
        let mut term = lead(&Store::open(Location::Etcd(config)).await.unwrap(), "a").await;
        term.commit(vec![put(prefix, "1")]).await.unwrap();
        terms.push((prefix, term));
    }
    for (prefix, term) in &terms {
        assert_eq!(term.load().await.unwrap(), records(&[put(prefix, "1")]));
    }
    assert_ne!(terms[0].1.cluster(), terms[1].1.cluster());
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused_and_left_untouched() {
    let etcd = Etcd::start(1);
    etcd.ctl(&["put", "/usher/data/meta", r#"{"format": 99, "unheard of": true}"#]);
    let (store, revision) = (open_etcd(etcd.urls()).await, etcd.revision());
    assert!(matches!(try_lead(&store, "a", LONG_TTL).await, Err(Error::NewerFormat(99))));
    assert!(matches!(store.backup().await, Err(Error::NewerFormat(99))));
    assert_eq!(etcd.revision(), revision);
}

#[tokio::test]
async fn a_winner_that_cannot_begin_its_term_lets_go_at_once() {
    let etcd = Etcd::start(1);
    let store = open_etcd(etcd.urls()).await;
    etcd.ctl(&["put", "/usher/data/strange", "10"]);
    assert!(matches!(try_lead(&store, "a", LONG_TTL).await, Err(Error::Damaged(_))));
    etcd.ctl(&["del", "/usher/data/strange"]);
    assert_eq!(lead(&store, "b").await.epoch().0, 1);
}
