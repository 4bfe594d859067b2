//! What a process costs, from `/proc`.

use std::fs;
use std::time::Duration;

/// In MiB.
pub fn resident(pid: u32) -> f64 {
    mebibytes(pid, "status", "VmRSS:")
}

/// The most that has ever been resident, in MiB.
pub fn peak(pid: u32) -> f64 {
    mebibytes(pid, "status", "VmHWM:")
}

/// Pages that no other process maps, in MiB.
pub fn private(pid: u32) -> f64 {
    mebibytes(pid, "smaps_rollup", "Private_Clean:")
        + mebibytes(pid, "smaps_rollup", "Private_Dirty:")
}

/// Resident memory, with each shared page divided among those that map it, in MiB.
pub fn proportional(pid: u32) -> f64 {
    mebibytes(pid, "smaps_rollup", "Pss:")
}

/// User and system time of all its threads.
pub fn cpu(pid: u32) -> Duration {
    let stat = read(pid, "stat");
    let (_, fields) = stat.rsplit_once(") ").expect("a name in brackets");
    let ticks = fields.split(' ').skip(11).take(2).map(|n| n.parse::<f64>().expect("clock ticks"));
    Duration::from_secs_f64(ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64)
}

fn mebibytes(pid: u32, file: &str, key: &str) -> f64 {
    let text = read(pid, file);
    let line = text.lines().find_map(|line| line.strip_prefix(key)).expect(key);
    line.trim().trim_end_matches(" kB").parse::<f64>().expect(key) / 1024.0
}

fn read(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process runs")
}
