//! The leader's list of revoked certificates, kept on disk for a start with no leader.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::path::PathBuf;

use tokio::sync::watch;
use usher_client::{Client, Error, Link, Patience, Redial};
use usher_proto::field::wall_time;
use usher_proto::v1::WatchRevocationsRequest;
use usher_tls::Revocations;

use super::listener::complain;

pub(super) struct Revoked {
    list: watch::Sender<Revocations>,
    file: PathBuf,
}

impl Revoked {
    pub fn open(file: PathBuf) -> Self {
        let kept = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { list: watch::Sender::new(Revocations(kept.unwrap_or_default())), file }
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
                if let Err(error) = self.keep(&list) {
                    tracing::warn!("cannot write {}: {error}", self.file.display());
                }
                self.list.send_replace(list);
                changed();
            }
        }
        Ok(())
    }

    fn keep(&self, list: &Revocations) -> io::Result<()> {
        let draft = self.file.with_added_extension("new");
        fs::write(&draft, serde_json::to_vec(&list.0)?)?;
        fs::rename(draft, &self.file)
    }
}
