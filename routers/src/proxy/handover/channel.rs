//! The messages between two processes of a proxy, and the sockets that travel with them.
//!
//! The two may be of different releases, so a change here must leave older messages readable.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use usher_client::route::Targets;
use usher_model::ids::Nonce;
use usher_model::route::Endpoint;

use super::Identity;

/// Room for a set of over 100,000 endpoints.
const MESSAGE_LIMIT: usize = 64 << 20;
const SOCKETS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));
const PROOF_LIMIT: Duration = Duration::from_secs(10);

/// In the order in which they first come.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    /// From the successor.
    Ask(Box<Identity>),
    /// From the predecessor, with the reason.
    Refused(String),
    /// From the predecessor, with the listening socket, the door, and any socket for metrics. It still
    /// serves.
    Offer,
    /// From the successor, which has both and can no longer fail to start.
    Taken,
    /// From the predecessor, which accepts no more and has left its stream to the leader. `set` is
    /// missing if it had none, or routes another service. With `returns`, it takes the port back if
    /// the successor stops first.
    Released { process: Nonce, set: Option<Set>, returns: bool },
    /// From the predecessor, with a client's socket, and the bytes that it has read but not acted on.
    /// With `onward`, the socket to that client's instance comes second.
    Client {
        unread: Vec<u8>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        onward: Option<Far>,
    },
    /// From the successor: the set that the predecessor is to follow.
    Route { serial: u64, set: Set },
    /// From the predecessor.
    Holds(Holds),
    /// From the predecessor: all its requests have ended by themselves.
    Done,
    /// From the successor, which is stopping.
    Stop,
}

/// The instance that a client is connected to, and the bytes from it that the client is yet to get.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Far {
    pub address: SocketAddr,
    pub unread: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Set {
    serving: BTreeMap<SocketAddr, Endpoint>,
    draining: BTreeMap<SocketAddr, Endpoint>,
}

/// Of the addresses that drain in the set with this serial, those that are not simply idle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holds {
    pub serial: u64,
    pub busy: BTreeSet<SocketAddr>,
    pub cut: BTreeSet<SocketAddr>,
    /// It has closed a connection, and cannot tell whether that lost anything.
    #[serde(default)]
    pub doubted: BTreeSet<SocketAddr>,
}

impl From<Targets> for Set {
    fn from(Targets { serving, draining }: Targets) -> Self {
        Self { serving, draining }
    }
}

impl From<Set> for Targets {
    fn from(Set { serving, draining }: Set) -> Self {
        Self { serving, draining }
    }
}

/// Each message is its length and its JSON. Dropping a call half way breaks the channel.
pub(in crate::proxy) struct Channel {
    stream: UnixStream,
    writing: Mutex<()>,
}

impl Channel {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self { stream, writing: Mutex::new(()) }
    }

    /// Anyone on the machine can connect to a door, or put one up. So the peer must be this user, or
    /// prove that it has `key`. A proof names its sender's user, which makes it useless to any other.
    pub(super) async fn trusted(mut self, key: Option<&str>) -> Option<Self> {
        let (own, peer) =
            (rustix::process::geteuid().as_raw(), self.stream.peer_cred().ok()?.uid());
        if own == peer {
            return Some(self);
        }
        let key = key?;
        let proof = |user: u32| Sha256::digest(format!("{key} {user}")).to_vec();
        let mut theirs = [0; 32];
        self.stream.write_all(&proof(own)).await.ok()?;
        timeout(PROOF_LIMIT, self.stream.read_exact(&mut theirs)).await.ok()?.ok()?;
        // Comparing digests tells an observer of the time nothing about the proof.
        (Sha256::digest(theirs) == Sha256::digest(proof(peer))).then_some(self)
    }

    pub(super) fn peer_user(&self) -> Option<u32> {
        self.stream.peer_cred().ok().map(|peer| peer.uid())
    }

    pub(super) async fn send(
        &self,
        message: &Message,
        mut sockets: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let length = u32::try_from(json.len()).map_err(io::Error::other)?;
        let frame = [&length.to_be_bytes()[..], &json].concat();
        let (mut rest, _turn) = (&frame[..], self.writing.lock().await);
        while !rest.is_empty() {
            let write = || {
                let mut space = [MaybeUninit::uninit(); SOCKETS_SPACE];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !sockets.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(sockets));
                }
                Ok(sendmsg(&self.stream, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL)?)
            };
            let written = self.stream.async_io(Interest::WRITABLE, write).await?;
            (rest, sockets) = (&rest[written..], &[]);
        }
        Ok(())
    }

    /// A socket for which this process has no descriptor left is missing.
    pub(super) async fn receive(&self) -> io::Result<(Message, Vec<OwnedFd>)> {
        let (mut length, mut sockets) = ([0; 4], Vec::new());
        self.fill(&mut length, &mut sockets).await?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MESSAGE_LIMIT {
            return Err(io::Error::other("a message is too long"));
        }
        let mut json = vec![0; length];
        self.fill(&mut json, &mut sockets).await?;
        Ok((serde_json::from_slice(&json)?, sockets))
    }

    async fn fill(&self, mut rest: &mut [u8], sockets: &mut Vec<OwnedFd>) -> io::Result<()> {
        while !rest.is_empty() {
            let read = || {
                let mut space = [MaybeUninit::uninit(); SOCKETS_SPACE];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                let (into, flags) = (&mut [IoSliceMut::new(rest)], RecvFlags::CMSG_CLOEXEC);
                let read = recvmsg(&self.stream, into, &mut control, flags)?.bytes;
                for attached in control.drain() {
                    if let RecvAncillaryMessage::ScmRights(received) = attached {
                        sockets.extend(received);
                    }
                }
                Ok(read)
            };
            match self.stream.async_io(Interest::READABLE, read).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => rest = &mut rest[read..],
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_without_the_later_fields_are_read() {
        let read = |json| serde_json::from_str::<Message>(json).unwrap();
        let ask = r#"{"ask": {"id": "edge", "service": "shop/web", "port": "", "unit": null,
            "folder": "/data", "coordinators": [], "address": "127.0.0.1:80"}}"#;
        assert!(matches!(read(ask), Message::Ask(identity) if !identity.resumes));
        let client = read(r#"{"client": {"unread": [71]}}"#);
        assert!(matches!(client, Message::Client { onward: None, .. }));
        let holds = read(r#"{"holds": {"serial": 0, "busy": [], "cut": []}}"#);
        assert!(matches!(holds, Message::Holds(holds) if holds == Holds::default()));
    }
}
