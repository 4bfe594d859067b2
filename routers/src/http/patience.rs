//! How long the proxy waits for a client that does nothing.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const LIMIT: Duration = Duration::from_secs(60);

/// The limit is counted in ticks, so that progress costs no timer, and a proxy that was itself
/// frozen does not blame its clients.
const TICKS: u32 = 12;

#[cfg(test)]
thread_local! {
    pub(super) static TEST_LIMIT: std::cell::Cell<Duration> = const { std::cell::Cell::new(LIMIT) };
}

pub(super) fn limit() -> Duration {
    #[cfg(test)]
    return TEST_LIMIT.get();
    #[cfg(not(test))]
    LIMIT
}

#[derive(Default)]
pub(super) struct Patience {
    tick: Option<Pin<Box<Sleep>>>,
    spent: u32,
}

impl Patience {
    /// Counts the next tick. The first call starts the timer.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let tick = self.tick.get_or_insert_with(|| Box::pin(sleep(limit() / TICKS)));
        ready!(tick.as_mut().poll(cx));
        tick.as_mut().reset(Instant::now() + limit() / TICKS);
        self.spent += 1;
        Poll::Ready(())
    }

    pub fn renew(&mut self) {
        self.spent = 0;
    }

    /// The first tick may come just after a renewal, so it does not count.
    pub fn is_spent(&self) -> bool {
        self.spent > TICKS
    }
}
