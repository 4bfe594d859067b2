//! A command that outlives this process, and is found again by its folder.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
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
use crate::procfs::{Died, Identity, boot_id, kill_strays};
use crate::records::{CONTROL, Claim, LOCK, Record, Started, open_private};
use crate::wire::{self, Folders, Report};
use crate::{Error, Launch};

/// How long a shim that an earlier agent forked may take to start its command.
const START_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Kept {
    pub pid: Option<u32>,
    /// `None` if it ran before the last boot.
    pub shim: Option<Identity>,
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
            DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::at(dir))?;
        }
        let lock = match inspect(dir).await? {
            Folder::Unused(lock) => lock,
            Folder::Used(kept) => return Ok(kept),
        };
        let (mut command, socket) = wire::shim_command(launch, File::open("/dev/null")?.as_fd())?;
        // The shim inherits the lock, so there is no moment at which it exists and cannot be seen.
        let shim = command.stdout(lock).stderr(Stdio::null()).spawn()?.id();
        drop(command);
        let mut kept = Self::watch(dir, Some(Identity::of(shim)?))?;

        let folders = Folders { records: dir.to_owned(), logs: logs.to_owned() };
        let report = match request(socket, launch, Some(folders)).await {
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
        if !dir.try_exists().map_err(Error::at(dir))? {
            return Ok(None);
        }
        Ok(match inspect(dir).await? {
            Folder::Unused(_) => None,
            Folder::Used(kept) => Some(kept),
        })
    }

    fn watch(dir: &Path, shim: Option<Identity>) -> io::Result<Self> {
        let pidfd = shim.map(Identity::watch).transpose()?.flatten();
        Ok(Self { pid: None, shim, dir: dir.to_owned(), pidfd, ending: OnceCell::new() })
    }

    pub fn has_ended(&self) -> bool {
        self.pidfd.as_ref().is_none_or(|pidfd| {
            let mut exited = [PollFd::new(pidfd, PollFlags::IN)];
            poll(&mut exited, Some(&Timespec::default())) == Ok(1)
        })
    }

    pub fn send(&self, line: &[u8]) -> io::Result<()> {
        // Also open for reading, so that a shim that has just gone causes no SIGPIPE.
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        File::from(rustix::fs::open(self.dir.join(CONTROL), flags, Mode::empty())?).write_all(line)
    }

    /// Safe to cancel.
    pub async fn wait(&self) -> Ending {
        let unknown = || Ending { exit: Exit::Unknown, output: String::new() };
        let died = self.shim_exits().await;
        let (dir, shim) = (self.dir.clone(), self.shim);
        let read = move || {
            Ending::read(&dir).ok().flatten().unwrap_or_else(|| {
                if let Some(shim) = shim {
                    kill_strays(shim, died);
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
            None if !shim_lives => return Ok(Folder::Unused(lock)),
            None if overdue => return Err(Error::at(dir)(io::ErrorKind::ResourceBusy.into())),
            Some(claim) if pid.is_some() || !shim_lives || overdue => {
                let shim = (claim.boot_id == boot_id()?).then_some(claim.shim);
                return Ok(Folder::Used(Kept { pid, ..Kept::watch(dir, shim)? }));
            }
            // Only after a crash in the few milliseconds of a spawn.
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
