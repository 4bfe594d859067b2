//! Handshakes take turns to begin.
//!
//! When a whole fleet connects at once, thousands of them would else stand in the run queue ahead of
//! the heartbeats of those who are in. Those would give up, and come back with more handshakes.

use std::num::NonZero;
use std::thread::available_parallelism;

use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use usher_tls::{HANDSHAKE_DEADLINE, HandshakeError};

pub(super) struct Turns(Semaphore);

impl Default for Turns {
    fn default() -> Self {
        Self(Semaphore::new(available_parallelism().map_or(1, NonZero::get)))
    }
}

impl Turns {
    /// Returns when the peer has spoken and its turn has come. No turn waits for the network, so a
    /// slow peer holds nobody up.
    pub async fn wait(&self, stream: &TcpStream) -> Result<(), HandshakeError> {
        // Not `readable`, which may be true of a new socket that has nothing to read.
        let spoken = timeout(HANDSHAKE_DEADLINE, stream.peek(&mut [0])).await;
        spoken.map_err(|_| HandshakeError::TimedOut)??;
        let _turn = self.0.acquire().await;
        // To the back of the run queue, where only a few stand at a time.
        tokio::task::yield_now().await;
        // Work for those who have given up would make the rest give up too.
        if stream.ready(Interest::READABLE).await?.is_read_closed() {
            return Err(std::io::Error::from(std::io::ErrorKind::ConnectionAborted).into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;
    use usher_testkit::wait;

    use super::*;

    async fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (peer, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_silent_peer_holds_no_turn() {
        let turns = Turns(Semaphore::new(1));
        let ((_silent, first), (mut peer, second)) = (connection().await, connection().await);
        peer.write_all(b"hello").await.unwrap();
        tokio::select! {
            biased;
            _ = turns.wait(&first) => panic!("the silent peer came first"),
            turn = turns.wait(&second) => turn.unwrap(),
        }
    }

    #[tokio::test]
    async fn a_peer_that_has_given_up_gets_no_handshake() {
        let (turns, (mut peer, stream)) = (Turns::default(), connection().await);
        peer.write_all(b"hello").await.unwrap();
        peer.shutdown().await.unwrap();
        let passed_over =
            async || matches!(turns.wait(&stream).await, Err(HandshakeError::Broken(_)));
        wait::until_async("it is passed over", passed_over).await;
    }
}
