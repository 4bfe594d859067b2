//! The machine: all clients of all of a router's services.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use usher_model::time::Time;

use crate::absentee::Absentee;
use crate::client::Client;
use crate::service::Service;
use crate::{
    ClientId, Counts, Departure, Entry, Heard, Listing, Order, ServiceIndex, StreamId, Verdict,
};

#[derive(Clone, Debug)]
pub struct Audience {
    services: Vec<Service>,
    clients: BTreeMap<ClientId, Client>,
}

impl Audience {
    /// Every [`ServiceIndex`] that it is given must be below `services`.
    pub fn new(services: usize) -> Self {
        Self { services: (0..services).map(Service::new).collect(), clients: BTreeMap::new() }
    }

    /// A client that an earlier process may have given endpoints to.
    pub fn recall(&mut self, now: Time, service: ServiceIndex, stream: StreamId, name: String) {
        self.services[service].miss(now, stream, Absentee::unknown(now, name));
    }

    /// Takes a service's endpoints. Returns whether each client needs a [`step`](Self::step).
    ///
    /// An address that has left without a drain, as on a failed probe, is listed as draining for as
    /// long as a client may have calls there: it may come back to be drained.
    pub fn publish(&mut self, now: Time, index: ServiceIndex, mut listing: Listing) -> bool {
        let last = self.services[index].listing().cloned();
        let was_listed = |address: &SocketAddr| last.as_ref().is_some_and(|it| it.has(address));
        let back: Vec<_> = listing.draining.iter().copied().filter(|at| !was_listed(at)).collect();
        let gone = last.iter().flat_map(|it| it.addresses()).filter(|at| !listing.has(at));
        let held: Vec<_> =
            gone.filter(|at| self.verdict(now, index, **at) == Verdict::Busy).collect();
        listing.draining.extend(held);
        if last.as_deref() == Some(&listing) {
            return false;
        }
        self.clients.values_mut().for_each(|client| client.follow(now, index, &listing, &back));
        self.services[index].publish(now, listing);
        true
    }

    /// The client then needs a [`step`](Self::step).
    pub fn hear(&mut self, now: Time, id: ClientId, heard: Heard) {
        let services = &mut self.services;
        let client = self.clients.entry(id).or_insert_with(|| Client::new(now));
        match heard {
            Heard::Profile(profile) => client.profile = profile,
            Heard::Wants { stream, services: wanted, earlier } => {
                let is_first = client.subscriptions().all(|(_, its)| its != stream);
                client.subscribe(now, (stream, earlier), &wanted, services);
                // The end of its last connection may be yet to be noticed.
                let earlier = earlier.filter(|it| is_first && !wanted.is_empty() && *it != stream);
                if let Some(earlier) = earlier {
                    let had = |it: &&mut Client| it.subscriptions().any(|(_, its)| its == earlier);
                    self.clients.values_mut().filter(had).for_each(|it| it.note_successor(earlier));
                }
            }
            Heard::Answer { stream, nonce, answer } => client.answer(now, stream, nonce, &answer),
            Heard::Repeat(stream) => client.repeat(stream),
            Heard::Reporter(stream) => client.add_reporter(stream),
            Heard::Report(stream, report) => client.report(now, stream, &report, services),
            Heard::Ended(stream) => client.end(now, stream, services),
        }
    }

    pub fn disconnect(&mut self, now: Time, id: ClientId, departure: Departure) {
        if let Some(mut client) = self.clients.remove(&id) {
            client.leave(now, departure, &mut self.services, |_, _| true);
        }
    }

    /// What to send a client now, and when it next needs a step if nothing else happens.
    pub fn step(&mut self, now: Time, id: ClientId) -> (Vec<Order>, Option<Time>) {
        self.clients.get_mut(&id).map(|client| client.step(now, &self.services)).unwrap_or_default()
    }

    pub fn verdict(&self, now: Time, index: ServiceIndex, address: SocketAddr) -> Verdict {
        let service = &self.services[index];
        let present =
            self.clients.values().filter_map(|it| it.hold(now, (index, service), &address));
        let absent = service.holders(now, address).map(|absentee| absentee.trouble(now));
        match present.chain(absent).collect::<Option<Vec<String>>>() {
            None => Verdict::Busy,
            Some(troubles) if troubles.is_empty() => Verdict::Clear,
            Some(troubles) => Verdict::Doubtful(troubles),
        }
    }

    /// A sentence for each client that would leave a drain in doubt. With time alone this changes
    /// only for [`PATIENCE`](crate::PATIENCE) and [`CONNECT_TIMEOUT`](crate::CONNECT_TIMEOUT).
    pub fn troubles(&self, now: Time, index: ServiceIndex) -> Vec<String> {
        let service = &self.services[index];
        let present =
            self.clients.values().filter_map(|client| client.trouble(now, index, service));
        present.chain(service.troubles(now)).collect()
    }

    /// Forgets the clients that have ended. No verdict waits for this.
    pub fn sweep(&mut self, now: Time) {
        self.services.iter_mut().for_each(|service| service.sweep(now));
    }

    /// Clients report for as long as this is called every so often.
    pub fn take_counts(&mut self, now: Time, index: ServiceIndex) -> Counts {
        let has_clients = self.clients.values().any(|client| client.wants(index));
        self.services[index].take_counts(now, has_clients)
    }

    pub fn take_entries(&mut self) -> Vec<Entry> {
        self.services.iter_mut().flat_map(Service::take_entries).collect()
    }

    /// What all entries so far come to.
    pub fn holders(&self) -> Vec<Entry> {
        let present = self.clients.values().flat_map(|client| {
            let name = &client.profile.name;
            client.subscriptions().map(|(index, stream)| Entry::Holds(index, stream, name.clone()))
        });
        let absent = self.services.iter().enumerate().flat_map(|(index, service)| {
            service
                .absentees()
                .map(move |(stream, it)| Entry::Holds(index, stream, it.name.clone()))
        });
        present.chain(absent).collect()
    }
}
