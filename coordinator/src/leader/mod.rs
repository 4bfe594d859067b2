//! Leading: winning a term, driving the fleet during it, and giving it up.

mod campaign;
mod census;
mod driver;
mod full;
mod handle;
mod outlets;
mod progress;
mod replica;
mod seat;
mod shelf;
mod telemetry;

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use usher_fleet::{Fleet, Settings};
use usher_store::{Store, Term};

use self::campaign::{Campaign, Work};
use self::driver::Driver;
pub(crate) use self::handle::Leader;
use self::outlets::Outlets;
pub(crate) use self::outlets::{Outbox, Queue, Topic};
use self::replica::Replica;
pub(crate) use self::seat::Seat;
use crate::Error;

/// A leader that is not serving this long after its election makes way for another.
const START_DEADLINE: Duration = Duration::from_secs(30);

/// Leads whenever it can, until `stop`.
pub(crate) async fn lead(
    store: &Store,
    seat: &Seat,
    ttl: Duration,
    settings: Settings,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let campaign = Campaign { store, name: seat.address(), ttl, start_deadline: START_DEADLINE };
    let replica = Mutex::new(Replica::new(store, settings));
    campaign.run(&DriveFleet { seat, replica }, stop).await
}

struct DriveFleet<'a> {
    seat: &'a Seat,
    replica: Mutex<Replica>,
}

impl Work for DriveFleet<'_> {
    type Ready = (Fleet, Outlets);

    async fn stand_by(&self) -> Infallible {
        self.replica.lock().await.keep_up().await
    }

    async fn start(&self, term: &Term) -> Result<Self::Ready, Error> {
        Ok((self.replica.lock().await.lead(term).await?, Outlets::default()))
    }

    async fn serve(&self, term: &mut Term, (fleet, outlets): &mut Self::Ready) -> Error {
        let (leader, inbox) = Leader::new(self.seat, term);
        let progress = progress::vouch(leader.clone(), term.lease());
        let sweeping = shelf::tend(leader.clone());
        let changed = Notify::new();
        let counting = census::keep(leader.clone(), &changed);
        self.seat.revoked().set(fleet.state().revocations());
        let _seated = self.seat.take(leader);
        tokio::select! {
            Err(error) = Driver::new(term, self, fleet, outlets, inbox, &changed).run() => error,
            never = progress => match never {},
            never = sweeping => match never {},
            never = counting => match never {},
        }
    }
}
