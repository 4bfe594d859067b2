//! Endpoints for the tests of balancers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use usher_model::ids::{Incarnation, UnitId};
use usher_model::route::Endpoint;

/// An instance of `shop/web` at each address, numbered by its port.
pub fn endpoints(addresses: &[SocketAddr]) -> BTreeMap<SocketAddr, Endpoint> {
    let endpoint = |address: SocketAddr| Endpoint {
        unit: UnitId { step: "shop/web".parse().expect("a step"), serial: address.port().into() },
        incarnation: Incarnation(1),
        node: "a".parse().expect("a node"),
        address: address.ip(),
        ports: [(String::new(), address.port())].into(),
        draining: None,
        weight: None,
    };
    addresses.iter().map(|&address| (address, endpoint(address))).collect()
}
