//! `kubernetes/tests/sources.rs` compares what is read with what the real kubectl reads.

use usher_manifests::{Bundle, BundleError, Topic, keep_mark, parse};

use crate::{bundle, doc, inferred, objects};

#[test]
fn a_bad_manifest_is_named_by_its_line_and_never_quoted() {
    let good = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";
    let bomb = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    for (bad, line, words) in [
        ("stringData: {key: hunter2}}\n".to_owned(), 4, "not valid YAML"),
        ("stringData: {key: 1234, other: hunter2}\n".to_owned(), 1, "put it in quotes"),
        (
            "data: {a: \"aGk=\\n\", key: hunter2}\n".to_owned(),
            1,
            "`key` under `data` is not base64",
        ),
        (doc("ConfigMap", "c", "binaryData: {key: hunter2!}"), 5, "is not base64"),
        ("stringData: {key: {{ hunter2 }}}\n".to_owned(), 4, "render it first"),
        (
            "---\napiVersion: v1\nkind: Secret\nstringData: {key: hunter2}\n".to_owned(),
            5,
            "no `metadata.name`",
        ),
        ("---\nhunter2\n".to_owned(), 5, "not a mapping"),
        (doc("secrets", "s", ""), 5, "did you mean `Secret` in `v1`"),
        (doc("StatefulSet", "s", ""), 5, "did you mean `StatefulSet` in `apps/v1`"),
        (doc("Role", "../hunter2", ""), 5, "`metadata.name` is not valid"),
        (doc("Secret", "Hunter2", ""), 5, "lower-case"),
        (doc("Secret", "s, labels: {on: yes}", ""), 5, "put it in quotes"),
        (doc("Secret", "s, annotations: [hunter2]", ""), 5, "must be a mapping"),
        ("---\nkind: List\nitems:\n- {hunter2: 1}\n".to_owned(), 7, "no `apiVersion`"),
        (format!("a: {}{}\n", "[".repeat(130), "]".repeat(130)), 4, "nested deeper"),
        (format!("a0: &a0 hunter2\n{}", bomb.collect::<String>()), 11, "aliases written out"),
    ] {
        let error = parse("a.yaml", &format!("{good}{bad}"), &mut Vec::new()).unwrap_err();
        assert!(error.problem.contains(words) && !error.problem.contains("unter2"), "{error}");
        assert_eq!(error.place.line, line, "{error}");
    }
}

#[test]
fn a_generated_name_follows_from_the_object() {
    let job = |image: &str| {
        format!(
            "---\n{{apiVersion: batch/v1, kind: Job, metadata: {{generateName: migrate-}}, spec: {image}}}\n"
        )
    };
    let names = |text: String| -> Vec<String> {
        objects(&text).into_iter().map(|it| it.reference.name).collect()
    };
    let three = names(job("a") + &job("a") + &job("b"));
    assert!(three.iter().all(|name| name.len() == 13 && name.starts_with("migrate-")), "{three:?}");
    assert!(three[0] != three[1] && three[0] != three[2], "{three:?}");
    assert_eq!(names(job("b") + &job("a")), [three[2].clone(), three[0].clone()]);
    assert_eq!(objects(&job("a"))[0].body["metadata"]["name"], three[0]);
}

#[test]
fn of_an_object_written_twice_the_last_counts_and_a_difference_is_told() {
    let map = |meta, value| doc("ConfigMap", meta, &format!("data: {{key: {value}}}"));
    let text = [map("same", "a"), map("same", "a"), map("c", "a"), map("c, namespace: shop", "b")];
    let values: Vec<_> =
        bundle(&text).objects().iter().map(|it| it.body["data"]["key"].clone()).collect();
    assert_eq!(values, ["a", "b"]);
    let [remark] = &inferred(&[("app", 0, text.concat())]).remarks[..] else { panic!() };
    let lines: Vec<usize> = remark.objects.iter().map(|(_, place, _)| place.line).collect();
    assert_eq!((remark.topic, lines), (Topic::Duplicate, vec![8, 6]));
}

#[test]
fn a_bundle_survives_storage_and_damage_is_refused() {
    let deep = format!("spec: {}{}", "[".repeat(120), "]".repeat(120));
    let original = bundle(&[doc("Widget", "w", &deep), doc("Namespace", "shop", "")]);
    let mut bytes = original.encode();
    assert_eq!(Bundle::decode(&bytes), Ok(original));
    for length in 0..bytes.len() {
        assert_eq!(Bundle::decode(&bytes[..length]), Err(BundleError::Damaged));
    }
    bytes[20] = 0x7f;
    assert_eq!(Bundle::decode(&bytes), Err(BundleError::Damaged));
    bytes[12] = 9;
    assert_eq!(Bundle::decode(&bytes), Err(BundleError::Newer(9)));
}

#[test]
fn the_digest_ignores_comments_and_layout() {
    let flow = bundle(&[doc("Secret", "s", "")]);
    let block =
        bundle(&["# Why.\nkind: Secret\napiVersion: v1\nmetadata:\n  name: s\n".to_owned()]);
    assert_eq!(flow.digest(), block.digest());
    // Stored plans hold this.
    assert_eq!(flow.digest(), "1e09a82ca24b5a91f170079debda3432c16f1c4b20a9133f5c5b439522db1f42");
    assert_ne!(flow.digest(), bundle(&[doc("Secret", "t", "")]).digest());
}

#[test]
fn the_marks_of_helm_argo_and_flux_keep_an_object() {
    for (meta, kept) in [
        ("annotations: {helm.sh/resource-policy: Keep}", true),
        ("annotations: {argocd.argoproj.io/sync-options: 'Replace=true, Prune=false'}", true),
        ("labels: {kustomize.toolkit.fluxcd.io/prune: disabled}", true),
        ("annotations: {argocd.argoproj.io/sync-options: PruneLast=true}", false),
    ] {
        let object = &objects(&doc("Secret", &format!("s, {meta}"), ""))[0];
        assert_eq!(keep_mark(&object.body["metadata"]).is_some(), kept, "{meta}");
    }
}
