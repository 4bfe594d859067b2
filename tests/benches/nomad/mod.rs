//! Nomad and usher at the same work: starting 20 services, and a rolling restart behind HAProxy.

mod cluster;
mod rolling;
mod starting;

use std::env;

use usher_testkit::tool;

use crate::figures::Targets;

/// Both run as a plain user, in namespaces that have only loopback and that end with the benchmark.
/// Nomad's helpers would else outlive its agent.
pub fn run(_: &mut Targets) {
    let mut sandbox = tool("bwrap");
    sandbox.args(["--dev-bind", "/", "/", "--ro-bind", "/sys", "/sys", "--proc", "/proc"]);
    sandbox.args(["--unshare-user", "--uid", "65534", "--unshare-net", "--unshare-pid"]);
    sandbox.arg("--die-with-parent").arg(env::current_exe().unwrap()).arg("--beside-nomad");
    assert!(sandbox.status().unwrap().success());
}

pub fn in_sandbox() {
    starting::run();
    rolling::run();
}
