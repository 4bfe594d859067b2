//! Asking etcd through whichever member answers.
//!
//! Given several endpoints, etcd-client keeps using a dead one and hangs on a frozen one. So each
//! member has its own client. A request goes to the member that answered last, and to the next as
//! well if that one fails or is slow. Every request must therefore be safe to repeat.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::Client;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use tonic::Code;

use super::EtcdConfig;
use crate::Error;

/// How long a member has before the next is asked too. It grows with each lap of the members.
const HEAD_START: Duration = Duration::from_millis(500);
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

impl Members {
    pub(super) fn new(config: EtcdConfig) -> Result<Self, Error> {
        config.options()?;
        let member = |url| Member { url, client: Mutex::default() };
        let members = config.urls()?.into_iter().map(member).collect();
        Ok(Self { config, members, preferred: AtomicUsize::new(0) })
    }

    /// The first answer to `request`. Unavailable once every member has failed, or none answers.
    pub(super) async fn ask<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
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
            let next = Instant::now() + HEAD_START * (1 + turn / count) as u32;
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
        let result = async { request(self.client(member).await?).await.map_err(classify) }.await;
        if let Err(Error::Unavailable(_)) = result
            && let Ok(mut client) = member.client.try_lock()
        {
            // The next attempt connects, reads the certificates and logs in afresh.
            *client = None;
        }
        (index, result)
    }

    async fn client(&self, member: &Member) -> Result<Client, Error> {
        let mut slot = member.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        // The files were good at the start, so they may be in the middle of being replaced.
        let options = self.config.options().map_err(|it| Error::Unavailable(it.to_string()))?;
        let client = Client::connect([&member.url], Some(options)).await.map_err(classify)?;
        Ok(slot.insert(client).clone())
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

fn classify(error: etcd_client::Error) -> Error {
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
            Error::Refused(format!("{message}; check --etcd-user and its password"))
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
