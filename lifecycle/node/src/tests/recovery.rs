use super::rig::*;

fn running(_: &ProcessId) -> Found {
    Found::Running { pid: 42 }
}

#[test]
fn an_adopted_instance_keeps_its_readiness_until_it_is_probed() {
    for failures in [0, 3] {
        let (mut rig, _) = Rig::serving(web());
        (0..failures).for_each(|_| _ = rig.probe(Err("busy")));
        let (before, writes) = (rig.status("web/1"), rig.writes);
        rig.restart("first", running);
        assert_eq!(rig.connect(TTL).units, [before]);
        assert_eq!((rig.writes, rig.launches()), (writes, vec![]));
        rig.probe(Ok(()));
        assert_eq!(rig.state("web/1"), State::Ready);
    }
}

#[test]
fn an_exit_while_the_agent_was_away_is_in_its_first_hello() {
    let (mut rig, _) = Rig::serving(web());
    rig.restart("first", |_| Found::Ended(ending(Exit::Code(3))));
    let status = rig.connect(TTL).units.remove(0);
    assert_eq!((status.state, status.last_exit), (State::Restarting, Some(ending(Exit::Code(3)))));
}

#[test]
fn after_a_reboot_an_instance_waits_for_another_go() {
    for (boot, found) in [
        ("second", Found::Nothing),
        ("second", Found::Ended(ending(Exit::Signal(Signal::TERM)))),
        ("first", Found::Ended(ending(Exit::Unknown))),
    ] {
        let (mut rig, _) = Rig::serving(web());
        rig.time = Default::default();
        rig.restart(boot, |_| found.clone());
        rig.wait(secs(3600));
        assert_eq!(
            (rig.connect(TTL).units.remove(0).state, rig.launches()),
            (State::Prepared, vec![])
        );
        rig.go("web/1", None);
        assert_eq!(rig.start().role, Role::Main(Incarnation(2)));
    }
}

#[test]
fn a_task_is_started_again_only_if_it_is_known_never_to_have_started() {
    for (boot, found, starts, exit) in [
        ("first", Found::Nothing, 1, None),
        ("first", Found::Running { pid: 42 }, 0, None),
        ("first", Found::Ended(ending(Exit::Code(0))), 0, Some(Exit::Code(0))),
        ("first", Found::Ended(ending(Exit::Unknown)), 0, Some(Exit::Unknown)),
        ("second", Found::Nothing, 0, Some(Exit::Unknown)),
        ("second", Found::Ended(ending(Exit::Code(0))), 0, Some(Exit::Code(0))),
    ] {
        let mut rig = Rig::led();
        rig.run(task(None, None));
        rig.restart(boot, |_| found.clone());
        rig.connect(TTL);
        rig.go("job/1", None);
        assert_eq!(
            (rig.launches().len(), rig.last_exit("job/1")),
            (starts, exit),
            "{boot} {found:?}"
        );
    }
}

#[test]
fn a_tasks_timeout_runs_on_across_a_restart() {
    let mut rig = Rig::led();
    rig.run(task(Some(secs(60)), None));
    rig.wait(secs(45));
    rig.restart("first", running);
    assert_eq!(rig.time_until(is_signal), secs(15));
}

#[test]
fn a_stop_resumes_with_its_deadline_and_signals_again_only_if_it_may_not_have() {
    for (crash_after, signals) in [(secs(0), 1), (secs(10), 0)] {
        let (mut rig, main) = Rig::serving(web());
        rig.stop("web/1");
        rig.wait(crash_after);
        rig.restart("first", running);
        assert_eq!(rig.time_until(is_kill), secs(30) - crash_after);
        assert_eq!((rig.signalled().len(), rig.state("web/1")), (signals, State::Stopping));
        rig.exit(&main, Exit::Signal(Signal::KILL));
        assert_eq!(rig.end("web/1").problems.len(), 1);
    }
}

#[test]
fn a_hook_runs_once_across_a_restart() {
    for (found, next) in
        [(Found::Nothing, "first"), (Found::Ended(ending(Exit::Code(0))), "second")]
    {
        let with_hooks = service("web/1", |it| it.pre_stop = hooks(&["first", "second"]));
        let (mut rig, main) = Rig::serving(with_hooks);
        rig.stop("web/1");
        rig.restart("first", |it| if *it == main { running(it) } else { found.clone() });
        assert_eq!(rig.start().program, Program::Command(shell(next)));
    }
}

#[test]
fn a_reboot_ends_a_stop_and_repeats_a_prepare() {
    let (mut rig, _) = Rig::serving(service("web/1", |it| it.pre_stop = hooks(&["flush"])));
    rig.stop("web/1");
    rig.assign(service("web/2", |it| it.prepare = Some(shell("fetch"))));
    rig.restart("second", |_| Found::Nothing);
    assert_eq!((rig.end("web/1").forced, rig.start().role), (None, Role::Prepare));
}

#[test]
fn what_the_first_release_started_is_stopped_through_its_group_until_it_starts_again() {
    let groups = |rig: &mut Rig| take!(rig, Action::Signal { group, .. } => group);
    let upgrade = |rig: &mut Rig| {
        rig.records.values_mut().for_each(|record| record.keeps_group = None);
        rig.restart("first", running);
        rig.connect(TTL);
    };
    for (had_group, crashes) in [(true, false), (true, true), (false, false)] {
        let (mut rig, main) = Rig::serving(service("web/1", |it| it.stop.group = had_group));
        upgrade(&mut rig);
        rig.assign(Assignment { edition: Edition(2), ..web() });
        rig.restart("first", running);
        rig.connect(TTL);
        if crashes {
            rig.exit(&main, Exit::Code(1));
            rig.time_until(is_spawn);
            rig.start();
        }
        rig.stop("web/1");
        assert_eq!(groups(&mut rig), [had_group && !crashes]);
    }
    for upgraded in [true, false] {
        let mut rig = Rig::led();
        rig.run(task(None, None));
        if upgraded {
            upgrade(&mut rig);
        }
        rig.stop("job/1");
        assert_eq!(groups(&mut rig), [upgraded]);
    }
}
