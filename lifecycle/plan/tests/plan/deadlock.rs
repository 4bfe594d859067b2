//! Deadlocks are found, explained and resolved.

use std::collections::BTreeSet;
use std::sync::Arc;

use usher_model::ids::StepName;
use usher_model::spec::{Plan, Stage, Step};
use usher_plan::{Deadlock, Problem, deadlocks};

use crate::{accepted, assert_refused, check, refused, step};

const NAIVE: &str = include_str!("../../../../examples/incidents/webhook-deadlock.yaml");
const ORDERED: &str = include_str!("../../../../examples/incidents/webhook-ordered.yaml");

#[test]
fn the_bootstrap_deadlock_is_told_against_the_plans_own_lines() {
    let expected = "\
error: deadlock: stage `install` waits for `activator`, which cannot be ready or done until a later stage opens
  --> plan.yaml:4:10
 4 | stages: [install, certificates]
   |          ^^^^^^^ stage `install` waits for `activator`
14 |     uses: [certificate]
   |            ^^^^^^^^^^^ `activator` uses `certificate`, so it cannot be ready before that
19 |     stage: certificates
   |            ^^^^^^^^^^^^ `certificate` is in stage `certificates`, which opens only after `install`
   = help: narrow the gate; the run still waits for every step:
             {name: install, wait_for: [webhook]}
           or move `certificate` to stage `install`";
    let error = refused(NAIVE);
    assert_eq!((error.problem, error.to_string().as_str()), (Problem::Deadlock, expected));
}

#[test]
fn pasting_the_proposal_gives_the_ordered_plan() {
    let help = refused(NAIVE).help.unwrap();
    let proposal = help.lines().nth(1).unwrap().trim();
    assert_eq!(accepted(NAIVE.replace("[install,", &format!("[{proposal},"))), accepted(ORDERED));
}

#[test]
fn a_cycle_among_steps_gets_no_proposal_of_a_gate() {
    assert_refused("name: a\njobs: {a: {run: a, needs: »a}}", Problem::Deadlock, "remove");
    let error = refused(
        "name: a\njobs:\n  a: {run: a, needs: b}\n  b: {run: a, uses: c}\n  c: {run: a, uses: a}",
    );
    assert_eq!(error.labels.iter().map(|label| label.line).collect::<Vec<_>>(), [3, 4, 5]);
    assert!(!error.to_string().contains("wait_for"));
}

#[test]
fn a_gate_that_names_a_later_step_is_a_deadlock() {
    let text = "name: a\nstages: [{name: one, wait_for: [a, »b]}, two]\njobs: {a: {run: a, stage: one}, b: {run: a, stage: two}}";
    assert_refused(text, Problem::Deadlock, "wait_for: [a]");
}

#[test]
fn every_deadlock_is_reported_at_once() {
    let text = "name: a
stages: [one, two, three]
jobs:
  a: {run: a, stage: one, needs: c}
  b: {run: a, stage: two, uses: c}
  c: {run: a, stage: three}
  d: {run: a, stage: three, needs: e}
  e: {run: a, stage: three, needs: d}";
    assert_eq!(
        check(text).unwrap_err().iter().map(|error| error.problem).collect::<Vec<_>>(),
        [Problem::Deadlock; 3]
    );
}

/// Follows the definition of order step by step, with steps that all succeed.
fn completes(plan: &Plan) -> bool {
    let (gates, mut done) = (plan.gates(), BTreeSet::new());
    loop {
        let open =
            gates.iter().take_while(|gate| gate.iter().all(|name| done.contains(name))).count();
        let can =
            |step: &Step| step.stage <= open && step.dependencies().all(|name| done.contains(name));
        match plan.steps.iter().find(|(name, step)| !done.contains(name) && can(step)) {
            Some((name, _)) => done.insert(name),
            None => return done.len() == plan.steps.len(),
        };
    }
}

fn random_plan(seed: u64, template: &Plan) -> Plan {
    let mut random = fastrand::Rng::with_seed(seed);
    let names: Vec<StepName> =
        (0..random.usize(1..8)).map(|n| format!("s{n}").parse().unwrap()).collect();
    let some = |random: &mut fastrand::Rng, one_in: usize| -> BTreeSet<StepName> {
        names.iter().filter(|_| random.usize(..one_in) == 0).cloned().collect()
    };
    let stage = |n| Stage {
        name: format!("t{n}"),
        wait_for: Some(some(&mut random, 4)).filter(|_| random.bool()),
    };
    let stages: Vec<Stage> = (0..seed % 5).map(stage).collect();
    let step = |name: &StepName| {
        let (needs, uses) = (some(&mut random, 16), some(&mut random, 16));
        let stage = random.usize(..stages.len().max(1));
        (name.clone(), Arc::new(Step { stage, needs, uses, ..step(template, "a").clone() }))
    };
    Plan { steps: names.iter().map(step).collect(), stages, ..template.clone() }
}

#[test]
fn a_plan_is_refused_exactly_if_it_stalls_and_the_proposals_always_resolve_it() {
    let template = accepted("name: a\njobs: {a: {run: a}}");
    let (mut sound, mut resolved, mut circular) = (0, 0, 0);
    for seed in 0..4000 {
        let mut plan = random_plan(seed, &template);
        let found = deadlocks(&plan);
        assert_eq!(found.is_empty(), completes(&plan), "seed {seed}");
        let has_circle = found.iter().any(|deadlock| matches!(deadlock, Deadlock::Circle { .. }));
        for deadlock in &found {
            if let Deadlock::Gate { stage, wait_for, .. } = deadlock {
                plan.stages[*stage].wait_for = Some(wait_for.clone());
            }
        }
        assert_eq!(completes(&plan), !has_circle, "seed {seed}");
        *if has_circle {
            &mut circular
        } else if found.is_empty() {
            &mut sound
        } else {
            &mut resolved
        } += 1;
    }
    assert!(sound > 200 && resolved > 200 && circular > 200, "{sound}, {resolved}, {circular}");
}
