//! Telling a repair of drift from an ordinary change.

use std::net::SocketAddr;

use usher_client::route::Targets;

#[derive(Debug, Default)]
pub(crate) struct Repairs {
    served: Option<Vec<(SocketAddr, Option<u32>)>>,
}

impl Repairs {
    /// An apply has worked. If it had to write although the targets are as before, that was drift.
    pub fn applied(&mut self, targets: &Targets, wrote: bool) {
        let serving: Vec<_> = targets.serving.iter().map(|(at, it)| (*at, it.weight)).collect();
        if wrote && self.served.as_ref() == Some(&serving) {
            tracing::warn!("the balancer had drifted, and is repaired");
            usher_telemetry::metrics::balancer_repaired();
        }
        self.served = Some(serving);
    }
}
