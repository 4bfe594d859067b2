//! Finding the moment at which a client's connection can go to another process.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hyper::rt::{Sleep, Timer};
use hyper_util::rt::TokioTimer;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Reads into `unread` until it shows whether the client speaks HTTP/2. Safe to cancel.
pub(super) async fn speaks_http2(stream: &mut TcpStream, unread: &mut Vec<u8>) -> io::Result<bool> {
    while unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(unread) {
        // Room for a whole ordinary head, which then takes no second read.
        unread.reserve(1024);
        if stream.read_buf(unread).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(unread.starts_with(HTTP2_PREFACE))
}

/// The timer of one HTTP/1 connection.
///
/// hyper does not say when it is between requests. But it sets its only timer, the limit on a head,
/// just then: when both bodies of the last request have ended, and the connection is to be kept.
#[derive(Clone, Default)]
pub(super) struct HeadTimer(Arc<AtomicBool>);

impl HeadTimer {
    pub fn awaits_head(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn head_arrived(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

impl Timer for HeadTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(self.now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        self.0.store(true, Ordering::Relaxed);
        TokioTimer::new().sleep_until(deadline)
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        self.0.store(true, Ordering::Relaxed);
        TokioTimer::new().reset(sleep, deadline);
    }

    fn now(&self) -> Instant {
        TokioTimer::new().now()
    }
}
