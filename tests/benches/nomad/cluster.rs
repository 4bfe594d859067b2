//! One Nomad server, which keeps its log on disk, and one client.

use std::process::Command;

use usher_testkit::{pids, tool_path, wait};

use crate::harness::{Fleet, Output};

pub struct Nomad {
    /// Only for its folder, and for `server` on the `PATH`.
    fleet: Fleet,
    pub server: u32,
    pub client: u32,
}

impl Nomad {
    pub fn start() -> Self {
        let fleet = Fleet::empty();
        fleet.write("common.hcl", include_str!("common.hcl"));
        let agent = |role: &str, config| {
            fleet.write(&format!("{role}.hcl"), config);
            let mut command = fleet.program(tool_path("nomad"));
            command.args(["agent", "-config=common.hcl", &format!("-config={role}.hcl")]);
            fleet.spawn_as(role, command.arg("-data-dir").arg(fleet.path(role)))
        };
        let server = agent("server", include_str!("server.hcl"));
        server.wait_for_log("cluster leadership acquired");
        let client = agent("client", include_str!("client.hcl"));
        let nomad = Self { server: server.pid(), client: client.pid(), fleet };
        wait::until("the client is ready", || nomad.ok(&["node", "status"]).contains(" ready"));
        nomad
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.fleet.program(tool_path("nomad"));
        command.args(args);
        command
    }

    pub fn ok(&self, args: &[&str]) -> String {
        Output::of(&mut self.command(args)).expect_code(0).stdout
    }

    /// Unless it is detached, this follows the job's deployment to its end.
    pub fn run_job(&self, name: &str, text: &str, detach: bool, variables: &[String]) {
        let file = format!("{name}.hcl");
        self.fleet.write(&file, text);
        let mut command = self.command(&["job", "run", &format!("-detach={detach}")]);
        command.args(variables.iter().map(|it| format!("-var={it}"))).arg(file);
        // The harness would poll for its end, and give up on a slow deployment.
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Each task has one that runs it, and one that keeps its log.
    pub fn helpers(&self) -> Vec<u32> {
        pids::children(self.client)
    }
}
