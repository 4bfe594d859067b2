//! Getting a step's objects, with the real kubectl and Helm and no cluster.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use usher_kubernetes::source::{self, Source, SourceError};
use usher_manifests::Topic;
use usher_model::spec::{Helm, Manifests, Render};
use usher_testkit::{temp_dir, tool};

fn write(dir: &Path, files: &[(&str, &[u8])]) {
    for (name, bytes) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

fn read(dir: &Path, paths: &[&str]) -> Result<Source, SourceError> {
    let paths = paths.iter().map(|path| (*path).to_owned()).collect();
    source::read(dir, &Manifests { paths, ..Manifests::default() })
}

fn names(source: Source) -> Vec<String> {
    source.bundle.objects().iter().map(|it| it.reference.name.clone()).collect()
}

fn map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

#[test]
fn files_are_read_as_kubectl_reads_them() {
    let widget = |name: &str, rest: &str| {
        format!("---\napiVersion: x.io/v1\nkind: Widget\nmetadata: {{name: {name}}}\n{rest}\n")
    };
    let yaml = [
        widget("numbers", "spec: [0800, 0644, 0o17, 0x1F, 0b11, -0b11, 1_000, 1e3, 1.0, 1., .5, +1, -0, 0, 08.5, 0_8, 1e400, 0x, +, 1.2.3, 100m]"),
        widget("words", "spec: [y, N, on, OFF, oN, ~, Null, nULL, 'yes', '007', 1:30, 2001-01-01, =, <<, _1, ._1, .]"),
        widget("tags", "spec: [!!str 1, !!int '3', !!float 3, !!binary aGk=, !own 1, ! 12]"),
        widget("keys", "spec: {1: a, y: b, 1.5: c, 0x10: d, twice: {a: 1}, twice: {b: 2}}"),
        widget("merges", "a: &a {x: 1, z: 1}\nb: &b {x: 2}\nc: {x: 3, <<: *a, z: 3}\nd: {<<: [*b, *a]}"),
        widget("layout", "a: [\n1,\n2\n]\nb: \"x\ny\"\nc:\tz\nd:\ne: >-\n  f\n  g\n--- # Nothing."),
        "---\napiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: typed}}]\n".to_owned(),
        "---\napiVersion: v1\nkind: List\nitems: null\n".to_owned(),
        "---\n\u{feff}apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: 'Read only?'}\n".to_owned(),
        widget("end", "spec: |\n  no line feed").trim_end().to_owned(),
    ]
    .concat();
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let object = |name| json!({"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"name": name}, "spec": [1.0, "X"]});
    let stream = format!("{}\n{:#}", object("a"), object("b")).replace('X', "\\ud83d\\ude00\\/");

    let dir = temp_dir();
    for (bytes, count) in
        [(yaml.as_bytes(), 9), (windows.as_bytes(), 9), (&utf16, 9), (stream.as_bytes(), 2)]
    {
        write(dir.path(), &[("a.yaml", bytes)]);
        let mut kubectl = tool("kubectl");
        kubectl.args([
            "patch",
            "--local",
            "--type=merge",
            "--patch={}",
            "--output=json",
            "--filename=a.yaml",
        ]);
        let output =
            kubectl.env("KUBECONFIG", "/dev/null").current_dir(dir.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let theirs: Vec<Value> = theirs.map(Result::unwrap).collect();
        let source = read(dir.path(), &["a.yaml"]).unwrap();
        assert_eq!((source.bundle.objects().len(), theirs.len()), (count, count));
        for (ours, theirs) in source.bundle.objects().iter().zip(&theirs) {
            assert_eq!(&ours.body, theirs);
        }
    }
}

#[test]
fn a_folder_is_read_in_order_of_name_after_what_is_listed_before_it() {
    let dir = temp_dir();
    let [a, c, z] = ["a", "c", "z"].map(map);
    let files: [(&str, &[u8]); 5] = [
        ("m/a.yaml", a.as_bytes()),
        ("m/b/c.YML", c.as_bytes()),
        ("m/z.yml", z.as_bytes()),
        ("m/README.md", b"["),
        ("m/.a.yaml", b"["),
    ];
    write(dir.path(), &files);
    assert_eq!(names(read(dir.path(), &["m/z.yml", "m"]).unwrap()), ["z", "a", "c"]);
}

#[test]
fn a_file_that_is_not_here_hides_no_mistake_in_another() {
    let dir = temp_dir();
    write(
        dir.path(),
        &[
            ("bad.yaml", b"kind: Secret\nstringData:\n  key: hunter2\xff\n"),
            ("empty.yaml", b"# Nothing."),
        ],
    );
    assert!(read(dir.path(), &["absent.yaml"]).is_err_and(|error| error.is_absence()));
    let error = read(dir.path(), &["absent.yaml", "bad.yaml"]).err().unwrap().to_string();
    assert!(error.contains("bad.yaml:3: ") && !error.contains("hunter2"), "{error}");
    assert!(matches!(read(dir.path(), &["empty.yaml"]), Err(SourceError::Empty(_))));
}

#[test]
fn a_kustomization_is_rendered_however_it_is_named() {
    let dir = temp_dir();
    let plain = map("settings");
    let files: [(&str, &[u8]); 3] = [
        ("k/base/map.yaml", plain.as_bytes()),
        ("k/base/kustomization.yaml", b"resources: [map.yaml]"),
        ("k/envs/prod/Kustomization", b"resources: [../../base]\nnamePrefix: prod-"),
    ];
    write(dir.path(), &files);
    for path in ["k/envs/prod", "k/envs/prod/Kustomization", "k/envs"] {
        assert_eq!(names(read(dir.path(), &[path]).unwrap()), ["prod-settings"]);
    }
    assert!(matches!(read(dir.path(), &["k"]), Err(SourceError::Folder { .. })));
    let render = |path: &str| {
        source::read(
            dir.path(),
            &Manifests { render: Some(Render::Kustomize(path.to_owned())), ..Manifests::default() },
        )
    };
    assert_eq!(names(render("k/envs/prod").unwrap()), ["prod-settings"]);
    assert!(matches!(render("k"), Err(SourceError::Render { .. })));
}

#[test]
fn a_chart_is_rendered_with_its_values_and_keeps_its_templates_names() {
    let dir = temp_dir();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}\n\
                    values: {{ toJson .Values }}\n";
    let random =
        map("random-{{ randAlpha 9 | lower }} ") + "data: {password: {{ randAlpha 20 | quote }}}\n";
    let definition = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: crd}\n";
    let files: [(&str, &[u8]); 6] = [
        ("chart/Chart.yaml", b"{apiVersion: v2, name: shop, version: 1.0.0}"),
        ("chart/values.yaml", b"{kept: chart, file: chart, set: chart}"),
        ("chart/crds/crd.yaml", definition.as_bytes()),
        ("chart/templates/map.yaml", template.as_bytes()),
        ("chart/templates/random.yaml", random.as_bytes()),
        ("prod, eu.yaml", b"{file: file, set: file}"),
    ];
    write(dir.path(), &files);
    let set = [
        ("set", r"a,b=c\d"),
        ("image.replicas", "3"),
        ("list", "{a,b}"),
        ("json", r#"{"a":1,"b":2}"#),
    ];
    let mut helm = Helm {
        chart: "chart".to_owned(),
        values: vec!["prod, eu.yaml".to_owned()],
        set: set.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        release: "web".to_owned(),
    };
    let render = |helm: &Helm| {
        let render = Some(Render::Helm(helm.clone()));
        source::read(
            dir.path(),
            &Manifests { render, namespace: Some("shop".to_owned()), ..Manifests::default() },
        )
    };
    let Source { bundle, remarks } = render(&helm).unwrap();
    let [crd, map, random] = bundle.objects() else { panic!("{bundle:?}") };
    assert_eq!(crd.reference.name, "crd");
    assert_eq!(format!("{map:?}"), "ConfigMap shop/web at shop/templates/map.yaml (rendered):1");
    assert_eq!(
        map.body["values"],
        json!({"kept": "chart", "file": "file", "set": set[0].1, "image": {"replicas": 3}, "list": ["a", "b"], "json": set[3].1})
    );
    let warned: Vec<_> = remarks.iter().map(|it| (it.topic, &it.objects[0].0)).collect();
    assert_eq!(warned, [(Topic::Unsteady, &random.reference)]);

    assert!(matches!(read(dir.path(), &["chart"]), Err(SourceError::Folder { .. })));
    helm.values.push("absent.yaml".to_owned());
    let error = render(&helm).err().unwrap();
    assert!(!error.is_absence() && error.to_string().contains("absent.yaml"), "{error}");
}

#[test]
fn the_complaint_of_a_renderer_quotes_no_value() {
    let dir = temp_dir();
    write(
        dir.path(),
        &[
            ("c/Chart.yaml", b"{apiVersion: v2, name: c, version: 1.0.0}"),
            ("c/templates/s.yaml", b"kind: Secret\nstringData:\n  p: {{ .Values.p }}\n"),
            ("values.yaml", b"p: '*hunter2-file'\n"),
            ("base/kustomization.yaml", b"secretGenerator: [{name: s, literals: [hunter2]}]"),
            ("top/kustomization.yaml", b"resources: [../base]"),
        ],
    );
    let chart = |keys: Value| Render::Helm(serde_json::from_value::<Helm>(keys).unwrap());
    for (render, words) in [
        (
            chart(json!({"chart": "c", "release": "r", "values": [], "set": {"p": "*hunter2 x"}})),
            "unknown anchor",
        ),
        (
            chart(json!({"chart": "c", "release": "r", "values": ["values.yaml"], "set": {}})),
            "unknown anchor",
        ),
        (Render::Kustomize("top".to_owned()), "invalid literal source"),
    ] {
        let manifests = Manifests { render: Some(render), ..Manifests::default() };
        let error = source::read(dir.path(), &manifests).err().unwrap().to_string();
        assert!(error.contains(words) && error.contains("[secret]"), "{error}");
        assert!(!error.contains("hunter"), "{error}");
    }
}
