//! A handle on a running command.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::pidfd_send_signal;
use usher_model::agent::Ending;
use usher_model::spec::Signal;
use usher_model::time::Time;

use crate::attached::Attached;
use crate::kept::Kept;
use crate::wire::{self, Order};
use crate::{Error, Launch};

/// A command and all its descendants. Clones name the same one.
///
/// Orders never block, and do nothing once it has ended.
#[derive(Clone, Debug)]
pub struct Process(Arc<Kind>);

#[derive(Debug)]
enum Kind {
    Kept(Kept),
    Attached(Box<Attached>),
}

impl Process {
    /// Starts a command that outlives this process and the handle.
    ///
    /// Its records go in `dir`, which is for this one start: if a command has ever started there, that
    /// one is returned. Its output goes to the [log](crate::logs) in the folder `logs`, which commands
    /// may share. A command that cannot start is no error here; [`Self::wait`] gives the reason.
    pub async fn spawn(dir: &Path, logs: &Path, launch: &Launch) -> Result<Self, Error> {
        Ok(Self(Arc::new(Kind::Kept(Kept::spawn(dir, logs, launch).await?))))
    }

    /// Finds the command that was spawned in `dir`, running or ended. `None` means that none has
    /// started and none will, even if the last agent died in the middle of a spawn.
    pub async fn adopt(dir: &Path) -> Result<Option<Self>, Error> {
        Ok(Kept::adopt(dir).await?.map(|kept| Self(Arc::new(Kind::Kept(kept)))))
    }

    /// Starts a command on this process's standard input, output and error. It is killed when the last
    /// handle is dropped, or this process dies. Signals from a terminal do not reach it.
    pub async fn foreground(launch: &Launch) -> Result<Self, Error> {
        let attached = Attached::start(launch, io::stdin().as_fd(), Stdio::inherit).await?;
        Ok(Self(Arc::new(Kind::Attached(Box::new(attached)))))
    }

    /// Of the main process, if it started.
    pub fn pid(&self) -> Option<u32> {
        match &*self.0 {
            Kind::Kept(kept) => kept.pid,
            Kind::Attached(attached) => attached.pid,
        }
    }

    /// Whether a command that was spawned or adopted is known to have ended, without waiting.
    pub fn has_ended(&self) -> bool {
        matches!(&*self.0, Kind::Kept(kept) if kept.has_ended())
    }

    /// Signals the main process, or its whole group.
    ///
    /// A signal to the group is a request to stop. What is left is then not killed when the main process
    /// exits, as a shell does at once, but when the group is empty; so follow it with [`Self::kill`].
    pub fn signal(&self, signal: Signal, group: bool) {
        self.send(Order::Signal { signal, group });
    }

    /// Passes on a signal that this process caught: to the group if it is one that a terminal sends to a
    /// group (INT, QUIT, WINCH), and otherwise to the main process.
    pub fn forward(&self, signal: Signal) {
        self.send(Order::Forward(signal));
    }

    /// Kills it and every descendant.
    pub fn kill(&self) {
        self.send(Order::Kill);
        // A shim that someone has stopped would hold the kill back for ever.
        let shim = match &*self.0 {
            Kind::Kept(kept) => kept.shim,
            Kind::Attached(attached) => Some(attached.shim),
        };
        if let Some(Ok(Some(pidfd))) = shim.map(|shim| shim.open()) {
            let _ = pidfd_send_signal(pidfd, rustix::process::Signal::CONT);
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
        match &*self.0 {
            Kind::Kept(kept) => kept.wait().await,
            Kind::Attached(attached) => {
                Ending { exit: attached.wait().await, output: String::new() }
            }
        }
    }

    fn send(&self, order: Order) {
        // It fails when the shim is gone, which `wait` reports.
        let _ = wire::line(&order).and_then(|line| match &*self.0 {
            Kind::Kept(kept) => kept.send(&line),
            Kind::Attached(attached) => attached.send(&line),
        });
    }
}
