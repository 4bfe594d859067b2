use std::sync::Arc;

use usher_manifests::{Bundle, Inferred, Occasion, Reason, State, infer};

use crate::{account, bundle, definition, doc, inferred, mounts, plan, service, webhook, workload};

/// What the object of this kind and name waits for, as `Kind name`, with a `!` if for its readiness.
fn waits(bundle: &Bundle, what: &str) -> Vec<String> {
    let name = |at: usize| bundle.objects()[at].reference.to_string();
    let schedule = bundle.schedule(Occasion::Install);
    let task = schedule.waves().flatten().find(|task| name(task.index) == what).unwrap();
    task.after
        .iter()
        .map(|it| name(it.object) + if it.state == State::Ready { "!" } else { "" })
        .collect()
}

fn links(inferred: &Inferred) -> Vec<String> {
    let verb = |needs| if needs { "needs" } else { "uses" };
    inferred.links.iter().map(|it| format!("{} {} {}", it.step, verb(it.needs), it.on)).collect()
}

const GUARD: &str = "ValidatingWebhookConfiguration guard";

fn guard(resources: &str, more: &str, pod: &str) -> String {
    webhook("guard", "hook", resources, more)
        + &workload("Deployment", "hook", pod)
        + &service("hook")
}

#[test]
fn a_workload_waits_for_what_its_pods_need_and_is_deleted_before_it() {
    let pod = "serviceAccountName: web, volumes: [{secret: {secretName: tls}}, {secret: {secretName: absent}}], \
               containers: [{envFrom: [{configMapRef: {name: settings}}]}]";
    let bundle = bundle(&[
        doc("Widget", "w", ""),
        workload("Deployment", "web", pod),
        doc("Certificate", "c", "spec: {secretName: tls}"),
        account("web", ""),
        doc("ConfigMap", "settings", ""),
        doc("ConfigMap", "settings, namespace: other", ""),
        definition("widgets", "Widget"),
        doc("Namespace", "shop", ""),
    ]);
    assert_eq!(
        waits(&bundle, "Deployment web"),
        [
            "Certificate c!",
            "RoleBinding web",
            "Role web",
            "ServiceAccount web",
            "ConfigMap settings",
            "Namespace shop"
        ]
    );
    assert_eq!(waits(&bundle, "Widget w"), ["CustomResourceDefinition widgets!", "Namespace shop"]);
    let order: Vec<&str> = bundle.lasting().iter().map(|it| it.reference.kind.as_str()).collect();
    assert_eq!(order[order.len() - 3..], ["Certificate", "Deployment", "Widget"]);
}

#[test]
fn a_webhook_that_fails_closed_is_ready_before_what_its_selectors_match() {
    let is_guarded = |more: &str| {
        let text = [guard("configmaps", more, ""), doc("ConfigMap", "c, labels: {tier: web}", "")];
        let waits = waits(&bundle(&text), "ConfigMap c");
        assert!(
            waits.is_empty() || waits == [GUARD, "Deployment hook!", "Service hook"],
            "{waits:?}"
        );
        !waits.is_empty()
    };
    let namespace = |operator| {
        format!(
            "namespaceSelector: {{matchExpressions: [{{key: kubernetes.io/metadata.name, operator: {operator}, values: [shop]}}]}}"
        )
    };
    assert!(
        is_guarded("")
            && is_guarded("objectSelector: {matchLabels: {tier: web}}")
            && is_guarded(&namespace("In"))
    );
    assert!(!is_guarded("failurePolicy: Ignore") && !is_guarded(&namespace("NotIn")));
    assert!(!is_guarded("objectSelector: {matchLabels: {tier: db}}"));
}

#[test]
fn a_webhook_that_guards_what_its_workload_needs_is_configured_last() {
    let certgen = workload("Job", "certgen", "serviceAccountName: gen")
        + &account("gen", "resources: [secrets], verbs: [create]");
    let reader =
        account("reader", "resources: [configmaps], verbs: [get]") + &doc("ConfigMap", "c", "");
    let others =
        "objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [hook]}]}";
    for text in [
        guard("pods", "", ""),
        guard("secrets", "", &mounts("tls")) + &doc("Secret", "tls", ""),
        guard("pods", others, &mounts("made-by-the-job")) + &certgen,
        guard("configmaps", "", "serviceAccountName: reader") + &reader,
    ] {
        assert_eq!(inferred(&[("app", 0, text.clone())]).cycles, []);
        let waits = waits(&bundle(std::slice::from_ref(&text)), GUARD);
        assert!(waits.contains(&"Deployment hook!".to_owned()), "{waits:?}\n{text}");
    }
}

#[test]
fn an_api_service_comes_after_its_backend_and_before_its_objects() {
    let api = doc(
        "APIService",
        "v1.example.com",
        "spec: {group: example.com, service: {namespace: shop, name: api}}",
    );
    let bundle =
        bundle(&[doc("Widget", "w", ""), api, workload("Deployment", "api", ""), service("api")]);
    assert_eq!(waits(&bundle, "APIService v1.example.com"), ["Deployment api!", "Service api"]);
    assert_eq!(waits(&bundle, "Widget w"), ["APIService v1.example.com!"]);
}

#[test]
fn a_certificate_behind_a_gate_is_a_deadlock_if_mounted_and_a_warning_if_hinted() {
    let certificate = doc("Certificate", "c", "spec: {secretName: tls}");
    let hinted = workload("Deployment", "web", "serviceAccountName: web")
        + &account("web", "resources: [secrets], verbs: [get], resourceNames: [tls]");
    for (core, certain) in
        [(workload("Deployment", "web", &mounts("tls")), true), (hinted.clone(), false)]
    {
        let [cycle] =
            &inferred(&[("core", 0, core.clone()), ("cert", 1, certificate.clone())]).cycles[..]
        else {
            panic!()
        };
        let reasons: Vec<_> = cycle.waits[1..].iter().map(|it| it.reason.clone()).collect();
        assert_eq!(reasons, [Reason::InStep, Reason::Stage, Reason::Gate, Reason::Contains]);
        assert_eq!(cycle.certain, certain);

        let (mut plan, mut bundles) = plan(&[("core", 0, core), ("cert", 1, certificate.clone())]);
        plan.stages[0].wait_for = Some([].into());
        assert_eq!(infer(&plan, &mut bundles).cycles, []);
    }
    assert!(
        !waits(&bundle(&[hinted, certificate]), "Deployment web")
            .contains(&"Certificate c!".to_owned())
    );
}

#[test]
fn a_step_needs_the_step_that_serves_it_unless_that_may_be_waiting_for_it() {
    let widget = ("app", 0, doc("Widget", "w", ""));
    let operator = |pod: &str| {
        ("operator", 0, definition("widgets", "Widget") + &workload("Deployment", "operator", pod))
    };
    assert_eq!(links(&inferred(&[widget.clone(), operator("")])), ["app needs operator"]);
    assert_eq!(
        links(&inferred(&[widget.clone(), operator(&mounts("made-for-the-widget"))])),
        ["app uses operator"]
    );
    assert_eq!(inferred(&[("app", 1, widget.2.clone()), operator("")]).links, []);

    let (mut plan, mut bundles) = plan(&[widget, operator("")]);
    let step = Arc::make_mut(plan.steps.values_mut().next().unwrap());
    step.manifests_mut().unwrap().context = Some("elsewhere".to_owned());
    assert_eq!(infer(&plan, &mut bundles).links, []);
}

#[test]
fn a_missing_kind_is_one_deadlock_however_many_need_it() {
    let widgets = (0..30).map(|n| doc("Widget", &format!("w{n}"), "")).collect();
    let cycles =
        inferred(&[("app", 0, widgets), ("crds", 1, definition("widgets", "Widget"))]).cycles;
    assert_eq!(
        cycles.iter().map(|it| (it.certain, &it.waits[0].reason)).collect::<Vec<_>>(),
        [(true, &Reason::Kind)]
    );
}

#[test]
fn a_hook_cannot_wait_for_what_comes_after_it_but_an_upgrade_finds_it_there() {
    let cycles = |event: &str| {
        let meta = format!("migrate, annotations: {{helm.sh/hook: {event}}}");
        let text = workload("Job", &meta, &mounts("login")) + &doc("Secret", "login", "");
        inferred(&[("app", 0, text)]).cycles
    };
    let [cycle] = &cycles("pre-install")[..] else { panic!() };
    let reasons: Vec<_> = cycle.waits.iter().map(|it| it.reason.clone()).collect();
    assert_eq!((cycle.certain, reasons), (true, vec![Reason::Input, Reason::Wave]));
    assert_eq!([cycles("pre-upgrade"), cycles("post-install")], [[], []]);
}
