//! Reloads, and edits to an `env_file`.

use usher_model::blob::Digest;

use super::rig::*;

const HUP: Signal = Signal(1);

fn configured(edition: u8) -> Assignment {
    let (check, settle, timeout) = (Some(shell("check")), secs(2), secs(30));
    let reload = Reload { signal: Some(HUP), run: None, check, settle, timeout };
    let content = Some(Digest([edition; 32]));
    let file = File { content, mode: 0o600, on_change: OnChange::Reload, template: None };
    Assignment {
        edition: Edition(edition.into()),
        files: [("app.ini".parse().unwrap(), file)].into(),
        ..service("web/1", |it| it.reload = Some(reload))
    }
}

fn order(rig: &mut Rig, edition: u8, number: u64) {
    let env = [("USHER_DB_ADDRS".into(), "10.0.0.2:5".into())].into();
    rig.order(Order::Reload { assignment: Box::new(configured(edition)), number, env });
}

/// Which edition's files and which addresses a command gets, and what is done with the files.
fn given(scope: &Scope) -> (u8, &str, Writing) {
    let (files, writing) = scope.files.as_ref().unwrap();
    let edition = files.values().next().unwrap().content.unwrap().0[0];
    (edition, &scope.variables["USHER_DB_ADDRS"], *writing)
}

/// Ends the one command that has been asked for.
#[track_caller]
fn finish(rig: &mut Rig, code: i32) -> Writing {
    let asked = take!(rig, Action::Ask { check, scope, .. } => (check, given(&scope).2));
    let [(check, writing)] = <[_; 1]>::try_from(asked).expect("exactly one command");
    rig.event(Event::Answered { check, ending: ending(Exit::Code(code)) });
    writing
}

fn notified(rig: &mut Rig) -> usize {
    take!(rig, Action::Notify { signal: HUP, .. } => ()).len()
}

/// An instance that has been told of edition 2.
fn told() -> (Rig, ProcessId) {
    let (mut rig, process) = Rig::serving(configured(1));
    order(&mut rig, 2, 7);
    assert_eq!((finish(&mut rig, 0), notified(&mut rig)), (Writing::Trial, 0));
    assert!(matches!(finish(&mut rig, 0), Writing::Replace(_)));
    assert_eq!(notified(&mut rig), 1);
    (rig, process)
}

/// Answers probes until something else is asked or the reload has ended. Returns how long that took.
fn probe(rig: &mut Rig, result: Result<(), &str>) -> std::time::Duration {
    let start = rig.time;
    let is_asked = |rig: &Rig| rig.actions.iter().any(|it| matches!(it, Action::Ask { .. }));
    while rig.status("web/1").reloaded.is_none() && !is_asked(rig) {
        rig.answer_probes(result);
        rig.wait(millis(50));
        assert!(rig.time - start < secs(100), "it never ends");
    }
    rig.time - start
}

fn outcome(rig: &Rig) -> (u64, Option<String>) {
    let status = rig.status("web/1");
    (status.edition.0, status.reloaded.expect("an answer").failure)
}

#[test]
fn new_files_are_in_force_once_the_instance_has_stayed_ready() {
    let (mut rig, process) = told();
    assert!((secs(2)..secs(3)).contains(&probe(&mut rig, Ok(()))));
    assert_eq!(outcome(&rig), (2, None));
    order(&mut rig, 2, 7);
    assert_eq!(take!(rig, Action::Ask { .. } => ()).len(), 0);
    rig.exit(&process, Exit::Code(1));
    rig.time_until(is_spawn);
    assert_eq!(given(&rig.start().scope), (2, "10.0.0.2:5", Writing::All));
}

#[test]
fn files_that_the_check_refuses_never_reach_the_process() {
    let (mut rig, _) = Rig::serving(configured(1));
    order(&mut rig, 2, 7);
    finish(&mut rig, 3);
    assert_eq!(outcome(&rig), (1, Some("`reload.check` exited with status 3".into())));
    assert_eq!((notified(&mut rig), take!(rig, Action::Ask { .. } => ()).len()), (0, 0));
}

#[test]
fn an_instance_that_stops_being_ready_is_ready_on_its_old_files_before_it_reports() {
    let (mut rig, _) = told();
    assert!(probe(&mut rig, Err("503")) < secs(5));
    assert!(matches!(finish(&mut rig, 0), Writing::Restore(_)));
    assert_eq!((notified(&mut rig), rig.status("web/1").reloaded), (1, None));
    probe(&mut rig, Ok(()));
    assert_eq!(outcome(&rig), (1, Some("it was no longer ready: 503".into())));
    assert_eq!(rig.state("web/1"), State::Ready);
}

#[test]
fn a_lapse_that_began_before_the_reload_is_not_blamed_on_the_new_files() {
    let (mut rig, _) = Rig::serving(configured(1));
    order(&mut rig, 2, 7);
    finish(&mut rig, 0);
    let fail = |rig: &mut Rig| {
        rig.wait(secs(1));
        rig.answer_probes(Err("503"));
    };
    fail(&mut rig);
    assert_eq!(rig.state("web/1"), State::Ready);
    assert!(matches!(finish(&mut rig, 0), Writing::Replace(_)));
    (0..3).for_each(|_| fail(&mut rig));
    assert_eq!(rig.state("web/1"), State::Running);
    probe(&mut rig, Ok(()));
    assert_eq!((outcome(&rig), rig.state("web/1")), ((2, None), State::Ready));
}

#[test]
fn an_instance_that_is_ready_only_now_and_then_fails_at_the_timeout() {
    let (mut rig, _) = told();
    let start = rig.time;
    while !rig.actions.iter().any(|it| matches!(it, Action::Ask { .. })) {
        let blip = (rig.time - start).as_millis() % 1500 < 150;
        rig.answer_probes(if blip { Err("503") } else { Ok(()) });
        rig.wait(millis(50));
        assert_eq!(rig.status("web/1").reloaded, None);
    }
    assert_eq!(rig.time - start, secs(32));
}

#[test]
fn a_process_that_dies_of_its_new_files_is_restarted_with_the_old_ones() {
    let (mut rig, process) = told();
    rig.exit(&process, Exit::Code(4));
    assert_eq!(outcome(&rig), (1, Some("it exited with status 4".into())));
    assert_eq!(rig.status("web/1").reloaded.unwrap().evidence, Some(ending(Exit::Code(4))));
    rig.time_until(is_spawn);
    assert_eq!(given(&rig.start().scope), (1, "10.0.0.1:5", Writing::All));
}

#[test]
fn a_process_that_has_only_just_started_is_not_signalled_and_one_that_is_down_takes_the_files() {
    let mut rig = Rig::led();
    let process = rig.run(configured(1));
    order(&mut rig, 2, 7);
    rig.wait(secs(1));
    assert_eq!(take!(rig, Action::Ask { .. } => ()).len(), 0);
    rig.exit(&process, Exit::Code(1));
    assert_eq!(outcome(&rig), (2, None));
    rig.time_until(is_spawn);
    assert_eq!(given(&rig.start().scope), (2, "10.0.0.2:5", Writing::All));
}

#[test]
fn a_new_agent_repeats_a_signal_that_may_never_have_been_sent() {
    let (mut rig, _) = told();
    rig.restart("first", |_| Found::Running { pid: 42 });
    assert_eq!(notified(&mut rig), 1);
    probe(&mut rig, Ok(()));
    assert_eq!(outcome(&rig), (2, None));
}

#[test]
fn an_edit_to_an_env_file_counts_only_for_the_process_that_was_started_before_it() {
    let (mut rig, process) = Rig::serving(web());
    rig.event(Event::EnvEdited { process: process.clone(), edited: true });
    assert!(rig.status("web/1").env_edited);
    rig.exit(&process, Exit::Code(1));
    rig.time_until(is_spawn);
    rig.start();
    rig.event(Event::EnvEdited { process, edited: true });
    assert!(!rig.status("web/1").env_edited);
}

#[test]
fn bad_files_are_taken_back_and_not_taken_for_a_hang() {
    let with_live = |edition| {
        let mut assignment = configured(edition);
        let Work::Instance(instance) = &mut assignment.work else { unreachable!() };
        instance.live = Some(Probe { failures: 1, ..instance.ready.clone() });
        assignment
    };
    let (mut rig, _) = Rig::serving(with_live(1));
    let env = [("USHER_DB_ADDRS".into(), String::new())].into();
    rig.order(Order::Reload { assignment: Box::new(with_live(2)), number: 7, env });
    finish(&mut rig, 0);
    finish(&mut rig, 0);
    probe(&mut rig, Err("503"));
    assert!(matches!(finish(&mut rig, 0), Writing::Restore(_)));
    assert_eq!(rig.status("web/1").hung, None);
}
