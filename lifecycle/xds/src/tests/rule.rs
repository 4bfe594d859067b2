//! The rule, step by step, with one client.

use std::time::Duration;

use usher_model::time::Time;

use super::{at, listing};
use crate::absentee::MEMORY;
use crate::*;

const CLIENT: ClientId = ClientId(1);
const FEED: StreamId = StreamId(1);
const REPORTS: StreamId = StreamId(2);
const HELD: Load = Load { issued: 0, succeeded: 0, failed: 0, in_progress: 1 };

struct Rig {
    audience: Audience,
    now: Time,
    orders: Vec<Order>,
    nonce: u64,
}

impl Rig {
    /// The client has accepted the endpoints 1 and 2, and has opened its stream of reports.
    fn new(is_envoy: bool) -> Self {
        let (audience, now) = (Audience::new(2), Time(Duration::from_secs(1)));
        let mut rig = Self { audience, now, orders: Vec::new(), nonce: 0 };
        rig.publish(&[1, 2], &[]);
        rig.hear(Heard::Profile(Profile { name: "c".into(), is_envoy, flaw: None }));
        rig.hear(Heard::Wants { stream: FEED, services: [0].into(), earlier: None });
        rig.hear(Heard::Reporter(REPORTS));
        rig.answer(Answer::Accepted);
        rig.orders.clear();
        rig
    }

    fn pass(&mut self, time: Duration) -> Option<Time> {
        self.now = self.now + time;
        let (orders, wake_at) = self.audience.step(self.now, CLIENT);
        for order in orders {
            match order {
                Order::Offer { nonce, .. } => self.nonce = nonce,
                other => self.orders.push(other),
            }
        }
        wake_at
    }

    fn hear(&mut self, heard: Heard) {
        self.audience.hear(self.now, CLIENT, heard);
        self.pass(Duration::from_millis(1));
    }

    fn publish(&mut self, serving: &[u16], draining: &[u16]) {
        self.audience.publish(self.now, 0, listing(serving, draining));
        self.pass(Duration::from_millis(1));
    }

    fn answer(&mut self, answer: Answer) {
        self.hear(Heard::Answer { stream: FEED, nonce: self.nonce, answer });
    }

    /// Marks the endpoint 1 as draining, which the client accepts.
    fn drain(&mut self) {
        self.publish(&[2], &[1]);
        assert_eq!(self.verdict(), Verdict::Busy);
        self.answer(Answer::Accepted);
        assert_eq!(self.verdict(), Verdict::Busy);
    }

    fn report(&mut self, load: Load) -> Verdict {
        self.hear(Heard::Report(REPORTS, [(0, [(at(1), load)].into())].into()));
        self.verdict()
    }

    fn count(&mut self) -> Counts {
        let counts = self.audience.take_counts(self.now, 0);
        self.pass(Duration::from_millis(1));
        counts
    }

    fn verdict(&self) -> Verdict {
        self.audience.verdict(self.now, 0, at(1))
    }

    #[track_caller]
    fn assert_doubts(&self, words: &str) {
        let Verdict::Doubtful(troubles) = self.verdict() else { panic!("{:?}", self.verdict()) };
        assert!(
            troubles[0].starts_with("client c ") && troubles[0].contains(words),
            "{troubles:?}"
        );
        assert_eq!(self.audience.troubles(self.now, 0), troubles);
    }
}

#[test]
fn a_client_reports_only_while_a_drain_waits_for_it() {
    for (is_envoy, end) in [(false, Order::Close(REPORTS)), (true, Order::Hush(REPORTS))] {
        let mut rig = Rig::new(is_envoy);
        assert_eq!((rig.pass(MEMORY), rig.orders.len()), (None, 0));
        rig.drain();
        rig.pass(CONNECT_TIMEOUT);
        assert_eq!(
            (rig.report(HELD), rig.report(Load::default())),
            (Verdict::Busy, Verdict::Clear)
        );
        assert_eq!(rig.pass(MEMORY), None);
        assert_eq!(rig.orders, [Order::Ask(REPORTS), end]);
    }
}

#[test]
fn the_first_report_after_the_ack_is_skipped_and_any_call_in_the_next_counts() {
    let mut rig = Rig::new(false);
    rig.count();
    rig.drain();
    assert_eq!(rig.report(Load::default()), Verdict::Busy);
    assert_eq!(rig.report(Load { succeeded: 1, ..Load::default() }), Verdict::Busy);
    assert_eq!(rig.report(Load::default()), Verdict::Clear);
}

#[test]
fn envoys_reports_prove_nothing_until_its_connect_timeout_has_passed() {
    let mut rig = Rig::new(true);
    rig.drain();
    assert!((0..23).all(|_| rig.report(Load::default()) == Verdict::Busy));
    rig.pass(CONNECT_TIMEOUT);
    assert_eq!(rig.report(Load::default()), Verdict::Busy);
    assert_eq!(rig.report(Load::default()), Verdict::Clear);
}

#[test]
fn an_answer_to_an_older_offer_is_no_ack() {
    let mut rig = Rig::new(false);
    rig.count();
    rig.publish(&[1, 2, 3], &[]);
    let older = rig.nonce;
    rig.publish(&[2, 3], &[1]);
    for _ in 0..2 {
        rig.hear(Heard::Answer { stream: FEED, nonce: older, answer: Answer::Accepted });
    }
    assert!((0..3).all(|_| rig.report(Load::default()) == Verdict::Busy));
}

#[test]
fn a_client_that_refuses_hangs_or_sends_no_reports_is_named() {
    let mut rig = Rig::new(false);
    rig.publish(&[2], &[1]);
    rig.answer(Answer::Refused("no weight".into()));
    rig.assert_doubts("has refused the endpoints: no weight");

    let mut rig = Rig::new(false);
    rig.publish(&[2], &[1]);
    rig.pass(PATIENCE);
    rig.assert_doubts("does not answer");

    let mut rig = Rig::new(false);
    rig.drain();
    rig.pass(PATIENCE);
    rig.assert_doubts("sends no load reports");

    let mut rig = Rig::new(false);
    rig.hear(Heard::Ended(REPORTS));
    rig.pass(PATIENCE);
    rig.publish(&[2], &[1]);
    assert_eq!(rig.verdict(), Verdict::Busy);
    rig.answer(Answer::Accepted);
    rig.assert_doubts("sends no load reports");
}

#[test]
fn on_a_shared_connection_a_report_speaks_only_for_what_it_names() {
    let (other_feed, other_reports) = (StreamId(3), StreamId(4));
    let mut rig = Rig::new(false);
    rig.hear(Heard::Wants { stream: other_feed, services: [1].into(), earlier: None });
    rig.hear(Heard::Reporter(other_reports));
    rig.drain();
    for report in [Report::new(), [(1, [].into())].into()] {
        rig.hear(Heard::Report(other_reports, report));
        assert_eq!(rig.verdict(), Verdict::Busy);
    }
    rig.hear(Heard::Wants { stream: other_feed, services: [0].into(), earlier: None });
    rig.report(Load::default());
    rig.assert_doubts("several streams");
    rig.hear(Heard::Ended(other_feed));
    rig.hear(Heard::Reporter(REPORTS));
    assert_eq!(rig.report(Load::default()), Verdict::Clear);
}

#[test]
fn a_client_that_closes_has_ended_unless_it_comes_back() {
    let mut rig = Rig::new(false);
    rig.audience.disconnect(rig.now, CLIENT, Departure::Closed);
    rig.publish(&[2], &[1]);
    assert_eq!(rig.verdict(), Verdict::Busy);
    let mut ended = rig.audience.clone();
    ended.sweep(rig.now + RETURN);
    assert_eq!(ended.verdict(rig.now + RETURN, 0, at(1)), Verdict::Clear);
    assert_eq!(ended.holders(), []);

    rig.hear(Heard::Wants { stream: StreamId(9), services: [0].into(), earlier: Some(FEED) });
    rig.pass(RETURN);
    assert_eq!(rig.verdict(), Verdict::Busy);
}

#[test]
fn a_lost_client_holds_its_instances_for_good_and_their_addresses_for_an_hour() {
    let mut rig = Rig::new(false);
    rig.audience.disconnect(rig.now, CLIENT, Departure::Lost);
    rig.pass(PATIENCE);
    for serving in [&[2, 3][..], &[1, 2, 3]] {
        rig.publish(serving, &[]);
    }
    rig.publish(&[], &[1, 2, 3]);
    rig.assert_doubts("has dropped off");
    assert_eq!(rig.audience.verdict(rig.now, 0, at(3)), Verdict::Clear);

    rig.pass(MEMORY);
    assert_eq!(rig.verdict(), Verdict::Clear);
    assert_ne!(rig.audience.verdict(rig.now, 0, at(2)), Verdict::Clear);
    rig.publish(&[4], &[]);
    assert_eq!(rig.audience.holders(), []);
}

#[test]
fn an_endpoint_that_leaves_without_a_drain_stays_listed_until_its_calls_have_ended() {
    let mut rig = Rig::new(false);
    rig.publish(&[2], &[]);
    rig.answer(Answer::Accepted);
    rig.report(HELD);
    assert!(!rig.audience.publish(rig.now, 0, listing(&[2], &[1])));
    assert_eq!((rig.verdict(), rig.report(Load::default())), (Verdict::Busy, Verdict::Clear));
    assert!(rig.audience.publish(rig.now, 0, listing(&[2], &[])));
}

#[test]
fn counts_leave_out_the_calls_from_before_they_were_asked_for() {
    let load = |succeeded, failed| Load { succeeded, failed, ..Load::default() };
    let mut rig = Rig::new(false);
    let first = rig.count();
    assert!(first.begins && !first.idle && rig.audience.take_counts(rig.now, 1).idle);
    for load in [load(1000, 1000), load(5, 1), load(2, 0)] {
        rig.report(load);
    }
    assert_eq!(rig.count().loads, [(at(1), load(7, 1))].into());
    rig.pass(PATIENCE);
    assert_eq!(rig.orders, [Order::Ask(REPORTS), Order::Close(REPORTS)]);
}

#[test]
fn too_many_absentees_are_kept_as_one() {
    let (mut audience, now) = (Audience::new(1), Time::default());
    (1..20_000).for_each(|id| audience.recall(now, 0, StreamId(id), "c".into()));
    assert_eq!(audience.holders().len(), 10_001);
}
