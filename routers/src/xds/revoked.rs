//! The leader's list of revoked certificates, kept on disk for a start with no leader.

use std::convert::Infallible;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use tokio::sync::watch;
use usher_client::route::Fault;
use usher_client::{Client, Error, Link, Patience, Redial};
use usher_proto::field::wall_time;
use usher_proto::v1::WatchRevocationsRequest;
use usher_tls::Revocations;

use super::listener::complain;
use crate::managed_file;

pub(super) struct Revoked {
    list: watch::Sender<Revocations>,
    file: PathBuf,
}

impl Revoked {
    /// A list that cannot be read must not count as empty, which would let revoked clients in.
    pub fn open(file: PathBuf) -> Result<Self, Fault> {
        let kept = match fs::read(&file).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
            Ok(kept) => Revocations(kept),
            Err(error) if error.kind() == ErrorKind::NotFound => Revocations::default(),
            Err(error) => {
                return Err(Fault(format!(
                    "cannot read the list of revoked certificates in {}: {error}; delete it to get it \
                     from the leader again",
                    file.display()
                )));
            }
        };
        Ok(Self { list: watch::Sender::new(kept), file })
    }

    pub fn list(&self) -> watch::Receiver<Revocations> {
        self.list.subscribe()
    }

    /// Calls `changed` after each change.
    pub async fn follow(&self, client: &Client, changed: impl Fn()) -> Infallible {
        let mut redial = client.redial(Patience::FOREVER);
        loop {
            match self.watch(&mut redial, &changed).await {
                Err(error) if !error.is_transient() => {
                    complain(&format!("cannot learn which certificates are revoked: {error}"));
                }
                Ok(()) | Err(_) => {}
            }
        }
    }

    async fn watch(&self, redial: &mut Redial, changed: impl Fn()) -> Result<(), Error> {
        let call = |link: Link| async move {
            link.discovery().watch_revocations(WatchRevocationsRequest {}).await
        };
        let (link, mut stream) = redial.open(call).await?;
        while let Some(message) = stream.message().await.map_err(|why| link.failed(why))? {
            let holders = message.issued_until.into_iter();
            let list = Revocations(holders.map(|(who, until)| (who, wall_time(until))).collect());
            if *self.list.borrow() != list {
                if let Err(error) = self.keep(&list).await {
                    tracing::warn!("cannot write {}: {error}", self.file.display());
                }
                self.list.send_replace(list);
                changed();
            }
        }
        Ok(())
    }

    async fn keep(&self, list: &Revocations) -> io::Result<()> {
        managed_file::replace(&self.file, serde_json::to_vec(&list.0)?).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_list_is_empty_and_a_damaged_one_is_refused() {
        let dir = usher_testkit::temp_dir();
        let file = dir.path().join("revoked");
        assert!(Revoked::open(file.clone()).unwrap().list().borrow().0.is_empty());
        fs::write(&file, "").unwrap();
        assert!(Revoked::open(file.clone()).err().unwrap().0.contains(file.to_str().unwrap()));
    }
}
