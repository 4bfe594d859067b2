//! Values that differ between two renderings.

use serde_json::{Value, json};
use usher_manifests::{Bundle, mark_generated};

use super::objects;

/// Returns the bundle, and how many warnings there are.
fn rendered(renderings: [(&str, &str); 2]) -> (Bundle, usize) {
    let [mut first, second] = renderings.map(|(name, text)| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": text}});
        objects(&map.to_string())
    });
    let warnings = mark_generated(&mut first, &second, |_| None).len();
    (Bundle::new(first, None), warnings)
}

#[test]
fn a_generated_part_is_found_in_the_installed_text_or_the_apply_is_refused() {
    for (template, live, wanted) in [
        ("%", "any thing\nat all", Some("any thing\nat all")),
        ("pg://u:%@new/db", "pg://u:p@ss@new/db", Some("pg://u:p@ss@new/db")),
        ("pg://u:%@new/db", "pg://u:pass@old/db", Some("pg://u:pass@new/db")),
        ("pg://u:%@new/db", "pg://u:p@ss@old/db", None),
        ("pg://new:%@db", "pg://old:pass@db", None),
        ("https://new.org/%", "https://new.org/token", Some("https://new.org/token")),
        ("é: 2\npw: a%\nb:\n pw: %\n", "pw: x\nb:\n pw: y\n", Some("é: 2\npw: x\nb:\n pw: y\n")),
    ] {
        let texts = ["Qx7rT2", "m9ZkLp"].map(|word| template.replace('%', word));
        let (bundle, warnings) = rendered([("c", &texts[0]), ("c", &texts[1])]);
        let other = rendered([("c", &texts[1]), ("c", &texts[0])]).0;
        assert_eq!((bundle.digest(), warnings), (other.digest(), 0));
        assert_eq!(Bundle::decode(&bundle.encode()).as_ref(), Ok(&bundle));
        let settled = bundle.settle(&[json!({"data": {"a": live}})], |_| None).ok();
        let text = settled.map(|it| it.bundle.objects()[0].body["data"]["a"].clone());
        assert_eq!(text, wanted.map(Value::from), "{template}");
    }
}

#[test]
fn the_fixed_part_counts_and_only_what_cannot_be_kept_is_warned_of() {
    let digest = |a, b| rendered([("c", a), ("c", b)]).0.digest();
    assert_ne!(digest("one.org/Qx7", "one.org/m9Z"), digest("two.org/Qx7", "two.org/m9Z"));
    assert_eq!(rendered([("c", "a!b"), ("c", "#cd")]).1, 0);
    assert_eq!(rendered([("c", "password: a!b"), ("c", "password: #cd")]).1, 1);
    assert_eq!(rendered([("c-x", ""), ("c-y", "")]).1, 1);
}
