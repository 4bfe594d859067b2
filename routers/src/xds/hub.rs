//! The machine, shared by the connections and the services' routers.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use envoy_types::pb::google::protobuf::Any;
use tokio::sync::watch;
use usher_client::route::Fault;
use usher_model::time::Time;
use usher_telemetry::clock;
use usher_xds::{Audience, Listing, ServiceIndex};

use super::ledger::Ledger;
use super::resources;

pub(super) struct Hub {
    /// `PLAN/SERVICE`, which names its listener, its cluster and its endpoints.
    pub services: Vec<String>,
    /// Each client needs a step.
    pub news: watch::Sender<()>,
    /// When something last happened that may lead to trouble with a client.
    pub stirred: watch::Sender<Time>,
    state: Mutex<State>,
}

/// A listing, the addresses that are gone from it, and the two as clients are sent them.
type Encoded = (Arc<Listing>, Vec<SocketAddr>, Any);

struct State {
    audience: Audience,
    /// `None` once the router has retired.
    ledger: Option<Ledger>,
    /// Each service's last listing that was sent, with addresses that are gone and without.
    encoded: Vec<[Option<Encoded>; 2]>,
}

impl Hub {
    pub fn open(
        services: Vec<String>,
        mut ledger: Ledger,
        only_local_clients: bool,
    ) -> Result<Self, Fault> {
        let (mut audience, now) = (Audience::new(services.len()), clock::now().time);
        for ((service, stream), name) in ledger.recall(only_local_clients) {
            audience.recall(now, service, stream, name);
        }
        ledger.begin(&audience.holders())?;
        let state =
            State { audience, ledger: Some(ledger), encoded: vec![[None, None]; services.len()] };
        let (news, stirred) = (watch::Sender::new(()), watch::Sender::new(now));
        Ok(Self { services, news, stirred, state: Mutex::new(state) })
    }

    /// The ledger is up to date when this returns, so before any client is sent what `act` decided.
    pub fn with<T>(&self, act: impl FnOnce(&mut Audience, Time) -> T) -> T {
        let State { audience, ledger, .. } = &mut *self.lock();
        let result = act(audience, clock::now().time);
        let entries = audience.take_entries();
        if let Some(ledger) = ledger.as_mut().filter(|_| !entries.is_empty()) {
            ledger.add(&entries, || audience.holders());
        }
        result
    }

    pub fn stir(&self) {
        self.stirred.send_replace(clock::now().time);
    }

    pub fn index_of(&self, name: &str) -> Option<ServiceIndex> {
        self.services.iter().position(|service| service == name)
    }

    /// Most clients are sent the same, which is encoded once.
    pub fn encode(&self, index: ServiceIndex, listing: Arc<Listing>, gone: Vec<SocketAddr>) -> Any {
        let slot = &mut self.lock().encoded[index][usize::from(gone.is_empty())];
        slot.take_if(|(last, lost, _)| !Arc::ptr_eq(last, &listing) || *lost != gone);
        let encoded = || {
            let encoded = resources::endpoints(&self.services[index], &listing, &gone);
            (listing, gone, encoded)
        };
        slot.get_or_insert_with(encoded).2.clone()
    }

    /// No drain will wait for these clients any more.
    pub fn retire(&self) {
        if let Some(ledger) = self.lock().ledger.take() {
            ledger.delete();
        }
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
