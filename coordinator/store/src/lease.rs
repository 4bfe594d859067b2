//! How long a leader may believe that it leads.

use std::sync::Arc;

use tokio::sync::watch;
use usher_model::time::Time;
use usher_telemetry::clock;

/// The leader's lease, as its own clock sees it. It ends here before the store lets another lead,
/// and once it has ended it stays so.
#[derive(Clone, Debug)]
pub struct Lease(Arc<watch::Sender<State>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unlimited,
    Until(Time),
    Ended,
}

impl State {
    fn is_held(self) -> bool {
        match self {
            Self::Unlimited => true,
            Self::Until(deadline) => clock::now().time < deadline,
            Self::Ended => false,
        }
    }
}

impl Lease {
    pub(crate) fn unlimited() -> Self {
        Self(Arc::new(watch::Sender::new(State::Unlimited)))
    }

    pub(crate) fn until(deadline: Time) -> Self {
        Self(Arc::new(watch::Sender::new(State::Until(deadline))))
    }

    pub fn is_held(&self) -> bool {
        self.0.borrow().is_held()
    }

    /// When it ends unless it is renewed. `None` on the embedded store, where nobody else can lead.
    pub fn deadline(&self) -> Option<Time> {
        match *self.0.borrow() {
            State::Unlimited => None,
            State::Until(deadline) => Some(deadline),
            State::Ended => Some(Time::default()),
        }
    }

    /// Returns once it has ended. Safe to cancel.
    pub async fn lost(&self) {
        let mut changes = self.0.subscribe();
        while self.is_held() {
            let deadline = self.deadline();
            tokio::select! {
                _ = changes.changed() => {}
                () = clock::sleep_until(deadline.unwrap_or_default()), if deadline.is_some() => {}
            }
        }
    }

    pub(crate) fn extend(&self, deadline: Time) {
        self.0.send_modify(|state| {
            *state = if state.is_held() { State::Until(deadline) } else { State::Ended };
        });
    }

    pub(crate) fn end(&self) {
        self.0.send_replace(State::Ended);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_renewal_that_is_answered_too_late_revives_nothing() {
        let lease = Lease::until(clock::now().time + Duration::from_millis(1));
        lease.lost().await;
        lease.extend(clock::now().time + Duration::from_secs(3600));
        assert!(!lease.is_held());
    }
}
