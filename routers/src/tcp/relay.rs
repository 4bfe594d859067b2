//! Carrying bytes between a client and its instance, as if the two were connected directly.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::SockRef;
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;
use tokio::time::{Instant, timeout};

/// The most that is read at once, and so the most that waits in each direction.
const CHUNK: usize = 64 * 1024;

/// After one side has failed, the other gets so long to take what that had sent.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(30);

thread_local! {
    /// Bytes pass through here. Only a connection whose reader lags needs memory of its own.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK]);
}

pub(super) struct Relay {
    pub client: End,
    pub instance: End,
}

pub(super) struct End {
    pub stream: TcpStream,
    pub flow: Flow,
}

/// The bytes that come from one end.
pub(super) struct Flow {
    /// Read, and not yet written to the other end.
    pub unsent: Vec<u8>,
    /// When some last moved.
    moved: Instant,
}

/// The socket of one side has failed, mostly because its peer has reset the connection.
pub(super) struct Failure {
    by_client: bool,
    kind: ErrorKind,
}

/// Which socket of a flow has failed.
enum Broken {
    Source(ErrorKind),
    Sink(ErrorKind),
}

impl End {
    pub fn new(stream: TcpStream, unsent: Vec<u8>) -> Self {
        Self { stream, flow: Flow { unsent, moved: Instant::now() } }
    }
}

impl Relay {
    /// Until both sides have closed. It may be dropped and called again, also in another process: a
    /// socket that has been read to its end says so each time.
    pub async fn run(&mut self) -> Result<(), Failure> {
        let (mut from_client, client) = self.client.stream.split();
        let (mut from_instance, instance) = self.instance.stream.split();
        let (client, instance) = (client.as_ref(), instance.as_ref());
        let mut up = pin!(self.client.flow.carry(&mut from_client, client, instance));
        let mut down = pin!(self.instance.flow.carry(&mut from_instance, instance, client));
        let (first, upward, source, sink, other) = tokio::select! {
            ended = &mut up => (ended, true, client, instance, down),
            ended = &mut down => (ended, false, instance, client, up),
        };
        first.map_err(|it| it.blame(upward))?;
        half_close(sink);
        tokio::select! {
            biased;
            ended = other => ended.map_err(|it| it.blame(!upward)),
            // Nothing reads this socket any more, and nothing may ever write to it.
            kind = failure(source) => Err(Broken::Source(kind).blame(upward)),
        }
    }

    /// For how long no byte has come, gone or waited.
    pub fn silence(&self) -> Duration {
        let flows = [&self.client.flow, &self.instance.flow];
        let silent = |flow: &Flow| flow.unsent.is_empty().then(|| flow.moved.elapsed());
        flows.map(silent).into_iter().min().flatten().unwrap_or_default()
    }

    /// Gives the other side what the failed one had sent, such as an error message, and then resets
    /// it unless that was the whole stream. A plain close would make one that was cut look whole.
    pub async fn abort(self, Failure { by_client, kind }: Failure) {
        let (mut failed, End { stream: other, .. }) =
            if by_client { (self.client, self.instance) } else { (self.instance, self.client) };
        let last_words = async {
            let rest = failed.flow.pass_rest(&mut failed.stream.split().0, &other).await;
            let _ = sent(&other).await;
            // Linux gives this error only if the peer had closed its side in good order first.
            rest.is_ok() && kind == ErrorKind::BrokenPipe
        };
        if timeout(LAST_WORDS_LIMIT, last_words).await != Ok(true) {
            reset(other);
        }
    }
}

impl Flow {
    /// Until `from`, which reads `source`, has ended and all has been written.
    async fn carry(
        &mut self,
        from: &mut ReadHalf<'_>,
        source: &TcpStream,
        sink: &TcpStream,
    ) -> Result<(), Broken> {
        loop {
            if !self.unsent.is_empty() {
                tokio::select! {
                    biased;
                    flushed = self.flush(sink) => flushed?,
                    kind = failure(source) => return Err(Broken::Source(kind)),
                }
            }
            if poll_fn(|cx| self.pass(cx, from, sink)).await? == 0 {
                return Ok(());
            }
        }
    }

    /// [`Self::carry`] from a socket that has failed, and still has what came before.
    async fn pass_rest(&mut self, from: &mut ReadHalf<'_>, sink: &TcpStream) -> Result<(), Broken> {
        loop {
            self.flush(sink).await?;
            if poll_fn(|cx| self.pass(cx, from, sink)).await? == 0 {
                return Ok(());
            }
        }
    }

    /// Reads once, and keeps what `sink` does not take at once. Returns how much it has read.
    fn pass(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut ReadHalf<'_>,
        sink: &TcpStream,
    ) -> Poll<Result<usize, Broken>> {
        BUFFER.with_borrow_mut(|buffer| {
            let mut read = ReadBuf::new(buffer);
            ready!(Pin::new(from).poll_read(cx, &mut read))
                .map_err(|error| Broken::Source(error.kind()))?;
            let read = read.filled();
            if !read.is_empty() {
                self.unsent = read[write(sink, read)?..].to_vec();
                self.moved = Instant::now();
            }
            Poll::Ready(Ok(read.len()))
        })
    }

    async fn flush(&mut self, sink: &TcpStream) -> Result<(), Broken> {
        while !self.unsent.is_empty() {
            sink.writable().await.map_err(|error| Broken::Sink(error.kind()))?;
            self.unsent.drain(..write(sink, &self.unsent)?);
            self.moved = Instant::now();
        }
        self.unsent = Vec::new();
        Ok(())
    }
}

impl Broken {
    /// `upward` is for the flow from the client.
    fn blame(self, upward: bool) -> Failure {
        match self {
            Self::Source(kind) => Failure { by_client: upward, kind },
            Self::Sink(kind) => Failure { by_client: !upward, kind },
        }
    }
}

/// As much as fits now.
fn write(sink: &TcpStream, bytes: &[u8]) -> Result<usize, Broken> {
    match sink.try_write(bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        written => written.map_err(|error| Broken::Sink(error.kind())),
    }
}

/// If it fails, so does the next use of the socket.
fn half_close(stream: &TcpStream) {
    let _ = SockRef::from(stream).shutdown(Shutdown::Write);
}

/// Waits until the socket has failed, without reading it.
async fn failure(stream: &TcpStream) -> ErrorKind {
    let _ = stream.ready(Interest::ERROR).await;
    stream.take_error().ok().flatten().map_or(ErrorKind::ConnectionReset, |error| error.kind())
}

/// Waits until the kernel has sent all that was written, as a reset would discard the rest.
async fn sent(stream: &TcpStream) -> io::Result<()> {
    let is_sent = || {
        let mut socket = [PollFd::new(stream, PollFlags::OUT)];
        let ready = rustix::event::poll(&mut socket, Some(&Timespec::default()))?;
        if ready > 0 { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    };
    // With this, the socket is writable only when nothing waits in it.
    SockRef::from(stream).set_tcp_notsent_lowat(1)?;
    stream.async_io(Interest::WRITABLE, is_sent).await
}

pub(super) fn reset(stream: TcpStream) {
    let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
}
