//! What is known of each address, and which command it needs next.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use usher_client::route::{Targets, Traffic};
use usher_model::backoff::Backoff;

use super::commands::{Outcome, Step};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), cap: Duration::from_secs(2) };
const ASK_AGAIN: Backoff =
    Backoff { first: Duration::from_millis(125), cap: Duration::from_secs(1) };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Known {
    /// It has had no command from this process.
    #[default]
    Nothing,
    /// A command began and did not succeed. Whatever `list` says, it may have done half its work.
    InDoubt,
    Added,
    /// With what `drained` last said; busy until it has been asked.
    Removed(Traffic),
}

#[derive(Debug, Default)]
pub(super) struct Slot {
    pub known: Known,
    /// The step that it needs, and how its last try failed.
    pub next: Option<Step>,
    pub failure: Option<String>,
    tries: u32,
}

impl Slot {
    /// Chooses `next`. A removal that is `held` waits.
    pub fn plan(&mut self, address: &SocketAddr, targets: &Targets, held: bool) {
        let next = match self.known {
            known if targets.serving.contains_key(address) => {
                (known != Known::Added).then_some(Step::Add)
            }
            Known::Removed(Traffic::Busy) => targets.has(address).then_some(Step::Drained),
            Known::Removed(_) => None,
            _ => (!held).then_some(Step::Remove),
        };
        if next != self.next {
            (self.next, self.failure, self.tries) = (next, None, 0);
        }
    }

    pub fn pause(&self) -> Duration {
        match (self.tries, &self.failure) {
            (0, _) => Duration::ZERO,
            (tries, Some(_)) => RETRY.after(tries),
            (tries, None) => ASK_AGAIN.after(tries),
        }
    }

    pub fn record(&mut self, step: Step, outcome: Outcome) {
        let (known, failure) = match outcome {
            Outcome::CalledOff => return,
            Outcome::Added => (Known::Added, None),
            Outcome::Removed { .. } => (Known::Removed(Traffic::Busy), None),
            // `list` has found it back in the balancer meanwhile.
            Outcome::Drained(_) if self.known == Known::Added => return,
            Outcome::Drained(traffic) => (Known::Removed(traffic), None),
            Outcome::Failed(why) if step == Step::Drained => (self.known, Some(why)),
            Outcome::Failed(why) => (Known::InDoubt, Some(why)),
        };
        (self.known, self.failure, self.tries) = (known, failure, self.tries.saturating_add(1));
    }

    /// Takes `list` at its word. Returns whether that contradicts what was known.
    pub fn listed(&mut self, listed: bool) -> bool {
        let before = self.known;
        self.known = match (before, listed) {
            (Known::InDoubt, _) | (Known::Removed(_), false) => before,
            (_, true) => Known::Added,
            (_, false) => Known::Removed(Traffic::Busy),
        };
        self.known != before
    }
}

/// The addresses that must not be removed yet, since nothing that serves has been added to take
/// their requests. One that drains is enough, as it is alive; of any other that is not known.
pub(super) fn held(known: &BTreeMap<SocketAddr, Known>, targets: &Targets) -> BTreeSet<SocketAddr> {
    let added = |address: &&SocketAddr| known.get(address) == Some(&Known::Added);
    if targets.serving.is_empty() || targets.serving.keys().any(|address| added(&address)) {
        return BTreeSet::new();
    }
    match targets.draining.keys().find(added) {
        Some(&last) => [last].into(),
        None => known.keys().copied().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::targets;

    #[test]
    fn something_that_gets_requests_is_kept_until_an_addition_has_succeeded() {
        let [new, old, older, stray] =
            [1, 2, 3, 4].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let mut known = BTreeMap::from([old, older, stray].map(|address| (address, Known::Added)));
        let rolling = targets(&[new], &[old, older]);
        assert_eq!(held(&known, &rolling), [old].into());
        assert_eq!(held(&known, &targets(&[], &[old, older])), [].into());

        known.extend([(old, Known::Nothing), (older, Known::InDoubt)]);
        assert_eq!(held(&known, &rolling), [old, older, stray].into());
        known.insert(new, Known::Added);
        assert_eq!(held(&known, &rolling), [].into());
    }
}
