//! Who may connect. A client learns where instances are, and its word holds up drains and fails releases.

use std::net::SocketAddr;

use usher_client::route::Fault;
use usher_tls::{Credentials, Role};

use crate::Seat;

/// Those that may also watch endpoints at the coordinator.
pub(super) const ROLES: [Role; 3] = [Role::Service, Role::Viewer, Role::Operator];

/// `None` if clients connect without TLS.
pub(super) fn credentials(listen: SocketAddr, seat: &Seat) -> Result<Option<Credentials>, Fault> {
    let dir = match &seat.tls_dir {
        _ if listen.ip().is_loopback() => return Ok(None),
        Some(dir) => dir,
        None if seat.insecure => return Ok(None),
        None => {
            return Err(Fault(format!(
                "{listen} is beyond loopback, which needs mutual TLS; give --tls-dir, or --insecure if \
                 everyone who can reach it may list endpoints, delay drains and fail releases"
            )));
        }
    };
    let credentials = Credentials::open(dir).map_err(|why| Fault(why.to_string()))?;
    if credentials.hosts().is_empty() {
        return Err(Fault(format!(
            "{} lists no host, so no client could verify it; issue it again with `usher tls issue \
             --san HOST`, or listen on loopback",
            credentials.certificate_path().display()
        )));
    }
    Ok(Some(credentials))
}
