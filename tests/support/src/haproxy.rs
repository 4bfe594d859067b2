//! A real HAProxy in master-worker mode, with one frontend and the backend `web`. It never retries, and
//! by default a reload closes no connection under a client.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Process, Signal, TempDir, address, pids, temp_dir, tool, wait};

/// HAProxy 3.0 may never answer a question that overlaps a reload, so a poll soon asks again.
const POLL_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct HaproxyOptions {
    /// Of the runtime socket, with any more of its options.
    pub level: &'static str,
    /// More lines of `global`.
    pub global: &'static str,
    /// More lines of `defaults`.
    pub defaults: &'static str,
    /// Whether the whole configuration is in the server file, as in Debian's package.
    pub one_file: bool,
    /// The lines of the backend.
    pub backend: String,
    pub threads: usize,
    /// Near this limit HAProxy stops keeping its connections to servers.
    pub max_connections: usize,
}

impl Default for HaproxyOptions {
    fn default() -> Self {
        Self {
            level: "admin",
            global: "",
            defaults: "option idle-close-on-response",
            one_file: false,
            backend: "balance roundrobin".into(),
            threads: 1,
            max_connections: 200,
        }
    }
}

#[derive(Debug)]
pub struct Haproxy {
    master: Process,
    address: SocketAddr,
    dir: TempDir,
}

impl Haproxy {
    pub fn start() -> Self {
        Self::start_with(&HaproxyOptions::default())
    }

    pub fn start_with(options: &HaproxyOptions) -> Self {
        let HaproxyOptions { level, global, defaults, one_file, backend, threads, max_connections } =
            options;
        let (dir, address) = (temp_dir(), address());
        let path = dir.path().display();
        let config = format!(
            "global
                nbthread {threads}
                maxconn {max_connections}
                stats socket {path}/admin.sock level {level}
                {global}
            defaults
                mode http
                retries 0
                timeout connect 60s
                timeout client 120s
                timeout server 120s
                {defaults}
            frontend front
                bind {address}
                default_backend web\n"
        );
        let (first, second) = if *one_file { ("", &*config) } else { (&*config, "") };
        fs::write(dir.path().join("haproxy.cfg"), first).expect("haproxy.cfg");
        fs::write(dir.path().join("web.cfg"), format!("{second}backend web\n    {backend}\n"))
            .expect("web.cfg");
        let haproxy = Self { master: spawn(&dir), address, dir };
        haproxy.wait_for_worker(&[]);
        haproxy
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("admin.sock")
    }

    pub fn master_socket(&self) -> PathBuf {
        self.dir.path().join("master.sock")
    }

    /// The configuration file that holds the backend.
    pub fn server_file(&self) -> PathBuf {
        self.dir.path().join("web.cfg")
    }

    pub fn master(&self) -> &Process {
        &self.master
    }

    /// Sends one line to the runtime socket and returns the answer.
    #[track_caller]
    pub fn command(&self, line: &str) -> String {
        ask(self.socket(), line, wait::BOUND).expect("HAProxy's socket")
    }

    /// The addresses that the current worker sends new requests to, sorted.
    pub fn serving(&self) -> Vec<SocketAddr> {
        let state = self.command("show servers state web");
        let servers = state.lines().filter_map(|line| {
            let fields: Vec<&str> = line.split(' ').collect();
            let server =
                SocketAddr::new(fields.get(4)?.parse().ok()?, fields.get(18)?.parse().ok()?);
            (fields[6] == "0").then_some(server)
        });
        let mut servers: Vec<_> = servers.collect();
        servers.sort();
        servers
    }

    /// Reloads, and waits until a new worker answers. Old ones stay while they have requests.
    pub fn reload(&self) {
        let old = self.workers();
        self.master.signal(Signal::USR2);
        self.wait_for_worker(&old);
        // Until then an old worker shares the listeners, the runtime socket included.
        for pid in old {
            self.master.wait_until("the old worker has stopped listening", || {
                let info = ask(self.master_socket(), &format!("@!{pid} show info"), POLL_LIMIT);
                !pids::is_running(pid) || info.is_ok_and(|info| info.contains("Stopping: 1"))
            });
        }
    }

    /// Kills the master and its workers.
    pub fn kill(&self) {
        if self.master.is_running() {
            pids::kill_tree(self.master.pid());
        }
    }

    /// Kills it if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        self.master = spawn(&self.dir);
        self.wait_for_worker(&[]);
    }

    /// Current and old.
    pub fn workers(&self) -> Vec<u32> {
        pids::children(self.master.pid())
    }

    fn wait_for_worker(&self, old: &[u32]) {
        // The master answers only once it has told the old workers to stop, and can reload again.
        self.master.wait_until("a new worker answers", || {
            let pid = |info: io::Result<String>| {
                info.ok()?.lines().find_map(|line| line.strip_prefix("Pid: ")?.parse::<u32>().ok())
            };
            pid(ask(self.master_socket(), "@1 show info", POLL_LIMIT)).is_some_and(|new| {
                !old.contains(&new) && pid(ask(self.socket(), "show info", POLL_LIMIT)) == Some(new)
            })
        });
    }
}

fn spawn(dir: &TempDir) -> Process {
    let mut command = tool("haproxy");
    command.env_clear().current_dir(dir).args(["-W", "-db", "-f", "haproxy.cfg", "-f", "web.cfg"]);
    Process::spawn("haproxy", command.arg("-S").arg(dir.path().join("master.sock")))
}

fn ask(socket: PathBuf, line: &str, limit: Duration) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(limit))?;
    stream.write_all(format!("{line}\n").as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}
