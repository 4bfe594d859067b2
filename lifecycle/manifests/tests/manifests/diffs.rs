use std::collections::BTreeMap;

use usher_manifests::{Bundle, Fate, ObjectChange, Side, diff};
use usher_model::spec::Manifests;

use crate::{bundle, doc, workload};

fn changes(old: &[(&str, Bundle)], new: &[(&str, Bundle)]) -> Vec<ObjectChange> {
    let manifests = &Manifests::default();
    let [old, new] = [old, new].map(|steps| {
        let sides =
            steps.iter().map(|(name, bundle)| (name.parse().unwrap(), Side { bundle, manifests }));
        sides.collect::<BTreeMap<_, _>>()
    });
    diff(&old, &new)
}

fn fields(old: String, new: String) -> Vec<String> {
    let changes = changes(&[("app", bundle(&[old]))], &[("app", bundle(&[new]))]);
    let show = |value: &Option<String>| value.clone().unwrap_or("-".to_owned());
    changes[0]
        .fields
        .iter()
        .map(|it| format!("{} {} {}", it.path, show(&it.old), show(&it.new)))
        .collect()
}

#[test]
fn each_object_is_added_moved_pruned_or_kept() {
    let map = |meta| doc("ConfigMap", meta, "");
    let claim = |name| doc("PersistentVolumeClaim", name, "");
    let marked = map("marked, annotations: {helm.sh/resource-policy: keep}");
    let hook = map("hook, annotations: {helm.sh/hook: pre-install}");
    let old =
        [("a", bundle(&[map("same"), map("gone"), marked, hook, claim("data"), claim("moves")]))];
    let new = [("a", bundle(&[map("same"), map("new")])), ("b", bundle(&[claim("moves")]))];
    let fates: Vec<_> =
        changes(&old, &new).into_iter().map(|it| (it.reference.name, it.fate)).collect();
    let expected = [
        ("new", Fate::Add),
        ("gone", Fate::Prune),
        ("marked", Fate::Keep("it is marked `helm.sh/resource-policy: keep`".to_owned())),
        ("hook", Fate::Prune),
        ("data", Fate::Keep("`delete_claims` is not set".to_owned())),
        ("moves", Fate::Move("a".parse().unwrap())),
    ];
    assert_eq!(fates, expected.map(|(name, fate)| (name.to_owned(), fate)));
}

#[test]
fn fields_go_by_path_and_named_items_by_name() {
    let web =
        |containers: &str| workload("Deployment", "web", &format!("containers: [{containers}]"));
    assert_eq!(
        fields(web("{name: web, image: 'web:1'}"), web("{name: log}, {name: web, image: 'web:2'}")),
        [
            r#"spec.template.spec.containers[log].name - "log""#,
            r#"spec.template.spec.containers[web].image "web:1" "web:2""#,
        ]
    );
    assert_eq!(
        fields(web("{name: a}, {name: b}"), web("{name: b}, {name: a}")),
        ["spec.template.spec.containers (order) [a][b] [b][a]"]
    );
    let file = |word: &str| {
        doc("ConfigMap", "c", &format!("data: {{app.ini: {}{word}}}", "é".repeat(500)))
    };
    let [long] = &fields(file("old"), file("new"))[..] else { panic!() };
    assert!(long.starts_with(r#"data["app.ini"] ..."é"#) && long.ends_with("énew\""), "{long}");
}

#[test]
fn a_secret_shows_which_keys_change_and_no_value() {
    let secret = |value: &str, rest: &str| {
        doc(
            "Secret",
            &format!("s, annotations: {{copy: {value}}}"),
            &format!("stringData: {{key: {value}}}, {rest}"),
        )
    };
    assert_eq!(
        fields(secret("hunter2", ""), secret("hunter3", "data: {more: aHVudGVyNA==}")),
        [
            "data.more - (hidden)",
            "metadata.annotations.copy (hidden) (hidden)",
            "stringData.key (hidden) (hidden)"
        ]
    );
}

#[test]
fn a_value_is_hidden_plain_encoded_quoted_by_the_line_and_where_it_overlaps_another() {
    let mut secrets = usher_manifests::Secrets::default();
    secrets.learn(&serde_json::json!({
        "data": {"a": "aHVudGVyMg=="},
        "stringData": {"b": "ter2-more", "c": "one\"line\nsecond line\n", "d": "on"},
    }));
    let text = r#"on hunter2-more, aHVudGVyMg==, "one\"line", second line."#;
    assert_eq!(secrets.hide(text), r#"on [secret], [secret], "[secret]", [secret]."#);
}

#[test]
fn a_value_of_a_secret_is_hidden_in_the_objects_of_any_step() {
    let steps = |value: &str| {
        let long = "x".repeat(190);
        let data = format!("data: {{url: 'pg://u:{value}@db', long: {long}{value}}}");
        [
            ("a", bundle(&[doc("ConfigMap", "c", &data)])),
            ("b", bundle(&[doc("Secret", "s", &format!("stringData: {{p: {value}}}"))])),
        ]
    };
    let shown = format!("{:?}", changes(&steps("hunter2-the-old"), &steps("hunter2-the-new")));
    assert!(shown.contains("pg://u:[secret]@db") && !shown.contains("hunter"), "{shown}");
}
