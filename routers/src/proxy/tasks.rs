//! The proxy's tasks, none of which outlives it.

use hyper::rt::Executor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    abort: CancellationToken,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Each poll locks the token, so each task gets one of its own.
        self.tracker.spawn(self.abort.child_token().run_until_cancelled_owned(task));
    }

    /// For a task that only serves others, and which [`Self::ended`] does not wait for.
    pub fn spawn_helper(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.abort.child_token().run_until_cancelled_owned(task));
    }

    pub async fn ended(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }

    pub fn abort_on_drop(&self) -> DropGuard {
        self.abort.clone().drop_guard()
    }
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
