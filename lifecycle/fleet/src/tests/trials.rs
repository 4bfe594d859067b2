//! An upgrade is judged by what its routers count.

use usher_model::agent::{Ending, Exit};
use usher_model::route::{Abilities, Count};
use usher_model::spec::{Amount, CanaryStep, OnNodeLoss};

use super::*;
use crate::record::{Action, Finding, Phase, Unit};

pub fn release(replicas: u32, version: &str, change: impl FnOnce(&mut Service)) -> Intent {
    Intent::Apply(shop(replicas, |service| {
        service.version = Some(version.to_owned());
        change(service);
    }))
}

impl Stage {
    /// Release 1 is installed on these nodes, behind a router that counts and has weights.
    pub fn released(nodes: &[&str], replicas: u32, change: impl FnOnce(&mut Service)) -> Self {
        let mut stage = Self::new(nodes);
        stage.run(release(replicas, "1", change));
        stage.able_router();
        stage
    }

    pub fn able_router(&mut self) {
        let stream = StreamId(self.next());
        let hello = route::Hello { abilities: Abilities::ALL, ..Self::router_hello("lb", false) };
        self.routers = vec![stream];
        self.send(Input::RouterHello(stream, hello));
        self.go_on();
    }

    pub fn go_on(&mut self) {
        self.follow(self.routers[0]);
    }

    pub fn version_of(&self, unit: &UnitId) -> String {
        let state = self.fleet.state();
        state.spec_of(&state.units[unit]).unwrap().service().unwrap().version.clone().unwrap()
    }

    /// The version of each instance that serves, in order.
    pub fn versions(&self) -> String {
        let mut all: Vec<String> =
            self.serving().iter().map(|it| self.version_of(&it.unit)).collect();
        all.sort();
        all.concat()
    }

    /// A tenth of a second, in which each instance answers ten requests and release 2 fails so many.
    pub fn look(&mut self, errors: u64) {
        self.now.time = self.now.time + Duration::from_millis(100);
        let count = |Endpoint { unit, .. }| {
            let errors = if self.version_of(&unit) == "2" { errors } else { 0 };
            Count { unit, requests: 10, errors, silent: false, unanswered: 0 }
        };
        let counts = self.serving().into_iter().map(count).collect();
        self.count(false, counts);
    }

    pub fn count(&mut self, idle: bool, counts: Vec<Count>) {
        self.send(Input::RouterConfirmation(
            self.routers[0],
            Confirmation::Counts { idle, counts },
        ));
        self.go_on();
    }

    /// So many looks, after which each agent answers a ping.
    pub fn looks(&mut self, looks: usize, errors: u64) {
        (0..looks).for_each(|_| self.look(errors));
        self.pass(secs(1));
        self.go_on();
    }

    pub fn waits(&self) -> String {
        let status = self.fleet.state().status(&web().plan).unwrap();
        usher_model::text::list(&status.steps[0].waits)
    }

    pub fn rollout(&self) -> Action {
        let run = self.fleet.state().run(&web().plan, None).unwrap();
        run.actions.iter().find(|it| it.action.id.phase == Phase::Install).unwrap().action.clone()
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.rollout().legs.iter().map(|leg| leg.finding).collect()
    }

    pub fn instance(&self, version: &str) -> Unit {
        let serving = self.serving().into_iter().find(|it| self.version_of(&it.unit) == version);
        self.fleet.state().units[&serving.expect("such an instance").unit].clone()
    }

    pub fn change(&mut self, unit: &Unit, change: impl FnOnce(&mut Status)) {
        let status = self.units.get_mut(unit.node.as_str()).unwrap().get_mut(&unit.id).unwrap();
        change(status);
        let (report, stream) =
            (Report::Status(status.clone()), self.fleet.state().agent_stream(&unit.node));
        self.send(Input::AgentReport(stream.unwrap(), report));
    }
}

#[test]
fn a_release_that_fails_every_request_is_withdrawn_before_an_old_instance_stops() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |_| ()));
    stage.looks(3, 10);
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Failed), "111".into()));
    let action = stage.rollout();
    assert_eq!(action.message, "the new release failed 30 of 30 requests, and the old one 0 of 90");
    assert_eq!(
        (stage.outcomes().len(), action.attempts.len(), stage.findings()),
        (1, 1, vec![Finding::Bad])
    );
}

#[test]
fn a_node_that_is_back_from_a_reboot_before_it_was_missed_fails_no_release() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |_| ()));
    (0..3).for_each(|_| stage.look(10));
    assert!(stage.waits().contains("a sign of life"), "{}", stage.waits());
    stage.units.get_mut("a").unwrap().values_mut().for_each(|it| it.state = State::Prepared);
    stage.connect("a");
    assert_eq!((stage.outcome(), stage.findings()), (None, Vec::new()));
}

#[test]
fn a_hello_is_no_answer_to_the_judges_ping_whatever_it_says_of_the_instances() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |_| ()));
    (0..3).for_each(|_| stage.look(10));
    stage.connect("a");
    assert_eq!((stage.outcome(), stage.findings()), (None, Vec::new()));
}

#[test]
fn a_good_release_rolls_after_fifty_answers_or_its_watch() {
    for (looks, seconds, finding) in [(5, 0, Finding::Passed), (1, 5, Finding::Inconclusive)] {
        let mut stage = Stage::released(&["a"], 3, |_| ());
        stage.run(release(3, "2", |_| ()));
        stage.go_on();
        assert_eq!((stage.versions(), stage.stops()), ("1112".into(), 0));
        (0..looks).for_each(|_| stage.look(0));
        stage.pass(secs(seconds));
        stage.go_on();
        assert_eq!(
            (stage.outcome(), stage.versions()),
            (Some(RunOutcome::Succeeded), "222".into())
        );
        assert_eq!(stage.findings(), [finding]);
    }
}

#[test]
fn with_a_request_every_second_a_bad_release_is_watched_until_it_is_found_out() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |_| ()));
    for turn in 0..60 {
        let serving = stage.serving();
        let unit = serving[turn % serving.len()].unit.clone();
        let errors = u64::from(stage.version_of(&unit) == "2");
        stage.count(false, vec![Count { unit, requests: 1, errors, silent: false, unanswered: 0 }]);
        stage.pass(secs(1));
    }
    assert_eq!((stage.findings(), stage.outcomes().len()), (vec![Finding::Bad], 1));
}

#[test]
fn a_release_that_fails_all_of_its_few_requests_does_not_outwait_the_judge() {
    for (errors, finding) in [(3, Finding::Bad), (2, Finding::Inconclusive)] {
        let mut stage = Stage::released(&["a"], 3, |_| ());
        stage.run(release(3, "2", |_| ()));
        let (new, old) = (stage.instance("2").id, stage.instance("1").id);
        let count = |unit: &UnitId, requests, errors| Count {
            unit: unit.clone(),
            requests,
            errors,
            silent: false,
            unanswered: 0,
        };
        for _ in 0..errors {
            stage.count(false, vec![count(&new, 1, 1), count(&old, 3, 0)]);
            stage.pass(secs(1));
        }
        for _ in 0..70 {
            stage.pass(secs(1));
            stage.go_on();
        }
        assert_eq!(stage.findings(), [finding]);
        assert_eq!(stage.versions(), if finding == Finding::Bad { "111" } else { "222" });
    }
}

#[test]
fn a_long_watch_is_kept_though_the_service_has_been_idle_for_a_while() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |it| it.rollout.watch = secs(120)));
    stage.count(true, Vec::new());
    assert_eq!((stage.versions(), stage.stops()), ("1112".into(), 0));
    stage.looks(3, 10);
    assert_eq!(stage.findings(), [Finding::Bad]);
}

#[test]
fn nothing_waits_in_an_idle_service_a_restart_a_rollback_or_with_no_judge() {
    let mut stage = Stage::released(&["a"], 3, |_| ());
    stage.run(release(3, "2", |_| ()));
    stage.count(true, Vec::new());
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
    let rollback = Intent::Rollback { plan: web().plan, to: None };
    for intent in [Intent::Restart(web()), rollback, release(3, "3", |it| it.rollout.judge = false)]
    {
        stage.run(intent);
        stage.go_on();
        assert_eq!((stage.outcome(), stage.findings()), (Some(RunOutcome::Succeeded), vec![]));
    }
}

#[test]
fn a_router_that_cannot_see_answers_is_named() {
    let mut stage = Stage::new(&["a"]);
    stage.run(release(2, "1", |_| ()));
    stage.router("nginx", false);
    stage.run(release(2, "2", |_| ()));
    stage.go_on();
    let leg = stage.rollout().legs.remove(0);
    assert_eq!((leg.finding, leg.unjudged), (Finding::Unjudged, vec!["nginx".parse().unwrap()]));
}

#[test]
fn the_only_instance_of_a_pinned_service_is_judged_with_none_to_compare_with() {
    let pinned = |service: &mut Service| service.on_node_loss = OnNodeLoss::Wait;
    let mut stage = Stage::released(&["a"], 1, pinned);
    stage.run(release(1, "2", pinned));
    stage.go_on();
    assert_eq!((stage.outcome(), stage.versions()), (None, "2".into()));
    stage.looks(3, 10);
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Failed), "1".into()));
}

#[test]
fn a_new_instance_that_answers_nothing_fails_its_release() {
    let mut stage = Stage::released(&["a"], 2, |_| ());
    stage.run(release(2, "2", |_| ()));
    let unit = stage.instance("2").id;
    stage.count(false, vec![Count { unit, requests: 0, errors: 0, silent: true, unanswered: 0 }]);
    stage.looks(0, 0);
    assert!(stage.rollout().message.contains("answers nothing"));
    assert_eq!(stage.versions(), "11");
}

#[test]
fn instances_that_crash_or_end_after_they_were_ready_withdraw_their_release() {
    for (state, times) in [(State::Restarting, 3), (State::Exited, 1)] {
        let mut stage = Stage::released(&["a"], 3, |_| ());
        stage.run(release(3, "2", |it| it.rollout.watch = secs(600)));
        stage.look(0);
        for _ in 0..times {
            assert_eq!(stage.outcome(), None);
            let unit = stage.instance("2");
            stage.change(&unit, |status| {
                status.state = state.clone();
                status.last_exit = Some(Ending { exit: Exit::Code(1), output: "oops".into() });
            });
            stage.go_on();
            if stage.outcome().is_none() {
                stage.change(&unit, |it| {
                    (it.state, it.incarnation.0) = (State::Ready, it.incarnation.0 + 1)
                });
                stage.pass(secs(20));
            }
        }
        assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Failed), "111".into()));
        assert_eq!(stage.rollout().attempts[0].ending.as_ref().unwrap().output, "oops");
    }
}

#[test]
fn new_instances_that_hold_every_request_are_given_as_long_as_old_ones_take() {
    // Old instances that hold 3,000 requests and answer 100 a second take 30 s for each.
    for (old_held, answers_after, succeeds) in [(1, 20, false), (3000, 30, true), (3000, 99, false)]
    {
        let mut stage = Stage::released(&["a"], 1, |_| ());
        stage.run(release(1, "2", |_| ()));
        let (old, new) = (stage.instance("1").id, stage.instance("2").id);
        for look in 0..700 {
            let count = |unit: &UnitId, requests, unanswered| Count {
                unit: unit.clone(),
                requests,
                errors: 0,
                silent: false,
                unanswered,
            };
            let answers = if look < 10 * answers_after { 0 } else { 10 };
            stage.count(false, vec![count(&old, 10, old_held), count(&new, answers, 5)]);
            stage.pass(secs(u64::from(look % 10 == 9)));
        }
        assert_eq!(stage.outcome().map(|it| it == RunOutcome::Succeeded), Some(succeeds));
        assert_eq!(stage.serving()[0].unit, if succeeds { new } else { old });
    }
}

#[test]
fn a_rate_above_max_errors_passes_no_short_canary() {
    let mut stage = Stage::released(&["a"], 2, |_| ());
    stage.run(release(2, "2", |it| {
        (it.rollout.judge, it.rollout.max_errors) = (false, Some("8%".parse().unwrap()));
        it.rollout.canary = vec![CanaryStep { wait: secs(1), ..CanaryStep::new(Amount::Count(1)) }];
    }));
    (0..7).for_each(|_| stage.looks(1, 1));
    assert_eq!(stage.outcome(), None);
    stage.pass(secs(60));
    stage.go_on();
    assert_eq!((stage.findings(), stage.versions()), (vec![Finding::Bad], "11".into()));
}

#[test]
fn a_bad_release_needs_no_permit_unless_it_is_pinned_and_then_it_gets_next_to_no_requests() {
    let guarded = |service: &mut Service| service.stop.permit = Some(shell("permit"));
    let mut stage = Stage::released(&["a"], 2, guarded);
    stage.run(release(2, "2", guarded));
    stage.looks(3, 10);
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Failed), "11".into()));

    let pinned = |service: &mut Service| {
        guarded(service);
        service.on_node_loss = OnNodeLoss::Wait;
    };
    let mut stage = Stage::released(&["a", "b"], 2, pinned);
    stage.run(release(2, "2", pinned));
    stage.reply("permit", 0, "");
    stage.looks(3, 10);
    stage.reply("permit", 1, "it lags");
    assert_eq!(stage.instance("2").endpoint.unwrap().weight, Some(1));
    let degraded = stage.fleet.state().status(&web().plan).unwrap().conditions.remove(2);
    assert!(degraded.status && degraded.message.contains("still serves"), "{degraded:?}");
    stage.pass(secs(1));
    stage.reply("permit", 0, "");
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Failed), "11".into()));
}

#[test]
fn a_leg_says_whether_there_were_clients_though_nothing_was_counted() {
    for idle in [true, false] {
        let mut stage = Stage::released(&["a"], 1, |_| ());
        stage.run(release(1, "2", |_| ()));
        stage.count(idle, Vec::new());
        stage.pass(secs(5));
        stage.go_on();
        let leg = &stage.rollout().legs[0];
        assert_eq!((leg.finding, leg.in_use), (Finding::Inconclusive, !idle));
    }
}
