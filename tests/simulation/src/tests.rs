use std::collections::BTreeSet;

use usher_fleet::Intent;
use usher_fleet::planted::Bug;

use crate::world::{Bugs, World, secs};
use crate::{plans, simulate, sweep};

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| {
        let world = simulate(seed, Bugs::default(), false);
        (world.events, world.time, world.store.records)
    };
    assert!(story(1) == story(1));
    assert!(story(1) != story(2));
}

#[test]
fn a_few_seeds_reach_every_outcome_and_keep_every_guarantee() {
    assert_eq!(sweep(0..4).0, []);
    let mut unseen = BTreeSet::from([
        "clean",
        "assumed",
        "forced",
        "unrouted",
        "cancelled",
        "run_failed",
        "run_cancelled",
        "node_lost",
        "node_left",
        "node_drained",
        "lease_expired",
        "service_removed",
        "drift",
        "canary_promoted",
        "run_paused",
        "judged bad",
        "instance_hung",
        "spread",
        "addresses",
        "instance_reloaded",
    ]);
    for seed in 0..200 {
        let world = simulate(seed, Bugs::default(), false);
        assert_eq!(world.violation, None, "seed {seed}");
        unseen.retain(|what| !world.ledger.seen.contains_key(what));
        if unseen.is_empty() {
            return;
        }
    }
    panic!("never seen: {unseen:?}");
}

fn first_violation(bugs: Bugs) -> String {
    let caught = (0..1000).find_map(|seed| Some((seed, simulate(seed, bugs, false).violation?)));
    let (seed, violation) = caught.unwrap_or_else(|| panic!("{bugs:?} is not caught"));
    println!("seed {seed} catches {bugs:?}");
    violation
}

#[test]
fn a_go_before_confirmation_is_caught() {
    let violation = first_violation(Bugs { go_before_confirmation: true, ..Bugs::default() });
    assert!(
        violation.starts_with("guarantee 1,") || violation.starts_with("guarantee 3,"),
        "{violation}"
    );
}

#[test]
fn a_store_without_fencing_is_caught() {
    let violation = first_violation(Bugs { no_fencing: true, ..Bugs::default() });
    assert!(violation.starts_with("guarantee 7,"), "{violation}");
}

#[test]
fn sending_before_storing_is_caught() {
    let violation = first_violation(Bugs { send_before_store: true, ..Bugs::default() });
    assert!(violation.starts_with("guarantee 8,"), "{violation}");
}

#[test]
fn each_bug_that_is_planted_in_the_engine_is_caught_by_its_own_check() {
    for (bug, complaints) in [
        (Bug::HastyGo, &["still had it"][..]),
        (Bug::LooseBudget, &["got its go with"]),
        (Bug::DeafToRouters, &["got its go with", "still had it"]),
        (Bug::LostWakeUp, &["a wake-up was lost"]),
        (Bug::LoosePins, &["lost its pin"]),
        (Bug::IgnoredLevel, &["an agent that lacks"]),
        (Bug::NoRelief, &["the last to serve"]),
        (Bug::EarlyPrune, &["before every step was applied"]),
        (Bug::UnmendedDrift, &["was not repaired"]),
        (Bug::SparedStrays, &["from after a backup"]),
        (Bug::BlindJudge, &["fails every request succeeded"]),
        (Bug::HastyJudge, &["a dead machine's errors"]),
        (Bug::OpenGate, &["while the new release was watched"]),
        (Bug::WideCanary, &["beyond its canary step"]),
        (Bug::SelfPromotion, &["unpromoted"]),
        (Bug::NoPermit, &["with no permit"]),
        (Bug::LeaderFirst, &["leads, and was drained"]),
        (Bug::NoEvidence, &["no evidence of its hang"]),
        (Bug::DeafToPlans, &["was installed"]),
        (Bug::PulledRug, &["was taken from under"]),
        (Bug::FlatRanks, &["would not stop before"]),
        (Bug::SkippedPrepare, &["before its prepare"]),
        (Bug::NeedlessReturn, &["moved back needlessly"]),
        (Bug::ReloadAtOnce, &["read a bad file"]),
        (Bug::ForgottenFollower, &["had its address", "with no word from"]),
        (Bug::AnyNodeWillDo, &["before its node's own"]),
        (Bug::HalfRehearsed, &["acts unlike one that loaded", "a wake-up was lost"]),
        (Bug::NoRemains, &["away from its data"]),
        (Bug::UnaskedOutage, &["nothing stands in for"]),
        (Bug::StrandedClients, &["strands the clients"]),
        (Bug::SureOfFollowers, &["with no word from"]),
        (Bug::ReplacedInVain, &["its check had refused"]),
        (Bug::UnjudgedFiles, &["read a bad file"]),
    ] {
        let violation = first_violation(Bugs { in_engine: Some(bug), ..Bugs::default() });
        assert!(complaints.iter().any(|it| violation.contains(it)), "{bug:?}: {violation}");
    }
}

#[test]
fn the_plans_that_the_check_accepts_complete_and_those_that_it_refuses_stall() {
    let mut counts = [0; 2];
    for seed in 0..150 {
        let mut world = World::new(seed, Bugs::default(), false);
        let mut plan = plans::draw(&mut world.rng, 0, world.nodes, true);
        plan.steps.values_mut().for_each(|step| std::sync::Arc::make_mut(step).deadline = secs(60));
        let accepted = usher_plan::deadlocks(&plan).is_empty();
        world.run_for(secs(3));
        let run = world.run_to_end(Intent::Apply(plan), secs(90));
        assert_eq!(world.violation, None, "seed {seed}");
        match run.map(|run| run.failure) {
            Some(None) => assert!(accepted, "seed {seed}: a refused plan completed"),
            Some(Some(failure)) => {
                assert!(
                    !accepted && failure.message.contains("which it uses"),
                    "seed {seed}: {failure:?}"
                );
            }
            None => assert!(!accepted, "seed {seed}: an accepted plan stalled"),
        }
        counts[usize::from(accepted)] += 1;
    }
    assert!(counts.iter().all(|count| *count >= 30), "{counts:?}");
}
