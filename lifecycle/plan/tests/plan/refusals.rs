//! Plans that are well-formed YAML and still wrong.

use usher_plan::Problem::{
    BadValue, Conflict, ImpossibleBudget, MissingKey, UnknownPort, UnknownStage, UnknownStep,
};

use crate::{assert_refused, check, service, web};

#[test]
fn a_name_must_refer_to_something() {
    assert_refused(&web("needs: [»wbe]"), UnknownStep, "`web`");
    assert_refused(&web("uses: »db, cache"), UnknownStep, "list");
    assert_refused(&web("stage: »app"), UnknownStage, "no `stages`");
    let staged = |stages: &str, keys: &str| format!("stages: {stages}\n{}", web(keys));
    assert_refused(&staged("[data, app]", "stage: »ap"), UnknownStage, "`app`");
    assert_refused(&staged("[{name: a, wait_for: [»ghost]}, b]", "stage: a"), UnknownStep, "add");
    assert_refused(&staged("[a, »a]", "stage: a"), Conflict, "rename");
    assert_refused(&staged("[a]", "").replace("web:", "»web:"), MissingKey, "`a`");
}

#[test]
fn steps_share_one_namespace_of_safe_names() {
    assert_refused(&format!("{}jobs: {{»web: {{run: a}}}}", web("")), Conflict, "rename");
    assert_refused("name: a\njobs: {»../x: {run: a}}", BadValue, "letters");
    assert_refused("name: »my shop\njobs: {x: {run: a}}", BadValue, "letters");
}

#[test]
fn a_value_must_have_the_form_of_its_key() {
    for (keys, hint) in [
        ("replicas: »-1", "range"),
        ("port: »65536", "range"),
        ("restart: »on-failure", "`on_failure`"),
        ("singleton: »maybe", "one of"),
        ("stop: {signal: »SIGTREM}", "`TERM`"),
        ("»env: [A=b]", "LOG_LEVEL"),
        ("env: {»A=b: c}", "NAME: value"),
        ("env: {A: »\"\\0\"}", "remove"),
        ("ready: »/healthz", "{http: /healthz}"),
        ("port: 1\nready: {http: »healthz}", "/healthz"),
        ("port: 1\nready: {tcp: »false}", "run"),
        ("drain: {deadline: »0s}", "longer"),
        ("deadline: »9999999d", "365d"),
        ("»prepare: []", "string"),
        ("prepare: »' '", "string"),
        ("pre_stop: [»./flush]", "run: ./flush-cache"),
    ] {
        assert_refused(&web(keys), BadValue, hint);
    }
    assert_refused("name: a\njobs: {x: {run: a, replicas: »0}}", BadValue, "range");
}

#[test]
fn keys_that_exclude_one_another_are_refused() {
    assert_refused(&web("port: 1\nready: {http: /, »run: a}"), Conflict, "keep one");
    assert_refused(&web("port: 80\nports: {admin: »80}"), Conflict, "change");
    assert_refused(&web("ports: {a-b: auto, »a_b: auto}"), Conflict, "change");
    assert_refused(
        "name: a\nresources: {r: {create: a, »kubernetes: {manifests: m}}}",
        Conflict,
        "keep one",
    );
    assert_refused(
        "name: a\nresources: {r: {kubernetes: {manifests: m}, »delete: a}}",
        Conflict,
        "keep one",
    );
    assert_refused("name: a\nresources: {»r: {delete: a}}", MissingKey, "create");
    assert_refused(
        "name: a\nservices: {a-b: {run: a}, a_b: {run: a}, c: {run: a, needs: [a-b, »a_b]}}",
        Conflict,
        "rename",
    );
}

#[test]
fn a_probe_needs_a_port_that_exists() {
    assert_refused(&web("»ready: {http: /}"), MissingKey, "port");
    assert_refused(&web("ports: {admin: auto}\nready: {port: »metrics}"), UnknownPort, "`admin`");
}

#[test]
fn a_router_needs_a_service_with_its_port_and_one_balancer() {
    let routed = |web_keys: &str, keys: &str| {
        format!("{}jobs: {{job: {{run: a}}}}\nrouters:\n  {keys}", web(web_keys))
    };
    let http = "http: {listen: '127.0.0.1:80'}";
    assert_refused(
        &routed("", &format!("r: {{service: »web, {http}}}")),
        UnknownPort,
        "port: auto",
    );
    assert_refused(
        &routed("port: 1", &format!("r: {{service: web, port: »admin, {http}}}")),
        UnknownPort,
        "main",
    );
    assert_refused(
        &routed("port: 1", &format!("r: {{service: »shop/wbe, {http}}}")),
        UnknownStep,
        "`web`",
    );
    assert_refused(
        &routed("port: 1", &format!("r: {{service: »job, {http}}}")),
        BadValue,
        "service",
    );
    assert_refused(&routed("port: 1", "»r: {service: web}"), MissingKey, "`haproxy`");
    assert_refused(
        &routed("port: 1", "r: {service: web, http: {listen: »':81'}}"),
        BadValue,
        "0.0.0.0:81",
    );
    assert_refused(
        &routed(
            "port: 1",
            "r: {service: web, haproxy: {socket: s, server_file: none, backend: »'a; b'}}",
        ),
        BadValue,
        "letters",
    );
    assert_refused(
        &routed("port: 1", "r: {service: web, »haproxy: {socket: s, backend: b}}"),
        MissingKey,
        "`server_file: none`",
    );
    assert_refused(
        &routed("port: 1", "r: {service: web, kubernetes: {name: »Web}}"),
        BadValue,
        "lower-case",
    );
}

#[test]
fn a_budget_in_which_nothing_could_move_is_refused() {
    for keys in [
        "rollout: {surge: 0, max_unavailable: »0}",
        "rollout: {surge: 0%, max_unavailable: »0%}",
        "singleton: true\nrollout: {max_unavailable: »0}",
        "singleton: true\nrollout: {surge: »1}",
        "on_node_loss: wait\nrollout: {surge: 1, max_unavailable: »0}",
        "port: 80\nreplicas: all\nrollout: {max_unavailable: »0}",
    ] {
        assert_refused(&web(keys), ImpossibleBudget, "1");
    }
    assert_eq!(service("rollout: {surge: 0}").rollout.budget(3, true), (0, 1));
    assert_eq!(service("port: 80\nrollout: {max_unavailable: 0}").rollout.budget(3, true), (1, 0));
}

#[test]
fn all_mistakes_are_reported_at_once_in_order_and_one_under_an_anchor_only_once() {
    let text = "name: a\nx-d: &d {run: a, deadline: 5}\njobs:\n  z: {<<: *d, retries: x}\n  b: {<<: *d, needs: q}";
    let lines: Vec<usize> =
        check(text).unwrap_err().iter().map(|error| error.labels[0].line).collect();
    assert_eq!(lines, [2, 4, 5]);
}

#[test]
fn a_host_header_is_a_name_and_not_a_url() {
    let with = |host| web(&format!("port: auto\nready: {{http: /, headers: {{{host}}}}}"));
    assert_refused(&with("»Host: 'https://shop.test'"), BadValue, "no scheme");
    assert_refused(&with("»host: ''"), BadValue, "no scheme");
    crate::accepted(with("Host: '[::1]:80'"));
}

#[test]
fn a_path_cannot_name_a_variable_that_only_commands_get() {
    let routed = |balancer: &str| {
        format!("{}routers:\n  front:\n    service: web\n    {balancer}\n", web("port: auto"))
    };
    for path in ["${USHER_FILES}/a", "$USHER_FILES/a", "${USHER_STATE_DIR}", "${HOME}/a"] {
        for plan in [
            routed("haproxy: {socket: s, backend: web, server_file: @}"),
            routed("haproxy: {socket: @, backend: web, server_file: f}"),
            routed("nginx: {upstream_file: @, pid_file: p}"),
            web("dir: @"),
            web("env_file: [a, @]"),
        ] {
            assert_refused(&plan.replace('@', &format!("»'{path}'")), BadValue, "only commands");
        }
    }
    assert!(check(web("dir: /mnt/c$/$app")).is_ok());
}
