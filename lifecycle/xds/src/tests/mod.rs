mod model;
mod rule;
mod simulation;

use std::net::SocketAddr;

use crate::Listing;

fn at(port: u16) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1], port))
}

fn listing(serving: &[u16], draining: &[u16]) -> Listing {
    Listing {
        serving: serving.iter().map(|port| (at(*port), 1000)).collect(),
        draining: draining.iter().copied().map(at).collect(),
    }
}
