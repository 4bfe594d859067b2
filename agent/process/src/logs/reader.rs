//! Reading a log while it is written and rotated.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Position, end, length, numbers, path};

const CHUNK: u64 = 64 * 1024;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// At most the last `bytes` bytes of a log; empty if there is none.
pub fn tail(dir: &Path, bytes: usize) -> String {
    let mut last = Vec::new();
    for (_, chunk) in backwards(dir, Position::default()..end(dir)) {
        last.splice(..0, chunk);
        if last.len() >= bytes {
            break;
        }
    }
    usher_model::text::tail(&String::from_utf8_lossy(&last), bytes).to_owned()
}

/// Reads in pieces of bounded size. What is rotated away before it is read is skipped.
#[derive(Clone, Debug)]
pub struct Reader {
    dir: PathBuf,
    at: Position,
    until: Option<Position>,
    /// Until the first read has found where these begin.
    last_lines: Option<usize>,
}

impl Reader {
    /// Reads what lies between two positions, or only so many of its last lines.
    pub fn open(dir: &Path, from: Position, until: Option<Position>, lines: Option<usize>) -> Self {
        Self { dir: dir.to_owned(), at: from, until, last_lines: lines }
    }

    /// The next piece; empty if there is no more for now. Safe to cancel.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut moved = self.clone();
        let read = move || moved.read_blocking().map(|bytes| (moved, bytes));
        let (moved, bytes) = tokio::task::spawn_blocking(read).await??;
        *self = moved;
        Ok(bytes)
    }

    /// Waits for the next piece, for as long as it takes. Safe to cancel.
    pub async fn follow(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let bytes = self.read().await?;
            if !bytes.is_empty() {
                return Ok(bytes);
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    fn read_blocking(&mut self) -> io::Result<Vec<u8>> {
        let until = self.until.unwrap_or_else(|| end(&self.dir));
        if let Some(count) = self.last_lines.take() {
            self.at = start_of_last_lines(&self.dir, self.at..until, count);
        }
        for (file, span) in spans(&self.dir, self.at..until) {
            let bytes = read_span(&self.dir, file, span.start..span.end.min(span.start + CHUNK))?;
            if !bytes.is_empty() {
                self.at = Position { file, offset: span.start + bytes.len() as u64 };
                return Ok(bytes);
            }
        }
        Ok(Vec::new())
    }
}

fn start_of_last_lines(dir: &Path, within: Range<Position>, count: usize) -> Position {
    let line_starts = backwards(dir, within.clone()).flat_map(|(start, bytes)| {
        let feeds = bytes.into_iter().enumerate().rev().filter(|(_, byte)| *byte == b'\n');
        feeds.map(move |(index, _)| Position { offset: start.offset + index as u64 + 1, ..start })
    });
    let Some(skipped) = count.checked_sub(1) else { return within.end };
    line_starts.filter(|start| *start != within.end).nth(skipped).unwrap_or(within.start)
}

/// The part of each file that lies between two positions, oldest first.
fn spans(dir: &Path, within: Range<Position>) -> Vec<(u64, Range<u64>)> {
    let Range { start, end } = within;
    let files = numbers(dir).into_iter().filter(|file| (start.file..=end.file).contains(file));
    let span = |file| {
        let from = if file == start.file { start.offset } else { 0 };
        let until = if file == end.file { end.offset } else { length(dir, file) };
        (file, from..until)
    };
    files.map(span).collect()
}

/// Pieces and where each begins, newest first.
fn backwards(dir: &Path, within: Range<Position>) -> impl Iterator<Item = (Position, Vec<u8>)> {
    spans(dir, within).into_iter().rev().flat_map(move |(file, span)| {
        let pieces = 0..span.end.saturating_sub(span.start).div_ceil(CHUNK);
        pieces.rev().map(move |piece| {
            let offset = span.start + piece * CHUNK;
            let bytes = read_span(dir, file, offset..span.end.min(offset + CHUNK));
            (Position { file, offset }, bytes.unwrap_or_default())
        })
    })
}

fn read_span(dir: &Path, file: u64, span: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; span.end.saturating_sub(span.start) as usize];
    let count = match File::open(path(dir, file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        file => file?.read_at(&mut bytes, span.start)?,
    };
    bytes.truncate(count);
    Ok(bytes)
}
