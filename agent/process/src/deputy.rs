//! How a plan's router has its agent do an errand with the settings of a former router.
//!
//! Those were another user's, or on another node. The router neither sees their secrets nor runs their
//! commands with its own rights: the agent runs them as the former user, and passes on the answer.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use usher_model::ids::RouterId;

/// The longest that the agent lets an errand run.
pub const ERRAND_LIMIT: Duration = Duration::from_secs(12);
/// Covers a restart of the agent. A drain may be waiting.
const ABSENCE_LIMIT: Duration = Duration::from_secs(3);
const MESSAGE_LIMIT: u64 = 16 << 10;

/// The right to ask for errands with one set of former settings.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deputy {
    /// The abstract name at which the agent listens.
    pub socket: String,
    pub router: RouterId,
    /// Of the unit that the settings came with.
    pub serial: u64,
    pub key: String,
}

/// With no errand, the agent forgets the settings.
pub type Request = (Deputy, Option<String>);
/// What the errand printed, or why it failed.
pub type Answer = Result<String, String>;

impl Deputy {
    pub async fn run(&self, errand: String) -> Answer {
        self.ask(Some(errand)).await
    }

    pub async fn dismiss(&self) {
        let _ = timeout(Duration::from_secs(1), self.ask(None)).await;
    }

    async fn ask(&self, errand: Option<String>) -> Answer {
        let asking = async {
            let connecting = async {
                loop {
                    match UnixStream::connect(format!("\0{}", self.socket)).await {
                        Ok(stream) => break stream,
                        Err(_) => sleep(ABSENCE_LIMIT / 20).await,
                    }
                }
            };
            let mut stream = timeout(ABSENCE_LIMIT, connecting).await?;
            // Anyone can take the name while the agent is away.
            if ![0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
                return Err(io::Error::other("another user has its socket"));
            }
            send(&mut stream, &(self, errand)).await?;
            receive::<Answer>(&mut stream).await
        };
        let answer = timeout(ABSENCE_LIMIT + ERRAND_LIMIT, asking).await.map_err(io::Error::from);
        answer.flatten().unwrap_or_else(|why| Err(format!("the agent cannot be asked: {why}")))
    }
}

/// Each side sends one message, and ends it by closing its half.
pub async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    stream.write_all(&json).await?;
    stream.shutdown().await
}

pub async fn receive<T: for<'a> Deserialize<'a>>(stream: &mut UnixStream) -> io::Result<T> {
    let mut json = Vec::new();
    stream.take(MESSAGE_LIMIT).read_to_end(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}
