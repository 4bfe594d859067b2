//! Connections made from a `--tls-dir` as it is at the time.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::identity::{expiry, hosts};
use crate::{BadIdentity, CA, CERTIFICATE, Certificate, Error, HandshakeError, KEY, Role};

/// The longest that either side waits for a handshake.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// A whole fleet's open connections are checked again and again, so they share a look at the files.
const RECENT: Duration = Duration::from_secs(1);

/// One holder's keys. Cheap to clone.
///
/// The files are read again for every handshake. While they are unusable, as they are for a moment
/// when a key and its certificate are replaced, the last usable ones stay in force.
#[derive(Clone)]
pub struct Credentials {
    dir: Arc<Path>,
    state: Arc<Mutex<State>>,
}

struct State {
    /// What was last read, usable or not. `None` if it could not be read.
    seen: Option<Files>,
    seen_at: Instant,
    loaded: Arc<Loaded>,
}

/// A client whose certificate was accepted.
#[derive(Clone, Debug)]
pub struct Peer {
    pub certificate: Certificate,
    chain: Vec<CertificateDer<'static>>,
    /// When the first of the chain expires.
    expires: SystemTime,
    /// The files against which it was last found good.
    trusted_by: Weak<Loaded>,
}

impl Credentials {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let files = Files::read(dir)?;
        let loaded = Arc::new(Loaded::new(dir, &files)?);
        let key = dir.join(KEY);
        if fs::metadata(&key).is_ok_and(|key| key.permissions().mode() & 0o007 != 0) {
            tracing::warn!("{} is open to other users; run `chmod 600` on it", key.display());
        }
        // Absolute, so that reloading survives a change of working folder.
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.into()).into();
        let state = State { seen: Some(files), seen_at: Instant::now(), loaded };
        Ok(Self { dir, state: Arc::new(Mutex::new(state)) })
    }

    /// The holder's own certificate.
    pub fn certificate(&self) -> Certificate {
        self.current().certificate.clone()
    }

    /// The names and addresses under which the holder can be a server.
    pub fn hosts(&self) -> Vec<String> {
        self.current().hosts.clone()
    }

    pub fn certificate_path(&self) -> PathBuf {
        self.dir.join(CERTIFICATE)
    }

    /// When the last of the trusted authorities expires.
    pub fn authority_expires(&self) -> SystemTime {
        self.current().authority_expires
    }

    /// Secures a connection for HTTP/2. The server must prove that it is a coordinator and that it
    /// is `host`, a name or an IP address with no port.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
    ) -> Result<client::TlsStream<S>, HandshakeError> {
        let loaded = self.current();
        let at = loaded.certificate.expires;
        if at < SystemTime::now() {
            return Err(HandshakeError::Expired { path: self.certificate_path(), at });
        }
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| HandshakeError::BadHost(host.into()))?;
        let handshake = TlsConnector::from(loaded.client.clone()).connect(name, stream);
        let stream = timeout(HANDSHAKE_DEADLINE, handshake)
            .await
            .map_err(|_| HandshakeError::TimedOut)??;
        let server =
            Peer::new(stream.get_ref().1.peer_certificates(), &loaded)?.certificate.identity;
        if server.role() != Role::Coordinator {
            return Err(HandshakeError::NotCoordinator(server));
        }
        Ok(stream)
    }

    /// Secures a connection from a client, which must show a certificate with a role and a name.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> Result<(server::TlsStream<S>, Peer), HandshakeError> {
        let loaded = self.current();
        let handshake = TlsAcceptor::from(loaded.server.clone()).accept(stream);
        let stream = timeout(HANDSHAKE_DEADLINE, handshake)
            .await
            .map_err(|_| HandshakeError::TimedOut)??;
        let peer = Peer::new(stream.get_ref().1.peer_certificates(), &loaded)?;
        Ok((stream, peer))
    }

    /// Whether a handshake with this client would still succeed. It would not once the client's
    /// certificate has expired, or its authority left [`CA`] over a second ago.
    pub fn trusts(&self, peer: &mut Peer) -> bool {
        let loaded = self.as_of(RECENT);
        // Checking the signatures of a whole fleet again and again would keep a core busy.
        let unchanged = peer.trusted_by.as_ptr() == Arc::as_ptr(&loaded);
        let trusted = (unchanged && SystemTime::now() < peer.expires)
            || peer.chain.split_first().is_some_and(|(leaf, rest)| {
                loaded.verifier.verify_client_cert(leaf, rest, UnixTime::now()).is_ok()
            });
        if trusted {
            peer.trusted_by = Arc::downgrade(&loaded);
        }
        trusted
    }

    fn current(&self) -> Arc<Loaded> {
        self.as_of(Duration::ZERO)
    }

    /// Reads the files again, unless it has done so within `age`.
    fn as_of(&self, age: Duration) -> Arc<Loaded> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.seen_at.elapsed() < age {
            return state.loaded.clone();
        }
        state.seen_at = Instant::now();
        let files = Files::read(&self.dir);
        if files.as_ref().ok() != state.seen.as_ref() {
            state.seen = files.as_ref().ok().cloned();
            match files.and_then(|files| Loaded::new(&self.dir, &files)) {
                Ok(loaded) => {
                    tracing::info!("reloaded the certificates in {}", self.dir.display());
                    state.loaded = Arc::new(loaded);
                }
                Err(error) => tracing::warn!("keeping the certificates loaded earlier: {error}"),
            }
        }
        state.loaded.clone()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.dir).finish()
    }
}

impl Peer {
    fn new(
        chain: Option<&[CertificateDer<'static>]>,
        by: &Arc<Loaded>,
    ) -> Result<Self, BadIdentity> {
        let chain = chain.unwrap_or_default();
        let certificate = Certificate::parse(chain.first().ok_or(BadIdentity::Malformed)?)?;
        let expires = chain[1..].iter().filter_map(|der| expiry(der).ok());
        let expires = expires.fold(certificate.expires, SystemTime::min);
        Ok(Self { certificate, chain: chain.to_vec(), expires, trusted_by: Arc::downgrade(by) })
    }
}

#[derive(Clone, PartialEq)]
struct Files {
    ca: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    fn read(dir: &Path) -> Result<Self, Error> {
        let read = |name| {
            let path = dir.join(name);
            fs::read(&path).map_err(|cause| Error::Read { path, cause })
        };
        Ok(Self { ca: read(CA)?, certificate: read(CERTIFICATE)?, key: read(KEY)? })
    }
}

struct Loaded {
    certificate: Certificate,
    hosts: Vec<String>,
    authority_expires: SystemTime,
    verifier: Arc<dyn ClientCertVerifier>,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Loaded {
    fn new(dir: &Path, files: &Files) -> Result<Self, Error> {
        let [ca, crt, key_path] = [CA, CERTIFICATE, KEY].map(|name| dir.join(name));
        let mut roots = RootCertStore::empty();
        let mut authority_expires = SystemTime::UNIX_EPOCH;
        for root in certificates(&ca, &files.ca)? {
            let expires = expiry(&root).map_err(|why| Error::invalid(&ca, why))?;
            authority_expires = authority_expires.max(expires);
            roots.add(root).map_err(|why| Error::invalid(&ca, why))?;
        }
        let roots = Arc::new(roots);
        let chain = certificates(&crt, &files.certificate)?;
        let certificate = Certificate::parse(&chain[0]).map_err(|why| Error::invalid(&crt, why))?;
        let hosts = hosts(&chain[0]);
        let key = PrivateKeyDer::from_pem_slice(&files.key)
            .map_err(|_| Error::invalid(&key_path, "it holds no unencrypted private key in PEM"))?;
        let unusable = |why| match why {
            rustls::Error::InconsistentKeys(_) => {
                Error::invalid(&key_path, "it is not the key of tls.crt")
            }
            rustls::Error::InvalidCertificate(_) => Error::invalid(&crt, why),
            why => Error::invalid(&key_path, why),
        };

        let provider = Arc::new(provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|why| Error::invalid(&ca, why))?;
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain.clone(), key.clone_key())
            .map_err(unusable)?;
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(chain, key)
            .map_err(unusable)?;
        client.alpn_protocols = vec![b"h2".to_vec()];
        server.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of a certificate that has since expired.
        client.resumption = Resumption::disabled();
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        usher_telemetry::metrics::set_certificate_expiry(certificate.expires.into());
        let (client, server) = (Arc::new(client), Arc::new(server));
        Ok(Self { certificate, hosts, authority_expires, verifier, client, server })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
fn provider() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    // Without P-384, which rustls would prefer in any order, and which costs several times as much
    // as all the rest of a handshake.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    CryptoProvider { kx_groups, ..default_provider() }
}

/// Never empty.
fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(Error::invalid(path, "it holds no certificate in PEM")),
        Ok(all) => Ok(all),
        Err(why) => Err(Error::invalid(path, why)),
    }
}
