//! What `/proc` shows of a shell and its children, as far as it decides who gets a stop signal.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::process::Signal;

use crate::procfs::Identity;

const SHELLS: [&str; 7] = ["sh", "dash", "bash", "ash", "ksh", "mksh", "zsh"];

/// What a process does with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Handling {
    Default,
    Ignored,
    Caught,
}

pub(super) fn handling(process: Identity, signal: Signal) -> Handling {
    let has = |set| {
        let mask = field(process, "status", set).and_then(|it| u128::from_str_radix(&it, 16).ok());
        mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    };
    match (has("SigCgt:"), has("SigIgn:")) {
        (true, _) => Handling::Caught,
        (_, true) => Handling::Ignored,
        _ => Handling::Default,
    }
}

/// Whether one process writes to a pipe that is the other's input.
pub(super) fn feeds(writer: Identity, reader: Identity) -> bool {
    let pipe = |process: Identity, fd: u8| {
        let file = fs::metadata(format!("/proc/{}/fd/{fd}", process.pid)).ok()?;
        file.file_type().is_fifo().then(|| (file.dev(), file.ino()))
    };
    let is_written = |input| [1, 2].into_iter().any(|fd| pipe(writer, fd) == Some(input));
    writer != reader && pipe(reader, 0).is_some_and(is_written)
}

/// Signals a program, or the programs below a shell that has no trap for the signal. The later stages
/// of a pipeline, such as a `tee`, are left alone: most would die of it.
pub(super) fn notify(process: Identity, signal: Signal) {
    if Shell::of(process).is_none_or(|shell| shell.traps(signal)) {
        process.signal(signal);
        return;
    }
    let children = process.children();
    let first = children.iter().filter(|it| !children.iter().any(|writer| feeds(*writer, **it)));
    first.for_each(|child| notify(*child, signal));
}

/// A shell, or one of its subshells.
pub(super) struct Shell {
    process: Identity,
    /// Its command line, if the script is there (`-c`) and not in a file.
    inline: Option<String>,
}

impl Shell {
    pub fn of(process: Identity) -> Option<Self> {
        let words = process.words();
        let (name, arguments) = words.split_first()?;
        let is_c = |word: &String| {
            word.strip_prefix('-')
                .is_some_and(|flags| flags.contains('c') && flags.chars().all(char::is_alphabetic))
        };
        let inline = arguments.first().is_some_and(|first| first.starts_with('-'))
            && arguments.iter().any(is_c);
        let is_shell = SHELLS.iter().any(|shell| Path::new(name).ends_with(shell));
        is_shell.then(|| Self { process, inline: inline.then(|| arguments.join(" ")) })
    }

    /// Whether its script has said what to do on this signal.
    pub fn traps(&self, signal: Signal) -> bool {
        match handling(self.process, signal) {
            Handling::Default => false,
            Handling::Caught if !is_from_keyboard(signal) => true,
            // Shells catch or ignore those two of their own accord, and inherit what is ignored.
            Handling::Caught | Handling::Ignored => self.may_use("trap"),
        }
    }

    /// For a shell that [traps](Self::traps) the signal: whether this child is the trap's to stop. A
    /// second signal is an order to abort for many programs.
    pub fn stops_itself(&self, child: Identity, signal: Signal) -> bool {
        if self.has_in_background(child) {
            return self.may_use("kill");
        }
        // The trap runs only once this child has ended. But a script in a file is a program, and a
        // child that cannot handle the signal is work that it means to finish.
        self.inline.is_none()
            && !is_from_keyboard(signal)
            && handling(child, signal) != Handling::Caught
    }

    fn may_use(&self, command: &str) -> bool {
        self.inline.as_ref().is_none_or(|script| script.contains(command))
    }

    /// A shell has a job that it starts with `&` ignore INT and QUIT, and opens `/dev/null` for it to
    /// read. A program may undo either. The command's own `/dev/null` is also open for writing.
    fn has_in_background(&self, child: Identity) -> bool {
        let ignores = |process, signal| handling(process, signal) == Handling::Ignored;
        let newly_ignores = |signal| ignores(child, signal) && !ignores(self.process, signal);
        let flags = |process| field(process, "fdinfo/0", "flags:");
        let reads_null = fs::read_link(format!("/proc/{}/fd/0", child.pid))
            .is_ok_and(|input| input == Path::new("/dev/null"));
        newly_ignores(Signal::INT)
            || newly_ignores(Signal::QUIT)
            || (reads_null && flags(child) != flags(self.process))
    }
}

fn is_from_keyboard(signal: Signal) -> bool {
    signal == Signal::INT || signal == Signal::QUIT
}

fn field(process: Identity, file: &str, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{}/{file}", process.pid)).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.lines().find_map(|line| line.strip_prefix(name)).map(|value| value.trim().to_owned())
}
