//! A Kubernetes resource from revision to revision, and between runs.

use std::sync::Arc;

use serde_json::{Value, json};
use usher_testkit::{Cluster, wait};

use crate::harness::{Fleet, Store};
use crate::observability::collector::Collector;

/// A plan called `shop`, whose objects go into a namespace of their own.
struct Shop {
    fleet: Fleet,
    cluster: Arc<Cluster>,
    namespace: &'static str,
}

impl Shop {
    fn new(namespace: &'static str, fleet: Fleet) -> Self {
        let cluster = Cluster::shared();
        cluster.create_namespace(namespace);
        Self { fleet, cluster, namespace }
    }

    fn start(namespace: &'static str) -> Self {
        let shop = Self::new(namespace, Fleet::start());
        shop.fleet.agent("a");
        shop
    }

    /// In `resources`, `*cluster` stands for the keys that find the cluster.
    fn plan(&self, resources: &str) -> String {
        let kubeconfig = self.cluster.kubeconfig(self.namespace);
        let cluster = json!({"kubeconfig": kubeconfig});
        format!("name: shop\nx-cluster: &cluster {cluster}\nresources:\n{resources}")
    }

    fn path(&self, object: &str) -> String {
        let group = if object.starts_with("deployments") { "apis/apps/v1" } else { "api/v1" };
        format!("/{group}/namespaces/{}/{object}", self.namespace)
    }

    fn get(&self, object: &str) -> Value {
        self.cluster.get(&self.path(object))
    }

    /// The conditions that are true, each with its reason.
    fn conditions(&self) -> Vec<String> {
        let status = self.fleet.json(&["status", "shop"]);
        let all = status["conditions"].as_array().unwrap().iter();
        let reasons =
            all.filter(|it| it["status"] == true).map(|it| it["reason"].as_str().unwrap());
        reasons.map(str::to_owned).collect()
    }
}

const APP: &str = "  app: {kubernetes: {<<: *cluster, manifests: app.yaml}}\n";

fn settings(name: &str, value: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{value: '{value}'}}}}\n"
    )
}

const CLAIM: &str = "---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

#[test]
fn a_claim_that_moves_to_a_later_step_and_back_keeps_its_uid() {
    let shop = Shop::start("moving");
    let (fleet, claim) = (&shop.fleet, "persistentvolumeclaims/data");
    // With `delete_claims`, only the order of pruning keeps it.
    let plan = |late: &str| {
        let late = format!(
            "  {late}: {{needs: app, kubernetes: {{<<: *cluster, manifests: late.yaml}}}}\n"
        );
        shop.plan(&(APP.to_owned() + &late).replace("*cluster", "*cluster, delete_claims: true"))
    };
    fleet.write("app.yaml", &[&settings("app", "1"), &settings("old", "1"), CLAIM].concat());
    fleet.write("late.yaml", &settings("late", "1"));
    fleet.try_apply(&plan("late"), &["--detach"]).expect_code(0);
    wait::until("the claim exists", || !shop.get(claim).is_null());
    shop.cluster
        .patch(&shop.path(&format!("{claim}/status")), &json!({"status": {"phase": "Bound"}}));
    fleet.ok(&["wait", "shop"]);
    let identity = || {
        let metadata = &shop.get(claim)["metadata"];
        (metadata["uid"].clone(), metadata["deletionTimestamp"].clone())
    };
    let first = identity();

    fleet.write("app.yaml", &settings("app", "1"));
    fleet.write("late.yaml", &(settings("late", "1") + CLAIM));
    fleet.ok(&["apply", "plan.yaml"]);
    assert_eq!((identity(), shop.get("configmaps/old")), (first.clone(), Value::Null));

    // The step that has it leaves the plan, and one of another name takes it.
    fleet.apply(&plan("renamed"));
    assert_eq!(identity(), first);
    fleet.ok(&["rollback", "shop", "--to", "1"]);
    assert_eq!(identity(), first);
    assert!(!shop.get("configmaps/old").is_null() && !shop.get("configmaps/late").is_null());
}

#[test]
fn a_rollback_under_a_new_leader_restores_what_was_edited_in_place() {
    let shop = Shop::new("editing", Fleet::builder().store(Store::Etcd).coordinators(2).start());
    let fleet = &shop.fleet;
    fleet.agent("a");
    fleet.write("app.yaml", &(settings("app", "1") + &settings("old", "1")));
    fleet.apply(&shop.plan(APP));
    fleet.write("app.yaml", &(settings("app", "2") + &settings("new", "2")));
    fleet.ok(&["apply", "plan.yaml"]);
    let values = || {
        ["app", "old", "new"]
            .map(|it| shop.get(&format!("configmaps/{it}"))["data"]["value"].clone())
    };
    assert_eq!(json!(values()), json!(["2", null, "2"]));

    // A comment moves every line, and changes no object.
    fleet.write("app.yaml", &format!("# A comment\n{}", fleet.read("app.yaml")));
    fleet.ok(&["apply", "plan.yaml"]);
    assert_eq!(fleet.json(&["status", "shop"])["revision"], "2");

    fleet.remove("app.yaml");
    fleet.coordinator(fleet.leader()).terminate();
    fleet.ok(&["rollback", "shop"]);
    assert_eq!(json!(values()), json!(["1", "1", null]));
}

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: web}]}
";

#[test]
fn a_deployment_that_is_deleted_by_hand_degrades_the_plan_until_apply_repairs_it() {
    let shop = Shop::start("drifting");
    let fleet = &shop.fleet;
    fleet.write("app.yaml", DEPLOYMENT);
    let apply = || {
        fleet.try_apply(&shop.plan(APP), &["--detach"]).expect_code(0);
        // What the step waits for is still told once its agent has been replaced.
        fleet.process("agent a").kill();
        fleet.agent("a");
        fleet.wait_for_text(&["status", "shop"], "Deployment");
        shop.cluster.start_pod(shop.namespace, "web");
        fleet.ok(&["wait", "shop"]);
        assert_eq!(shop.conditions(), ["Ready"]);
    };
    apply();
    shop.cluster.delete(&shop.path("deployments/web"));
    wait::equal("the plan is degraded", ["Ready", "Drifted"], || shop.conditions());
    fleet.ok(&["status", "shop"]).expect_text("Deployment").expect_text("web");
    assert!(shop.get("deployments/web").is_null());
    apply();
}

#[test]
fn remove_when_deletes_the_objects_and_brings_them_back_with_no_run() {
    let shop = Shop::start("leaving");
    let fleet = &shop.fleet;
    fleet.write("app.yaml", &settings("app", "1"));
    fleet.apply(&shop.plan(
        "  app:
    kubernetes: {<<: *cluster, manifests: app.yaml}
    remove_when: {run: test -e external, interval: 100ms}",
    ));
    let step = || {
        assert!(shop.conditions().iter().all(|it| it == "Ready" || it == "RemoveWhen"));
        fleet.json(&["status", "shop"])["steps"][0].clone()
    };
    fleet.remove("app.yaml");

    fleet.write("external", "");
    wait::equal("it is removed", "removed", || step()["state"].clone());
    assert_eq!((shop.get("configmaps/app"), &step()["conditions"]), (Value::Null, &json!([])));
    assert_eq!(shop.conditions(), ["Ready"]);

    fleet.remove("external");
    wait::equal("it is back", "ready", || step()["state"].clone());
    assert_eq!(shop.get("configmaps/app")["data"]["value"], "1");
    assert_eq!(fleet.json(&["runs", "shop"])["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn the_data_of_a_secret_reaches_no_status_event_trace_log_or_diagnosis() {
    let (collector, shop) =
        (Collector::start(None), Shop::new("hiding", Fleet::builder().prepare()));
    let fleet = &shop.fleet;
    let daemons =
        [("coordinator", fleet.coordinator_command(0)), ("agent", fleet.agent_command("a", &[]))];
    let daemons = daemons.map(|(name, mut command)| {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address));
        fleet.spawn_as(name, command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"))
    });
    fleet.leader();
    let secret = |rest: &str| {
        fleet.write(
            "app.yaml",
            &format!("{{apiVersion: v1, kind: Secret, metadata: {{name: key}}, {rest}}}"),
        );
    };
    // An operator is shown all that a viewer is, and commands' output too.
    let mut seen = String::new();
    let mut look = || {
        for command in ["status", "describe", "runs", "events", "timeline"] {
            seen += &fleet.ok(&["--json", command, "shop"]).text();
        }
        seen += &fleet.ok(&["logs", "shop/app"]).text();
    };

    secret("stringData: {token: hunter2-first}");
    fleet.apply(&shop.plan(APP));
    shop.cluster
        .patch(&shop.path("secrets/key"), &json!({"stringData": {"token": "hunter2-other"}}));
    wait::equal("the change is seen", ["Ready", "Drifted"], || shop.conditions());
    look();

    // The API server quotes the value that it cannot take.
    secret("stringData: {token: [hunter2-third]}");
    let diff = fleet.run(&["plan", "diff", "plan.yaml"]).text();
    let refused = fleet.run(&["apply", "plan.yaml"]);
    assert!(!refused.succeeded());
    look();

    let spans = || collector.spans().into_iter().map(|span| span.text).collect::<String>();
    wait::until("the run is traced", || spans().contains("run install shop"));
    daemons
        .iter()
        .rev()
        .for_each(|daemon| seen += &(daemon.terminate().to_string() + &daemon.log()));
    seen += &[diff, refused.text(), spans()].concat();
    for text in ["hunter2", "aHVudGVyMi"] {
        let leak = seen.lines().find(|line| line.contains(text));
        assert_eq!(leak, None);
    }
}

#[test]
fn what_was_dropped_is_pruned_after_the_namespace_of_the_context_has_changed() {
    let shop = Shop::start("context-moves");
    let fleet = &shop.fleet;
    fleet.write("app.yaml", &(settings("app", "1") + &settings("old", "1")));
    fleet.apply(&shop.plan(&APP.replace("*cluster", "*cluster, namespace: context-moves")));
    shop.cluster.create_namespace("context-moved");
    let kubeconfig = json!(shop.cluster.kubeconfig("context-moved"));
    let keys = format!("*cluster, namespace: context-moves, kubeconfig: {kubeconfig}");
    fleet.write("app.yaml", &settings("app", "1"));
    fleet.apply(&shop.plan(&APP.replace("*cluster", &keys)));
    let left = shop.cluster.list(&shop.path("configmaps"));
    assert_eq!(left.iter().map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(), ["app"]);
}
