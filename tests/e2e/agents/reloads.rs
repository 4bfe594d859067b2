//! A stop that crosses a reload.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use usher_testkit::{Signal, pids, wait};

use crate::harness::Fleet;

#[test]
fn sigterm_during_a_reload_is_obeyed() {
    let fleet = Fleet::empty();
    // The moment between this line and the `exec` is short, so it is aimed at many times.
    for _ in 0..20 {
        let mut agent = fleet.agent_command("a", &[]).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(agent.stderr.take().unwrap()).lines().map(Result::unwrap);
        for (line, signal) in [("running as node", Signal::HUP), ("executing", Signal::TERM)] {
            assert!(log.any(|it| it.contains(line)), "it never said {line:?}");
            pids::signal(agent.id(), signal);
        }
        wait::until("the agent has exited", || !pids::is_running(agent.id()));
        assert!(agent.wait().unwrap().success());
    }
}
