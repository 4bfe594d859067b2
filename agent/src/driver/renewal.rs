//! Finding the routers that run another binary than this agent, and telling a proxy where this one is.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::{env, fs};

use usher_model::agent::{Program, Work};
use usher_model::ids::UnitId;
use usher_node::{ProcessId, Record};
use usher_process::Bell;

use super::Processes;

/// The name of the bell at which a plan's proxy is told the path of a binary to move to.
pub fn renewal_bell(unit: &UnitId, pid: u32) -> String {
    format!("usher/renew/{}/{pid}", unit.serial)
}

pub(super) fn outdated(records: &[Record], processes: &Processes) -> Vec<ProcessId> {
    let is_router = |record: &&Record| matches!(&record.assignment().work, Work::Instance(it) if matches!(it.program, Program::Router { .. }));
    let file = |pid| fs::metadata(format!("/proc/{pid}/exe")).ok().map(|it| (it.dev(), it.ino()));
    let own = file(std::process::id());
    let routers = records.iter().filter(is_router).flat_map(Record::processes);
    routers.filter(|id| processes.pid(id).is_some_and(|pid| file(pid) != own)).collect()
}

pub(super) fn renew(process: &ProcessId, processes: &Processes) {
    let (Some(pid), Ok(binary)) = (processes.pid(process), env::current_exe()) else { return };
    let unit = &process.unit;
    if Bell::ring(&renewal_bell(unit, pid), binary.as_os_str().as_bytes()).is_err() {
        tracing::warn!(
            "{unit}: this proxy cannot hand its port over, so it keeps its binary until it is next \
             replaced; `usher restart {}` does that, and closes the port for a moment",
            unit.step
        );
    }
}
