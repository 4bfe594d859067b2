//! Reading a log while it is written and rotated.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use usher_model::time::WallTime;

use super::times::{Stamp, Times};
use super::{Position, end, length, numbers, path};

/// The most output in a [`Piece`].
pub const PIECE: usize = 16 * 1024;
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

#[derive(Debug, Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// The first is at offset 0.
    pub stamps: Vec<Stamp>,
}

/// Reads in pieces of bounded size. What is rotated away before it is read is skipped.
#[derive(Clone, Debug)]
pub struct Reader {
    dir: PathBuf,
    at: Position,
    until: Option<Position>,
    /// Until the first read has found where these begin.
    last_lines: Option<usize>,
    /// Likewise.
    since: Option<WallTime>,
}

impl Reader {
    /// Reads what lies between two positions, or only so many of its last lines.
    pub fn open(dir: &Path, from: Position, until: Option<Position>, lines: Option<usize>) -> Self {
        Self { dir: dir.to_owned(), at: from, until, last_lines: lines, since: None }
    }

    /// Leaves out the lines that are known to be older. Output with no time is, if what follows it is.
    pub fn since(self, since: Option<WallTime>) -> Self {
        Self { since, ..self }
    }

    /// The next piece; empty if there is no more for now. Safe to cancel.
    pub async fn read(&mut self) -> io::Result<Piece> {
        let mut moved = self.clone();
        let read = move || moved.read_blocking().map(|piece| (moved, piece));
        let (moved, piece) = tokio::task::spawn_blocking(read).await??;
        *self = moved;
        Ok(piece)
    }

    /// Waits for the next piece, for as long as it takes. Safe to cancel.
    pub async fn follow(&mut self) -> io::Result<Piece> {
        loop {
            let piece = self.read().await?;
            if !piece.bytes.is_empty() {
                return Ok(piece);
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    fn read_blocking(&mut self) -> io::Result<Piece> {
        let until = self.until.unwrap_or_else(|| end(&self.dir));
        if let Some(time) = self.since.take() {
            self.at = start_of_recent(&self.dir, self.at..until, time);
        }
        if let Some(count) = self.last_lines.take() {
            self.at = start_of_last_lines(&self.dir, self.at..until, count);
        }
        for (file, Range { start, end }) in spans(&self.dir, self.at..until) {
            let mut bytes = read_span(&self.dir, file, start..end.min(start + PIECE as u64))?;
            if !bytes.is_empty() {
                let read = start..start + bytes.len() as u64;
                let (stamps, offset) = Times::open(&self.dir, file).stamps(read);
                bytes.truncate((offset - start) as usize);
                self.at = Position { file, offset };
                return Ok(Piece { bytes, stamps });
            }
        }
        Ok(Piece::default())
    }
}

fn start_of_recent(dir: &Path, within: Range<Position>, time: WallTime) -> Position {
    let mut start = within.start;
    for (file, span) in spans(dir, within.clone()) {
        let written = path(dir, file).metadata().and_then(|found| found.modified());
        let (older, found) = match written.is_ok_and(|written| WallTime::from(written) < time) {
            true => (Some(span.end), false),
            false => Times::open(dir, file).older_than(time),
        };
        if let Some(offset) = older {
            start = start.max(Position { file, offset: offset.min(span.end) });
        }
        if found {
            break;
        }
    }
    if start == within.end {
        return start;
    }
    // A line that was under way is shown from its beginning, unless that is very far back.
    let before = Position { offset: start.offset.saturating_sub(CHUNK), ..start }.max(within.start);
    let bytes = read_span(dir, start.file, before.offset..start.offset).unwrap_or_default();
    match bytes.iter().rposition(|byte| *byte == b'\n') {
        Some(index) => Position { offset: before.offset + index as u64 + 1, ..start },
        None if (bytes.len() as u64) < CHUNK => before,
        None => start,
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
