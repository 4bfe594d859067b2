//! `${{ name }}` and `${NAME}`.

use usher_model::spec::{Command, Plan, Replicas};
use usher_plan::Problem::{BadValue, UnknownVariable};
use usher_plan::{Diagnostics, parse_var};

use crate::{accepted, assert_refused, service, step, web};

fn with(text: &str, vars: &[&str]) -> Result<Plan, Diagnostics> {
    let vars = vars.iter().map(|var| parse_var(var).unwrap()).collect();
    usher_plan::check("plan.yaml", text.as_bytes(), &vars).map(|checked| checked.plan)
}

#[test]
fn a_variable_works_in_any_value_and_may_use_another() {
    let keys = "replicas: ${{ n }}\ndeadline: ${{wait}}\nstage: ${{ n }}";
    let text =
        format!("vars: {{wait: '${{{{ n }}}}m', n: 2}}\nstages: ['${{{{ n }}}}']\n{}", web(keys));
    let plan = with(&text, &["n=3"]).unwrap();
    let web = step(&plan, "web");
    assert_eq!(
        (web.replicas, web.deadline.as_secs(), &*plan.stages[0].name),
        (Replicas::Count(3), 180, "3")
    );
}

#[test]
fn a_value_from_outside_is_neither_parsed_nor_filled_in_again() {
    let value = "a=b: [${{ v }}]\n    user: root # '";
    let plan = with(&web("env: {A: '${{ v }}'}"), &[&format!("v={value}")]).unwrap();
    let context = &step(&plan, "web").context;
    assert_eq!((&*context.env["A"], &context.user), (value, &None));
}

#[test]
fn an_escape_survives_the_agents_own_filling_of_a_list_command() {
    assert_eq!(
        service("prepare: echo $${{ x }} $$").prepare,
        Some(Command::Shell("echo ${{ x }} $$".into()))
    );
    let plan = with(&web("prepare: [echo, '$${{ x }}', '$$${{ v }}']"), &["v=5"]).unwrap();
    let words = ["echo", "$${{ x }}", "$$5"].map(String::from);
    assert_eq!(step(&plan, "web").service().unwrap().prepare, Some(Command::Exec(words.into())));
}

fn prepare(vars: &str, keys: &str, value: &str) -> Result<Command, Diagnostics> {
    let plan = with(&format!("vars: {{{vars}}}\n{}", web(keys)), &[&format!("v={value}")])?;
    Ok(step(&plan, "web").service().unwrap().prepare.clone().unwrap())
}

#[test]
fn in_a_list_only_the_plans_own_dollars_keep_their_meaning() {
    let vars = "both: '${HOME}/${{ v }}', dollar: $";
    let keys = "prepare: [a, '${{ v }}', '${{ both }}', '${{ dollar }}${{ v }}']";
    let words = ["a", "$${X} $$$$", "${HOME}/$${X} $$$$", "$$$${X} $$$$"].map(String::from);
    assert_eq!(prepare(vars, keys, "${X} $$").unwrap(), Command::Exec(words.into()));
}

#[test]
fn shell_syntax_from_outside_is_refused_wherever_a_shell_would_read_it() {
    let scripts = [
        "prepare: echo ${{ v }}",
        "prepare: echo '${{ v }}' \"${{ v }}\"",
        "prepare: echo ${{ via }}",
        "prepare: [sh, -c, 'echo ${{ v }}']",
        "prepare: [sudo, /bin/bash, -euo, pipefail, -lc, --, 'echo ${{ via }}']",
        "env: {V: '${{ v }}'}\nprepare: [sh, -c, 'echo ${V}']",
    ];
    for keys in scripts {
        for value in [
            "$(a)", "`a`", "a;b", "a\nb", "a&b", "a|b", "a>b", "it's", "a\"", "a\\", "*", "#a", "~",
        ] {
            let error = prepare("via: '${{ v }}'", keys, value).expect_err(value).to_string();
            assert!(error.contains("--var") && error.contains("env"), "{error}");
        }
        for value in ["", "1.5.0~rc1+b2", "https://a@b.test:8/c%20d#e", "arn:aws:s3:::a/b", "a=b,é"]
        {
            prepare("via: '${{ v }}'", keys, value).unwrap();
        }
    }
    for keys in [
        "prepare: [sh, -c, 'echo \"$1\"', sh, '${{ v }}']",
        "prepare: [sh, script.sh, -c, '${{ v }}']",
        "env: {V: '${{ v }}'}\nprepare: [sh, -c, 'echo \"$V\"']",
        "env: {V: '${{ v }}'}\nprepare: echo \"${V}\"",
    ] {
        prepare("", keys, "$(a); b").unwrap();
    }
    let own = prepare("own: 'a | b'", "prepare: ${{ own }} ${{ v }}", "c").unwrap();
    assert_eq!(own, Command::Shell("a | b c".into()));
}

#[test]
fn a_space_from_outside_is_plain_text_only_inside_quotes() {
    let takes = |script: &str| {
        prepare("", &format!("prepare: |\n  {}", script.replace('V', "${{ v }}")), "a b").is_ok()
    };
    for quoted in ["echo \"V!\"", "echo 'x\"' 'V'", "# it's\n  echo \"\\\" V\" \"V\""] {
        assert!(takes(quoted), "{quoted}");
    }
    for bare in ["rm V", "rm \"x\" V", "rm \\\"V", "# it's\n  rm V", "echo \"$(rm V)\""] {
        assert!(!takes(bare), "{bare}");
    }
}

#[test]
fn a_variable_with_no_value_is_refused() {
    let vars = |vars: &str, keys: &str| format!("vars: {vars}\n{}", web(keys));
    assert_refused(&vars("{version: 1}", "version: »${{ verison }}"), UnknownVariable, "`version`");
    assert_refused(&vars("\n  token:", "version: »${{ token }}"), UnknownVariable, "--var token=");
    assert_refused(
        &vars("{a: '${{ b }}', b: »'${{ a }}'}", "version: ${{ a }}"),
        BadValue,
        "value",
    );
    assert_refused(&vars("{»a: [1]}", "version: ${{ a }}"), BadValue, "anchor");
    assert_refused(&web("version: »${{ a"), BadValue, "}}");
}

#[test]
fn a_misspelt_override_is_refused() {
    let errors =
        with(&format!("vars: {{version: 1}}\n{}", web("version: ${{ version }}")), &["verison=2"])
            .unwrap_err();
    assert_eq!(errors.iter().map(|error| error.problem).collect::<Vec<_>>(), [UnknownVariable]);
    assert!(errors.to_string().contains("`version`"));
    assert!(parse_var("version").is_err() && parse_var("=1").is_err());
}

#[test]
fn a_list_command_may_use_only_what_its_environment_will_hold() {
    assert_refused(&web("prepare: [a, »'${PORT}']"), UnknownVariable, "`port`");
    assert_refused(
        &web("env: {TOKEN: a}\nprepare: [a, »'-t=${TOKNE}']"),
        UnknownVariable,
        "`TOKEN`",
    );
    assert_refused(&web("prepare: [a, »'${USHER_DB_ADDRS}']"), UnknownVariable, "`needs`");
    assert_refused(&web("prepare: [a, »'${HOME']"), BadValue, "$$");
    accepted(web(
        "ports: {a-b: auto}\nprepare: [a, '${PORT_A_B} ${HOME} ${USHER_NODE} $${X} $1 $']",
    ));
    accepted(web("port: 1\ndiagnose: [a, '${PORT}']"));
    let watched = web("port: 1\nremove_when: {run: [a, »'${PORT}']}");
    assert_refused(&watched, UnknownVariable, "instances");
    let fenced = web("singleton: true\ndiagnose: [a, »'${USHER_FENCING_TOKEN}']");
    assert_refused(&fenced, UnknownVariable, "lease");
    accepted(web("env_file: secrets\nprepare: [a, '${TOKEN}']"));
    accepted(web("prepare: echo ${ANYTHING:-goes}"));
}
