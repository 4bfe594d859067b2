//! Commands under the real shim: first through `usher-process` alone, then as a plan's steps.

mod cgroups;
mod commands;
mod files;
mod init;
mod shim;
mod steps;
mod stopping;

use std::fs;

use usher_model::agent::Ending;
use usher_model::spec::{Command, Context};
use usher_process::{Launch, Process};
use usher_testkit::{pids, wait};

use crate::harness::Fleet;

const USHER: &str = env!("CARGO_BIN_EXE_usher");

/// Leaves three sleepers, and their pids in `strays`: one in the shell's group, one in a session of its
/// own, and one that is also an orphan with no environment.
const STRAYS: &str = "
    sleep 600 & a=$!
    setsid sleep 600 & b=$!
    c=$(env -i setsid sleep 600 >/dev/null 2>&1 & echo $!)
    echo $a $b $c >> strays";

/// The same command, started by `prefix`, which ends by executing the words that follow it.
pub fn behind(prefix: &[String], command: &std::process::Command) -> std::process::Command {
    let mut outer = std::process::Command::new(&prefix[0]);
    outer.args(&prefix[1..]).arg(command.get_program()).args(command.get_args());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

/// So that none can act on the death of another.
pub fn kill_together(all: &[u32]) {
    all.iter().for_each(|pid| pids::freeze(*pid));
    all.iter().for_each(|pid| pids::signal(*pid, usher_testkit::Signal::KILL));
    wait::until("they have died", || !all.iter().copied().any(pids::is_running));
}

fn context(fleet: &Fleet) -> Context {
    Context { dir: Some(fleet.dir().display().to_string()), ..Context::default() }
}

fn launch(command: Command, context: &Context) -> Launch {
    Launch::new(&command, context).shim_binary(USHER)
}

fn shell(fleet: &Fleet, script: &str) -> Launch {
    launch(Command::Shell(script.into()), &context(fleet))
}

async fn spawn(fleet: &Fleet, launch: &Launch) -> Process {
    Process::spawn(&fleet.path("records"), &fleet.path("logs"), launch).await.unwrap()
}

async fn end_of(process: &Process) -> Ending {
    wait::within("the command has ended", process.wait()).await
}

/// Waits until the file has a whole line, and returns all the pids in it.
#[track_caller]
pub fn pids_in(fleet: &Fleet, file: &str) -> Vec<u32> {
    let text = wait::matching(file, || fleet.read(file), |text| text.ends_with('\n'));
    text.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// Those that are still there, even as zombies. The check of the folder rules out a reused pid.
fn unreaped(fleet: &Fleet, pids: &[u32]) -> Vec<u32> {
    let users = pids::users_of(fleet.dir());
    let zombie = |pid: u32| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains("(sleep) Z"))
    };
    pids.iter().copied().filter(|pid| users.contains(pid) || zombie(*pid)).collect()
}

pub fn parent_of(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap()
}
