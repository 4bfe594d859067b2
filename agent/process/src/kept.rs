//! A command that outlives this process, and is found again by its folder.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use tokio::io::unix::AsyncFd;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use usher_model::agent::{Ending, Exit};

use crate::attached::request;
use crate::procfs::{Identity, boot_id};
use crate::records::{CONTROL, Claim, LOCK, Record, Started, create_private, open_private};
use crate::remains::{Died, Remains};
use crate::wire::{self, Folders, Report};
use crate::{Error, Launch, cgroup, search};

/// How long a shim that an earlier agent forked may take to start its command.
const START_PATIENCE: Duration = Duration::from_secs(60);
const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// How often an exit status is read before it counts as unknown. File descriptors can run out.
const READS: u32 = 50;

#[derive(Debug)]
pub(crate) struct Kept {
    pub pid: Option<u32>,
    /// `None` if it ran before the last boot.
    pub remains: Option<Remains>,
    dir: PathBuf,
    /// Readable once the shim has exited. `None` if it was gone when it was looked for.
    pidfd: Option<AsyncFd<OwnedFd>>,
    ending: OnceCell<Ending>,
}

enum Folder {
    /// Nothing has started, and nothing can while this lock is held.
    Unused(File),
    Used(Kept),
}

impl Kept {
    pub async fn spawn(dir: &Path, logs: &Path, launch: &Launch) -> Result<Self, Error> {
        for dir in [dir, logs] {
            create_private(dir).map_err(Error::at(dir))?;
        }
        let lock = match inspect(dir).await? {
            Folder::Unused(lock) => lock,
            Folder::Used(kept) => return Ok(kept),
        };
        let (mut command, socket) = wire::shim_command(launch, wire::no_input()?.as_fd())?;
        // The shim inherits the lock, so there is no moment at which it exists and cannot be seen.
        let shim = command.stdout(lock).stderr(Stdio::null()).spawn()?.id();
        drop(command);
        let remains = Remains { shim: Identity::of(shim)?, cgroups: cgroup::home() };
        let mut kept = Self::watch(dir, Some(remains.clone()))?;

        let folders = Folders { records: dir.to_owned(), logs: logs.to_owned() };
        let report = match request(socket, launch, Some(folders), &remains).await {
            Ok((mut reports, _orders)) => reports.next().await,
            Err(_) => None,
        };
        match report {
            Some(Report::Started(pid)) => kept.pid = Some(pid),
            // Taken from the report, as the reason may be that the folder cannot be written.
            Some(Report::Ended(exit)) => {
                kept.shim_exits().await;
                kept.ending = Ending { exit, output: String::new() }.into();
            }
            None => {}
        }
        Ok(kept)
    }

    pub async fn adopt(dir: &Path) -> Result<Option<Self>, Error> {
        if !Claim::exists(dir) {
            let shims = search::shims_under(dir).into_iter().map(|(_, shim)| shim);
            if let Some(shim) = shims.max_by_key(|shim| shim.start_time)
                && let Some(kept) = Self::recover(dir, shim).await?
            {
                return Ok(Some(kept));
            }
        }
        if !dir.try_exists().map_err(Error::at(dir))? {
            return Ok(None);
        }
        Ok(match inspect(dir).await? {
            Folder::Unused(_) => None,
            Folder::Used(kept) => Some(kept),
        })
    }

    /// Takes up a running shim that has no claim on the disk. `None` if it has ended meanwhile.
    pub async fn recover(dir: &Path, shim: Identity) -> Result<Option<Self>, Error> {
        let give_up = tokio::time::Instant::now() + START_PATIENCE;
        while shim.is_alive() {
            if let Some(pid) = search::main_of(shim) {
                let remains = Remains { shim, cgroups: cgroup::home() };
                if !Claim::exists(dir) {
                    // If this fails, the next agent searches again.
                    let _ = Claim { boot_id: boot_id()?, remains: remains.clone() }.write(dir);
                }
                return Ok(Some(Self { pid: Some(pid), ..Self::watch(dir, Some(remains))? }));
            }
            if tokio::time::Instant::now() > give_up {
                return Err(Error::at(dir)(io::ErrorKind::ResourceBusy.into()));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Ok(None)
    }

    fn watch(dir: &Path, remains: Option<Remains>) -> io::Result<Self> {
        let pidfd = remains.as_ref().map(|it| it.shim.watch()).transpose()?.flatten();
        Ok(Self { pid: None, remains, dir: dir.to_owned(), pidfd, ending: OnceCell::new() })
    }

    pub fn has_ended(&self) -> bool {
        self.pidfd.as_ref().is_none_or(|pidfd| {
            let mut exited = [PollFd::new(pidfd, PollFlags::IN)];
            poll(&mut exited, Some(&Timespec::default())) == Ok(1)
        })
    }

    pub fn send(&self, line: &[u8]) -> io::Result<()> {
        let Some(Remains { shim, .. }) = self.remains else { return Ok(()) };
        let mut fifo = open_fifo(&self.dir.join(CONTROL)).or_else(|error| {
            let fifo = open_fifo(&search::control_of(shim).ok_or(error)?)?;
            // Checked second, so that the pid is known not to have passed to another shim.
            if shim.is_alive() { Ok(fifo) } else { Err(io::Error::from(io::ErrorKind::NotFound)) }
        })?;
        fifo.write_all(line)
    }

    /// Safe to cancel.
    pub async fn wait(&self) -> Ending {
        let unknown = || Ending { exit: Exit::Unknown, output: String::new() };
        let died = self.shim_exits().await;
        let (dir, remains) = (self.dir.clone(), self.remains.clone());
        let read = move || {
            read_ending(&dir).unwrap_or_else(|| {
                if let Some(remains) = remains {
                    remains.clear(died);
                }
                unknown()
            })
        };
        let read = || async { spawn_blocking(read).await.unwrap_or_else(|_| unknown()) };
        self.ending.get_or_init(read).await.clone()
    }

    async fn shim_exits(&self) -> Died {
        let Some(pidfd) = &self.pidfd else { return Died::Earlier };
        if pidfd.readable().await.is_err() {
            // The runtime is shutting down, which says nothing about the shim.
            std::future::pending::<()>().await;
        }
        // It is our child if we spawned it, even before an exec. If not, this fails harmlessly.
        let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        Died::JustNow
    }
}

/// Fails unless it is a FIFO that something reads.
fn open_fifo(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let is_fifo = file.metadata()?.file_type().is_fifo();
    if is_fifo { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

fn read_ending(dir: &Path) -> Option<Ending> {
    for _ in 0..READS {
        match Ending::read(dir) {
            Err(Error::File { cause, .. }) if cause.kind() != io::ErrorKind::InvalidData => {
                std::thread::sleep(Duration::from_millis(100));
            }
            read => return read.ok().flatten(),
        }
    }
    None
}

/// Says whether the folder's command has started, waiting for a shim that is in the middle of it.
async fn inspect(dir: &Path) -> Result<Folder, Error> {
    let lock = open_private(&dir.join(LOCK)).map_err(Error::at(dir))?;
    let give_up = tokio::time::Instant::now() + START_PATIENCE;
    loop {
        let shim_lives = match lock.try_lock() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(error)) => return Err(Error::at(dir)(error)),
        };
        let overdue = tokio::time::Instant::now() > give_up;
        // Neither is written durably, so a loss of power may have left them damaged.
        let pid = Started::read(dir).ok().flatten().map(|started| started.pid);
        let claim = match Claim::read(dir) {
            Err(Error::File { cause, .. })
                if cause.kind() == io::ErrorKind::InvalidData && !shim_lives =>
            {
                return Ok(Folder::Used(Kept { pid, ..Kept::watch(dir, None)? }));
            }
            claim => claim?,
        };
        match claim {
            // Its claim was deleted.
            None if !shim_lives && (pid.is_some() || Ending::exists(dir)) => {
                return Ok(Folder::Used(Kept { pid, ..Kept::watch(dir, None)? }));
            }
            None if !shim_lives => return Ok(Folder::Unused(lock)),
            None if overdue => return Err(Error::at(dir)(io::ErrorKind::ResourceBusy.into())),
            None => {}
            Some(claim) => {
                let remains = (claim.boot_id == boot_id()?).then_some(claim.remains);
                let running = remains.as_ref().map(|it| it.shim).filter(|shim| shim.is_alive());
                // The disk may have had no room for the pid.
                let pid = pid.or_else(|| search::main_of(running?));
                if pid.is_some() || running.is_none() || overdue {
                    return Ok(Folder::Used(Kept { pid, ..Kept::watch(dir, remains)? }));
                }
            }
        }
        // Only after a crash in the few milliseconds of a spawn.
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}
