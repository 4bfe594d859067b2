//! A plan that states no order, whose objects come from a chart and a kustomization.

use usher_testkit::Cluster;

use crate::harness::Fleet;

const SETTINGS: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: {{ .Values.colour }}}
";

const REPORT: &str = "\
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: '@yearly'
  suspend: true
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: report, envFrom: [{configMapRef: {name: settings}}]}]
";

const PLAN: &str = "\
name: inferred
resources:
  app:
    kubernetes: {kustomize: app, namespace: inferred, kubeconfig: '${{ kubeconfig }}'}
  settings:
    kubernetes:
      helm: {chart: chart, set: {colour: blue}}
      namespace: inferred
      kubeconfig: '${{ kubeconfig }}'
";

#[test]
fn steps_are_applied_in_the_order_of_their_objects_and_removed_in_reverse() {
    let cluster = Cluster::shared();
    let fleet = Fleet::start();
    fleet.agent("a");
    // The node has none of these where it works.
    fleet.write("repo/chart/Chart.yaml", "{apiVersion: v2, name: settings, version: 1.0.0}");
    fleet.write("repo/chart/templates/settings.yaml", SETTINGS);
    fleet.write("repo/app/kustomization.yaml", "{resources: [report.yaml], namePrefix: prod-}");
    fleet.write("repo/app/report.yaml", REPORT);
    fleet.write("repo/plan.yaml", PLAN);
    let kubeconfig = format!("kubeconfig={}", cluster.kubeconfig("default").display());

    fleet.ok(&["apply", "repo/plan.yaml", "--var", &kubeconfig]);
    let settings = cluster.get("/api/v1/namespaces/inferred/configmaps/settings");
    assert_eq!(settings["data"]["colour"], "blue");
    fleet.ok(&["remove", "inferred"]);

    let calls = cluster.calls("inferred").into_iter();
    let writes =
        calls.filter(|it| it.is_write() && ["settings", "prod-report"].contains(&&*it.name));
    let mut writes: Vec<String> = writes.map(|it| format!("{} {}", it.verb, it.name)).collect();
    writes.dedup();
    assert_eq!(
        writes,
        ["patch settings", "patch prod-report", "delete prod-report", "delete settings"]
    );
}
