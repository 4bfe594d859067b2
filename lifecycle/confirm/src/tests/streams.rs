use usher_model::agent::Refusal;

use super::*;
use crate::Traffic::{Busy, Idle};
use crate::{Hangup, Outcome};

impl Rig {
    fn hung_up(&self, why: Hangup) -> bool {
        self.other.last() == Some(&Effect::Hangup(why))
    }
}

#[test]
fn the_balancer_is_left_alone_until_the_first_snapshot() {
    let mut rig = Rig::new(POLLED);
    rig.input(Input::Changed);
    assert_eq!(rig.router.wake_at(), None);
    rig.input(Input::Connected);
    rig.tick();
    assert_eq!(rig.call, None);
}

#[test]
fn with_no_coordinator_it_keeps_repairing_the_last_set() {
    let mut rig = Rig::routing(POLLED);
    rig.input(Input::Disconnected);
    for _ in 0..3 {
        rig.wait_for_call();
        assert_eq!(rig.apply().serving.len(), 2);
    }
    assert_eq!(rig.said(), []);
}

#[test]
fn a_new_stream_confirms_afresh_from_the_balancer() {
    let mut rig = Rig::routing(POLLED);
    rig.change(2, draining(1, 2));
    rig.apply();
    rig.inspect(&[(1, Idle)]);
    rig.said();
    rig.input(Input::Disconnected);
    rig.connect(2, vec![draining(1, 2), serving(2)]);
    assert_eq!(rig.said(), []);
    rig.apply();
    rig.inspect(&[(1, Busy)]);
    assert_eq!(rig.said(), [applied(2)]);
}

#[test]
fn an_apply_that_began_before_a_snapshot_confirms_nothing_after_it() {
    let mut rig = Rig::routing(Profile { blind: true, ..POLLED });
    rig.change(2, draining(1, 2));
    rig.connect(2, vec![draining(1, 2)]);
    rig.apply();
    assert_eq!(rig.said(), []);
    rig.apply();
    assert_eq!(rig.said(), [applied_blind(2)]);
}

#[test]
fn a_fault_is_repeated_on_a_new_stream() {
    let mut rig = Rig::routing(POLLED);
    rig.wait_for_call();
    rig.fail();
    rig.connect(1, vec![serving(1)]);
    assert_eq!(rig.said(), [broken(), broken()]);
}

#[test]
fn it_holds_still_for_another_store_and_for_a_deposed_leader() {
    let other = Hangup::Refused(Refusal::OtherCluster("empty".parse().unwrap()));
    let deposed = Hangup::Deposed { met: Epoch(1), known: Epoch(2) };
    for (cluster, epoch, why) in [("empty", 9, other), ("ours", 1, deposed)] {
        let mut rig = Rig::routing(POLLED);
        assert_eq!(rig.router.hello().cluster, "ours".parse().ok());
        rig.input(Input::Connected);
        rig.update(snapshot(cluster, epoch, 9, Vec::new()));
        assert!(rig.hung_up(why));
        rig.update(Update::Retire);
        rig.wait_for_call();
        assert_eq!(rig.apply().serving.len(), 2);
    }
}

#[test]
fn a_message_out_of_order_ends_the_stream_and_changes_nothing() {
    let old = Update::Delta(Delta { removed: vec![serving(1).unit], ..Delta::default() });
    for update in [old, snapshot("ours", 2, 5, Vec::new()), Update::Unregistered] {
        let mut rig = Rig::routing(POLLED);
        rig.update(update);
        assert!(rig.hung_up(Hangup::OutOfOrder) && rig.call.is_none());
    }
}

#[test]
fn a_leader_that_answers_no_heartbeats_is_given_up_but_not_for_the_routers_own_pause() {
    let mut rig = Rig::routing(Profile { drift_check: None, ..POLLED });
    rig.now.time = rig.now.time + Duration::from_secs(600);
    let beat = Effect::Confirm(Confirmation::Heartbeat);
    assert_eq!(rig.router.handle(rig.now, Input::Tick), [beat]);
    (0..3).for_each(|_| rig.tick());
    assert!(!rig.hung_up(Hangup::Silent));
    rig.tick();
    assert!(rig.hung_up(Hangup::Silent));
}

#[test]
fn a_taken_id_is_final_only_after_a_while_and_for_a_router_that_was_never_accepted() {
    let refuse = |rig: &mut Rig, seconds, refusal| {
        rig.now.time = rig.now.time + Duration::from_secs(seconds);
        rig.input(Input::Connected);
        rig.update(Update::Refused(refusal));
    };
    let mut new = Rig::new(POLLED);
    for (seconds, refusal) in
        [(0, Refusal::NameHeld), (9, Refusal::NameTaken), (4, Refusal::NameTaken)]
    {
        refuse(&mut new, seconds, refusal.clone());
        assert!(new.hung_up(Hangup::Refused(refusal)));
    }
    refuse(&mut new, 1, Refusal::NameTaken);
    assert_eq!(new.other.last(), Some(&Effect::Finish(Outcome::Refused(Refusal::NameTaken))));

    let mut old = Rig::routing(POLLED);
    refuse(&mut old, 0, Refusal::NameTaken);
    refuse(&mut old, 60, Refusal::NameTaken);
    assert!(old.hung_up(Hangup::Refused(Refusal::NameTaken)));
}

#[test]
fn a_doubt_is_said_once_on_each_stream() {
    let mut rig = Rig::routing(POLLED);
    let doubt = || Confirmation::Doubt("a client hangs".into());
    (0..2).for_each(|_| rig.input(Input::Doubt("a client hangs".into())));
    assert_eq!(rig.said(), [doubt()]);
    rig.input(Input::Disconnected);
    rig.connect(2, vec![serving(1)]);
    assert_eq!(rig.said(), [doubt()]);
}
