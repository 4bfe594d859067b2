//! A client's socket, with what hyper leaves undone: interim responses, a limit on a client that
//! takes no answer, and a close that does not destroy the last answer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::link::Link;
use super::patience::Patience;

/// How long the rest of a refused request is read and thrown away, and the longest pause in it.
const LINGER_LIMIT: Duration = Duration::from_secs(30);
const LINGER_PAUSE: Duration = Duration::from_secs(5);

const NOT_READING: &str = "the proxy gave up on a client that had stopped reading";
const CLOSED: &str = "the proxy gave up on a request whose client had closed its side";

pub(super) struct ClientSocket {
    pub stream: TcpStream,
    /// Read from `stream` already, and not yet given to hyper.
    pub unread: Bytes,
    link: Arc<Link>,
    /// Renewed by every write.
    patience: Patience,
    /// The pause that ends the lingering, and its latest end.
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl ClientSocket {
    pub fn new(stream: TcpStream, unread: Vec<u8>, link: Arc<Link>) -> Self {
        Self { stream, unread: unread.into(), link, patience: Patience::default(), lingering: None }
    }

    fn events(&self) -> io::Result<PollFlags> {
        let mut socket = [PollFd::new(&self.stream, PollFlags::IN | PollFlags::RDHUP)];
        rustix::io::retry_on_intr(|| poll(&mut socket, Some(&Timespec::default())))?;
        Ok(socket[0].revents())
    }

    fn check_patience(&self, why: &'static str) -> io::Result<()> {
        if !self.patience.is_spent() {
            return Ok(());
        }
        self.link.given_up.get_or_init(|| why);
        Err(io::Error::new(io::ErrorKind::TimedOut, why))
    }

    /// A client that has closed its side may be waiting for its answer, or be gone. Only a write
    /// would tell, so it is kept for a limited time while there is nothing to write.
    fn watch(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.patience.poll_tick(cx).is_ready() {
            let events = self.events()?;
            if events.intersects(PollFlags::ERR | PollFlags::HUP) {
                return Err(io::ErrorKind::ConnectionReset.into());
            } else if events.contains(PollFlags::RDHUP) {
                self.check_patience(CLOSED)?;
            } else {
                self.patience.renew();
            }
        }
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut sent = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        while sent.is_pending() {
            ready!(self.patience.poll_tick(cx));
            // The kernel wakes a writer only once a third of its buffer is free, which a slow reader
            // may take minutes over.
            let first = bufs.iter().find(|buf| !buf.is_empty()).map_or(&[][..], |buf| buf);
            match send(&self.stream, first, SendFlags::NOSIGNAL) {
                Err(rustix::io::Errno::AGAIN) => self.check_patience(NOT_READING)?,
                result => sent = Poll::Ready(result.map_err(io::Error::from)),
            }
        }
        self.patience.renew();
        sent
    }

    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut interim = std::mem::take(&mut *self.link.interim());
            if interim.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let sent = self.poll_send(cx, &[IoSlice::new(&interim)])?;
            if let Poll::Ready(count) = sent {
                interim.drain(..count);
            }
            *self.link.interim() = interim;
            ready!(sent);
        }
    }

    /// Closing a socket with unread bytes resets it, and a client that is still sending would then
    /// never read its answer.
    fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some((pause, end)) = &mut self.lingering else { return Poll::Ready(()) };
        let mut scrap = [0; 16 * 1024];
        while Instant::now() < *end {
            let mut scrap = ReadBuf::new(&mut scrap);
            match Pin::new(&mut self.stream).poll_read(cx, &mut scrap) {
                Poll::Pending => return pause.as_mut().poll(cx),
                Poll::Ready(Ok(())) if !scrap.filled().is_empty() => {
                    pause.as_mut().reset(Instant::now() + LINGER_PAUSE);
                }
                Poll::Ready(_) => break,
            }
        }
        Poll::Ready(())
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_interim(cx))?;
        self.link.mid_write.store(true, Ordering::Relaxed);
        self.poll_send(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this whenever its task has run and it has nothing left to write.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.link.mid_write.store(false, Ordering::Relaxed);
        if self.lingering.is_some() {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_interim(cx))?;
        Poll::Ready(self.watch(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            if self.link.unread.load(Ordering::Relaxed) || self.events()?.contains(PollFlags::IN) {
                let end = Instant::now() + LINGER_LIMIT;
                self.lingering = Some((Box::pin(sleep(LINGER_PAUSE)), end));
            }
        }
        self.poll_linger(cx).map(Ok)
    }
}
