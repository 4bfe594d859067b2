use super::rig::*;

fn second_edition(check: Check) -> Assignment {
    Assignment { edition: Edition(2), ..service("web/1", |it| it.ready.check = check) }
}

/// Waits for a probe of this kind and answers it alone.
fn answer(rig: &mut Rig, kind: &Check, result: Result<(), &str>) {
    let wanted = |it: &Action| matches!(it, Action::Probe { probe, .. } if probe.check == *kind);
    rig.time_until(wanted);
    let at = rig.actions.iter().position(wanted).unwrap();
    let Action::Probe { check, .. } = rig.actions.remove(at) else { unreachable!() };
    rig.event(Event::Probed { check, result: result.map_err(str::to_owned) });
}

#[test]
fn probes_are_quick_at_first_and_keep_to_the_interval_once_it_was_ready() {
    let mut rig = Rig::led();
    rig.run(web());
    let pauses: Vec<_> = (0..200).map(|_| rig.probe(Err("refused"))).collect();
    assert!(pauses.is_sorted());
    assert_eq!((pauses[0], pauses[1], pauses[199]), (secs(0), millis(20), secs(1)));
    rig.probe(Ok(()));
    assert_eq!((rig.state("web/1"), rig.probe(Ok(()))), (State::Ready, secs(1)));
}

#[test]
fn a_server_must_accept_only_in_its_first_seconds_and_until_it_was_ready() {
    let is_starting = |rig: &mut Rig, result: Result<(), &str>| {
        rig.time_until(|action| matches!(action, Action::Probe { .. }));
        let (check, starting) =
            take!(rig, Action::Probe { check, starting, .. } => (check, starting)).remove(0);
        rig.event(Event::Probed { check, result: result.map_err(str::to_owned) });
        starting
    };
    let (mut slow, mut quick) = (Rig::led(), Rig::led());
    slow.run(web());
    let probes: Vec<_> = (0..200).map(|_| is_starting(&mut slow, Err("not accepted"))).collect();
    assert!(probes[100] && !probes[199]);
    quick.run(web());
    assert_eq!([(); 2].map(|()| is_starting(&mut quick, Ok(()))), [true, false]);
}

#[test]
fn only_failures_in_a_row_withdraw_it_and_they_never_kill() {
    let (mut rig, _) = Rig::serving(web());
    rig.reported();
    for result in [Err("busy"), Err("busy"), Ok(()), Err("busy"), Err("busy")] {
        rig.probe(result);
    }
    assert_eq!(rig.reported(), []);
    rig.probe(Err("busy"));
    let status = rig.status("web/1");
    assert_eq!((status.state, status.note.as_str()), (State::Running, "busy"));
    rig.probe(Ok(()));
    assert_eq!((rig.state("web/1"), rig.status("web/1").note), (State::Ready, String::new()));
    assert_eq!((rig.killed(), rig.signalled()), (vec![], vec![]));
}

#[test]
fn a_failure_starts_stable_for_again() {
    let mut rig = Rig::led();
    rig.run(service("web/1", |it| it.ready.stable_for = secs(5)));
    (0..20).for_each(|_| _ = rig.probe(Ok(())));
    rig.probe(Err("busy"));
    rig.probe(Ok(()));
    let since = rig.time;
    while rig.state("web/1") != State::Ready {
        rig.probe(Ok(()));
    }
    assert_eq!(rig.time - since, secs(5));
}

#[test]
fn with_no_probe_it_is_ready_once_it_has_been_up_for_a_second() {
    let mut rig = Rig::led();
    rig.run(service("web/1", |it| it.ready = Probe::new(Check::Up)));
    rig.wait(millis(999));
    assert_eq!(rig.state("web/1"), State::Running);
    rig.wait(millis(1));
    assert_eq!(rig.state("web/1"), State::Ready);
}

#[test]
fn a_late_answer_does_not_make_the_next_incarnation_ready() {
    let mut rig = Rig::led();
    let process = rig.run(web());
    let late = take!(rig, Action::Probe { check, .. } => check);
    rig.exit(&process, Exit::Code(1));
    assert_eq!(take!(rig, Action::Abandon(check) => check), late);
    rig.time_until(is_spawn);
    rig.start();
    rig.event(Event::Probed { check: late[0].clone(), result: Ok(()) });
    assert_eq!(rig.state("web/1"), State::Running);
}

#[test]
fn a_complaint_that_keeps_changing_is_reported_seldom() {
    let mut rig = Rig::led();
    rig.run(web());
    rig.reported();
    let start = rig.time;
    while rig.time - start < secs(10) {
        rig.probe(Err(&format!("at {:?}", rig.time)));
    }
    assert_eq!(rig.reported().len(), 2);
}

#[test]
fn a_new_edition_with_the_same_probe_takes_over_at_once() {
    let (mut rig, _) = Rig::serving(web());
    rig.assign(second_edition(Check::Tcp));
    assert_eq!((rig.status("web/1").edition, rig.launches()), (Edition(2), vec![]));
}

#[test]
fn a_new_probe_takes_over_only_once_it_has_passed() {
    let (mut rig, _) = Rig::serving(web());
    let http = Check::Http("/healthz".into());
    rig.assign(second_edition(http.clone()));
    (0..80).for_each(|_| answer(&mut rig, &http, Err("404")));
    let status = rig.status("web/1");
    assert_eq!((status.state, status.edition), (State::Ready, Edition(1)));
    assert!(status.note.contains("404"));

    answer(&mut rig, &http, Ok(()));
    let status = rig.status("web/1");
    assert_eq!((status.state, status.edition, status.note), (State::Ready, Edition(2), "".into()));
    (0..3).for_each(|_| answer(&mut rig, &http, Err("503")));
    assert_eq!(rig.state("web/1"), State::Running);
}

#[test]
fn assigning_the_old_edition_again_drops_a_probe_that_never_passed() {
    let (mut rig, _) = Rig::serving(web());
    rig.assign(second_edition(Check::Http("/healthz".into())));
    rig.assign(web());
    rig.answer_probes(Ok(()));
    assert_eq!(rig.status("web/1").edition, Edition(1));
}

#[test]
fn a_probe_that_the_agent_could_not_make_counts_neither_way() {
    let fall_short = |rig: &mut Rig| {
        for _ in 0..10 {
            rig.time_until(|action| matches!(action, Action::Probe { .. }));
            for check in take!(rig, Action::Probe { check, .. } => check) {
                rig.event(Event::NotProbed { check, why: "no descriptors".into() });
            }
        }
    };
    let mut rig = Rig::led();
    rig.run(web());
    fall_short(&mut rig);
    let status = rig.status("web/1");
    assert_eq!((status.state, status.note.as_str()), (State::Running, "no descriptors"));

    for result in [Ok(()), Err("busy"), Err("busy")] {
        rig.probe(result);
    }
    fall_short(&mut rig);
    assert_eq!(rig.state("web/1"), State::Ready);
    rig.probe(Err("busy"));
    assert_eq!(rig.state("web/1"), State::Running);
}
