//! Which plans and services the metrics name, and what they say of them.

use usher_model::census::{MOST_SERIES, Named, ServiceHealth};

use super::*;

fn named(stage: &Stage) -> Named {
    stage.fleet.state().census().named
}

fn health(stage: &Stage) -> ServiceHealth {
    named(stage).services.iter().find(|(id, _)| *id == Some(web())).expect("it is named").1
}

fn crash(stage: &mut Stage, step: &str) {
    stage.report(step, |it| it.state = State::Restarting);
}

fn come_back(stage: &mut Stage, step: &str) {
    stage.report(step, |it| (it.state, it.incarnation.0) = (State::Ready, it.incarnation.0 + 1));
}

#[test]
fn a_services_counts_follow_it_and_go_with_it() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("web", version("1")), ("cron", version("1"))])));
    let counts = |it: ServiceHealth| (it.ready, it.desired, it.available, it.degraded, it.restarts);
    assert_eq!(counts(health(&stage)), (1, 1, Some(true), Some(false), 0));
    crash(&mut stage, "web");
    assert_eq!(counts(health(&stage)), (0, 1, Some(false), Some(true), 0));
    come_back(&mut stage, "web");
    // An agent that was cut off reports several at once.
    stage.report("web", |it| it.incarnation.0 += 2);
    assert_eq!(counts(health(&stage)), (1, 1, Some(true), Some(true), 3));

    stage.run(Intent::Apply(plan([("web", version("2"))])));
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
    assert_eq!((named(&stage).services.len(), health(&stage).restarts), (1, 3));
    stage.run(Intent::Remove(web().plan));
    assert_eq!(named(&stage), Named::default());
}

#[test]
fn past_the_bound_those_in_trouble_are_named_and_the_rest_are_counted_together() {
    let mut stage = Stage::new(&["a"]);
    stage.large = true;
    let count = MOST_SERIES + 5;
    for number in 0..count {
        let plan = plan([(format!("s{number:03}").as_str(), version("1"))]);
        stage.run(Intent::Apply(Plan { name: format!("p{number:03}").parse().unwrap(), ..plan }));
    }
    let is_last = |id: &Option<StepId>| *id == "p204/s204".parse().ok();
    assert!(!named(&stage).services.iter().any(|(id, _)| is_last(id)));
    crash(&mut stage, "s203");
    come_back(&mut stage, "s203");
    crash(&mut stage, "s204");

    let Named { plans, services, .. } = named(&stage);
    assert_eq!((plans.len(), services.len()), (MOST_SERIES + 1, MOST_SERIES + 1));
    assert_eq!((plans[0].0.clone(), plans[0].1.degraded), ("p204".parse().ok(), true));
    assert!(is_last(&services[0].0));
    assert_eq!((services[1].0.clone(), services[1].1.restarts), ("p203/s203".parse().ok(), 1));
    let (name, rest) = &services[MOST_SERIES];
    assert_eq!((name, rest.ready, rest.desired, rest.degraded), (&None, 5, 5, Some(false)));

    // With more in trouble than can be named, the rest show it too.
    (0..MOST_SERIES).for_each(|number| crash(&mut stage, &format!("s{number:03}")));
    let Named { plans, services, .. } = named(&stage);
    assert!(plans.iter().all(|(_, it)| it.degraded && !it.available));
    assert!(services.iter().all(|(_, it)| it.available == Some(false)));
    assert_eq!(services[MOST_SERIES].1.ready, 4);
}

#[test]
fn a_failed_run_is_named_with_its_step_also_by_the_next_leader() {
    let mut stage = Stage::new(&["a"]);
    let migrate = job(&[usher_model::spec::When::Install], 0);
    stage.run(Intent::Apply(plan([("migrate", migrate), ("web", version("1"))])));
    stage.exit("migrate", 1);
    assert_eq!(stage.outcome(), Some(RunOutcome::Failed));
    stage.fail_over();
    let [run] = &named(&stage).failed_runs[..] else { panic!("one run has failed") };
    assert_eq!((&run.plan, &run.step), (&web().plan, &"migrate".parse().ok()));
}
