//! Canary steps, and what an operator can say to them.

use usher_model::agent::{Ending, Exit};
use usher_model::spec::{Amount, CanaryStep, OnNodeLoss, Promote};

use super::trials::release;
use super::*;
use crate::record::Finding;

fn manual(instances: u32) -> CanaryStep {
    CanaryStep {
        wait: secs(0),
        promote: Promote::Manual,
        ..CanaryStep::new(Amount::Count(instances))
    }
}

fn tenth() -> CanaryStep {
    CanaryStep { traffic: Some("10%".parse().unwrap()), ..manual(1) }
}

impl Stage {
    fn canary(nodes: &[&str], replicas: u32, steps: &[CanaryStep]) -> Self {
        let mut stage = Self::released(nodes, replicas, |_| ());
        stage.run(release(replicas, "2", |service| service.rollout.canary = steps.to_vec()));
        stage.go_on();
        stage
    }

    fn promote(&mut self, full: bool) -> Result<Answer, Rejection> {
        let answer = self.ask(Request::Promote { plan: web().plan, service: None, full });
        self.go_on();
        answer
    }

    /// The new instances' share of the weights, in percent.
    fn share(&self) -> u32 {
        let weight = |it: &Endpoint| it.weight.unwrap_or(Endpoint::USUAL_WEIGHT);
        let (all, is_new) = (self.serving(), |it: &&Endpoint| self.version_of(&it.unit) == "2");
        let (new, all): (u32, u32) =
            (all.iter().filter(is_new).map(weight).sum(), all.iter().map(weight).sum());
        (200 * new / all).div_ceil(2)
    }

    /// Answers the last question that an agent was asked, and returns whose it was.
    pub fn reply(&mut self, command: &str, code: i32, output: &str) -> UnitId {
        let asked = self.orders.iter().rev().find_map(|order| match order {
            Order::Ask { unit, question, command, .. } => Some((unit.clone(), *question, command)),
            _ => None,
        });
        let (unit, question, asked) = asked.expect("a question");
        assert_eq!(*asked, shell(command));
        let stream = self.fleet.state().agent_stream(&self.fleet.state().units[&unit].node);
        let ending = Ending { exit: Exit::Code(code), output: output.to_owned() };
        let answer = Report::Answer { unit: unit.clone(), question, ending };
        self.send(Input::AgentReport(stream.unwrap(), answer));
        self.go_on();
        unit
    }
}

#[test]
fn steps_follow_their_wait_their_requests_their_check_and_their_promotion() {
    let first = CanaryStep { wait: secs(30), min_requests: 60, promote: Promote::Auto, ..tenth() };
    let second = CanaryStep { check: Some(shell("slo")), ..manual(3) };
    let mut stage = Stage::canary(&["a"], 4, &[first, second]);
    assert_eq!((stage.versions(), stage.share(), stage.stops()), ("11112".into(), 10, 0));
    assert_eq!(stage.waits(), "canary step 1 of 2 to last 30s");
    stage.pass(secs(900));
    assert_eq!(stage.waits(), "canary step 1 of 2 to answer 60 requests");
    stage.looks(6, 0);
    assert_eq!((stage.versions(), stage.share()), ("11222".into(), 60));
    assert_eq!(stage.waits(), "the check of canary step 2 of 2");
    stage.reply("slo", 0, "");
    assert_eq!(stage.waits(), "`usher promote shop/web`, at canary step 2 of 2");
    stage.promote(false).unwrap();
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Succeeded), "2222".into()));
    assert_eq!(stage.findings(), [Finding::Passed, Finding::Inconclusive, Finding::Inconclusive]);
    assert!(matches!(stage.promote(false), Err(Rejection::Precondition(_))));
}

#[test]
fn a_failed_check_a_cancel_and_the_end_of_the_hold_each_bring_the_old_release_back() {
    let endings: [fn(&mut Stage); 4] = [
        |stage| drop(stage.reply("slo", 1, "too slow")),
        |stage| drop(stage.ask(Request::Cancel(web().plan))),
        |stage| {
            stage.reply("slo", 0, "");
            stage.pass(secs(100));
        },
        |stage| stage.looks(20, 2),
    ];
    for end in endings {
        let mut stage = Stage::released(&["a"], 4, |_| ());
        stage.run(release(4, "2", |it| {
            it.rollout.canary = vec![CanaryStep { check: Some(shell("slo")), ..manual(2) }];
            it.rollout.hold = secs(100);
        }));
        stage.go_on();
        assert_eq!(stage.versions(), "11122");
        end(&mut stage);
        stage.go_on();
        assert!(stage.outcome().is_some_and(|it| it != RunOutcome::Succeeded));
        assert_eq!((stage.versions(), stage.rollout().withdrawn), ("1111".into(), true));
    }
}

#[test]
fn a_canary_keeps_its_size_and_share_through_a_new_leader_a_node_drain_and_a_lost_node() {
    let mut stage = Stage::canary(&["a", "b", "c", "d"], 4, &[tenth()]);
    let mut nodes = vec!["a", "b", "c", "d"];
    stage.fail_over();
    nodes.iter().for_each(|node| stage.connect(node));
    stage.able_router();
    for (version, drained) in [("1", true), ("2", true), ("2", false)] {
        let node = stage.instance(version).node.to_string();
        nodes.retain(|other| *other != node);
        if drained {
            stage.drain_node(&node, false).unwrap();
        } else {
            stage.cut(&node);
            (0..5).for_each(|_| stage.look(10));
            stage.pass(TTL + secs(1));
        }
        stage.go_on();
        assert!(stage.serving().iter().all(|it| nodes.contains(&it.node.as_str())));
        assert!(["1112", "11112"].contains(&stage.versions().as_str()), "{}", stage.versions());
        assert_eq!((stage.share(), stage.outcome()), (10, None));
    }
    stage.promote(false).unwrap();
    assert_eq!((stage.outcome(), stage.versions()), (Some(RunOutcome::Succeeded), "2222".into()));
}

#[test]
fn a_full_promotion_skips_every_step() {
    let mut stage = Stage::canary(&["a"], 4, &[tenth(), manual(2)]);
    stage.promote(true).unwrap();
    assert_eq!((stage.outcome(), stage.share()), (Some(RunOutcome::Succeeded), 100));
}

#[test]
fn a_pause_outlasts_the_deadline_and_the_leader_but_not_the_hold() {
    for resumes in [true, false] {
        let mut stage = Stage::released(&["a"], 3, |_| ());
        stage
            .run(release(3, "2", |it| (it.rollout.watch, it.rollout.hold) = (secs(0), secs(1000))));
        assert!(matches!(stage.ask(Request::Resume(web().plan)), Err(Rejection::Precondition(_))));
        stage.ask(Request::Pause(web().plan)).unwrap();
        stage.fail_over();
        stage.connect("a");
        stage.able_router();
        stage.pass(secs(900));
        assert_eq!((stage.outcome(), stage.versions()), (None, "1112".into()));
        assert!(stage.waits().starts_with("`usher resume shop`"), "{}", stage.waits());
        if resumes {
            drop(stage.ask(Request::Resume(web().plan)))
        } else {
            stage.pass(secs(101))
        }
        stage.go_on();
        assert_eq!(stage.outcome().map(|it| it == RunOutcome::Succeeded), Some(resumes));
        assert_eq!(stage.versions(), if resumes { "222" } else { "111" });
    }
}

#[test]
fn a_share_or_a_count_that_no_router_can_give_is_refused() {
    let mut stage = Stage::new(&["a"]);
    stage.run(release(2, "1", |_| ()));
    let counted = CanaryStep { min_requests: 1, ..manual(1) };
    for (step, complaint) in
        [(tenth(), "no router"), (tenth(), "router exec"), (counted, "min_requests")]
    {
        let (before, intent) =
            (stage.commits, release(2, "2", |it| it.rollout.canary = vec![step]));
        let refusal = stage.ask(Request::Run(intent, RunOptions::default())).unwrap_err();
        assert!(refusal.to_string().contains(complaint) && stage.commits == before, "{refusal}");
        stage.router("exec", false);
    }
}

#[test]
fn with_no_service_named_only_the_canaries_that_wait_for_a_person_are_promoted() {
    let both = |version: &str| {
        let step = |wait| {
            service(|it| {
                it.version = Some(version.to_owned());
                it.rollout.canary = vec![CanaryStep { wait, ..manual(1) }];
            })
        };
        Intent::Apply(plan([("api", step(secs(3600))), ("web", step(secs(0)))]))
    };
    let mut stage = Stage::released(&["a"], 1, |_| ());
    stage.run(both("1"));
    stage.run(both("2"));
    stage.go_on();
    stage.promote(false).unwrap();
    assert!(matches!(stage.promote(false), Err(Rejection::Precondition(_))));
    assert_eq!((stage.versions(), stage.running("api").len()), ("2".into(), 2));
}

#[test]
fn a_canary_starts_the_old_release_on_no_node_that_only_the_new_one_selects() {
    let pinned = |service: &mut Service| service.on_node_loss = OnNodeLoss::Wait;
    let mut stage = Stage::zoned(&["a", "b", "c"]);
    stage.run(Intent::Apply(plan([("web", on(service(pinned), "a"))])));
    stage.run(release(3, "2", |it| {
        pinned(it);
        it.rollout.canary = vec![manual(1)];
    }));
    assert_eq!(stage.running("web").len(), 2);
}

#[test]
fn a_canary_takes_no_slot_that_would_close_once_it_was_taken() {
    let everywhere = |version, steps: &[CanaryStep]| {
        let Intent::Apply(mut plan) = release(1, version, |it| it.rollout.canary = steps.to_vec())
        else {
            unreachable!()
        };
        Arc::make_mut(plan.steps.get_mut(&web().step).unwrap()).replicas = Replicas::All;
        Intent::Apply(plan)
    };
    let mut stage = Stage::new(&["a", "b"]);
    stage.run(everywhere("1", &[]));
    stage.able_router();
    // The router is slow, so the drain fails, and leaves `b` closed with its instance.
    let (node, deadline) = ("b".parse().unwrap(), secs(1));
    stage.ask(Request::DrainNode { node, force: false, allow_outage: false, deadline }).unwrap();
    stage.pass(secs(2));
    let most = CanaryStep { instances: Amount::Percent(60), ..manual(1) };
    stage.run(everywhere("2", &[most]));
    stage.go_on();
    stage.promote(false).unwrap();
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
}
