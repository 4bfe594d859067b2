//! A real Kubernetes control plane on loopback, with no kubelet: pods stay pending until a test
//! gives them a status.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde_json::{Value, json};

use crate::{Etcd, Process, TempDir, port, temp_dir, tool, wait};

const CONTROLLERS: &str = "job-controller,garbage-collector-controller,namespace-controller,\
                           endpointslice-mirroring-controller,deployment-controller,\
                           replicaset-controller,statefulset-controller,ttl-after-finished-controller,\
                           serviceaccount-controller,persistentvolumeclaim-protection-controller";

/// Tests and controllers are `admin`. The audit log holds the requests of everyone else.
const TOKENS: &str = "\
admin,admin,1,system:masters
usher,usher,2,system:masters
e30.eyJleHAiOjk5OTk5OTk5OTl9.signed,usher,2,system:masters
";
const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - {level: None, users: [admin, 'system:apiserver']}
  - {level: Metadata}
";

/// Arguments for `openssl`.
const KEYS: [&str; 2] = [
    "req -x509 -nodes -subj /CN=test -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
     -keyout tls.key -out tls.crt",
    "ecparam -genkey -noout -name prime256v1 -out accounts.key",
];

pub struct Cluster {
    controllers: Option<Process>,
    server: Process,
    etcd: Etcd,
    port: u16,
    args: Vec<String>,
    dir: TempDir,
}

/// A request for an object, or for several if `name` is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub verb: String,
    pub resource: String,
    pub name: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

impl Cluster {
    /// A token that the API server accepts, in the form of an OIDC token that expires in 2286.
    pub const ID_TOKEN: &str = "e30.eyJleHAiOjk5OTk5OTk5OTl9.signed";

    /// One for all the tests that run at the time, as it is slow to start; the last of them ends
    /// it. It runs the controllers of [`CONTROLLERS`].
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let mut cluster = Self::start(&[]);
            let mut command = tool("kube-controller-manager");
            command
                .env_clear()
                .arg("--kubeconfig")
                .arg(cluster.kubeconfig_with("admin", "default"));
            command.args(["--secure-port=0", "--leader-elect=false", "--controllers", CONTROLLERS]);
            command.args(["--kube-api-qps=500", "--kube-api-burst=500"]);
            cluster.controllers = Some(Process::spawn("kube-controller-manager", &mut command));
            let cluster = Arc::new(cluster);
            *shared = Arc::downgrade(&cluster);
            cluster
        })
    }

    /// An API server with these further flags, and no controllers.
    pub fn start(args: &[&str]) -> Self {
        let (dir, etcd, port) = (temp_dir(), Etcd::start(1), port());
        fs::write(dir.path().join("tokens.csv"), TOKENS).unwrap();
        fs::write(dir.path().join("audit.yaml"), AUDIT_POLICY).unwrap();
        let mut args: Vec<String> = args.iter().map(ToString::to_string).collect();
        args.extend([
            format!("--etcd-servers={}", etcd.urls()[0]),
            format!("--secure-port={port}"),
        ]);
        for line in KEYS {
            let openssl =
                Process::spawn("openssl", tool("openssl").current_dir(&dir).args(line.split(' ')));
            assert!(openssl.wait().success());
        }
        let cluster = Self { controllers: None, server: spawn(&dir, &args), etcd, port, args, dir };
        cluster.wait_until_ready();
        cluster
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub fn kill(&self) {
        self.server.kill();
    }

    /// Kills the API server if it runs, starts it again on its data and waits for it.
    pub fn restart(&mut self) {
        self.server.kill();
        self.server = spawn(&self.dir, &self.args);
        self.wait_until_ready();
    }

    fn wait_until_ready(&self) {
        // A start is ten seconds of work for a whole core, so each half gets a wait of its own.
        self.server.wait_until("it listens", || {
            std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        self.server
            .wait_until("it is ready", || self.request("GET", "/readyz", &Value::Null).0 == 200);
    }

    /// `tls.crt` is its own authority and, with `tls.key`, serves any server on 127.0.0.1.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// May do anything, and its requests are in [`Self::calls`].
    pub fn kubeconfig(&self, namespace: &str) -> PathBuf {
        self.kubeconfig_with("usher", namespace)
    }

    pub fn kubeconfig_with(&self, token: &str, namespace: &str) -> PathBuf {
        let server = json!({"server": self.url(""), "certificate-authority": self.path("tls.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        let (_, path) = tempfile::NamedTempFile::new_in(&self.dir).unwrap().keep().unwrap();
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Makes a namespace with the RBAC that usher ships for its router, and returns a kubeconfig
    /// with no other rights.
    pub fn router_namespace(&self, namespace: &str) -> PathBuf {
        self.create_namespace(namespace);
        let rbac = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/kubernetes/router-rbac.yaml");
        let mut kubectl = tool("kubectl");
        kubectl
            .env_clear()
            .env("HOME", self.dir.path())
            .arg("--kubeconfig")
            .arg(self.kubeconfig_with("admin", namespace));
        kubectl.args(["create", "--validate=false", "--filename", rbac]);
        assert!(Process::spawn("kubectl", &mut kubectl).wait().success());
        self.wait_for_right(namespace, true);
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/usher-router/token");
        self.kubeconfig_with(
            self.create(&path, &json!({}))["status"]["token"].as_str().unwrap(),
            namespace,
        )
    }

    /// Waits until a change to the router's role, which gives or takes its rights, is in force.
    pub fn wait_for_right(&self, namespace: &str, allowed: bool) {
        let account = format!("system:serviceaccount:{namespace}:usher-router");
        let wish = json!({"namespace": namespace, "verb": "list", "resource": "services"});
        let review = json!({"spec": {"user": account, "resourceAttributes": wish}});
        wait::until("the role is in force", || {
            self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"]
                == allowed
        });
    }

    pub fn create_namespace(&self, name: &str) {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }

    /// `Null` if there is no such object.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.request("GET", path, &Value::Null) {
            (200, object) => object,
            (404, _) => Value::Null,
            other => panic!("GET {path}: {other:?}"),
        }
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.write("POST", path, object)
    }

    /// A JSON merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.write("PATCH", path, patch)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.write("DELETE", path, &Value::Null);
    }

    /// Plays the kubelet: waits for a Job's pod and ends it as `Succeeded` or `Failed`.
    pub fn end_pod(&self, namespace: &str, job: &str, phase: &str) {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let query =
            format!("{pods}?labelSelector=job-name={job}&fieldSelector=status.phase=Pending");
        let pod = wait::some("the Job has a pod", || self.list(&query).pop());
        let path = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap());
        self.patch(
            &path,
            &json!({"status": {"phase": phase, "message": format!("the test says {phase}")}}),
        );
    }

    /// Plays the kubelet: waits for a pending pod with this image and makes it ready.
    pub fn start_pod(&self, namespace: &str, image: &str) {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let pod = wait::some("a pod has the image", || {
            let pending = self.list(&format!("{pods}?fieldSelector=status.phase=Pending"));
            pending.into_iter().find(|pod| pod["spec"]["containers"][0]["image"] == image)
        });
        let path = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap());
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        self.patch(&path, &json!({"status": {"phase": "Running", "conditions": conditions}}));
    }

    /// What usher has asked for in a namespace so far, in order. Each is logged before it is served.
    pub fn calls(&self, namespace: &str) -> Vec<Call> {
        let log = fs::read_to_string(self.path("audit.log")).unwrap_or_default();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .filter(|event| event["objectRef"]["namespace"] == namespace)
            .map(|event| Call {
                verb: text(&event["verb"]),
                resource: text(&event["objectRef"]["resource"]),
                name: text(&event["objectRef"]["name"]),
            })
            .collect()
    }

    /// The status code, 0 for no answer, and the body. Made as `admin`.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = tool("curl");
        curl.env_clear().args(["--disable", "--silent", "--max-time", "45", "--request", method]);
        curl.args(["--write-out", "\n%{http_code}", "--header", "Authorization: Bearer admin"]);
        curl.arg("--cacert").arg(self.path("tls.crt")).arg(self.url(path));
        if !body.is_null() {
            curl.args([
                "--header",
                &format!("Content-Type: application/{kind}"),
                "--data",
                &body.to_string(),
            ]);
        }
        let output = String::from_utf8(curl.output().expect("curl runs").stdout).unwrap();
        let (body, code) = output.rsplit_once('\n').expect("curl prints the status code");
        (code.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    #[track_caller]
    fn write(&self, method: &str, path: &str, body: &Value) -> Value {
        let (code, answer) = self.request(method, path, body);
        assert!((200..300).contains(&code), "{method} {path}: {code} {answer}");
        answer
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }
}

fn spawn(dir: &TempDir, args: &[String]) -> Process {
    let mut command = tool("kube-apiserver");
    command.env_clear().current_dir(dir).args(args).args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://127.0.0.1",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--audit-policy-file=audit.yaml",
        "--audit-log-path=audit.log",
        "--enable-priority-and-fairness=false",
    ]);
    // Collecting garbage less often saves a good part of the time that it takes to start.
    Process::spawn("kube-apiserver", command.env("GOGC", "300"))
}
