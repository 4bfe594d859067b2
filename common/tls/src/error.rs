//! What can go wrong, in words that say what to do about it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use humantime::format_rfc3339_seconds as date;
use rustls::{AlertDescription, CertificateError};

use crate::{BadIdentity, HANDSHAKE_DEADLINE, Identity};

/// A fault in a folder of keys and certificates.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot read {}: {cause}; --tls-dir needs ca.crt, tls.crt and tls.key, as `usher tls issue` writes them",
        path.display()
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot use {}: {why}", path.display())]
    Invalid { path: PathBuf, why: String },
    #[error(
        "cannot read {}: {cause}; run `usher tls init`, or give its folder as --tls-dir",
        path.display()
    )]
    NoAuthority { path: PathBuf, cause: io::Error },
    #[error(
        "{} exists, and replacing it would lock out all that it has signed; choose another --tls-dir",
        .0.display()
    )]
    AuthorityExists(PathBuf),
    #[error("{} holds the certificate of {holder}; choose another folder with --out", dir.display())]
    Occupied { dir: PathBuf, holder: Identity },
    #[error("{0:?} is neither a host name nor an IP address; give --san no port or scheme")]
    BadHost(String),
    #[error("cannot make the certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

impl Error {
    pub(crate) fn invalid(path: &Path, why: impl ToString) -> Self {
        Self::Invalid { path: path.into(), why: why.to_string() }
    }
}

/// Why a connection was not secured.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("the TLS handshake did not end within {} s", HANDSHAKE_DEADLINE.as_secs())]
    TimedOut,
    #[error("{} expired at {}; issue a new one", path.display(), date(*at))]
    Expired { path: PathBuf, at: SystemTime },
    #[error("{0:?} is neither a host name nor an IP address")]
    BadHost(String),
    /// One side did not accept the other. Trying again helps only once a certificate has changed.
    #[error("{0}")]
    Rejected(String),
    #[error("the server's certificate is that of {0}, not of a coordinator")]
    NotCoordinator(Identity),
    #[error("the peer's certificate is not one for usher: {0}")]
    Anonymous(#[from] BadIdentity),
    #[error("the connection broke during the TLS handshake: {0}")]
    Broken(io::Error),
}

impl HandshakeError {
    /// Explains an error from a TLS stream, if TLS caused it. A client learns that its certificate
    /// was refused only on its first read, so this also serves after the handshake.
    pub fn explain(error: &io::Error) -> Option<String> {
        use AlertDescription as Alert;
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

        Some(match error.get_ref()?.downcast_ref::<rustls::Error>()? {
            InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => "the peer's certificate is not signed by an authority in ca.crt".into(),
            InvalidCertificate(why @ CertificateError::NotValidForNameContext { .. }) => {
                format!("{why}; use one of those, or issue it again with --san")
            }
            InvalidCertificate(why) => format!("the peer's certificate is not valid: {why}"),
            AlertReceived(Alert::UnknownCA | Alert::DecryptError) => {
                "the peer does not trust the authority that signed this side's certificate".into()
            }
            AlertReceived(Alert::CertificateExpired) => {
                "by the peer's clock, this side's certificate has expired or is not yet valid"
                    .into()
            }
            InvalidMessage(_) => {
                "the peer does not speak TLS; both sides need --tls-dir, or both --insecure".into()
            }
            other => format!("TLS failed: {other}"),
        })
    }
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        Self::explain(&error).map_or(Self::Broken(error), Self::Rejected)
    }
}
