//! How long a leader may believe that it leads.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use usher_model::time::Time;
use usher_telemetry::clock;

/// The leader's lease, as its own clock sees it. It ends here before the store lets another lead,
/// and once it has ended it stays so.
#[derive(Clone, Debug)]
pub struct Lease {
    state: Arc<watch::Sender<State>>,
    /// When renewals stop, if its holder has set a limit.
    wanted_until: Arc<Mutex<Option<Time>>>,
}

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
        Self::new(State::Unlimited)
    }

    pub(crate) fn until(deadline: Time) -> Self {
        Self::new(State::Until(deadline))
    }

    fn new(state: State) -> Self {
        Self { state: Arc::new(watch::Sender::new(state)), wanted_until: Arc::default() }
    }

    /// Renewals stop after `span` unless this is called again, so a holder that hangs loses the lease.
    pub fn renew_for(&self, span: Duration) {
        let until = clock::now().time + span;
        *self.wanted_until.lock().unwrap_or_else(PoisonError::into_inner) = Some(until);
    }

    pub(crate) fn is_wanted(&self) -> bool {
        let until = *self.wanted_until.lock().unwrap_or_else(PoisonError::into_inner);
        until.is_none_or(|until| clock::now().time < until)
    }

    pub fn is_held(&self) -> bool {
        self.state.borrow().is_held()
    }

    /// When it ends unless it is renewed. `None` on the embedded store, where nobody else can lead.
    pub fn deadline(&self) -> Option<Time> {
        match *self.state.borrow() {
            State::Unlimited => None,
            State::Until(deadline) => Some(deadline),
            State::Ended => Some(Time::default()),
        }
    }

    /// Returns once it has ended. Safe to cancel.
    pub async fn lost(&self) {
        let mut changes = self.state.subscribe();
        while self.is_held() {
            let deadline = self.deadline();
            tokio::select! {
                _ = changes.changed() => {}
                () = clock::sleep_until(deadline.unwrap_or_default()), if deadline.is_some() => {}
            }
        }
    }

    pub(crate) fn extend(&self, deadline: Time) {
        self.state.send_modify(|state| {
            *state = if state.is_held() { State::Until(deadline) } else { State::Ended };
        });
    }

    pub(crate) fn end(&self) {
        self.state.send_replace(State::Ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_renewal_that_is_answered_too_late_revives_nothing() {
        let lease = Lease::until(clock::now().time + Duration::from_millis(1));
        lease.lost().await;
        lease.extend(clock::now().time + Duration::from_secs(3600));
        assert!(!lease.is_held());
    }
}
