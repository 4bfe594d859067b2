//! When each part of a log was written. The times lie beside the output, which so stays as its command
//! wrote it, and as the shims of the first release, which note none, still write it.
//!
//! `output-000001.times1` has an entry for each write to `output-000001.log`: its offset and its length
//! in four bytes each, and microseconds since 1970 in eight, all little-endian. Offsets never fall. An
//! entry comes before its output, so a reader never finds output whose time is yet to come. If the output
//! could not be written, the next entry takes its place. Another layout needs another name.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use usher_model::time::WallTime;

const ENTRY: u64 = 16;
/// How many entries are read at once.
const BATCH: u64 = 256;

/// From this byte of a piece on, up to the next stamp, the output is of this time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub offset: usize,
    pub time: Option<WallTime>,
}

pub(super) fn path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("output-{number:06}.times1"))
}

/// `size` is that of `times`, which may end in half an entry after a full disk.
pub(super) fn note(times: &File, size: u64, span: Range<u64>, time: WallTime) -> io::Result<()> {
    let short = |number: u64| u32::try_from(number).map(u128::from).map_err(io::Error::other);
    let entry = short(span.start)? | short(span.end - span.start)? << 32 | u128::from(time.0) << 64;
    // Someone may have emptied the output.
    let at = if span.start == 0 { times.set_len(0).map(|()| 0)? } else { size - size % ENTRY };
    times.write_all_at(&entry.to_le_bytes(), at)
}

/// Those of one file. What cannot be read counts as not noted.
pub(super) struct Times(Option<File>);

impl Times {
    pub fn open(dir: &Path, number: u64) -> Self {
        Self(File::open(path(dir, number)).ok())
    }

    fn entries(&self, first: u64, most: u64) -> Vec<(Range<u64>, WallTime)> {
        let mut bytes = vec![0; (most * ENTRY) as usize];
        let read = self.0.as_ref().and_then(|file| file.read_at(&mut bytes, first * ENTRY).ok());
        let entries = bytes[..read.unwrap_or(0)].chunks_exact(ENTRY as usize).map(|entry| {
            let entry = u128::from_le_bytes(entry.try_into().unwrap_or_default());
            let (offset, length) = (u64::from(entry as u32), u64::from((entry >> 32) as u32));
            (offset..offset + length, WallTime((entry >> 64) as u64))
        });
        entries.collect()
    }

    /// Where the last write before the first that is no older than `time` ends, and whether there is such a
    /// first. The clock may have been set back, so it looks at each.
    pub fn older_than(&self, time: WallTime) -> (Option<u64>, bool) {
        let batches = (0..).map(|batch| self.entries(batch * BATCH, BATCH));
        let mut end = None;
        for (span, written) in batches.take_while(|batch| !batch.is_empty()).flatten() {
            if written >= time {
                return (end.map(|end: u64| end.min(span.start)), true);
            }
            end = Some(span.end);
        }
        (end, false)
    }

    /// The stamps of `span`, and where they end: before its end if it holds very many writes.
    pub fn stamps(&self, span: Range<u64>) -> (Vec<Stamp>, u64) {
        let size = self.0.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
        let (mut low, mut high) = (0, size / ENTRY);
        while high - low > 1 {
            let middle = low.midpoint(high);
            match self.entries(middle, 1).first() {
                Some((written, _)) if written.start <= span.start => low = middle,
                _ => high = middle,
            }
        }
        let entries = self.entries(low, BATCH);
        let unread = entries.get(BATCH as usize - 1).map(|(written, _)| written.start);
        let end = unread.filter(|it| *it > span.start).map_or(span.end, |it| it.min(span.end));

        let mut stamps = vec![Stamp { offset: 0, time: None }];
        for (written, time) in entries.into_iter().take_while(|(it, _)| it.start < end) {
            for (at, time) in [(written.start, Some(time)), (written.end, None)] {
                let offset = at.saturating_sub(span.start) as usize;
                while stamps.pop_if(|last| last.offset >= offset).is_some() {}
                stamps.extend((at < end).then_some(Stamp { offset, time }));
            }
        }
        (stamps, end)
    }
}
