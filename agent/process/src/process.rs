//! A handle on a running command.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use usher_model::agent::Ending;
use usher_model::spec::Signal;
use usher_model::time::Time;

use crate::attached::Attached;
use crate::kept::Kept;
use crate::wire::{self, Order};
use crate::{Error, Launch, search};

const RESEND_INTERVAL: Duration = Duration::from_millis(100);

/// A command and all its descendants. Clones name the same one.
///
/// Orders never block, and do nothing once it has ended. One that cannot be sent at once, as when file
/// descriptors have run out, is sent during [`Self::wait`].
#[derive(Clone, Debug)]
pub struct Process(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    kind: Kind,
    /// Oldest first. It holds no order twice, and one lease deadline at most.
    unsent: Mutex<VecDeque<Order>>,
    send_failed: Notify,
}

#[derive(Debug)]
enum Kind {
    Kept(Kept),
    Attached(Box<Attached>),
}

impl Process {
    fn of(kind: Kind) -> Self {
        Self(Arc::new(Shared { kind, unsent: Mutex::default(), send_failed: Notify::new() }))
    }

    /// Starts a command that outlives this process and the handle.
    ///
    /// Its records go in `dir`, which is for this one start: if a command has ever started there, that
    /// one is returned. Its output goes to the [log](crate::logs) in the folder `logs`, which commands
    /// may share. A command that cannot start is no error here; [`Self::wait`] gives the reason.
    pub async fn spawn(dir: &Path, logs: &Path, launch: &Launch) -> Result<Self, Error> {
        Ok(Self::of(Kind::Kept(Kept::spawn(dir, logs, launch).await?)))
    }

    /// Finds the command that was spawned in `dir`, running or ended. `None` means that none has
    /// started and none will, even if the last agent died in the middle of a spawn.
    pub async fn adopt(dir: &Path) -> Result<Option<Self>, Error> {
        Ok(Kept::adopt(dir).await?.map(|kept| Self::of(Kind::Kept(kept))))
    }

    /// Finds the running commands that were spawned below `root`, in any folder but the `known` ones,
    /// whether or not it still exists.
    pub async fn others(root: &Path, known: &[PathBuf]) -> Result<Vec<(PathBuf, Self)>, Error> {
        let mut found = Vec::new();
        for (dir, shim) in search::shims_under(root) {
            if !known.contains(&dir)
                && let Some(kept) = Kept::recover(&dir, shim).await?
            {
                found.push((dir, Self::of(Kind::Kept(kept))));
            }
        }
        Ok(found)
    }

    /// Starts a command on this process's standard input, output and error. It is killed when the last
    /// handle is dropped, or this process dies. Signals from a terminal do not reach it.
    pub async fn foreground(launch: &Launch) -> Result<Self, Error> {
        let attached =
            Attached::start(launch, io::stdin().as_fd(), [Stdio::inherit(), Stdio::inherit()])
                .await?;
        Ok(Self::of(Kind::Attached(Box::new(attached))))
    }

    /// Of the main process, if it started.
    pub fn pid(&self) -> Option<u32> {
        match &self.0.kind {
            Kind::Kept(kept) => kept.pid,
            Kind::Attached(attached) => attached.pid,
        }
    }

    /// Whether a command that was spawned or adopted is known to have ended, without waiting.
    pub fn has_ended(&self) -> bool {
        matches!(&self.0.kind, Kind::Kept(kept) if kept.has_ended())
    }

    /// Asks it to stop: signals the programs that it consists of, through any shell, or else its whole
    /// process group. What is left is killed only once those have ended, so follow it with [`Self::kill`].
    pub fn signal(&self, signal: Signal, group: bool) {
        self.send(Order::Signal { signal, group });
    }

    /// Passes on a signal that this process caught: to the group if it is one that a terminal sends to a
    /// group (INT, QUIT, WINCH), and otherwise to the main process. TERM is a [request to stop](Self::signal).
    pub fn forward(&self, signal: Signal) {
        self.send(Order::Forward(signal));
    }

    /// Signals the programs that it consists of, through any shell, without asking them to stop.
    pub fn notify(&self, signal: Signal) {
        self.send(Order::Notify(signal));
    }

    /// Kills it and every descendant.
    pub fn kill(&self) {
        self.send(Order::Kill);
        // A shim that someone has stopped would hold the kill back for ever.
        let remains = match &self.0.kind {
            Kind::Kept(kept) => kept.remains.as_ref(),
            Kind::Attached(attached) => Some(&attached.remains),
        };
        if let Some(remains) = remains {
            remains.shim.signal(rustix::process::Signal::CONT);
        }
    }

    /// Moves the deadline of [`Launch::lease`], if this one is later.
    pub fn extend_lease(&self, deadline: Time) {
        self.send(Order::ExtendLease(deadline));
    }

    /// Waits until it has ended and no descendant is left. Safe to cancel and to repeat.
    ///
    /// The exit is `Unknown` if the machine rebooted, or if the shim was killed; its processes are then
    /// killed too. A foreground command's `output` is empty.
    pub async fn wait(&self) -> Ending {
        tokio::select! {
            biased;
            ending = self.ending() => ending,
            never = self.resend() => match never {},
        }
    }

    async fn ending(&self) -> Ending {
        match &self.0.kind {
            Kind::Kept(kept) => kept.wait().await,
            Kind::Attached(attached) => {
                Ending { exit: attached.wait().await, output: String::new() }
            }
        }
    }

    fn send(&self, mut order: Order) {
        let mut unsent = self.unsent();
        unsent.retain(|older| match (older, &mut order) {
            (Order::ExtendLease(older), Order::ExtendLease(newer)) => {
                *newer = (*newer).max(*older);
                false
            }
            (older, order) => older != order,
        });
        unsent.push_back(order);
        drop(unsent);
        if self.flush().is_err() {
            self.0.send_failed.notify_one();
        }
    }

    /// It also fails when the shim is gone, which [`Self::wait`] reports.
    fn flush(&self) -> io::Result<()> {
        let mut unsent = self.unsent();
        while let Some(order) = unsent.front() {
            match &self.0.kind {
                Kind::Kept(kept) => kept.send(&wire::line(order)?)?,
                Kind::Attached(attached) => attached.send(&wire::line(order)?)?,
            }
            unsent.pop_front();
        }
        Ok(())
    }

    async fn resend(&self) -> Infallible {
        loop {
            match self.flush() {
                Ok(()) => self.0.send_failed.notified().await,
                Err(_) => tokio::time::sleep(RESEND_INTERVAL).await,
            }
        }
    }

    fn unsent(&self) -> MutexGuard<'_, VecDeque<Order>> {
        self.0.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
