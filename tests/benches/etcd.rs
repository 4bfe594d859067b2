//! What etcd can do by itself, on the same disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use etcd_client::{Client, WatchStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use usher_testkit::{Etcd, EtcdOptions};

const KEY: &str = "baseline";
/// A host and a port: the least that a registry could store.
const VALUE: &str = "10.100.100.100:20000";

pub struct Baseline {
    client: Client,
    watch: WatchStream,
    runtime: Runtime,
    etcd: Etcd,
}

impl Baseline {
    pub fn start() -> Self {
        let etcd = Etcd::start_with(1, EtcdOptions { durable: true, ..EtcdOptions::default() });
        let runtime = Runtime::new().unwrap();
        let (client, watch) = runtime.block_on(async {
            let connect = || Client::connect(etcd.urls(), None);
            let mut watch = connect().await.unwrap().watch("watched", None).await.unwrap();
            assert!(watch.message().await.unwrap().unwrap().created());
            (connect().await.unwrap(), watch)
        });
        Self { client, watch, runtime, etcd }
    }

    pub fn put(&mut self) -> Duration {
        let began = Instant::now();
        self.runtime.block_on(self.client.put(KEY, VALUE, None)).unwrap();
        began.elapsed()
    }

    /// From sending a put until a watcher on another connection has it.
    pub fn put_until_watched(&mut self) -> Duration {
        self.runtime.block_on(async {
            let began = Instant::now();
            let seen = async { self.watch.message().await.map(|_| began.elapsed()) };
            let (put, seen) = tokio::join!(self.client.put("watched", VALUE, None), seen);
            put.and(seen).unwrap()
        })
    }

    /// Puts `count` keys, one to a request, with `at_once` requests under way.
    pub fn puts_a_second(&self, count: usize, at_once: usize) -> f64 {
        let (next, began) = (Arc::new(AtomicUsize::new(0)), Instant::now());
        self.runtime.block_on(async {
            let client = Client::connect(self.etcd.urls(), None).await.unwrap();
            let putter = |_| {
                let (next, mut etcd) = (next.clone(), client.kv_client());
                async move {
                    while let number = next.fetch_add(1, Ordering::Relaxed)
                        && number < count
                    {
                        etcd.put(format!("{KEY}/{number}"), VALUE, None).await.unwrap();
                    }
                }
            };
            (0..at_once).map(putter).collect::<JoinSet<()>>().join_all().await;
        });
        count as f64 / began.elapsed().as_secs_f64()
    }
}
