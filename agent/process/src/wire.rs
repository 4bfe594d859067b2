//! What passes between a shim and whoever holds it: lines of JSON. The shim's standard input is a
//! socket to its starter, so that no `env` value is on a disk or in a command line.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use usher_model::agent::Exit;
use usher_model::spec::Signal;
use usher_model::time::Time;

use crate::Launch;

/// The first line to a shim.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub launch: Launch,
    /// Without them the command writes to the shim's own output, and dies when the socket closes.
    pub folders: Option<Folders>,
    /// The cgroup below which to make one for the command.
    pub cgroups: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Folders {
    pub records: PathBuf,
    pub logs: PathBuf,
}

/// The later lines. An upgraded agent sends these to older shims, so their form is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    Signal { signal: Signal, group: bool },
    Forward(Signal),
    Notify(Signal),
    ExtendLease(Time),
    Kill,
}

/// From a shim, on the socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Report {
    Started(u32),
    Ended(Exit),
}

pub(crate) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// The command that starts a shim, and the socket to it. `input` becomes its command's standard input.
pub(crate) fn shim_command(
    launch: &Launch,
    input: BorrowedFd<'_>,
) -> io::Result<(std::process::Command, tokio::net::UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    let fds = [input];
    rights.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(&ours, &[IoSlice::new(b"\n")], &mut rights, SendFlags::NOSIGNAL)?;
    ours.set_nonblocking(true)?;

    // This link leads to the running binary even after an upgrade has replaced the file.
    let binary = launch.shim.as_deref().unwrap_or(Path::new("/proc/self/exe"));
    let mut command = std::process::Command::new(binary);
    command.arg0("usher").arg("shim").stdin(OwnedFd::from(theirs));
    Ok((command, tokio::net::UnixStream::from_std(ours)?))
}

/// The standard input of a command that has none. A shell opens `/dev/null` for its background jobs
/// only for reading, which tells them from its other children.
pub(crate) fn no_input() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// The shim's side of [`shim_command`]: the socket, and the standard input for its command.
pub(crate) fn accept() -> io::Result<(UnixStream, OwnedFd)> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)?;
    let input = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((socket, input.ok_or(io::ErrorKind::InvalidData)?))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn orders_are_written_as_shims_of_format_1_read_them() {
        let orders = [
            Order::Signal { signal: Signal::TERM, group: true },
            Order::Forward(Signal(2)),
            Order::ExtendLease(Time(Duration::new(90, 5))),
            Order::Kill,
        ];
        let written: Vec<u8> = orders.iter().flat_map(|order| line(order).unwrap()).collect();
        assert_eq!(written, include_bytes!("../samples/format-1/orders.jsonl"));
    }
}
