//! A log is a folder of numbered files, `output-000001.log` and up. A full file is followed by the next
//! and the oldest is deleted. None is ever renamed, so several shims can append while others read.

mod reader;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::reader::{Reader, tail};
use crate::records::create_private;

/// A file is full once it has this many bytes.
pub const FILE_SIZE: u64 = 10 * 1024 * 1024;
/// How many files a log keeps.
pub const FILES: u64 = 4;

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
    file: Option<File>,
    /// How many bytes could not be written since the last that could, and why.
    lost: Option<(usize, io::Error)>,
}

impl Writer {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, file_size: FILE_SIZE, file: None, lost: None }
    }

    /// What cannot be written is dropped, and the log says so in its place once there is room.
    pub fn write_or_count(&mut self, mut bytes: &[u8]) {
        if let Some((count, why)) = self.lost.take() {
            let notice = format!("\n[usher: {count} bytes of output were lost here: {why}]\n");
            if self.write(notice.as_bytes()).is_err() {
                self.lost = Some((count + bytes.len(), why));
                return;
            }
        }
        while !bytes.is_empty() {
            match self.file().and_then(|file| file.write(bytes)) {
                Ok(written) => bytes = &bytes[written..],
                Err(why) => {
                    self.lost = Some((bytes.len(), why));
                    return;
                }
            }
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file()?.write_all(bytes)
    }

    fn file(&mut self) -> io::Result<&mut File> {
        // Asked each time, as another shim may have filled the file, or someone deleted it.
        let has_room =
            |file: &File| file.metadata().is_ok_and(|m| m.len() < self.file_size && m.nlink() > 0);
        let file = match self.file.take().filter(has_room) {
            Some(file) => file,
            None => self.open_newest()?,
        };
        Ok(self.file.insert(file))
    }

    fn open_newest(&self) -> io::Result<File> {
        create_private(&self.dir)?;
        let end = end(&self.dir);
        let newest = end.file + u64::from(end.file == 0 || end.offset >= self.file_size);
        for old in numbers(&self.dir).into_iter().filter(|number| number + FILES <= newest) {
            // Another shim may have been first.
            let _ = fs::remove_file(path(&self.dir, old));
        }
        File::options().append(true).create(true).mode(0o600).open(path(&self.dir, newest))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Three of [`lines`] fill a file.
    fn small_writer(dir: &Path) -> Writer {
        Writer { file_size: 9, ..Writer::new(dir.to_owned()) }
    }

    fn lines(range: Range<u32>) -> String {
        range.map(|number| format!("{number:02}\n")).collect()
    }

    fn write(writer: &mut Writer, range: Range<u32>) {
        range.for_each(|number| writer.write(lines(number..number + 1).as_bytes()).unwrap());
    }

    async fn rest(reader: &mut Reader) -> String {
        let mut all = Vec::new();
        while let chunk @ [_, ..] = &reader.read().await.unwrap()[..] {
            all.extend(chunk);
        }
        String::from_utf8(all).unwrap()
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
        assert_eq!(first.unwrap(), b"00\n");
        write(&mut writer, 1..8);
        assert_eq!(rest(&mut reader).await, lines(1..8));
        write(&mut writer, 8..30);
        assert_eq!(rest(&mut reader).await, lines(18..30));
    }
}
