//! A standby's copy of the fleet's records.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch::Receiver;
use usher_fleet::{Settings, State};
use usher_model::ids::ClusterId;
use usher_store::{Follower, News, Standing, Store, Term};

use crate::Error;

const INTERVAL: Duration = Duration::from_millis(250);
/// Trying again may mean reading everything.
const AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) struct Replica {
    follower: Follower,
    standing: Receiver<Standing>,
    settings: Settings,
    /// All that the follower has reported.
    copy: Option<(ClusterId, State)>,
}

impl Replica {
    pub fn new(store: &Store, settings: Settings) -> Self {
        Self { follower: store.follower(), standing: store.standing(), settings, copy: None }
    }

    /// Follows for as long as another leads. Safe to cancel.
    pub async fn keep_up(&mut self) -> Infallible {
        let mut failing = false;
        loop {
            let follows = matches!(*self.standing.borrow(), Standing::Following { .. });
            let result = if follows { self.catch_up().await } else { Ok(()) };
            if let (Err(error), false) = (&result, failing) {
                tracing::warn!("cannot follow the leader's writes, and will keep trying: {error}");
            }
            failing = result.is_err();
            tokio::time::sleep(if failing { AFTER_FAILURE } else { INTERVAL }).await;
        }
    }

    /// All that is stored. Nobody else can write once the term has begun.
    pub async fn take(&mut self, term: &Term) -> Result<State, Error> {
        // A restore may have brought another cluster's records.
        if self.copy.as_ref().is_some_and(|(cluster, _)| cluster == term.cluster()) {
            self.catch_up().await?;
        } else {
            self.apply(News::All(term.cluster().clone(), term.load().await?))?;
        }
        let (_, state) = self.forget().ok_or(usher_store::Error::Empty)?;
        Ok(state)
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        let news = self.follower.news().await?;
        self.apply(news)
    }

    /// On the leader's thread, so that the allocator reuses the last term's memory.
    fn apply(&mut self, news: News) -> Result<(), Error> {
        let applied = match (news, &mut self.copy) {
            (News::All(cluster, records), copy) => {
                let (_, state) =
                    copy.insert((cluster.clone(), State::empty(self.settings, cluster)));
                records.into_iter().try_for_each(|(key, value)| state.apply(&key, Some(&value)))
            }
            (News::Writes(writes), Some((_, state))) => {
                writes.into_iter().try_for_each(|(key, value)| state.apply(&key, value.as_deref()))
            }
            (News::Writes(_), None) => unreachable!("a follower begins with everything"),
        };
        Ok(applied.inspect_err(|_| drop(self.forget()))?)
    }

    fn forget(&mut self) -> Option<(ClusterId, State)> {
        self.follower.rewind();
        self.copy.take()
    }
}
