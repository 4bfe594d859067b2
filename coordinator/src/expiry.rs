//! Warnings about certificates that are about to expire.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use usher_tls::{Certificate, Credentials, Identity};

const NOTICE: Duration = Duration::from_secs(30 * 86_400);

/// A fleet's certificates tend to expire together; the first few say enough.
const MOST_PEERS: usize = 10;

/// This coordinator's certificates, and those of the peers that are connected to it.
pub(crate) struct Expiries {
    own: Option<Credentials>,
    /// How many connections were opened with each.
    peers: Mutex<BTreeMap<(SystemTime, Identity), usize>>,
}

/// Keeps a peer's certificate on the list.
pub(crate) struct Noted<'a>(&'a Expiries, (SystemTime, Identity));

impl Expiries {
    pub fn new(own: Option<Credentials>) -> Self {
        Self { own, peers: Mutex::default() }
    }

    pub fn is_near(expires: SystemTime) -> bool {
        expires < SystemTime::now() + NOTICE
    }

    pub fn note(&self, certificate: &Certificate) -> Noted<'_> {
        let key = (certificate.expires, certificate.identity.clone());
        *self.peers().entry(key.clone()).or_default() += 1;
        Noted(self, key)
    }

    pub fn connections(&self, holder: &str) -> usize {
        let peers = self.peers();
        let own = peers.iter().filter(|((_, identity), _)| identity.to_string() == holder);
        own.map(|(_, count)| count).sum()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(own) = &self.own {
            let Certificate { identity, expires, .. } = own.certificate();
            warnings.extend(renewal(&identity, expires));
            let expires = own.authority_expires();
            if Self::is_near(expires) {
                let when = when(expires);
                warnings.push(format!("the certificate authority {when}; change to a new one"));
            }
        }
        let peers = self.peers();
        let mut near = peers.keys().map_while(|(expires, identity)| renewal(identity, *expires));
        warnings.extend(near.by_ref().take(MOST_PEERS));
        if let more @ 1.. = near.count() {
            warnings.push(format!("{more} more certificates expire within 30 days"));
        }
        warnings
    }

    fn peers(&self) -> MutexGuard<'_, BTreeMap<(SystemTime, Identity), usize>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Noted<'_> {
    fn drop(&mut self) {
        let mut peers = self.0.peers();
        if let Some(count @ 2..) = peers.remove(&self.1) {
            peers.insert(self.1.clone(), count - 1);
        }
    }
}

fn renewal(identity: &Identity, expires: SystemTime) -> Option<String> {
    Expiries::is_near(expires)
        .then(|| format!("the certificate of {identity} {}; issue a new one", when(expires)))
}

fn when(expires: SystemTime) -> String {
    let verb = if expires < SystemTime::now() { "expired" } else { "expires" };
    format!("{verb} at {}", humantime::format_rfc3339_seconds(expires))
}
