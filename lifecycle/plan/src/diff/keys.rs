//! A checked plan, written back as the keys of a plan file. Keys that are defined with their
//! struct follow by themselves. Other structs are taken apart, so that the compiler notices a new field.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use usher_model::keys::{Key, Shape};
use usher_model::spec::{
    Amount, Balancer, Check, Context, File, Helm, Job, Kind, Manifests, Plan, Port, Probe,
    Provider, Reload, RemoveWhen, Render, Replicas, Resource, Router, Service, Signal, Step,
};

/// By dotted path, such as `stop.grace`.
pub(super) type Keys = BTreeMap<String, String>;

const FILES: &str = "files.";
const HELM_SET: &str = "kubernetes.helm.set.";

/// Whether a key's value may be a secret, and so must not be shown.
pub(super) fn is_secret(key: &str) -> bool {
    ["env.", FILES, HELM_SET, "ready.headers.", "live.headers."]
        .iter()
        .any(|it| key.starts_with(it))
}

#[derive(Default)]
struct Writer(Keys);

pub(super) fn of_plan(plan: &Plan) -> Keys {
    let mut keys = Writer::default();
    keys.put("on_failure", if plan.rollback_on_failure { "rollback" } else { "halt" });
    keys.put("stages", plan.stages.iter().map(|stage| &stage.name).collect::<Vec<_>>());
    for stage in &plan.stages {
        if let Some(gate) = &stage.wait_for {
            keys.0.insert(format!("stages.{}.wait_for", stage.name), show(&json(gate)));
        }
    }
    keys.0
}

pub(super) fn of_step(plan: &Plan, step: &Step) -> Keys {
    let Step {
        stage,
        needs,
        foreign_needs,
        uses,
        nodes,
        replicas,
        context,
        files,
        follows,
        deadline,
        diagnose,
        kind,
    } = step;
    let Context { env, env_files, dir, user } = context;
    let mut keys = Writer::default();
    keys.put("stage", plan.stages.get(*stage).map(|stage| &stage.name));
    let foreign = foreign_needs.iter().map(ToString::to_string);
    keys.put("needs", needs.iter().map(ToString::to_string).chain(foreign).collect::<Vec<_>>());
    keys.put("uses", uses);
    keys.put("nodes", nodes);
    match replicas {
        Replicas::Count(count) => keys.put("replicas", count),
        Replicas::All => keys.put("replicas", "all"),
    }
    keys.put("env", env);
    keys.put("env_file", env_files);
    for (name, File { content, mode, on_change, template }) in files {
        let inputs = template.as_ref().map(|it| (&it.vars, &it.addrs));
        keys.0.insert(format!("{FILES}{name}"), json((content, inputs)).to_string());
        keys.put(&format!("mode of {FILES}{name}"), format!("{mode:04o}"));
        keys.put(&format!("on_change of {FILES}{name}"), on_change);
    }
    keys.put("follows", follows.keys().collect::<Vec<_>>());
    keys.put("dir", dir);
    keys.put("user", user);
    keys.time("deadline", *deadline);
    keys.put("diagnose", diagnose);
    match kind {
        Kind::Service(service) => keys.service(service),
        Kind::Job(job) => keys.defined("", Job::KEYS.iter(), &json(job)),
        Kind::Resource(resource) => keys.resource(resource),
        Kind::Router(
            router @ Router { service, port, balancer, forget_with_node, metrics_listen },
        ) => {
            keys.put("on_node_loss", if *forget_with_node { "forget" } else { "wait" });
            match Vec::from_iter(router.services()).as_slice() {
                [_] => keys.put("service", service),
                several => keys.put("service", several),
            }
            keys.put("port", Some(port).filter(|port| !port.is_empty()));
            keys.put("metrics_listen", metrics_listen);
            keys.defined("", Balancer::KINDS.iter(), &json(balancer));
            keys.put("kind", balancer.kind());
        }
    }
    keys.0
}

impl Writer {
    /// A mapping becomes a key for each of its own.
    fn put(&mut self, key: &str, value: impl Serialize) {
        match json(value) {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            value @ Value::Object(_)
                if !matches!(key, "env" | "nodes") && command(&value).is_some() =>
            {
                self.0.insert(key.to_owned(), show(&value));
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| self.put(&format!("{key}.{name}"), value))
            }
            value @ (Value::Bool(_) | Value::Number(_) | Value::String(_) | Value::Array(_)) => {
                self.0.insert(key.to_owned(), show(&value));
            }
        }
    }

    fn time(&mut self, key: &str, duration: Duration) {
        self.put(key, humantime::format_duration(duration).to_string());
    }

    /// Writes the fields of a serialized struct that `keys` define.
    fn defined(&mut self, above: &str, keys: impl Iterator<Item = &'static Key>, fields: &Value) {
        for key in keys {
            let (name, value) = (format!("{above}{}", key.name), &fields[key.name]);
            if let Shape::Section(section) = key.shape {
                self.defined(&format!("{name}."), section.keys(), value);
            } else if let Shape::List(Shape::Abridged(section)) = key.shape {
                for (item, number) in value.as_array().into_iter().flatten().zip(1..) {
                    self.defined(&format!("{name}.{number}."), section.keys(), item);
                }
            } else if let Some(text) = as_written(key.shape, value) {
                self.put(&name, text);
            } else {
                self.put(&name, value);
            }
        }
    }

    fn service(&mut self, service: &Service) {
        let Service { ports, ready, live, pre_stop, reload, .. } = service;
        self.defined("reload.", Reload::SECTION.keys(), &json(reload));
        self.defined("", Service::KEYS.iter(), &json(service));
        for (name, port) in ports {
            let key = if name.is_empty() { "port".to_owned() } else { format!("ports.{name}") };
            match port {
                Port::Auto => self.put(&key, "auto"),
                Port::Fixed(number) => self.put(&key, number),
            }
        }
        self.probe("ready", ready);
        live.iter().for_each(|probe| self.probe("live", probe));
        for (hook, number) in pre_stop.iter().zip(1..) {
            self.put(&format!("pre_stop.{number}"), hook);
        }
    }

    fn probe(&mut self, section: &str, probe: &Probe) {
        let Probe { check, port, interval, timeout, failures, stable_for, headers, status, tls } =
            probe;
        let key = |name: &str| format!("{section}.{name}");
        match check {
            Check::Up => {}
            Check::Tcp => self.put(&key("tcp"), true),
            Check::Http(path) => {
                self.put(&key("http"), path);
                self.put(&key("status"), status);
            }
            Check::Grpc(service) => self.put(&key("grpc"), service),
            Check::Run(command) => self.put(&key("run"), command),
        }
        headers.iter().for_each(|(name, value)| self.put(&key(&format!("headers.{name}")), value));
        self.put(&key("tls"), tls.then_some(true));
        self.put(&key("port"), Some(port).filter(|port| !port.is_empty()));
        self.time(&key("interval"), *interval);
        self.time(&key("timeout"), *timeout);
        self.put(&key("failures"), failures);
        self.time(&key("stable_for"), *stable_for);
    }

    fn resource(&mut self, resource: &Resource) {
        let Resource { provider, prepare, ready, cleanup, remove_when, watched: _ } = resource;
        match provider {
            Provider::Commands { create, delete } => {
                self.put("create", create);
                self.put("delete", delete);
            }
            Provider::Kubernetes(manifests) => {
                let rest = Manifests { render: None, blob: None, ..*manifests.clone() };
                self.put("kubernetes", rest);
                let paths = self.0.remove("kubernetes.paths");
                self.put("kubernetes.manifests", paths);
                match &manifests.render {
                    Some(Render::Helm(Helm { chart, values, set, release })) => {
                        self.put("kubernetes.helm.chart", chart);
                        self.put("kubernetes.helm.values", values);
                        self.put("kubernetes.helm.release", release);
                        set.iter().for_each(|(key, it)| self.put(&format!("{HELM_SET}{key}"), it));
                    }
                    Some(Render::Kustomize(folder)) => self.put("kubernetes.kustomize", folder),
                    None => {}
                }
            }
        }
        ready.iter().for_each(|probe| self.probe("ready", probe));
        self.put("prepare", prepare);
        self.put("cleanup", cleanup);
        self.defined("remove_when.", RemoveWhen::SECTION.keys(), &json(remove_when));
    }
}

/// For the shapes that are stored otherwise than they are written.
fn as_written(shape: Shape, value: &Value) -> Option<String> {
    if let Shape::Duration | Shape::PositiveDuration = shape {
        Some(humantime::format_duration(Duration::deserialize(value).ok()?).to_string())
    } else if let Shape::Signal = shape {
        Some(Signal::deserialize(value).ok()?.to_string())
    } else if let Shape::Amount = shape {
        Some(match Amount::deserialize(value).ok()? {
            Amount::Count(count) => count.to_string(),
            Amount::Percent(percent) => format!("{percent}%"),
        })
    } else {
        None
    }
}

fn json(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// The string or list of a serialized [`Command`](usher_model::spec::Command).
fn command(value: &Value) -> Option<&Value> {
    value.get("shell").or(value.get("exec"))
}

fn show(value: &Value) -> String {
    match command(value) {
        // As JSON, so that a list is told from a string, and its arguments from one another.
        Some(command) => command.to_string(),
        None => match value {
            Value::String(text) => text.clone(),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(show).collect::<Vec<_>>().join(", "))
            }
            other @ (Value::Null | Value::Bool(_) | Value::Number(_) | Value::Object(_)) => {
                other.to_string()
            }
        },
    }
}
