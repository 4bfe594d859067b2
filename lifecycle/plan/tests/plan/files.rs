//! Files as people really write them give the same plan as clean ones.

use usher_model::spec::Command;
use usher_plan::Problem;

use crate::{EVERY_KEY, accepted, assert_refused, refused, service, step, web};

#[test]
fn line_endings_marks_and_comments_change_nothing() {
    let clean = accepted(EVERY_KEY);
    for text in [
        EVERY_KEY.replace('\n', "\r\n"),
        EVERY_KEY.replace('\n', "\r"),
        format!("\u{feff}{EVERY_KEY}"),
        format!("# A comment.\n---\n{EVERY_KEY}...\n"),
        format!("%YAML 1.2\n---\n{EVERY_KEY}---\n# Nothing more.\n"),
        EVERY_KEY.replace("stage: app", "stage:\tapp \t# comment"),
        EVERY_KEY.trim_end().to_owned(),
    ] {
        assert_eq!(accepted(text), clean);
    }
}

#[test]
fn utf16_is_read_by_its_mark_and_no_other_encoding_is_guessed() {
    let clean = accepted(EVERY_KEY);
    for mark in ["", "\u{feff}"] {
        let text = format!("{mark}{}", EVERY_KEY.replace('\n', "\r\n"));
        let encodings: [(&str, Vec<u8>); 4] = [
            ("UTF-16", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("UTF-16", text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect()),
            ("UTF-32", text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect()),
        ];
        for (encoding, bytes) in encodings {
            if encoding == "UTF-16" && !mark.is_empty() {
                assert_eq!(accepted(bytes), clean);
            } else {
                let error = refused(bytes);
                assert!(error.problem == Problem::Encoding && error.message.contains(encoding));
            }
        }
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_at_their_place() {
    for bytes in [&b"name: shop\r\n# caf\xe9\n"[..], b"name: shop\n# caf\x1b[2J\n"] {
        let error = refused(bytes);
        assert_eq!(
            (error.problem, error.labels[0].line, error.labels[0].column),
            (Problem::Encoding, 2, 6)
        );
        assert!(!error.to_string().contains('\x1b'));
    }
    assert_eq!(refused(b"\xff\xfen\0a").problem, Problem::Encoding);
}

#[test]
fn json_is_accepted_however_it_is_laid_out() {
    let clean = accepted(web("replicas: 2\nsingleton: true\nversion: 1.10\nenv: {A: \"é/😀\"}"));
    let compact = r#"{"$schema":"usher.json","name":"shop","services":{"web":{"run":"./web","replicas":2.0,"singleton":true,"version":1.10,"ready":null,"env":{"A":"\u00e9\/\ud83d\ude00"}}}}"#;
    assert_eq!(accepted(compact), clean);
    assert_eq!(accepted(compact.replace('{', "{\n\t").replace(',', ",\n\t\t")), clean);
}

#[test]
fn anchors_and_merge_keys_are_written_out() {
    let merged = "name: shop
x-first: &first {run: ./first, user: www, x-note: ignored}
x-second: &second {<<: *first, user: root, dir: /srv}
services:
  x-third: &third {run: ./third}
  a: {<<: [*first, *second], env: &env {A: b}}
  b: {run: ./own, <<: *second, env: {<<: *env, C: d}}
  c: *third";
    let plain = "name: shop
services:
  a: {run: ./first, user: www, dir: /srv, env: {A: b}}
  b: {run: ./own, user: root, dir: /srv, env: {A: b, C: d}}
  c: {run: ./third}";
    assert_eq!(accepted(merged), accepted(plain));
}

#[test]
fn text_arrives_as_typed() {
    for typed in
        ["no", "1.10", "007", "12e3", "0x1F", "1_000", "True", "2024-01-02", ".inf", "null", "~"]
    {
        let plan = accepted(format!(
            "name: shop\nvars: {{v: {typed}}}\nservices:\n  web:\n    run: [echo, {typed}]\n    \
             env: {{A: {typed}, B: '${{{{ v }}}}'}}\n    nodes: {{{typed}: {typed}}}"
        ));
        let web = step(&plan, "web");
        assert_eq!(web.service().unwrap().run, Command::Exec(vec!["echo".into(), typed.into()]));
        assert_eq!([&web.context.env["A"], &web.context.env["B"], &web.nodes[typed]], [typed; 3]);
    }
    assert_eq!(service("version: 4.20").version.unwrap(), "4.20");
}

#[test]
fn one_item_stands_for_a_list_of_one() {
    let bare = ["[web]", "[migrate]", "[certs]", "[on_success]", "[deploy/]"]
        .iter()
        .fold(EVERY_KEY.to_owned(), |text, list| text.replace(list, list.trim_matches(['[', ']'])));
    assert_eq!(accepted(bare), accepted(EVERY_KEY));
    assert_eq!(service("pre_stop: {run: a}"), service("pre_stop: [{run: a}]"));
}

#[test]
fn durations_and_signals_may_be_spelt_in_several_ways() {
    for grace in ["90s", "1m30s", "1m 30s", "1.5m", "90 seconds", "90000ms", "90S"] {
        assert_eq!(service(&format!("stop: {{grace: {grace}}}")).stop.grace.as_secs(), 90);
    }
    for signal in ["SIGINT", "INT", "sigint", "2"] {
        assert_eq!(service(&format!("stop: {{signal: {signal}}}")).stop.signal.0, 2);
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_place_and_a_suggestion() {
    assert_refused(&web("deadline: »30"), Problem::BadValue, "`30s`");
    assert_refused(&web("deadline: »1m30"), Problem::BadValue, "1m30s");
    assert_refused(&web("deadline: »5M"), Problem::BadValue, "`5m`");
    assert_refused(&web("replicas: »010"), Problem::BadValue, "zero");
    assert_refused(&web("dir: »~"), Problem::BadValue, "not expanded");
    assert_refused(&web("env:\n  »TOKEN:"), Problem::BadValue, "\"\"");
    assert_refused(&web("»run: again"), Problem::DuplicateKey, "remove");
    assert_refused(&web("env: {É: 1, »É: 2}"), Problem::DuplicateKey, "remove");
    assert_refused(&web("»repilcas: 2"), Problem::UnknownKey, "`replicas`");
    assert_refused(&web("»depends_on: db"), Problem::UnknownKey, "`needs`");
    assert_refused(&web("»retries: 2"), Problem::UnknownKey, "a job");
    assert_refused("name: shop\nservices:\n  web:\n    »rn: ./web", Problem::UnknownKey, "`run`");
    assert_refused(&format!("{}»---\nname: other\n", web("")), Problem::SecondDocument, "one plan");
}

#[test]
fn a_tab_in_the_indentation_is_named() {
    assert_refused("name: shop\nservices:\n»\tweb:\n\t\trun: a\n", Problem::Tab, "spaces");
    assert_refused(
        "name: shop\nservices:\n  web:\n    run: a\n»\tport: 1\n",
        Problem::Tab,
        "spaces",
    );
    assert_refused("name: shop\nservices:\n  web:\n  »\trun: a\n", Problem::Tab, "spaces");
}

#[test]
fn text_that_yaml_would_misread_is_refused_with_advice_to_quote_it() {
    for keys in [
        "prepare: [echo, ${{ version }}]",
        "prepare: [echo, ${PORT}]",
        "prepare: echo a: b",
        "prepare: ! test -e x",
        "prepare: \"$HOME\"/bin/x",
        "prepare: *.sh",
        "version: {{ version }}",
    ] {
        let error = refused(web(keys));
        assert_eq!((error.problem, error.labels[0].line), (Problem::Syntax, 5), "{error}");
        assert!(error.help.as_ref().unwrap().contains("quotes"), "{error}");
    }
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    for (text, hint) in [
        (format!("```yaml\n{}```", web("")), "Markdown"),
        (format!("// The shop.\n{}", web("")), "`#`"),
        (web("").replace("name: ", "name:\u{a0}"), "no-break"),
        (web("").replace("    run", "<<<<<<< HEAD\n    run"), "merge conflict"),
    ] {
        let error = refused(text);
        assert!(error.help.as_ref().unwrap().contains(hint), "{error}");
    }
}

#[test]
fn a_file_with_no_steps_is_refused() {
    for text in ["", "# nothing\n---\n", "name: shop\nservices:\n"] {
        assert_eq!(refused(text).problem, Problem::MissingKey);
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let debris = [
        "\t", "é", "*", "&a ", "*a", "${{", "}}", "[", "{", "\"", ": ", "\n", "- ", "<<: ", "? ",
        "!", "$", "|",
    ];
    let mut refusals = 0;
    for _ in 0..300 {
        let mut text = EVERY_KEY.to_owned();
        for _ in 0..random.usize(1..3) {
            let from = text.floor_char_boundary(random.usize(..text.len()));
            let to = text.floor_char_boundary(from + random.usize(..12));
            text.replace_range(from..to, random.choice(debris).unwrap());
        }
        if let Err(errors) = crate::check(&text) {
            assert!(
                !errors.is_empty() && errors.iter().all(|error| error.help.is_some()),
                "{text}"
            );
            refusals += 1;
        }
    }
    assert!(refusals > 100);
}
