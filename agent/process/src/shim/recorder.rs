//! Writes to the disk while a command runs. It has its own thread, so that a disk that hangs cannot
//! delay a signal or the end of a lease.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionread;
use usher_model::agent::OUTPUT_LIMIT;
use usher_model::text;

use crate::logs;
use crate::records::{Record, Started};
use crate::wire::{Folders, Report};

/// Small, because every shim on a node keeps a buffer of this size.
const READ_SIZE: usize = 16 * 1024;
const RETRY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub(super) struct Recorder {
    started: SyncSender<u32>,
    /// Closed to say that the command has ended.
    running: PipeWriter,
    thread: JoinHandle<String>,
}

impl Recorder {
    /// Also returns the pipe for the command's output.
    pub fn start(folders: &Folders, starter: UnixStream) -> io::Result<(Self, PipeWriter)> {
        let (output, command_end) = io::pipe()?;
        let (ended, running) = io::pipe()?;
        let (started, pids) = sync_channel(1);
        let folders = folders.clone();
        let thread = thread::Builder::new().spawn(move || {
            let Ok(pid) = pids.recv() else { return String::new() };
            // The command runs whether or not the disk has room for its pid.
            let write_pid = || Started { pid }.write(&folders.records).is_ok();
            let unwritten = (!write_pid()).then_some(write_pid);
            super::report(&starter, &Report::Started(pid));
            copy(output, &ended, logs::Writer::new(folders.logs.clone()), unwritten)
        })?;
        Ok((Self { started, running, thread }, command_end))
    }

    pub fn started(&self, pid: u32) {
        let _ = self.started.send(pid);
    }

    /// Returns the last of the output, once all of it is in the log.
    pub fn finish(self) -> String {
        drop((self.started, self.running));
        self.thread.join().unwrap_or_default()
    }
}

/// Also repeats `unwritten` until it returns true.
fn copy(
    mut output: PipeReader,
    ended: &PipeReader,
    mut log: logs::Writer,
    mut unwritten: Option<impl Fn() -> bool>,
) -> String {
    let mut last = VecDeque::with_capacity(OUTPUT_LIMIT);
    let mut record = |bytes: &[u8]| {
        // A full disk costs output, but must not stop the command.
        log.write_or_count(bytes);
        // Room is made first, so that the queue never grows beyond the limit.
        let newest = &bytes[bytes.len().saturating_sub(OUTPUT_LIMIT)..];
        last.drain(..(last.len() + newest.len()).saturating_sub(OUTPUT_LIMIT));
        last.extend(newest);
    };
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let mut fds = [PollFd::new(&output, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        match poll(&mut fds, unwritten.as_ref().map(|_| &RETRY)) {
            Ok(0) => {
                unwritten.take_if(|write| write());
                continue;
            }
            Ok(_) => {}
            Err(_) => continue,
        }
        if !fds[1].revents().is_empty() {
            // The command may have handed the pipe to a stranger, who would keep it open for ever.
            buffer.resize(ioctl_fionread(&output).unwrap_or_default() as usize, 0);
            if output.read_exact(&mut buffer).is_ok() {
                record(&buffer);
            }
            break;
        }
        match output.read(&mut buffer) {
            Ok(0) | Err(_) => break,
            Ok(count) => record(&buffer[..count]),
        }
    }
    log.write_or_count(&[]);
    text::tail(&String::from_utf8_lossy(last.make_contiguous()), OUTPUT_LIMIT).to_owned()
}
