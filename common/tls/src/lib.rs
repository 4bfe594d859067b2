//! Mutual TLS for a fleet.
//!
//! A `--tls-dir` holds [`CA`], [`CERTIFICATE`] and [`KEY`]. A certificate's subject says who its
//! holder is: `OU` is the [`Role`] and `CN` the name. [`Credentials`] makes connections from such a
//! folder, and [`Authority`] fills one.

mod authority;
mod credentials;
mod error;
mod identity;
pub mod private;
mod revocations;

pub use self::authority::Authority;
pub use self::credentials::{Credentials, HANDSHAKE_DEADLINE, Peer};
pub use self::error::{Error, HandshakeError};
pub use self::identity::{BadIdentity, Certificate, Identity, Role};
pub use self::revocations::Revocations;

/// The certificates of the authorities to trust, in PEM.
pub const CA: &str = "ca.crt";
/// The holder's certificate, followed by any intermediates, in PEM.
pub const CERTIFICATE: &str = "tls.crt";
/// The holder's private key, in PEM.
pub const KEY: &str = "tls.key";
/// The authority's private key, which only [`Authority`] reads.
pub const CA_KEY: &str = "ca.key";
