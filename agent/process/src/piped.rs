//! A command whose output is read as it comes.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;

use rustix::io::ioctl_fionread;
use tokio::io::{AsyncReadExt, Take};
use tokio::net::unix::pipe::Receiver;
use usher_model::agent::Exit;

use crate::attached::Attached;
use crate::logs::PIECE;
use crate::wire::no_input;
use crate::{Error, Launch, user_id};

/// It has no input, and waits while its output is not read. It leaves no descendant: not when it ends,
/// nor when this is dropped, nor when this process is killed.
#[derive(Debug)]
pub struct Piped {
    command: Attached,
    pipes: [Take<Receiver>; 2],
    exit: Option<Exit>,
}

/// Output comes in pieces of at most [`PIECE`].
#[derive(Debug)]
pub enum Said {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Ended(Exit),
}

impl Piped {
    pub async fn start(launch: &Launch) -> Result<Self, Error> {
        let user = launch.context.user.clone();
        let owner = tokio::task::spawn_blocking(move || user.as_deref().and_then(user_id)).await;
        let owner = owner.unwrap_or_default();
        let ((out, to_out), (err, to_err)) = (pipe(owner)?, pipe(owner)?);
        let output = [to_out.into(), to_err.into()];
        let command = Attached::start(launch, no_input()?.as_fd(), output).await?;
        Ok(Self { command, pipes: [out, err], exit: None })
    }

    /// The end comes after all output.
    pub async fn next(&mut self) -> Said {
        loop {
            let [out, err] = &mut self.pipes;
            let exit = tokio::select! {
                Some(bytes) = piece(out) => return Said::Stdout(bytes),
                Some(bytes) = piece(err) => return Said::Stderr(bytes),
                exit = self.command.wait(), if self.exit.is_none() => exit,
                else => return Said::Ended(self.exit.clone().unwrap_or(Exit::Unknown)),
            };
            self.exit = Some(exit);
            // The command may have handed a pipe to a stranger, who would keep it open for ever.
            for pipe in &mut self.pipes {
                pipe.set_limit(ioctl_fionread(pipe.get_ref()).unwrap_or_default());
            }
        }
    }
}

fn pipe(owner: Option<u32>) -> io::Result<(Take<Receiver>, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    // Or it could not open /dev/stdout. If this process cannot act for that user, the shim says so.
    let _ = std::os::unix::fs::fchown(&writer, owner, None);
    Ok((Receiver::from_owned_fd(reader.into())?.take(u64::MAX), writer))
}

async fn piece(pipe: &mut Take<Receiver>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; PIECE];
    let count = pipe.read(&mut bytes).await.ok().filter(|count| *count > 0)?;
    bytes.truncate(count);
    Some(bytes)
}
