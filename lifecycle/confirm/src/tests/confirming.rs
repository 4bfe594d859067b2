use usher_model::time::WallTime;
use usher_model::trace::Trace;

use super::*;
use crate::Traffic::{Busy, Cut, Idle, Unknown};

#[test]
fn a_drain_is_applied_once_the_balancer_has_followed_and_drained_once_it_is_idle() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    assert_eq!(rig.said(), []);
    let targets = rig.apply();
    assert!(targets.serving.keys().eq([&at(2)]) && targets.draining.keys().eq([&at(1)]));
    assert_eq!(rig.said(), [applied(2)]);
    rig.inspect(&[(1, Busy)]);
    rig.wait_for_call();
    rig.inspect(&[]);
    assert_eq!(rig.said(), []);
    rig.wait_for_call();
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said(), [drained(1, 2)]);
}

#[test]
fn changes_that_come_during_an_apply_are_not_confirmed_by_it_and_share_the_next() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, serving(3));
    rig.change(3, draining(1, 3));
    rig.change(4, draining(2, 4));
    rig.apply();
    assert_eq!(rig.said(), [applied(2)]);
    assert_eq!(rig.apply().draining.len(), 2);
    rig.inspect(&[(1, Busy), (2, Idle)]);
    assert_eq!(rig.said(), [applied(4), drained(2, 4)]);
}

#[test]
fn a_drain_that_was_cancelled_and_begun_again_is_confirmed_only_by_a_new_inspection() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    rig.apply();
    rig.inspect(&[(1, Idle)]);
    rig.said();
    rig.change(3, serving(1));
    rig.change(4, draining(1, 4));
    assert!(rig.apply().serving.contains_key(&at(1)));
    rig.apply();
    assert_eq!(rig.said(), [applied(3), applied(4)]);
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said(), [drained(1, 4)]);
}

#[test]
fn a_successor_at_the_same_address_is_untouched_by_the_drain_and_the_removal() {
    let mut rig = Rig::routing(POLLED);
    let successor = Endpoint { unit: serving(9).unit, ..serving(1) };
    rig.change(2, successor.clone());
    rig.apply();
    rig.change(3, draining(1, 3));
    let targets = rig.apply();
    assert_eq!((&targets.serving[&at(1)], targets.draining.len()), (&successor, 0));
    assert_eq!(rig.said(), [applied(2), applied(3), drained(1, 3)]);
    let removed = vec![serving(1).unit];
    rig.update(Update::Delta(Delta { revision: Revision(4), changed: Vec::new(), removed }));
    assert_eq!(rig.apply().serving[&at(1)], successor);
}

#[test]
fn an_endpoint_without_the_routers_port_is_never_routed_and_drains_at_once() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, Endpoint { ports: Default::default(), ..draining(3, 2) });
    assert!(rig.apply().draining.is_empty());
    assert_eq!(rig.said(), [applied(2), drained(3, 2)]);
}

#[test]
fn a_blind_balancer_is_never_inspected_and_never_claims_drained() {
    let mut rig = Rig::routing(Profile { blind: true, ..POLLED });
    rig.change(2, draining(1, 2));
    rig.apply();
    assert_eq!((rig.said(), rig.call), (vec![applied_blind(2)], None));
}

#[test]
fn an_address_that_cannot_be_seen_does_not_excuse_one_that_is_busy() {
    let mut rig = Rig::new(POLLED);
    rig.connect(3, vec![draining(1, 2), draining(2, 3)]);
    rig.apply();
    rig.inspect(&[(1, Unknown), (2, Busy)]);
    assert_eq!(rig.said(), [applied(3)]);
    rig.wait_for_call();
    rig.inspect(&[(2, Idle)]);
    assert_eq!(rig.said(), [applied_blind(3), drained(2, 3)]);
}

#[test]
fn a_balancer_that_tells_is_not_polled() {
    let mut rig = Rig::routing(Profile { drift_check: None, poll: None, ..POLLED });
    rig.change(2, draining(1, 2));
    rig.apply();
    rig.inspect(&[(1, Busy)]);
    (0..3).for_each(|_| rig.tick());
    assert_eq!(rig.call, None);
    rig.input(Input::Changed);
    rig.apply();
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said(), [applied(2), drained(1, 2)]);
}

#[test]
fn a_failing_balancer_is_reported_once_and_retried_with_bounded_backoff() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    let mut pause = || {
        rig.fail();
        rig.input(Input::Changed);
        rig.wait_for_call().as_millis()
    };
    assert_eq!([(); 7].map(|()| pause()), [100, 200, 400, 800, 1600, 2000, 2000]);
    assert_eq!(rig.said(), [broken()]);
    rig.apply();
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said(), [applied(2), drained(1, 2)]);
}

#[test]
fn a_fault_stands_while_the_balancer_can_be_driven_but_not_read() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    for _ in 0..3 {
        rig.apply();
        rig.fail();
        rig.wait_for_call();
    }
    assert_eq!(rig.said(), [applied(2), broken()]);
}

#[test]
fn a_check_for_drift_that_finds_nothing_says_nothing() {
    let mut rig = Rig::routing(POLLED);
    assert_eq!(Some(rig.wait_for_call()), POLLED.drift_check);
    assert_eq!(rig.apply().serving.len(), 2);
    assert_eq!(rig.said(), []);
}

#[test]
fn a_slow_inspection_gives_way_to_new_endpoints_but_is_not_starved() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    for revision in 3..=6 {
        rig.apply();
        rig.change(revision, serving(3));
    }
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said().last(), Some(&drained(1, 2)));
    rig.apply();
    assert_eq!(rig.said(), [applied(6)]);
}

#[test]
fn a_drains_wait_is_one_span_of_its_trace() {
    let mut rig = Rig::routing(POLLED);
    let trace = Trace { trace_id: 5, span_id: 6, sampled: true };
    let withdrawal = Withdrawal { revision: Revision(2), trace: Some(trace) };
    let endpoint = Endpoint { draining: Some(withdrawal), ..serving(1) };
    rig.now.wall = WallTime(10);
    rig.change(2, endpoint.clone());
    rig.now.wall = WallTime(30);
    for _ in 0..2 {
        rig.apply();
        rig.inspect(&[(1, Idle)]);
        rig.connect(2, vec![endpoint.clone()]);
    }
    rig.other.retain(|effect| matches!(effect, Effect::Span(_)));
    let [Effect::Span(span)] = rig.other.as_slice() else { panic!("{:?}", rig.other) };
    assert_eq!((span.context.trace_id, span.parent, &span.error), (5, Some(6), &None));
    assert_eq!((span.start, span.end), (WallTime(10), WallTime(30)));
}

#[test]
fn a_pending_address_holds_up_only_its_own_drain_and_is_tried_again() {
    let mut rig = Rig::routing(Profile { drift_check: None, ..POLLED });
    rig.change(2, draining(1, 2));
    rig.change(3, draining(2, 3));
    let pending = usher_model::route::Pending::from([(at(1), "its command hangs".to_owned())]);
    for _ in 0..2 {
        rig.call.take();
        rig.input(Input::Applied(Ok(pending.clone())));
    }
    rig.inspect(&[(1, Idle), (2, Idle)]);
    let excepted = Confirmation::Applied { revision: Revision(3), blind: false, pending };
    assert_eq!(rig.said()[1..], [excepted, drained(2, 3)]);
    rig.wait_for_call();
    rig.apply();
    rig.inspect(&[(1, Idle)]);
    assert_eq!(rig.said(), [applied(3), drained(1, 2)]);
}

#[test]
fn what_cut_requests_short_is_passed_on() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    rig.apply();
    rig.inspect(&[(1, Cut("a timeout"))]);
    let said = rig.said();
    assert!(matches!(&said[1], Confirmation::Drained { cut: Some(why), .. } if why == "a timeout"));
}
