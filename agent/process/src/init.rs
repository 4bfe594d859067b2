//! Being PID 1 of a container, which must reap the orphans of every process in it.
//!
//! A runtime that waits for its own children cannot share them with such a reaper. So PID 1 starts the
//! same command line again as its child, and then only reaps and passes signals on.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, WaitOptions, getpid, kill_process, wait};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::Signals;
use usher_model::spec::Signal;

use crate::signals::{FORWARDED, exit_code, exit_of, native};

/// If this process is PID 1, runs the command line as a child and returns its status. Call it in
/// `main`, before any thread starts.
pub fn intercept() -> Option<ExitCode> {
    getpid().is_init().then(|| {
        reap_until_the_child_ends().unwrap_or_else(|error| {
            eprintln!("error: cannot act as PID 1: {error}; is /proc mounted?");
            ExitCode::FAILURE
        })
    })
}

fn reap_until_the_child_ends() -> io::Result<ExitCode> {
    let mut signals = Signals::new(FORWARDED.into_iter().chain([SIGCHLD]))?;
    let mut words = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(words.next().unwrap_or_default()).args(words);
    // In a group of its own, or Ctrl-C would reach it twice, and a second one forces.
    let child = command.process_group(0).spawn()?;
    let child = Pid::from_child(&child);
    // It takes the terminal with it, if there is one.
    let _ = rustix::termios::tcsetpgrp(io::stdin(), child);
    for number in signals.forever() {
        if let Some(signal) = native(Signal(number)).filter(|_| number != SIGCHLD) {
            let _ = kill_process(child, signal);
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(exit_code(&exit_of(status)).into());
            }
        }
    }
    Ok(ExitCode::FAILURE)
}
