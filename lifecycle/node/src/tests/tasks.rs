use super::rig::*;

fn watch(script: &str) -> Assignment {
    assignment("web/1", Work::Watch(RemoveWhen { run: shell(script), interval: secs(5) }))
}

/// Waits for the watch's next question and answers it. Returns the wait.
fn answer(rig: &mut Rig, code: i32) -> std::time::Duration {
    let waited = rig.time_until(|action| matches!(action, Action::Ask { .. }));
    for check in take!(rig, Action::Ask { check, .. } => check) {
        let ending = Ending { exit: Exit::Code(code), output: format!("{:?}", rig.time) };
        rig.event(Event::Answered { check, ending });
    }
    waited
}

#[test]
fn a_task_runs_once_however_it_ends() {
    for code in [0, 1] {
        let mut rig = Rig::led();
        let process = rig.run(task(None, None));
        rig.exit(&process, Exit::Code(code));
        rig.assign(task(None, None));
        rig.go("job/1", None);
        rig.wait(secs(600));
        assert_eq!((rig.end("job/1").succeeded, rig.launches()), (code == 0, vec![]));
        assert_eq!(rig.status("job/1").last_exit, Some(ending(Exit::Code(code))));
    }
}

#[test]
fn a_task_past_its_timeout_has_failed_even_if_it_then_exits_0() {
    let mut rig = Rig::led();
    let process = rig.run(task(Some(secs(120)), None));
    assert_eq!(rig.time_until(is_signal), secs(120));
    rig.exit(&process, Exit::Code(0));
    assert_eq!((rig.end("job/1").succeeded, rig.last_exit("job/1")), (false, Some(Exit::TimedOut)));
}

#[test]
fn a_task_with_a_probe_ends_well_only_after_it_and_its_timeout_does_not_cover_it() {
    let mut rig = Rig::led();
    let process = rig.run(task(Some(secs(1)), Some(Probe::new(Check::Run(shell("test"))))));
    assert_eq!(take!(rig, Action::Probe { check, .. } => check), []);
    rig.exit(&process, Exit::Code(0));
    (0..60).for_each(|_| _ = rig.probe(Err("not yet")));
    assert_eq!((rig.state("job/1"), rig.status("job/1").note), (State::Running, "not yet".into()));
    rig.probe(Ok(()));
    assert!(rig.end("job/1").succeeded);
}

#[test]
fn what_a_task_waits_for_is_its_note_and_stays_as_evidence() {
    let mut rig = Rig::led();
    let process = rig.run(task(None, None));
    rig.event(Event::Waiting { process: process.clone(), reason: "2 of 3 pods".into() });
    rig.stop("job/1");
    rig.exit(&process, Exit::Signal(Signal::TERM));
    assert_eq!(
        (rig.end("job/1").succeeded, rig.status("job/1").note),
        (false, "2 of 3 pods".into())
    );
}

#[test]
fn a_watch_reports_only_changes_of_its_verdict() {
    let mut rig = Rig::led();
    rig.assign(watch("test -e gone"));
    rig.go("web/1", None);
    rig.reported();
    let waits = [1, 1, 9, 9, 0, 0].map(|code| answer(&mut rig, code).as_secs());
    assert_eq!(waits, [0, 5, 5, 5, 5, 5]);
    let states: Vec<_> = rig.reported().into_iter().map(|status| status.state).collect();
    assert_eq!(states, [Verdict::Keep, Verdict::Unclear, Verdict::Remove].map(State::Watching));
}

#[test]
fn a_changed_watch_does_not_report_the_old_verdict() {
    let mut rig = Rig::led();
    rig.assign(watch("true"));
    rig.go("web/1", None);
    answer(&mut rig, 0);
    rig.assign(Assignment { edition: Edition(2), ..watch("false") });
    assert_eq!((rig.state("web/1"), answer(&mut rig, 1)), (State::Running, secs(0)));
}

#[test]
fn a_watch_for_drift_is_reported_as_a_watch_with_its_finding() {
    let program = Box::new(Program::Kubernetes { verb: Verb::Watch, manifests: Box::default() });
    let mut rig = Rig::led();
    let process = rig.run(assignment(
        "app/1",
        Work::Task { program, timeout: None, ready: None, prepare: None },
    ));
    rig.event(Event::Waiting { process, reason: "it is gone".into() });
    let status = rig.status("app/1");
    assert_eq!(
        (status.state, status.note.as_str()),
        (State::Watching(Verdict::Keep), "it is gone")
    );
}
