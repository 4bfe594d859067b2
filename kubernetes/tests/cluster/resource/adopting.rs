//! Taking over what Helm and kubectl installed.

use std::fs;

use serde_json::json;
use usher_model::agent::Verb::{Apply, Delete};
use usher_testkit::{Process, temp_dir, tool};

use super::*;

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80}]}}";

/// `command` runs in a chart whose one template is `templates/all.yaml`.
fn adopts(namespace: &'static str, command: &str) {
    let mut step = Step::new(namespace);
    step.cluster.create_namespace(namespace);
    let deployment =
        DEPLOYMENT.replace("image: first", "image: first, env: [{name: OLD, value: old}]");
    let settings = config_map("c").replace("key: first", "key: first, old: old");
    let chart = temp_dir();
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n")
        .unwrap();
    let objects = [deployment.as_str(), &settings, SERVICE];
    let text: String = objects.iter().map(|it| format!("# An object.\n{it}\n---\n")).collect();
    fs::write(chart.path().join("templates/all.yaml"), text).unwrap();
    let (program, args) = command.split_once(' ').unwrap();
    let mut installer = tool(program);
    installer.env_clear().env("HOME", step.dir.path().join(".home")).current_dir(&chart);
    installer.env("KUBECONFIG", step.cluster.kubeconfig_with("admin", namespace));
    let installer = Process::spawn(program, installer.args(args.split(' ')));
    assert!(installer.wait().success(), "{}", installer.log());
    step.start_pod("first");
    let specs = |step: &Step| {
        [step.get("apps/v1", "deployments/web"), step.get("v1", "services/web")]
            .map(|it| it["spec"].clone())
    };
    let before = specs(&step);

    // The release is there, so its install hook must not run.
    let seed = job("seed, annotations: {helm.sh/hook: pre-install}");
    step.write(&[objects.as_slice(), &[&seed]].concat());
    step.manifests.adopt = true;
    step.ok(Apply);
    assert_eq!(specs(&step), before);

    step.write(&[&DEPLOYMENT.replace("first", "second"), &config_map("c"), SERVICE]);
    let apply = step.start(Apply);
    step.start_pod("second");
    apply.succeeds();
    assert!(specs(&step)[0]["template"]["spec"]["containers"][0]["env"].is_null());
    assert_eq!(step.get("v1", "configmaps/c")["data"], json!({"key": "first"}));
    assert_eq!(step.ok(Delete).did("deleted").len(), 3);
}

#[test]
fn what_helm_installed_is_adopted_unchanged_and_then_loses_the_fields_that_an_upgrade_drops() {
    adopts("by-helm", "helm install web .");
    adopts("by-helm-3", "helm install web . --server-side=false");
}

#[test]
fn what_kubectl_applied_is_adopted_in_the_same_way() {
    adopts("by-kubectl", "kubectl apply --validate=false -f templates");
    adopts("by-kubectl-ssa", "kubectl apply --validate=false --server-side -f templates");
}
