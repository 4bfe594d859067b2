//! Passwords and certificates that a chart makes up.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use usher_kubernetes::source;
use usher_manifests::{Side, diff};
use usher_model::agent::Verb::{Apply, Delete, Watch};
use usher_model::spec::{Helm, Render};
use usher_testkit::{Process, tool};

use super::*;

const TEMPLATE: &str = r#"
{{- $old := (lookup "v1" "Secret" .Release.Namespace "db").data | default dict }}
{{- $password := .Values.password | default ($old.password | default "" | b64dec) | default (randAlphaNum 20) }}
{{- $ca := genCA "ca" 1 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {password: {{ b64enc $password | quote }}, ca.crt: {{ b64enc $ca.Cert }} }
stringData: {url: "pg://app:{{ $password }}@{{ .Values.host }}/shop", key: {{ randAscii 30 | quote }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.map }} }
data: {file: "level={{ .Values.level }}\npassword={{ $password }}\n"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {checksum/db: {{ print $password .Values.host | sha256sum | quote }} }}
    spec: { {{ if .Values.bad }}serviceAccountName: "!{{ $password }}", {{ end }}containers: [{name: web, image: web, envFrom: [{secretRef: {name: db}}]}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: generated}
webhooks:
- name: none.example.org
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://127.0.0.1:1", caBundle: {{ b64enc $ca.Cert }} }
"#;

fn set(step: &mut Step, key: &str, value: &str) {
    let Some(Render::Helm(helm)) = &mut step.manifests.render else { panic!("no chart") };
    helm.set.insert(key.to_owned(), value.to_owned());
}

#[test]
fn what_a_chart_generates_stays_from_adoption_on_until_it_is_set() {
    let mut step = Step::new("generated");
    step.cluster.create_namespace(step.namespace);
    let chart = step.dir.path().join("chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::write(chart.join("values.yaml"), "{host: one, level: info, map: first}").unwrap();
    fs::write(chart.join("templates/all.yaml"), TEMPLATE).unwrap();
    let mut helm = tool("helm");
    helm.env_clear().env("HOME", step.dir.path().join(".home")).current_dir(&chart);
    helm.env("KUBECONFIG", step.cluster.kubeconfig_with("admin", step.namespace));
    let helm = Process::spawn("helm", helm.args(["install", "web", "."]));
    assert!(helm.wait().success(), "{}", helm.log());

    let secret = |step: &Step, key: &str| {
        let data = &step.get("v1", "secrets/db")["data"];
        String::from_utf8(STANDARD.decode(data[key].as_str().unwrap()).unwrap()).unwrap()
    };
    let authority = |step: &Step| {
        let path =
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/generated";
        step.cluster.get(path)["webhooks"][0]["clientConfig"]["caBundle"].clone()
    };
    let pods = |step: &Step| step.get("apps/v1", "deployments/web")["spec"]["template"].clone();
    let all =
        |step: &Step| [step.get("v1", "secrets/db")["data"].clone(), authority(step), pods(step)];
    let (installed, password) = (all(&step), secret(&step, "password"));

    let helm =
        Helm { chart: chart.display().to_string(), release: "web".into(), ..Helm::default() };
    (step.manifests.paths, step.manifests.render) = (Vec::new(), Some(Render::Helm(helm)));
    (step.manifests.namespace, step.manifests.adopt) = (Some("generated".into()), true);
    let [first, second] = [(); 2].map(|()| source::read(&chart, &step.manifests).unwrap());
    assert_eq!((first.bundle.digest(), first.remarks.len()), (second.bundle.digest(), 0));
    let [old, new] = [&first.bundle, &second.bundle]
        .map(|bundle| [(step.id.step.clone(), Side { bundle, manifests: &step.manifests })].into());
    assert_eq!(diff(&old, &new), []);
    step.run.revision = Some(1);
    step.ok(Apply);
    assert_eq!(all(&step), installed);

    // A new object gets the installed password, and pods that do not use it are left alone.
    set(&mut step, "map", "second");
    step.run.revision = Some(2);
    step.ok(Apply);
    let file = |step: &Step| step.get("v1", "configmaps/second")["data"]["file"].clone();
    assert_eq!(file(&step), format!("level=info\npassword={password}\n"));
    assert_eq!(all(&step), installed);

    // The text around a password changes, and so does the checksum of the pods that use it.
    set(&mut step, "host", "two");
    set(&mut step, "level", "debug");
    step.run.revision = Some(3);
    step.ok(Apply);
    assert_eq!(secret(&step, "url"), format!("pg://app:{password}@two/shop"));
    assert_eq!(file(&step), format!("level=debug\npassword={password}\n"));
    assert_ne!(pods(&step), installed[2]);

    set(&mut step, "host", "one");
    set(&mut step, "level", "info");
    (step.run.revision, step.run.restores) = (Some(4), Some(2));
    step.ok(Apply);
    assert_eq!(all(&step)[..2], installed[..2]);
    step.run.restores = None;

    // Neither a diff nor a refusal that quotes the field shows the value.
    set(&mut step, "bad", "true");
    let bad = source::bundle(&chart, &step.manifests).unwrap();
    let [old, new] = [&first.bundle, &bad]
        .map(|bundle| [(step.id.step.clone(), Side { bundle, manifests: &step.manifests })].into());
    assert!(format!("{:?}", diff(&old, &new)).contains("!(generated)"));
    assert!(!step.start(Apply).fails("![secret]").contains(&password));
    set(&mut step, "bad", "false");

    step.patch("v1", "secrets/db", json!({"stringData": {"key": "rotated by hand"}}));
    step.start(Watch).says("");
    step.patch(
        "v1",
        "secrets/db",
        json!({"stringData": {"url": "unlike"}, "data": {"ca.crt": null}}),
    );
    set(&mut step, "password", "chosen");
    step.ok(Apply);
    assert_eq!([secret(&step, "password"), secret(&step, "key")], ["chosen", "rotated by hand"]);
    // The authority was lost from its Secret, and the webhook follows the new one.
    assert_ne!(authority(&step), installed[1]);
    assert_eq!(authority(&step), all(&step)[0]["ca.crt"]);
    step.ok(Delete);
}

const CERTIFICATES: &str = r#"
{{- $ca := genCA "ca" 1 }}
{{- range $name := splitList "+" .Values.servers }}
{{- $signer := ternary (genCA "ca" 1) $ca (eq $name "alone") }}
{{- $cert := genSignedCert $name nil (list $name $.Values.alias) 1 $signer }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }} }
data: {ca.crt: {{ b64enc $signer.Cert }}, tls.crt: {{ b64enc $cert.Cert }}, tls.key: {{ b64enc $cert.Key }} }
---
{{- end }}
{{- $own := genSignedCert "hook" nil nil 1 $ca }}
apiVersion: v1
kind: Secret
metadata:
  name: hook
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded}
data: {ca.crt: {{ b64enc $ca.Cert }}, tls.crt: {{ b64enc $own.Cert }}, tls.key: {{ b64enc $own.Key }} }
---
{{- if .Values.signer }}
apiVersion: v1
kind: Secret
metadata: {name: signer}
data: {ca.crt: {{ b64enc $ca.Cert }}, ca.key: {{ b64enc $ca.Key }} }
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.map }} }
data: {ca.crt: {{ quote $ca.Cert }} }
"#;

#[test]
fn the_certificates_of_one_authority_are_all_kept_or_all_renewed() {
    let mut step = Step::new("authority");
    step.cluster.create_namespace(step.namespace);
    let chart = step.dir.path().join("chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
    fs::write(chart.join("values.yaml"), "{servers: one, map: first, alias: shop}").unwrap();
    fs::write(chart.join("templates/all.yaml"), CERTIFICATES).unwrap();
    let helm =
        Helm { chart: chart.display().to_string(), release: "web".into(), ..Helm::default() };
    (step.manifests.paths, step.manifests.render) = (Vec::new(), Some(Render::Helm(helm)));
    let certificate = |step: &Step, name: &str| {
        let data = &step.get("v1", &format!("secrets/{name}"))["data"];
        STANDARD.decode(data["tls.crt"].as_str().unwrap()).unwrap()
    };
    let is_trusted = |step: &Step, name: &str| {
        let authority = step.get("v1", "configmaps/second")["data"]["ca.crt"].clone();
        fs::write(chart.with_file_name("ca.crt"), authority.as_str().unwrap()).unwrap();
        fs::write(chart.with_file_name("tls.crt"), certificate(step, name)).unwrap();
        let mut openssl = tool("openssl");
        openssl.current_dir(step.dir.path()).args(["verify", "-CAfile", "ca.crt", "tls.crt"]);
        Process::spawn("openssl", &mut openssl).wait().success()
    };
    step.ok(Apply);
    let first = certificate(&step, "one");

    // A new copy of the authority is the installed one, and another authority is its own affair.
    set(&mut step, "map", "second");
    set(&mut step, "servers", "one+alone");
    step.ok(Apply);
    assert_eq!(["one", "alone"].map(|name| is_trusted(&step, name)), [true, false]);

    // Neither a key nor a name can be added to an installed certificate.
    let digest = |step: &Step| source::bundle(&chart, &step.manifests).unwrap().digest();
    for (key, value, before) in [("signer", "yes", ""), ("alias", "store", "shop")] {
        let installed = digest(&step);
        set(&mut step, key, value);
        assert_ne!(digest(&step), installed);
        step.start(Apply).fails("would not match");
        set(&mut step, key, before);
        assert_eq!(digest(&step), installed);
    }

    set(&mut step, "servers", "one+alone+two");
    let refusal = step.start(Apply).fails("would not match");
    assert!(refusal.contains("two") && !refusal.contains("alone"), "{refusal}");
    assert_eq!(certificate(&step, "one"), first);

    let alone = certificate(&step, "alone");
    let blob = step.blob.insert(chart.with_file_name("blob"));
    fs::write(blob, source::bundle(&chart, &step.manifests).unwrap().encode()).unwrap();
    // The first renews them all. The second is of the installed rendering, which still has it.
    for deleted in ["one", "two"] {
        step.cluster.delete(&format!("/api/v1/namespaces/authority/secrets/{deleted}"));
        step.ok(Apply);
        assert_eq!(["one", "two"].map(|name| is_trusted(&step, name)), [true, true]);
    }
    assert_eq!(certificate(&step, "alone"), alone);
    step.ok(Delete);
}
