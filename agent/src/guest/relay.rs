//! Stands between the command and systemd's notification socket.
//!
//! A server that told systemd `MAINPID=` would become the unit's main process, and get its stop
//! signal with no drain. So it gets a socket of usher's, and all else that it says is passed on.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, SocketAddr};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, UCred, recvmsg, sendmsg, sockopt,
};
use rustix::process::geteuid;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use usher_process::procfs::Stat;

pub(super) const VARIABLE: &str = "NOTIFY_SOCKET";
/// The most that systemd takes in one message, and the most that the kernel passes with one.
const BYTES: usize = 4096;
const DESCRIPTORS: usize = 253;
/// How lines begin that would move the main process, or stop systemd listening to it.
const WITHHELD: [&[u8]; 2] = [b"MAINPID", b"NOTIFYACCESS="];

pub(super) struct Relay {
    /// The value of [`VARIABLE`] for the command.
    pub name: String,
    socket: UnixDatagram,
    _file: Option<TempPath>,
    systemd: SocketAddr,
}

struct Message {
    text: Vec<u8>,
    /// For systemd's store of descriptors, or a barrier that ends when systemd closes it.
    descriptors: Vec<OwnedFd>,
    sender: Option<UCred>,
}

impl Relay {
    /// `systemd` is this process's own value of [`VARIABLE`].
    pub fn open(systemd: &OsStr) -> io::Result<Self> {
        let systemd = match systemd.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(systemd)?,
        };
        // Not every client knows abstract names, but not every unit may write a file.
        let (socket, name, file) = match bind_file() {
            Ok((socket, file)) => (socket, file.to_string_lossy().into_owned(), Some(file)),
            Err(_) => {
                let name = format!("usher/notify/{:016x}", fastrand::u64(..));
                let address = SocketAddr::from_abstract_name(&name)?;
                (net::UnixDatagram::bind_addr(&address)?, format!("@{name}"), None)
            }
        };
        sockopt::set_socket_passcred(&socket, true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { name, socket: UnixDatagram::from_std(socket)?, _file: file, systemd })
    }

    /// Deals with the next message. Safe to cancel.
    pub async fn pass_on(&self) {
        let received = self.socket.async_io(Interest::READABLE, || self.receive()).await;
        let passed = received.and_then(|message| match message.sender {
            Some(sender) if is_ours(sender) => self.send(&message),
            _ => Ok(()),
        });
        if let Err(error) = passed {
            tracing::warn!("cannot pass the command's notification on to systemd: {error}");
        }
    }

    fn receive(&self) -> io::Result<Message> {
        let mut text = [0; BYTES];
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS), ScmCredentials(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut text)];
        let received = recvmsg(&self.socket, buffers, &mut extras, RecvFlags::CMSG_CLOEXEC)?;
        // systemd too ignores a message that is too long.
        let length = if received.flags.contains(ReturnFlags::TRUNC) { 0 } else { received.bytes };
        let mut message =
            Message { text: censor(&text[..length]), descriptors: Vec::new(), sender: None };
        for extra in extras.drain() {
            match extra {
                RecvAncillaryMessage::ScmRights(rights) => message.descriptors.extend(rights),
                RecvAncillaryMessage::ScmCredentials(sender) => message.sender = Some(sender),
                _ => {}
            }
        }
        Ok(message)
    }

    fn send(&self, Message { text, descriptors, .. }: &Message) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            extras.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let socket = net::UnixDatagram::unbound()?;
        socket.connect_addr(&self.systemd)?;
        sendmsg(&socket, &[IoSlice::new(text)], &mut extras, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}

/// Anyone may write to it, as the server may change its user. [`is_ours`] decides who is heard.
fn bind_file() -> io::Result<(net::UnixDatagram, TempPath)> {
    let made =
        tempfile::Builder::new().prefix("usher-notify-").make(|path| net::UnixDatagram::bind(path));
    let (socket, file) = made.map(NamedTempFile::into_parts)?;
    fs::set_permissions(&file, Permissions::from_mode(0o666))?;
    Ok((socket, file))
}

/// A descendant, or a user who could signal this process anyway. The user still counts when the
/// sender has exited, as a `systemd-notify` may have.
fn is_ours(sender: UCred) -> bool {
    const GENERATIONS: usize = 64;
    let parent = |pid: &u32| Stat::read(*pid).ok().map(|stat| stat.parent);
    let line = std::iter::successors(Some(sender.pid.as_raw_pid().cast_unsigned()), parent);
    sender.uid.is_root()
        || sender.uid == geteuid()
        || line.take(GENERATIONS).any(|pid| pid == std::process::id())
}

fn censor(text: &[u8]) -> Vec<u8> {
    // systemd ends a line at either.
    let lines = text.split(|byte| b"\n\r".contains(byte));
    let passes = |line: &&[u8]| !line.is_empty() && !WITHHELD.iter().any(|it| line.starts_with(it));
    lines.filter(passes).collect::<Vec<_>>().join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_that_would_displace_usher_are_withheld() {
        let text = b"READY=1\nMAINPID=7\nSTATUS=MAINPID=7 \xff\nMAINPIDFD=1\nNOTIFYACCESS=none\n";
        assert_eq!(censor(text), b"READY=1\nSTATUS=MAINPID=7 \xff");
        assert_eq!(censor(b"MAINPID=7\n"), b"");
    }
}
