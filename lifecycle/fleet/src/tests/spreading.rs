//! Spreading a service again after a node's resume.

use usher_model::spec::{Amount, OnNodeLoss};

use super::*;

/// On the nodes a, b and c, of which a is drained.
fn drained(replicas: u32, change: impl FnOnce(&mut Service)) -> Stage {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(replicas, change)));
    stage.drain_node("a", true).unwrap();
    assert_eq!(stage.node_state("a"), "drained");
    stage.orders.clear();
    stage
}

fn resume(stage: &mut Stage, node: &str) {
    stage.ask(Request::ResumeNode(node.parse().unwrap())).unwrap();
}

fn is_settled(stage: &Stage, node: &str) -> bool {
    stage.fleet.state().node(&node.parse().unwrap()).unwrap().waits.is_empty()
}

#[test]
fn what_a_drain_displaced_goes_back_one_at_a_time_each_after_its_successor_is_routed() {
    let mut stage = drained(6, |it| it.rollout.max_unavailable = Some(Amount::Count(2)));
    stage.fail_over();
    ["a", "b", "c"].into_iter().for_each(|node| stage.connect(node));
    let router = stage.router("edge", false);
    let first: Vec<_> = stage.serving().into_iter().filter(|it| it.unit.serial <= 7).collect();
    assert_eq!(first.len(), 4);
    resume(&mut stage, "a");
    assert_eq!((stage.serving().len(), is_settled(&stage, "a")), (7, false));
    stage.follow(router);
    assert_eq!(stage.running("web"), ["a", "a", "b", "b", "c", "c"]);
    assert!(first.iter().all(|it| stage.serving().contains(it)) && is_settled(&stage, "a"));
    stage.pass(secs(700));
    assert_eq!(stage.outcomes()[2..], [DrainOutcome::Clean; 2]);
}

#[test]
fn a_service_that_is_even_pinned_or_a_singleton_is_left_as_it_is() {
    type Change = fn(&mut Service);
    let changes: [(u32, Change); 3] =
        [(2, |_| ()), (3, |it| it.on_node_loss = OnNodeLoss::Wait), (3, |it| it.singleton = true)];
    for (replicas, change) in changes {
        let mut stage = drained(replicas, change);
        resume(&mut stage, "a");
        stage.pass(secs(5));
        assert_eq!(stage.stops(), 0);
        assert!(stage.fleet.state().units.all().all(|unit| unit.displaced.is_none()));
    }
}

#[test]
fn a_service_that_was_lopsided_before_the_drain_stays_so() {
    let mut stage = Stage::new(&["b"]);
    stage.run(Intent::Apply(shop(3, |_| ())));
    stage.connect("a");
    stage.drain_node("a", false).unwrap();
    resume(&mut stage, "a");
    assert_eq!(stage.running("web"), ["b", "b", "b"]);
}

#[test]
fn an_upgrade_and_a_second_drain_before_the_resume_lose_no_way_back() {
    let mut stage = drained(3, |_| ());
    stage.run(Intent::Apply(shop(3, |it| it.version = Some("2".into()))));
    stage.drain_node("b", false).unwrap();
    assert_eq!(stage.running("web"), ["c", "c", "c"]);
    resume(&mut stage, "b");
    resume(&mut stage, "a");
    assert_eq!(stage.running("web"), ["a", "b", "c"]);
}

#[test]
fn with_no_surge_the_old_instance_goes_first_within_the_budget() {
    let mut stage = drained(3, |it| {
        (it.rollout.surge, it.rollout.max_unavailable) =
            (Some(Amount::Count(0)), Some(Amount::Count(1)));
    });
    resume(&mut stage, "a");
    let order = |it: &&Order| matches!(it, Order::Start { .. } | Order::Stop { .. });
    assert!(matches!(stage.orders.iter().find(order), Some(Order::Stop { .. })));
    assert_eq!(stage.running("web"), ["a", "b", "c"]);
}

#[test]
fn a_node_on_which_nothing_gets_ready_costs_no_instance_and_is_tried_once() {
    let mut stage = drained(3, |it| it.rollout.max_unavailable = Some(Amount::Count(1)));
    let before = stage.serving();
    // Its agent is heard from, but does nothing that it is told.
    stage.units.remove("a");
    resume(&mut stage, "a");
    stage.pass(Step::DEFAULT_DEADLINE + secs(1));
    let mut events = stage.fleet.state().events(0);
    assert!(events.any(|it| it.message.contains("its move back to a was given up")));
    drop(events);
    stage.connect("a");
    stage.pass(secs(700));
    assert_eq!((stage.serving(), is_settled(&stage, "a")), (before, true));
}

#[test]
fn a_second_drain_of_the_node_puts_the_move_off_until_the_next_resume() {
    let mut stage = drained(3, |_| ());
    let (before, router) = (stage.serving(), stage.router("edge", false));
    resume(&mut stage, "a");
    stage.drain_node("a", false).unwrap();
    stage.follow(router);
    assert_eq!((stage.serving(), stage.node_state("a")), (before, "drained"));
    resume(&mut stage, "a");
    stage.follow(router);
    assert_eq!(stage.running("web"), ["a", "b", "c"]);
}
