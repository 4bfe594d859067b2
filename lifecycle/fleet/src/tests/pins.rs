//! Data and quorum are never given up unasked.

use usher_model::spec::OnNodeLoss;

use super::*;
use crate::record::RunOutcome::{Cancelled, Succeeded};

fn pinned(replicas: Replicas, version: &str) -> Step {
    let step =
        service(|it| (it.on_node_loss, it.version) = (OnNodeLoss::Wait, Some(version.to_owned())));
    Step { replicas, ..step }
}

fn database(zone: &str) -> Intent {
    Intent::Apply(plan([("web", on(pinned(Replicas::Count(1), "1"), zone))]))
}

fn moving(intent: Intent) -> Request {
    Request::Run(intent, RunOptions { moves: [web().step].into(), ..RunOptions::default() })
}

#[track_caller]
fn assert_refused(answer: Result<Answer, Rejection>, flag: &str) {
    assert!(
        matches!(&answer, Err(Rejection::Precondition(why)) if why.contains(flag)),
        "{answer:?}"
    );
}

#[test]
fn a_typo_in_its_nodes_label_leaves_a_pinned_instance_there_and_the_plan_degraded() {
    let mut stage = Stage::new(&[]);
    ["a", "b"].iter().for_each(|node| stage.connect_in(node, "db"));
    stage.run(database("db"));
    stage.connect_in("a", "bd");
    assert_eq!(
        (stage.running("web"), stage.conditions()),
        (vec!["a".into()], vec![true, false, true])
    );
    stage.run(Intent::Restart(web()));
    assert_eq!((stage.running("web"), stage.outcome()), (vec!["a".into()], Some(Succeeded)));
    stage.connect_in("a", "db");
    assert_eq!((stage.stops(), stage.conditions()), (1, vec![true, false, false]));

    stage.connect_in("a", "bd");
    stage.ask(moving(database("db"))).unwrap();
    assert_eq!(
        (stage.running("web"), stage.conditions()),
        (vec!["b".into()], vec![true, false, false])
    );
}

#[test]
fn a_changed_selector_moves_a_pinned_instance_only_with_consent_and_so_does_a_rollback() {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(database("a"));
    let commits = stage.commits;
    assert_refused(stage.ask(Request::Run(database("b"), RunOptions::default())), "--move web");
    assert_eq!(stage.commits, commits);
    stage.ask(moving(database("b"))).unwrap();
    assert_eq!(stage.running("web"), ["b"]);

    let back = || Intent::Rollback { plan: web().plan, to: None };
    assert_refused(stage.ask(Request::Run(back(), RunOptions::default())), "--move web");
    stage.ask(moving(back())).unwrap();
    assert_eq!(stage.running("web"), ["a"]);
}

#[test]
fn a_move_that_is_cancelled_leaves_the_pin_with_the_data() {
    let mut stage = Stage::zoned(&["a"]);
    stage.run(database("a"));
    stage.ask(moving(database("nowhere"))).unwrap();
    stage.ask(Request::Cancel(web().plan)).unwrap();
    stage.connect_in("b", "a");
    stage.run(Intent::Restart(web()));
    assert_eq!(stage.fleet.state().runs(&web().plan).unwrap()[1].outcome(), Some(Cancelled));
    assert_eq!(stage.running("web"), ["a"]);
}

#[test]
fn a_drained_member_still_counts_against_the_budget() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(plan([("web", pinned(Replicas::All, "1"))])));
    ["a", "b"].iter().for_each(|node| drop(stage.drain_node(node, false).unwrap()));
    assert_eq!((stage.node_state("a"), stage.node_state("b")), ("drained", "draining"));
    let step = stage.fleet.state().status(&web().plan).unwrap().steps.remove(0);
    assert_eq!((step.ready, step.desired), (2, 3));

    stage.ask(Request::ResumeNode("a".parse().unwrap())).unwrap();
    assert_eq!(
        (stage.running("web"), stage.node_state("b")),
        (vec!["a".into(), "c".into()], "drained")
    );
}

#[test]
fn the_node_of_an_only_pinned_instance_is_drained_only_with_consent() {
    let mut stage = Stage::zoned(&["a"]);
    stage.run(database("a"));
    assert_refused(stage.drain_node("a", false), "--allow-outage");
    assert_eq!((stage.node_state("a"), stage.stops()), ("up", 0));
    stage.drain_node("a", true).unwrap();
    assert_eq!(stage.node_state("a"), "drained");
}

#[test]
fn several_pinned_instances_on_one_node_roll_one_at_a_time() {
    let mut stage = Stage::new(&["a"]);
    for version in ["1", "2"] {
        stage.run(Intent::Apply(plan([("web", pinned(Replicas::Count(3), version))])));
        assert_eq!((stage.outcome(), stage.running("web").len()), (Some(Succeeded), 3));
    }
}

#[test]
fn a_port_that_becomes_fixed_takes_consent_to_part_two_pins() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("web", pinned(Replicas::Count(2), "1"))])));
    stage.connect("b");
    let fixed = service(|it| {
        (it.on_node_loss, it.ports) = (OnNodeLoss::Wait, [(String::new(), Port::Fixed(80))].into())
    });
    let apply =
        || Intent::Apply(plan([("web", Step { replicas: Replicas::Count(2), ..fixed.clone() })]));
    assert_refused(stage.ask(Request::Run(apply(), RunOptions::default())), "--move web");
    stage.ask(moving(apply())).unwrap();
    assert_eq!(
        (stage.outcome(), stage.running("web")),
        (Some(Succeeded), vec!["a".into(), "b".into()])
    );
}

#[test]
fn scaling_up_again_finds_the_data() {
    let mut stage = Stage::new(&["c", "d"]);
    let scale = |count| Intent::Apply(plan([("web", pinned(Replicas::Count(count), "1"))]));
    stage.run(scale(2));
    stage.run(scale(0));
    ["a", "b"].iter().for_each(|node| stage.connect(node));
    stage.run(scale(2));
    assert_eq!(stage.running("web"), ["c", "d"]);
}

#[test]
fn a_move_to_every_node_of_another_zone_leaves_no_pin_of_a_node_that_had_two() {
    let mut stage = Stage::zoned(&["a"]);
    stage.run(Intent::Apply(plan([("web", pinned(Replicas::Count(2), "1"))])));
    stage.connect_in("b", "b");
    stage.ask(moving(Intent::Apply(plan([("web", on(pinned(Replicas::All, "1"), "b"))])))).unwrap();
    assert_eq!((stage.outcome(), stage.running("web")), (Some(Succeeded), vec!["b".into()]));
}

/// The node of each ordinal.
fn members(stage: &Stage) -> Vec<(Option<u32>, String)> {
    let units = stage.fleet.state().units.of_step(&web()).filter(|unit| unit.is_wanted());
    let mut members: Vec<_> = units.map(|unit| (unit.slot, unit.node.to_string())).collect();
    members.sort();
    members
}

#[test]
fn a_service_that_is_removed_and_installed_again_finds_its_data() {
    for replicas in [Replicas::Count(2), Replicas::All] {
        let mut stage = Stage::new(&["c", "d"]);
        let install = || Intent::Apply(plan([("web", pinned(replicas, "1"))]));
        stage.run(install());
        let before = members(&stage);
        stage.run(Intent::Remove(web().plan));
        stage.fail_over();
        ["a", "b", "c", "d"].iter().for_each(|node| stage.connect(node));
        stage.run(install());
        assert_eq!((stage.outcome(), &members(&stage)[..2]), (Some(Succeeded), &before[..]));
    }
}

#[test]
fn it_is_installed_away_from_that_data_only_with_consent_or_once_the_node_is_forgotten() {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(database("a"));
    stage.run(Intent::Apply(plan([("other", version("1"))])));
    assert_refused(stage.ask(Request::Run(database("b"), RunOptions::default())), "--move web");
    stage.ask(moving(database("b"))).unwrap();
    assert_eq!(stage.running("web"), ["b"]);

    stage.run(Intent::Remove(web().plan));
    stage.cut("b");
    stage.pass(TTL * 2);
    stage.ask(Request::ForgetNode("b".parse().unwrap())).unwrap();
    stage.run(database("a"));
    assert_eq!(stage.running("web"), ["a"]);
    assert!(!stage.records.contains_key("remains/shop/web"));
}
