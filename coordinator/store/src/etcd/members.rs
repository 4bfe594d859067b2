//! Asking etcd through whichever member answers.
//!
//! Given several endpoints, etcd-client keeps using a dead one and hangs on a frozen one. So each
//! member has its own client. A request goes to the member that answered last, and to the next as
//! well if that one fails or is slow. Every request must therefore be safe to repeat.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::Client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::EtcdConfig;
use crate::Error;

/// How long a member has before the next is asked too. It grows with each lap of the members.
const HEAD_START: Duration = Duration::from_millis(500);
/// The same for a request that cannot wait. A member passes a request on to etcd's leader, and waits
/// for seconds if that is frozen, so only a copy that is sent after the election gets through.
const URGENT_HEAD_START: Duration = Duration::from_millis(150);
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) type Answer<T> = Result<T, etcd_client::Error>;

pub(super) struct Members {
    config: EtcdConfig,
    members: Vec<Member>,
    preferred: AtomicUsize,
}

struct Member {
    url: String,
    client: Mutex<Option<Client>>,
}

impl Member {
    fn client(&self) -> MutexGuard<'_, Option<Client>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Members {
    pub(super) fn new(config: EtcdConfig) -> Result<Self, Error> {
        config.with_login(config.options()?)?;
        let member = |url| Member { url, client: Mutex::default() };
        let members = config.urls()?.into_iter().map(member).collect();
        Ok(Self { config, members, preferred: AtomicUsize::new(0) })
    }

    /// The first answer to `request`. Unavailable once every member has failed, or none answers.
    pub(super) async fn ask<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        self.ask_in_turn(|lap| HEAD_START * lap, request).await
    }

    /// [`Self::ask`] for a small request that must get through as soon as etcd can answer.
    pub(super) async fn ask_urgently<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        self.ask_in_turn(|_| URGENT_HEAD_START, request).await
    }

    async fn ask_in_turn<T, F>(
        &self,
        head_start: fn(u32) -> Duration,
        request: impl Fn(Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        let count = self.members.len();
        let first = self.preferred.load(Ordering::Relaxed);
        let give_up = Instant::now() + PATIENCE;
        let mut problems = vec![None; count];
        let mut attempts = FuturesUnordered::new();
        for turn in 0.. {
            attempts.push(self.attempt((first + turn) % count, &request));
            let next = Instant::now() + head_start((1 + turn / count) as u32);
            tokio::select! {
                biased;
                Some((index, result)) = attempts.next() => match result {
                    Err(Error::Unavailable(problem)) => problems[index] = Some(problem),
                    answer => {
                        self.prefer(index);
                        return answer;
                    }
                },
                () = sleep_until(next.min(give_up)) => {}
            }
            if Instant::now() >= give_up || problems.iter().all(Option::is_some) {
                break;
            }
        }
        let problems = self.members.iter().zip(problems).map(|(member, problem)| {
            format!("etcd at {}: {}", member.url, problem.as_deref().unwrap_or("no answer"))
        });
        let hint = self.config.lacks_certificate().then(|| {
            "if etcd asks for a client certificate, add tls.crt and tls.key to --etcd-tls-dir"
                .into()
        });
        Err(Error::Unavailable(problems.chain(hint).collect::<Vec<_>>().join("; ")))
    }

    async fn attempt<T, F>(
        &self,
        index: usize,
        request: &impl Fn(Client) -> F,
    ) -> (usize, Result<T, Error>)
    where
        F: Future<Output = Answer<T>>,
    {
        let member = &self.members[index];
        let mut result = self.call(member, request).await;
        if let Err(Error::Refused(_)) = result {
            // Authentication may have been switched on or off since the connection was made.
            result = self.call(member, request).await;
        }
        (index, result)
    }

    async fn call<T, F>(&self, member: &Member, request: &impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Answer<T>>,
    {
        request(self.client(member).await?).await.map_err(|error| {
            let electing = says(&error, "no leader") || says(&error, "leader changed");
            let error = classify(error, &self.config);
            if !electing && !matches!(error, Error::Full(_)) {
                // The next attempt connects, reads the certificates and logs in afresh.
                *member.client() = None;
            }
            error
        })
    }

    /// No attempt waits for another's log-in, which hangs if it was passed to a frozen leader.
    async fn client(&self, member: &Member) -> Result<Client, Error> {
        if let Some(client) = &*member.client() {
            return Ok(client.clone());
        }
        // The files were good at the start, so they may be in the middle of being replaced.
        let unreadable = |error: Error| Error::Unavailable(error.to_string());
        let anonymous = self.config.options().map_err(unreadable)?;
        let as_user = self.config.with_login(anonymous.clone()).map_err(unreadable)?;
        let client = match Client::connect([&member.url], Some(as_user)).await {
            Err(error) if says(&error, "authentication is not enabled") => {
                Client::connect([&member.url], Some(anonymous)).await
            }
            client => client,
        };
        let client = client.map_err(|error| classify(error, &self.config))?;
        Ok(member.client().insert(client).clone())
    }

    fn prefer(&self, index: usize) {
        if self.preferred.swap(index, Ordering::Relaxed) != index {
            tracing::info!(member = %self.members[index].url, "using another etcd member");
        }
    }
}

/// Whether etcd answered with this code.
pub(super) fn has_code(error: &etcd_client::Error, code: Code) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.code() == code)
}

fn says(error: &etcd_client::Error, text: &str) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.message().contains(text))
}

fn classify(error: etcd_client::Error, config: &EtcdConfig) -> Error {
    let status = match error {
        etcd_client::Error::GRpcStatus(status) => status,
        etcd_client::Error::TransportError(error) => return Error::Unavailable(cause(&error)),
        error => return Error::Unavailable(error.to_string()),
    };
    let message = status.message();
    match status.code() {
        Code::ResourceExhausted if message.contains("database space exceeded") => Error::Full(
            "etcd has raised its NOSPACE alarm; compact and defragment it, or raise its \
             --quota-backend-bytes, then run `etcdctl alarm disarm`"
                .to_owned(),
        ),
        // Users or roles changed since the log-in, which another log-in mends.
        _ if message.contains("revision of auth store is old") => {
            Error::Unavailable(message.into())
        }
        Code::PermissionDenied => {
            Error::Refused(format!("{message}; grant the user readwrite on --etcd-prefix"))
        }
        Code::InvalidArgument | Code::FailedPrecondition
            if message.contains("authentication") || message.contains("user name") =>
        {
            Error::Refused(format!("{message}; {}", config.login_advice()))
        }
        Code::InvalidArgument => Error::Refused(message.to_owned()),
        _ if std::error::Error::source(&status).is_some() => Error::Unavailable(cause(&status)),
        _ => Error::Unavailable(message.to_owned()),
    }
}

/// The innermost error: those around it say only "transport error".
fn cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
