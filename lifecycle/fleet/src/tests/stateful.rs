//! Ordinals, peers, a service's say in its stops, and instances that hang.

use usher_model::spec::{Amount, CanaryStep, OnNodeLoss};

use super::trials::release;
use super::*;

fn member(service: &mut Service) {
    service.on_node_loss = OnNodeLoss::Wait;
    service.ports = [(String::new(), Port::Fixed(2379))].into();
    (service.stop.last, service.stop.permit) = (Some(shell("last")), Some(shell("permit")));
    service.rollout.judge = false;
}

impl Stage {
    /// The value of this variable in each go so far.
    fn told(&self, name: &str) -> Vec<String> {
        let env = |order: &Order| match order {
            Order::Start { env, .. } => env.get(name).cloned(),
            _ => None,
        };
        self.orders.iter().filter_map(env).collect()
    }

    fn questions(&self) -> usize {
        self.orders.iter().filter(|order| matches!(order, Order::Ask { .. })).count()
    }

    fn hang(&mut self) -> UnitId {
        let unit = self.instance("1");
        self.change(&unit, |it| (it.state, it.hung) = (State::Running, Some("no answer".into())));
        self.go_on();
        unit.id
    }
}

#[test]
fn no_member_starts_before_all_its_peers_are_known() {
    let mut stage = Stage::new(&["a", "b"]);
    stage.run(release(3, "1", member));
    assert_eq!(stage.running("web"), [""; 0]);
    stage.connect("c");
    assert_eq!(stage.told("USHER_PEERS"), ["127.0.0.1:2379,127.0.0.1:2379,127.0.0.1:2379"; 3]);
}

#[test]
fn a_replacement_keeps_its_ordinal_and_a_scale_down_leaves_the_lowest() {
    let mut stage = Stage::released(&["a", "b"], 3, |_| ());
    stage.run(Intent::Restart(web()));
    stage.go_on();
    assert_eq!(stage.told("USHER_ORDINAL").concat(), "012012");
    let first = stage.instance("1");
    stage.change(&first, |status| status.state = State::Running);
    stage.run(release(2, "1", |_| ()));
    stage.go_on();
    let state = stage.fleet.state();
    let slots: Vec<_> = stage.serving().iter().map(|it| state.units[&it.unit].slot).collect();
    assert_eq!((stage.outcome(), slots), (Some(RunOutcome::Succeeded), vec![Some(1), Some(0)]));
}

#[test]
fn the_leader_goes_last_and_each_stop_waits_for_its_permit() {
    let mut stage = Stage::released(&["a", "b", "c"], 3, member);
    stage.run(release(3, "2", member));
    let leader = stage.reply("last", 0, "");
    let follower = stage.reply("last", 1, "");
    stage.reply("permit", 1, "looking\nmember 2 lags\n");
    assert_eq!(
        (stage.waits(), stage.stops()),
        (format!("stop.permit of {follower} (member 2 lags)"), 0)
    );
    stage.pass(secs(1));
    assert_eq!(stage.reply("permit", 0, ""), follower);
    assert_eq!((stage.reply("last", 0, ""), stage.versions()), (leader.clone(), "112".into()));
    stage.reply("last", 1, "");
    stage.reply("permit", 0, "");
    stage.reply("last", 0, "");
    assert_eq!(stage.reply("permit", 0, ""), leader);
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Succeeded), "222".into()));
}

#[test]
fn the_leader_waits_for_a_member_that_must_outlast_its_users_on_a_drained_node() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let members = Step { replicas: Replicas::Count(2), ..service(member) };
    let user = needing(on(version("1"), "b"), &["web"]);
    stage.run(Intent::Apply(plan([("web", members), ("user", user)])));
    stage.able_router();
    // The user has nowhere to go.
    stage.drain_node("b", true).unwrap();
    stage.drain_node("a", true).unwrap();
    stage.reply("last", 0, "");
    assert_eq!((stage.questions(), stage.stops()), (1, 0));
}

#[test]
fn a_canary_passes_over_the_leader() {
    let mut stage = Stage::released(&["a", "b", "c"], 3, member);
    stage.run(release(3, "2", |it| {
        member(it);
        it.rollout.canary = vec![CanaryStep::new(Amount::Count(1))];
    }));
    let leader = stage.reply("last", 0, "");
    stage.reply("last", 1, "");
    assert_ne!(stage.reply("permit", 0, ""), leader);
    assert_eq!(stage.versions(), "112");
}

#[test]
fn a_node_drain_that_gets_no_permit_fails_and_a_removal_asks_for_none() {
    let mut stage = Stage::released(&["a", "b", "c"], 3, member);
    stage.drain_node("a", false).unwrap();
    stage.reply("last", 1, "");
    stage.reply("permit", 1, "no");
    stage.pass(secs(61));
    assert_eq!((stage.node_state("a"), stage.stops()), ("cordoned", 0));
    let asked = stage.questions();
    stage.run(Intent::Remove(web().plan));
    stage.go_on();
    assert_eq!((stage.outcome(), stage.questions()), (Some(RunOutcome::Succeeded), asked));
}

#[test]
fn a_hang_is_diagnosed_and_stored_before_its_stop_and_the_next_is_replaced_later() {
    let Intent::Apply(mut plan) = release(1, "1", |_| ()) else { unreachable!() };
    plan.steps.values_mut().for_each(|step| Arc::make_mut(step).diagnose = Some(shell("dump")));
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan));
    stage.able_router();
    let hung = stage.hang();
    assert_eq!((stage.versions(), stage.stops()), (String::new(), 0));
    stage.reply("dump", 0, "a stack");
    assert_eq!((stage.versions(), stage.stops()), ("1".into(), 1));
    let record = String::from_utf8_lossy(&stage.records[&format!("hang/{hung}")]).into_owned();
    assert!(record.contains("a stack") && record.contains("no answer"), "{record}");

    stage.hang();
    stage.reply("dump", 0, "");
    assert!(stage.waits().contains("as those before it hung"), "{}", stage.waits());
    stage.pass(secs(1));
    assert_eq!(stage.versions(), "1");
}
