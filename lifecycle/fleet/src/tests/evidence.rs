//! `clean`, `succeeded` and `Available` rest on what the routers have seen.

use super::barrier::draining;
use super::*;
use crate::record::DrainOutcome::{Clean, Forced, Unrouted};

impl Stage {
    /// The router applies the set, but its balancer has not followed at these endpoints.
    fn apply_except(&mut self, router: StreamId, endpoints: &[Endpoint]) {
        let pending = endpoints.iter().map(|it| (it.socket("").unwrap(), "its check fails".into()));
        let (revision, pending) = (self.fleet.state().endpoints(&web()).0, pending.collect());
        let applied = Confirmation::Applied { revision, blind: false, pending };
        self.send(Input::RouterConfirmation(router, applied));
    }

    fn crash(&mut self, unit: &UnitId) {
        let crash = Status { state: State::Restarting, ..self.units["a"][unit].clone() };
        self.send(Input::AgentReport(*self.agents.keys().next().unwrap(), Report::Status(crash)));
    }
}

#[test]
fn with_no_router_only_an_instance_with_no_port_drains_clean() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    stage.run(Intent::Restart(web()));
    assert_eq!(stage.outcomes(), [Unrouted]);

    let status = stage.units["a"].values().next().unwrap().clone();
    let portless = Report::Status(Status { ports: BTreeMap::new(), ..status });
    stage.send(Input::AgentReport(*stage.agents.keys().next().unwrap(), portless));
    stage.run(Intent::Restart(web()));
    assert_eq!(stage.outcomes(), [Unrouted, Clean]);
}

#[test]
fn a_replacement_that_the_balancer_holds_down_replaces_nothing_and_fails_the_run() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let (router, old) = (stage.router("lb", false), stage.serving());
    stage.run(Intent::Restart(web()));
    let new = stage.serving().split_off(1);
    stage.apply_except(router, &new);
    stage.pass(Step::DEFAULT_DEADLINE);
    let failure = &stage.last_run().failure.as_ref().unwrap().message;
    assert!(failure.contains("its check fails"), "{failure}");
    assert_eq!((stage.stops(), stage.serving()), (0, old));
}

#[test]
fn instances_that_the_balancer_holds_down_are_not_available_and_a_run_can_replace_them() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(3, |_| ())));
    let (router, old) = (stage.router("lb", false), stage.serving());
    stage.apply_except(router, &old);
    assert_eq!(stage.conditions(), [false, false, true]);
    stage.apply_except(router, &old[1..]);
    assert_eq!(stage.conditions(), [true, false, true]);

    stage.run(Intent::Restart(web()));
    for gone in [&old[1], &old[2], &old[0]] {
        let held: Vec<_> = stage.serving().into_iter().filter(|it| old[1..].contains(it)).collect();
        stage.apply_except(router, &held);
        assert!(!stage.serving().contains(gone), "the one that gets requests goes last");
        stage.send(Input::RouterConfirmation(router, stage.drained()));
    }
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn a_withdrawal_that_is_pending_has_not_been_applied() {
    let (mut stage, router) = draining(false, false);
    let old = stage.fleet.state().endpoints(&web()).1.remove(0);
    stage.apply_except(router, &[old]);
    stage.pass(secs(30));
    assert_eq!(stage.outcomes(), [DrainOutcome::Cancelled]);
}

#[test]
fn requests_that_a_balancer_cut_make_the_drain_forced_also_under_the_next_leader() {
    let (mut stage, router) = draining(false, false);
    stage.router("other", false);
    let Confirmation::Drained { unit, incarnation, revision, .. } = stage.drained() else {
        unreachable!()
    };
    let cut = Confirmation::Drained { unit, incarnation, revision, cut: Some("a timeout".into()) };
    stage.send(Input::RouterConfirmation(router, cut));
    stage.fail_over();
    stage.connect("a");
    for id in ["lb", "other"] {
        let router = stage.router(id, false);
        stage.send(Input::RouterConfirmation(router, stage.drained()));
    }
    let drain = stage.fleet.state().events(0).find_map(|event| event.drain.as_ref()).unwrap();
    assert_eq!((drain.outcome, &*drain.reason), (Forced, "router lb: a timeout"));
}

#[test]
fn a_process_that_dies_during_its_drain_makes_it_forced() {
    let (mut stage, router) = draining(false, false);
    let old = stage.fleet.state().endpoints(&web()).1.remove(0).unit;
    stage.crash(&old);
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    assert_eq!(stage.outcomes(), [Forced]);
}

#[test]
fn a_death_that_is_reported_after_the_go_corrects_the_record() {
    let (mut stage, router) = draining(false, false);
    let old = stage.fleet.state().endpoints(&web()).1.remove(0).unit;
    let agents = std::mem::take(&mut stage.agents);
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    stage.agents = agents;
    stage.crash(&old);
    assert_eq!(stage.outcomes(), [Clean, Forced]);

    let runs = &stage.fleet.state().runs;
    let action = runs.action(runs.active(&web()).unwrap()).unwrap();
    assert_eq!(action.drains.iter().map(|it| it.outcome).collect::<Vec<_>>(), [Forced]);
    assert_eq!(action.outcome_counts(), [(Forced, 1)].into());
}

#[test]
fn a_late_death_corrects_the_run_also_where_that_keeps_no_report_of_the_drain() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(60, |_| ())));
    let router = stage.router("lb", false);
    stage.run(Intent::Restart(web()));
    let is_draining = |it: &Endpoint| it.draining.is_some();
    while stage.outcomes().len() < 52 {
        stage.apply(router, false);
        stage.send(Input::RouterConfirmation(router, stage.drained()));
    }
    stage.apply(router, false);
    let old = stage.fleet.state().endpoints(&web()).1.into_iter().find(is_draining).unwrap().unit;
    let agents = std::mem::take(&mut stage.agents);
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    stage.agents = agents;
    let clean = u32::try_from(stage.outcomes().len()).unwrap() - 1;
    stage.crash(&old);

    let runs = &stage.fleet.state().runs;
    let action = runs.action(runs.active(&web()).unwrap()).unwrap();
    assert_eq!(action.outcome_counts(), [(Clean, clean), (Forced, 1)].into());
    let late: Vec<_> = runs.late_drains(&action.id).map(|it| &it.report).collect();
    assert_eq!(late.len(), 1);
    assert_eq!(
        (&late[0].unit, late[0].cause, late[0].outcome),
        (&old, action.drains[0].cause, Forced)
    );
}
