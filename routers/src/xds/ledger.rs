//! The file of clients that may hold endpoints, so that the next process does not take a client that
//! has yet to come back for one that has gone.
//!
//! Its first line is the boot id. Each other adds a client with its name, or strikes one with `null`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use usher_client::route::Fault;
use usher_xds::{Entry, ServiceIndex, StreamId};

type Line = (String, u64, Option<String>);
type Holders = BTreeMap<(ServiceIndex, StreamId), String>;

pub(super) struct Ledger {
    path: PathBuf,
    boot: String,
    services: Vec<String>,
    /// `None` after a failure.
    file: Option<File>,
    /// How many more lines may be added before it is written afresh.
    room: usize,
}

impl Ledger {
    pub fn new(path: PathBuf, boot: String, services: Vec<String>) -> Self {
        Self { path, boot, services, file: None, room: 0 }
    }

    /// If the file may lack a client, every service gets one that has no name.
    pub fn recall(&self, only_local_clients: bool) -> Holders {
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Holders::new(),
            text => text.unwrap_or_default(),
        };
        let (mut lines, mut holders) = (text.lines(), Holders::new());
        // It is not synced, so a reboot may have lost its last lines.
        let mut is_whole = match lines.next() {
            Some(boot) if boot != self.boot && only_local_clients => return holders,
            boot => boot == Some(&self.boot),
        };
        for line in lines {
            let Ok((service, stream, name)) = serde_json::from_str::<Line>(line) else {
                is_whole = false;
                continue;
            };
            let Some(index) = self.services.iter().position(|it| *it == service) else { continue };
            match name {
                Some(name) => holders.insert((index, StreamId(stream)), name),
                None => holders.remove(&(index, StreamId(stream))),
            };
        }
        let unnamed =
            |index| ((index, StreamId::OTHERS), "(unknown, from before a restart)".into());
        holders.extend((0..self.services.len()).filter(|_| !is_whole).map(unnamed));
        holders
    }

    pub fn begin(&mut self, holders: &[Entry]) -> Result<(), Fault> {
        let written = self.rewrite(holders);
        written.map_err(|why| Fault(format!("cannot write {}: {why}", self.path.display())))
    }

    /// `holders` gives what all entries so far come to.
    pub fn add(&mut self, entries: &[Entry], holders: impl FnOnce() -> Vec<Entry>) {
        let (text, had_worked) = (self.lines(entries), self.file.is_some());
        let written = match self.file.as_mut().filter(|_| entries.len() < self.room) {
            Some(file) => file.write_all(text.as_bytes()).map(|()| self.room -= entries.len()),
            None => self.rewrite(&holders()),
        };
        let Err(error) = written else { return };
        // An empty file says that clients are missing, and takes no room on a full disk.
        let _ = self.file.take().map(|file| file.set_len(0));
        if had_worked {
            tracing::warn!(
                "cannot write {}: {error}; after a restart, drains would be assumed for a while",
                self.path.display()
            );
        }
    }

    pub fn delete(self) {
        let _ = fs::remove_file(self.path);
    }

    fn rewrite(&mut self, holders: &[Entry]) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let draft = self.path.with_added_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(format!("{}\n{}", self.boot, self.lines(holders)).as_bytes())?;
        fs::rename(draft, &self.path)?;
        (self.file, self.room) = (Some(file), holders.len() + 1000);
        Ok(())
    }

    fn lines(&self, entries: &[Entry]) -> String {
        let line = |entry: &Entry| {
            let (index, stream, name) = match entry {
                Entry::Holds(index, stream, name) => (index, stream, Some(name)),
                Entry::Gone(index, stream) => (index, stream, None),
            };
            format!("{}\n", serde_json::json!([self.services[*index], stream.0, name]))
        };
        entries.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_recalled_and_a_file_that_may_lack_some_says_so() {
        let dir = usher_testkit::temp_dir();
        let path = dir.path().join("clients");
        let ledger = |boot: &str| Ledger::new(path.clone(), boot.into(), vec!["a/b".into()]);
        let streams =
            |boot, local| Vec::from_iter(ledger(boot).recall(local).keys().map(|it| it.1.0));
        let holds = |id| Entry::Holds(0, StreamId(id), "two\nlines".into());
        assert!(streams("1", true).is_empty());

        let mut writer = ledger("1");
        writer.begin(&[holds(1)]).unwrap();
        for id in 2..3000 {
            writer.add(&[holds(id), Entry::Gone(0, StreamId(id - 1))], || vec![holds(id)]);
        }
        assert!(fs::read_to_string(&path).unwrap().lines().count() < 1100);
        assert_eq!(streams("1", true), [2999]);
        assert_eq!((streams("2", true), streams("2", false)), (vec![], vec![0, 2999]));

        fs::create_dir(path.with_added_extension("new")).unwrap();
        (1..2000).for_each(|id| writer.add(&[holds(id)], Vec::new));
        assert_eq!(streams("1", true), [0]);
    }
}
