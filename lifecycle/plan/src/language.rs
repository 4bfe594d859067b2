//! The sections of a plan. The reader refuses what is not here, and the JSON Schema is made from it,
//! so the two cannot disagree.
//!
//! A key that is simply a field is defined with its struct in [`usher_model::spec`], and comes in as
//! `KEYS`. Those spelt out here have a reader of their own.

use usher_model::keys::Shape::{
    Command, Count, CountOr, Duration, Flag, List, Named, Path, Text, Texts, Word,
};
use usher_model::keys::{Key, Section, Shape};
use usher_model::spec::balancers::LISTEN;
use usher_model::spec::{Balancer, Job, Manifests, Reload, RemoveWhen, Service};

const fn key(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key { name, doc, ..shape.optional() }
}

const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Key {
    Key { name, doc, ..shape.required() }
}

pub(crate) const ON_FAILURE: [&str; 2] = ["halt", "rollback"];
pub(crate) const ROUTER_LOSS: [&str; 2] = ["wait", "forget"];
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
    key("needs", Texts, "Start only once these steps are ready or done. PLAN/STEP names another plan's."),
    key("uses", Texts, "Start now, but become ready only once these steps are."),
    key("nodes", Named(&Text), "Labels that a node must have."),
    key("replicas", CountOr("all"), "How many, or all: one on each matching node. Default: 1."),
    key("env", Named(&Text), "Environment variables, stored with the plan."),
    key("env_file", Texts, "Files of variables, read on the node at each start."),
    key("files", Named(&A_FILE), "Written into $USHER_FILES, and kept with the revision."),
    key("dir", Path, "The working directory. Default: the agent's."),
    key("user", Text, "The user to run as. Default: the agent's."),
    key("deadline", Duration, "From when the step is due until it is ready or done. Default: 10m."),
    key("diagnose", Command, "Run on failure, before clean-up; its output is stored with the run."),
];

#[rustfmt::skip]
const FOLLOWS: Key = key("follows", Texts, "Needed services whose new addresses reload or roll it. Default: those whose addresses it names.");

static A_FILE: Shape = Shape::Section(&FILE);
pub(crate) const ON_CHANGE: [&str; 2] = ["reload", "restart"];

#[rustfmt::skip]
pub(crate) static FILE: Section = Section { what: "a file", example: "{template: app.ini.j2}", keys: &[&[
    key("from", Path, "A file beside the plan, copied as it is."),
    key("template", Path, "A Jinja template beside the plan. It sees vars, env, addrs and peers."),
    key("text", Text, "The content itself."),
    key("mode", Text, "Its permissions, in octal. Default: 0600."),
    key("on_change", Word(&ON_CHANGE), "Default: reload if the service has one, else restart."),
]] };

#[rustfmt::skip]
pub(crate) static SERVICE: Section = Section { what: "a service", example: "{run: ./web, port: auto}", keys: &[Service::KEYS, &[
    key("port", CountOr("auto"), "Given as $PORT."),
    key("ports", Named(&CountOr("auto")), "More ports, each given as $PORT_NAME."),
    key("ready", Shape::Section(&READY), "Default: tcp if there is a port, else up for 1s."),
    key("live", Shape::Section(&LIVE), "Once it has been ready, an instance that keeps failing this is replaced."),
    key("reload", Shape::Section(&Reload::SECTION), "How an instance takes new files without a restart."),
    FOLLOWS,
    key("pre_stop", List(&Shape::Section(&HOOK)), "Run in order after the drain, inside stop.grace."),
], STEP] };

#[rustfmt::skip]
const PROBE: &[Key] = &[
    key("http", Text, "Passes when a GET of this path succeeds."),
    key("tcp", Flag, "Passes when the port takes a connection."),
    key("grpc", Text, "Passes when this gRPC service is healthy; \"\" is the whole server."),
    key("run", Command, "Passes when this command exits 0."),
    key("headers", Named(&Text), "Sent by an http or grpc check. Host works too."),
    key("status", Texts, "The codes or ranges that pass an http check. Default: 200-299."),
    key("tls", Flag, "An http or grpc check speaks TLS, and verifies no certificate."),
    key("port", Text, "A name from ports, or a number. Default: the main port."),
    key("interval", Duration, "Default: 1s, and faster until first ready."),
    key("timeout", Duration, "Of one try. Default: 1s."),
];

#[rustfmt::skip]
pub(crate) static READY: Section = Section { what: "`ready`", example: "{http: /healthz}", keys: &[PROBE, &[
    key("failures", Count(1, 1_000_000), "Failures in a row that withdraw the endpoint. Default: 3."),
    key("stable_for", Duration, "How long the check must keep passing."),
]] };

#[rustfmt::skip]
pub(crate) static LIVE: Section = Section { what: "`live`", example: "{http: /healthz}", keys: &[PROBE, &[
    key("failures", Count(1, 1_000_000), "Failures in a row after which the instance is replaced. Default: 5."),
    key("stable_for", Duration, "Has no effect here. It is accepted so that `live` can be an alias of `ready`."),
]] };

#[rustfmt::skip]
pub(crate) static HOOK: Section = Section { what: "a hook", example: "{name: flush, run: ./flush-cache}", keys: &[&[
    key("name", Text, "Shown if it fails. Default: its place in the list."),
    required("run", Command, "The hook's command."),
]] };

#[rustfmt::skip]
pub(crate) static JOB: Section = Section { what: "a job", example: "{run: ./migrate}", keys: &[Job::KEYS, STEP] };

#[rustfmt::skip]
pub(crate) static RESOURCE: Section = Section { what: "a resource", example: "{create: ./add, delete: ./remove}", keys: &[&[
    key("create", Command, "Creates or updates it. Must be repeatable."),
    key("prepare", Command, "Repeatable. Runs on the node before each create."),
    key("delete", Command, "Deletes it."),
    key("kubernetes", Shape::Section(&MANIFESTS), "Instead of create and delete."),
    key("ready", Shape::Section(&READY), "Must pass once it has been created."),
    key("cleanup", List(&Word(&CLEANUP)), "When it is deleted. Default: kept until removed."),
    key("remove_when", Shape::Section(&RemoveWhen::SECTION), "Deletes the resource while a command exits 0."),
], STEP] };

#[rustfmt::skip]
pub(crate) static MANIFESTS: Section = Section { what: "a `kubernetes` resource", example: "{manifests: [deploy/]}", keys: &[&[
    key("manifests", Texts, "Files and folders, beside the plan or else on the node."),
    key("helm", Shape::Section(&HELM), "Instead of manifests: a chart, rendered by helm."),
    key("kustomize", Path, "Instead of manifests: a folder, rendered by kubectl."),
], Manifests::KEYS] };

#[rustfmt::skip]
pub(crate) static HELM: Section = Section { what: "`helm`", example: "{chart: ./chart, values: [values.yaml]}", keys: &[&[
    required("chart", Path, "The chart, as helm template takes it."),
    key("values", Texts, "Files of values; a later one wins."),
    key("set", Named(&Text), "Single values, as with --set. They win over the files."),
    key("release", Text, "The release's name. Default: the step's."),
]] };

#[rustfmt::skip]
pub(crate) static ROUTER: Section = Section { what: "a router", example: "{service: web, http: {listen: \"0.0.0.0:8080\"}}", keys: &[&[
    required("service", Texts, "A service of this plan, or PLAN/SERVICE. For xds, also a list."),
    key("port", Text, "A name from the service's ports. Default: its main port."),
    key("on_node_loss", Word(&ROUTER_LOSS), "forget if its balancer dies with its node. Default: wait."),
    key("metrics_listen", Shape::Checked(LISTEN), "Where to serve Prometheus metrics, as IP:PORT. Default: nowhere."),
    FOLLOWS,
], Balancer::KINDS, STEP] };

/// What other tools call our keys.
pub(crate) const SYNONYMS: [(&str, &str); 17] = [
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
    ("liveness", "live"),
    ("readiness", "ready"),
    ("requires", "needs"),
    ("script", "run"),
    ("timeout", "deadline"),
    ("variables", "vars"),
    ("working_dir", "dir"),
];
