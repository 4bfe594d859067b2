//! Applying, and failing to.

use std::fs;

use serde_json::json;
use usher_model::agent::Verb::{Apply, Delete, Prune};

use super::*;

#[test]
fn namespaces_and_crds_come_first_and_a_ready_condition_is_waited_for() {
    let step = Step::new("order");
    let widget = "{apiVersion: order.test/v1, kind: Widget, metadata: {name: w}, status: {conditions: [{type: Ready, status: 'False', reason: Warming}]}}";
    step.write(&[widget, &config_map("c"), &widget_definition("order.test")]);
    let mut apply = step.start(Apply);
    apply.says("Widget w: it is not Ready: Warming");
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    step.patch("order.test/v1", "widgets/w", ready);
    let applied = apply.succeeds().did("applied");
    let place = |name| applied.iter().position(|it| it == name).unwrap();
    assert!(place("Namespace order") < place("ConfigMap c"));
    assert!(place("CustomResourceDefinition widgets.order.test") < place("Widget w"));
}

#[test]
fn a_new_generation_is_waited_for_and_applying_it_again_changes_nothing() {
    let step = Step::new("rollout");
    for image in ["first", "second"] {
        step.write(&[&DEPLOYMENT.replace("first", image), &config_map("c"), SECRET]);
        let mut apply = step.start(Apply);
        apply.says("Deployment web");
        step.start_pod(image);
        apply.succeeds();
    }
    let all = || ["configmaps", "secrets"].map(|kind| step.get("v1", kind)["items"].clone());
    let before = all();
    step.ok(Apply);
    assert_eq!(all(), before);
}

#[test]
fn a_job_runs_again_only_if_it_failed_or_has_changed() {
    let step = Step::new("job");
    let run = |phase| {
        let mut apply = step.start(Apply);
        apply.says("Job hook: it is not complete");
        step.end_pod("hook", phase);
        apply
    };
    step.write(&[&job("hook")]);
    run("Failed").fails("BackoffLimitExceeded");
    run("Succeeded").succeeds();
    let complete = step.uid("batch/v1", "jobs/hook");
    step.ok(Apply);
    assert_eq!(step.uid("batch/v1", "jobs/hook"), complete);
    step.write(&[&job("hook").replace("first", "second")]);
    run("Succeeded").succeeds();
    assert_ne!(step.uid("batch/v1", "jobs/hook"), complete);
}

#[test]
fn an_object_with_a_generated_name_is_made_once_for_each_content() {
    let step = Step::new("generated-name");
    let made = || {
        let maps = step.cluster.list(&step.path("v1", "configmaps"));
        let names = maps.iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned());
        names.filter(|name| name.starts_with("run-")).collect::<Vec<_>>()
    };
    let install = |value| {
        let map = config_map("run-").replace("name:", "generateName:").replace("first", value);
        step.write(&[&map]);
        step.ok(Apply);
        step.ok(Prune);
        made()
    };
    let first = install("first");
    assert_eq!((first.len(), &install("first")), (1, &first));
    let second = install("second");
    assert!(second.len() == 1 && second != first);
    step.ok(Delete);
    assert!(made().is_empty());
}

#[test]
fn the_namespace_of_the_step_is_created_and_takes_the_objects_that_name_none() {
    let mut step = Step::new("home");
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: 'home reader'}}";
    let role_path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/home%20reader";
    step.write(&[&config_map("c"), role]);
    let has = |namespace: &str| {
        !step.cluster.get(&format!("/api/v1/namespaces/{namespace}/configmaps/c")).is_null()
    };
    let mut uids = Vec::new();
    for (namespace, expected) in [("away", [true, false]), ("further", [false, true])] {
        step.manifests.namespace = Some(namespace.to_owned());
        step.ok(Apply);
        step.ok(Prune);
        assert_eq!(["away", "further"].map(has), expected);
        uids.push(step.cluster.get(role_path)["metadata"]["uid"].as_str().unwrap().to_owned());
    }
    assert_eq!(uids[0], uids[1]);
}

#[test]
fn a_key_that_leaves_a_secret_s_manifest_leaves_the_secret() {
    let step = Step::new("string-data");
    for secret in [&SECRET.replace("password:", "old: value, password:"), SECRET] {
        step.write(&[secret]);
        step.ok(Apply);
    }
    assert_eq!(step.get("v1", "secrets/s")["data"], json!({"password": "aHVudGVyMg=="}));
}

#[test]
fn what_waiting_cannot_mend_fails_at_once_with_its_place() {
    let step = Step::new("bad");
    step.write(&[&config_map("good")]);
    fs::write(step.dir.path().join("z.yaml"), "kind: ConfigMap\ndata: [unclosed}\n").unwrap();
    step.start(Apply).fails("z.yaml:2");
    assert_eq!(step.cluster.calls("bad"), []);

    fs::remove_file(step.dir.path().join("z.yaml")).unwrap();
    for (object, cause) in [
        (config_map("c").replace(" data:", " daat:"), "daat"),
        (config_map("c").replace("ConfigMap", "Gadget"), "no kind Gadget"),
        (config_map("c").replace("key:", "not a key:"), "not a key"),
        (SECRET.replace("password: hunter2", "not a key: x987654"), "Secret s"),
    ] {
        step.write(&[&object]);
        let error = step.start(Apply).fails(cause);
        assert!(error.contains("all.yaml:1") && !error.contains("987654"), "{error}");
    }
}

#[test]
fn edits_to_its_own_objects_are_undone_but_those_of_others_are_not_taken() {
    let step = Step::new("owners");
    step.write(&[&config_map("ours")]);
    step.ok(Apply);
    step.patch("v1", "configmaps/ours", json!({"data": {"key": "edited"}}));
    step.ok(Apply);
    assert_eq!(step.get("v1", "configmaps/ours")["data"]["key"], "first");

    let theirs = json!({"metadata": {"name": "theirs"}, "data": {"key": "theirs"}});
    let theirs = step.cluster.create(&step.path("v1", "configmaps"), &theirs);
    step.write(&[&config_map("ours"), &config_map("theirs")]);
    step.start(Apply).fails("conflict");

    let mut stranger = step.sibling("blog/app");
    stranger.manifests.adopt = true;
    stranger.write(&[&config_map("ours")]);
    stranger.start(Apply).fails("belongs to shop/app");
    assert_eq!(stranger.ok(Delete).did("deleted"), [""; 0]);
    assert_eq!(step.ok(Delete).did("deleted"), ["ConfigMap ours"]);
    assert_eq!(step.get("v1", "configmaps/theirs"), theirs);
}

#[test]
fn a_rollback_to_files_on_the_node_fails_unless_they_are_what_that_revision_applied() {
    let mut step = Step::new("rollback");
    let (first, second) = (config_map("c"), config_map("c").replace("first", "second"));
    for (revision, object) in [(1, &first), (2, &second)] {
        step.run.revision = Some(revision);
        step.write(&[object]);
        step.ok(Apply);
    }
    (step.run.revision, step.run.restores) = (Some(3), Some(1));
    step.start(Apply).fails("no longer what revision 1 applied");

    step.write(&["# Comments do not count.", &first]);
    step.ok(Apply);
    assert_eq!(step.get("v1", "configmaps/c")["data"]["key"], "first");
}
