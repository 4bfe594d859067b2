use usher_model::ids::Incarnation;

use super::*;
use crate::record::DrainOutcome::{Assumed, Cancelled, Clean, Forced};

const DEADLINE: Duration = secs(30);

/// A restart of one replica, at the point where the old instance has begun to drain.
pub(super) fn draining(transient: bool, force: bool) -> (Stage, StreamId) {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let router = stage.router("lb", transient);
    let options = RunOptions { force, ..RunOptions::default() };
    stage.ask(Request::Run(Intent::Restart(web()), options)).unwrap();
    assert_eq!(stage.serving().len(), 2, "nothing drains until the router has the replacement");
    stage.apply(router, false);
    assert_eq!(stage.serving().len(), 1);
    (stage, router)
}

#[test]
fn the_go_waits_until_the_router_has_drained() {
    let (mut stage, router) = draining(false, false);
    stage.apply(router, false);
    stage.pass(DEADLINE - secs(1));
    assert_eq!(stage.stops(), 0);
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    assert_eq!((stage.stops(), stage.outcomes()), (1, vec![Clean]));
}

#[test]
fn requests_still_in_flight_at_the_deadline_force_the_stop_and_fail_no_run() {
    let (mut stage, router) = draining(false, false);
    stage.apply(router, false);
    stage.pass(DEADLINE);
    assert_eq!(stage.outcomes(), [Forced]);
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn a_router_that_only_sends_heartbeats_has_confirmed_nothing() {
    let (mut stage, _) = draining(false, false);
    stage.pass(DEADLINE);
    assert_eq!((stage.stops(), stage.outcomes(), stage.serving().len()), (0, vec![Cancelled], 2));
    assert!(stage.last_run().failure.as_ref().unwrap().message.contains("router lb"));
}

#[test]
fn a_blind_router_makes_the_drain_wait_for_settle() {
    let (mut stage, router) = draining(false, false);
    stage.apply(router, true);
    stage.pass(secs(1));
    assert_eq!(stage.stops(), 0);
    stage.pass(secs(1));
    assert_eq!(stage.outcomes(), [Assumed]);
}

#[test]
fn a_client_that_expires_is_no_longer_waited_for() {
    let (mut stage, _) = draining(true, false);
    stage.routers.clear();
    stage.pass(TTL + secs(1));
    assert_eq!((stage.stops(), stage.fleet.state().routers().len()), (0, 0));
    stage.pass(secs(1));
    assert_eq!(stage.outcomes(), [Assumed]);
}

#[test]
fn force_passes_over_a_silent_router_but_not_over_a_busy_one() {
    let (mut stage, router) = draining(false, true);
    stage.apply(router, false);
    stage.pass(secs(10));
    assert_eq!(stage.stops(), 0);
    stage.routers.clear();
    stage.pass(route::SILENCE);
    assert_eq!(stage.outcomes(), [Forced]);
}

#[test]
fn a_late_confirmation_does_not_count_for_a_later_drain_or_another_incarnation() {
    let (mut stage, router) = draining(false, false);
    let late = stage.drained();
    stage.ask(Request::Cancel(web().plan)).unwrap();
    stage.run(Intent::Apply(shop(0, |_| ())));
    stage.apply(router, false);
    let Confirmation::Drained { unit, revision, .. } = stage.drained() else { unreachable!() };
    let successor =
        Confirmation::Drained { unit, incarnation: Incarnation(2), revision, cut: None };
    for confirmation in [late, successor] {
        stage.send(Input::RouterConfirmation(router, confirmation));
    }
    assert_eq!(stage.stops(), 0);
}

#[test]
fn a_new_leader_waits_for_the_routers_on_record_to_confirm_afresh() {
    let (mut stage, first) = draining(false, false);
    stage.router("other", false);
    stage.send(Input::RouterConfirmation(first, stage.drained()));
    stage.fail_over();
    stage.connect("a");
    let other = stage.router("other", false);
    stage.send(Input::RouterConfirmation(other, stage.drained()));
    assert_eq!(stage.stops(), 0);
    let first = stage.router("lb", false);
    stage.send(Input::RouterConfirmation(first, stage.drained()));
    assert_eq!(stage.outcomes(), [Clean]);
}

#[test]
fn the_budget_is_checked_again_before_the_go() {
    let (mut stage, router) = draining(false, false);
    let (old, confirmation) =
        (stage.fleet.state().endpoints(&web()).1[0].unit.clone(), stage.drained());
    let replacement = stage.units["a"][&stage.serving()[0].unit].clone();
    let crash = Report::Status(Status { state: State::Restarting, ..replacement });
    stage.send(Input::AgentReport(*stage.agents.keys().next().unwrap(), crash));
    stage.send(Input::RouterConfirmation(router, confirmation));
    assert_eq!((stage.stops(), stage.outcomes()), (0, vec![Cancelled]));
    assert_eq!(stage.serving()[0].unit, old);
    assert_eq!(stage.last_run().outcome(), None);
}

#[test]
fn sigterm_from_outside_is_answered_in_time_whatever_the_routers_do() {
    let (mut stage, _) = draining(false, false);
    let unit = stage.fleet.state().endpoints(&web()).1[0].unit.clone();
    let pre_stop = Report::PreStop { unit, within: secs(5), min_available: 0, trace: None };
    stage.send(Input::AgentReport(*stage.agents.keys().next().unwrap(), pre_stop));
    stage.ask(Request::Cancel(web().plan)).unwrap();
    stage.pass(secs(5));
    assert_eq!((stage.stops(), stage.outcomes()), (1, vec![Forced]));
}

#[test]
fn an_ended_instance_keeps_its_port_until_the_routers_have_removed_it() {
    let (mut stage, router) = draining(false, false);
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    assert_eq!((stage.stops(), stage.units["a"].len()), (1, 2));
    stage.apply(router, false);
    assert_eq!(stage.units["a"].len(), 1);
}

#[test]
fn a_jump_of_the_wall_clock_moves_no_deadline() {
    let (mut stage, _) = draining(false, false);
    let commits = stage.commits;
    for wall in [1 << 52, 1] {
        stage.now.wall = WallTime(wall);
        stage.pass(secs(10));
    }
    assert_eq!(stage.commits, commits);
    stage.pass(secs(10));
    assert_eq!(stage.outcomes(), [Cancelled]);
}

#[test]
fn a_stop_that_an_agent_forced_is_dated_by_that_agent_but_never_in_the_future() {
    for (skew, expected) in [(-42, -42), (42, 0)] {
        let mut stage = Stage::new(&["a"]);
        stage.run(Intent::Apply(shop(1, |_| ())));
        stage.fail_over();
        let now = stage.now.wall.0;
        let after = |seconds: i64| WallTime(now.saturating_add_signed(seconds * 1_000_000));
        let forced = Some(usher_model::agent::Forced { why: "alone".into(), at: after(skew) });
        let status = stage.units.get_mut("a").unwrap().values_mut().next().unwrap();
        status.state = State::Ended(End { forced, ..End::default() });
        stage.connect("a");
        let event = stage.fleet.state().events(0).find(|event| event.drain.is_some()).unwrap();
        let drain = event.drain.as_ref().unwrap();
        assert_eq!((drain.outcome, drain.started), (DrainOutcome::Forced, after(expected)));
        assert_eq!(event.message.contains("reported 42s later"), skew < 0);
    }
}

#[test]
fn a_router_that_reconnects_at_the_deadline_of_a_busy_drain_fails_no_run() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let router = stage.router("lb", false);
    stage.run(Intent::Restart(web()));
    (0..2).for_each(|_| stage.apply(router, false));
    stage.pass(secs(29));
    stage.send(Input::Closed(router));
    stage.pass(secs(1));
    stage.router("lb", false);
    assert_eq!(
        (stage.outcome(), stage.outcomes()),
        (Some(RunOutcome::Succeeded), vec![DrainOutcome::Forced])
    );
}

#[test]
fn a_router_that_joins_at_the_deadline_of_a_busy_drain_gets_a_moment_to_add_the_replacement() {
    let (mut stage, first) = draining(false, false);
    stage.apply(first, false);
    stage.pass(DEADLINE - secs(1));
    let (second, new) = (stage.router("new", false), stage.serving()[0].socket("").unwrap());
    let revision = stage.fleet.state().endpoints(&web()).0;
    let pending = [(new, "its check has not passed".to_owned())].into();
    let checking = Confirmation::Applied { revision, blind: false, pending };
    stage.send(Input::RouterConfirmation(second, checking));
    stage.pass(secs(2));
    stage.apply(second, false);
    assert_eq!((stage.outcome(), stage.outcomes()), (Some(RunOutcome::Succeeded), vec![Forced]));
}
