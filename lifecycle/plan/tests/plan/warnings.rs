//! Plans that are accepted, but probably not what was meant.

use usher_plan::Problem::{self, BadValue, NoEffect, UnknownVariable};

use crate::{check, web};

#[track_caller]
fn warnings(text: &str) -> Vec<Problem> {
    let checked = check(text).unwrap_or_else(|errors| panic!("{errors}"));
    checked.warnings.iter().map(|warning| warning.problem).collect()
}

#[test]
fn addresses_that_a_step_will_not_get_are_pointed_out() {
    let plan =
        |db: &str, user: &str| format!("name: a\nservices:\n  my-db: {{run: a, {db}}}\n{user}");
    let shell = "  web: {run: ./web $USHER_MY_DB_ADDRS, needs: my-db}";
    assert_eq!(warnings(&plan("port: auto", shell)), []);
    assert_eq!(warnings(&plan("replicas: 1", shell)), [NoEffect]);
    assert_eq!(warnings(&plan("port: auto", &shell.replace("needs", "uses"))), [UnknownVariable]);
}

#[test]
fn a_key_that_would_do_nothing_is_pointed_out() {
    for text in [
        web("ready: {interval: 1s}"),
        web("port: 1\nready: {run: a, port: 1}"),
        web("pre_stop: {run: a}\nstop: {grace: 0s}"),
        web("port: 1\nenv: {PORT: 2}"),
        web("port: 1\nenv: {LISTEN: ':${PORT}'}"),
        web("port: 1\nprepare: [a, $PORT]"),
        format!("stages: [{{name: a, wait_for: web}}]\n{}", web("stage: a")),
        format!("{}  x-ray: {{run: a}}", web("")),
        "name: a\njobs: {j: {run: a, timeout: 2m, deadline: 1m}}".into(),
        "name: a\njobs: {j: {run: a, when: []}}".into(),
        "name: a\nresources: {r: {create: a, cleanup: on_success}}".into(),
        "name: a\nresources: {r: {create: a, ready: {run: a, failures: 2}}}".into(),
    ] {
        assert_eq!(warnings(&text), [NoEffect], "{text}");
    }
}

#[test]
fn a_list_command_without_commas_is_pointed_out() {
    assert_eq!(warnings(&web("prepare: [sleep 5]")), [BadValue]);
    assert_eq!(warnings(&web("port: 1\nprepare: [sh, -c, 'echo $PORT']")), []);
}

#[test]
fn a_cleanup_that_a_service_always_prevents_is_pointed_out() {
    let plan = |cleanup: &str, user: &str| {
        format!("name: a\nresources: {{r: {{create: a, delete: b, cleanup: {cleanup}}}}}\n{user}")
    };
    let service = "services: {s: {run: a, needs: r}}";
    assert_eq!(warnings(&plan("on_success", service)), [NoEffect]);
    assert_eq!(warnings(&plan("before_create", &service.replace("needs", "uses"))), [NoEffect]);
    assert_eq!(warnings(&plan("on_failure", service)), []);
    assert_eq!(warnings(&plan("on_success", &service.replace("services", "jobs"))), []);
}
