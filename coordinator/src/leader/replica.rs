//! A standby's copy of the fleet's records.

use std::convert::Infallible;
use std::time::Duration;

use usher_fleet::{Fleet, Settings, Standby, State};
use usher_model::ids::ClusterId;
use usher_store::{Follower, Standing, Store, Term};
use usher_telemetry::clock;

use crate::Error;

const INTERVAL: Duration = Duration::from_millis(250);
/// Decisions in each interval. An election that is won meanwhile waits for them.
const REHEARSED: usize = 8000;
/// Trying again may mean reading everything.
const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    store: Store,
    settings: Settings,
    followed: Option<Followed>,
}

struct Followed {
    cluster: ClusterId,
    /// All that the follower has reported.
    standby: Standby,
    follower: Follower,
}

impl Replica {
    pub fn new(store: &Store, settings: Settings) -> Self {
        Self { store: store.clone(), settings, followed: None }
    }

    /// Follows for as long as another leads. Safe to cancel.
    pub async fn keep_up(&mut self) -> Infallible {
        let (standing, mut failing) = (self.store.standing(), false);
        loop {
            let follows = matches!(*standing.borrow(), Standing::Following { .. });
            let result = if follows { self.catch_up().await } else { Ok(()) };
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!("cannot follow the leader's writes, and will keep trying: {error}");
            }
            failing = result.is_err();
            tokio::time::sleep(if failing { AFTER_FAILURE } else { INTERVAL }).await;
        }
    }

    /// Nobody else can write once the term has begun.
    pub async fn lead(&mut self, term: &Term) -> Result<Fleet, Error> {
        // A restore may have brought another cluster's records.
        self.followed.take_if(|it| it.cluster != *term.cluster());
        self.advance().await?;
        Ok(match self.followed.take() {
            Some(followed) => followed.standby.lead(term.epoch(), clock::now()),
            None => Fleet::lead(self.load(term).await?, term.epoch(), clock::now()),
        })
    }

    /// It decodes on the leader's thread, so that the allocator reuses the last term's memory.
    pub async fn load(&self, term: &Term) -> Result<State, Error> {
        Ok(State::load(self.settings, term.cluster().clone(), term.load().await?)?)
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        self.advance().await?;
        if let Some(followed) = &mut self.followed {
            followed.standby.rehearse(clock::now(), REHEARSED);
        } else {
            let (cluster, records, follower) = self.store.follow().await?;
            let standby = Standby::new(State::load(self.settings, cluster.clone(), records)?);
            self.followed = Some(Followed { cluster, standby, follower });
        }
        Ok(())
    }

    /// Drops a copy that cannot be brought up to date.
    async fn advance(&mut self) -> Result<(), Error> {
        let Some(followed) = &mut self.followed else { return Ok(()) };
        let writes = followed.follower.writes().await?;
        if let Some((mut followed, writes)) = self.followed.take().zip(writes) {
            for (key, value) in writes {
                followed.standby.apply(&key, value.as_deref())?;
            }
            self.followed = Some(followed);
        }
        Ok(())
    }
}
