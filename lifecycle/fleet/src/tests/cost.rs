//! What an event costs, and what the fleet does when it cannot write.

use super::*;
use crate::Standby;
use crate::state::Tag;
use crate::track::reading;

/// The decisions, and the most reads in any one of them, that a drain takes in a service on each node.
fn drain_in_a_fleet_of(nodes: usize) -> (u64, usize) {
    let mut stage = Stage::new(&[]);
    stage.large = true;
    (0..nodes).for_each(|node| stage.connect(&format!("n{node}")));
    stage.run(Intent::Apply(plan([("web", Step { replicas: Replicas::All, ..version("1") })])));
    let router = stage.router("lb", false);
    let guest = stage.guest(State::Ready);
    stage.follow(router);

    let before = stage.fleet.decisions();
    stage.terminate(&guest, 1);
    stage.drain_node("n7", false).unwrap();
    let state = stage.fleet.state();
    assert_eq!(
        (state.units.count_barriers(), state.roster.count(&web(), Tag::Keeper)),
        (2, nodes - 1)
    );
    let reads = state
        .subjects()
        .map(|subject| reading(|| crate::decide::decide(state, &subject)).1.topics.len());
    let reads = reads.max().unwrap();
    stage.follow(router);
    assert_eq!(stage.outcomes(), [DrainOutcome::Clean; 2]);
    (stage.fleet.decisions() - before, reads)
}

#[test]
fn a_drain_costs_the_same_in_a_service_ten_times_the_size() {
    assert_eq!(drain_in_a_fleet_of(20), drain_in_a_fleet_of(200));
}

#[test]
fn a_crash_loop_writes_next_to_nothing() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let mut crash = |failures| {
        let ending = usher_model::agent::Ending {
            exit: usher_model::agent::Exit::Code(1),
            output: "x".repeat(16_000),
        };
        stage.report("web", |it| {
            (it.state, it.failures, it.last_exit) = (State::Restarting, failures, Some(ending))
        });
        stage.report("web", |it| {
            (it.state, it.incarnation.0) = (State::Running, it.incarnation.0 + 1)
        });
        (stage.commits, stage.records.values().map(Vec::len).max())
    };
    let (commits, _) = (1..=8).map(&mut crash).last().unwrap();
    let (later, largest) = (9..=100).map(&mut crash).last().unwrap();
    assert_eq!(later - commits, 3, "one event at 16, at 32 and at 64");
    assert!(largest < Some(4000));
}

#[test]
fn with_a_full_store_holders_are_renewed_and_the_conditions_stay_true() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([
        ("cron", service(|it| it.singleton = true)),
        ("web", version("1")),
    ])));
    stage.fail_over();
    stage.fleet.freeze("the store is full".to_owned());
    let commits = stage.commits;
    stage.orders.clear();
    stage.connect("a");
    stage.report("web", |status| status.state = State::Restarting);
    stage.pass(TTL * 3);
    assert_eq!((stage.commits, stage.conditions()), (commits, vec![false, false, true]));
    let renews =
        |order: &Order| matches!(order, Order::Renewed { leases, .. } if leases.len() == 1);
    assert!(stage.orders.len() > 30 && stage.orders[1..].iter().all(renews));
    let restart = Request::Run(Intent::Restart(web()), RunOptions::default());
    assert!(matches!(stage.ask(restart), Err(Rejection::Exhausted(_))));
}

#[test]
fn a_copy_of_the_state_can_be_read_on_another_thread_and_does_not_change() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let copy = stage.fleet.state().clone();
    stage.run(Intent::Apply(shop(3, |_| ())));
    let seen =
        std::thread::scope(|scope| scope.spawn(move || copy.endpoints(&web()).1.len()).join());
    assert_eq!((seen.unwrap(), stage.serving().len()), (1, 3));
}

/// Applies the stage's writes from this one on, and rehearses to the end.
fn follow(standby: &mut Standby, stage: &Stage, from: usize) {
    for (key, value) in &stage.writes[from..] {
        standby.apply(key, value.as_deref()).unwrap();
    }
    standby.rehearse(stage.now, usize::MAX);
}

fn standby() -> Standby {
    Standby::new(crate::State::empty(SETTINGS, "one".parse().unwrap()))
}

#[test]
fn a_standby_that_applies_each_write_can_lead_with_what_it_has() {
    let (mut stage, mut standby) = (Stage::new(&["a", "b"]), standby());
    follow(&mut standby, &stage, 0);
    for run in 1..=25 {
        let from = stage.writes.len();
        let replicas = if run % 4 == 0 { Replicas::All } else { Replicas::Count(run % 3) };
        stage.run(Intent::Apply(plan([("web", Step { replicas, ..version(&run.to_string()) })])));
        follow(&mut standby, &stage, from);
        let both = [standby.clone().lead(Epoch(2), stage.now), load(&stage.records, stage.now)];
        let [followed, loaded] = both.map(|mut fleet| {
            assert_eq!(fleet.flush(stage.now).writes, [], "run {run}");
            let state = fleet.state();
            let counts = [Tag::Keeper, Tag::Working].map(|tag| state.roster.count(&web(), tag));
            format!("{:?}", (state.statuses(), state.runs(&web().plan), state.nodes(), counts))
        });
        assert_eq!(followed, loaded, "run {run}");
    }
}

#[test]
fn a_standbys_roster_loses_a_unit_with_its_record_before_any_decision_can_look_for_it() {
    let (mut stage, mut standby) = (Stage::new(&["a"]), standby());
    stage.run(Intent::Apply(shop(2, |_| ())));
    follow(&mut standby, &stage, 0);
    let mut fleet = standby.lead(Epoch(2), stage.now);
    fleet.flush(stage.now);
    let mut state = fleet.state().clone();
    let gone = state.roster.with(&web(), Tag::Keeper).next().unwrap();
    state.apply(&format!("unit/{gone}"), None).unwrap();
    assert_eq!(state.roster.count(&web(), Tag::Keeper), 1);
}

#[test]
fn a_standby_that_has_rehearsed_takes_over_with_no_decision_about_a_unit_at_rest() {
    let decisions = |replicas| {
        let (mut stage, mut standby) = (Stage::new(&["a", "b"]), standby());
        stage.run(Intent::Apply(shop(replicas, |_| ())));
        follow(&mut standby, &stage, 0);
        let mut fleet = standby.lead(Epoch(2), stage.now);
        fleet.flush(stage.now);
        fleet.decisions()
    };
    assert_eq!(decisions(3), decisions(30));
}
