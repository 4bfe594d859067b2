//! From a listening socket to gRPC calls that know their caller.

mod connection;
mod listener;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::connection::Server;
pub(crate) use self::listener::Listener;
use crate::limits;

/// How long accepting pauses after it failed, as it does while no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves each connection in a task of its own, so that no handshake holds up another.
pub(crate) async fn serve(listener: Listener, server: Arc<Server>, stop: CancellationToken) {
    let most = limits::connections();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(_) if connections.len() >= most => {
                    server.complain(format_args!("refused a connection: {most} are open"));
                }
                // Each poll locks the token, so each task gets one of its own.
                Ok(socket) => drop(connections.spawn(server.clone().serve(socket, stop.child_token()))),
                Err(error) => {
                    server.complain(format_args!("cannot accept a connection: {error}"));
                    stop.run_until_cancelled(tokio::time::sleep(ACCEPT_PAUSE)).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}
