//! Making a connection, and making sure that a live coordinator is at its other end.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Endpoint;
use usher_tls::{Credentials, HandshakeError};

use super::link::Connection;
use super::{Address, Error};

const DEADLINE: Duration = Duration::from_secs(10);
/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);
/// Longer, so that a near standby does not always beat a far leader.
const LEADERS_HEAD_START: Duration = Duration::from_secs(2);
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_DEADLINE: Duration = Duration::from_secs(4);

/// How connections are made.
#[derive(Clone, Debug)]
pub(super) struct Dialler {
    pub credentials: Option<Credentials>,
    pub pings: bool,
}

/// A dial to the leader. It goes on when a standby answers first and names the same leader again,
/// which may only be busy with a queue of others: a new dial would start at the back.
#[derive(Debug)]
pub(super) struct ToLeader {
    address: Address,
    task: AbortOnDropHandle<Result<Connection, Fault>>,
}

impl Dialler {
    /// The first to answer, so that a frozen coordinator costs only its head start.
    pub(super) async fn first(
        &self,
        leader: Option<Address>,
        listed: Vec<Address>,
        to_leader: &mut Option<ToLeader>,
    ) -> Result<Connection, Error> {
        let earlier = to_leader.take().filter(|dial| Some(&dial.address) == leader.as_ref());
        *to_leader = earlier.or_else(|| {
            let (dialler, address) = (self.clone(), leader?);
            let target = address.clone();
            let task = tokio::spawn(async move { dialler.dial(&target).await });
            Some(ToLeader { address, task: AbortOnDropHandle::new(task) })
        });
        let mut waiting = Vec::new();
        for address in listed.into_iter().rev() {
            let dial = async move { self.dial(&address).await.map_err(|fault| (address, fault)) };
            waiting.push((dial.boxed(), HEAD_START));
        }
        if to_leader.is_some() {
            waiting.push((finish(to_leader).boxed(), LEADERS_HEAD_START));
        }
        race(waiting).await
    }

    async fn dial(&self, address: &Address) -> Result<Connection, Fault> {
        timeout(DEADLINE, self.connect(address)).await.unwrap_or(Err(Fault::Silent))
    }

    async fn connect(&self, address: &Address) -> Result<Connection, Fault> {
        let (stream, authority): (Box<dyn Stream>, _) = match address {
            Address::Unix(path) => (Box::new(UnixStream::connect(path).await?), "localhost".into()),
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                let stream: Box<dyn Stream> = match &self.credentials {
                    Some(credentials) => Box::new(credentials.connect(host, stream).await?),
                    None => Box::new(stream),
                };
                (stream, address.to_string())
            }
        };

        let (heard, greeting) = oneshot::channel();
        let mut stream = Some(TokioIo::new(Listening { stream, heard: Some(heard) }));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(ErrorKind::NotConnected)))
        });
        let closed = || Fault::Absent("it closed the connection".into());
        let mut endpoint = Endpoint::from_shared(format!("http://{authority}"))
            .map_err(|error| Fault::Absent(error.to_string()))?;
        if self.pings {
            endpoint =
                endpoint.http2_keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_DEADLINE);
        }
        let channel = endpoint.connect_with_connector(once).await.map_err(|_| closed())?;
        // The kernel accepts connections for a frozen process, so only its first words show it alive.
        greeting.await.map_err(|_| closed())??;
        let channel = tower::Layer::layer(&usher_telemetry::rpc::ClientLayer, channel);
        Ok(Connection { address: address.clone(), channel })
    }
}

type Dialled = Result<Connection, (Address, Fault)>;

/// Safe to cancel.
async fn finish(slot: &mut Option<ToLeader>) -> Dialled {
    let Some(ToLeader { address, task }) = slot else { return std::future::pending().await };
    let dialled = task.await.unwrap_or(Err(Fault::Silent));
    let dialled = dialled.map_err(|fault| (address.clone(), fault));
    *slot = None;
    dialled
}

/// Starts the dials from the last to the first, each once the one before has had its head start.
async fn race(mut waiting: Vec<(BoxFuture<'_, Dialled>, Duration)>) -> Result<Connection, Error> {
    let mut dialling = FuturesUnordered::new();
    let mut faults = Vec::new();
    loop {
        let mut head_start = DEADLINE;
        if let Some((dial, its_own)) = waiting.pop() {
            head_start = its_own;
            dialling.push(dial);
        }
        match timeout(head_start, dialling.next()).await {
            Ok(Some(Ok(connection))) => return Ok(connection),
            Ok(Some(Err(fault))) => faults.push(fault),
            Ok(None) => return Err(verdict(&faults)),
            Err(_) => {}
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    Absent(String),
    #[error("it did not answer within {} s", DEADLINE.as_secs())]
    Silent,
    #[error("{0}")]
    Denied(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        if let Some(why) = HandshakeError::explain(&error) {
            return Self::Denied(why);
        }
        match error.kind() {
            ErrorKind::NotFound => Self::Absent("there is no such socket".into()),
            ErrorKind::ConnectionRefused => Self::Absent("nothing listens there".into()),
            ErrorKind::PermissionDenied => {
                Self::Denied("permission denied; only the coordinator's user may open it".into())
            }
            _ => Self::Absent(error.to_string()),
        }
    }
}

impl From<HandshakeError> for Fault {
    fn from(error: HandshakeError) -> Self {
        match error {
            HandshakeError::TimedOut => Self::Silent,
            HandshakeError::Broken(_) => Self::Absent(error.to_string()),
            _ => Self::Denied(error.to_string()),
        }
    }
}

fn verdict(faults: &[(Address, Fault)]) -> Error {
    let told: Vec<_> =
        faults.iter().map(|(address, fault)| format!("{address}: {fault}")).collect();
    let told = told.join("; ");
    if faults.iter().any(|(_, fault)| matches!(fault, Fault::Silent)) {
        Error::NoLeader(told)
    } else if faults.iter().any(|(_, fault)| matches!(fault, Fault::Denied(_))) {
        Error::Denied(told)
    } else {
        Error::Unreachable(told)
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A stream that tells what its first read brought.
struct Listening {
    stream: Box<dyn Stream>,
    heard: Option<oneshot::Sender<Result<(), Fault>>>,
}

fn judge(greeting: &[u8]) -> Result<(), Fault> {
    const TLS_ALERT: u8 = 21;
    match greeting {
        // The high byte of the length of an HTTP/2 SETTINGS frame.
        [0, ..] => Ok(()),
        [] => Err(Fault::Absent("it closed the connection".into())),
        [TLS_ALERT, ..] => Err(Fault::Denied("it speaks TLS; give --tls-dir".into())),
        _ => Err(Fault::Absent("what listens there is not a coordinator".into())),
    }
}

impl AsyncRead for Listening {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        let Some(heard) = self.heard.take() else { return Poll::Ready(read) };
        let judged = read.map_err(Fault::from).and_then(|()| judge(&buf.filled()[before..]));
        let read = if judged.is_ok() { Ok(()) } else { Err(ErrorKind::ConnectionAborted.into()) };
        // Nobody is waiting if another address has won.
        let _ = heard.send(judged);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Listening {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        match ready!(Pin::new(&mut self.stream).poll_write(cx, buf)) {
            // A server that refuses us says why and hangs up. Let the read find its reason.
            Err(_) if self.heard.is_some() => Poll::Ready(Ok(buf.len())),
            written => Poll::Ready(written),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(cx));
        Poll::Ready(if self.heard.is_some() { Ok(()) } else { flushed })
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
