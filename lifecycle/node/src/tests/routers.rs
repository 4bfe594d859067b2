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

#[test]
fn of_a_router_and_a_service_on_one_port_of_the_node_the_second_does_not_start() {
    let web = service("web/1", |it| it.ports = [(String::new(), Port::Fixed(80))].into());
    let front = |listen: &str| {
        let Program::Router { id, mut router } = router() else { unreachable!() };
        router.balancer =
            Balancer::Tcp(balancers::Tcp { listen: listen.parse().unwrap(), idle: None });
        service("front/2", |it| it.program = Program::Router { id, router })
    };
    for (first, second, name) in [
        (web.clone(), front("127.0.0.1:80"), "front/2"),
        (front("0.0.0.0:80"), web.clone(), "web/1"),
    ] {
        let mut rig = Rig::led();
        let (holder, process) = (first.unit.clone(), rig.run(first));
        rig.assign(second);
        rig.go(name, None);
        rig.wait(secs(5));
        assert!(rig.launches().is_empty() && rig.status(name).failures > 2);
        let Some(Exit::NotStarted(why)) = rig.last_exit(name) else { panic!("it has started") };
        assert!(why.contains("router shop/front") && why.contains("port 80 of shop/web"), "{why}");

        rig.exit(&process, Exit::Code(1));
        rig.wait(secs(20));
        assert_eq!(rig.start().process.unit, holder);
        rig.order(Order::Stop { unit: holder, trace: None });
        rig.time_until(is_spawn);
    }
    for elsewhere in ["127.0.0.2:80", "127.0.0.1:81"] {
        Rig::serving(web.clone()).0.run(front(elsewhere));
    }
}

#[test]
fn a_routers_metrics_do_not_take_a_services_port() {
    let web = service("web/1", |it| it.ports = [(String::new(), Port::Fixed(9100))].into());
    let Program::Router { id, mut router } = router() else { unreachable!() };
    router.metrics_listen = "0.0.0.0:9100".parse().ok();
    let mut rig = Rig::serving(web).0;
    rig.assign(service("front/2", |it| it.program = Program::Router { id, router }));
    rig.go("front/2", None);
    let Some(Exit::NotStarted(why)) = rig.last_exit("front/2") else { panic!("it has started") };
    assert!(why.contains("port 9100 of shop/web"), "{why}");
}
