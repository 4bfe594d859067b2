//! When an object counts as ready, and when as failed.

use std::time::Duration;

use serde_json::json;
use usher_model::agent::Verb::{Apply, Delete};
use usher_testkit::wait;

use super::*;

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: main, image: first}]}}";
const BALANCER: &str = "{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, ports: [{port: 80}]}}";

#[test]
fn a_job_that_is_deleted_as_it_ends_is_seen_to_end() {
    let step = Step::new("ttl");
    step.write(&[&with_no_ttl(&job("quick"))]);
    for phase in ["Succeeded", "Succeeded", "Failed"] {
        let mut apply = step.start(Apply);
        step.end_pod("quick", phase);
        if phase == "Failed" {
            apply.fails("BackoffLimitExceeded");
        } else {
            apply.succeeds();
        }
        wait::until("the Job is gone", || step.get("batch/v1", "jobs/quick").is_null());
    }
    assert!(step.cluster.calls("ttl").iter().any(|it| it.verb == "watch" && it.resource == "jobs"));
}

#[test]
fn what_does_not_run_or_is_not_bound_or_has_no_status_is_waited_for() {
    let step = Step::new("unready");
    let waits = |objects: &[&str], reason: &str, cluster_acts: &dyn Fn()| {
        step.write(objects);
        let mut apply = step.start(Apply);
        apply.says(reason);
        cluster_acts();
        apply.succeeds();
    };
    waits(&[&claim("data").replace("late", "''")], "it is not bound", &|| {
        step.set_status("v1", "persistentvolumeclaims/data", json!({"phase": "Bound"}));
    });
    waits(&[POD], "Pod p: it is pending", &|| step.start_pod("first"));
    let replica_set = DEPLOYMENT.replace("Deployment", "ReplicaSet");
    waits(&[&replica_set], "0 of 1 pods are available", &|| step.start_pod("first"));
    waits(&[BALANCER], "has no address", &|| {
        step.set_status(
            "v1",
            "services/lb",
            json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
        );
    });
    let widget = "{apiVersion: unready.test/v1, kind: Widget, metadata: {name: w}}";
    waits(
        &[widget, &with_status(&widget_definition("unready.test"))],
        "given it a status",
        &|| {
            step.set_status("unready.test/v1", "widgets/w", json!({"observedGeneration": 1}));
        },
    );
}

#[test]
fn an_api_service_is_waited_for_until_it_is_available() {
    let step = Step::new("aggregated");
    // Its Service does not exist, so the API server calls nothing.
    let remote = ", insecureSkipTLSVerify: true, service: {name: absent, namespace: aggregated}";
    let service = |backend: &str| {
        format!(
            "{{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{name: v1.aggregated.test}}, \
             spec: {{group: aggregated.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1{backend}}}}}"
        )
    };
    step.write(&[&service(remote)]);
    step.start(Apply).says("it is not Available: ServiceNotFound");
    step.write(&[&service("")]);
    step.ok(Apply);
    step.ok(Delete);
}

#[test]
fn what_nothing_will_answer_for_does_not_hold_the_step_for_ever() {
    let mut step = Step::new("unanswered");
    make_late_class(&step);
    step.write(&[&claim("data")]);
    step.ok(Apply);

    let widget = "{apiVersion: unanswered.test/v1, kind: Widget, metadata: {name: w}}";
    step.write(&[widget, &with_status(&widget_definition("unanswered.test")), BALANCER]);
    let long = std::mem::replace(&mut step.patience, Duration::from_millis(100));
    assert_eq!(step.ok(Apply).did("gave up waiting for").len(), 2);
    step.patience = long;
    step.ok(Apply);
}

#[test]
fn a_passed_progress_deadline_fails_at_once_and_does_not_fail_the_rollback() {
    let step = Step::new("stuck");
    step.write(&[DEPLOYMENT]);
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();
    let stuck = DEPLOYMENT.replace("first", "stuck");
    step.write(&[&stuck.replace("  selector:", "  progressDeadlineSeconds: 1\n  selector:")]);
    step.start(Apply).fails("ProgressDeadlineExceeded");
    step.write(&[DEPLOYMENT]);
    step.ok(Apply);
}

#[test]
fn a_failed_pod_fails_at_once_and_is_replaced_by_the_next_apply() {
    let step = Step::new("failed-pod");
    step.write(&[POD]);
    let mut apply = step.start(Apply);
    apply.says("Pod p: it is pending");
    step.set_status("v1", "pods/p", json!({"phase": "Failed", "reason": "Evicted"}));
    apply.fails("Evicted");
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();
}

#[test]
fn credentials_that_may_neither_list_nor_watch_still_install_and_delete() {
    let mut step = Step::new("few-rights");
    let kubeconfig = step.cluster.router_namespace("few-rights");
    let rules = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "patch", "delete"]}]});
    step.patch("rbac.authorization.k8s.io/v1", "roles/usher-router", rules);
    step.cluster.wait_for_right("few-rights", false);
    step.manifests.kubeconfig = Some(kubeconfig.display().to_string());
    step.manifests.namespace = Some("few-rights".to_owned());
    std::fs::write(step.dir.path().join("all.yaml"), job("work")).unwrap();
    let mut apply = step.start(Apply);
    apply.says("it is not complete");
    step.end_pod("work", "Succeeded");
    apply.succeeds();
    assert_eq!(step.ok(Delete).did("deleted").len(), 1);
}
