//! A webhook of the step's own that is down. Its Service has no such port, so the API server refuses
//! what it guards without calling anything.

use std::time::Duration;

use serde_json::json;
use usher_model::agent::Verb::{Apply, Delete, Prune, Watch};
use usher_testkit::wait;

use super::*;

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 443}]}}";
const CONFIGURATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const GUARDED: &str = "settings, labels: {guarded: 'yes'}";

fn guard(step: &Step) -> String {
    let namespace = step.namespace;
    format!(
        "apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: {namespace}}}
webhooks:
  - name: {namespace}.guard.test
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {{service: {{name: web, namespace: {namespace}, port: 1}}}}
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}
    objectSelector: {{matchLabels: {{guarded: 'yes'}}}}
    rules: [{{apiGroups: ['', apps], apiVersions: [v1], operations: ['*'], resources: [configmaps, deployments]}}]"
    )
}

fn configuration(step: &Step) -> serde_json::Value {
    step.cluster.get(&format!("{CONFIGURATIONS}/{}", step.namespace))
}

/// Installs the objects and the webhook, and returns once that refuses what it guards.
fn install(namespace: &'static str, objects: &[&str]) -> Step {
    let mut step = Step::new(namespace);
    step.write(&[objects, &[&guard(&step).replace("Fail", "Ignore")]].concat());
    let apply = step.start(Apply);
    step.start_pod("first");
    apply.succeeds();
    step.patience = Duration::from_millis(300);
    let mut webhooks = configuration(&step)["webhooks"].clone();
    webhooks[0]["failurePolicy"] = json!("Fail");
    step.cluster.patch(&format!("{CONFIGURATIONS}/{namespace}"), &json!({"webhooks": webhooks}));
    let probe = json!({"metadata": {"name": "probe", "labels": {"guarded": "yes"}}});
    wait::equal("the webhook is enforced", 500, || {
        step.cluster.request("POST", &step.path("v1", "configmaps?dryRun=All"), &probe).0
    });
    step
}

#[test]
fn a_blocked_object_waits_and_holds_up_neither_the_fix_nor_the_removal() {
    let step = install("blocked", &[&config_map(GUARDED), DEPLOYMENT, SERVICE]);
    let (changed, fixed) =
        (config_map(GUARDED).replace("first", "second"), DEPLOYMENT.replace("first", "fixed"));
    step.write(&[&changed, &fixed, SERVICE, &guard(&step)]);
    let mut apply = step.start(Apply);
    step.start_pod("fixed");
    apply.says("failed calling webhook");
    assert_eq!(step.get("v1", "configmaps/settings")["data"]["key"], "first");
    drop(apply);

    step.ok(Delete);
    assert!(!step.has("v1", "configmaps/settings") && !step.has("apps/v1", "deployments/web"));
    assert!(configuration(&step).is_null());
}

#[test]
fn what_the_webhook_s_own_workload_needs_gets_past_it_and_nothing_else_does() {
    let mounting = DEPLOYMENT
        .replace("name: web}", "name: web, labels: {guarded: 'yes'}}")
        .replace("containers:", "volumes: [{name: v, configMap: {name: settings}}], containers:");
    let step = install("own-needs", &[&config_map(GUARDED), &mounting, SERVICE]);
    let [settings, workload] =
        [&config_map(GUARDED), &mounting].map(|it| it.replace("first", "fixed"));
    step.write(&[&settings, &workload, SERVICE, &guard(&step)]);
    let apply = step.start(Apply);
    step.start_pod("fixed");
    apply.succeeds();
    assert_eq!(step.get("v1", "configmaps/settings")["data"]["key"], "fixed");
    let webhook = &configuration(&step)["webhooks"][0];
    assert!(
        webhook["failurePolicy"] == "Fail" && webhook["matchConditions"].is_null(),
        "{webhook}"
    );
    step.ok(Delete);
}

#[test]
fn a_rollback_to_before_the_webhook_is_not_held_up_by_it() {
    let extra = config_map(&GUARDED.replace("settings", "extra"));
    let step = install("dropped-guard", &[&config_map(GUARDED), &extra, DEPLOYMENT, SERVICE]);
    step.write(&[&config_map(GUARDED).replace("first", "earlier")]);
    step.ok(Apply);
    step.ok(Prune);
    assert_eq!(step.get("v1", "configmaps/settings")["data"]["key"], "earlier");
    assert!(!step.has("v1", "configmaps/extra") && configuration(&step).is_null());
}

#[test]
fn rules_that_the_webhook_s_own_controller_rewrites_are_no_drift() {
    let step = Step::new("rewritten");
    step.write(&[&guard(&step)]);
    step.ok(Apply);
    let mut watch = step.start(Watch);
    let rewrite = |manager: &str, operation: &str, authority: &str| {
        let mut webhooks = configuration(&step)["webhooks"].clone();
        webhooks[0]["rules"][0]["operations"] = json!([operation]);
        webhooks[0]["clientConfig"]["caBundle"] = json!(authority);
        let path = format!("{CONFIGURATIONS}/rewritten?fieldManager={manager}");
        step.cluster.patch(&path, &json!({"webhooks": webhooks}));
    };
    rewrite("kubectl-edit", "CREATE", "b25l");
    watch.says("webhooks[0].rules was changed");
    rewrite("webhook", "UPDATE", "dHdv");
    watch.says("");
}
