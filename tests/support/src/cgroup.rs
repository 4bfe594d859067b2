//! A cgroup (v2) for one test. It needs root.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wait;

/// A new group below this process's own. On drop, all that is in it is killed, and it is removed.
#[derive(Debug)]
pub struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    #[track_caller]
    pub fn create(named_after: &Path) -> Self {
        let mounts = fs::read_to_string("/proc/self/mountinfo").expect("the mounts");
        let mount = mounts.lines().find(|line| line.contains(" - cgroup2 "));
        let mount = mount.and_then(|line| line.split(' ').nth(4)).expect("a cgroup2 mount");
        let groups = fs::read_to_string("/proc/self/cgroup").expect("this process's groups");
        let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).expect("a cgroup2");
        let path = Path::new(mount).join(own).join(named_after.file_name().expect("a name"));
        if let Err(error) = fs::create_dir(&path) {
            panic!("cannot make the cgroup {}: {error}; run this test as root", path.display());
        }
        Self(path)
    }

    /// No group can be made below it from now on.
    pub fn forbid_more(&self) {
        fs::write(self.0.join("cgroup.max.descendants"), "0").expect("a limit on groups");
    }

    /// A command line that joins it, and then executes the words that follow.
    pub fn prefix(&self) -> [String; 4] {
        let join = r#"echo $$ > "$0/cgroup.procs"; exec "$@""#;
        ["/bin/sh", "-ec", join, &self.0.to_string_lossy()].map(str::to_owned)
    }

    /// The groups right below it.
    pub fn children(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).expect("the group").flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        wait::ok("the test's cgroups are removed", || remove_groups(&self.0));
    }
}

fn remove_groups(group: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(group)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_groups(&entry.path())?;
        }
    }
    fs::remove_dir(group)
}
