//! Logging why requests or connections fail, at a rate that an outage cannot drive up.

use std::error::Error;
use std::fmt::{Arguments, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use usher_model::text::printable;

use super::tasks::Tasks;

/// The most lines in a period. Further failures are counted.
const LINES: usize = 10;
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Complaints {
    in_period: Arc<AtomicUsize>,
    tasks: Tasks,
}

impl Complaints {
    pub fn new(tasks: Tasks) -> Self {
        Self { in_period: Arc::default(), tasks }
    }

    pub fn log(&self, what: Arguments<'_>, error: &dyn Error) {
        let earlier = self.in_period.fetch_add(1, Ordering::Relaxed);
        if earlier < LINES {
            let mut line = what.to_string();
            for cause in std::iter::successors(Some(error), |&error| error.source()) {
                write!(line, ": {cause}").ok();
            }
            tracing::warn!("{}", printable(&line));
        }
        if earlier == 0 {
            let in_period = Arc::clone(&self.in_period);
            self.tasks.spawn_helper(async move {
                tokio::time::sleep(PERIOD).await;
                let more = in_period.swap(0, Ordering::Relaxed).saturating_sub(LINES);
                if more > 0 {
                    tracing::warn!("{more} more failed in the last second");
                }
            });
        }
    }
}
