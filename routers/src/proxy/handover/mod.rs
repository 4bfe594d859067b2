//! One proxy's process giving way to the next.
//!
//! A proxy listens on a Unix socket, its *door*, named after its address. A *successor* that finds
//! the port in use asks there, and is given the listening socket, the door and the set. From then on
//! only the successor talks to the leader. The *predecessor* passes on each client's connection as
//! soon as its protocol can, follows the successor's set, and reports which drains it still holds.
//!
//! The listening socket is open throughout, so no connection is refused. A predecessor that loses its
//! successor cuts its requests off at once, as nothing would account for them.

mod channel;
mod door;
mod joint;
mod link;
mod shift;

pub(super) use self::door::{Door, Identity, Port, Successor};
pub(super) use self::joint::Joint;
pub(super) use self::link::{Predecessor, attend};
