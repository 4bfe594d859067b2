//! The resource that installs manifests.

mod adopting;
mod deleting;
mod diagnosing;
mod drifting;
mod generated;
mod harness;
mod hooks;
mod installing;
mod repairing;
mod sparing;
mod waiting;
mod webhooks;

use self::harness::Step;

const ACCOUNT: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: hook}}";

const SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: hunter2}}";

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: first}]}";

/// In these, `name` may go on with more of the metadata.
fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{key: first}}}}")
}

fn claim(name: &str) -> String {
    format!(
        "apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: {name}}}
spec: {{storageClassName: late, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Mi}}}}}}"
    )
}

fn job(name: &str) -> String {
    format!(
        "apiVersion: batch/v1
kind: Job
metadata: {{name: {name}}}
spec:
  backoffLimit: 0
  template:
    spec: {{restartPolicy: Never, containers: [{{name: main, image: first}}]}}"
    )
}

fn with_account(job: &str) -> String {
    job.replace("restartPolicy:", "serviceAccountName: hook, restartPolicy:")
}

fn with_no_ttl(job: &str) -> String {
    job.replace("  backoffLimit:", "  ttlSecondsAfterFinished: 0\n  backoffLimit:")
}

fn widget_definition(group: &str) -> String {
    format!(
        "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}"
    )
}

fn with_status(definition: &str) -> String {
    format!("{definition}\n      subresources: {{status: {{}}}}")
}

/// Makes the storage class of [`claim`], whose claims wait for their first consumer.
fn make_late_class(step: &Step) {
    let class = serde_json::json!({
        "metadata": {"name": "late"},
        "provisioner": "storage.test/none",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let (code, _) = step.cluster.request("POST", "/apis/storage.k8s.io/v1/storageclasses", &class);
    assert!([201, 409].contains(&code), "{code}");
}
