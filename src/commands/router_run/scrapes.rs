//! Serving a router's metrics for as long as this process is the router.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use usher_routers::MetricsPort;
use usher_telemetry::metrics::Endpoint;

use super::LETTING_GO;

const RETRY: Duration = Duration::from_millis(200);
/// How long a router that has ended waits for the scrapes that have begun.
const LAST_SCRAPES: Duration = Duration::from_secs(1);

pub struct Scrapes {
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
}

impl Scrapes {
    /// Serves until the router is `replaced`. A port that is taken never stops the routing.
    pub fn serve(
        address: SocketAddr,
        port: MetricsPort,
        refresh: impl Fn() + Send + Sync + 'static,
        replaced: &CancellationToken,
    ) -> Self {
        let stop = replaced.child_token();
        let until = stop.clone();
        let serving = async move {
            let endpoint = until.run_until_cancelled(once_free(address, &port)).await.flatten();
            let serving = async {
                if let Some(endpoint) = endpoint {
                    endpoint.serve(refresh, until.clone()).await;
                }
            };
            // At once, as a successor with another address may want the port.
            let closing = async {
                until.cancelled().await;
                port.close();
            };
            tokio::join!(serving, closing);
        };
        Self { task: AbortOnDropHandle::new(tokio::spawn(serving)), stop }
    }

    pub async fn finish(self) {
        self.stop.cancel();
        let _ = timeout(LAST_SCRAPES, self.task).await;
    }
}

async fn once_free(address: SocketAddr, port: &MetricsPort) -> Option<Endpoint> {
    let mut complaint_due = Some(Instant::now() + LETTING_GO);
    loop {
        match port.open().and_then(|socket| socket.map(Endpoint::on).transpose()) {
            Ok(endpoint) => return endpoint,
            Err(error) if complaint_due.take_if(|due| *due <= Instant::now()).is_some() => {
                tracing::error!(
                    "cannot serve metrics on {address}: {error}; routing goes on, and it keeps trying"
                );
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}
