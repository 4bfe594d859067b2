//! The routers that listen on a port themselves.

use usher_model::level::Level;

use super::*;

#[test]
fn two_routers_that_must_meet_on_a_port_are_refused() {
    let plan = |first: &str, second: &str| {
        let [first, second] = [first, second].map(|keys| format!("{{service: other/db, {keys}}}"));
        format!("name: shop\nrouters:\n  one: {first}\n  two: {second}")
    };
    let local = "replicas: all, tcp: {listen: '127.0.0.1:5432'}";
    for second in [local, "http: {listen: '0.0.0.0:5432'}", &format!("nodes: {{a: b}}, {local}")] {
        let error = refused(plan(local, second));
        assert!(error.problem == Problem::Conflict && error.to_string().contains("port 5432"));
    }
    let anywhere = "tcp: {listen: '127.0.0.1:5432'}";
    accepted(plan(local, "tcp: {listen: '127.0.0.2:5432'}"));
    accepted(plan(local, "tcp: {listen: '127.0.0.1:5433'}"));
    accepted(plan(anywhere, anywhere));
    accepted(plan(&format!("nodes: {{a: b}}, {local}"), anywhere));
}

#[test]
fn an_agent_of_the_first_release_gets_no_tcp_router() {
    let plan = accepted("name: shop\nrouters: {db: {service: a/db, tcp: {listen: '[::1]:5432'}}}");
    assert_eq!([Level(0), Level::OWN].map(|it| it.lacks(step(&plan, "db"))), [Some("tcp"), None]);
}

#[test]
fn a_router_that_must_take_a_services_port_is_refused() {
    let plan = |keys: &str| {
        format!(
            "name: shop\nservices: {{db: {{run: x, port: 5432}}}}\nrouters: {{r: {{service: db, {keys}}}}}"
        )
    };
    let error = refused(plan("replicas: all, xds: {listen: '0.0.0.0:5432'}"));
    assert!(error.to_string().contains("`db` and `r` would both listen on port 5432"));
    accepted(plan("replicas: all, tcp: {listen: '127.0.0.1:5432'}"));
    accepted(plan("tcp: {listen: '0.0.0.0:5432'}"));
}

#[test]
fn a_clients_certificate_that_no_bootstrap_file_could_name_is_refused() {
    for keys in ["listen: '127.0.0.1:1', bootstrap_file: x", "listen: '0.0.0.0:1'"] {
        let router = format!("{{service: a/b, xds: {{{keys}, client_tls_dir: tls}}}}");
        let error = refused(format!("name: shop\nrouters: {{r: {router}}}"));
        assert!(error.to_string().contains("client_tls_dir"));
    }
}

#[test]
fn a_routers_metrics_need_a_port_of_their_own() {
    let plan = |metrics: &str| {
        format!(
            "name: shop
services: {{db: {{run: a, port: 5432}}}}
routers:
  q: {{service: db, tcp: {{listen: '127.0.0.1:81'}}, metrics_listen: '127.0.0.1:91'}}
  r: {{service: db, tcp: {{listen: '127.0.0.1:82'}}, metrics_listen: '{metrics}', replicas: all}}"
        )
    };
    for (metrics, words) in [
        ("0.0.0.0:82", "`r` and its `metrics_listen` would both listen on port 82"),
        ("127.0.0.1:81", "`q` and `r` would both listen on port 81"),
        ("localhost:91", "`q` and `r` would both listen on port 91"),
        ("0.0.0.0:5432", "`db` and `r` would both listen on port 5432"),
        ("127.0.0.1:0", "port 0"),
        (":92", "an IP address and a port"),
    ] {
        let error = refused(plan(metrics)).to_string();
        assert!(error.contains(words), "{error}");
    }
    accepted(plan("localhost:92"));
}
