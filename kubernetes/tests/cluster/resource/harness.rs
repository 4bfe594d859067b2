//! A step whose operations run on threads of their own, while the test plays the cluster's part.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use usher_kubernetes::resource::{Error, Progress, Resource, Run};
use usher_model::agent::Verb;
use usher_model::ids::StepId;
use usher_model::spec::Manifests;
use usher_testkit::{Cluster, TempDir, temp_dir, wait};

/// Its kubeconfig has a namespace of its own, whose name is also its agent's.
pub struct Step {
    pub cluster: Arc<Cluster>,
    pub namespace: &'static str,
    pub id: StepId,
    pub manifests: Manifests,
    pub run: Run,
    pub blob: Option<PathBuf>,
    /// Longer than any test, unless it shortens it.
    pub patience: Duration,
    pub dir: TempDir,
}

/// Dropping it ends the operation, as a deadline would.
pub struct Operation {
    progress: Arc<Mutex<Vec<Progress>>>,
    thread: Option<JoinHandle<Result<String, Error>>>,
    stop: Option<oneshot::Sender<()>>,
}

impl Step {
    /// The namespace does not exist yet.
    pub fn new(namespace: &'static str) -> Self {
        let (cluster, dir) = (Cluster::shared(), temp_dir());
        let manifests = Manifests {
            paths: vec![dir.path().display().to_string()],
            kubeconfig: Some(cluster.kubeconfig(namespace).display().to_string()),
            ..Manifests::default()
        };
        let (id, patience) = ("shop/app".parse().unwrap(), 100 * wait::BOUND);
        Self { cluster, namespace, id, manifests, run: Run::default(), blob: None, patience, dir }
    }

    /// Another step in the same namespace.
    pub fn sibling(&self, id: &str) -> Self {
        Self { id: id.parse().unwrap(), ..Self::new(self.namespace) }
    }

    /// Replaces the manifests by these objects, and then their namespace.
    pub fn write(&self, objects: &[&str]) {
        let namespace =
            format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {}}}}}", self.namespace);
        let text = [objects, &[&namespace]].concat().join("\n---\n");
        fs::write(self.dir.path().join("all.yaml"), text).unwrap();
    }

    pub fn start(&self, verb: Verb) -> Operation {
        let (step, manifests) = (self.id.clone(), self.manifests.clone());
        let (run, patience, agent) = (self.run, self.patience, Some(self.namespace));
        let blob = self.blob.clone();
        let (progress, (stop, stopped)) = (Arc::<Mutex<Vec<_>>>::default(), oneshot::channel());
        let told = progress.clone();
        let thread = std::thread::spawn(move || {
            let report = |progress| told.lock().unwrap().push(progress);
            let (step, manifests) = (&step, &manifests);
            let resource = Resource {
                step,
                manifests,
                blob: blob.as_deref(),
                run,
                agent,
                patience,
                report: &report,
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! {
                    outcome = resource.perform(verb) => outcome,
                    _ = stopped => Ok(String::new()),
                }
            })
        });
        Operation { progress, thread: Some(thread), stop: Some(stop) }
    }

    #[track_caller]
    pub fn ok(&self, verb: Verb) -> Operation {
        self.start(verb).succeeds()
    }

    pub fn diagnose(&self) -> String {
        self.start(Verb::Diagnose).end().unwrap()
    }

    pub fn path(&self, api: &str, object: &str) -> String {
        let root = if api == "v1" { "api" } else { "apis" };
        format!("/{root}/{api}/namespaces/{}/{object}", self.namespace)
    }

    pub fn get(&self, api: &str, object: &str) -> Value {
        self.cluster.get(&self.path(api, object))
    }

    pub fn has(&self, api: &str, object: &str) -> bool {
        let live = self.get(api, object);
        !live.is_null() && live["metadata"]["deletionTimestamp"].is_null()
    }

    #[track_caller]
    pub fn uid(&self, api: &str, object: &str) -> String {
        assert!(self.has(api, object), "there is no {object}");
        self.get(api, object)["metadata"]["uid"].to_string()
    }

    pub fn patch(&self, api: &str, object: &str, patch: Value) {
        self.cluster.patch(&self.path(api, object), &patch);
    }

    pub fn set_status(&self, api: &str, object: &str, status: Value) {
        self.patch(api, &format!("{object}/status"), json!({"status": status}));
    }

    pub fn end_pod(&self, job: &str, phase: &str) {
        self.cluster.end_pod(self.namespace, job, phase);
    }

    pub fn start_pod(&self, image: &str) {
        self.cluster.start_pod(self.namespace, image);
    }
}

impl Operation {
    fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn told(&self) -> Vec<Progress> {
        self.progress.lock().unwrap().clone()
    }

    #[track_caller]
    fn end(&mut self) -> Result<String, Error> {
        wait::ok("the operation ends", || if self.has_ended() { Ok(()) } else { Err(self.told()) });
        self.thread.take().unwrap().join().unwrap()
    }

    #[track_caller]
    pub fn succeeds(mut self) -> Self {
        self.end().unwrap();
        self
    }

    #[track_caller]
    pub fn fails(&mut self, cause: &str) -> String {
        let error = self.end().unwrap_err().to_string();
        assert!(error.contains(cause), "no {cause:?} in {error:?}");
        error
    }

    /// Returns once its latest reason has this text, or with `""`, once it says that it has none.
    #[track_caller]
    pub fn says(&mut self, text: &str) {
        let fits =
            |reason: &str| if text.is_empty() { reason.is_empty() } else { reason.contains(text) };
        wait::ok(&format!("it says {text:?}"), || {
            if self.has_ended() {
                panic!("it ended with {:?}, after {:?}", self.end(), self.told());
            }
            let last = self.told().into_iter().rfind(|it| matches!(it, Progress::Waiting(_)));
            match last {
                Some(Progress::Waiting(reason)) if fits(&reason) => Ok(()),
                other => Err(other),
            }
        });
    }

    /// The objects that it did this to, in order.
    pub fn did(&self, verb: &str) -> Vec<String> {
        let object = |progress: &Progress| match progress {
            Progress::Did(what) => Some(what.strip_prefix(verb)?.trim().to_owned()),
            Progress::Waiting(_) => None,
        };
        self.told().iter().filter_map(object).collect()
    }

    pub fn log(&self) -> String {
        format!("{:?}", self.told())
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed, and fails whatever the test waited for.
            drop(thread.join());
        }
    }
}
