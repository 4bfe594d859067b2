//! Choosing `auto` ports.
//!
//! Asking the kernel for a free port gives one from the ephemeral range, which any outgoing connection
//! may take before the service binds it. So ports come from outside that range, and each is reserved by
//! binding an abstract Unix socket with its name. Like ports, those belong to the network namespace,
//! are seen by the agents of all users, and vanish with their process.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

/// Below Kubernetes' node ports and Linux's default ephemeral range.
const PREFERRED: RangeInclusive<u16> = 20000..=29999;
const FALLBACK: RangeInclusive<u16> = 1024..=u16::MAX;

/// A port that no agent on this machine hands out until this is dropped.
#[derive(Debug)]
pub struct Reserved {
    port: u16,
    _name: UnixDatagram,
}

impl Reserved {
    /// A port that any server can bind.
    pub fn any() -> io::Result<Self> {
        let candidates = candidates(&ephemeral_range());
        // A random start makes it unlikely that a port is used again soon.
        let (last, first) = candidates.split_at(fastrand::usize(..candidates.len()));
        for &port in first.iter().chain(last) {
            match Self::again(port) {
                Ok(_) if !is_untouched(port) => {}
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                reserved => return reserved,
            }
        }
        Err(io::Error::new(io::ErrorKind::AddrInUse, "every port for `auto` is in use"))
    }

    /// A port that was reserved before the agent restarted, and that its service may be listening on.
    pub fn again(port: u16) -> io::Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("usher/port/{port}"))?;
        Ok(Self { port, _name: UnixDatagram::bind_addr(&name)? })
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

const EVERYWHERE: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

/// Whether nothing listens on this port, at any address.
pub fn is_free(port: u16) -> bool {
    !EVERYWHERE.into_iter().any(|ip| in_use((ip, port).into()))
}

/// Whether it is free of closed connections too. For a minute, those keep out a server that does not
/// set `SO_REUSEADDR`.
fn is_untouched(port: u16) -> bool {
    !EVERYWHERE.into_iter().any(|ip| cannot_bind((ip, port).into(), false))
}

/// Never empty: where every port is ephemeral, the risk has to be taken.
fn candidates(ephemeral: &RangeInclusive<u16>) -> Vec<u16> {
    [PREFERRED, FALLBACK]
        .into_iter()
        .map(|range| range.filter(|port| !ephemeral.contains(port)).collect::<Vec<_>>())
        .find(|ports| ports.len() >= 1000)
        .unwrap_or_else(|| PREFERRED.collect())
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let read = || {
        let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
        let mut numbers = text.split_whitespace().map(str::parse);
        Some(numbers.next()?.ok()?..=numbers.next()?.ok()?)
    };
    read().unwrap_or(32768..=60999)
}

/// Whether a server could not bind this TCP address because another has it. It binds as servers do, with
/// `SO_REUSEADDR`, and never listens, so that it gets in nobody's way.
pub(crate) fn in_use(address: SocketAddr) -> bool {
    cannot_bind(address, true)
}

fn cannot_bind(address: SocketAddr, reuse: bool) -> bool {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let try_bind = || {
        let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, reuse)?;
        bind(&socket, &address)
    };
    try_bind() == Err(Errno::ADDRINUSE)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again() {
        let held: Vec<Reserved> = (0..400).map(|_| Reserved::any().unwrap()).collect();
        assert_eq!(held.iter().map(Reserved::port).collect::<BTreeSet<_>>().len(), held.len());
        assert_eq!(Reserved::again(held[0].port()).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[test]
    fn ports_stay_out_of_the_ephemeral_range_where_there_is_room() {
        assert_eq!(candidates(&(32768..=60999)), PREFERRED.collect::<Vec<_>>());
        assert_eq!(candidates(&(25000..=65535)), (20000..25000).collect::<Vec<_>>());
        assert_eq!(candidates(&(10000..=65535)), (1024..10000).collect::<Vec<_>>());
        assert_eq!(candidates(&(1024..=65535)), PREFERRED.collect::<Vec<_>>());
    }

    #[test]
    fn a_port_whose_last_server_has_just_closed_a_connection_is_not_handed_out() {
        let reserved = Reserved::any().unwrap();
        let listener = TcpListener::bind(("127.0.0.1", reserved.port())).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        drop((listener.accept().unwrap(), listener, client));
        assert!(!is_untouched(reserved.port()));
    }

    #[test]
    fn a_listener_on_loopback_is_seen_from_any_address() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert!(in_use(address) && in_use((Ipv4Addr::UNSPECIFIED, address.port()).into()));
    }
}
