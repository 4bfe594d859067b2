//! A log is a folder of numbered files, `output-000001.log` and up. A full file is followed by the next
//! and the oldest is deleted. None is ever renamed, so several shims can append while others read.
//! Beside each lie the times of its output.

mod reader;
mod times;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use self::reader::{PIECE, Piece, Reader, tail};
pub use self::times::Stamp;
use crate::records::{create_private, open_private};

/// A file is full once it has this many bytes.
pub const FILE_SIZE: u64 = 10 * 1024 * 1024;
/// It is also full once its times have this many, which takes writes of under 32 bytes on average.
pub const TIMES_SIZE: u64 = FILE_SIZE / 2;
/// How many files a log keeps.
pub const FILES: u64 = 4;

/// How often, a millisecond apart, a writer asks for its turn. Whoever has it may be frozen.
const TURN_TRIES: u32 = 50;

/// A place in a log. The default is before all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    file: u64,
    offset: u64,
}

/// Where the next output will go.
pub fn end(dir: &Path) -> Position {
    let file = numbers(dir).pop().unwrap_or_default();
    Position { file, offset: length(dir, file) }
}

fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("output-{number:06}.log"))
}

fn length(dir: &Path, number: u64) -> u64 {
    path(dir, number).metadata().map_or(0, |metadata| metadata.len())
}

/// Of the files that exist, rising.
fn numbers(dir: &Path) -> Vec<u64> {
    let number = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix("output-")?.strip_suffix(".log")?.parse().ok()
    };
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut numbers: Vec<u64> = entries.filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}

pub(crate) struct Writer {
    dir: PathBuf,
    file_size: u64,
    times_size: u64,
    file: Option<Open>,
    /// How many bytes could not be written since the last that could, and why.
    lost: Option<(usize, io::Error)>,
}

struct Open {
    output: File,
    /// Output is written even if its times cannot be.
    times: Option<File>,
}

impl Writer {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, file_size: FILE_SIZE, times_size: TIMES_SIZE, file: None, lost: None }
    }

    /// What cannot be written is dropped, and the log says so in its place once there is room.
    pub fn write_or_count(&mut self, mut bytes: &[u8]) {
        if let Some((count, why)) = self.lost.take() {
            let notice = format!("\n[usher: {count} bytes of output were lost here: {why}]\n");
            if !self.write(notice.as_bytes()).is_ok_and(|written| written == notice.len()) {
                self.lost = Some((count + bytes.len(), why));
                return;
            }
        }
        while !bytes.is_empty() {
            match self.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(why) => {
                    self.lost = Some((bytes.len(), why));
                    return;
                }
            }
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Asked each time, as another shim may have filled the file, or someone deleted it.
        if let Some(written) = self.file.as_ref().and_then(|file| self.append(file, bytes)) {
            return written;
        }
        self.file = None;
        // Other shims may fill a new file first, but hardly one after another.
        for _ in 0..FILES {
            let file = self.open_newest()?;
            if let Some(written) = self.append(&file, bytes) {
                self.file = Some(file);
                return written;
            }
        }
        Err(io::Error::other("each new file of the log was full or deleted at once"))
    }

    /// `None` if the file is full or deleted. Writers take turns, so that each knows its offset.
    fn append(&self, file: &Open, bytes: &[u8]) -> Option<io::Result<usize>> {
        for _ in 0..TURN_TRIES {
            match file.output.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
                Ok(()) | Err(TryLockError::Error(_)) => break,
            }
        }
        let written = self.append_in_turn(file, bytes).transpose();
        let _ = file.output.unlock();
        written
    }

    fn append_in_turn(&self, file: &Open, bytes: &[u8]) -> io::Result<Option<usize>> {
        let output = file.output.metadata()?;
        let times = file.times.as_ref().and_then(|times| Some((times, times.metadata().ok()?)));
        let is_spent = |found: &fs::Metadata, size: u64| found.len() >= size || found.nlink() == 0;
        // The times of an empty file are of output that someone has deleted, and start afresh.
        let times_size = if output.len() == 0 { u64::MAX } else { self.times_size };
        if is_spent(&output, self.file_size)
            || times.as_ref().is_some_and(|(_, found)| is_spent(found, times_size))
        {
            return Ok(None);
        }
        if let Some((times, found)) = times {
            let span = output.len()..output.len() + bytes.len() as u64;
            let _ = times::note(times, found.len(), span, SystemTime::now().into());
        }
        (&file.output).write(bytes).map(Some)
    }

    fn open_newest(&self) -> io::Result<Open> {
        create_private(&self.dir)?;
        let end = end(&self.dir);
        let noted = times::path(&self.dir, end.file).metadata().map_or(0, |found| found.len());
        let is_full = end.offset >= self.file_size || noted >= self.times_size;
        let newest = end.file + u64::from(end.file == 0 || is_full);
        for old in numbers(&self.dir).into_iter().filter(|number| number + FILES <= newest) {
            // Another shim may have been first.
            let _ = fs::remove_file(path(&self.dir, old));
            let _ = fs::remove_file(times::path(&self.dir, old));
        }
        let output =
            File::options().append(true).create(true).mode(0o600).open(path(&self.dir, newest))?;
        Ok(Open { output, times: open_private(&times::path(&self.dir, newest)).ok() })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use usher_model::time::WallTime;

    use super::*;

    /// Three of [`lines`] fill a file.
    fn small_writer(dir: &Path) -> Writer {
        Writer { file_size: 9, ..Writer::new(dir.to_owned()) }
    }

    fn lines(range: Range<u32>) -> String {
        range.map(|number| format!("{number:02}\n")).collect()
    }

    fn write(writer: &mut Writer, range: Range<u32>) {
        range.for_each(|number| writer.write_or_count(lines(number..number + 1).as_bytes()));
    }

    async fn rest(reader: &mut Reader) -> String {
        let mut all = Vec::new();
        while let chunk @ [_, ..] = &reader.read().await.unwrap().bytes[..] {
            all.extend(chunk);
        }
        String::from_utf8(all).unwrap()
    }

    /// Each run of output that has one time, or none.
    async fn stamped(mut reader: Reader) -> Vec<(String, Option<WallTime>)> {
        let mut all = Vec::new();
        loop {
            let Piece { bytes, stamps } = reader.read().await.unwrap();
            if bytes.is_empty() {
                return all;
            }
            let ends = stamps.iter().skip(1).map(|next| next.offset).chain([bytes.len()]);
            for (stamp, end) in stamps.iter().zip(ends) {
                all.push((String::from_utf8_lossy(&bytes[stamp.offset..end]).into(), stamp.time));
            }
        }
    }

    fn whole(dir: &Path) -> Reader {
        Reader::open(dir, Position::default(), None, None)
    }

    /// Its first and fourth writes have no entry, and one entry's output was never written.
    #[tokio::test]
    async fn the_sample_is_read_with_its_times_and_from_any_time_on() {
        let (sample, dir) = (Path::new("samples/times-1"), tempfile::tempdir().unwrap());
        fs::copy(path(sample, 1), path(dir.path(), 1)).unwrap();
        fs::copy(times::path(sample, 1), times::path(dir.path(), 1)).unwrap();
        let expected =
            [("old\n", 0), ("one\ntw", 10), ("o\n", 20), ("older shim\n", 0), ("three\n", 40)];
        let expected = expected.map(|(text, at)| (text.into(), (at > 0).then_some(WallTime(at))));
        assert_eq!(stamped(whole(dir.path())).await, expected);

        for (since, expected) in [
            (10, "old\none\ntwo\nolder shim\nthree\n"),
            (11, "two\nolder shim\nthree\n"),
            (21, "older shim\nthree\n"),
            (31, "three\n"),
            (41, ""),
            (u64::MAX, ""),
        ] {
            let mut reader = whole(dir.path()).since(Some(WallTime(since)));
            assert_eq!(rest(&mut reader).await, expected, "{since}");
        }
    }

    #[tokio::test]
    async fn writers_at_the_same_moment_leave_no_byte_without_a_time_even_in_an_emptied_file() {
        let dir = tempfile::tempdir().unwrap();
        write(&mut Writer::new(dir.path().into()), 0..50);
        fs::write(path(dir.path(), 1), "").unwrap();
        let before = WallTime::from(SystemTime::now());
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| write(&mut Writer::new(dir.path().into()), 100..500));
            }
        });
        let all = stamped(whole(dir.path())).await;
        assert_eq!(all.len(), 800);
        assert!(all.iter().all(|(line, time)| line.len() == 4 && *time >= Some(before)), "{all:?}");
    }

    #[test]
    fn tiny_writes_do_not_let_the_times_outgrow_their_bound() {
        let dir = tempfile::tempdir().unwrap();
        write(&mut Writer { times_size: 32, ..Writer::new(dir.path().into()) }, 0..30);
        assert_eq!(tail(dir.path(), 1000), lines(22..30));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count() as u64, 2 * FILES);
    }

    #[test]
    fn two_writers_share_one_log_that_stays_bounded_and_in_order() {
        let dir = tempfile::tempdir().unwrap();
        let mut writers = [small_writer(dir.path()), small_writer(dir.path())];
        for number in 0..30 {
            write(&mut writers[number as usize % 2], number..number + 1);
        }
        assert_eq!(numbers(dir.path()), [7, 8, 9, 10]);
        assert_eq!(tail(dir.path(), 1000), lines(18..30));
        assert_eq!(tail(dir.path(), 12), lines(26..30));
    }

    #[test]
    fn a_deleted_log_goes_on_and_says_what_it_could_not_hold() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("log");
        let mut writer = Writer::new(dir.clone());
        writer.write_or_count(b"deleted\n");
        fs::remove_dir_all(&dir).unwrap();
        fs::write(&dir, "in the way").unwrap();
        writer.write_or_count(b"12345");
        writer.write_or_count(b"678");
        fs::remove_file(&dir).unwrap();
        writer.write_or_count(b"kept\n");
        let log = tail(&dir, 1000);
        assert!(log.contains("8 bytes of output were lost") && log.ends_with("]\nkept\n"), "{log}");
    }

    #[tokio::test]
    async fn the_last_lines_of_a_span_are_found_across_files() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = small_writer(dir.path());
        write(&mut writer, 0..2);
        let from = end(dir.path());
        write(&mut writer, 2..8);
        let until = Some(end(dir.path()));
        write(&mut writer, 8..10);
        for (count, expected) in [(None, 2..8), (Some(99), 2..8), (Some(4), 4..8), (Some(0), 8..8)]
        {
            let mut reader = Reader::open(dir.path(), from, until, count);
            assert_eq!(rest(&mut reader).await, lines(expected), "{count:?}");
        }
    }

    #[tokio::test]
    async fn a_last_line_counts_before_it_is_finished() {
        let dir = tempfile::tempdir().unwrap();
        small_writer(dir.path()).write(b"a\nb\nc").unwrap();
        let mut reader = Reader::open(dir.path(), Position::default(), None, Some(2));
        assert_eq!(rest(&mut reader).await, "b\nc");
    }

    #[tokio::test]
    async fn a_follower_starts_before_the_log_and_skips_only_what_was_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = small_writer(dir.path());
        let mut reader = Reader::open(dir.path(), Position::default(), None, Some(5));
        assert_eq!(rest(&mut reader).await, "");
        let (first, ()) = tokio::join!(reader.follow(), async { write(&mut writer, 0..1) });
        assert_eq!(first.unwrap().bytes, b"00\n");
        write(&mut writer, 1..8);
        assert_eq!(rest(&mut reader).await, lines(1..8));
        write(&mut writer, 8..30);
        assert_eq!(rest(&mut reader).await, lines(18..30));
    }
}
