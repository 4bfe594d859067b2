//! Running a short command to its end: a probe, a condition, a router's command.

use std::io;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use usher_model::agent::{Ending, Exit, OUTPUT_LIMIT};
use usher_model::text;

use crate::Launch;
use crate::attached::Attached;
use crate::wire::no_input;

/// The most that is kept of each stream.
const STREAM_LIMIT: usize = 1024 * 1024;
/// What is added to a command's timeout for its shim to start and to clear up.
const SHIM_PATIENCE: Duration = Duration::from_secs(10);
/// How long output is read after the end, in case a stranger was handed the pipe and keeps it open.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    /// `stdout` is only the last MiB of more.
    pub truncated: bool,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    /// With the last of both streams, standard error second.
    pub fn into_ending(self) -> Ending {
        let output = text::tail(&(self.stdout + &self.stderr), OUTPUT_LIMIT).to_owned();
        Ending { exit: self.exit, output }
    }
}

impl Launch {
    /// Runs the command with no input, for at most `timeout`. It leaves no descendant: not after a
    /// timeout, nor when the future is dropped, nor when this process is killed.
    pub async fn run(&self, timeout: Duration) -> Output {
        let launch = self.clone().timeout(timeout);
        let (mut stdout, mut stderr) = (Capture::default(), Capture::default());
        let run = run(&launch, &mut stdout, &mut stderr);
        let exit = match tokio::time::timeout(timeout.saturating_add(SHIM_PATIENCE), run).await {
            Ok(Ok(exit)) => exit,
            Ok(Err(error)) => Exit::NotStarted(crate::Error::Shim(error).to_string()),
            Err(_) => Exit::TimedOut,
        };
        Output {
            exit,
            truncated: stdout.total > STREAM_LIMIT,
            stdout: stdout.text(),
            stderr: stderr.text(),
        }
    }
}

async fn run(launch: &Launch, stdout: &mut Capture, stderr: &mut Capture) -> io::Result<Exit> {
    let mut command =
        Attached::start(launch, no_input()?.as_fd(), [Stdio::piped(), Stdio::piped()]).await?;
    let (out, err) = command.take_output().ok_or(io::ErrorKind::BrokenPipe)?;
    let ended_a_while_ago = async {
        command.wait().await;
        tokio::time::sleep(OUTPUT_PATIENCE).await;
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(stdout.fill(out), stderr.fill(err)) } => {}
        () = ended_a_while_ago => {}
    }
    Ok(command.wait().await)
}

/// The end of a stream.
#[derive(Default)]
struct Capture {
    bytes: Vec<u8>,
    total: usize,
}

impl Capture {
    async fn fill(&mut self, mut stream: impl AsyncRead + Unpin) {
        while let Ok(count @ 1..) = stream.read_buf(&mut self.bytes).await {
            self.total = self.total.saturating_add(count);
            if self.bytes.len() > 2 * STREAM_LIMIT {
                self.bytes.drain(..self.bytes.len() - STREAM_LIMIT);
            }
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes[self.bytes.len().saturating_sub(STREAM_LIMIT)..]).into()
    }
}
