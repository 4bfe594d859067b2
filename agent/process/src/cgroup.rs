//! A cgroup (v2) for each command, through which all of it can be killed whatever its processes have
//! done to their parents, session, user or environment. No controller is enabled.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::procfs::Identity;

const PREFIX: &str = "usher-shim-";
/// For a process that is stuck in the kernel. It has its SIGKILL, and will run no more code.
const DEATH_PATIENCE: Duration = Duration::from_secs(5);

/// This process's own cgroup, which is where those of its commands go. `None` if they get none.
pub(crate) fn home() -> Option<PathBuf> {
    static MOUNT: OnceLock<Mount> = OnceLock::new();
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(own.lines().find_map(|line| line.strip_prefix("0::"))?);
    let mount = match MOUNT.get() {
        Some(mount) => mount,
        None => {
            let table = fs::read("/proc/self/mountinfo").ok()?;
            let found = mounts(&String::from_utf8_lossy(&table))
                .find(|mount| mount.folder_of(own).is_some_and(|dir| is_cgroup(&dir)))?;
            MOUNT.get_or_init(|| found)
        }
    };
    mount.folder_of(own).filter(|dir| !has_limits(dir))
}

struct Mount {
    /// The cgroup that is seen at `point`.
    root: PathBuf,
    point: PathBuf,
}

impl Mount {
    fn folder_of(&self, cgroup: &Path) -> Option<PathBuf> {
        let below = cgroup.strip_prefix(&self.root).ok()?;
        // A cgroup outside this process's namespace is shown with `..`.
        below.components().all(|part| part != Component::ParentDir).then(|| self.point.join(below))
    }
}

fn mounts(mountinfo: &str) -> impl Iterator<Item = Mount> {
    mountinfo.lines().filter_map(|line| {
        let mut fields = line.split_once(" - cgroup2 ")?.0.split(' ').skip(3);
        Some(Mount { root: fields.next()?.into(), point: fields.next()?.into() })
    })
}

fn is_cgroup(dir: &Path) -> bool {
    dir.join("cgroup.procs").exists()
}

/// Runtimes such as Java's size themselves by these files in their own cgroup. In one below, the
/// limit would still bind them, but they would not see it.
fn has_limits(dir: &Path) -> bool {
    let is_set = |file| fs::read_to_string(dir.join(file)).is_ok_and(|it| !it.starts_with("max"));
    ["memory.max", "memory.high", "cpu.max"].into_iter().any(is_set)
}

pub(crate) fn path(home: &Path, shim: Identity) -> PathBuf {
    home.join(format!("{PREFIX}{}", shim.mark()))
}

/// A shim's hold on its command's cgroup. Dropping it kills and removes that.
pub(crate) struct Cgroup {
    dir: PathBuf,
    /// Keeps [`sweep`] away. Unlike a pid, a lock means the same in every namespace.
    _lock: File,
}

impl Cgroup {
    /// Also returns the file to which a process writes `0` to join it. `None` if the shim has no
    /// right to make one, or the kernel cannot kill one (before 5.14).
    pub fn create(dir: PathBuf) -> Option<(Self, File)> {
        let hold = || {
            let lock = File::open(&dir)?;
            lock.lock()?;
            File::options().write(true).open(dir.join("cgroup.kill"))?;
            io::Result::Ok((lock, File::options().write(true).open(dir.join("cgroup.procs"))?))
        };
        // A sweep can remove it before it is locked.
        for _ in 0..3 {
            fs::create_dir(&dir).ok()?;
            match hold() {
                Ok((lock, door)) => return Some((Self { dir, _lock: lock }, door)),
                Err(_) => drop(fs::remove_dir(&dir)),
            }
        }
        None
    }

    pub fn kill(&self) {
        let _ = kill(&self.dir);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        destroy(&self.dir);
    }
}

/// Kills and removes the cgroups, below this process's own, whose shim was killed. It blocks.
pub fn sweep() {
    let Some(home) = home() else { return };
    let is_ours =
        |dir: &PathBuf| dir.file_name().is_some_and(|it| it.to_string_lossy().starts_with(PREFIX));
    for dir in folders(&home).filter(is_ours) {
        if let Ok(lock) = File::open(&dir)
            && lock.try_lock().is_ok()
            // Another sweep may have removed it meanwhile, and its shim made it again.
            && lock.metadata().is_ok_and(|held| dir.metadata().is_ok_and(|it| it.ino() == held.ino()))
        {
            destroy(&dir);
        }
    }
}

/// Kills all that is in a cgroup, blocks until it is gone, and removes the cgroup if it exists. What
/// cannot be removed yet is left to a later [`sweep`].
pub(crate) fn destroy(dir: &Path) {
    if fs::remove_dir(dir).is_err() && kill(dir).and_then(|()| wait_until_empty(dir)).is_ok() {
        remove_tree(dir);
    }
}

fn kill(dir: &Path) -> io::Result<()> {
    File::options().write(true).open(dir.join("cgroup.kill"))?.write_all_at(b"1", 0)
}

fn wait_until_empty(dir: &Path) -> io::Result<()> {
    const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
    let (events, start) = (File::open(dir.join("cgroup.events"))?, Instant::now());
    while start.elapsed() < DEATH_PATIENCE {
        let mut text = [0; 128];
        let length = events.read_at(&mut text, 0)?;
        if text[..length].split(|byte| *byte == b'\n').any(|line| line == b"populated 0") {
            return Ok(());
        }
        let _ = poll(&mut [PollFd::new(&events, PollFlags::PRI)], Some(&LOOK_AGAIN));
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// The command may have made cgroups of its own.
fn remove_tree(dir: &Path) {
    folders(dir).for_each(|below| remove_tree(&below));
    let _ = fs::remove_dir(dir);
}

fn folders(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_wherever_and_from_whichever_root_it_is_mounted() {
        let table = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu
46 36 0:42 /docker/7 /mnt/v2 rw shared:9 - cgroup2 cgroup2 rw";
        let folder = |cgroup: &str| mounts(table).find_map(|it| it.folder_of(Path::new(cgroup)));
        assert_eq!(folder("/docker/7/agent"), Some("/mnt/v2/agent".into()));
        assert_eq!([folder("/docker/70"), folder("/docker/7/../8")], [None, None]);
    }

    #[test]
    fn a_limit_is_not_hidden_from_the_command() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("cpu.max"), "max 100000\n").unwrap();
        assert!(!has_limits(dir.path()));
        fs::write(dir.path().join("memory.max"), "536870912\n").unwrap();
        assert!(has_limits(dir.path()));
    }
}
