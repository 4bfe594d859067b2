//! What `plan check`, `graph` and `diff` make of Kubernetes manifests. None of it needs a cluster.

use serde_json::json;

use crate::harness::Fleet;

const CORE: &str = "\
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader}
rules: [{apiGroups: [''], resources: [secrets], verbs: [get], resourceNames: [routing-certs]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: activator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: activator}
spec: {template: {spec: {serviceAccountName: activator, volumes: []}}}
";

const CERTIFICATE: &str = "\
apiVersion: example.com/v1
kind: Certificate
metadata: {name: routing}
spec: {secretName: routing-certs}
";

const DEFINITION: &str = "\
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.example.com}
spec: {group: example.com, names: {kind: Certificate}}
";

const STAGED: &str = "\
name: serving
stages: [install, configure]
resources:
  core: {stage: install, kubernetes: {manifests: core.yaml}}
  certs: {stage: configure, kubernetes: {manifests: certificate.yaml}}
";

const CHECK: [&str; 3] = ["plan", "check", "plan.yaml"];

fn fleet_with(fleet: Fleet, files: &[(&str, &str)]) -> Fleet {
    files.iter().for_each(|(name, text)| fleet.write(name, text));
    fleet
}

#[test]
fn a_secret_behind_a_gate_is_reported_at_the_manifests_lines_with_a_fix_that_works() {
    let files = [("plan.yaml", STAGED), ("core.yaml", CORE), ("certificate.yaml", CERTIFICATE)];
    let fleet = fleet_with(Fleet::empty(), &files);
    let warned = fleet.ok(&CHECK).expect_text("warning: possible deadlock: Deployment activator");
    warned.expect_text("Secret routing-certs").expect_text("the gate of stage `install`");

    fleet.write("core.yaml", &CORE.replace("[]}", "[{secret: {secretName: routing-certs}}]}"));
    let fix = "{name: install, wait_for: []}";
    for command in [&CHECK[..], &["apply", "plan.yaml"]] {
        fleet.run(command).expect_code(2).expect_text("--> core.yaml:12").expect_text(fix);
    }
    let report = fleet.run(&["--json", "plan", "check", "plan.yaml"]).expect_code(2).json();
    let labels = report["diagnostics"][0]["labels"].as_array().unwrap().iter();
    let places: Vec<_> =
        labels.map(|it| format!("{}:{}", it["file"].as_str().unwrap(), it["line"])).collect();
    assert_eq!(
        places,
        ["core.yaml:12", "certificate.yaml:1", "plan.yaml:5", "plan.yaml:2", "plan.yaml:4"]
    );

    for fixed in [
        STAGED.replace("[install,", &format!("[{fix},")),
        STAGED.replace("stage: configure", "stage: install"),
    ] {
        fleet.write("plan.yaml", &fixed);
        assert!(!fleet.ok(&CHECK).stderr.contains("deadlock"));
    }
}

#[test]
fn check_refuses_a_bad_manifest_unquoted_and_says_which_it_could_not_read() {
    let secret = "# A comment.\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunter2, pin: 1234}}";
    let fleet = fleet_with(Fleet::empty(), &[("plan.yaml", STAGED), ("core.yaml", secret)]);
    let refusal =
        fleet.run(&CHECK).expect_code(2).expect_text("core.yaml:2").expect_text("in quotes");
    assert!(!refusal.text().contains("hunter2"), "{refusal:?}");

    fleet.write("core.yaml", CORE);
    fleet.ok(&CHECK).expect_text("certs was not checked").expect_text("certificate.yaml");
    assert_eq!(fleet.json(&CHECK)["unchecked"], json!(["certs"]));
}

#[test]
fn check_names_a_hook_that_helm_could_strand_and_one_that_usher_does_not_run() {
    let hook = |version_and_kind: &str, name: &str, event: &str| {
        format!(
            "---\n{{{version_and_kind}, spec: {{template: {{spec: {{serviceAccountName: waiter}}}}}}, metadata: {{name: {name}, \
             annotations: {{helm.sh/hook: {event}, helm.sh/hook-delete-policy: hook-succeeded}}}}}}\n"
        )
    };
    let hooks = hook("apiVersion: v1, kind: ServiceAccount", "waiter", "pre-install")
        + &hook("apiVersion: batch/v1, kind: Job", "wait", "pre-install")
        + &hook("apiVersion: batch/v1, kind: Job", "smoke", "test");
    let fleet = fleet_with(Fleet::empty(), &[("plan.yaml", STAGED), ("core.yaml", &hooks)]);
    let report = fleet.json(&CHECK);
    let found = report["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["problem"], it["labels"][0]["line"]]));
    assert_eq!(Vec::from_iter(found), [json!(["stranded_hook", 4]), json!(["hook_not_run", 6])]);
}

#[test]
fn the_order_between_steps_is_drawn_and_reaches_the_coordinator() {
    let plan = "name: serving\nresources:\n  certs: {kubernetes: {manifests: certs.yaml}}\n  crds: {kubernetes: {manifests: crds.yaml}}";
    let fleet = fleet_with(
        Fleet::start(),
        &[("plan.yaml", plan), ("certs.yaml", CERTIFICATE), ("crds.yaml", DEFINITION)],
    );
    fleet
        .ok(&["plan", "graph", "plan.yaml", "--format", "dot"])
        .expect_text("\"crds\" -> \"certs\";");
    fleet
        .ok(&["plan", "graph", "plan.yaml", "--objects"])
        .expect_text("Certificate routing")
        .expect_text("done1 --> start0");
    fleet.ok(&["apply", "plan.yaml", "--detach"]);
    let run = fleet.json(&["timeline", "serving"]);
    let steps = run["steps"].as_array().unwrap();
    assert!(
        steps.iter().any(|it| it["name"] == "certs" && it["needs"] == json!(["crds"])),
        "{run}"
    );
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("no changes");

    fleet.write("crds.yaml", &format!("{DEFINITION}---\n{CERTIFICATE}"));
    let drawing = fleet.ok(&["plan", "graph", "plan.yaml", "--objects", "--format", "dot"]);
    drawing.expect_text("object1_0_0 -> object1_0_1 [style=bold, label=\"ready\"]");
}

#[test]
fn diff_shows_each_object_and_its_fields_and_no_secrets_data() {
    let object = |kind: &str, name: &str, rest: &str| {
        format!("---\n{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n")
    };
    let version = |colour: &str, password: &str| {
        object("ConfigMap", "settings", &format!("data: {{colour: {colour}}}"))
            + &object("Secret", "login", &format!("stringData: {{password: {password}}}"))
    };
    let claim = |name| object("PersistentVolumeClaim", name, "");
    let plan = |steps: [&str; 2]| {
        let steps = steps.map(|step| {
            format!("  {step}: {{kubernetes: {{manifests: {step}.yaml, namespace: shop}}}}\n")
        });
        format!("name: shop\nresources:\n{}", steps.concat())
    };
    let fleet = Fleet::start();
    fleet.write("app.yaml", &(version("red", "hunter2") + &claim("data")));
    fleet.write("old.yaml", &(object("Service", "legacy", "") + &claim("cache")));
    fleet.write("plan.yaml", &plan(["app", "old"]));
    let diff = ["plan", "diff", "plan.yaml"];
    fleet.ok(&diff).expect_text("+ Secret shop/login is added");
    fleet.ok(&["apply", "plan.yaml", "--detach"]);

    fleet.write("app.yaml", &version("blue", "hunter3"));
    fleet.write("new.yaml", &claim("data"));
    fleet.write("plan.yaml", &plan(["app", "new"]));
    let expected = "
objects of app:
~ ConfigMap shop/settings changes
    data.colour: \"red\" -> \"blue\"
~ Secret shop/login changes
    stringData.password: changed

objects of new:
> PersistentVolumeClaim shop/data moves here from app, and is not deleted

objects of old:
- Service shop/legacy is pruned
= PersistentVolumeClaim shop/cache is kept: `delete_claims` is not set
";
    let (text, answer) = (fleet.ok(&diff).expect_text(expected).text(), fleet.json(&diff));
    let actions: Vec<_> =
        answer["objects"].as_array().unwrap().iter().map(|it| &it["action"]).collect();
    assert_eq!(actions, ["change", "change", "move", "prune", "keep"]);
    assert_eq!(
        answer["objects"][0]["fields"],
        json!([{"key": "data.colour", "old": "\"red\"", "new": "\"blue\""}])
    );
    assert!(!format!("{text}{answer}").contains("hunter"), "{text}{answer}");
}
