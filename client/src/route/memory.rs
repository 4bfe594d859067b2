//! The file in which a router keeps the id of the store that it follows.

use std::path::{Path, PathBuf};
use std::{fs, io};

use usher_model::ids::ClusterId;

use crate::Address;

/// It holds only for the coordinators that it was written for: whoever names others means them.
pub(super) struct Memory {
    pub file: PathBuf,
    coordinators: Vec<String>,
}

impl Memory {
    pub fn new(file: PathBuf, coordinators: &[Address]) -> Self {
        Self { file, coordinators: coordinators.iter().map(Address::to_string).collect() }
    }

    pub fn recall(&self) -> Option<ClusterId> {
        let text = fs::read_to_string(&self.file).ok()?;
        let mut lines = text.lines();
        let cluster = lines.next()?.parse().ok()?;
        lines.any(|line| self.coordinators.iter().any(|ours| ours == line)).then_some(cluster)
    }

    /// A failure only loses a safeguard, so the router carries on.
    pub fn keep(&self, cluster: &ClusterId) {
        let text = format!("{cluster}\n{}\n", self.coordinators.join("\n"));
        if let Err(error) = replace(&self.file, &text) {
            tracing::warn!(
                "cannot write {}: {error}; once restarted, this router would follow an empty store",
                self.file.display()
            );
        }
    }
}

/// Writes the file in one step, unless it holds this text already.
pub(super) fn replace(file: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(file).is_ok_and(|old| old == text) {
        return Ok(());
    }
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = file.with_added_extension("new");
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_is_remembered_while_any_coordinator_is_the_same() {
        let dir = tempfile::tempdir().unwrap();
        let memory = |list| Memory::new(dir.path().join("a/b"), &Address::list(list).unwrap());
        let cluster: ClusterId = "ours".parse().unwrap();
        memory("c1,c2").keep(&cluster);
        assert_eq!((memory("c3,c2").recall(), memory("c3").recall()), (Some(cluster), None));
    }
}
