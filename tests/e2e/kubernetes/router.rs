//! The `kubernetes` router, with no rights but those that `deploy/` gives it.

use serde_json::{Value, json};
use usher_testkit::{Cluster, tool_path, wait};

use crate::harness::Fleet;

/// Kubernetes refuses loopback addresses. This one exists only in the agent's network namespace.
const ADDRESS: &str = "198.51.100.7";

fn start_isolated_agent(fleet: &Fleet) {
    let ip = tool_path("ip").display().to_string();
    let script = format!(
        "{ip} link set lo up && {ip} address add {ADDRESS}/32 dev lo && exec usher agent --node vm \
         --label role=vm --address {ADDRESS} --data-dir agent-vm --coordinator unix:coordinator-0/usher.sock"
    );
    let mut unshare = fleet.program(tool_path("unshare"));
    fleet.spawn_as("agent vm", unshare.args(["--net", "--map-root-user", "sh", "-c", &script]));
}

/// Its process stays after SIGTERM until the file `release` exists.
fn plan(replicas: u32, router: &str) -> String {
    format!(
        "name: shop
services:
  web:
    run: [sh, -c, \"trap 'touch signalled' TERM; touch up; until test -e release; do sleep 0.1; done\"]
    replicas: {replicas}
    nodes: {{role: vm}}
    port: 6379
    ready: {{run: test -e up, timeout: 30s}}
    drain: {{deadline: 5m, settle: 100ms}}
    stop: {{grace: 5m}}
{router}"
    )
}

#[test]
fn a_draining_endpoint_is_terminating_before_its_signal_leaves_afterwards_and_is_assumed() {
    let cluster = Cluster::shared();
    let kubeconfig = cluster.router_namespace("vms");
    let published = || -> Vec<Value> {
        let slices = cluster.list("/apis/discovery.k8s.io/v1/namespaces/vms/endpointslices");
        slices
            .iter()
            .flat_map(|slice| slice["endpoints"].as_array().cloned().unwrap_or_default())
            .collect()
    };
    let endpoint = |ready: bool| json!({"addresses": [ADDRESS], "conditions": {"ready": ready, "serving": ready, "terminating": !ready}});
    let fleet = Fleet::start();
    start_isolated_agent(&fleet);
    fleet.agent_with("edge", &["--label", "role=edge"]);

    // Switched on for a service that already runs.
    fleet.apply(&plan(1, ""));
    let router = format!(
        "routers:\n  pods: {{service: web, nodes: {{role: edge}}, kubernetes: {{kubeconfig: {kubeconfig:?}}}}}"
    );
    fleet.apply(&plan(1, &router));
    wait::equal("the endpoint is published", [endpoint(true)], published);
    assert_eq!(
        cluster.get("/api/v1/namespaces/vms/services/web")["spec"]["ports"][0]["port"],
        6379
    );

    // With its rights taken away the router cannot confirm, so the process gets no signal.
    let role = "/apis/rbac.authorization.k8s.io/v1/namespaces/vms/roles/usher-router";
    let rules = cluster.get(role)["rules"].clone();
    cluster.patch(role, &json!({"rules": []}));
    cluster.wait_for_right("vms", false);
    fleet.try_apply(&plan(0, &router), &["--detach"]).expect_code(0);
    fleet.wait_for_text(&["status", "shop"], "forbidden");
    assert_eq!(published(), [endpoint(true)]);
    assert!(!fleet.path("signalled").exists());

    cluster.patch(role, &json!({"rules": rules}));
    wait::until("the process is signalled", || fleet.path("signalled").exists());
    assert_eq!(published(), [endpoint(false)]);
    fleet.write("release", "");
    fleet.ok(&["wait", "shop"]);
    wait::until("the set is empty", || published().is_empty());
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"]);

    fleet.ok(&["remove", "shop"]);
    assert!(cluster.get("/api/v1/namespaces/vms/services/web").is_null());
}

#[test]
fn refused_credentials_and_addresses_show_in_the_status() {
    let cluster = Cluster::shared();
    let good = cluster.router_namespace("refusals");
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.apply("name: shop\nservices:\n  web: {run: [sleep, 600], port: auto, ready: {run: 'true', timeout: 30s}}");
    let use_kubeconfig = |path| fleet.write("kubeconfig", &std::fs::read_to_string(path).unwrap());

    use_kubeconfig(cluster.kubeconfig_with("expired", "refusals"));
    fleet.spawn(&[
        "router",
        "run",
        "kubernetes",
        "--service",
        "shop/web",
        "--kubeconfig",
        "kubeconfig",
    ]);
    fleet.wait_for_text(&["status", "shop"], "refused the credentials");
    use_kubeconfig(good);
    fleet.wait_for_text(&["status", "shop"], "Kubernetes refuses 127.0.0.1");
}

#[test]
fn a_kubeconfig_that_leads_elsewhere_has_the_old_service_deleted_and_a_new_credential_does_not() {
    let cluster = Cluster::shared();
    let (before, after) = (cluster.router_namespace("before"), cluster.router_namespace("after"));
    let fleet = Fleet::start();
    fleet.agent("a");
    let point_at = |kubeconfig: &std::path::Path| {
        let router = format!(
            "routers:\n  pods: {{service: web, env: {{KUBECONFIG: {kubeconfig:?}}}, kubernetes: {{service_port: 80}}}}"
        );
        fleet.apply(&plan(0, &router));
    };
    let uid = |namespace: &str| {
        cluster.get(&format!("/api/v1/namespaces/{namespace}/services/web"))["metadata"]["uid"]
            .clone()
    };
    point_at(&before);
    let first = uid("before");
    assert!(first.is_string());
    point_at(&cluster.kubeconfig("before"));
    assert_eq!(uid("before"), first);

    point_at(&after);
    assert!(uid("after").is_string());
    wait::until("the old Service is deleted", || uid("before").is_null());
    assert!(cluster.list("/apis/discovery.k8s.io/v1/namespaces/before/endpointslices").is_empty());
}

#[test]
fn a_service_stays_while_new_settings_lead_to_it_and_goes_when_they_do_not_even_from_another_node()
{
    let cluster = Cluster::shared();
    let (here, there) = (cluster.router_namespace("here"), cluster.router_namespace("there"));
    let fleet = Fleet::start();
    for node in ["a", "b"] {
        fleet.agent_with(node, &["--label", &format!("edge={node}")]);
    }
    let apply = |node: &str, kubeconfig: &std::path::Path, keys: &str| {
        let keys = format!("{{service_port: 80, kubeconfig: {kubeconfig:?}, {keys}}}");
        let step = format!("{{service: web, nodes: {{edge: {node}}}, kubernetes: {keys}}}");
        fleet.apply(&plan(0, &format!("routers:\n  pods: {step}")));
    };
    let uid = |namespace: &str| {
        cluster.get(&format!("/api/v1/namespaces/{namespace}/services/web"))["metadata"]["uid"]
            .clone()
    };
    apply("a", &here, "");
    let first = uid("here");
    assert!(first.is_string());
    for (node, keys) in [("a", "context: test"), ("b", "namespace: here, name: web")] {
        apply(node, &here, keys);
        assert_eq!(uid("here"), first, "{keys}");
    }

    apply("a", &there, "");
    assert!(uid("there").is_string());
    wait::until("the old Service is deleted", || uid("here").is_null());
}
