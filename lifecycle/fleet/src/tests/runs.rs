//! Jobs, resources and rollbacks.

use usher_model::agent::{Ending, Exit};
use usher_model::spec::{Cleanup, When};

use super::*;
use crate::record::RunOutcome::{Failed, Succeeded};
use crate::record::{ActionState, Phase, RunKind, TaskKind};

const ALWAYS: [When; 2] = [When::Install, When::Upgrade];

fn task(step: &str, kind: TaskKind) -> Vec<(String, TaskKind)> {
    vec![(step.to_owned(), kind)]
}

fn installed_version(stage: &Stage) -> String {
    stage.fleet.state().status(&web().plan).unwrap().versions[&web()].clone()
}

#[test]
fn a_service_starts_only_once_the_job_that_it_needs_has_succeeded() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([
        ("migrate", job(&ALWAYS, 1)),
        ("web", needing(version("1"), &["migrate"])),
    ])));
    stage.exit("migrate", 1);
    assert_eq!((stage.tasks(), stage.running("web").len()), (vec![], 0), "it pauses first");
    stage.pass(secs(1));
    stage.exit("migrate", 0);
    assert_eq!((stage.outcome(), stage.running("web").len()), (Some(Succeeded), 1));
}

#[test]
fn a_job_that_fails_for_good_keeps_its_output_and_lets_the_failure_jobs_run() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([
        ("migrate", job(&ALWAYS, 0)),
        ("page", job(&[When::Failure], 0)),
    ])));
    stage.exit("migrate", 3);
    assert_eq!(stage.tasks(), task("page", TaskKind::Job));
    stage.exit("page", 0);
    assert_eq!(stage.outcome(), Some(Failed));
    stage.fail_over();
    let run = stage.fleet.state().run(&web().plan, None).unwrap();
    let attempt = run.actions.iter().find_map(|view| view.action.attempts.first()).unwrap();
    assert_eq!(attempt.ending.as_ref().unwrap().output, "its last words");
}

#[test]
fn a_job_whose_node_is_lost_has_an_unknown_result_and_is_not_retried() {
    let mut stage = Stage::new(&["a", "b"]);
    stage.run(Intent::Apply(plan([("migrate", job(&ALWAYS, 5))])));
    stage.cut("a");
    stage.pass(TTL * 2);
    let (state, message) = stage.action(Phase::Install, "migrate");
    assert!(state == ActionState::Failed && message.contains("unknown"), "{message}");
    assert_eq!(stage.running("migrate"), ["a"]);
}

#[test]
fn a_job_that_is_applied_while_its_node_is_silent_starts_when_the_node_speaks() {
    let mut stage = Stage::new(&["a"]);
    let agents = std::mem::take(&mut stage.agents);
    stage.pass(TTL / 2 + secs(1));
    stage.run(Intent::Apply(plan([("migrate", job(&ALWAYS, 0))])));
    assert_eq!(stage.tasks(), []);
    stage.agents = agents;
    stage.pass(secs(1));
    assert_eq!(stage.tasks(), task("migrate", TaskKind::Job));
}

#[test]
fn a_resource_is_created_again_only_if_it_has_changed_and_is_deleted_after_its_users() {
    let mut stage = Stage::new(&["a"]);
    let with = |create, web| {
        Intent::Apply(plan([
            ("db", resource(create, &[])),
            ("web", needing(version(web), &["db"])),
        ]))
    };
    stage.run(with("create", "1"));
    stage.exit("db", 0);
    stage.run(with("create", "2"));
    assert_eq!(stage.action(Phase::Install, "db"), (ActionState::Done, "unchanged".to_owned()));
    stage.run(with("create again", "2"));
    assert_eq!(stage.tasks(), task("db", TaskKind::Create));
    stage.exit("db", 0);

    stage.run(Intent::Remove(web().plan));
    assert_eq!((stage.tasks(), stage.running("web").len()), (task("db", TaskKind::Delete), 0));
    stage.exit("db", 0);
    assert_eq!(stage.outcome(), Some(Succeeded));
}

#[test]
fn a_clean_up_keeps_a_resource_that_a_service_needs() {
    for (needs, deleted) in [(&["key"][..], false), (&[], true)] {
        let mut stage = Stage::new(&["a"]);
        let key = resource("create", &[Cleanup::OnSuccess]);
        stage.run(Intent::Apply(plan([("key", key), ("web", needing(version("1"), needs))])));
        stage.exit("key", 0);
        assert_eq!(stage.tasks() == task("key", TaskKind::Delete), deleted);
    }
}

#[test]
fn a_resource_for_all_nodes_is_created_on_one_that_joins_before_what_needs_it_starts_there() {
    let mut stage = Stage::new(&["a"]);
    let everywhere = |step| Step { replicas: Replicas::All, ..step };
    let (dir, web) =
        (everywhere(resource("create", &[])), everywhere(needing(version("1"), &["dir"])));
    stage.run(Intent::Apply(plan([("dir", dir), ("web", web)])));
    stage.exit("dir", 0);
    stage.connect("b");
    stage.exit("dir", 1);
    assert_eq!((stage.tasks(), stage.running("web")), (vec![], vec!["a".to_owned()]));
    stage.pass(secs(10));
    stage.exit("dir", 0);
    assert_eq!(stage.running("web"), ["a", "b"]);
}

#[test]
fn a_resource_outlasts_its_users_when_two_revisions_need_each_other_in_a_circle() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([
        ("db", resource("create", &[])),
        ("web", needing(version("1"), &["db"])),
    ])));
    stage.exit("db", 0);
    let router = stage.router("lb", false);
    stage.run(Intent::Apply(plan([
        ("db", resource("create again", &[])),
        ("web", needing(version("1"), &["db"])),
    ])));
    stage.exit("db", 0);
    // The upgrade turns the order round, and fails half way.
    let turned = [
        ("db", Step { uses: [web().step].into(), ..resource("create anew", &[]) }),
        ("web", version("2")),
    ];
    stage.run(Intent::Apply(plan(turned)));
    stage.exit("db", 1);
    assert_eq!(stage.outcome(), Some(Failed));

    stage.run(Intent::Remove(web().plan));
    assert_eq!(stage.tasks(), [], "the service has not drained yet");
    stage.follow(router);
    assert_eq!((stage.tasks(), stage.running("web").len()), (task("db", TaskKind::Delete), 0));
}

#[test]
fn each_rollback_goes_further_back_and_runs_only_the_rollback_jobs() {
    let mut stage = Stage::new(&["a"]);
    for number in ["1", "2", "3"] {
        stage.run(Intent::Apply(plan([
            ("undo", job(&[When::Rollback], 0)),
            ("web", version(number)),
        ])));
        assert_eq!(stage.outcome(), Some(Succeeded));
    }
    for expected in ["2", "1"] {
        stage.run(Intent::Rollback { plan: web().plan, to: None });
        stage.exit("undo", 0);
        assert_eq!(installed_version(&stage), expected);
    }
    let unknown = Intent::Rollback { plan: web().plan, to: Some(99) };
    assert!(matches!(
        stage.ask(Request::Run(unknown, RunOptions::default())),
        Err(Rejection::NotFound(_))
    ));
}

#[test]
fn a_failed_upgrade_is_rolled_back_if_its_plan_asks_and_a_cancelled_one_is_not() {
    for cancel in [false, true] {
        let mut stage = Stage::new(&["a"]);
        stage.run(Intent::Apply(plan([("web", version("1"))])));
        let upgrade = plan([("smoke", needing(job(&ALWAYS, 0), &["web"])), ("web", version("2"))]);
        stage.run(Intent::Apply(Plan { rollback_on_failure: true, ..upgrade }));
        if cancel {
            drop(stage.ask(Request::Cancel(web().plan)))
        } else {
            stage.exit("smoke", 1)
        }
        assert_eq!(stage.last_run().kind == RunKind::Rollback(1), !cancel);
        assert_eq!(installed_version(&stage), if cancel { "2" } else { "1" });
    }
}

#[test]
fn a_run_counts_all_its_drains_and_keeps_every_one_that_was_not_clean() {
    let mut stage = Stage::new(&["a"]);
    stage.large = true;
    stage.run(Intent::Apply(shop(60, |_| ())));
    stage.run(Intent::Restart(web()));
    stage.fail_over();
    let run = stage.fleet.state().run(&web().plan, None).unwrap();
    assert_eq!(run.actions[0].action.outcome_counts(), [(DrainOutcome::Unrouted, 60)].into());
    assert_eq!(run.actions[0].drains.len(), 60);
}

/// The newest instance of `web` crashes, and is ready again at once.
fn relapse(stage: &mut Stage) {
    let stream = *stage.agents.keys().next().unwrap();
    let mut running = stage.units["a"].values().filter(|status| status.state == State::Ready);
    let last_exit = Some(Ending { exit: Exit::Code(3), output: "its last words".to_owned() });
    let down = Status { last_exit, ..running.next_back().unwrap().clone() };
    let up = Status { incarnation: Incarnation(down.incarnation.0 + 1), ..down.clone() };
    for status in [Status { state: State::Restarting, ..down }, up] {
        stage.units.get_mut("a").unwrap().insert(status.unit.clone(), status.clone());
        stage.send(Input::AgentReport(stream, Report::Status(status)));
    }
}

/// A rollout of two instances, whose first new one is ready and not yet added by the router.
fn half_rolled() -> (Stage, StreamId, Vec<Endpoint>) {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(2, |_| ())));
    let (router, old) = (stage.router("lb", false), stage.serving());
    stage.run(Intent::Apply(shop(2, |service| service.version = Some("2".to_owned()))));
    (stage, router, old)
}

#[test]
fn a_release_that_keeps_crashing_after_it_is_ready_fails_and_replaces_nothing() {
    let (mut stage, router, old) = half_rolled();
    for _ in 0..3 {
        assert_eq!(stage.outcome(), None);
        relapse(&mut stage);
        stage.follow(router);
        stage.pass(secs(2));
    }
    let failure = stage.last_run().failure.clone().unwrap().message;
    assert!(failure.contains("status 3, 3 times soon after it was ready"), "{failure}");
    assert_eq!((stage.outcome(), stage.serving()), (Some(RunOutcome::Failed), old));
}

#[test]
fn a_new_instance_that_crashed_once_replaces_another_when_it_has_lasted() {
    let (mut stage, router, _) = half_rolled();
    relapse(&mut stage);
    stage.follow(router);
    stage.pass(secs(9));
    assert_eq!(stage.stops(), 0);
    stage.pass(secs(1));
    stage.follow(router);
    assert_eq!((stage.outcome(), stage.stops()), (Some(RunOutcome::Succeeded), 2));
}

#[test]
fn a_router_that_is_pointed_at_another_service_waits_for_it_unless_that_waits_for_the_router() {
    for (needs, waits) in [("migrate", true), ("lb", false)] {
        let mut stage = Stage::new(&["a"]);
        let lb = |service: &str| router_of(haproxy(), |it| it.service = service.parse().unwrap());
        stage.run(Intent::Apply(plan([("web", version("1")), ("lb", lb("shop/web"))])));
        let router = stage.router("shop/lb@a", false);
        stage.follow(router);
        stage.run(Intent::Apply(plan([
            ("migrate", job(&[When::Upgrade], 0)),
            ("app", needing(version("1"), &[needs])),
            ("lb", lb("shop/app")),
        ])));
        assert_eq!(stage.action(Phase::Install, "lb").0 == ActionState::Waiting, waits);
    }
}
