//! The events, and the numbers that are given out in order.

use serde::{Deserialize, Serialize};
use usher_model::ids::{Revision, Token};
use usher_model::time::WallTime;

use super::table::{Followed, Stored, Table, Write, encode, record};
use crate::Rejection;
use crate::record::{Event, Revocation};

const COUNTERS: &str = "counters";
const EVENTS_KEPT: usize = 10_000;
const MOST_REVOKED: usize = 10_000;

record!(Event in "event" by id: u64);
record!(Revocation in "revocation" by holder: String);

/// The last of each kind of number that was given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Counters {
    /// Of units and editions.
    serial: u64,
    revision: Revision,
    token: Token,
    event: u64,
    /// No leader has seen this store since it was restored from a backup.
    restored: bool,
    /// The serials that may have been given out between the last backup and its restore.
    #[serde(default)]
    gap: (u64, u64),
    /// Tokens below this are from before the last restore.
    #[serde(default)]
    first_token: Token,
    /// The store was restored, and no leader since has lasted until every node could report.
    #[serde(default)]
    roll_call: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Log {
    events: Table<Event>,
    revocations: Table<Revocation>,
    counters: Counters,
    stored: Counters,
}

impl Log {
    /// Those with a higher id, oldest first.
    pub fn events(&self, after: u64) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.range(after.saturating_add(1)..)
    }

    pub fn revocations(&self) -> impl Iterator<Item = &Revocation> {
        self.revocations.range(..)
    }

    pub fn last_event(&self) -> u64 {
        self.counters.event
    }

    pub fn last_serial(&self) -> u64 {
        self.counters.serial
    }

    /// That of every service's endpoints, as routers were last told them.
    pub fn revision(&self) -> Revision {
        self.counters.revision
    }

    /// All the changes to endpoints in one flush share it.
    pub fn next_revision(&self) -> Revision {
        Revision(self.counters.revision.0 + 1)
    }

    /// Whether the fleet may have given this serial out after the backup that was restored.
    pub fn is_in_gap(&self, serial: u64) -> bool {
        (self.counters.gap.0..self.counters.gap.1).contains(&serial)
    }

    pub fn predates_restore(&self, token: Token) -> bool {
        token < self.counters.first_token
    }

    pub fn needs_roll_call(&self) -> bool {
        self.counters.roll_call
    }

    pub fn end_roll_call(&mut self) {
        self.counters.roll_call = false;
    }

    pub fn advance_revision(&mut self) {
        self.counters.revision = self.next_revision();
    }

    pub fn new_serial(&mut self) -> u64 {
        self.counters.serial += 1;
        self.counters.serial
    }

    pub fn new_token(&mut self) -> Token {
        self.counters.token.0 += 1;
        self.counters.token
    }

    /// Returns it with its id.
    pub fn append(&mut self, event: Event) -> Event {
        self.counters.event += 1;
        let event = Event { id: self.counters.event, ..event };
        self.events.put(event.clone());
        let oldest = self.events.range(..).next().map(|oldest| oldest.id);
        if let Some(oldest) = oldest.filter(|_| self.events.len() > EVENTS_KEPT) {
            self.events.delete(&oldest);
        }
        event
    }

    pub fn revoke(&mut self, revocation: Revocation) -> Result<(), Rejection> {
        let known = self.revocations.get(&revocation.holder).map(|it| it.issued_until);
        if known.is_none() && self.revocations.len() >= MOST_REVOKED {
            let full = format!("{MOST_REVOKED} holders are revoked already; change the authority");
            return Err(Rejection::Exhausted(full));
        }
        // A clock that is set back gives no certificate its life back.
        if known < Some(revocation.issued_until) {
            self.revocations.put(revocation);
        }
        Ok(())
    }

    /// Writes again what is stored.
    pub fn trial_write(&self) -> Write {
        (COUNTERS.to_owned(), Some(encode(&self.stored)))
    }

    /// The fleet went on after a backup and gave out numbers that the backup does not know, but far
    /// fewer than one a microsecond. So at a restore they all jump to the time of day.
    pub(super) fn skip_ahead(&mut self, now: WallTime) {
        let (old, past) = (self.counters, |last: u64| (last + 1).max(now.0));
        // Serials are for people to read, and stay below those of guests.
        let serial = (old.serial + 1).max(now.0 / 1000);
        self.counters = Counters {
            serial,
            gap: (old.serial + 1, serial),
            revision: Revision(past(old.revision.0)),
            token: Token(past(old.token.0)),
            event: past(old.event),
            restored: true,
            first_token: Token(past(old.token.0)),
            roll_call: true,
        };
    }

    /// True for the first leader after a restore.
    pub fn take_restored(&mut self) -> bool {
        std::mem::take(&mut self.counters.restored)
    }
}

impl Stored for Log {
    fn follow(&mut self, key: &str, value: Option<&[u8]>) -> Followed {
        if key != COUNTERS {
            let event = self.events.follow_plain(key, value);
            return event.or_else(|| self.revocations.follow_plain(key, value));
        }
        let counters = value.map_or(Ok(Counters::default()), serde_json::from_slice);
        Some(counters.map(|counters| (self.counters, self.stored) = (counters, counters)))
    }

    fn take_writes(&mut self, writes: &mut Vec<Write>) {
        self.events.take_writes(writes);
        self.revocations.take_writes(writes);
        if std::mem::replace(&mut self.stored, self.counters) != self.counters {
            writes.push((COUNTERS.to_owned(), Some(encode(&self.counters))));
        }
    }
}
