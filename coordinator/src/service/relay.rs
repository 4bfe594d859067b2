//! Reading logs and commands' output over an agent's stream. The agent sends only against credit, and
//! gets credit only for what a reader has taken, so a stuck reader holds one window and delays nothing.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::Status;
use usher_proto::field::Empty;
use usher_proto::v1::ending::Exit;
use usher_proto::v1::log_chunk::Content;
use usher_proto::v1::log_control::Action;
use usher_proto::v1::{CommandOpen, Ending, LogChunk, LogControl, LogOpen, LogStamp};
use usher_proto::{LOG_CHUNK, LOG_WINDOW, ToAgent};

use crate::limits;

type Chunk = (Content, Vec<LogStamp>);
type Reads = HashMap<u64, mpsc::Sender<Chunk>>;

pub(crate) struct LogRelay {
    /// Weak, so that no reader keeps the agent's stream open.
    agent: mpsc::WeakSender<Box<ToAgent>>,
    next: AtomicU64,
    commands: Arc<Semaphore>,
    /// `None` once the stream has ended.
    reads: Mutex<Option<Reads>>,
}

/// One unit's log, or one command's output. Dropping it cancels the read, and kills the command.
pub(super) struct LogRead {
    relay: Arc<LogRelay>,
    id: u64,
    chunks: mpsc::Receiver<Chunk>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LogError {
    #[error("its agent is not connected")]
    Disconnected,
    #[error("{} logs are being read from its node already", limits::LOG_READS)]
    Busy,
    #[error("{0}")]
    Agent(String),
}

impl LogRelay {
    pub(super) fn new(agent: mpsc::WeakSender<Box<ToAgent>>) -> Self {
        let commands = Arc::new(Semaphore::new(limits::COMMANDS));
        Self { agent, next: AtomicU64::new(1), commands, reads: Mutex::new(Some(Reads::new())) }
    }

    pub(super) fn read(self: Arc<Self>, open: LogOpen) -> Result<LogRead, LogError> {
        self.begin(Action::Open(LogOpen { credit: LOG_WINDOW, ..open }))
    }

    /// To be held while a command runs. `None` if too many do.
    pub(super) fn command_turn(&self) -> Option<OwnedSemaphorePermit> {
        self.commands.clone().try_acquire_owned().ok()
    }

    pub(super) fn run(self: Arc<Self>, open: CommandOpen) -> Result<LogRead, LogError> {
        self.begin(Action::Run(open))
    }

    fn begin(self: Arc<Self>, first: Action) -> Result<LogRead, LogError> {
        let id = self.next.fetch_add(1, Ordering::Relaxed);
        // One more than the credit, for the end.
        let (sender, chunks) = mpsc::channel(LOG_WINDOW as usize + 1);
        match &mut *self.reads() {
            None => return Err(LogError::Disconnected),
            Some(reads) if reads.len() >= limits::LOG_READS => return Err(LogError::Busy),
            Some(reads) => reads.insert(id, sender),
        };
        let read = LogRead { relay: self, id, chunks };
        read.control(first)?;
        Ok(read)
    }

    /// Fails if the agent has sent more than it had credit for.
    pub(super) fn receive(&self, chunk: LogChunk) -> Result<(), Status> {
        let reads = self.reads();
        let reader = reads.as_ref().and_then(|reads| reads.get(&chunk.read));
        let (Some(reader), Some(content)) = (reader, chunk.content) else { return Ok(()) };
        let size = match &content {
            Content::Data(data) | Content::Stderr(data) => data.len(),
            Content::Ended(Ending { exit: Some(Exit::NotStarted(why)), output }) => {
                why.len() + output.len()
            }
            Content::Ended(ending) => ending.output.len(),
            Content::Error(error) => error.len(),
            Content::End(_) => 0,
        };
        if size > LOG_CHUNK || reader.try_send((content, chunk.stamps)).is_err() {
            return Err(Status::invalid_argument("a log's chunks went beyond their credit"));
        }
        Ok(())
    }

    pub(super) fn close(&self) {
        *self.reads() = None;
    }

    fn reads(&self) -> MutexGuard<'_, Option<Reads>> {
        self.reads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LogRead {
    /// The agent's own error comes as one.
    pub async fn next(&mut self) -> Result<Chunk, LogError> {
        let (content, stamps) = self.chunks.recv().await.ok_or(LogError::Disconnected)?;
        match content {
            // Without it the read ends too, but only after the chunks that are here.
            Content::Data(_) | Content::Stderr(_) => drop(self.control(Action::Credit(1))),
            Content::End(_) | Content::Ended(_) => {}
            Content::Error(why) => return Err(LogError::Agent(why)),
        }
        Ok((content, stamps))
    }

    fn control(&self, action: Action) -> Result<(), LogError> {
        let agent = self.relay.agent.upgrade().ok_or(LogError::Disconnected)?;
        let control = LogControl { read: self.id, action: Some(action) };
        agent.try_send(Box::new(ToAgent::Log(control))).map_err(|_| LogError::Disconnected)
    }
}

impl Drop for LogRead {
    fn drop(&mut self) {
        if let Some(reads) = &mut *self.relay.reads() {
            reads.remove(&self.id);
        }
        let _ = self.control(Action::Cancel(Empty {}));
    }
}
