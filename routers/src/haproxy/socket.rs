//! One exchange with a runtime socket or a master socket.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use usher_client::route::Fault;
use usher_model::text;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Socket {
    path: PathBuf,
    /// What to do if it is not there.
    advice: &'static str,
    /// Sent before each line.
    preamble: &'static str,
}

pub(super) struct Answer {
    pub text: String,
    /// Whether HAProxy's processes are in this process's PID namespace, or in one below it.
    pub is_near: bool,
}

impl Socket {
    pub fn runtime(path: &str) -> Self {
        Self {
            path: path.into(),
            advice: "start HAProxy with `stats socket PATH level admin` in its `global` section",
            // The socket may be set to put a number before each message.
            preamble: "set severity-output none; ",
        }
    }

    pub fn master(path: &str) -> Self {
        Self {
            path: path.into(),
            advice: "unless it is just reloading, start HAProxy with `-W -S PATH`",
            preamble: "",
        }
    }

    /// Sends one line, which may hold several commands. One process answers them all.
    ///
    /// A connection is never kept: it would keep an old worker alive after a reload.
    pub async fn ask(&self, line: &str) -> Result<Answer, Fault> {
        self.ask_keeping(line, |_| true).await
    }

    /// As [`Self::ask`], for an answer that may be too long to keep all its lines.
    pub async fn ask_keeping(
        &self,
        line: &str,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Answer, Fault> {
        let answer = tokio::time::timeout(TIMEOUT, self.exchange(line, keep)).await;
        answer.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => self.advice,
                ErrorKind::PermissionDenied => "run the router as a user who may write to it",
                _ => "check that HAProxy is running",
            };
            Fault(format!("cannot use HAProxy's socket {self}: {error}; {advice}"))
        })
    }

    async fn exchange(&self, line: &str, keep: impl Fn(&str) -> bool) -> io::Result<Answer> {
        let mut stream = UnixStream::connect(&self.path).await?;
        let is_near = stream.peer_cred().is_ok_and(|peer| peer.pid().is_some_and(|pid| pid != 0));
        stream.write_all(format!("{}{line}\n", self.preamble).as_bytes()).await?;
        // A master socket waits for more. `quit` would not do: 3.0 ignores it after an unknown worker.
        stream.shutdown().await?;
        let (mut stream, mut answer) = (BufReader::new(stream).take(ANSWER_LIMIT), Vec::new());
        let mut kept = 0;
        while stream.read_until(b'\n', &mut answer).await? > 0 {
            if answer.ends_with(b"\n") && !keep(&String::from_utf8_lossy(&answer[kept..])) {
                answer.truncate(kept);
            }
            kept = answer.len();
            stream.set_limit(ANSWER_LIMIT - kept as u64);
        }
        // Even a bare success is a blank line.
        if !answer.ends_with(b"\n") || answer.len() as u64 == ANSWER_LIMIT {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the answer was cut short"));
        }
        Ok(Answer { text: String::from_utf8_lossy(&answer).into_owned(), is_near })
    }
}

impl std::fmt::Display for Socket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

/// The start of an answer, for a message.
pub(super) fn excerpt(answer: &str) -> &str {
    text::head(answer.trim().lines().next().unwrap_or("nothing"), 300)
}
