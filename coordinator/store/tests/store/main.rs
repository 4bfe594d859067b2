//! Both back ends against one contract, and etcd's against a real etcd that fails.

mod access;
mod backup_file;
mod batches;
mod contract;
mod embedded;
mod folds;
mod following;
mod outages;
mod proxy;

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use usher_store::{Error, EtcdConfig, Location, Records, Standing, Store, Term, Write};
use usher_testkit::wait;

/// Longer than any wait in a test, so a standby that leads was let in and did not wait it out.
const LONG_TTL: Duration = Duration::from_secs(600);

async fn open_etcd(urls: Vec<String>) -> Store {
    Store::open(Location::Etcd(EtcdConfig::new(urls))).await.unwrap()
}

async fn try_lead(store: &Store, address: &str, ttl: Duration) -> Result<Term, Error> {
    let never = CancellationToken::new();
    let term = wait::within("it leads", store.lead(address, ttl, &never)).await?;
    Ok(term.expect("nobody cancelled"))
}

async fn lead(store: &Store, address: &str) -> Term {
    try_lead(store, address, LONG_TTL).await.unwrap()
}

/// Campaigns in the background.
fn campaign(store: &Store, address: &'static str) -> JoinHandle<Term> {
    let store = store.clone();
    tokio::spawn(async move { lead(&store, address).await })
}

async fn wait_until_following(store: &Store, leader: &str) {
    let (wanted, mut standing) = (Standing::Following { leader: leader.into() }, store.standing());
    wait::within("it follows", standing.wait_for(|now| *now == wanted)).await.unwrap();
}

/// Returns the reason.
async fn wait_until_stuck(store: &Store) -> String {
    let mut standing = store.standing();
    let stuck = standing.wait_for(|now| matches!(now, Standing::Stuck { .. }));
    format!("{:?}", *wait::within("it is stuck", stuck).await.unwrap())
}

fn put(key: &str, value: &str) -> Write {
    (key.into(), Some(value.into()))
}

fn delete(key: &str) -> Write {
    (key.into(), None)
}

/// What `writes` leave in an empty store.
fn records(writes: &[Write]) -> Records {
    writes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
}

/// Over twice as many writes as etcd takes in a transaction.
fn many(value: &str) -> Vec<Write> {
    (0..300).map(|n| put(&format!("key/{n}"), value)).collect()
}

/// A value that cannot be compressed.
fn big(key: &str, bytes: usize) -> Write {
    let mut value = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut value);
    (key.into(), Some(value))
}
