//! What becomes of the processes that a restored store does not know.

use super::*;
use crate::record::RunOutcome;

fn restore(stage: &mut Stage, mut backup: BTreeMap<String, Vec<u8>>) {
    crate::restored(&mut backup, stage.now.wall).unwrap();
    stage.records = backup;
    stage.fail_over();
    stage.orders.clear();
    stage.units.clone().keys().for_each(|node| stage.connect_in(node, node));
}

fn strays(stage: &Stage) -> usize {
    stage.fleet.state().nodes().iter().map(|node| node.strays.len()).sum()
}

/// A fleet whose instances have all been replaced since its backup, which has now been restored.
fn overtaken(plan: Plan) -> Stage {
    let mut stage = Stage::new(&["a", "b"]);
    stage.run(Intent::Apply(plan));
    let backup = stage.records.clone();
    stage.run(Intent::Restart(web()));
    restore(&mut stage, backup);
    stage
}

#[test]
fn a_restore_ends_the_run_under_way_and_reports_unknown_instances_without_stopping_them() {
    let mut stage = Stage::new(&[]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let backup = stage.records.clone();
    stage.connect("a");
    let (revision, _) = stage.fleet.state().endpoints(&web());

    restore(&mut stage, backup);
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Failed));
    assert_eq!((stage.fleet.state().warnings().len(), stage.stops()), (1, 0));
    assert!(stage.fleet.state().endpoints(&web()).0 > revision);

    // It is all that the service has, so it is routed until its node is drained, through the barrier.
    assert_eq!(stage.serving().len(), 1);
    let router = stage.router("lb", false);
    assert!(matches!(stage.drain_node("a", false), Err(Rejection::Precondition(_))));
    stage.drain_node("a", true).unwrap();
    assert_eq!((stage.serving().len(), stage.stops()), (0, 0));
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    assert_eq!(
        (stage.fleet.state().nodes()[0].node.state().name(), stage.fleet.state().warnings().len()),
        ("drained", 0)
    );
}

#[test]
fn a_run_succeeds_only_once_the_unknown_instances_of_its_service_are_gone() {
    let upgrade = Intent::Apply(shop(2, |service| service.version = Some("2".into())));
    for (intent, left) in [(upgrade, 2), (Intent::Remove(web().plan), 0)] {
        let mut stage = overtaken(shop(2, |_| ()));
        stage.pass(secs(60));
        assert_eq!((strays(&stage), stage.serving().len()), (2, 4));
        stage.run(intent);
        assert_eq!((strays(&stage), stage.serving().len()), (0, left));
    }
}

#[test]
fn unknown_instances_that_hold_a_fixed_port_make_way_one_at_a_time() {
    let plan = shop(2, |it| it.ports = [(String::new(), Port::Fixed(80))].into());
    let mut stage = overtaken(plan.clone());
    let turns = |stage: &Stage| -> String {
        let turn = |order: &Order| match order {
            Order::Start { .. } => "start ",
            Order::Stop { unit, .. } if unit.serial < 100 => "stop ",
            _ => "",
        };
        stage.orders.iter().map(turn).collect()
    };
    assert_eq!((strays(&stage), turns(&stage)), (2, String::new()));
    stage.run(Intent::Apply(plan));
    assert_eq!(turns(&stage), "stop start stop start ");
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn an_unknown_router_ends_before_its_successor_starts() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let front = on(router_of(haproxy(), |_| ()), "a");
    stage.run(Intent::Apply(plan([("front", front), ("web", on(version("1"), "b"))])));
    stage.router("shop/front@a", false);
    let backup = stage.records.clone();
    stage.run(Intent::Restart("shop/front".parse().unwrap()));
    let stray = stage.units["a"].keys().next().unwrap().clone();
    restore(&mut stage, backup);
    let at = |is: &dyn Fn(&Order) -> bool| stage.orders.iter().position(is).unwrap();
    let stop = at(&|order| matches!(order, Order::Stop { unit, .. } if *unit == stray));
    assert!(stop < at(&|order| matches!(order, Order::Start { .. })));
}

#[test]
fn a_removal_has_an_unknown_router_empty_its_balancer_and_then_stops_it() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let front = router_of(haproxy(), |_| ());
    stage.run(Intent::Apply(plan([(
        "front",
        Step { replicas: Replicas::Count(0), ..front.clone() },
    )])));
    let backup = stage.records.clone();
    stage.run(Intent::Apply(plan([("front", on(front, "a"))])));
    // A real router has no ports, and so is not taken for an instance.
    stage.report("front", |status| status.ports.clear());
    restore(&mut stage, backup);
    let router = stage.router("shop/front@a", false);
    stage.run(Intent::Remove(web().plan));
    let contact = stage.fleet.state().routers.contact(&"shop/front@a".parse().unwrap()).unwrap();
    assert!(contact.link.as_ref().unwrap().dismissed && stage.stops() == 0);
    stage.send(Input::RouterConfirmation(router, Confirmation::Unregister));
    assert_eq!((stage.outcome(), strays(&stage)), (Some(RunOutcome::Succeeded), 0));
}

#[test]
fn a_node_that_the_backup_has_as_drained_is_drained_again() {
    let mut stage = Stage::new(&["a"]);
    stage.drain_node("a", false).unwrap();
    let backup = stage.records.clone();
    stage.ask(Request::ResumeNode("a".parse().unwrap())).unwrap();
    stage.run(Intent::Apply(shop(1, |_| ())));
    restore(&mut stage, backup);
    assert_eq!(strays(&stage), 1);
    stage.drain_node("a", true).unwrap();
    assert_eq!((strays(&stage), stage.node_state("a")), (0, "drained"));
}

#[test]
fn no_lease_is_granted_until_one_from_after_the_backup_would_have_run_out() {
    let mut stage = Stage::new(&["a"]);
    let backup = stage.records.clone();
    restore(&mut stage, backup);
    let (name, holder) = ("cron".parse().unwrap(), String::new());
    stage.begin(Request::Acquire { name, holder, claim: Nonce(1), ttl: TTL, wait: true });
    stage.run(Intent::Apply(shop(1, |service| service.singleton = true)));
    stage.pass(TTL - secs(1));
    assert_eq!((stage.replies.len(), stage.serving().len()), (0, 0));
    stage.pass(secs(1));
    assert_eq!((stage.replies.len(), stage.serving().len()), (1, 1));
}

#[test]
fn a_singleton_that_has_died_is_not_started_again_with_its_token_from_the_backup() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |service| service.singleton = true)));
    let backup = stage.records.clone();
    let holder = stage.units.get_mut("a").unwrap().values_mut().next().unwrap();
    holder.state = State::Restarting;
    restore(&mut stage, backup);
    stage.pass(TTL * 2);
    let tokens = stage.orders.iter().flat_map(|order| match order {
        Order::Renewed { leases, .. } => leases.iter().map(|it| it.token.0).collect(),
        _ => Vec::new(),
    });
    assert!(tokens.min().unwrap() > 1);
    assert_eq!(stage.serving().len(), 1);
}

#[test]
fn a_run_gets_past_unknown_instances_when_the_backups_own_have_the_spare_node() {
    let version = |version: &str| {
        shop(2, |it| {
            it.ports = [(String::new(), Port::Fixed(80))].into();
            it.version = Some(version.into());
        })
    };
    let mut stage = Stage::new(&["a", "b", "c"]);
    stage.run(Intent::Apply(version("1")));
    let backup = stage.records.clone();
    stage.run(Intent::Apply(version("2")));
    restore(&mut stage, backup);
    stage.run(Intent::Apply(version("2")));
    assert_eq!((stage.outcome(), strays(&stage)), (Some(RunOutcome::Succeeded), 0));
}

fn database(zone: Option<&str>) -> Plan {
    let mut plan = shop(1, |it| it.on_node_loss = usher_model::spec::OnNodeLoss::Wait);
    let step = Arc::make_mut(plan.steps.get_mut(&web().step).unwrap());
    step.nodes = zone.map(in_zone).unwrap_or_default();
    plan
}

#[test]
fn a_pinned_service_that_was_installed_since_the_backup_stays_with_its_data() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let backup = stage.records.clone();
    stage.run(Intent::Apply(database(Some("b"))));
    restore(&mut stage, backup);
    stage.pass(TTL);
    assert!(matches!(stage.drain_node("b", false), Err(Rejection::Precondition(_))));
    stage.run(Intent::Apply(database(None)));
    assert_eq!((stage.outcome(), strays(&stage)), (Some(RunOutcome::Succeeded), 0));
    assert_eq!(stage.running("web"), ["b"]);
}

#[test]
fn a_pinned_service_that_was_moved_since_the_backup_is_not_started_on_its_old_data() {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(Intent::Apply(database(Some("a"))));
    let backup = stage.records.clone();
    let options = RunOptions { moves: [web().step].into(), ..RunOptions::default() };
    stage.ask(Request::Run(Intent::Apply(database(Some("b"))), options)).unwrap();
    restore(&mut stage, backup);
    stage.pass(TTL * 2);
    assert!(!stage.orders.iter().any(|order| matches!(order, Order::Start { .. })));
    stage.run(Intent::Apply(database(Some("b"))));
    assert_eq!((stage.outcome(), strays(&stage)), (Some(RunOutcome::Succeeded), 0));
    assert_eq!(stage.running("web"), ["b"]);
}

#[test]
fn a_new_leader_knows_of_unknown_instances_before_their_nodes_have_found_it() {
    let mut stage = overtaken(shop(2, |_| ()));
    stage.fail_over();
    assert_eq!(strays(&stage), 2);
}
