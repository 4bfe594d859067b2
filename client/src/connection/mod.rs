//! Finding the leader among the coordinators, and finding it again.

mod address;
mod config;
mod dial;
mod error;
mod link;
mod redial;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::timeout;
use tonic::Status;
use usher_tls::Credentials;

pub use self::address::{Address, BadAddress};
pub use self::config::{Config, ConfigError, default_data_dir, parse_switch};
use self::dial::{Dialler, ToLeader};
pub use self::error::Error;
use self::link::Connection;
pub use self::link::{Channel, Link};
pub use self::redial::{Patience, Redial};

/// How long [`Client::call`] waits for a leader that has taken a request.
const ANSWER_DEADLINE: Duration = Duration::from_secs(30);

/// A way to whichever coordinator leads. Clones share one connection.
///
/// A coordinator that freezes is noticed within five seconds, by HTTP/2 pings, and its calls and
/// streams then fail.
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    config: Config,
    dialler: Dialler,
    search: Mutex<Search>,
    /// Held while dialling, so that callers who arrive together make one connection.
    dialling: tokio::sync::Mutex<Option<ToLeader>>,
}

#[derive(Debug, Default)]
struct Search {
    current: Option<Arc<Connection>>,
    /// Whom a standby last named.
    hint: Option<Address>,
    /// The index of the configured address to try first.
    next: usize,
}

impl Client {
    /// Checks the configuration and reads the certificates. Connects only when first used.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        Self::with(config, true)
    }

    /// For a caller whose own heartbeats notice a frozen coordinator, and that then
    /// [abandons](Link::abandon) its link. Pings would double what an idle agent costs the leader.
    pub fn without_pings(config: Config) -> Result<Self, ConfigError> {
        Self::with(config, false)
    }

    fn with(config: Config, pings: bool) -> Result<Self, ConfigError> {
        if config.coordinators.is_empty() {
            return Err(ConfigError::NoAddress);
        }
        if let Some(address) = config.coordinators.iter().find(|address| !config.permits(address)) {
            return Err(ConfigError::Plaintext(address.clone()));
        }
        let credentials = config.tls_dir.as_deref().map(Credentials::open).transpose()?;
        let dialler = Dialler { credentials, pings };
        let (search, dialling) = Default::default();
        Ok(Self(Arc::new(Shared { config, dialler, search, dialling })))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// Makes a call that is safe to retry, waiting out an election with [`Patience::COMMAND`].
    pub async fn call<T, F>(&self, mut call: impl FnMut(Link) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let late = |_| Status::deadline_exceeded("the leader took the request and did not answer");
        let bounded = |link| {
            let answer = timeout(ANSWER_DEADLINE, call(link));
            async move { answer.await.map_err(late)? }
        };
        Ok(self.redial(Patience::COMMAND).open(bounded).await?.1)
    }

    /// For a stream that is opened again whenever it breaks, or a call that blocks.
    pub fn redial(&self, patience: Patience) -> Redial {
        Redial::new(self.clone(), patience)
    }

    /// The present connection, or else one to the first coordinator that answers. That may be a
    /// standby: give its error to [`Link::failed`], and the next link goes to the leader.
    pub async fn link(&self) -> Result<Link, Error> {
        let mut to_leader = self.0.dialling.lock().await;
        let (hint, next) = {
            let mut search = self.search();
            if let Some(connection) = &search.current {
                return Ok(Link::new(self.clone(), connection.clone()));
            }
            (search.hint.take(), search.next)
        };
        let mut listed = self.0.config.coordinators.clone();
        listed.rotate_left(next);
        listed.retain(|address| Some(address) != hint.as_ref());
        let connection = Arc::new(self.0.dialler.first(hint, listed, &mut to_leader).await?);
        self.search().current = Some(connection.clone());
        Ok(Link::new(self.clone(), connection))
    }

    /// Moves on, unless another caller already has.
    fn leave(&self, connection: &Arc<Connection>, hint: Option<Address>) {
        let mut search = self.search();
        if search.current.take_if(|current| Arc::ptr_eq(current, connection)).is_some() {
            let listed = &self.0.config.coordinators;
            let left = listed.iter().position(|address| *address == connection.address);
            search.next = (left.unwrap_or(search.next) + 1) % listed.len();
            search.hint = hint;
        }
    }

    fn search(&self) -> MutexGuard<'_, Search> {
        self.0.search.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
