//! Users' files and text arrive as they meant them.

use std::fs;

use super::one_node;
use crate::harness::{Fleet, Output};

fn shell(fleet: &Fleet, script: &str) -> Output {
    Output::of(fleet.program("sh").args(["-c", script]))
}

#[test]
fn an_env_file_is_read_as_dotenv_files_are() {
    let fleet = one_node();
    let plan =
        "name: app\njobs:\n  show: {env_file: .env, env: {A: plan}, run: [printenv, POOL, B]}";
    fleet.write(".env", "POOL=12 # note\nA=file\nB=\"${A} in ${USHER_STEP}\"\n");
    fleet.apply(plan);
    assert_eq!(fleet.ok(&["logs", "app/show"]).stdout, "12\nplan in show\n");

    fleet.write(".env", "; a note\nPOOL=1\nB=hunter2${TYPO}\n");
    let refused = fleet.try_apply(&plan.replace("app", "other"), &[]).expect_code(1);
    assert!(!refused.expect_text("line 3 uses ${TYPO}").text().contains("hunter2"));
}

const NOTE: &str = "$(touch ran) a$$b ${HOME} ${{ x }}";

#[test]
fn a_var_in_a_list_arrives_as_typed() {
    let fleet = one_node();
    let plan = "name: app\nvars: {via: '<${{ note }}>'}
jobs:\n  show: {run: [printf, '%s\\n', '${{ note }}', '${{ via }}']}";
    fleet.try_apply(plan, &["--var", &format!("note={NOTE}")]).expect_code(0);
    assert_eq!(fleet.ok(&["logs", "app/show"]).stdout, format!("{NOTE}\n<{NOTE}>\n"));
}

#[test]
fn a_var_never_runs_as_shell_code() {
    let fleet = one_node();
    let apply = |keys: &str| {
        let plan = format!("name: app\njobs:\n  show: {{{keys}}}");
        fleet.try_apply(&plan, &["--var", "note=$(touch ran) a$$b"])
    };
    for keys in ["run: 'echo ${{ note }}'", "run: [sh, -c, 'echo ${{ note }}']"] {
        apply(keys).expect_code(2).expect_text("plan.yaml:3").expect_text("env:");
    }
    apply("env: {VALUE: '${{ note }}'}, run: 'echo \"$VALUE\"'").expect_code(0);
    assert_eq!(fleet.ok(&["logs", "app/show"]).stdout, "$(touch ran) a$$b\n");
    assert!(!fleet.path("ran").exists());
}

#[test]
fn a_pipe_gets_a_logs_own_bytes_and_a_terminal_nothing_that_it_would_obey() {
    let fleet = one_node();
    let log =
        [b"caf\xe9\r\n\0\x1b[2J\xc2\x9b\x9b\n", &[b'x'; 40_000][..], b"\nno end\xff"].concat();
    fs::write(fleet.path("written"), &log).unwrap();
    fleet.apply("name: app\njobs:\n  show: {run: [cat, written]}");
    shell(&fleet, "usher logs app/show | cmp - written").expect_code(0);

    let on_terminal = "import pty; pty.spawn(['usher', 'logs', 'app/show'])";
    let shown = Output::of(fleet.program("python3").args(["-c", on_terminal]));
    let shown = shown.expect_text("\\u{0}\\u{1b}[2J\\u{9b}\u{fffd}\r\n");
    assert!(shown.stdout.ends_with("no end\u{fffd}\r\n"));
}

#[test]
fn json_escapes_what_a_terminal_would_obey() {
    let fleet = one_node();
    let line = "a\u{9b}2J\u{7f}\u{202e}\u{2028}";
    fleet.write("written", &format!("{line}\n"));
    fleet.apply("name: app\njobs:\n  show: {run: [cat, written]}");
    let output = fleet.ok(&["--json", "logs", "app/show"]);
    assert!(output.stdout.trim_end().chars().all(|c| c.is_ascii_graphic()), "{output:?}");
    assert_eq!(output.json()["line"], line);
}

#[test]
fn control_characters_in_a_bad_argument_are_escaped() {
    let fleet = Fleet::empty();
    let bad = "a\x1b[2J\u{9b}\r";
    for args in [
        &[bad][..],
        &["status", bad],
        &["status", &format!("--{bad}")],
        &["logs", "a/b", "--tail", bad],
        &["logs", "a/b", "--instance", bad],
        &["plan", "check", bad],
        &["plan", "check", "-", "--var", bad],
        &["leader", "--coordinator", bad],
    ] {
        let said = fleet.run(args).expect_code(2).expect_text("a\\u{1b}[2J").text();
        assert!(!said.contains(['\x1b', '\u{9b}', '\r']), "{said:?}");
    }
}

#[test]
fn a_program_that_buffered_its_output_is_named_as_the_likely_cause() {
    let fleet = one_node();
    let run = "run: [python3, -c, 'import time; print(\"why\"); time.sleep(600)']";
    for steps in [
        format!("jobs:\n  mute: {{{run}, timeout: 1s}}"),
        format!("services:\n  mute: {{{run}, port: auto, deadline: 4s}}"),
    ] {
        let failed = fleet.try_apply(&format!("name: app\n{steps}"), &[]);
        failed.expect_code(1).expect_text("PYTHONUNBUFFERED");
    }
    let spoke = fleet.try_apply("name: app\njobs:\n  loud: {run: 'echo why; kill -9 $$'}", &[]);
    assert!(!spoke.expect_code(1).text().contains("hint"));
}

#[test]
fn a_service_that_quit_at_the_end_of_its_input_is_named_as_the_likely_cause() {
    let fleet = one_node();
    let plan = "name: app\nservices:\n  watch: {run: [cat], port: auto, restart: never}";
    fleet.try_apply(plan, &[]).expect_code(1).expect_text("end of its input");
    let hint = fleet.json(&["describe", "app"])["run"]["actions"][0]["hint"].to_string();
    assert!(hint.contains("tail -f /dev/null |"));
    fleet.apply("name: app\nservices:\n  watch: {run: 'tail -f /dev/null | cat'}");
}
