use std::time::Duration;

use super::rig::*;

const TERM: Exit = Exit::Signal(Signal::TERM);

/// A router, and `web`, which needs `db`. In the order in which they must stop.
fn shop() -> (Rig, [ProcessId; 3]) {
    let mut rig = Rig::led();
    let processes = [
        Assignment { rank: 2, ..web() },
        Assignment { rank: 1, ..service("db/2", |_| ()) },
        Assignment { rank: 3, ..service("front/3", |it| it.program = router()) },
    ]
    .map(|assignment| rig.serve(assignment));
    (rig, processes)
}

fn leave(rig: &mut Rig) {
    rig.event(Event::Leave { seed: Some(TRACE) });
}

fn pre_stops(rig: &mut Rig) -> Vec<(UnitId, Duration)> {
    take!(rig, Action::Report(Report::PreStop { unit, within, .. }) => (unit, within))
}

fn guest() -> (Rig, ProcessId) {
    let own = service("web/1", |it| {
        it.restart = Restart::Never;
        it.ports = [(String::new(), Port::Fixed(80))].into();
    });
    let mut rig = Rig::of(|now| Node::guest(now, config("first"), Nonce(2), own, 1));
    let process = rig.start().process;
    rig.answer_probes(Ok(()));
    (rig, process)
}

#[test]
fn dependents_go_first_and_routers_last_and_each_waits_for_its_go() {
    let (mut rig, processes) = shop();
    leave(&mut rig);
    for process in processes {
        rig.wait(secs(29));
        assert_eq!(pre_stops(&mut rig), [(process.unit.clone(), secs(30))]);
        assert_eq!(rig.signalled(), []);
        rig.order(Order::Stop { unit: process.unit.clone(), trace: None });
        assert_eq!((rig.signalled(), pre_stops(&mut rig)), (vec![process.clone()], vec![]));
        rig.exit(&process, TERM);
    }
    assert_eq!(rig.actions.last(), Some(&Action::Report(Report::Left)));
    rig.order(Order::Farewell);
    assert_eq!(rig.outcome(), Some(Outcome::Left { reported: true }));
    assert_eq!(rig.end("web/1").forced, None);
}

#[test]
fn with_no_coordinator_all_serve_to_the_deadline_then_stop_in_order_and_are_reported_later() {
    let (mut rig, processes) = shop();
    rig.event(Event::Disconnected);
    rig.wait(secs(100));
    leave(&mut rig);
    for (process, wait) in processes.iter().zip([30, 0, 0]) {
        assert_eq!(rig.time_until(is_signal), secs(wait));
        assert_eq!(rig.signalled(), std::slice::from_ref(process));
        rig.exit(process, TERM);
    }
    assert_eq!(rig.outcome(), Some(Outcome::Left { reported: false }));

    rig.restart("second", |_| Found::Nothing);
    let hello = rig.connect(TTL);
    let forced =
        |status: &Status| matches!(&status.state, State::Ended(end) if end.forced.is_some());
    assert_eq!((hello.leaving, hello.units.iter().filter(|it| forced(it)).count()), (false, 3));
}

#[test]
fn a_coordinator_that_comes_back_in_time_is_asked_for_the_rest_of_the_deadline() {
    let (mut rig, _) = Rig::serving(web());
    leave(&mut rig);
    assert_eq!(pre_stops(&mut rig), [(id("web/1"), secs(30))]);
    rig.event(Event::Disconnected);
    rig.wait(secs(20));
    assert!(rig.connect(TTL).leaving);
    assert_eq!(pre_stops(&mut rig), [(id("web/1"), secs(10))]);
}

#[test]
fn a_coordinator_lost_just_before_a_ranks_turn_still_has_a_whole_deadline_to_return() {
    let (mut rig, [web, ..]) = shop();
    leave(&mut rig);
    rig.wait(secs(29));
    rig.stop("web/1");
    rig.signalled();
    rig.event(Event::Disconnected);
    rig.exit(&web, TERM);
    assert_eq!(rig.time_until(is_signal), secs(30));
}

#[test]
fn neither_a_cancel_nor_a_leader_that_gives_no_go_holds_the_stop_back() {
    let (mut rig, main) = Rig::serving(web());
    leave(&mut rig);
    rig.order(Order::Cancel { unit: id("web/1") });
    assert_eq!(rig.time_until(is_signal), secs(31));
    rig.exit(&main, TERM);
    assert!(rig.end("web/1").forced.is_some());
    rig.time_until(|action| *action == Action::Exit(Outcome::Left { reported: false }));
}

#[test]
fn nothing_more_starts_on_a_leaving_node() {
    let (mut rig, _) = Rig::serving(web());
    rig.assign(service("db/2", |_| ()));
    leave(&mut rig);
    rig.assign(task(None, None));
    ["db/2", "job/1"].into_iter().for_each(|unit| rig.go(unit, None));
    assert_eq!([rig.end("db/2"), rig.end("job/1")], [End::default(), End::default()]);
    assert_eq!(rig.launches(), []);
}

#[test]
fn a_second_signal_stops_everything_with_no_hooks_and_a_short_grace() {
    let (mut rig, _) = shop();
    rig.serve(service("cache/4", |it| it.pre_stop = hooks(&["flush"])));
    leave(&mut rig);
    rig.event(Event::Force);
    let signalled = rig.signalled();
    assert_eq!((signalled.len(), rig.launches()), (4, vec![]));
    assert_eq!(rig.time_until(is_kill), secs(2));
    signalled.iter().for_each(|process| rig.exit(process, Exit::Signal(Signal::KILL)));
    assert!(rig.end("db/2").forced.is_some());
}

#[test]
fn each_drain_from_outside_has_a_trace_of_its_own() {
    let (mut rig, _) = Rig::serving(web());
    rig.serve(service("web/2", |_| ()));
    leave(&mut rig);
    let ids = take!(rig, Action::Report(Report::PreStop { trace, .. }) => trace.unwrap().trace_id);
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn a_guest_starts_with_no_coordinator_and_takes_no_work() {
    let (mut rig, _) = guest();
    let hello = rig.connect(TTL);
    assert_eq!((hello.guest, &hello.units[0].state), (Some(Drain::default()), &State::Ready));
    rig.assign(task(None, None));
    assert_eq!(rig.node.statuses().count(), 1);
}

#[test]
fn a_guest_leaves_when_its_command_ends() {
    let (mut rig, process) = guest();
    rig.connect(TTL);
    rig.exit(&process, Exit::Code(3));
    assert_eq!(rig.actions.last(), Some(&Action::Report(Report::Left)));
    assert_eq!((rig.end("web/1").forced, rig.last_exit("web/1")), (None, Some(Exit::Code(3))));
}

#[test]
fn a_guest_that_is_denied_waits_for_its_deadline_only_if_routers_may_have_it() {
    for (was_led, waits) in [(false, secs(0)), (true, secs(30))] {
        let (mut rig, process) = guest();
        if was_led {
            rig.connect(TTL);
        }
        rig.event(Event::Denied("not allowed: the wrong certificate".into()));
        leave(&mut rig);
        assert_eq!(rig.time_until(is_signal), waits);
        rig.exit(&process, TERM);
        assert!(rig.end("web/1").forced.unwrap().why.ends_with("the wrong certificate"));
    }
}

#[test]
fn a_guest_whose_command_was_signalled_past_it_is_forced_and_sends_no_second_signal() {
    let (mut rig, process) = guest();
    rig.connect(TTL);
    rig.event(Event::Bypassed("systemd did it".into()));
    assert_eq!(rig.time_until(is_kill), secs(30));
    assert_eq!((pre_stops(&mut rig), rig.signalled()), (vec![], vec![]));
    rig.exit(&process, TERM);
    assert_eq!(rig.end("web/1").forced.unwrap().why, "systemd did it");
}
