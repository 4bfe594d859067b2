//! How far each withdrawn endpoint is from being let go.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::SocketAddr;

use usher_model::ids::{Incarnation, RouterId, UnitId};
use usher_model::route::{Confirmation, Endpoint, Pending, Withdrawal};
use usher_model::time::WallTime;
use usher_model::trace::Span;

use crate::{InFlight, Targets, Traffic};

#[derive(Clone, Debug)]
pub(crate) struct Drains {
    router: RouterId,
    port: String,
    drains: BTreeMap<UnitId, Drain>,
    /// Those that have ended since they were last taken.
    pub spans: Vec<Span>,
}

#[derive(Clone, Debug)]
struct Drain {
    incarnation: Incarnation,
    /// `None` if only the router's retirement withdraws it.
    withdrawal: Option<Withdrawal>,
    stage: Stage,
    /// Taken when its span ends, so that a new stream does not repeat the span.
    since: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The balancer may still send it new requests.
    Announced,
    /// The apply under way withdraws it. It has no address to wait for if it lacks the router's
    /// port, or if a successor serves there: what goes to that address is then the successor's.
    Withdrawing(Option<SocketAddr>),
    /// It gets no new requests, but may have some in flight.
    Withdrawn(SocketAddr),
    /// The balancer cannot tell whether it has.
    Unseen,
    /// Nothing is in flight, and the leader is yet to hear so. With what may have cut requests short.
    Idle(Option<&'static str>),
    Confirmed,
}

impl Drains {
    pub fn new(router: RouterId, port: String) -> Self {
        Self { router, port, drains: BTreeMap::new(), spans: Vec::new() }
    }

    /// Forgets all that the balancer has said.
    pub fn reset(&mut self) {
        self.drains.values_mut().for_each(|drain| drain.stage = Stage::Announced);
    }

    /// An apply of `targets` begins. Returns whether it withdraws anything new.
    pub fn begin_apply<'a>(
        &mut self,
        withdrawn: impl Iterator<Item = &'a Endpoint>,
        targets: &Targets,
        now: WallTime,
    ) -> bool {
        let mut over = mem::take(&mut self.drains);
        let mut any_new = false;
        for endpoint in withdrawn {
            let fresh = Drain {
                incarnation: endpoint.incarnation,
                withdrawal: endpoint.draining,
                stage: Stage::Announced,
                since: Some(now),
            };
            let known = over.get(&endpoint.unit).is_some_and(|old| old.is_same(&fresh));
            any_new |= !known;
            let mut drain = known.then(|| over.remove(&endpoint.unit)).flatten().unwrap_or(fresh);
            if drain.stage.is_open() {
                let address = endpoint.socket(&self.port);
                drain.stage =
                    Stage::Withdrawing(address.filter(|at| targets.draining.contains_key(at)));
            }
            self.drains.insert(endpoint.unit.clone(), drain);
        }
        for (unit, mut drain) in over {
            self.spans.extend(drain.end_span(&self.router, &unit, now));
        }
        any_new
    }

    pub fn applied(&mut self, blind: bool, pending: &Pending, now: WallTime) {
        self.advance(now, |stage| match stage {
            Stage::Withdrawing(None) => Stage::Idle(None),
            Stage::Withdrawing(Some(address)) if pending.contains_key(&address) => Stage::Announced,
            Stage::Withdrawing(Some(_)) if blind => Stage::Unseen,
            Stage::Withdrawing(Some(address)) => Stage::Withdrawn(address),
            other @ (Stage::Announced
            | Stage::Withdrawn(_)
            | Stage::Unseen
            | Stage::Idle(_)
            | Stage::Confirmed) => other,
        });
    }

    pub fn inspected(&mut self, in_flight: &InFlight, now: WallTime) {
        self.advance(now, |stage| match stage {
            Stage::Withdrawn(address) => match in_flight.get(&address) {
                Some(Traffic::Idle) => Stage::Idle(None),
                Some(Traffic::Cut(why)) => Stage::Idle(Some(why)),
                Some(Traffic::Unknown) => Stage::Unseen,
                Some(Traffic::Busy) | None => stage,
            },
            other @ (Stage::Announced
            | Stage::Withdrawing(_)
            | Stage::Unseen
            | Stage::Idle(_)
            | Stage::Confirmed) => other,
        });
    }

    fn advance(&mut self, now: WallTime, next: impl Fn(Stage) -> Stage) {
        for (unit, drain) in &mut self.drains {
            drain.stage = next(drain.stage);
            if !drain.stage.is_open() {
                self.spans.extend(drain.end_span(&self.router, unit, now));
            }
        }
    }

    /// The addresses to ask the balancer about.
    pub fn awaited(&self) -> BTreeSet<SocketAddr> {
        let address = |drain: &Drain| match drain.stage {
            Stage::Withdrawn(address) => Some(address),
            Stage::Announced
            | Stage::Withdrawing(_)
            | Stage::Unseen
            | Stage::Idle(_)
            | Stage::Confirmed => None,
        };
        self.drains.values().filter_map(address).collect()
    }

    /// Whether the balancer has said all that it can about each.
    pub fn all_settled(&self) -> bool {
        !self.drains.values().any(|drain| drain.stage.is_open())
    }

    pub fn any_unseen(&self) -> bool {
        self.drains.values().any(|drain| drain.stage == Stage::Unseen)
    }

    /// A `Drained` for each that has fallen idle since the last call.
    pub fn take_drained(&mut self) -> Vec<Confirmation> {
        let confirm = |(unit, drain): (&UnitId, &mut Drain)| {
            let Stage::Idle(cut) = drain.stage else { return None };
            drain.stage = Stage::Confirmed;
            let (incarnation, revision) = (drain.incarnation, drain.withdrawal?.revision);
            let cut = cut.map(str::to_owned);
            Some(Confirmation::Drained { unit: unit.clone(), incarnation, revision, cut })
        };
        self.drains.iter_mut().filter_map(confirm).collect()
    }
}

impl Stage {
    fn is_open(self) -> bool {
        matches!(self, Self::Announced | Self::Withdrawing(_) | Self::Withdrawn(_))
    }
}

impl Drain {
    fn is_same(&self, other: &Self) -> bool {
        (self.incarnation, self.withdrawal) == (other.incarnation, other.withdrawal)
    }

    fn end_span(&mut self, router: &RouterId, unit: &UnitId, end: WallTime) -> Option<Span> {
        let start = self.since.take()?;
        let Withdrawal { revision, trace } = self.withdrawal?;
        let parent = trace?;
        let (confirmed, error) = match self.stage {
            Stage::Idle(cut) => ("drained", cut),
            Stage::Confirmed => ("drained", None),
            Stage::Unseen => ("applied", None),
            Stage::Withdrawn(_) => ("applied", Some("the drain ended with requests in flight")),
            Stage::Announced | Stage::Withdrawing(_) => {
                ("nothing", Some("the drain ended before the balancer had followed"))
            }
        };
        Some(Span {
            context: parent.child(&format!("{router} {unit} {revision} {}", start.0)),
            parent: Some(parent.span_id),
            name: "router.drain".into(),
            start,
            end,
            attributes: vec![
                ("usher.router", router.to_string()),
                ("usher.instance", unit.to_string()),
                ("usher.revision", revision.to_string()),
                ("usher.confirmed", confirmed.into()),
            ],
            error: error.map(Into::into),
        })
    }
}
