//! A request's body on its way from a client to an endpoint.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Request, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::{Bytes, Incoming};
use usher_client::route::Flight;

use super::headers;
use super::link::Link;
use super::patience::Patience;

/// How much of a body is kept until its answer begins, in case an HTTP/2 endpoint refuses it.
pub(super) const KEEP_LIMIT: usize = 1024 * 1024;

const STALLED: &str = "the proxy gave up on an upload that had stalled";

/// The body as one attempt to send it reads it.
#[derive(Default)]
pub(super) struct Upload {
    source: Source,
    attempt: u32,
    /// What earlier attempts had read, which goes first.
    again: Bytes,
    trailers: Option<Box<HeaderMap>>,
}

/// The client's end of a body, which outlives an attempt. Empty if the request has none.
#[derive(Clone, Default)]
pub(super) struct Source(Option<Arc<Mutex<Reader>>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Untouched,
    Begun,
    Ended,
    /// The client has sent nothing for too long.
    Stalled,
    /// The client has left, or sent what is no body.
    Broken,
}

struct Reader {
    body: Incoming,
    progress: Progress,
    /// The only attempt that may read.
    attempt: u32,
    /// All that has been read, until there is too much of it or no use for it.
    kept: Option<(Vec<u8>, Option<Box<HeaderMap>>)>,
    /// `None` for a stream, in which a client may rightly be silent for long.
    patience: Option<Patience>,
    /// It is HTTP/2 and has no length, so with its answer it makes a stream in both directions.
    open_ended: bool,
    flight: Option<Flight>,
    link: Arc<Link>,
}

impl Upload {
    pub fn wrap(request: Request<Incoming>, link: &Arc<Link>) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self::default());
        }
        let http2 = request.version() == Version::HTTP_2;
        let grpc = http2 && headers::is_grpc(request.headers());
        request.map(|body| {
            let reader = Reader {
                progress: Progress::Untouched,
                attempt: 0,
                kept: http2.then(Default::default),
                patience: (!grpc).then(Patience::default),
                open_ended: http2 && body.size_hint().exact().is_none(),
                flight: None,
                link: Arc::clone(link),
                body,
            };
            Self { source: Source(Some(Arc::new(Mutex::new(reader)))), ..Self::default() }
        })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }
}

impl Source {
    fn reader(&self) -> Option<MutexGuard<'_, Reader>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn progress(&self) -> Progress {
        self.reader().map_or(Progress::Ended, |reader| reader.progress)
    }

    /// Names the endpoint whose request is cut if the body stalls.
    pub fn goes_to(&self, flight: &Flight) {
        if let Some(mut reader) = self.reader() {
            reader.flight = Some(flight.clone());
        }
    }

    /// It will not be [rewound](Self::rewind).
    pub fn keep_nothing(&self) {
        if let Some(mut reader) = self.reader() {
            reader.kept = None;
        }
    }

    /// The answer has begun. Returns whether the whole body had been read by then.
    pub fn answered(&self) -> bool {
        let Some(mut reader) = self.reader() else { return true };
        reader.kept = None;
        if reader.open_ended {
            reader.patience = None;
        }
        reader.progress == Progress::Ended
    }

    /// The body from its start, if all that was read of it is still kept.
    pub fn rewind(&self) -> Option<Upload> {
        let Some(mut reader) = self.reader() else { return Some(Upload::default()) };
        let (again, trailers) = reader.kept.clone()?;
        reader.attempt += 1;
        Some(Upload {
            source: self.clone(),
            attempt: reader.attempt,
            again: again.into(),
            trailers,
        })
    }
}

impl Reader {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.progress {
            Progress::Ended => return Poll::Ready(None),
            Progress::Untouched => self.progress = Progress::Begun,
            _ => {}
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let Some(patience) = &mut self.patience else { return Poll::Pending };
            while !patience.is_spent() {
                ready!(patience.poll_tick(cx));
            }
            self.flight.iter().for_each(|flight| flight.cut(STALLED));
            (self.progress, self.kept) = (Progress::Stalled, None);
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, STALLED))));
        };
        self.patience.iter_mut().for_each(Patience::renew);
        match &frame {
            Some(Ok(frame)) => {
                self.keep(frame);
                if frame.is_trailers() || self.body.is_end_stream() {
                    self.progress = Progress::Ended;
                }
            }
            Some(Err(_)) => (self.progress, self.kept) = (Progress::Broken, None),
            None => self.progress = Progress::Ended,
        }
        Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
    }

    /// A copy, since a small frame can hold on to a large buffer.
    fn keep(&mut self, frame: &Frame<Bytes>) {
        let Some((kept, trailers)) = &mut self.kept else { return };
        match frame.data_ref() {
            Some(data) if kept.len() + data.len() > KEEP_LIMIT => self.kept = None,
            Some(data) => kept.extend_from_slice(data),
            None => *trailers = frame.trailers_ref().cloned().map(Box::new),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.progress != Progress::Ended {
            self.link.unread.store(true, Ordering::Relaxed);
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.again.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.again)))));
        }
        if let Some(trailers) = self.trailers.take() {
            return Poll::Ready(Some(Ok(Frame::trailers(*trailers))));
        }
        match self.source.reader() {
            None => Poll::Ready(None),
            Some(mut reader) if reader.attempt == self.attempt => reader.poll(cx),
            Some(_) => Poll::Ready(Some(Err(io::Error::other("the request was sent again")))),
        }
    }

    fn is_end_stream(&self) -> bool {
        let ended = |reader: MutexGuard<'_, Reader>| {
            reader.attempt == self.attempt && reader.progress == Progress::Ended
        };
        self.again.is_empty() && self.trailers.is_none() && self.source.reader().is_none_or(ended)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.source.reader().map_or(Some(0), |reader| reader.body.size_hint().exact());
        let whole = rest.map(|rest| rest + self.again.len() as u64);
        whole.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
