use super::rig::*;

const TERM: Exit = Exit::Signal(Signal::TERM);
const KILL: Exit = Exit::Signal(Signal::KILL);

fn with_hooks(names: &[&str]) -> (Rig, ProcessId) {
    Rig::serving(service("web/1", |it| it.pre_stop = hooks(names)))
}

#[test]
fn a_drain_alone_never_signals() {
    let (mut rig, _) = Rig::serving(web());
    rig.order(Order::Drain { unit: id("web/1") });
    rig.event(Event::Disconnected);
    rig.wait(secs(3600));
    assert_eq!((rig.signalled(), rig.killed()), (vec![], vec![]));
}

#[test]
fn hooks_run_in_order_before_the_signal_and_a_failure_is_only_recorded() {
    let (mut rig, main) = with_hooks(&["flush", "notify"]);
    rig.actions.clear();
    rig.stop("web/1");
    let mut given = Vec::new();
    for (name, code) in [("flush", 3), ("notify", 0)] {
        let hook = rig.start();
        assert_eq!((hook.program, rig.signalled()), (Program::Command(shell(name)), vec![]));
        given.push(hook.scope.variables["TRACEPARENT"].clone());
        rig.exit(&hook.process, Exit::Code(code));
    }
    assert_eq!((rig.signalled(), rig.state("web/1")), (vec![main.clone()], State::Stopping));
    rig.exit(&main, TERM);
    assert_eq!(rig.end("web/1").problems, ["hook flush exited with status 3"]);

    let spans = take!(rig, Action::Span(span) => span);
    let outline: Vec<_> = spans.iter().map(|it| (it.name.as_str(), it.error.is_some())).collect();
    assert_eq!(
        outline,
        [("hook flush", true), ("hook notify", false), ("signal", false), ("exit", false)]
    );
    assert!(spans.iter().all(|span| span.parent == Some(TRACE.span_id)));
    assert_eq!(given, [spans[0].context.to_string(), spans[1].context.to_string()]);
}

#[test]
fn a_hung_hook_and_an_ignored_signal_stay_within_one_grace() {
    let (mut rig, main) = with_hooks(&["hang", "never"]);
    rig.stop("web/1");
    let hook = rig.start().process;
    assert_eq!(rig.time_until(is_signal), secs(25));
    assert_eq!(rig.killed(), std::slice::from_ref(&hook));
    rig.exit(&hook, KILL);
    rig.stop("web/1");
    assert_eq!(rig.time_until(is_kill), secs(5));
    assert_eq!((rig.killed(), rig.state("web/1")), (vec![main.clone()], State::Stopping));
    rig.exit(&main, KILL);
    assert_eq!((rig.end("web/1").problems.len(), rig.launches()), (3, vec![]));
}

#[test]
fn it_has_not_ended_while_a_hook_still_runs() {
    let (mut rig, main) = with_hooks(&["quit", "too-late"]);
    rig.stop("web/1");
    let hook = rig.start().process;
    rig.exit(&main, Exit::Code(0));
    assert_eq!((rig.state("web/1"), rig.killed()), (State::Stopping, vec![]));
    rig.exit(&hook, Exit::Code(0));
    assert_eq!((rig.end("web/1"), rig.launches()), (End::default(), vec![]));
}

#[test]
fn a_stop_that_overtakes_the_start_signals_once_there_is_a_process() {
    let mut rig = Rig::led();
    rig.assign(web());
    rig.go("web/1", None);
    rig.stop("web/1");
    assert_eq!(rig.signalled(), []);
    let main = rig.start().process;
    assert_eq!(rig.signalled(), [main]);
}

#[test]
fn a_stop_ends_a_prepare_and_nothing_starts_after_it() {
    let mut rig = Rig::led();
    rig.assign(service("web/1", |it| it.prepare = Some(shell("fetch"))));
    rig.go("web/1", None);
    let prepare = rig.start().process;
    rig.stop("web/1");
    assert_eq!(rig.signalled(), std::slice::from_ref(&prepare));
    assert_eq!(rig.time_until(is_kill), secs(30));
    rig.exit(&prepare, Exit::Code(0));
    rig.go("web/1", None);
    assert_eq!((rig.end("web/1").problems.len(), rig.launches()), (1, vec![]));
}

#[test]
fn every_stop_is_answered_even_for_an_unknown_unit() {
    let mut rig = Rig::led();
    rig.assign(web());
    rig.reported();
    ["web/1", "web/1", "web/9"].into_iter().for_each(|unit| rig.stop(unit));
    let answers: Vec<_> = rig.reported().into_iter().map(|it| (it.unit.serial, it.state)).collect();
    assert_eq!(answers, [1, 1, 9].map(|serial| (serial, State::Ended(End::default()))));
}

#[test]
fn a_unit_is_forgotten_only_once_no_process_is_left() {
    let (mut rig, main) = Rig::serving(web());
    rig.order(Order::Forget { unit: id("web/1") });
    assert_eq!(rig.records.len(), 1);
    rig.exit(&main, TERM);
    rig.order(Order::Forget { unit: id("web/1") });
    assert_eq!((rig.records.len(), rig.node.statuses().count()), (0, 0));
}
