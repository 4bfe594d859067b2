//! Routers that a plan places, and clients.

use usher_model::spec::{Balancer, balancers};

use super::barrier::draining;
use super::*;
use crate::record::DrainOutcome::Assumed;
use crate::record::RunOutcome::Succeeded;
use crate::record::{EventKind, Life};

fn exec() -> Balancer {
    Balancer::Exec(balancers::Exec {
        add: shell("add"),
        remove: shell("remove"),
        drained: None,
        list: None,
        shared: true,
    })
}

/// `web` runs on node b, and its router on node a.
fn routed(front: Step) -> (Stage, StreamId) {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(Intent::Apply(plan([("front", on(front, "a")), ("web", on(version("1"), "b"))])));
    let router = stage.router("shop/front@a", false);
    assert_eq!(stage.outcome(), Some(Succeeded));
    (stage, router)
}

fn on_record(stage: &Stage) -> Vec<String> {
    stage.fleet.state().routers().iter().map(|view| view.router.id.to_string()).collect()
}

#[test]
fn the_node_of_a_services_last_router_is_drained_only_with_consent() {
    let (mut stage, _) = routed(router_of(haproxy(), |_| ()));
    stage.router("a-client", true);
    let (proxy, kind) = (StreamId(stage.next()), "http".to_owned());
    let hello = route::Hello { kind, ..Stage::router_hello("of-another-kind", false) };
    stage.send(Input::RouterHello(proxy, hello));
    stage.apply(proxy, false);
    let refusal = stage.drain_node("a", false).unwrap_err().to_string();
    assert!(refusal.contains("shop/front") && refusal.contains("--allow-outage"), "{refusal}");
    stage.router("another", false);
    assert_eq!(stage.drain_node("a", false), Ok(Answer::Done));
}

fn mesh(listen: &str) -> Step {
    let xds = balancers::Xds {
        listen: listen.parse().unwrap(),
        bootstrap_file: None,
        client_tls_dir: None,
        further_services: Vec::new(),
    };
    router_of(Balancer::Xds(xds), |_| ())
}

#[test]
fn a_router_on_another_port_does_not_stand_in_for_one_whose_node_is_drained() {
    fn http(listen: &str) -> Step {
        let (listen, trusted_proxies) = (listen.parse().unwrap(), Vec::new());
        router_of(Balancer::Http(balancers::Http { listen, trusted_proxies }), |_| ())
    }
    let kinds: [fn(&str) -> Step; 2] = [http, mesh];
    for (kind, port, allowed) in kinds.into_iter().flat_map(|it| [(it, 80, true), (it, 81, false)])
    {
        let proxy = |port, zone| on(kind(&format!("0.0.0.0:{port}")), zone);
        let mut stage = Stage::zoned(&["a", "b"]);
        let web = on(version("1"), "b");
        let steps = [("front", proxy(80, "a")), ("other", proxy(port, "b")), ("web", web)];
        stage.run(Intent::Apply(plan(steps)));
        stage.router("shop/front@a", false);
        stage.router("shop/other@b", false);
        assert_eq!(stage.drain_node("a", false).is_ok(), allowed);
    }
}

#[test]
fn an_xds_router_is_not_moved_out_of_its_clients_reach() {
    for (listen, allowed) in [("0.0.0.0:1", true), ("127.0.0.1:2", false), ("10.0.0.1:1", false)] {
        let (mut stage, _) = routed(mesh("127.0.0.1:1"));
        let moved = plan([("front", on(mesh(listen), "a")), ("web", on(version("1"), "b"))]);
        assert_eq!(stage.fleet.state().conflict(&moved).is_none(), allowed, "{listen}");
        let answer = stage.ask(Request::Run(Intent::Apply(moved), RunOptions::default()));
        let refusal = answer.err().map(|it| it.to_string().contains("would not follow"));
        assert_eq!(refusal, (!allowed).then_some(true), "{listen}");
    }

    let (mut stage, _) = routed(mesh("127.0.0.1:1"));
    let front = || ("front", on(mesh("127.0.0.1:1"), "a"));
    let (next, web) =
        (|| ("next", on(mesh("127.0.0.1:2"), "a")), || ("web", on(version("1"), "b")));
    assert!(stage.fleet.state().conflict(&plan([next(), web()])).is_some());
    assert_eq!(stage.fleet.state().conflict(&plan([web()])), None);
    stage.run(Intent::Apply(plan([front(), next(), web()])));
    stage.router("shop/next@a", false);
    assert_eq!(stage.outcome(), Some(Succeeded));
    assert_eq!(stage.fleet.state().conflict(&plan([next(), web()])), None);
}

#[test]
fn a_router_leaves_a_drained_node_before_the_balancer_that_it_needs() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let front = needing(router_of(haproxy(), |_| ()), &["haproxy"]);
    let everywhere = |step| Step { replicas: Replicas::All, ..step };
    let (front, haproxy) = (everywhere(front), everywhere(version("2.6")));
    stage.run(Intent::Apply(plan([
        ("front", front),
        ("haproxy", haproxy),
        ("web", on(version("1"), "b")),
    ])));
    let router = stage.router("shop/front@a", false);
    stage.router("shop/front@b", false);
    stage.drain_node("a", false).unwrap();
    assert_eq!(stage.running("haproxy"), ["a", "b"]);
    stage.send(Input::RouterConfirmation(router, Confirmation::Unregister));
    assert_eq!((stage.running("haproxy"), stage.node_state("a")), (vec!["b".into()], "drained"));
}

#[test]
fn a_router_whose_balancer_dies_with_its_node_is_forgotten_if_its_plan_says_so() {
    for forget in [false, true] {
        let (mut stage, _) = routed(router_of(haproxy(), |it| it.forget_with_node = forget));
        stage.cut("a");
        stage.routers.clear();
        stage.pass(secs(4));
        stage.run(Intent::Restart(web()));
        stage.pass(secs(40));
        assert_eq!(on_record(&stage).is_empty(), forget);
        assert_eq!(stage.outcomes(), [if forget { Assumed } else { DrainOutcome::Cancelled }]);
    }
}

#[test]
fn a_router_of_a_service_that_nothing_runs_degrades_its_plan() {
    let (mut stage, router) = routed(router_of(haproxy(), |_| ()));
    let front = Arc::new(on(router_of(haproxy(), |_| ()), "a"));
    let edge = Plan {
        name: "edge".parse().unwrap(),
        steps: [("lb".parse().unwrap(), front)].into(),
        ..plan([])
    };
    stage.run(Intent::Apply(edge.clone()));
    let other = stage.router("edge/lb@a", false);
    let degraded =
        |stage: &Stage| stage.fleet.state().status(&edge.name).unwrap().conditions[2].status;
    assert!(!degraded(&stage));

    stage.run(Intent::Remove(web().plan));
    stage.send(Input::RouterConfirmation(router, Confirmation::Unregister));
    stage.follow(other);
    assert_eq!(stage.outcome(), Some(Succeeded));
    assert!(degraded(&stage));
}

#[test]
fn a_dropped_service_does_not_keep_its_plan_unavailable_while_a_router_names_it() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("web", version("1"))])));
    let router = stage.router("lb", false);
    stage.run(Intent::Apply(plan([("api", version("1"))])));
    stage.follow(router);
    assert_eq!(stage.conditions(), [true, false, false]);
}

#[test]
fn a_routers_removal_has_time_for_its_stop_whatever_its_deadline() {
    let (mut stage, _) = routed(Step { deadline: secs(1), ..router_of(haproxy(), |_| ()) });
    stage.run(Intent::Apply(plan([("web", on(version("1"), "b"))])));
    stage.pass(secs(30));
    assert_eq!(stage.outcome(), Some(Succeeded));
}

#[test]
fn a_router_that_comes_back_for_another_service_is_on_record_as_forgotten() {
    let (mut stage, router) = routed(router_of(haproxy(), |_| ()));
    stage.send(Input::Closed(router));
    let hello = route::Hello {
        service: "shop/api".parse().unwrap(),
        ..Stage::router_hello("shop/front@a", false)
    };
    stage.send(Input::RouterHello(StreamId(1000), hello));
    assert!(stage.fleet.state().events(0).any(|event| event.kind == EventKind::RouterForgotten));
}

#[test]
fn a_router_that_has_had_its_go_to_stop_cannot_register() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("front", router_of(haproxy(), |_| ()))])));
    stage.agents.clear();
    stage.ask(Request::Cancel(web().plan)).unwrap();
    assert!(stage.fleet.state().units.all().all(|unit| matches!(unit.life, Life::Stopping(_))));
    stage.router("shop/front@a", false);
    assert_eq!(on_record(&stage), [""; 0]);
}

#[test]
fn a_shared_balancers_new_router_confirms_again_once_the_old_one_has_gone() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("front", router_of(exec(), |_| ()))])));
    stage.router("shop/front@a", false);
    stage.connect("b");
    stage.drain_node("a", false).unwrap();
    stage.router("shop/front@b", false);
    let routers = stage.fleet.state().routers();
    assert_eq!((on_record(&stage), routers[0].applied), (vec!["shop/front@b".into()], None));
}

#[test]
fn a_client_that_dies_makes_the_drain_assumed_though_its_lease_outlasts_the_deadline() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |it| it.drain.deadline = secs(4))));
    stage.router("client", true);
    stage.routers.clear();
    stage.run(Intent::Restart(web()));
    stage.pass(secs(8));
    assert_eq!((stage.outcome(), stage.outcomes()), (Some(Succeeded), vec![Assumed]));
}

#[test]
fn a_client_that_confirms_nothing_holds_a_rollout_up_for_its_deadline_and_no_longer() {
    let (mut stage, _) = draining(true, false);
    stage.pass(secs(30));
    stage.run(Intent::Restart(web()));
    stage.pass(secs(35));
    assert_eq!((stage.outcome(), stage.outcomes()), (Some(Succeeded), vec![Assumed; 2]));
}

#[test]
fn a_hello_that_arrives_after_its_sender_has_died_routes_nothing() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    stage.connect("b");
    stage.cut("a");
    stage.pass(TTL);
    let (serving, late) = (stage.serving(), stage.hello("a"));
    stage.send(Input::AgentHello(StreamId(1000), late));
    assert_eq!((stage.serving(), stage.node_state("a")), (serving, "lost"));
}

#[test]
fn a_proxy_that_only_finishes_its_requests_forces_a_late_drain_and_fails_no_run() {
    let mut stage = Stage::new(&["a"]);
    let http = Balancer::Http(balancers::Http {
        listen: ([127, 0, 0, 1], 80).into(),
        trusted_proxies: Vec::new(),
    });
    let shop = |service: &str| {
        let lb = router_of(http.clone(), |it| it.service = service.parse().unwrap());
        plan([("web", version("1")), ("app", version("1")), ("lb", lb)])
    };
    // The newest unit of `lb` says hello, and applies nothing.
    let greet = |stage: &mut Stage, service: &str| {
        let unit = stage.units["a"].keys().rfind(|it| it.step.step.as_str() == "lb").cloned();
        let (service, stream) = (service.parse().unwrap(), StreamId(stage.next()));
        let hello = Stage::router_hello("shop/lb@a", false);
        stage.routers = vec![stream];
        stage.send(Input::RouterHello(stream, route::Hello { service, unit, ..hello }));
        stream
    };
    stage.run(Intent::Apply(shop("shop/web")));
    let old = greet(&mut stage, "shop/web");
    stage.follow(old);
    let mut changed = shop("shop/app");
    changed.steps.insert(web().step, Arc::new(version("2")));
    stage.run(Intent::Apply(changed));
    greet(&mut stage, "shop/app");

    stage.pass(secs(31));
    assert_eq!((stage.outcomes(), &stage.last_run().failure), (vec![DrainOutcome::Forced], &None));
}

#[test]
fn a_proxy_waits_for_its_successor_though_the_agent_has_been_downgraded_meanwhile() {
    let listen = "127.0.0.1:80".parse().unwrap();
    let http = Balancer::Http(balancers::Http { listen, trusted_proxies: Vec::new() });
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("front", router_of(http, |_| ())), ("web", version("1"))])));
    let old = stage.units["a"].keys().next().cloned();
    let hello = route::Hello { unit: old, ..Stage::router_hello("shop/front@a", false) };
    let proxy = StreamId(stage.next());
    stage.send(Input::RouterHello(proxy, hello));
    stage.apply(proxy, false);
    stage.run(Intent::Restart("shop/front".parse().unwrap()));
    assert_eq!(stage.running("front"), ["a", "a"]);
    stage.connect_old("a");
    assert_eq!(stage.stops(), 0);
}

#[test]
fn a_router_that_outlives_its_agent_stays_on_record_for_as_long_as_it_speaks() {
    let (mut stage, router) = routed(router_of(haproxy(), |it| it.forget_with_node = true));
    stage.cut("a");
    stage.pass(TTL * 3);
    assert_eq!((stage.node_state("a"), on_record(&stage)), ("lost", vec!["shop/front@a".into()]));
    stage.send(Input::Closed(router));
    stage.pass(TTL);
    assert_eq!(on_record(&stage), [""; 0]);
}

#[test]
fn a_shared_balancer_is_emptied_only_after_a_predecessor_that_is_slow_to_stop() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("front", router_of(exec(), |_| ()))])));
    stage.router("shop/front@a", false);
    stage.connect("b");
    stage.slow.push("front");
    stage.drain_node("a", false).unwrap();
    let (stream, _) = stage.agents.iter().find(|(_, node)| *node == "b").unwrap();
    let status =
        Status { state: State::Ready, ..stage.units["b"].values().next().unwrap().clone() };
    stage.send(Input::AgentReport(*stream, Report::Status(status)));
    stage.router("shop/front@b", false);
    stage.run(Intent::Remove(web().plan));
    let is_retiring = |stage: &Stage| {
        stage.fleet.state().units.all().any(|it| matches!(it.life, Life::Retiring(_)))
    };
    assert!(stage.stops() == 1 && !is_retiring(&stage));

    stage.slow.clear();
    stage.connect("a");
    assert!(is_retiring(&stage));
    let successor = stage.router("shop/front@b", false);
    stage.send(Input::RouterConfirmation(successor, Confirmation::Unregister));
    assert_eq!((stage.outcome(), on_record(&stage)), (Some(Succeeded), Vec::new()));
}
