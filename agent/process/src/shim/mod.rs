//! The hidden `usher shim`: the parent of one command. There is one for each process on a node, so it
//! starts no runtime and sleeps until something happens.

pub(crate) mod command;
mod guard;
mod recorder;
mod shell;
mod stop;
mod supervisor;
mod tether;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::getppid;
use usher_model::agent::{Ending, Exit};

use self::recorder::Recorder;
use self::supervisor::Supervisor;
use crate::procfs::{Identity, boot_id};
use crate::records::{CONTROL, Claim, Record};
use crate::remains::Remains;
use crate::wire::{self, Folders, Report, Request};
use crate::{Error, Launch};

/// How often, a second apart, a shim tries to write the exit status. Its command counts as running
/// until then, and the result is unknown if it gives up.
const WRITES: u32 = 5;

/// If this process was started as a shim, does the shim's work and returns its status. Call it first
/// in `main`.
pub fn intercept() -> Option<ExitCode> {
    if !std::env::args_os().skip(1).eq(["shim"]) {
        return guard::intercept();
    }
    let Ok((socket, input)) = wire::accept() else {
        eprintln!("error: `usher shim` is for usher's own use; see `usher exec --help`");
        return Some(ExitCode::from(2));
    };
    let shim = Shim { socket, input };
    Some(if shim.run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Shim {
    socket: UnixStream,
    input: OwnedFd,
}

impl Shim {
    fn run(self) -> io::Result<()> {
        // No signal to the starter's group or terminal may reach the shim or the command.
        rustix::process::setsid()?;
        // Signals that the starter had blocked would stay blocked in the command.
        SigSet::empty().thread_set_mask()?;
        rustix::thread::set_name(c"usher-shim")?;
        // A starter that dies while it writes leaves half a line, and nothing starts. It sends no
        // order before it has a report, so the reader's buffer can be dropped.
        let mut line = Vec::new();
        BufReader::new(&self.socket).read_until(b'\n', &mut line)?;
        let Request { launch, folders, cgroups } = serde_json::from_slice(&line)?;
        crate::limit::lower_to(launch.file_limit);
        let remains = Remains { shim: Identity::of(std::process::id())?, cgroups };
        let exit = match &folders {
            Some(folders) => self.keep(&launch, &remains, folders),
            None => self.attend(&launch, &remains),
        };
        let exit = exit.unwrap_or_else(|error| Exit::NotStarted(error.to_string()));
        report(&self.socket, &Report::Ended(exit));
        Ok(())
    }

    /// Runs a command that takes its orders from the socket, and dies with the starter.
    fn attend(&self, launch: &Launch, remains: &Remains) -> Result<Exit, Error> {
        let orders = File::from(OwnedFd::from(self.socket.try_clone()?));
        Ok(match Supervisor::start(launch, remains, self.input.try_clone()?, None) {
            Ok(supervisor) => {
                report(&self.socket, &Report::Started(supervisor.pid()));
                supervisor.run(orders)
            }
            Err(exit) => exit,
        })
    }

    /// Runs a command that outlives the starter. The folder's lock is held as the shim's own output.
    fn keep(&self, launch: &Launch, remains: &Remains, folders: &Folders) -> Result<Exit, Error> {
        let (dir, starter) = (&folders.records, getppid());
        let (recorder, output) = Recorder::start(folders, self.socket.try_clone()?)?;
        let claim = Claim { boot_id: boot_id()?, remains: remains.clone() };
        let orders = take(dir, &claim).map_err(Error::at(dir))?;
        let exit = match Supervisor::start(launch, remains, self.input.try_clone()?, Some(output)) {
            Ok(supervisor) => {
                recorder.started(supervisor.pid());
                supervisor.run(orders)
            }
            Err(exit) => exit,
        };
        let ending = Ending { exit, output: recorder.finish() };
        record_end(dir, &ending);
        // A starter that is still there journals the end at once.
        if getppid() != starter {
            let _ = Ending::sync(dir);
        }
        Ok(ending.exit)
    }
}

/// Marks the folder as used, and returns the FIFO that orders will come from.
fn take(dir: &Path, claim: &Claim) -> io::Result<File> {
    let control = dir.join(CONTROL);
    if !control.exists() {
        mkfifoat(CWD, &control, Mode::RUSR | Mode::WUSR)?;
    }
    // Also open for writing, so that it does not read as closed while no agent has it open.
    let orders = File::options().read(true).write(true).open(control)?;
    Ending::reserve(dir)?;
    claim.write(dir)?;
    Ok(orders)
}

fn record_end(dir: &Path, ending: &Ending) {
    for attempt in 1..=WRITES {
        // The status alone fits in the room that was reserved.
        let status = Ending { exit: ending.exit.clone(), output: String::new() };
        if ending.write(dir).or_else(|_| status.write(dir)).is_ok() || attempt == WRITES {
            return;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The starter may be gone, which is no error.
fn report(mut socket: &UnixStream, report: &Report) {
    let _ = wire::line(report).and_then(|line| socket.write_all(&line));
}
