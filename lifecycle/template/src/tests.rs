use super::*;

fn rendered(source: &str) -> Result<String, Fault> {
    let pairs = |all: &[(&str, &str)]| all.iter().map(|&(a, b)| (a.into(), b.into())).collect();
    let inputs = Inputs {
        vars: pairs(&[("name", "<a & {{ b }}>")]),
        addrs: pairs(&[("db", "DB"), ("my-cache", "CACHE"), ("later", "LATER")]),
    };
    let env = pairs(&[
        ("DB", "10.0.0.1:5432,[::1]:6"),
        ("CACHE", ""),
        ("SECRET", "p@ss/word"),
        ("USHER_PEERS_RAFT", "10.0.0.2:7"),
    ]);
    render(source, &inputs, env).map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn values_arrive_as_text_and_addresses_have_parts() {
    for (source, expected) in [
        ("{{ vars.name }}\n", "<a & {{ b }}>\n"),
        ("{{ addrs.db | join(' ') }}", "10.0.0.1:5432 [::1]:6"),
        ("{{ addrs.db[1].host }} {{ addrs.db[0].port + 1 }}", "::1 5433"),
        ("{{ addrs.db | tojson }}", r#"["10.0.0.1:5432","[::1]:6"]"#),
        ("{{ addrs['my-cache'] | length }}", "0"),
        ("{{ peers[0] }}", "10.0.0.2"),
        ("{{ env.SECRET.split('@')[0] }} {{ env.NONE | default('x') }}", "p x"),
        ("{% if env.NONE %}yes{% else %}no{% endif %}", "no"),
    ] {
        assert_eq!(rendered(source).map(|it| it.replace(", ", ",")).as_deref(), Ok(expected));
    }
}

#[test]
fn a_fault_has_its_line_and_quotes_no_value() {
    for (source, cause, summary) in [
        ("{{ env.NONE }}", Cause::Unset, "`env.NONE` is not set"),
        ("{{ addrs.db[0].hots }}", Cause::Text, "an address has no `hots`"),
        ("{{ addrs.db[2].host }}", Cause::Values, "not there"),
        ("{% for it in addrs.later %}{% endfor %}", Cause::Values, "not there"),
        ("{{ env.SECRET | int }}", Cause::Values, "invalid operation"),
        ("{{ env[env.SECRET] }}", Cause::Values, "not there"),
        ("{{ 1 | nothing }}", Cause::Text, "unknown filter"),
        ("{% include '/etc/passwd' %}", Cause::Text, "syntax error"),
        (
            "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}",
            Cause::Values,
            "too many steps",
        ),
    ] {
        let fault = rendered(&format!("first\n{source}\n")).unwrap_err();
        assert_eq!((fault.line, fault.cause), (2, cause), "{source}: {fault:?}");
        assert!(fault.summary.contains(summary) && !fault.summary.contains("p@ss"), "{fault:?}");
    }
    let large = rendered("{% for i in range(9999) %}{{ 'x' * 9999 }}{% endfor %}").unwrap_err();
    assert!(large.summary.contains("8 MiB"), "{large:?}");
}

#[test]
fn no_filter_turns_a_mistyped_name_into_text() {
    let plain = "safe escape lower upper title capitalize length dictsort items reverse trim join \
        split lines round abs int float first last min max sort list string sum indent select \
        reject unique pprint format tojson urlencode replace('a','b') batch(2) map('upper')";
    let piped = plain.split(' ').map(|filter| format!("env.NONE | {filter}"));
    let nested = [
        "{'a': [env.NONE]} | tojson",
        "{'a': env.NONE} | urlencode",
        "['a', env.NONE] | join(',')",
        "[env.NONE] | map('tojson') | first",
        "'%s' | format(env.NONE)",
        "'a' ~ env.NONE",
    ];
    let results = piped.chain(nested.map(str::to_owned));
    let results = results.map(|it| (rendered(&format!("{{{{ {it} }}}}")), it));
    let passed: Vec<_> = results.filter(|(result, _)| result.is_ok()).collect();
    assert_eq!(passed, []);
    assert_eq!(rendered("{{ env.NONE | tojson }}").unwrap_err().summary, "`env.NONE` is not set");

    for (source, expected) in [
        ("{{ env.NONE | default('a b') | urlencode }}", "a%20b"),
        ("{{ ['a', 'b' if false] | join }}", "a"),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{{ addrs.db | map(attribute='port') | join('+') }}", "5432+6"),
    ] {
        assert_eq!(rendered(source).as_deref(), Ok(expected));
    }
    rendered("{% for i in range(9999) %}{% set a = range(9999) | join %}{% endfor %}").unwrap_err();
}

#[test]
fn names_are_found_in_every_branch_with_their_lines() {
    let source = "port of workers\n{% if false %}{{ vars.a }}{{ addrs['p/db'][0] }}\n{{ workers }}{% endif %}\n\
                  {% for k, v in env.items() %}{{ k }}{{ range(1) }}{% endfor %}{{ addrs.web[0].host }}";
    let found = names(source).unwrap();
    assert_eq!(found.vars, Named { keys: [("a".into(), 2)].into(), whole: false });
    let keys = [("p/db".into(), 2), ("web".into(), 4)].into();
    assert_eq!(found.addrs, Named { keys, whole: false });
    assert_eq!((found.env.whole, found.unknown), (true, [("workers".into(), 3)].into()));
    assert!(names("{{ addrs['a' ~ vars.b] }}").unwrap().addrs.whole);
}
