mod diffs;
mod generated;
mod hooks;
mod model;
mod order;
mod reading;

use std::collections::BTreeMap;
use std::sync::Arc;

use usher_manifests::{Bundle, Inferred, Object, infer, parse};
use usher_model::ids::StepName;
use usher_model::spec::{Kind, Manifests, Plan, Provider, Resource, Stage, Step};

fn objects(text: &str) -> Vec<Object> {
    let mut objects = Vec::new();
    parse("a.yaml", text, &mut objects).unwrap();
    objects
}

fn bundle(documents: &[String]) -> Bundle {
    Bundle::new(objects(&documents.concat()), Some("shop".to_owned())).ordered()
}

/// A document. `meta` is a name with any further metadata, and `rest` any other keys.
fn doc(kind: &str, meta: &str, rest: &str) -> String {
    let version = match kind {
        "Deployment" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Role" | "RoleBinding" => "rbac.authorization.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "APIService" => "apiregistration.k8s.io/v1",
        "Certificate" | "Widget" => "example.com/v1",
        _ => "v1",
    };
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {meta}}}, {rest}}}\n")
}

/// A Deployment or a Job, whose pods have its name as the label `app`.
fn workload(kind: &str, meta: &str, pod: &str) -> String {
    let name = meta.split(',').next().unwrap();
    doc(
        kind,
        meta,
        &format!("spec: {{template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{{pod}}}}}}}"),
    )
}

fn mounts(secret: &str) -> String {
    format!("volumes: [{{secret: {{secretName: {secret}}}}}]")
}

fn service(name: &str) -> String {
    doc("Service", name, &format!("spec: {{selector: {{app: {name}}}}}"))
}

fn webhook(meta: &str, backend: &str, resources: &str, more: &str) -> String {
    let rule = format!("{{apiGroups: ['*'], operations: [CREATE], resources: [{resources}]}}");
    let client = format!("{{service: {{namespace: shop, name: {backend}}}}}");
    let hooks = format!("webhooks: [{{clientConfig: {client}, rules: [{rule}], {more}}}]");
    doc("ValidatingWebhookConfiguration", meta, &hooks)
}

fn definition(meta: &str, kind: &str) -> String {
    doc(
        "CustomResourceDefinition",
        meta,
        &format!("spec: {{group: example.com, names: {{kind: {kind}}}}}"),
    )
}

/// An account, with a role and a binding of the same name.
fn account(meta: &str, rule: &str) -> String {
    let name = meta.split(',').next().unwrap();
    let binding = format!(
        "roleRef: {{kind: Role, name: {name}}}, subjects: [{{kind: ServiceAccount, name: {name}}}]"
    );
    let rules = format!("rules: [{{apiGroups: [''], {rule}}}]");
    doc("RoleBinding", meta, &binding)
        + &doc("Role", meta, &rules)
        + &doc("ServiceAccount", meta, "")
}

/// A plan of two stages, whose steps are given by name, stage and manifests.
fn plan(steps: &[(&str, usize, String)]) -> (Plan, BTreeMap<StepName, Bundle>) {
    let stages =
        ["first", "second"].map(|name| Stage { name: name.to_owned(), wait_for: None }).to_vec();
    let mut plan = Plan {
        name: "shop".parse().unwrap(),
        stages,
        steps: BTreeMap::new(),
        rollback_on_failure: false,
    };
    let mut bundles = BTreeMap::new();
    for (name, stage, text) in steps {
        let resource = Resource::new(Provider::Kubernetes(Box::<Manifests>::default()));
        let step = Step { stage: *stage, ..Step::new(Kind::Resource(resource)) };
        plan.steps.insert(name.parse().unwrap(), Arc::new(step));
        bundles.insert(name.parse().unwrap(), Bundle::new(objects(text), Some("shop".to_owned())));
    }
    (plan, bundles)
}

fn inferred(steps: &[(&str, usize, String)]) -> Inferred {
    let (plan, mut bundles) = plan(steps);
    infer(&plan, &mut bundles)
}
