//! The file that names what a router with no `list` may have put into its balancer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, io};

use crate::managed_file;

pub(super) struct Ledger {
    file: PathBuf,
    /// What the file was last told to hold.
    pub addresses: BTreeSet<SocketAddr>,
}

impl Ledger {
    pub fn open(file: PathBuf) -> Self {
        let text = fs::read_to_string(&file).unwrap_or_default();
        Self { file, addresses: text.lines().filter_map(|line| line.parse().ok()).collect() }
    }

    /// A failure only loses a safeguard, so the router carries on.
    pub async fn keep(&mut self, addresses: BTreeSet<SocketAddr>) {
        if addresses == self.addresses {
            return;
        }
        if let Err(error) = self.write(&addresses).await {
            tracing::warn!(
                "cannot write {}: {error}; once restarted, this router would not remove what has stopped meanwhile",
                self.file.display()
            );
        }
        self.addresses = addresses;
    }

    async fn write(&self, addresses: &BTreeSet<SocketAddr>) -> io::Result<()> {
        if addresses.is_empty() {
            return fs::remove_file(&self.file);
        }
        fs::create_dir_all(managed_file::folder(&self.file))?;
        let text: String = addresses.iter().map(|address| format!("{address}\n")).collect();
        managed_file::replace(&self.file, text.into_bytes()).await
    }
}
