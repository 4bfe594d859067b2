//! The manual's grpcurl examples, run from the page.

use std::os::unix::fs::symlink;

use usher_testkit::{address, tool_path};

use crate::harness::{Fleet, Output};

const PAGE: &str = include_str!("../../../docs/reference/api.md");

#[test]
fn the_manuals_grpcurl_examples_work_by_reflection_alone() {
    let fleet = Fleet::empty();
    fleet.ok(&["tls", "init"]);
    for role in ["coordinator", "operator"] {
        fleet.ok(&["tls", "issue", "--role", role, "--name", role, "--out", role]);
    }
    fleet.spawn(&[
        "coordinator",
        "--listen",
        &address().to_string(),
        "--tls-dir",
        "coordinator",
        "--node-ttl",
        "2m",
    ]);
    for node in ["n1", "n2"] {
        fleet.agent_with(node, &["--coordinator", "unix:data/usher.sock"]);
    }

    let examples = PAGE.split("```sh\n").skip(1).filter_map(|rest| rest.split_once("```"));
    fleet.write("examples.sh", &examples.map(|(example, _)| example).collect::<String>());
    for tool in ["grpcurl", "jq"] {
        symlink(tool_path(tool), fleet.path("bin").join(tool)).unwrap();
    }
    let mut bash = fleet.program("bash");
    bash.args(["-euo", "pipefail", "examples.sh"]).env("USHER_TLS_DIR", fleet.path("operator"));
    let output = Output::of(&mut bash).expect_code(0);

    for expected in [
        "usher.v1.OperatorService\n",
        "Checks a plan and begins the run",
        "\"epoch\"",
        "\"SERVING\"",
        "the run succeeded",
        r#"{"hello/greeter":"2"}"#,
        r#"{"type":"Degraded","status":false}"#,
        "run_succeeded",
        "n1 is drained",
    ] {
        assert!(output.stdout.contains(expected), "{expected}: {}", output.text());
    }
}
