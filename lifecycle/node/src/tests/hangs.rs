use super::rig::*;

fn with_live(path: &str) -> Assignment {
    let live = Probe { failures: 3, ..Probe::new(Check::Http(path.into())) };
    service("web/1", |it| it.live = Some(live))
}

/// Lets a second pass. `ready` passes, and each other probe is answered by its path, if at all.
/// Returns how many of those there were.
fn second(rig: &mut Rig, result: impl Fn(&str) -> Option<Result<(), String>>) -> usize {
    rig.wait(secs(1));
    let mut others = 0;
    for (check, kind) in take!(rig, Action::Probe { check, probe, .. } => (check, probe.check)) {
        others += usize::from(kind != Check::Tcp);
        let result = if let Check::Http(path) = &kind { result(path) } else { Some(Ok(())) };
        rig.event(match result {
            Some(result) => Event::Probed { check, result },
            None => Event::NotProbed { check, why: "no descriptor".into() },
        });
    }
    others
}

fn silent(_: &str) -> Option<Result<(), String>> {
    Some(Err(format!("{BUSY}: no answer")))
}

fn hung() -> (Rig, ProcessId) {
    let (mut rig, main) = Rig::serving(with_live("/"));
    (0..3).for_each(|_| assert_eq!(second(&mut rig, silent), 1));
    (rig, main)
}

#[test]
fn only_failures_in_a_row_count_and_not_what_the_agent_could_not_probe() {
    let (mut rig, _) = Rig::serving(with_live("/"));
    for result in [Some(false), Some(false), Some(true), Some(false), None, None, Some(false)] {
        second(&mut rig, |_| result.map(|passes| if passes { Ok(()) } else { Err("no".into()) }));
        assert_eq!((rig.state("web/1"), rig.status("web/1").hung), (State::Ready, None));
    }
    second(&mut rig, |_| Some(Err("no".into())));
    assert_eq!(rig.status("web/1").hung.as_deref(), Some("no"));
}

#[test]
fn it_stays_hung_and_running_and_is_never_busy_also_under_a_new_agent() {
    let (mut rig, _) = hung();
    let status = rig.status("web/1");
    assert!(status.hung.is_some() && status.state == State::Running && !status.is_busy());
    for _ in 0..2 {
        (0..60).for_each(|_| assert_eq!(second(&mut rig, |_| Some(Ok(()))), 0));
        assert_eq!(rig.status("web/1"), status);
        assert_eq!((rig.signalled(), rig.killed()), (vec![], vec![]));
        rig.restart("first", |_| Found::Running { pid: 42 });
    }
}

#[test]
fn the_next_process_is_not_hung_and_is_probed_only_once_it_has_been_ready() {
    let (mut rig, main) = hung();
    rig.exit(&main, Exit::Signal(Signal::KILL));
    assert_eq!(rig.status("web/1").hung, None);
    rig.time_until(is_spawn);
    rig.start();
    rig.wait(secs(60));
    assert_eq!(take!(rig, Action::Probe { probe, .. } => probe.check), [Check::Tcp]);
    assert_eq!(rig.status("web/1").hung, None);
}

#[test]
fn an_adopted_process_that_has_been_ready_is_probed() {
    let (mut rig, _) = Rig::serving(with_live("/"));
    rig.restart("first", |_| Found::Running { pid: 42 });
    (0..3).for_each(|_| assert_eq!(second(&mut rig, silent), 1));
    assert!(rig.status("web/1").hung.is_some());
}

#[test]
fn a_changed_probe_counts_only_once_it_has_passed() {
    let (mut rig, _) = Rig::serving(with_live("/old"));
    let only = |good: &'static str| {
        move |path: &str| Some(if path == good { Ok(()) } else { Err("404".to_owned()) })
    };
    rig.assign(Assignment { edition: Edition(2), ..with_live("/typo") });
    (0..20).for_each(|_| assert_eq!(second(&mut rig, only("/old")), 2));
    let Status { edition, state, hung, note, .. } = rig.status("web/1");
    assert_eq!((edition, state, hung), (Edition(1), State::Ready, None));
    assert_eq!(note, "its new `live` probe fails: 404");

    rig.assign(Assignment { edition: Edition(3), ..with_live("/new") });
    for _ in 0..20 {
        second(&mut rig, only("/new"));
    }
    let Status { edition, state, hung, .. } = rig.status("web/1");
    assert_eq!((edition, state, hung), (Edition(3), State::Ready, None));
}

#[test]
fn a_probe_that_the_agent_could_not_make_leaves_a_busy_instance_busy() {
    let (mut rig, _) =
        Rig::serving(service("web/1", |it| it.ready = Probe::new(Check::Http("/".into()))));
    (0..3).for_each(|_| assert_eq!(second(&mut rig, silent), 1));
    (0..10).for_each(|_| assert_eq!(second(&mut rig, |_| None), 1));
    assert!(rig.status("web/1").is_busy());
}
