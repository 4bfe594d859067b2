use super::rig::*;

fn ask(rig: &mut Rig, question: u64) {
    let (command, env) = (shell(&question.to_string()), [("EXTRA".into(), "yes".into())].into());
    rig.order(Order::Ask { unit: id("web/1"), question, command, env, timeout: secs(9) });
}

fn asked(rig: &mut Rig) -> Vec<(CheckId, Command)> {
    take!(rig, Action::Ask { check, command, .. } => (check, command))
}

#[track_caller]
fn only(rig: &mut Rig, script: &str) -> CheckId {
    let [(check, command)] = <[_; 1]>::try_from(asked(rig)).expect("exactly one command");
    assert_eq!(command, shell(script));
    check
}

fn finish(rig: &mut Rig, check: CheckId, code: i32) {
    rig.event(Event::Answered { check, ending: ending(Exit::Code(code)) });
}

fn answers(rig: &mut Rig) -> Vec<(u64, Exit)> {
    take!(rig, Action::Report(Report::Answer { question, ending, .. }) => (question, ending.exit))
}

fn pre_stops(rig: &mut Rig) -> Vec<std::time::Duration> {
    take!(rig, Action::Report(Report::PreStop { within, .. }) => within)
}

/// An agent that got SIGTERM, with a ready instance that has a `stop.permit`.
fn leaving() -> (Rig, ProcessId) {
    let (mut rig, main) = Rig::serving(service("web/1", |it| it.stop.permit = Some(shell("may"))));
    rig.event(Event::Leave { seed: None });
    (rig, main)
}

fn problems_of_the_stop(rig: &mut Rig, main: &ProcessId) -> Vec<String> {
    rig.stop("web/1");
    rig.exit(main, Exit::Code(0));
    rig.end("web/1").problems
}

#[test]
fn a_question_runs_with_the_instances_variables_and_is_not_journaled() {
    let (mut rig, _) =
        Rig::serving(service("web/1", |it| (it.ordinal, it.pinned) = (Some(2), true)));
    let writes = rig.writes;
    ask(&mut rig, 1);
    let (check, scope, timeout) =
        take!(rig, Action::Ask { check, scope, timeout, .. } => (check, scope, timeout)).remove(0);
    let values = ["EXTRA", "USHER_PID", "USHER_ORDINAL", "USHER_DB_ADDRS"];
    assert_eq!(values.map(|name| &*scope.variables[name]), ["yes", "42", "2", "10.0.0.1:5"]);
    assert_eq!((scope.state.as_deref(), timeout), (Some("shop/web/2"), secs(9)));
    finish(&mut rig, check, 3);
    assert_eq!((answers(&mut rig), rig.writes), (vec![(1, Exit::Code(3))], writes));
}

#[test]
fn one_runs_at_a_time_only_the_latest_waits_and_a_repeat_is_not_run_again() {
    let (mut rig, _) = Rig::serving(web());
    [1, 2, 3, 1].into_iter().for_each(|question| ask(&mut rig, question));
    let first = only(&mut rig, "1");
    assert_eq!(take!(rig, Action::Abandon(check) => check), []);
    finish(&mut rig, first, 1);
    let second = only(&mut rig, "3");
    finish(&mut rig, second, 0);
    ask(&mut rig, 3);
    assert_eq!(answers(&mut rig), [(1, Exit::Code(1)), (3, Exit::Code(0)), (3, Exit::Code(0))]);
    assert_eq!(asked(&mut rig), []);
}

#[test]
fn a_question_of_an_earlier_stream_finishes_first_and_answers_nothing() {
    let (mut rig, _) = Rig::serving(web());
    ask(&mut rig, 1);
    let old = only(&mut rig, "1");
    rig.connect(TTL);
    ask(&mut rig, 1);
    assert_eq!(asked(&mut rig), []);
    finish(&mut rig, old, 0);
    assert_eq!(answers(&mut rig), []);
    only(&mut rig, "1");
}

#[test]
fn a_unit_that_is_unknown_or_has_no_process_runs_nothing() {
    let mut rig = Rig::led();
    ask(&mut rig, 1);
    rig.assign(web());
    ask(&mut rig, 2);
    let answers = answers(&mut rig);
    assert!(matches!(answers[..], [(1, Exit::NotStarted(_)), (2, Exit::NotStarted(_))]));
    assert_eq!(asked(&mut rig), []);
}

#[test]
fn a_question_ends_with_its_unit() {
    let (mut rig, main) = Rig::serving(web());
    ask(&mut rig, 1);
    ask(&mut rig, 2);
    let check = only(&mut rig, "1");
    problems_of_the_stop(&mut rig, &main);
    assert_eq!(take!(rig, Action::Abandon(check) => check), [check]);
    assert!(matches!(answers(&mut rig)[..], [(1, Exit::Unknown), (2, Exit::NotStarted(_))]));
}

#[test]
fn a_ping_gets_a_heartbeat_at_once() {
    let mut rig = Rig::led();
    rig.order(Order::Ping);
    assert_eq!(take!(rig, Action::Report(Report::Heartbeat { beat }) => beat).len(), 1);
}

#[test]
fn a_stop_from_outside_asks_each_second_until_it_is_permitted() {
    let (mut rig, main) = leaving();
    let check = only(&mut rig, "may");
    finish(&mut rig, check, 1);
    assert_eq!(rig.time_until(|it| matches!(it, Action::Ask { .. })), secs(1));
    assert_eq!(pre_stops(&mut rig), []);
    let check = only(&mut rig, "may");
    finish(&mut rig, check, 0);
    assert_eq!((pre_stops(&mut rig), answers(&mut rig)), (vec![secs(29)], vec![]));
    assert_eq!(problems_of_the_stop(&mut rig, &main), [""; 0]);
}

#[test]
fn without_a_permit_the_drain_gets_half_the_deadline_and_the_stop_has_a_problem() {
    let (mut rig, main) = leaving();
    for _ in 0..15 {
        let check = only(&mut rig, "may");
        finish(&mut rig, check, 1);
        rig.wait(secs(1));
    }
    assert_eq!((pre_stops(&mut rig), asked(&mut rig)), (vec![secs(15)], vec![]));
    let problem = "stop.permit never permitted the stop; it exited with status 1: last words";
    assert_eq!(problems_of_the_stop(&mut rig, &main), [problem]);
}

#[test]
fn a_slow_permit_holds_up_no_drain_and_still_counts_before_the_stop() {
    let (mut rig, main) = leaving();
    let check = only(&mut rig, "may");
    rig.wait(secs(20));
    assert_eq!(pre_stops(&mut rig), [secs(15)]);
    finish(&mut rig, check, 0);
    assert_eq!(problems_of_the_stop(&mut rig, &main), [""; 0]);
}

#[test]
fn a_second_signal_waits_for_no_permit() {
    let (mut rig, main) = leaving();
    rig.event(Event::Force);
    assert_eq!(rig.signalled(), std::slice::from_ref(&main));
    assert!(problems_of_the_stop(&mut rig, &main)[0].ends_with("gave no answer in time"));
}

#[test]
fn a_drain_that_the_leader_has_begun_needs_no_second_permit() {
    let (mut rig, main) = Rig::serving(service("web/1", |it| it.stop.permit = Some(shell("may"))));
    rig.order(Order::Drain { unit: id("web/1") });
    rig.event(Event::Leave { seed: None });
    assert_eq!((pre_stops(&mut rig), asked(&mut rig)), (vec![secs(30)], vec![]));
    assert_eq!(problems_of_the_stop(&mut rig, &main), [""; 0]);
}
