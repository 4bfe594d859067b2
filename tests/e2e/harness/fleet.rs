//! A fleet's folder and processes.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use usher_testkit::{Etcd, Process, TempDir, pids, temp_dir};

use super::{Builder, Output, Store, server};

const BUILT: &str = env!("CARGO_BIN_EXE_usher");

/// The binary under test. `$USHER_TEST_BINARY` names another, to see a test fail on an earlier build.
pub fn usher() -> PathBuf {
    env::var_os("USHER_TEST_BINARY").map_or(BUILT.into(), PathBuf::from)
}

pub struct Fleet {
    /// By name, oldest first. Those that have ended stay for their logs.
    processes: Mutex<Vec<(String, Arc<Process>)>>,
    addresses: Vec<SocketAddr>,
    coordinator_args: Vec<String>,
    etcd: Option<Etcd>,
    dir: TempDir,
}

impl Fleet {
    /// One coordinator on the embedded store, and no agent yet.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// One coordinator on this store, and no agent yet.
    pub fn on(store: Store) -> Self {
        Self::builder().store(store).start()
    }

    /// A folder with nothing running, and no `USHER_COORDINATOR` or `USHER_INSECURE` in the
    /// environment: for `usher up`, the default socket, TLS and commands that need no coordinator.
    pub fn empty() -> Self {
        Self::builder().coordinators(0).prepare()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn new(
        etcd: Option<Etcd>,
        addresses: Vec<SocketAddr>,
        coordinator_args: Vec<String>,
    ) -> Self {
        let fleet = Self {
            processes: Mutex::default(),
            addresses,
            coordinator_args,
            etcd,
            dir: temp_dir(),
        };
        fs::create_dir(fleet.path("bin")).unwrap();
        symlink(usher(), fleet.path("bin/usher")).unwrap();
        symlink(server::program(Path::new(BUILT)), fleet.path("bin/server")).unwrap();
        fleet
    }

    /// The working folder and `$HOME` of everything in the fleet.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file in one step, so that no reader sees half of it.
    pub fn write(&self, name: &str, text: &str) {
        let (path, draft) = (self.path(name), self.path(&format!("{name}.draft")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Where the coordinators listen, by index.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub fn etcd(&self) -> &Etcd {
        self.etcd.as_ref().expect("this fleet is on the embedded store")
    }

    /// Any program, in the fleet's folder and environment. Flags override the `USHER_*` variables.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let path =
            format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.dir()).env("PATH", path).env("HOME", self.dir());
        command.env("USHER_DATA_DIR", self.path("data"));
        if !self.addresses.is_empty() {
            let addresses: Vec<_> = self.addresses.iter().map(SocketAddr::to_string).collect();
            command.env("USHER_COORDINATOR", addresses.join(",")).env("USHER_INSECURE", "true");
        }
        command
    }

    /// `usher ARGS`, to adjust and then give to [`Self::spawn_as`] or [`Output::of`].
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(usher());
        command.args(args);
        command
    }

    /// Runs `usher ARGS` to its end, whatever its exit status.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// Starts `usher ARGS` in the background.
    pub fn spawn(&self, args: &[&str]) -> Arc<Process> {
        self.spawn_as(&format!("usher {}", args.join(" ")), &mut self.command(args))
    }

    /// Starts a command in the background. The fleet keeps it, so the result may be dropped.
    pub fn spawn_as(&self, name: &str, command: &mut Command) -> Arc<Process> {
        let process = Arc::new(Process::spawn(name, command));
        self.processes().push((name.into(), process.clone()));
        process
    }

    /// Starts a coordinator, or starts it again on its port and data. Does not wait for it.
    pub fn start_coordinator(&self, index: usize) -> Arc<Process> {
        self.spawn_as(&format!("coordinator {index}"), &mut self.coordinator_command(index))
    }

    /// Its data is in the folder `coordinator-INDEX`.
    pub fn coordinator_command(&self, index: usize) -> Command {
        let mut command =
            self.command(&["coordinator", "--listen", &self.addresses[index].to_string()]);
        command.args(&self.coordinator_args).env_remove("USHER_COORDINATOR");
        command.env("USHER_DATA_DIR", self.path(&format!("coordinator-{index}")));
        command
    }

    /// The latest process of a coordinator.
    pub fn coordinator(&self, index: usize) -> Arc<Process> {
        self.process(&format!("coordinator {index}"))
    }

    /// Starts an agent, or starts it again on its data, and waits until the leader lists its node.
    pub fn agent(&self, node: &str) -> Arc<Process> {
        self.agent_with(node, &[])
    }

    /// [`Self::agent`] with more flags, such as `--label`, or `--coordinator` with a relay's address.
    pub fn agent_with(&self, node: &str, args: &[&str]) -> Arc<Process> {
        let agent = self.spawn_as(&format!("agent {node}"), &mut self.agent_command(node, args));
        agent.wait_until("its node is listed", || self.lists_node(node));
        agent
    }

    /// Its data is in the folder `agent-NODE`, and its address is `127.0.0.1` unless `args` has one.
    pub fn agent_command(&self, node: &str, args: &[&str]) -> Command {
        let mut command = self.command(&["agent", "--node", node]);
        command.args(args).env("USHER_DATA_DIR", self.path(&format!("agent-{node}")));
        if !args.iter().any(|arg| arg.starts_with("--address")) {
            command.args(["--address", "127.0.0.1"]);
        }
        command
    }

    /// The latest process of this name: `agent NODE`, or what [`Self::spawn_as`] was given.
    #[track_caller]
    pub fn process(&self, name: &str) -> Arc<Process> {
        let found = self.processes().iter().rfind(|(known, _)| known == name).cloned();
        found.unwrap_or_else(|| panic!("the fleet has no process named {name:?}")).1
    }

    fn processes(&self) -> MutexGuard<'_, Vec<(String, Arc<Process>)>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs while the test panics, so each of these prints its output as it is dropped.
    fn show_state(&self) {
        let asked = [&["status"][..], &["router", "list"], &["events"]]
            .map(|args| Process::spawn(&args.join(" "), &mut self.command(args)));
        let start = Instant::now();
        while asked.iter().any(Process::is_running) && start.elapsed() < Duration::from_secs(3) {
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if thread::panicking() && !self.addresses.is_empty() {
            self.show_state();
        }
        self.processes().clear();
        pids::kill_users_of(self.dir());
        usher_process::sweep();
        if thread::panicking() {
            show_logs(self.dir());
        }
    }
}

/// Prints the end of every log that a shim wrote under `dir`.
fn show_logs(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            show_logs(&path);
        } else if entry.file_name().to_string_lossy().contains("log") && path.is_file() {
            let log = fs::read(&path).unwrap_or_default();
            let end = String::from_utf8_lossy(&log[log.len().saturating_sub(4000)..]);
            eprintln!("----- {}\n{end}", path.display());
        }
    }
}
