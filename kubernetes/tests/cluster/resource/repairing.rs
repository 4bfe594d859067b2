//! What stands in the way of an apply.

use std::path::Path;

use serde_json::json;
use usher_kubernetes::source;
use usher_model::agent::Verb::{Apply, Watch};

use super::*;

fn idle() -> String {
    DEPLOYMENT.replace("  selector:", "  replicas: 0\n  selector:")
}

#[test]
fn the_objects_of_a_revision_that_a_restored_store_has_forgotten_are_drift() {
    for (namespace, has_blob) in [("restored", true), ("restored-files", false)] {
        let mut step = Step::new(namespace);
        let revise = |step: &mut Step, revision: u64| {
            step.write(&[&config_map("c").replace("first", &format!("v{revision}"))]);
            let path = step.dir.path().join("blob");
            let bundle = source::bundle(Path::new(""), &step.manifests).unwrap();
            std::fs::write(&path, bundle.encode()).unwrap();
            (step.blob, step.run.revision) = (has_blob.then_some(path), Some(revision));
        };
        for revision in [1, 2] {
            revise(&mut step, revision);
            step.ok(Apply);
        }
        revise(&mut step, 1);
        step.start(Watch).says("the objects of another revision");
        step.ok(Apply);
        step.start(Watch).says("");
        assert_eq!(step.get("v1", "configmaps/c")["data"]["key"], "v1");
    }
}

#[test]
fn an_item_whose_key_was_edited_is_replaced_and_one_that_was_added_stays() {
    let step = Step::new("list-keys");
    let service = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None, ports: [{port: 80}]}}";
    step.write(&[service, &idle()]);
    step.ok(Apply);
    let edit = |containers| {
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        step.patch("apps/v1", "deployments/web", patch);
    };
    let names = || -> Vec<String> {
        let pod = &step.get("apps/v1", "deployments/web")["spec"]["template"]["spec"];
        let containers = pod["containers"].as_array().unwrap();
        containers.iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    };
    step.patch("v1", "services/web", json!({"spec": {"ports": [{"port": 81}]}}));
    edit(json!([{"name": "other", "image": "second"}]));
    step.ok(Apply);
    let ports = json!([{"port": 80, "protocol": "TCP", "targetPort": 80}]);
    assert_eq!(step.get("v1", "services/web")["spec"]["ports"], ports);
    assert_eq!(names(), ["main"]);
    step.start(Watch).says("");

    edit(json!([{"name": "main", "image": "first"}, {"name": "beside", "image": "second"}]));
    step.ok(Apply);
    assert_eq!(names(), ["main", "beside"]);
}

#[test]
fn a_strategy_changes_its_type_and_back() {
    let step = Step::new("strategies");
    let set = idle().replace("Deployment", "StatefulSet");
    let types = || {
        [("deployments/web", "strategy"), ("statefulsets/web", "updateStrategy")]
            .map(|(object, key)| step.get("apps/v1", object)["spec"][key]["type"].clone())
    };
    step.write(&[&idle(), &set]);
    step.ok(Apply);
    step.write(&[
        &(idle() + "\n  strategy: {type: Recreate}"),
        &format!("{set}\n  updateStrategy: {{type: OnDelete}}"),
    ]);
    step.ok(Apply);
    assert_eq!(types(), ["Recreate", "OnDelete"]);
    step.write(&[&idle(), &set]);
    step.ok(Apply);
    assert_eq!(types(), ["RollingUpdate"; 2]);
}

#[test]
fn a_stateful_set_is_rid_of_the_unready_pod_of_an_abandoned_revision_and_of_no_other() {
    let step = Step::new("held-up");
    let apply = |image: &str| {
        step.write(&[&DEPLOYMENT.replace("Deployment", "StatefulSet").replace("first", image)]);
        step.start(Apply)
    };
    let crash = || {
        let conditions = json!([{"type": "Ready", "status": "False"}]);
        step.set_status("v1", "pods/web-0", json!({"phase": "Running", "conditions": conditions}));
    };
    let install = apply("first");
    step.start_pod("first");
    install.succeeds();
    let upgrade = apply("broken");
    usher_testkit::wait::until("the pod is replaced", || {
        step.get("v1", "pods/web-0")["spec"]["containers"][0]["image"] == "broken"
    });
    crash();
    drop(upgrade);
    let rollback = apply("first");
    step.start_pod("first");
    assert_eq!(rollback.succeeds().did("deleted").len(), 1);

    // This one has served, and may be recovering.
    crash();
    let uid = step.uid("v1", "pods/web-0");
    apply("third").says("pod web-0 has an old template and is not ready");
    assert_eq!(step.uid("v1", "pods/web-0"), uid);
}
