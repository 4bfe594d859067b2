//! The `usher.v1` gRPC API, and conversions between its messages and `usher-model`'s types.
//!
//! Outwards a conversion is `From`. Inwards it is `TryFrom`, which checks everything and fails with
//! [`Invalid`], so that nothing behind the edge meets a bad name, port or duration.

mod codec;
mod convert;
pub mod field;

pub use self::convert::agent::{FromAgent, LOG_CHUNK, LOG_WINDOW, ToAgent};
pub use self::convert::files::{files, wire_files};
pub use self::convert::route::FromRouter;
pub use self::field::Invalid;

/// The generated messages, clients and servers.
#[allow(clippy::all, rustdoc::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/usher.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/usher.v1.serde.rs"));
}

/// An encoded `FileDescriptorSet` with imports and comments, for reflection.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));

/// The metadata in which a standby, answering `UNAVAILABLE`, gives the leader's address.
pub const LEADER_METADATA: &str = "usher-leader";

/// The coordinator's port where an address names none.
pub const DEFAULT_PORT: u16 = 7480;

/// The coordinator's Unix socket, in its data directory.
pub const SOCKET_NAME: &str = "usher.sock";
