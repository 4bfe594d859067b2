//! The certificates that an operator has revoked.

use tokio::sync::watch;
use tonic::Status;
use usher_fleet::record::Revocation;
use usher_proto::Invalid;
use usher_proto::field::parse;
use usher_telemetry::clock;
use usher_tls::{Certificate, Identity, Revocations, Role};

use super::Caller;

/// That of all the certificates which this holder has been issued until now.
pub(crate) fn revocation(role: &str, name: &str) -> Result<Revocation, Invalid> {
    let role = parse("role", role)?;
    if role == Role::Coordinator {
        let why = "a coordinator's certificate is checked by its clients, which know of no \
                   revocation; change the authority instead";
        return Err(Invalid::new("role", why));
    }
    let holder = Identity::new(role, name).map_err(|why| Invalid::new("name", why))?;
    Ok(Revocation { holder: holder.to_string(), issued_until: clock::now().wall })
}

/// The leader's copy of what is stored, by holder, where calls can see it without asking the loop.
#[derive(Clone, Default)]
pub(crate) struct Revoked(watch::Sender<Revocations>);

impl Revoked {
    pub fn set<'a>(&self, all: impl Iterator<Item = &'a Revocation>) {
        let holders = all.map(|it| (it.holder.clone(), it.issued_until));
        self.0.send_replace(Revocations(holders.collect()));
    }

    pub fn watch(&self) -> watch::Receiver<Revocations> {
        self.0.subscribe()
    }

    pub fn check(&self, caller: &Caller) -> Result<(), Status> {
        match caller {
            Caller::Certified(certificate) if self.covers(certificate) => {
                Err(Status::unauthenticated(format!(
                    "the certificate of {caller} has been revoked; issue it again"
                )))
            }
            Caller::Certified(_) | Caller::Owner { .. } | Caller::Anyone(_) => Ok(()),
        }
    }

    /// Returns when it is revoked. If it is already, its calls are refused, which tells its holder why.
    pub fn awaited(&self, certificate: Certificate) -> impl Future<Output = ()> + use<'_> {
        let mut changes = self.0.subscribe();
        async move { while changes.changed().await.is_ok() && !self.covers(&certificate) {} }
    }

    fn covers(&self, certificate: &Certificate) -> bool {
        self.0.borrow().covers(certificate)
    }
}
