use usher_model::spec::When;

use super::barrier::draining;
use super::*;
use crate::view::{About, Concern, Urgency, Word};

fn concerns(stage: &Stage) -> Vec<Concern> {
    let state = stage.fleet.state();
    state.concerns(&[state.status(&web().plan).unwrap()], true)
}

#[test]
fn a_sound_fleet_has_no_concern() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(2, |_| ())));
    stage.router("lb", false);
    assert_eq!(concerns(&stage), []);
}

#[test]
fn a_drain_tells_what_its_router_has_confirmed_and_keeps_its_start_under_a_new_leader() {
    let (mut stage, router) = draining(false, false);
    let word = |stage: &Stage| {
        let state = stage.fleet.state();
        state.drain(state.drains(&web()).next().unwrap()).unwrap().routers[0].1
    };
    let began = concerns(&stage)[0].clone();
    assert_eq!((began.urgency, word(&stage)), (Urgency::Progress, Word::Nothing));
    stage.pass(secs(7));
    stage.apply(router, false);
    assert_eq!(word(&stage), Word::Withdrawn);

    stage.fail_over();
    stage.connect("a");
    let now = concerns(&stage)[0].clone();
    assert_eq!((now.urgency, word(&stage)), (Urgency::Trouble, Word::Nothing));
    assert_eq!((now.about, now.since), (About::Step(web()), began.since));
}

#[test]
fn a_wait_keeps_its_start_and_a_new_leader_admits_that_it_may_be_older() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    stage.cut("a");
    stage.pass(secs(60));
    let first = concerns(&stage);
    let abouts: Vec<_> = first.iter().map(|it| it.about.clone()).collect();
    assert_eq!(abouts, [About::Step(web()), About::Node("a".parse().unwrap())]);
    assert!(first.iter().all(|it| it.since.is_some_and(|it| !it.or_earlier)), "{first:?}");
    stage.pass(secs(60));
    assert_eq!(concerns(&stage), first);

    stage.fail_over();
    let later = concerns(&stage);
    let [before, after] = [&first, &later].map(|it| it[0].since.unwrap());
    assert!(after.or_earlier && after.time > before.time, "{later:?}");
    assert_eq!(later[1], first[1]);
}

#[test]
fn a_fault_dates_from_its_first_report() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let router = stage.router("lb", false);
    let mut report = |fault: &str| {
        stage.pass(secs(10));
        stage.send(Input::RouterConfirmation(router, Confirmation::Fault(fault.into())));
        concerns(&stage).pop().unwrap()
    };
    let (first, second) = (report("no socket"), report("no backend"));
    assert_eq!(
        (second.because.as_str(), second.since),
        ("it has a fault: no backend", first.since)
    );
    assert!(!first.since.unwrap().or_earlier);
}

#[test]
fn a_step_that_lost_its_node_to_a_drain_offers_to_resume_it() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    stage.drain_node("a", true).unwrap();
    let all = concerns(&stage);
    assert_eq!(all.len(), 2, "{all:?}");
    for concern in all {
        assert_eq!(
            (concern.urgency, &*concern.remedies[0].command),
            (Urgency::Trouble, "usher node resume a")
        );
    }
}

#[test]
fn a_job_that_waits_for_another_plan_names_its_run() {
    let mut stage = Stage::new(&["a"]);
    let mut job = job(&[When::Install], 0);
    job.foreign_needs.insert("data/db".parse().unwrap());
    stage.run(Intent::Apply(plan([("migrate", job)])));
    let [concern] = &concerns(&stage)[..] else { panic!("{:?}", concerns(&stage)) };
    assert_eq!((concern.run, &*concern.because), (Some(1), "run 1 (install) is under way"));
    assert!(concern.since.is_some() && concern.waiting_for.starts_with("data/db"));
}

#[test]
fn a_plan_stays_degraded_between_the_crashes_of_an_instance_that_keeps_crashing() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let mut crash = |calm| {
        stage.report("web", |it| it.state = State::Restarting);
        stage.report("web", |it| {
            (it.state, it.incarnation.0) = (State::Ready, it.incarnation.0 + 1)
        });
        stage.pass(secs(calm));
        stage.conditions()[2]
    };
    let degraded = [61, 61, 3, 3, 3, 59, 61, 3].map(&mut crash);
    assert_eq!(degraded, [false, false, false, false, true, true, false, false]);
}
