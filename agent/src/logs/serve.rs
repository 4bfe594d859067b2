//! One read of a log or of a command's output, paced by the leader's credit.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use usher_model::agent::{Ending, Exit};
use usher_model::ids::StepId;
use usher_model::text::head;
use usher_process::logs::{PIECE, Piece, Reader, Stamp};
use usher_process::{Launch, Piped, Said};
use usher_proto::field::timestamp;
use usher_proto::v1::log_chunk::Content;
use usher_proto::v1::{AttachRequest, LogChunk, LogStamp};
use usher_proto::{FromAgent, LOG_CHUNK};

use crate::driver::Outbox;
use crate::folder::{entries, unit_of};

/// Why a command could not start may quote much of it, and must fit in a chunk.
const REASON_LIMIT: usize = 4096;

const _: () = assert!(PIECE <= LOG_CHUNK);

/// The way back to whoever opened a read.
pub(super) struct Sink {
    pub read: u64,
    pub credit: Arc<Semaphore>,
    pub outbox: Outbox,
}

pub(super) fn chunk(read: u64, content: Content, stamps: Vec<LogStamp>) -> AttachRequest {
    FromAgent::Log(LogChunk { read, content: Some(content), stamps }).into()
}

impl Sink {
    /// Waits for credit. `None` once the stream has ended.
    pub async fn send(&self, content: Content, stamps: Vec<LogStamp>) -> Option<()> {
        self.credit.acquire().await.ok()?.forget();
        self.outbox.send(chunk(self.read, content, stamps)).await.ok()
    }

    pub async fn end(self, last: Content) {
        let _ = self.outbox.send(chunk(self.read, last, Vec::new())).await;
    }
}

pub(super) enum Source {
    Log {
        reader: Reader,
        follow_until: Option<CancellationToken>,
    },
    /// The units of a step that have a log in this folder.
    List(PathBuf, StepId),
    /// With the folder of its files, which goes when it has ended.
    Command(Box<Launch>, Option<tempfile::TempDir>),
}

impl Source {
    pub async fn serve(self, sink: Sink) {
        let last = match self {
            Self::Log { reader, follow_until } => log(reader, follow_until, &sink).await,
            Self::List(logs, step) => list(logs, step, &sink).await,
            Self::Command(launch, _files) => command(&launch, &sink).await,
        };
        if let Some(last) = last {
            sink.end(last).await;
        }
    }
}

async fn log(mut reader: Reader, ended: Option<CancellationToken>, sink: &Sink) -> Option<Content> {
    let wire =
        |Stamp { offset, time }| LogStamp { offset: offset as u32, time: time.and_then(timestamp) };
    loop {
        let Piece { bytes, stamps } = match next(&mut reader, ended.as_ref()).await {
            Ok(piece) if piece.bytes.is_empty() => return Some(Content::End(Default::default())),
            Ok(piece) => piece,
            Err(error) => return Some(Content::Error(format!("cannot read the log: {error}"))),
        };
        sink.send(Content::Data(bytes), stamps.into_iter().map(wire).collect()).await?;
    }
}

/// Empty at the end.
async fn next(reader: &mut Reader, ended: Option<&CancellationToken>) -> io::Result<Piece> {
    if let Some(ended) = ended
        && let Some(piece) = ended.run_until_cancelled(reader.follow()).await
    {
        return piece;
    }
    reader.read().await
}

async fn list(logs: PathBuf, step: StepId, sink: &Sink) -> Option<Content> {
    let look = move || {
        let units = entries(&logs).filter_map(|dir| unit_of(&dir)).filter(|it| it.step == step);
        units.map(|unit| unit.to_string() + "\n").collect::<String>()
    };
    let lines = tokio::task::spawn_blocking(look).await.unwrap_or_default();
    for piece in lines.as_bytes().chunks(LOG_CHUNK) {
        sink.send(Content::Data(piece.to_vec()), Vec::new()).await?;
    }
    Some(Content::End(Default::default()))
}

async fn command(launch: &Launch, sink: &Sink) -> Option<Content> {
    let exit = match Piped::start(launch).await {
        Err(error) => Exit::NotStarted(error.to_string()),
        Ok(mut command) => loop {
            let content = match command.next().await {
                Said::Stdout(bytes) => Content::Data(bytes),
                Said::Stderr(bytes) => Content::Stderr(bytes),
                Said::Ended(exit) => break exit,
            };
            sink.send(content, Vec::new()).await?;
        },
    };
    let exit = match exit {
        Exit::NotStarted(why) => Exit::NotStarted(head(&why, REASON_LIMIT).to_owned()),
        other => other,
    };
    Some(Content::Ended(Ending { exit, output: String::new() }.into()))
}
