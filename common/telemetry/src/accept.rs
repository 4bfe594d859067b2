//! The accept loop of usher's small HTTP servers.

use std::convert::Infallible;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Serves each connection in a task of `tasks`. While there are `most`, the next waits in the backlog.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: &TcpListener,
    tasks: &mut JoinSet<()>,
    most: usize,
    serve: impl Fn(TcpStream) -> F,
) -> Infallible {
    loop {
        while tasks.len() >= most {
            tasks.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => drop(tasks.spawn(serve(stream))),
            // Out of file descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
