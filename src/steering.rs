//! The signals that steer an agent or a router.
//!
//! They are blocked for the process's whole life and read from a descriptor. A handler would take a
//! signal that arrives just before a reload, and the note of it would be lost with the old program.
//! One that nobody has read stays pending across `exec`, for the new program.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// SIGTERM or SIGINT.
    Stop,
    /// SIGHUP.
    Reload,
    /// SIGUSR2: a supervisor restarts it. An agent that does not know the signal dies of it, which
    /// stops no service either.
    Detach,
}

/// Call it before any thread starts, so that all of them inherit it. A shim undoes it for its command.
pub fn block() -> io::Result<()> {
    Ok(steering().thread_block()?)
}

fn steering() -> SigSet {
    Signal::SIGHUP | Signal::SIGINT | Signal::SIGTERM | Signal::SIGUSR2
}

pub struct Requests(AsyncFd<SignalFd>);

impl Requests {
    #[allow(unsafe_code)]
    pub fn open() -> io::Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let fd = SignalFd::with_flags(&steering(), flags)?;
        // SAFETY: a `SignalFd` stays open until it is dropped, and nothing here replaces it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?))
    }

    /// Safe to cancel.
    pub async fn next(&self) -> io::Result<Request> {
        let read = |fd: &SignalFd| fd.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        let info = self.0.async_io(Interest::READABLE, read).await?;
        Ok(match Signal::try_from(info.ssi_signo.cast_signed())? {
            Signal::SIGHUP => Request::Reload,
            Signal::SIGUSR2 => Request::Detach,
            _ => Request::Stop,
        })
    }
}
