//! Reloads, and services that follow another's addresses.

use usher_model::agent::Reloaded;
use usher_model::blob::Digest;
use usher_model::route::Count;
use usher_model::spec::{Drain, File, OnChange, Reload, Signal};

use super::*;
use crate::record::Reloading;
use crate::view::Reason;

const REFUSAL: &str = "`reload.check` exited with status 1";

fn db() -> StepId {
    "shop/db".parse().unwrap()
}

/// Three `web` with this file, which follow two `db` by a reload.
fn configured(content: u8) -> Intent {
    let (signal, settle, timeout) = (Some(Signal(1)), secs(2), secs(30));
    let reload = Reload { signal, run: None, check: None, settle, timeout };
    let mut plan = shop(3, |service| service.reload = Some(reload));
    plan.steps.insert(db().step, shop(2, |_| ()).steps[&web().step].clone());
    let step = Arc::make_mut(plan.steps.get_mut(&web().step).unwrap());
    let content = Some(Digest([content; 32]));
    let file = File { content, mode: 0o600, on_change: OnChange::Reload, template: None };
    step.files = [("app.ini".parse().unwrap(), file)].into();
    (step.needs, step.follows) = ([db().step].into(), [(db(), OnChange::Reload)].into());
    Intent::Apply(plan)
}

impl Stage {
    fn configured() -> Self {
        let mut stage = Self::new(&["a"]);
        stage.run(configured(1));
        stage.able_router();
        stage
    }

    fn reloading(&self) -> Vec<UnitId> {
        let units = self.fleet.state().units.all();
        let ordered = units.filter(|it| matches!(it.reload, Some(Reloading::Ordered { .. })));
        ordered.map(|unit| unit.id.clone()).collect()
    }

    fn restate(&mut self, unit: &UnitId, change: impl FnOnce(&mut Status)) {
        let status = self.units.get_mut("a").unwrap().get_mut(unit).unwrap();
        change(status);
        let (status, stream) = (status.clone(), *self.agents.keys().next_back().unwrap());
        self.send(Input::AgentReport(stream, Report::Status(status)));
        self.go_on();
    }

    /// Answers the last reload that was ordered. Returns whose it was, and how many addresses it had.
    fn reloaded(&mut self, failure: Option<&str>) -> (UnitId, usize) {
        let last = self.orders.iter().rev().find_map(|order| match order {
            Order::Reload { assignment, number, env } => {
                Some((assignment.clone(), *number, env.clone()))
            }
            _ => None,
        });
        let (next, number, env) = last.expect("an order");
        assert_eq!(self.reloading(), std::slice::from_ref(&next.unit));
        self.restate(&next.unit, |status| {
            status.edition = if failure.is_none() { next.edition } else { status.edition };
            let (refused, failure) = (failure == Some(REFUSAL), failure.map(str::to_owned));
            status.reloaded = Some(Box::new(Reloaded { number, failure, evidence: None, refused }));
        });
        (next.unit, env["USHER_DB_ADDRS"].split(',').count())
    }

    fn why_degraded(&self) -> Reason {
        self.fleet.state().status(&web().plan).unwrap().conditions[2].reason
    }

    fn first_db(&self) -> UnitId {
        self.fleet.state().endpoints(&db()).1[0].unit.clone()
    }
}

#[test]
fn a_reload_is_ordered_only_once_routers_have_let_go_and_outlasts_the_leader() {
    let mut stage = Stage::configured();
    stage.run(configured(2));
    assert_eq!((stage.serving().len(), stage.reloading()), (2, vec![]));
    stage.go_on();
    stage.fail_over();
    stage.orders.clear();
    stage.connect("a");
    stage.able_router();
    stage.count(true, Vec::new());
    for _ in 0..3 {
        assert_eq!((stage.serving().len(), stage.last_run().outcome()), (2, None));
        stage.reloaded(None);
    }
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
    assert_eq!((stage.serving().len(), stage.stops()), (3, 0));
}

#[test]
fn new_files_are_watched_on_one_instance_and_taken_back_if_they_fail_requests() {
    for (errors, reloads, outcome) in [(0, 2, RunOutcome::Succeeded), (10, 1, RunOutcome::Failed)] {
        let mut stage = Stage::configured();
        stage.run(configured(2));
        stage.count(false, Vec::new());
        let (first, _) = stage.reloaded(None);
        assert_eq!((stage.serving().len(), stage.reloading()), (3, vec![]));
        for _ in 0..5 {
            stage.now.time = stage.now.time + Duration::from_millis(100);
            let count = |Endpoint { unit, .. }| {
                let errors = if unit == first { errors } else { 0 };
                Count { unit, requests: 10, errors, silent: false, unanswered: 0 }
            };
            stage.count(false, stage.serving().into_iter().map(count).collect());
        }
        stage.pass(secs(1));
        stage.go_on();
        for _ in 0..reloads {
            assert_eq!(stage.last_run().outcome(), None);
            assert_eq!(stage.reloaded(None).0 == first, errors > 0);
        }
        assert_eq!((stage.last_run().outcome(), stage.stops()), (Some(outcome), 0));
        let state = stage.fleet.state();
        assert!(
            state
                .units
                .of_step(&web())
                .all(|it| Some(it.edition) == state.steps.get(&web()).unwrap().current)
        );
    }
}

#[test]
fn a_new_leader_does_not_take_an_instance_that_stands_aside_for_the_last_one() {
    let mut stage = Stage::configured();
    stage.run(configured(2));
    stage.count(true, Vec::new());
    for _ in 0..3 {
        assert_eq!(load(&stage.records, stage.now).flush(stage.now).writes, []);
        stage.reloaded(None);
    }
}

#[test]
fn a_reload_that_fails_ends_the_run_and_one_that_is_cancelled_goes_no_further() {
    for cancelled in [false, true] {
        let mut stage = Stage::configured();
        stage.run(configured(2));
        stage.go_on();
        if cancelled {
            stage.ask(Request::Cancel(web().plan)).unwrap();
        }
        stage.reloaded(Some("it exited"));
        let outcome = if cancelled { RunOutcome::Cancelled } else { RunOutcome::Failed };
        assert_eq!(stage.last_run().outcome(), Some(outcome));
        assert_eq!((stage.serving().len(), stage.reloading(), stage.stops()), (3, vec![], 0));
    }
}

#[test]
fn an_instance_that_is_unready_for_a_while_disturbs_no_follower() {
    let mut stage = Stage::configured();
    let unit = stage.first_db();
    for state in [State::Running, State::Ready] {
        stage.restate(&unit, |status| status.state = state);
        assert_eq!((stage.serving().len(), stage.reloading()), (3, vec![]));
    }
}

#[test]
fn instances_that_ran_before_their_step_followed_are_given_the_present_addresses() {
    let following = |follows: bool| {
        let Intent::Apply(mut plan) = configured(1) else { unreachable!() };
        Arc::make_mut(plan.steps.get_mut(&web().step).unwrap()).follows.retain(|_, _| follows);
        Arc::make_mut(plan.steps.get_mut(&db().step).unwrap()).replicas =
            Replicas::Count(if follows { 1 } else { 2 });
        Intent::Apply(plan)
    };
    let mut stage = Stage::new(&["a"]);
    stage.run(following(false));
    stage.able_router();
    stage.run(Intent::Scale { service: db(), replicas: 1, checked: None });
    assert_eq!((stage.stops(), stage.reloading()), (1, vec![]));

    stage.run(following(true));
    stage.go_on();
    for _ in 0..3 {
        assert_eq!(stage.reloaded(None).1, 1);
    }
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn an_instance_is_stopped_only_once_each_follower_has_reloaded_or_been_replaced() {
    let mut stage = Stage::configured();
    stage.run(Intent::Scale { service: db(), replicas: 1, checked: None });
    stage.go_on();
    for _ in 0..2 {
        assert_eq!((stage.why_degraded(), stage.stops()), (Reason::StaleAddresses, 0));
        assert_eq!(stage.reloaded(None).1, 1);
    }
    let (failed, _) = stage.reloaded(Some("it exited"));
    assert!(stage.serving().iter().all(|endpoint| endpoint.unit != failed));
    assert_eq!(stage.stops(), 1, "requests from before the reloads get `drain.settle`");
    stage.pass(Drain::default().settle);
    assert_eq!(stage.outcomes(), [DrainOutcome::Clean, DrainOutcome::Assumed]);
    assert_eq!(
        (stage.serving().len(), stage.stops(), stage.why_degraded()),
        (3, 2, Reason::AsExpected)
    );
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn a_follower_whose_check_refuses_its_addresses_serves_on_and_is_asked_again() {
    let mut stage = Stage::configured();
    stage.run(Intent::Scale { service: db(), replicas: 1, checked: None });
    stage.go_on();
    let before: Vec<_> = (0..3).map(|_| stage.reloaded(Some(REFUSAL)).0).collect();
    assert_eq!((stage.serving().len(), stage.reloading(), stage.stops()), (3, vec![], 0));
    assert_eq!(stage.why_degraded(), Reason::StaleAddresses);
    stage.pass(secs(10));
    stage.go_on();
    assert_eq!(Vec::from_iter((0..3).map(|_| stage.reloaded(None).0)), before);
    assert_eq!(stage.why_degraded(), Reason::AsExpected);
}

#[test]
fn a_follower_on_a_lost_node_leaves_in_doubt_only_the_drains_of_instances_that_it_knew() {
    let Intent::Apply(mut plan) = configured(1) else { unreachable!() };
    for (name, step) in &mut plan.steps {
        let zone = if *name == db().step { "a" } else { "b" };
        let step = Arc::make_mut(step);
        *step = on(Step { replicas: Replicas::Count(1), ..step.clone() }, zone);
        step.follows.values_mut().for_each(|how| *how = OnChange::Restart);
    }
    let mut stage = Stage::zoned(&["a", "b", "c"]);
    stage.run(Intent::Apply(plan));
    stage.cut("b");
    stage.pass(secs(20));
    for _ in 0..2 {
        stage.run(Intent::Restart(db()));
        stage.pass(Drain::default().settle);
    }
    assert_eq!(stage.outcomes(), [DrainOutcome::Assumed, DrainOutcome::Unrouted]);
}

#[test]
fn new_files_with_a_scale_down_are_reloaded_by_the_instances_that_stay() {
    let mut stage = Stage::configured();
    let first = stage.serving().remove(0).unit;
    let Intent::Apply(mut plan) = configured(2) else { unreachable!() };
    Arc::make_mut(plan.steps.get_mut(&web().step).unwrap()).replicas = Replicas::Count(1);
    stage.run(Intent::Apply(plan));
    stage.count(true, Vec::new());
    assert_eq!(stage.reloaded(None).0, first);
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
    assert_eq!(Vec::from_iter(stage.serving().into_iter().map(|it| it.unit)), [first]);
}

#[test]
fn a_standby_gets_new_files_only_once_the_holder_has_taken_them() {
    let singleton = |content| {
        let Intent::Apply(mut plan) = configured(content) else { unreachable!() };
        let step = Arc::make_mut(plan.steps.get_mut(&web().step).unwrap());
        let Kind::Service(service) = &mut step.kind else { unreachable!() };
        service.singleton = true;
        Intent::Apply(plan)
    };
    let editions = |stage: &Stage| {
        let units = stage.fleet.state().units.of_step(&web());
        std::collections::BTreeSet::from_iter(units.map(|unit| unit.edition))
    };
    let mut stage = Stage::new(&["a"]);
    stage.run(singleton(1));
    stage.able_router();
    let first = editions(&stage);
    stage.run(singleton(2));
    stage.reloaded(Some("it exited"));
    assert_eq!(editions(&stage), first);
    stage.run(singleton(3));
    stage.reloaded(None);
    stage.count(true, Vec::new());
    assert!(editions(&stage).len() == 1 && editions(&stage) != first);
}

#[test]
fn an_instance_keeps_its_slot_from_a_rival_while_it_is_set_aside_for_a_reload() {
    let mut stage = Stage::configured();
    let Intent::Apply(mut plan) = configured(1) else { unreachable!() };
    let step = Arc::make_mut(plan.steps.get_mut(&web().step).unwrap());
    let Kind::Service(service) = &mut step.kind else { unreachable!() };
    (service.version, service.rollout.judge) = (Some("2".to_owned()), false);
    stage.run(Intent::Apply(plan));
    stage.ask(Request::Cancel(web().plan)).unwrap();
    stage.go_on();
    assert_eq!(stage.serving().len(), 4);

    stage.orders.clear();
    let unit = stage.first_db();
    stage.restate(&unit, |status| status.ports = [(String::new(), 9)].into());
    for _ in 0..3 {
        stage.reloaded(None);
    }
    assert_eq!((stage.serving().len(), stage.stops()), (4, 0));
}
