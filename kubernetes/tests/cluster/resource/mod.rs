//! The resource that installs manifests.

mod deleting;
mod installing;

use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use usher_kubernetes::resource::{Error, Progress, Resource};
use usher_model::ids::StepId;
use usher_model::spec::Manifests;
use usher_testkit::{Cluster, TempDir, temp_dir, wait};

/// A step whose kubeconfig has a namespace of its own.
struct Step {
    cluster: Arc<Cluster>,
    namespace: &'static str,
    id: StepId,
    manifests: Manifests,
    progress: Mutex<Vec<Progress>>,
    dir: TempDir,
}

impl Step {
    /// The namespace does not exist yet.
    fn new(namespace: &'static str) -> Self {
        let (cluster, dir) = (Cluster::shared(), temp_dir());
        let manifests = Manifests {
            paths: vec![dir.path().display().to_string()],
            kubeconfig: Some(cluster.kubeconfig(namespace).display().to_string()),
            delete_claims: true,
            ..Manifests::default()
        };
        Self {
            cluster,
            namespace,
            id: "shop/app".parse().unwrap(),
            manifests,
            progress: Mutex::default(),
            dir,
        }
    }

    /// Replaces the manifests by these objects, and then their namespace.
    fn write(&self, objects: &[&str]) {
        let namespace =
            format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {}}}}}", self.namespace);
        fs::write(
            self.dir.path().join("all.yaml"),
            [objects, &[&namespace]].concat().join("\n---\n"),
        )
        .unwrap();
    }

    async fn with<T>(&self, operation: impl AsyncFnOnce(Resource<'_>) -> T) -> T {
        self.progress.lock().unwrap().clear();
        let report = |progress| self.progress.lock().unwrap().push(progress);
        let resource = Resource { step: &self.id, manifests: &self.manifests, report: &report };
        wait::within("the operation ends", operation(resource)).await
    }

    async fn apply(&self) -> Result<(), Error> {
        self.with(async |resource| resource.apply().await).await
    }

    async fn delete(&self) -> Result<(), Error> {
        self.with(async |resource| resource.delete().await).await
    }

    async fn diagnose(&self) -> String {
        self.with(async |resource| resource.diagnose().await).await.unwrap()
    }

    /// Returns once the operation under way says that it waits for this.
    async fn waits_for(&self, text: &str) {
        wait::ok_async(&format!("it waits for {text:?}"), async || {
            match self.progress.lock().unwrap().last() {
                Some(Progress::Waiting(reason)) if reason.contains(text) => Ok(()),
                other => Err(other.cloned()),
            }
        })
        .await;
    }

    /// The kinds and names of the objects that the last operation did this to, in order.
    fn did(&self, verb: &str) -> Vec<String> {
        let object = |progress: &Progress| match progress {
            Progress::Did(what) => Some(what.strip_prefix(verb)?.trim().to_owned()),
            Progress::Waiting(_) => None,
        };
        self.progress.lock().unwrap().iter().filter_map(object).collect()
    }

    fn path(&self, api: &str, object: &str) -> String {
        let root = if api == "v1" { "api" } else { "apis" };
        format!("/{root}/{api}/namespaces/{}/{object}", self.namespace)
    }

    fn get(&self, api: &str, object: &str) -> Value {
        self.cluster.get(&self.path(api, object))
    }
}

const ACCOUNT: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: hook}}";

const JOB: &str = "\
apiVersion: batch/v1
kind: Job
metadata: {name: hook}
spec:
  backoffLimit: 0
  template:
    spec: {serviceAccountName: hook, restartPolicy: Never, containers: [{name: main, image: first}]}";

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: first}]}";

fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{key: first}}}}")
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
