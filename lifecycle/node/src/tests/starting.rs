use super::rig::*;

fn with_prepare(unit: &str) -> Assignment {
    service(unit, |it| it.prepare = Some(shell("fetch")))
}

#[test]
fn an_instance_prepares_when_assigned_and_starts_only_on_a_go() {
    let mut rig = Rig::led();
    rig.assign(with_prepare("web/1"));
    let prepare = rig.start();
    assert_eq!((prepare.role, prepare.scope.ports.len()), (Role::Prepare, 1));
    rig.exit(&prepare.process, Exit::Code(0));
    rig.wait(secs(60));
    assert_eq!((rig.state("web/1"), rig.launches()), (State::Prepared, vec![]));

    rig.go("web/1", None);
    let main = rig.start();
    assert_eq!((main.role, &main.scope.ports), (Role::Main(Incarnation(1)), &prepare.scope.ports));
    let names = main.scope.variables.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
    assert_eq!(
        names,
        "TRACEPARENT USHER_ADDRESS USHER_DB_ADDRS USHER_INSTANCE USHER_NODE USHER_PLAN USHER_STEP"
    );
}

#[test]
fn a_failing_prepare_is_retried_with_backoff_and_holds_back_an_early_go() {
    let mut rig = Rig::led();
    rig.assign(with_prepare("web/1"));
    rig.go("web/1", None);
    for (failures, pause) in [(1, 500), (2, 1000), (3, 2000)] {
        let prepare = rig.start().process;
        rig.exit(&prepare, Exit::Code(7));
        let status = rig.status("web/1");
        assert_eq!((status.state, status.failures), (State::Preparing, failures));
        assert_eq!(status.last_exit, Some(ending(Exit::Code(7))));
        assert_eq!(rig.time_until(is_spawn), millis(pause));
    }
    let prepare = rig.start().process;
    rig.exit(&prepare, Exit::Code(0));
    assert_eq!((rig.start().role, rig.status("web/1").failures), (Role::Main(Incarnation(1)), 0));
}

#[test]
fn the_instances_of_one_step_prepare_one_at_a_time() {
    let mut rig = Rig::led();
    rig.assign(with_prepare("web/1"));
    let first = rig.start().process;
    rig.assign(with_prepare("web/2"));
    rig.assign(with_prepare("worker/3"));
    assert_eq!(rig.start().process.unit, id("worker/3"));
    rig.exit(&first, Exit::Code(0));
    assert_eq!(rig.start().process.unit, id("web/2"));
}

#[test]
fn repeated_orders_change_nothing() {
    let (mut rig, _) = Rig::serving(web());
    rig.actions.clear();
    let writes = rig.writes;
    rig.assign(web());
    rig.go("web/1", None);
    assert_eq!((rig.writes, rig.actions), (writes, vec![]));
}

#[test]
fn restarts_need_no_coordinator_and_back_off_to_a_cap_until_it_runs_steadily() {
    let (mut rig, mut process) = Rig::serving(web());
    rig.event(Event::Disconnected);
    let mut pauses = Vec::new();
    for uptime in [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10] {
        rig.wait(secs(uptime));
        rig.exit(&process, Exit::Code(1));
        assert_eq!(rig.state("web/1"), State::Restarting);
        pauses.push(rig.time_until(is_spawn).as_millis());
        process = rig.start().process;
    }
    assert_eq!(pauses, [100, 200, 400, 800, 1600, 3200, 6400, 12800, 15000, 15000, 100]);
    let status = rig.status("web/1");
    assert_eq!((status.incarnation, status.failures), (Incarnation(12), 10));
    rig.answer_probes(Ok(()));
    assert_eq!(rig.status("web/1").failures, 0);
}

#[test]
fn the_restart_policy_decides_what_follows_an_exit() {
    for (restart, code, state) in [
        (Restart::Always, 0, State::Restarting),
        (Restart::OnFailure, 0, State::Exited),
        (Restart::OnFailure, 1, State::Restarting),
        (Restart::Never, 1, State::Exited),
    ] {
        let (mut rig, process) = Rig::serving(service("web/1", |it| it.restart = restart));
        rig.exit(&process, Exit::Code(code));
        rig.go("web/1", None);
        assert_eq!((rig.state("web/1"), rig.status("web/1").pid), (state, None), "{restart:?}");
    }
}

#[test]
fn a_draining_instance_is_not_restarted_until_the_drain_or_the_stream_ends() {
    let endings: [fn(&mut Rig); 2] = [
        |rig| rig.order(Order::Cancel { unit: id("web/1") }),
        |rig| rig.event(Event::Disconnected),
    ];
    for end in endings {
        let (mut rig, process) = Rig::serving(web());
        rig.order(Order::Drain { unit: id("web/1") });
        rig.exit(&process, Exit::Code(1));
        rig.wait(secs(60));
        assert_eq!(rig.launches(), []);
        end(&mut rig);
        assert_eq!(rig.start().role, Role::Main(Incarnation(2)));
    }
}

#[test]
fn an_instance_that_never_got_ready_has_its_auto_port_looked_at_again() {
    let mut rig = Rig::led();
    let process = rig.run(web());
    let taken = rig.status("web/1").ports;
    rig.exit(&process, Exit::NotStarted("port in use".into()));
    rig.time_until(is_spawn);
    assert_ne!(rig.start().scope.ports, taken);
}

#[test]
fn a_router_that_keeps_exiting_has_failures_although_its_probe_passes() {
    let mut rig = Rig::led();
    let mut process = rig.run(service("front/1", |it| it.program = router()));
    for failures in 1..=3 {
        rig.answer_probes(Ok(()));
        rig.exit(&process, Exit::Code(2));
        assert_eq!(rig.status("front/1").failures, failures);
        rig.time_until(is_spawn);
        process = rig.start().process;
    }
}

#[test]
fn a_start_for_which_the_agent_lacks_something_is_tried_again_and_is_no_failure() {
    let mut rig = Rig::led();
    rig.assign(service("web/1", |it| {
        (it.prepare, it.restart) = (Some(shell("fetch")), Restart::Never);
    }));
    rig.go("web/1", None);
    for pauses in [[500, 1000], [2000, 4000]] {
        for pause in pauses {
            let process = rig.launches().remove(0).process;
            let ending = ending(Exit::NotStarted("no descriptors".into()));
            rig.event(Event::NotSpawned { process, ending });
            let status = rig.status("web/1");
            assert_eq!((status.failures, status.last_exit), (0, None));
            assert!(status.note.ends_with("no descriptors"));
            assert_eq!(rig.time_until(is_spawn), millis(pause));
        }
        let started = rig.start();
        if started.role == Role::Prepare {
            rig.exit(&started.process, Exit::Code(0));
        }
    }
    assert_eq!(rig.state("web/1"), State::Running);
}
