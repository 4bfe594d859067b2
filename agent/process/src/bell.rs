//! A signal that carries a few bytes: a Unix socket with an abstract name, which needs no folder that
//! both sides can reach.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

const MESSAGE_LIMIT: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Bell(UnixListener);

impl Bell {
    pub fn hang(name: &str) -> io::Result<Self> {
        UnixListener::bind(format!("\0{name}")).map(Self)
    }

    /// Fails if no bell of that name hangs.
    pub fn ring(name: &str, message: &[u8]) -> io::Result<()> {
        // Or a listener that accepts nothing could block the caller.
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        UnixStream::from(socket).write_all(message)
    }

    /// The next message from root or from this process's own user.
    pub async fn rung(&self) -> Vec<u8> {
        loop {
            let Ok((stream, _)) = self.0.accept().await else {
                tokio::time::sleep(PATIENCE).await;
                continue;
            };
            let allowed = [0, rustix::process::geteuid().as_raw()];
            if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) {
                let (mut message, mut stream) = (Vec::new(), stream.take(MESSAGE_LIMIT));
                let read = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut message));
                if matches!(read.await, Ok(Ok(_))) {
                    return message;
                }
            }
        }
    }
}
