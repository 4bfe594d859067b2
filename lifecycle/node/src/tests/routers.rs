use super::rig::*;

/// An agent that has adopted a router with an older binary, and has no leader yet.
fn upgraded(program: Program) -> (Rig, ProcessId) {
    let (mut rig, process) = Rig::serving(service("front/1", |it| it.program = program));
    rig.restart("first", |_| Found::Running { pid: 42 });
    rig.event(Event::Outdated(process.clone()));
    (rig, process)
}

#[test]
fn an_outdated_proxy_is_renewed_in_place_once() {
    let (mut rig, process) = upgraded(router());
    rig.connect(TTL);
    rig.connect(TTL);
    assert_eq!(take!(rig, Action::Renew(process) => process), [process]);
    assert_eq!(rig.signalled(), []);
}

#[test]
fn any_other_outdated_router_is_restarted_once_a_leader_is_there() {
    let Program::Router { id, mut router } = router() else { unreachable!() };
    router.balancer = Balancer::Exec(balancers::Exec {
        add: shell("add"),
        remove: shell("remove"),
        drained: None,
        list: None,
        shared: true,
    });
    let (mut rig, process) = upgraded(Program::Router { id, router });
    assert_eq!(rig.signalled(), []);
    rig.connect(TTL);
    assert_eq!(rig.signalled(), std::slice::from_ref(&process));
    rig.exit(&process, Exit::Code(0));
    rig.time_until(is_spawn);
}
