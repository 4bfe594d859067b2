//! Deleting and pruning.

use std::fs;

use serde_json::json;
use usher_model::agent::Verb::{Apply, Delete, Prune};

use super::*;

#[test]
fn deletion_goes_in_reverse_waits_for_finalizers_and_keeps_crds_and_namespaces_unless_asked() {
    let mut step = Step::new("reverse");
    let widget = "{apiVersion: reverse.test/v1, kind: Widget, metadata: {name: w, finalizers: [reverse.test/hold]}}";
    let definition = widget_definition("reverse.test");
    let controller = DEPLOYMENT.replace("containers:", "serviceAccountName: hook, containers:");
    step.write(&[widget, ACCOUNT, &controller, &definition]);
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();
    // The files may be gone by then.
    fs::remove_file(step.dir.path().join("all.yaml")).unwrap();
    let mut delete = step.start(Delete);
    delete.says("finalizers reverse.test/hold");
    assert!(step.has("apps/v1", "deployments/web"));
    step.patch("reverse.test/v1", "widgets/w", json!({"metadata": {"finalizers": null}}));
    let deleted = delete.succeeds().did("deleted");
    assert_eq!(deleted, ["Widget w", "Deployment web", "ServiceAccount hook"]);
    assert!(step.cluster.list(&step.path("v1", "configmaps")).is_empty(), "the inventory is left");
    let kept = [
        "/api/v1/namespaces/reverse",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.reverse.test",
    ];
    assert!(kept.iter().all(|path| step.cluster.get(path)["metadata"]["uid"].is_string()));

    (step.manifests.delete_crds, step.manifests.delete_namespaces) = (true, true);
    step.write(&[&definition]);
    step.ok(Apply);
    step.ok(Delete);
    assert!(kept.iter().all(|path| step.cluster.get(path).is_null()));
    step.ok(Delete);
}

#[test]
fn a_claim_that_moves_to_a_later_step_keeps_its_uid() {
    let mut first = Step::new("moved");
    first.manifests.delete_claims = true;
    make_late_class(&first);
    first.write(&[&claim("data"), &config_map("stays"), &config_map("goes")]);
    first.ok(Apply);
    let uids = || ["persistentvolumeclaims/data", "configmaps/stays"].map(|it| first.uid("v1", it));
    let before = uids();

    let later = first.sibling("shop/later");
    first.write(&[&config_map("stays, namespace: moved")]);
    later.write(&[&claim("data")]);
    assert_eq!(first.ok(Apply).did("deleted"), [""; 0]);
    later.ok(Apply);
    assert_eq!(first.ok(Prune).did("deleted"), ["ConfigMap goes"]);
    assert_eq!(uids(), before);
}

#[test]
fn an_object_of_two_steps_goes_with_the_last_of_them() {
    let first = Step::new("twice");
    let second = first.sibling("shop/second");
    for step in [&first, &second] {
        step.write(&[&config_map("both")]);
        step.ok(Apply);
    }
    second.ok(Delete);
    assert!(first.has("v1", "configmaps/both"));
    first.ok(Delete);
    assert!(!first.has("v1", "configmaps/both"));
}

#[test]
fn the_marks_of_helm_argo_and_flux_keep_an_object() {
    let step = Step::new("marks");
    let marked = [
        "helm, annotations: {helm.sh/resource-policy: keep}",
        "flux, labels: {kustomize.toolkit.fluxcd.io/prune: disabled}",
        "no-prune, annotations: {argocd.argoproj.io/sync-options: 'Validate=false,Prune=false'}",
        "no-delete, annotations: {argocd.argoproj.io/sync-options: Delete=false}",
        "by-hand",
        "plain",
    ]
    .map(config_map);
    let all: Vec<&str> = marked.iter().map(String::as_str).collect();
    let left = || {
        let names = ["helm", "flux", "no-prune", "no-delete", "by-hand", "plain"];
        names
            .into_iter()
            .filter(|it| step.has("v1", &format!("configmaps/{it}")))
            .collect::<Vec<_>>()
    };
    step.write(&all);
    step.ok(Apply);
    let mark = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    step.patch("v1", "configmaps/by-hand", mark);
    step.write(&[]);
    step.ok(Apply);
    step.ok(Prune);
    assert!(["helm", "flux", "no-prune", "by-hand"].iter().all(|it| left().contains(it)));
    assert!(!left().contains(&"plain"));

    step.write(&all);
    step.ok(Apply);
    step.ok(Delete);
    assert!(["helm", "flux", "no-delete", "by-hand"].iter().all(|it| left().contains(it)));
    assert!(!left().contains(&"plain"));

    let heir = step.sibling("blog/app");
    heir.write(&[all[0]]);
    heir.ok(Apply);
}

#[test]
fn a_claim_is_kept_and_so_is_its_namespace_unless_claims_are_to_be_deleted() {
    let mut step = Step::new("claims");
    make_late_class(&step);
    step.manifests.delete_namespaces = true;
    step.write(&[&claim("pruned"), &claim("removed")]);
    step.ok(Apply);
    step.write(&[&claim("removed")]);
    step.ok(Apply);
    step.ok(Prune);
    step.ok(Delete);
    let has = |step: &Step| {
        ["pruned", "removed"].map(|it| step.has("v1", &format!("persistentvolumeclaims/{it}")))
    };
    assert_eq!(has(&step), [true, true]);
    assert_eq!(step.cluster.get("/api/v1/namespaces/claims")["status"]["phase"], "Active");

    (step.manifests.delete_claims, step.manifests.delete_namespaces) = (true, false);
    step.ok(Apply);
    step.ok(Delete);
    assert_eq!(has(&step), [true, false]);
}

#[test]
fn a_crd_is_kept_for_a_resource_that_is_marked_to_be_kept() {
    let mut step = Step::new("holder");
    step.manifests.delete_crds = true;
    let widget = "{apiVersion: holder.test/v1, kind: Widget, metadata: {name: w, annotations: {helm.sh/resource-policy: keep}}}";
    let definition = widget_definition("holder.test");
    step.write(&[widget, &definition]);
    step.ok(Apply);
    step.write(&[&definition]);
    step.ok(Apply);
    step.ok(Prune);
    step.ok(Delete);
    assert!(step.has("holder.test/v1", "widgets/w"));
}

#[test]
fn what_an_interrupted_apply_left_is_pruned_after_the_next() {
    let step = Step::new("interrupted");
    let widget = "{apiVersion: absent.test/v1, kind: Widget, metadata: {name: w}}";
    step.write(&[&config_map("early"), widget]);
    let mut apply = step.start(Apply);
    apply.says("its CRD must be installed");
    usher_testkit::wait::until("it is applied", || step.has("v1", "configmaps/early"));
    drop(apply);
    step.write(&[]);
    step.ok(Apply);
    assert_eq!(step.ok(Prune).did("deleted"), ["ConfigMap early"]);
}

#[test]
fn an_inventory_of_the_first_release_is_pruned_and_deleted_by() {
    let step = Step::new("first-release");
    step.cluster.create_namespace("first-release");
    let create = |name: &str, data| {
        let metadata = json!({"name": name, "annotations": {"usher/step": "shop/app"}});
        step.cluster
            .create(&step.path("v1", "configmaps"), &json!({"metadata": metadata, "data": data}));
    };
    let install = || {
        let objects = ["old", "stays"].map(|name| {
            create(name, json!({}));
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name})
        });
        let name = "usher-shop-app-87bf3caf";
        create(name, json!({"objects": json!(objects).to_string()}));
        let owner = json!([{"manager": "usher", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:data": {"f:objects": {}}}}]);
        step.patch(
            "v1",
            &format!("configmaps/{name}"),
            json!({"metadata": {"managedFields": owner}}),
        );
    };
    install();
    assert_eq!(step.ok(Delete).did("deleted"), ["ConfigMap stays", "ConfigMap old"]);

    install();
    let seed = job("seed, annotations: {helm.sh/hook: pre-install}");
    step.write(&[&config_map("stays"), &seed]);
    step.ok(Apply);
    assert_eq!(step.ok(Prune).did("deleted"), ["ConfigMap old"]);
}
