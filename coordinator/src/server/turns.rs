//! Handshakes take turns at the processor.
//!
//! When a whole fleet connects at once, thousands of them would else stand in the run queue ahead of
//! the heartbeats of those who are in. Those would give up, and come back with more handshakes.

use std::num::NonZero;
use std::pin::pin;
use std::thread::available_parallelism;

use futures_util::{pending, poll};
use tokio::sync::Semaphore;

pub(super) struct Turns(Semaphore);

impl Default for Turns {
    /// Leaves a core for all else.
    fn default() -> Self {
        Self::new(available_parallelism().map_or(1, NonZero::get).max(2) - 1)
    }
}

impl Turns {
    fn new(at_once: usize) -> Self {
        Self(Semaphore::new(at_once))
    }

    /// A turn lasts one poll, so a peer that is slow to answer holds nobody up.
    pub async fn take<F: Future>(&self, work: F) -> F::Output {
        let mut work = pin!(work);
        loop {
            let turn = self.0.acquire().await;
            tokio::task::yield_now().await;
            if let std::task::Poll::Ready(output) = poll!(&mut work) {
                return output;
            }
            drop(turn);
            pending!();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use tokio::sync::oneshot;
    use tokio::task::JoinSet;
    use usher_testkit::wait;

    use super::*;

    #[tokio::test]
    async fn work_that_waits_holds_no_turn() {
        let (turns, (answer, answered)) = (Turns::new(1), oneshot::channel());
        let both =
            async { tokio::join!(turns.take(answered), turns.take(async { answer.send(7) })) };
        assert_eq!(wait::within("both are done", both).await, (Ok(7), Ok(())));
    }

    #[tokio::test]
    async fn other_tasks_do_not_queue_behind_all_the_work() {
        let (turns, done) = (Arc::new(Turns::new(1)), Arc::new(AtomicUsize::new(0)));
        let mut tasks = JoinSet::new();
        for _ in 0..100 {
            let (turns, done) = (turns.clone(), done.clone());
            tasks.spawn(async move { turns.take(async { done.fetch_add(1, SeqCst) }).await });
        }
        let seen = tokio::spawn(async move { done.load(SeqCst) }).await.unwrap();
        assert!(seen < 10, "{seen} went first");
        assert_eq!(tasks.join_all().await.len(), 100);
    }
}
