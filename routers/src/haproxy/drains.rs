//! What each worker has been seen doing with each draining address, and what follows for its drain.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use usher_process::procfs::Identity;

use super::backend::{Counts, Sight};
use super::config::{Config, UNREAD};
use crate::outcome::{self, Outcome};

pub(super) const FAILED: &str = "a request failed in HAProxy during the drain, by `timeout server` \
    or another error that its log shows";
pub(super) const MARKED_DOWN: &str = "a sticky request came just as the server went into \
    maintenance, and `on-marked-down shutdown-sessions` may have ended it";
const ABORTED: &str = "a client broke off a request, or HAProxy timed it out";
const LET_IN: &str = "HAProxy sent a request to a server in maintenance";
pub(super) const INHERITED: &str = "it was restarted during the drain";
const LAST_MOMENT: &str = "a worker of HAProxy was cut short while it could still get a request";

#[derive(Debug, Default)]
pub(super) struct Drains {
    drains: BTreeMap<SocketAddr, Drain>,
    has_followed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Drain {
    /// It began before this process did, so part of it may have gone unseen.
    is_inherited: bool,
    /// The last look at each worker that has the server.
    seen: BTreeMap<Identity, Sight>,
    /// A worker's count of sessions when the server was first seen there in the state `drain`.
    softly_since: Option<(Identity, u64)>,
    /// The last look before an order for maintenance, and the outcome if that met a request.
    closing: Option<(Identity, Counts, Outcome)>,
    /// A worker's count of retries when, with the server in maintenance, none was still to come.
    pub retries_ended: Option<(Identity, u64)>,
    pub outcome: Outcome,
}

impl Drains {
    /// Forgets the drains that are over, and begins the new ones.
    pub fn follow(&mut self, draining: BTreeSet<SocketAddr>) {
        self.drains.retain(|address, _| draining.contains(address));
        let is_inherited = !std::mem::replace(&mut self.has_followed, true);
        for address in draining {
            self.drains
                .entry(address)
                .or_insert_with(|| Drain { is_inherited, ..Drain::default() });
        }
    }

    pub fn get(&mut self, address: SocketAddr) -> Option<&mut Drain> {
        self.drains.get_mut(&address)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (SocketAddr, &mut Drain)> {
        self.drains.iter_mut().map(|(address, drain)| (*address, drain))
    }

    pub fn doubts(&self) -> String {
        outcome::doubts(self.drains.values().map(|drain| drain.outcome))
    }

    pub fn involve(&self, worker: Identity) -> bool {
        self.drains.values().any(|drain| drain.seen.contains_key(&worker))
    }
}

impl Drain {
    /// Takes in a look at a worker's counters.
    pub fn note(&mut self, worker: Identity, sight: Sight) {
        let last = self.seen.insert(worker, sight);
        let Some(now) = sight.counts else { return };
        match last.and_then(|last| Some((last.is_open, last.counts?))) {
            Some((_, last)) if now.errors > last.errors => self.outcome.add(Outcome::Cut(FAILED)),
            // HAProxy counts a client that leaves like one that it has timed out.
            Some((_, last)) if now.aborts > last.aborts => {
                self.outcome.add(Outcome::Doubtful(ABORTED))
            }
            // Something sends requests to a server in maintenance, and may do so again.
            Some((false, last)) if last.queued == 0 && now.total > last.total => {
                self.outcome.add(Outcome::Doubtful(LET_IN));
            }
            None if self.is_inherited && now.errors + now.aborts > 0 => {
                self.outcome.add(Outcome::Doubtful(INHERITED));
            }
            _ => {}
        }
        let closed = self.closing.take_if(|(of, ..)| *of == worker && !sight.is_open);
        if let Some((_, before, harm)) = closed
            && (!before.is_idle() || now.total > before.total)
        {
            self.outcome.add(harm);
        }
    }

    /// Takes in a look at every worker but the `current` one. A sight of `None` is a worker that gave
    /// no answer. `fate` says how a worker has let go of its requests, or `None` if that is yet to show.
    ///
    /// Returns whether one of them may still reach the address.
    pub fn note_others(
        &mut self,
        current: Identity,
        others: &BTreeMap<Identity, Option<Sight>>,
        fate: impl Fn(Identity) -> Option<Outcome>,
    ) -> bool {
        let mut is_busy = others.values().any(|sight| sight.is_none_or(Sight::may_reach));
        for (worker, last) in self.seen.clone() {
            let is_free = match others.get(&worker) {
                Some(sight) => sight.is_some_and(|sight| !sight.may_reach()),
                None => worker != current,
            };
            if !is_free || !last.may_reach() {
                continue;
            }
            let Some(fate) = fate(worker) else {
                is_busy = true;
                continue;
            };
            self.outcome.add(match fate {
                // With no request at the last look, one may still have come since.
                Outcome::Cut(_) if !last.is_in_use() => Outcome::Doubtful(LAST_MOMENT),
                fate => fate,
            });
            self.seen.insert(
                worker,
                Sight { is_open: false, counts: last.counts.map(Counts::idle), ..Sight::NONE },
            );
        }
        for (&worker, sight) in others {
            if let Some(sight) = sight.filter(|sight| *sight != Sight::NONE) {
                self.note(worker, sight);
            }
        }
        // The worker that had the server has gone unseen, in a reload or in a crash.
        if self.is_inherited && self.seen.is_empty() && !is_busy {
            self.outcome.add(Outcome::Doubtful(INHERITED));
        }
        is_busy
    }

    /// Whether to order maintenance now. Until then the server is in the state `drain`, which ends no
    /// request but lets sticky ones in.
    pub fn closes(
        &mut self,
        worker: Identity,
        is_soft: bool,
        now: Counts,
        config: &Config,
    ) -> bool {
        if !is_soft || self.softly_since.is_some_and(|(of, _)| of != worker) {
            self.softly_since = None;
        }
        let attracts =
            is_soft && self.softly_since.get_or_insert((worker, now.total)).1 < now.total;
        let closes = (is_soft && now.is_idle()) || (!config.cuts && (config.sticks || attracts));
        let harm = match config {
            Config { cuts: true, .. } => Outcome::Cut(MARKED_DOWN),
            Config { is_whole: false, .. } => Outcome::Doubtful(UNREAD),
            _ => Outcome::Whole,
        };
        self.closing = closes.then_some((worker, now, harm));
        closes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: Identity = Identity { pid: 7, start_time: 1 };
    const NEXT: Identity = Identity { pid: 8, start_time: 2 };

    fn counts(active: u64, total: u64) -> Counts {
        Counts { active, total, ..Counts::default() }
    }

    fn sight(is_open: bool, counts: Counts) -> Sight {
        Sight { is_open, counts: Some(counts), is_hidden: false }
    }

    #[test]
    fn a_request_that_slips_in_before_maintenance_is_cut_only_where_maintenance_cuts() {
        for (cuts, is_whole, total, outcome) in [
            (true, true, 5, Outcome::Whole),
            (true, true, 6, Outcome::Cut(MARKED_DOWN)),
            (false, true, 6, Outcome::Whole),
            (false, false, 6, Outcome::Doubtful(UNREAD)),
        ] {
            let (mut drain, config) =
                (Drain::default(), Config { cuts, is_whole, ..Config::default() });
            drain.note(WORKER, sight(true, counts(0, 5)));
            assert!(drain.closes(WORKER, true, counts(0, 5), &config));
            drain.note(WORKER, sight(false, counts(0, total)));
            assert_eq!(drain.outcome, outcome);
        }
    }

    #[test]
    fn stickiness_that_no_readable_file_shows_is_found_by_its_requests() {
        let (mut drain, config) = (Drain::default(), Config::default());
        assert!(!drain.closes(WORKER, true, counts(1, 5), &config));
        assert!(drain.closes(WORKER, true, counts(1, 6), &config));
    }

    #[test]
    fn a_worker_that_is_killed_has_cut_requests_only_if_it_had_some() {
        let killed = Outcome::Cut("killed");
        for (last, outcome) in [
            (sight(false, counts(1, 1)), killed),
            (sight(true, counts(0, 1)), Outcome::Doubtful(LAST_MOMENT)),
            (sight(false, counts(0, 1)), Outcome::Whole),
        ] {
            let mut drain = Drain::default();
            drain.note(WORKER, last);
            assert!(!drain.note_others(NEXT, &BTreeMap::new(), |_| Some(killed)));
            assert_eq!(drain.outcome, outcome);
        }
    }
}
