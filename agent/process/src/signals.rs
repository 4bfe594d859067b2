//! Signals and exit statuses, for a command that stands in for its child.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::WaitStatus;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::signal::unix::{self, SignalKind};
use usher_model::agent::Exit;
use usher_model::spec::Signal;

/// The signals that are meant for the program, and not for whatever wraps it.
pub(crate) const FORWARDED: [i32; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// Catches HUP, INT, QUIT, TERM, USR1, USR2, ALRM and WINCH, to be passed on to a child.
#[derive(Debug)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From now on none of them ends this process.
    pub fn listen() -> io::Result<Self> {
        let listen = |number| Ok((Signal(number), unix::signal(SignalKind::from_raw(number))?));
        FORWARDED.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next that would have ended this process, for when there is no child yet. Safe to cancel.
    pub async fn next_to_end(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal(SIGWINCH) => {}
                signal => return signal,
            }
        }
    }
}

/// The status by which a shell would report this exit.
pub fn exit_code(exit: &Exit) -> u8 {
    match exit {
        Exit::Code(code) => u8::try_from(*code).unwrap_or(u8::MAX),
        Exit::Signal(signal) => u8::try_from(signal.0.saturating_add(128)).unwrap_or(u8::MAX),
        Exit::TimedOut => 124,
        Exit::NotStarted(_) => 127,
        Exit::LeaseLost | Exit::Unknown => exit_code(&Exit::Signal(Signal::KILL)),
    }
}

pub(crate) fn exit_of(status: WaitStatus) -> Exit {
    let signal = || status.terminating_signal().map(|number| Exit::Signal(Signal(number)));
    status.exit_status().map(Exit::Code).or_else(signal).unwrap_or(Exit::Unknown)
}

pub(crate) fn native(signal: Signal) -> Option<rustix::process::Signal> {
    rustix::process::Signal::from_named_raw(signal.0)
}
