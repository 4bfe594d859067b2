//! Every key of the plan language. The reader refuses what is not here, and the JSON Schema is
//! made from it, so the two cannot disagree.

/// A mapping with fixed keys.
pub(crate) struct Section {
    /// As in "unknown key in a service".
    pub what: &'static str,
    pub example: &'static str,
    pub keys: &'static [&'static [Key]],
}

pub(crate) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub doc: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Text,
    Path,
    /// One, or a list.
    Texts,
    Flag,
    Count,
    /// A number, or this word.
    CountOr(&'static str),
    Amount,
    Duration,
    Command,
    Word(&'static [&'static str]),
    /// One, or a list.
    Words(&'static [&'static str]),
    Section(&'static Section),
    /// One, or a list.
    Sections(&'static Section),
    /// A mapping from the user's own names.
    Named(&'static Shape),
    Stages,
}

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.keys.iter().copied().flatten()
    }

    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }
}

const fn key(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key { name, shape, required: false, doc }
}

const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key { name, shape, required: true, doc }
}

use Shape::{
    Amount, Command, Count, CountOr, Duration, Flag, Named, Path, Text, Texts, Word, Words,
};

pub(crate) const ON_FAILURE: [&str; 2] = ["halt", "rollback"];
pub(crate) const RESTART: [&str; 3] = ["always", "on_failure", "never"];
pub(crate) const ON_NODE_LOSS: [&str; 2] = ["replace", "wait"];
pub(crate) const ROUTER_LOSS: [&str; 2] = ["wait", "forget"];
pub(crate) const WHEN: [&str; 5] = ["install", "upgrade", "rollback", "remove", "failure"];
pub(crate) const CLEANUP: [&str; 3] = ["before_create", "on_success", "on_failure"];

#[rustfmt::skip]
pub(crate) static PLAN: Section = Section { what: "a plan", example: "{name: shop, services: {web: {run: ./web}}}", keys: &[&[
    required("name", Text, "The plan's name."),
    key("vars", Named(&Text), "Values for ${{ name }}; --var overrides them."),
    key("stages", Shape::Stages, "A stage opens when the one before has passed its gate."),
    key("on_failure", Word(&ON_FAILURE), "What follows a failed run. Default: halt."),
    key("services", Named(&Shape::Section(&SERVICE)), "Steps that keep running."),
    key("jobs", Named(&Shape::Section(&JOB)), "Steps that run to completion."),
    key("resources", Named(&Shape::Section(&RESOURCE)), "Steps that exist until deleted."),
    key("routers", Named(&Shape::Section(&ROUTER)), "Steps that give a service's endpoints to a load balancer."),
    key("$schema", Text, "Where an editor finds this schema."),
]] };

#[rustfmt::skip]
pub(crate) static STAGE: Section = Section { what: "a stage", example: "{name: app, wait_for: [web]}", keys: &[&[
    required("name", Text, "The stage's name."),
    key("wait_for", Texts, "The steps that open the next stage. Default: all of this stage."),
]] };

#[rustfmt::skip]
const STEP: &[Key] = &[
    key("stage", Text, "Required if the plan has stages."),
    key("needs", Texts, "Start only once these steps are ready or done."),
    key("uses", Texts, "Start now, but become ready only once these steps are."),
    key("nodes", Named(&Text), "Labels that a node must have."),
    key("replicas", CountOr("all"), "How many, or all: one on each matching node. Default: 1."),
    key("env", Named(&Text), "Environment variables, stored with the plan."),
    key("env_file", Texts, "Files of variables, read on the node at each start."),
    key("dir", Path, "The working directory. Default: the agent's."),
    key("user", Text, "The user to run as. Default: the agent's."),
    key("deadline", Duration, "From when the step is due until it is ready or done. Default: 10m."),
    key("diagnose", Command, "Run on failure, before clean-up; its output is stored with the run."),
];

#[rustfmt::skip]
pub(crate) static SERVICE: Section = Section { what: "a service", example: "{run: ./web, port: auto}", keys: &[&[
    required("run", Command, "The service's process."),
    key("version", Text, "Shown in the status; a change rolls the service."),
    key("prepare", Command, "Run on an instance's node before it starts. Must be repeatable."),
    key("port", CountOr("auto"), "Given as $PORT."),
    key("ports", Named(&CountOr("auto")), "More ports, each given as $PORT_NAME."),
    key("ready", Shape::Section(&READY), "Default: tcp if there is a port, else up for 1s."),
    key("restart", Word(&RESTART), "When a process that ended is started again. Default: always."),
    key("on_node_loss", Word(&ON_NODE_LOSS), "wait pins each instance to its node. Default: replace."),
    key("singleton", Flag, "Run only while holding a lease."),
    key("rollout", Shape::Section(&ROLLOUT), "How many instances change at once."),
    key("drain", Shape::Section(&DRAIN), "How long routers are waited for."),
    key("pre_stop", Shape::Sections(&HOOK), "Run in order after the drain, inside stop.grace."),
    key("stop", Shape::Section(&STOP), "How the process is ended."),
    key("remove_when", Shape::Section(&REMOVE_WHEN), "Removes the service while a command exits 0."),
], STEP] };

#[rustfmt::skip]
pub(crate) static READY: Section = Section { what: "`ready`", example: "{http: /healthz}", keys: &[&[
    key("http", Text, "Ready when a GET of this path succeeds."),
    key("tcp", Flag, "Ready when the port takes a connection."),
    key("grpc", Text, "Ready when this gRPC service is healthy; \"\" is the whole server."),
    key("run", Command, "Ready when this command exits 0."),
    key("headers", Named(&Text), "Sent by an http or grpc check. Host works too."),
    key("status", Texts, "The codes or ranges that pass an http check. Default: 200-299."),
    key("tls", Flag, "An http or grpc check speaks TLS, and verifies no certificate."),
    key("port", Text, "A name from ports, or a number. Default: the main port."),
    key("interval", Duration, "Default: 1s, and faster until first ready."),
    key("timeout", Duration, "Of one try. Default: 1s."),
    key("failures", Count, "Failures in a row that withdraw the endpoint. Default: 3."),
    key("stable_for", Duration, "How long the check must keep passing."),
]] };

#[rustfmt::skip]
pub(crate) static ROLLOUT: Section = Section { what: "`rollout`", example: "{surge: 1, max_unavailable: 0}", keys: &[&[
    key("surge", Amount, "Instances above the replica count. Default: 1."),
    key("max_unavailable", Amount, "Instances below the replica count. Default: 0."),
]] };

#[rustfmt::skip]
pub(crate) static DRAIN: Section = Section { what: "`drain`", example: "{deadline: 30s, settle: 2s}", keys: &[&[
    key("deadline", Duration, "The longest wait for routers. Default: 30s."),
    key("settle", Duration, "The wait after a router that cannot see requests in flight. Default: 2s."),
]] };

#[rustfmt::skip]
pub(crate) static HOOK: Section = Section { what: "a hook", example: "{name: flush, run: ./flush-cache}", keys: &[&[
    key("name", Text, "Shown if it fails. Default: its place in the list."),
    required("run", Command, "The hook's command."),
]] };

#[rustfmt::skip]
pub(crate) static STOP: Section = Section { what: "`stop`", example: "{signal: TERM, grace: 30s}", keys: &[&[
    key("signal", Text, "Such as TERM or SIGTERM. Default: TERM."),
    key("grace", Duration, "Until whatever is left is killed. Default: 30s."),
    key("group", Flag, "Signal the whole process group, a program's workers too. Default: false."),
]] };

#[rustfmt::skip]
pub(crate) static REMOVE_WHEN: Section = Section { what: "`remove_when`", example: "{run: test -e external}", keys: &[&[
    required("run", Command, "Exit 0 removes the step; exit 1 keeps or installs it."),
    key("interval", Duration, "Default: 5s."),
]] };

#[rustfmt::skip]
pub(crate) static JOB: Section = Section { what: "a job", example: "{run: ./migrate}", keys: &[&[
    required("run", Command, "The job's command."),
    key("when", Words(&WHEN), "The runs that it is part of. Default: install and upgrade."),
    key("timeout", Duration, "Of one attempt. Default: none."),
    key("retries", Count, "Attempts after the first. Default: 0."),
], STEP] };

#[rustfmt::skip]
pub(crate) static RESOURCE: Section = Section { what: "a resource", example: "{create: ./add, delete: ./remove}", keys: &[&[
    key("create", Command, "Creates or updates it. Must be repeatable."),
    key("delete", Command, "Deletes it."),
    key("kubernetes", Shape::Section(&MANIFESTS), "Instead of create and delete."),
    key("ready", Shape::Section(&READY), "Must pass once it has been created."),
    key("cleanup", Words(&CLEANUP), "When it is deleted. Default: kept until removed."),
    key("remove_when", Shape::Section(&REMOVE_WHEN), "Deletes the resource while a command exits 0."),
], STEP] };

const KUBECONFIG: Key =
    key("kubeconfig", Path, "Default: $KUBECONFIG, ~/.kube/config, or the pod's account.");
const CONTEXT: Key = key("context", Text, "Default: the kubeconfig's current context.");

#[rustfmt::skip]
pub(crate) static MANIFESTS: Section = Section { what: "a `kubernetes` resource", example: "{manifests: [deploy/]}", keys: &[&[
    key("manifests", Texts, "Files and folders, beside the plan or else on the node."),
    key("helm", Shape::Section(&HELM), "Instead of manifests: a chart, rendered by helm."),
    key("kustomize", Path, "Instead of manifests: a folder, rendered by kubectl."),
    key("namespace", Text, "For objects that name none. Created if it is missing."),
    key("adopt", Flag, "Take over objects that Helm or kubectl manage."),
    KUBECONFIG,
    CONTEXT,
    key("delete_crds", Flag, "Let pruning and deletion take CRDs, and so all their objects."),
    key("delete_namespaces", Flag, "Let pruning and deletion take namespaces, and so all that is in them."),
    key("delete_claims", Flag, "Let pruning and deletion take volume claims, and so their data."),
]] };

#[rustfmt::skip]
pub(crate) static HELM: Section = Section { what: "`helm`", example: "{chart: ./chart, values: [values.yaml]}", keys: &[&[
    required("chart", Path, "The chart, as helm template takes it."),
    key("values", Texts, "Files of values; a later one wins."),
    key("set", Named(&Text), "Single values, as with --set. They win over the files."),
    key("release", Text, "The release's name. Default: the step's."),
]] };

#[rustfmt::skip]
pub(crate) static ROUTER: Section = Section { what: "a router", example: "{service: web, http: {listen: \"0.0.0.0:8080\"}}", keys: &[&[
    required("service", Text, "A service of this plan, or PLAN/SERVICE."),
    key("port", Text, "A name from the service's ports. Default: its main port."),
    key("on_node_loss", Word(&ROUTER_LOSS), "forget if its balancer dies with its node. Default: wait."),
    key("http", Shape::Section(&HTTP), "The built-in proxy."),
    key("haproxy", Shape::Section(&HAPROXY), "A backend of HAProxy."),
    key("nginx", Shape::Section(&NGINX), "An upstream of nginx."),
    key("exec", Shape::Section(&EXEC), "Any load balancer, through commands."),
    key("kubernetes", Shape::Section(&KUBERNETES), "A Kubernetes Service without a selector."),
], STEP] };

#[rustfmt::skip]
pub(crate) static HTTP: Section = Section { what: "an `http` router", example: "{listen: \"0.0.0.0:8080\"}", keys: &[&[
    required("listen", Text, "IP:PORT."),
    key("trusted_proxies", Texts, "The peers whose X-Forwarded-* and Forwarded are kept. Default: 127.0.0.1 and ::1."),
]] };

#[rustfmt::skip]
pub(crate) static HAPROXY: Section = Section { what: "a `haproxy` router", example: "{socket: /run/haproxy/admin.sock, backend: web, server_file: /etc/haproxy/haproxy.cfg}", keys: &[&[
    required("socket", Path, "The stats socket, with level admin."),
    required("backend", Text, "The backend to add servers to."),
    key("master_socket", Path, "Lets old workers be watched after a reload."),
    key("server_options", Text, "Appended to each add server."),
    key("server_file", Path, "Required: the configuration file with the backend, where the servers are kept for a reload. `none` accepts 503s after each reload."),
]] };

#[rustfmt::skip]
pub(crate) static NGINX: Section = Section { what: "an `nginx` router", example: "{upstream_file: web.conf, pid_file: /run/nginx.pid}", keys: &[&[
    required("upstream_file", Path, "The file that usher writes."),
    required("pid_file", Path, "The pid file of nginx's master process."),
    key("server_options", Text, "Added to each server line. Default: max_fails=0."),
]] };

#[rustfmt::skip]
pub(crate) static EXEC: Section = Section { what: "an `exec` router", example: "{add: ./lb add, remove: ./lb remove}", keys: &[&[
    required("add", Command, "Adds $USHER_ENDPOINT."),
    required("remove", Command, "Removes $USHER_ENDPOINT."),
    key("drained", Command, "Exits 0 once nothing is in flight to $USHER_ENDPOINT."),
    key("list", Command, "Prints the endpoints that the load balancer holds."),
    key("shared", Flag, "Whether its routers on all nodes drive one balancer. Default: true. Required with replicas: all."),
]] };

#[rustfmt::skip]
pub(crate) static KUBERNETES: Section = Section { what: "a `kubernetes` router", example: "{namespace: shop, name: web}", keys: &[&[
    key("namespace", Text, "Default: the context's."),
    key("name", Text, "The Service's name. Default: the usher service's."),
    key("service_port", Count, "The port on which pods reach it. Default: the service's fixed port, else 80."),
    KUBECONFIG,
    CONTEXT,
]] };

/// What other tools call our keys.
pub(crate) const SYNONYMS: [(&str, &str); 16] = [
    ("after", "needs"),
    ("args", "run"),
    ("cmd", "run"),
    ("command", "run"),
    ("count", "replicas"),
    ("cwd", "dir"),
    ("depends_on", "needs"),
    ("environment", "env"),
    ("healthcheck", "ready"),
    ("labels", "nodes"),
    ("readiness", "ready"),
    ("requires", "needs"),
    ("script", "run"),
    ("timeout", "deadline"),
    ("variables", "vars"),
    ("working_dir", "dir"),
];
