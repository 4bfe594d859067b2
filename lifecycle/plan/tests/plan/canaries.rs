//! `rollout.canary`, and the keys of the judge.

use usher_model::spec::{Amount, CanaryStep};
use usher_plan::Problem::{BadValue, Conflict, Limit, NoEffect, UnknownKey};

use crate::{accepted, assert_refused, check, service, web};

const PROXY: &str = "http: {listen: '127.0.0.1:80'}";
const HAPROXY: &str = "haproxy: {socket: s, backend: b, server_file: f}";
const NGINX: &str = "nginx: {upstream_file: u, pid_file: p}";

fn routed(keys: &str, router: &str) -> String {
    web(&format!("port: auto\n{keys}")) + &format!("routers: {{front: {{service: web, {router}}}}}")
}

fn canary(replicas: &str, steps: &str) -> String {
    routed(&format!("replicas: {replicas}\nrollout: {{canary: {steps}}}"), PROXY)
}

#[test]
fn a_step_may_be_only_its_instances_and_one_step_needs_no_list() {
    let (two, half) = (CanaryStep::new(Amount::Count(2)), CanaryStep::new(Amount::Percent(50)));
    for (written, steps) in [
        ("2", vec![two.clone()]),
        ("50%", vec![half.clone()]),
        ("{instances: 2}", vec![two.clone()]),
        ("[2, {instances: 50%}]", vec![two, half]),
        ("{}", vec![CanaryStep::new(Amount::Count(1))]),
        ("[]", vec![]),
    ] {
        assert_eq!(service(&format!("rollout: {{canary: {written}}}")).rollout.canary, steps);
    }
    assert_refused(&canary("4", "»soon"), BadValue, "number");
    assert_refused(&canary("4", "[{»trafic: 5%}]"), UnknownKey, "traffic");

    let schema = usher_plan::schema();
    let service = &schema["properties"]["services"]["anyOf"][0]["additionalProperties"]["anyOf"][0];
    let forms = &service["properties"]["rollout"]["anyOf"][0]["properties"]["canary"]["anyOf"];
    let list = forms.as_array().unwrap().iter().find(|form| form["type"] == "array").unwrap();
    for forms in [forms, &list["items"]["anyOf"]].map(|it| it.as_array().unwrap()) {
        assert!(forms.iter().any(|form| form["type"] == "integer"));
        assert!(forms.iter().any(|form| form["pattern"] == "^[0-9]+ ?%$"));
        assert!(forms.iter().any(|form| form["properties"]["traffic"].is_object()));
    }
}

#[test]
fn steps_must_grow() {
    for (replicas, steps) in [
        ("4", "[2, »1]"),
        ("4", "[1, »1]"),
        ("all", "[50%, {instances: »50%}]"),
        ("4", "[3, »50%]"),
        ("4", "[{traffic: 10%}, {instances: 2, traffic: »5%}]"),
        ("4", "[{instances: 2, traffic: 10%}, {instances: »1, traffic: 20%}]"),
        ("4", "[1, {instances: 2, traffic: »10%}]"),
        ("9", "[{traffic: 50%}, »2]"),
    ] {
        assert_refused(&canary(replicas, steps), BadValue, "at each step");
    }
    for (replicas, steps) in [
        ("4", "[{traffic: 10%}, {traffic: 20%}, {instances: 2, traffic: 20%}, 100%]"),
        ("2", "[1, 10%, 20%]"),
        ("all", "[30, 50%]"),
        ("all", "[{traffic: 50%}, 1]"),
        ("0", "[{traffic: 10%}, 50%]"),
    ] {
        accepted(canary(replicas, steps));
    }
}

#[test]
fn an_empty_step_too_many_steps_and_a_singletons_canary_are_refused() {
    for steps in ["»0", "[{instances: »0%}, 1]"] {
        assert_refused(&canary("4", steps), BadValue, "1 or more");
    }
    let twenty: String = (1..=20).map(|count| format!("{count}, ")).collect();
    accepted(canary("30", &format!("[{twenty}]")));
    assert_refused(&canary("30", &format!("[{twenty}»21]")), Limit, "larger steps");
    assert_refused(&web("singleton: true\nrollout: {canary: »1}"), Conflict, "remove");
}

#[test]
fn a_share_that_cannot_be_given_is_refused() {
    let share = |keys: &str, step: &str, router| {
        routed(&format!("{keys}\nrollout: {{canary: {{{step}}}}}"), router)
    };
    for (keys, step, router, hint) in [
        ("", "traffic: »10%", "kubernetes: {}", "head count"),
        ("", "traffic: »10%", "exec: {add: a, remove: b}", "head count"),
        ("on_node_loss: wait", "traffic: »10%", PROXY, "lower `instances`"),
        ("on_node_loss: wait\nreplicas: all", "instances: 100%, traffic: »9%", PROXY, "lower"),
        ("", "traffic: »0.38%", HAPROXY, "from 0.39% to 99.61%"),
        ("", "traffic: »99.7%", HAPROXY, "from 0.39% to 99.61%"),
        ("", "traffic: »0.09%", NGINX, "from 0.1% to 99.9%"),
    ] {
        assert_refused(&share(keys, step, router), Conflict, hint);
        accepted(share(keys, "instances: 1", router));
    }
    for step in ["traffic: »0%", "traffic: »100%", "traffic: »10"] {
        assert_refused(&share("", step, PROXY), BadValue, "`10%`");
    }
    assert_refused(&web("rollout: {canary: {traffic: »10%}}"), Conflict, "head count");
    accepted(share("", "traffic: 0.39%", HAPROXY));
    accepted(share("replicas: 4", "traffic: 0.1%", HAPROXY));
    accepted(share("replicas: 4", "instances: 100%, traffic: 50%", NGINX));
}

#[test]
fn a_key_that_would_do_nothing_is_pointed_out() {
    for (rollout, router, warns) in [
        ("watch: 1m, canary: 1", PROXY, true),
        ("watch: 1m, judge: false", PROXY, true),
        ("canary: 2", PROXY, true),
        ("canary: 1", PROXY, false),
        ("watch: 1m", NGINX, true),
        ("max_errors: 1%", NGINX, true),
        ("canary: {min_requests: 9}", NGINX, true),
        ("watch: 1m, judge: false, max_errors: 1%", PROXY, false),
        ("judge: false, canary: {min_requests: 9}", HAPROXY, false),
    ] {
        let warnings = check(routed(&format!("rollout: {{{rollout}}}"), router)).unwrap().warnings;
        let problems: Vec<_> = warnings.iter().map(|it| it.problem).collect();
        assert_eq!(problems, Vec::from_iter(warns.then_some(NoEffect)), "{rollout}");
    }
}

#[test]
fn the_diff_goes_step_by_step() {
    let old = accepted(canary("4", "{traffic: 10%}"));
    let new = accepted(canary("4", "[{traffic: 5%, wait: 90s}, {instances: 50%, check: ./slo}]"));
    let expected = r#"~ service web is updated; nothing restarts
    rollout.canary.1.traffic: 10% -> 5%
    rollout.canary.1.wait: 1m -> 1m 30s
    rollout.canary.2.check: (not set) -> "./slo"
    rollout.canary.2.instances: (not set) -> 50%
    rollout.canary.2.min_requests: (not set) -> 0
    rollout.canary.2.promote: (not set) -> auto
    rollout.canary.2.wait: (not set) -> 1m
"#;
    assert_eq!(usher_plan::diff(Some(&old), &new).to_string(), expected);
}
