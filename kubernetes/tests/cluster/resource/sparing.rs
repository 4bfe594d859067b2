//! What pruning and removal must find, and what they must leave.

use usher_model::agent::Verb::{Apply, Delete, Prune, Watch};

use super::*;

fn is_there(step: &Step, path: &str) -> bool {
    let metadata = &step.cluster.get(path)["metadata"];
    metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null()
}

fn definition_path(group: &str) -> String {
    format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}")
}

#[test]
fn a_namespace_and_a_crd_stay_for_the_objects_of_another_plan_and_for_those_that_it_kept() {
    let mut host = Step::new("host");
    (host.manifests.delete_crds, host.manifests.delete_namespaces) = (true, true);
    host.write(&[&widget_definition("host.test")]);
    host.ok(Apply);
    // Its inventory is in another namespace.
    let guest = Step { id: "blog/app".parse().unwrap(), ..Step::new("guest") };
    let widget = "{apiVersion: host.test/v1, kind: Widget, metadata: {name: w, namespace: host}}";
    guest.write(&[widget]);
    guest.ok(Apply);
    let left = || {
        let paths = ["/api/v1/namespaces/host", &definition_path("host.test")];
        (paths.map(|path| is_there(&host, path)), host.has("host.test/v1", "widgets/w"))
    };
    assert!(host.ok(Delete).log().contains("Widget w, which belongs to blog/app, would go"));
    assert_eq!(left(), ([true, true], true));

    guest.write(&[&widget.replace("w,", "w, annotations: {helm.sh/resource-policy: keep},")]);
    guest.ok(Apply);
    guest.ok(Delete);
    host.ok(Apply);
    assert!(host.ok(Delete).log().contains("Widget w, which is marked with"));
    assert_eq!(left(), ([true, true], true));
}

#[test]
fn a_rollback_deletes_no_claim_crd_or_namespace_that_the_later_revision_would_keep() {
    let mut step = Step::new("undone");
    make_late_class(&step);
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: undone-more}}";
    let apply = |step: &mut Step, objects: &[&str], deletes: bool, restores| {
        let keys = &mut step.manifests;
        [keys.delete_claims, keys.delete_crds, keys.delete_namespaces] = [deletes; 3];
        step.run.restores = restores;
        step.write(objects);
        step.ok(Apply);
        step.ok(Prune).did("deleted")
    };
    let added: [&str; 4] =
        [&claim("added"), &widget_definition("undone.test"), namespace, &config_map("c")];
    apply(&mut step, &[], true, None);
    apply(&mut step, &added, false, None);
    assert_eq!(apply(&mut step, &[], true, Some(1)), ["ConfigMap c"]);
    assert!(step.has("v1", "persistentvolumeclaims/added"));

    // The key counts if both revisions have it, or if it is set by an apply.
    for (had_key, restores) in [(true, Some(1)), (false, None)] {
        apply(&mut step, &[&claim("brief")], had_key, None);
        assert_eq!(apply(&mut step, &[], true, restores), ["PersistentVolumeClaim brief"]);
    }
}

#[test]
fn the_inventory_is_found_after_the_namespace_of_the_context_has_changed() {
    let mut step = Step::new("switched");
    let [a, b] = ["a", "b"].map(config_map);
    // Another fleet has a step of the same name.
    let stranger = Step::new("switched-stranger");
    stranger.write(&[&a]);
    step.write(&[&a, &b, &config_map("fixed, namespace: switched")]);
    step.ok(Apply);
    stranger.ok(Apply);
    let switch = |step: &mut Step, namespace: &str| {
        step.cluster.create_namespace(namespace);
        step.manifests.kubeconfig = Some(step.cluster.kubeconfig(namespace).display().to_string());
    };
    let names = |step: &Step, namespace: &str| -> Vec<String> {
        let maps = step.cluster.list(&format!("/api/v1/namespaces/{namespace}/configmaps"));
        maps.iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    };
    let inventory = "usher-shop-app-87bf3caf";

    switch(&mut step, "switched-2");
    step.start(Watch).says("");
    step.write(&[&a, &config_map("fixed, namespace: switched")]);
    step.ok(Apply);
    step.ok(Prune);
    assert_eq!(names(&step, "switched"), ["fixed"]);
    assert_eq!(names(&step, "switched-2"), ["a", inventory]);

    switch(&mut step, "switched-3");
    step.ok(Delete);
    step.ok(Delete);
    assert_eq!([names(&step, "switched"), names(&step, "switched-2")].concat(), [""; 0]);
    assert_eq!(names(&step, "switched-stranger"), ["a", inventory]);
}
