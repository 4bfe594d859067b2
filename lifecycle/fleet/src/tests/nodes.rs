use usher_model::agent::Refusal;
use usher_model::spec::{Amount, OnNodeLoss};

use super::*;
use crate::Wait;

fn nodes_serving(stage: &Stage) -> Vec<String> {
    let mut nodes: Vec<_> =
        stage.serving().iter().map(|endpoint| endpoint.node.to_string()).collect();
    nodes.sort();
    nodes
}

fn states(stage: &Stage) -> Vec<&'static str> {
    stage.fleet.state().nodes().iter().map(|view| view.node.state().name()).collect()
}

fn drain(node: &str) -> Request {
    Request::DrainNode {
        node: node.parse().unwrap(),
        force: false,
        allow_outage: false,
        deadline: secs(60),
    }
}

#[test]
fn a_lost_instance_is_replaced_and_then_stopped_when_its_node_returns() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(2, |_| ())));
    stage.cut("a");
    stage.pass(TTL - secs(1));
    assert_eq!(nodes_serving(&stage), ["a", "b"]);
    stage.pass(secs(1));
    assert_eq!(nodes_serving(&stage), ["b", "c"]);
    stage.connect("a");
    assert_eq!((nodes_serving(&stage).len(), stage.units["a"].len()), (2, 0));
}

#[test]
fn a_services_last_endpoint_outlasts_its_node_and_is_adopted_again() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let before = stage.fleet.state().endpoints(&web());
    stage.cut("a");
    stage.pass(TTL);
    assert_eq!(states(&stage), ["lost"]);
    stage.connect("a");
    assert_eq!((stage.fleet.state().endpoints(&web()), stage.stops()), (before, 0));
}

#[test]
fn a_pinned_instance_waits_for_its_node_until_that_is_forgotten() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(2, |service| service.on_node_loss = OnNodeLoss::Wait)));
    stage.cut("a");
    stage.pass(TTL * 3);
    assert_eq!(nodes_serving(&stage), ["b"]);
    let status = stage.fleet.state().status(&web().plan).unwrap();
    assert_eq!(
        status.steps[0].waits,
        [Wait::Node("a".parse().unwrap(), crate::record::NodeState::Lost)]
    );
    stage.ask(Request::ForgetNode("a".parse().unwrap())).unwrap();
    assert_eq!(nodes_serving(&stage), ["b", "c"]);
}

#[test]
fn no_node_expires_while_most_are_silent_and_stragglers_get_time_afterwards() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.cut("a");
    stage.cut("b");
    stage.pass(TTL * 5);
    assert_eq!((states(&stage), stage.fleet.state().warnings().len()), (vec!["up"; 3], 1));
    stage.connect("a");
    stage.pass(TTL / 2);
    assert_eq!((states(&stage), stage.fleet.state().warnings().len()), (vec!["up"; 3], 0));
    stage.pass(TTL);
    assert_eq!(states(&stage), ["up", "lost", "up"]);
}

#[test]
fn no_node_expires_while_others_are_still_finding_a_new_leader() {
    let mut stage = Stage::new(&["a", "b", "c", "d", "e", "f", "g", "h", "gone"]);
    stage.fail_over();
    ["a", "b", "c", "d", "e"].into_iter().for_each(|node| stage.connect(node));
    stage.pass(TTL - secs(1));
    for node in ["f", "g", "h"] {
        stage.connect(node);
        stage.pass(secs(1));
    }
    assert_eq!(states(&stage), ["up"; 9]);
    stage.pass(TTL / 5);
    assert_eq!(states(&stage).iter().filter(|state| **state == "lost").count(), 1);
}

#[test]
fn no_node_expires_while_others_are_still_returning_from_a_mass_silence() {
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "gone"];
    for (silence, lull) in [(TTL - secs(1), secs(0)), (TTL, TTL - secs(1))] {
        let mut stage = Stage::new(&nodes);
        stage.pass(TTL * 10);
        nodes.iter().for_each(|node| stage.cut(node));
        stage.pass(silence);
        nodes[..8].iter().for_each(|node| stage.connect(node));
        stage.pass(lull);
        for node in &nodes[8..15] {
            stage.connect(node);
            stage.pass(secs(1));
        }
        assert_eq!(states(&stage), ["up"; 16]);
        stage.pass(TTL / 5);
        assert_eq!(states(&stage).iter().filter(|state| **state == "lost").count(), 1);
    }
}

#[test]
fn a_large_plan_on_a_large_fleet_is_placed_over_several_flushes() {
    let mut stage = Stage::new(&[]);
    stage.large = true;
    (0..400).for_each(|node| stage.connect(&format!("n{node}")));
    let mut plan = shop(1, |_| ());
    let step = plan.steps[&web().step].clone();
    plan.steps.extend((1..300).map(|n| (format!("s{n}").parse().unwrap(), step.clone())));
    stage.run(Intent::Apply(plan));
    assert!((1..300).contains(&stage.fleet.state().units.all().count()));
    stage.pass(secs(1));
    assert_eq!(stage.fleet.state().units.all().count(), 300);
    assert!(stage.last_run().ended.is_some() && stage.last_run().failure.is_none());
}

#[test]
fn a_leader_that_was_paused_does_not_blame_its_nodes() {
    let mut stage = Stage::new(&["a"]);
    stage.now.time = stage.now.time + TTL * 3;
    stage.flush();
    assert_eq!(states(&stage), ["up"]);
}

#[test]
fn drains_of_two_nodes_share_one_budget() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(3, |service| service.on_node_loss = OnNodeLoss::Wait)));
    stage.ask(drain("a")).unwrap();
    stage.ask(drain("b")).unwrap();
    assert_eq!(states(&stage), ["drained", "draining", "up"]);
    stage.ask(Request::ResumeNode("a".parse().unwrap())).unwrap();
    assert_eq!(states(&stage), ["up", "drained", "up"]);
    assert_eq!(nodes_serving(&stage), ["a", "c"]);
}

#[test]
fn a_drain_with_nowhere_to_move_to_fails_at_its_deadline_and_stops_nothing() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    stage.ask(drain("a")).unwrap();
    stage.pass(secs(60));
    assert_eq!((states(&stage), stage.stops()), (vec!["cordoned"], 0));
}

#[test]
fn what_a_failed_first_install_left_serving_has_its_budget_in_a_drain() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(4, |service| {
        service.ports = [(String::new(), Port::Fixed(80))].into();
        service.rollout.max_unavailable = Some(Amount::Count(2));
    })));
    stage.ask(Request::Cancel(web().plan)).unwrap();
    assert!(stage.last_run().ended.is_some());
    stage.ask(drain("a")).unwrap();
    stage.ask(drain("b")).unwrap();
    assert_eq!(states(&stage), ["drained", "draining", "up"]);
    let waits = [Wait::Budget { available: 2, floor: 2 }, Wait::Install];
    assert_eq!(stage.fleet.state().status(&web().plan).unwrap().steps[0].waits, waits);

    stage.run(Intent::Apply(shop(1, |_| ())));
    assert_eq!(states(&stage), ["drained", "drained", "up"]);
}

#[test]
fn a_fixed_port_rolls_through_a_spare_node_with_no_dip() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(shop(2, |service| {
        service.ports = [(String::new(), Port::Fixed(80))].into()
    })));
    stage.orders.clear();
    stage.run(Intent::Restart(web()));
    let moves = stage.orders.iter().filter_map(|order| match order {
        Order::Start { .. } => Some("start"),
        Order::Stop { .. } => Some("stop"),
        _ => None,
    });
    assert_eq!(moves.collect::<Vec<_>>(), ["start", "stop", "start", "stop"]);
}

#[test]
fn a_name_is_refused_to_another_journal_and_a_store_to_another_cluster() {
    let mut stage = Stage::new(&["a"]);
    let refusal = |stage: &mut Stage, change: fn(&mut Hello)| {
        let (stream, mut hello) = (StreamId(stage.next()), stage.hello("a"));
        change(&mut hello);
        stage.send(Input::AgentHello(stream, hello));
        let Some(Order::Refused(refusal)) = stage.orders.pop() else { return None };
        Some(refusal)
    };
    let stranger: fn(&mut Hello) = |hello| hello.journal = Nonce(2);
    let foreigner = refusal(&mut stage, |hello| hello.cluster = "two".parse().ok());
    assert!(matches!(foreigner, Some(Refusal::OtherCluster(_))));
    assert_eq!(refusal(&mut stage, stranger), Some(Refusal::NameTaken));
    stage.cut("a");
    stage.pass(TTL / 2);
    assert_eq!(refusal(&mut stage, stranger), Some(Refusal::NameHeld));
    stage.pass(TTL / 2);
    assert_eq!(refusal(&mut stage, stranger), None);
}

#[test]
fn on_a_resumed_node_a_replica_waits_for_that_nodes_own_replica_of_what_it_needs() {
    use usher_model::spec::When;
    let everywhere = |step| Step { replicas: Replicas::All, ..step };
    for (state, failures) in [(State::Ready, 0), (State::Restarting, 1)] {
        let mut stage = Stage::new(&["a", "b"]);
        stage.run(Intent::Apply(plan([
            ("proxy", everywhere(version("1"))),
            ("warm", needing(job(&[When::Remove], 0), &["proxy"])),
            ("web", everywhere(needing(version("1"), &["proxy"]))),
            ("worker", everywhere(needing(version("1"), &["warm"]))),
        ])));
        stage.drain_node("a", false).unwrap();
        stage.slow = vec!["proxy"];
        stage.ask(Request::ResumeNode("a".parse().unwrap())).unwrap();
        assert_eq!([stage.running("web"), stage.running("worker")], [["b"]; 2]);
        stage.report("proxy", |status| (status.state, status.failures) = (state, failures));
        assert_eq!([stage.running("web"), stage.running("worker")], [["a", "b"]; 2]);
    }
}
