//! Standard error for a process that must keep working when nobody reads it.
//!
//! Lines wait in a bounded queue for a thread that writes them. tracing-appender does the like, but
//! bounds lines and not bytes, and cannot be flushed before an `exec` that may fail.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::metrics;

/// A line that finds so many bytes waiting is dropped.
const QUEUE_BYTES: usize = 1 << 20;
/// A reader that has taken no line for this long is not waited for.
const STUCK: Duration = Duration::from_secs(3);
/// Nor is a slow one for longer than this.
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

/// `None` until [`detach`].
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Since the last line that said so.
    dropped: u64,
    /// When the writer last made progress, unless it has nothing to do.
    busy_since: Option<Instant>,
}

/// Takes one whole line with each write.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut guard = lock();
        match &mut *guard {
            None => {
                drop(guard);
                io::stderr().write_all(line)?;
            }
            Some(queue) if queue.bytes >= QUEUE_BYTES => {
                queue.dropped += 1;
                drop(guard);
                metrics::log_line_dropped();
            }
            Some(queue) => {
                queue.bytes += line.len();
                queue.lines.push_back(line.to_vec());
                queue.busy_since.get_or_insert_with(Instant::now);
                FILLED.notify_one();
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From here on nothing waits for standard error. The writer lasts as long as the process, and
/// inherits the caller's signal mask.
pub(crate) fn detach() -> io::Result<()> {
    let mut queue = lock();
    std::thread::Builder::new().name("log".into()).spawn(write_lines)?;
    *queue = Some(Queue::default());
    std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
        trace if trace.status() == BacktraceStatus::Captured => say(&format!("{panic}\n{trace}")),
        _ => say(&panic.to_string()),
    }));
    Ok(())
}

/// Writes a line that is no log event, after those that are waiting, and then calls [`flush`].
pub fn say(text: &str) {
    // There is nowhere left to report a failure.
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
    flush();
}

/// Waits until every line is written, unless the reader is stuck. Call it before an exit or an `exec`.
pub fn flush() {
    let give_up = Instant::now() + LONGEST_FLUSH;
    let mut guard = lock();
    while let Some(since) = guard.as_ref().and_then(|queue| queue.busy_since)
        && let Some(left) = give_up.min(since + STUCK).checked_duration_since(Instant::now())
    {
        guard = EMPTIED.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0;
    }
}

fn write_lines() {
    let mut guard = lock();
    while let Some(queue) = &mut *guard {
        if let Some(line) = queue.lines.pop_front() {
            (queue.bytes, queue.busy_since) = (queue.bytes - line.len(), Some(Instant::now()));
            drop(guard);
            if io::stderr().write_all(&line).is_err() {
                metrics::log_line_dropped();
            }
            guard = lock();
        } else if let lines @ 1.. = std::mem::take(&mut queue.dropped) {
            drop(guard);
            tracing::warn!(lines, "dropped log lines: standard error was not read in time");
            guard = lock();
        } else {
            queue.busy_since = None;
            EMPTIED.notify_all();
            guard = FILLED.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

fn lock() -> MutexGuard<'static, Option<Queue>> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}
