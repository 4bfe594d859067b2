//! Watching what is installed.

use serde_json::json;
use usher_model::agent::Verb::{Apply, Watch};

use super::*;

#[test]
fn a_deletion_an_edit_and_a_loss_of_readiness_show_until_they_are_repaired() {
    let step = Step::new("drifting");
    let container =
        "image: first, args: [a], ports: [{containerPort: 80}], resources: {limits: {cpu: 1000m}}";
    let deployment = DEPLOYMENT.replace("image: first", container);
    step.write(&[&deployment, &config_map("c"), SECRET]);
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();

    let start = step.cluster.calls("drifting").len();
    let mut watch = step.start(Watch);
    watch.says("");
    // What usher did not set is not its concern.
    step.patch("v1", "configmaps/c", json!({"data": {"other": "added"}}));
    step.patch("v1", "secrets/s", json!({"stringData": {"password": "swordfish"}}));
    watch.says("Secret s: data.password was changed");
    assert!(!watch.log().contains("ConfigMap") && !watch.log().contains("Deployment"));
    step.patch("v1", "secrets/s", json!({"stringData": {"password": "hunter2"}}));
    watch.says("");
    step.patch("v1", "configmaps/c", json!({"data": {"key": null}}));
    watch.says("ConfigMap c: data.key was changed");
    step.patch("v1", "configmaps/c", json!({"data": {"key": "first"}}));
    watch.says("");

    let pod = step.cluster.list(&step.path("v1", "pods")).remove(0);
    step.cluster
        .delete(&step.path("v1", &format!("pods/{}", pod["metadata"]["name"].as_str().unwrap())));
    watch.says("Deployment web: 0 of 1 pods are available");
    step.start_pod("first");
    watch.says("");
    let mut template = step.get("apps/v1", "deployments/web")["spec"]["template"].clone();
    template["spec"]["containers"][0]["args"] = json!(["a", "b"]);
    step.patch("apps/v1", "deployments/web", json!({"spec": {"template": template}}));
    watch.says("spec.template.spec.containers[0].args was changed");
    step.cluster.delete(&step.path("apps/v1", "deployments/web"));
    watch.says("Deployment web was deleted");

    // One list and one watch of each kind, and a reading of the inventory.
    let calls = step.cluster.calls("drifting").split_off(start);
    assert!(calls.len() <= 9 && !calls.iter().any(|call| call.is_write()), "{calls:?}");
    assert!(!watch.log().contains("swordfish") && !watch.log().contains("hunter2"));
    drop(watch);

    usher_testkit::wait::until("its pods are gone", || {
        step.cluster.list(&step.path("v1", "pods")).is_empty()
    });
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();
    step.start(Watch).says("");
}

#[test]
fn a_job_that_has_gone_and_replicas_that_an_autoscaler_sets_are_no_drift() {
    let step = Step::new("no-drift");
    let idle = DEPLOYMENT.replace("  selector:", "  replicas: 0\n  selector:");
    step.write(&[&with_no_ttl(&job("once")), &idle]);
    let apply = step.start(Apply);
    step.end_pod("once", "Succeeded");
    apply.succeeds();
    let mut watch = step.start(Watch);
    let scale = |manager: &str, replicas: u32| {
        let path = format!("deployments/web/scale?fieldManager={manager}");
        step.patch("apps/v1", &path, json!({"spec": {"replicas": replicas}}));
        step.start_pod("first");
    };
    scale("kubectl", 1);
    watch.says("spec.replicas was changed");
    scale("kube-controller-manager", 2);
    watch.says("");
}
