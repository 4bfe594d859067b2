//! The exit status of a process that is not our child.

use std::os::fd::OwnedFd;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use usher_process::procfs::Identity;

/// The first version of the kernel's `struct pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    mask: u64,
    cgroup: u64,
    ids: [u32; 11],
    exit_code: i32,
}

const PIDFD_GET_INFO: Opcode = opcode::read_write::<Info>(0xFF, 11);
const PIDFD_INFO_EXIT: u64 = 1 << 3;

#[derive(Debug)]
pub(super) struct Exit(OwnedFd);

impl Exit {
    /// Must be called while the process runs.
    pub fn watch(process: Identity) -> Option<Self> {
        process.open().ok()?.map(Self)
    }

    /// `None` until its parent has reaped it, and always before Linux 6.15.
    #[allow(unsafe_code)]
    pub fn succeeded(&self) -> Option<bool> {
        let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
        // SAFETY: the opcode carries the size of `Info`, and the kernel writes no more than that. Any
        // bytes are a valid `Info`.
        unsafe { ioctl(&self.0, Updater::<PIDFD_GET_INFO, Info>::new(&mut info)) }.ok()?;
        (info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code == 0)
    }
}
