//! A machine with systemd and usher's package.
//!
//! ```ignore
//! let host = Host::boot(); // its coordinator leads, and `host.fleet` runs commands against it
//! let front = host.start_router("front");
//! host.wrap("web", usher_testkit::address(), "", "server");
//! host.systemd.ctl(&["start", "web", "usher-agent"]);
//! ```
//!
//! The agent's node is `a`. Units work in the fleet's folder, so [`Fleet::hold`] reaches their servers.
//! The pids that those report are the sandbox's: give them to [`Systemd::is_running`].

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use usher_testkit::{Systemd, wait};

use crate::harness::{Builder, Fleet};

pub struct Host {
    /// Dropped first, so that a failing test can still ask the coordinator for its state.
    pub fleet: Fleet,
    pub systemd: Systemd,
}

impl Host {
    /// With `usher-coordinator` started, and no other unit.
    pub fn boot() -> Self {
        let fleet = Builder::default().prepare();
        let programs = ["bin/usher", "bin/server"].map(|name| fleet.path(name));
        let systemd = Systemd::boot(&programs, fleet.dir());
        for file in fs::read_dir(deploy("systemd")).unwrap().map(Result::unwrap) {
            systemd.unit(file.file_name().to_str().unwrap(), &shipped(&file.path()));
        }
        let host = Self { fleet, systemd };
        let listen = host.fleet.addresses()[0];
        host.configure("coordinator", &format!("--listen {listen} --node-ttl 2m"));
        host.configure("agent", "--node a --address 127.0.0.1");
        let folder = format!("[Service]\nWorkingDirectory={}\n", host.fleet.dir().display());
        host.systemd.unit("usher-agent.service.d/folder.conf", &folder);
        host.systemd.ctl(&["start", "usher-coordinator"]);
        host.fleet.leader();
        host
    }

    /// Writes `/etc/usher/NAME.env`.
    pub fn configure(&self, name: &str, args: &str) {
        let text = format!("ARGS=\"{args}\"\n{}\n", self.connection().join("\n"));
        self.systemd.write(&format!("/etc/usher/{name}.env"), &text);
    }

    /// Starts `usher-router@NAME` as the built-in proxy of `shop/web`, and returns where it listens.
    pub fn start_router(&self, name: &str) -> SocketAddr {
        let front = usher_testkit::address();
        let args = format!("http --service shop/web --id {name} --listen {front}");
        self.configure(&format!("router-{name}"), &args);
        self.systemd.ctl(&["start", &format!("usher-router@{name}")]);
        self.fleet.wait_for_text(&["router", "list"], name);
        front
    }

    /// Makes `NAME.service` an instance of `shop/web`, with the drop-in edited as it says to.
    pub fn wrap(&self, name: &str, at: SocketAddr, flags: &str, command: &str) {
        self.wrap_unit(name, "", at, flags, command);
    }

    /// [`Self::wrap`], around a unit that has these `settings` of its own.
    pub fn wrap_unit(
        &self,
        name: &str,
        settings: &str,
        at: SocketAddr,
        flags: &str,
        command: &str,
    ) {
        let dir = self.fleet.dir().display();
        let unit = format!("[Service]\nWorkingDirectory={dir}\nExecStart={command}\n{settings}\n");
        self.systemd.unit(&format!("{name}.service"), &unit);
        let port = at.port();
        let edit = |line: &str| match line {
            _ if line.starts_with("Environment=") => {
                format!("Environment={}\n", self.connection().join(" "))
            }
            _ if line.starts_with("ExecStart=usher exec ") => format!(
                "ExecStart=usher exec --service shop/web --port {port} --ready-timeout 30s {flags} \
                 -- {command}\n"
            ),
            _ => format!("{line}\n"),
        };
        let drop_in: String =
            shipped(&deploy("systemd/usher-exec.conf")).lines().map(edit).collect();
        self.systemd.unit(&format!("{name}.service.d/usher.conf"), &drop_in);
    }

    /// Waits until so many servers have answered through a router.
    #[track_caller]
    pub fn wait_for_backends(&self, front: SocketAddr, count: usize) {
        let mut seen = BTreeSet::new();
        wait::until("the router uses every endpoint", || {
            let answer = usher_testkit::http::get(front, "/").ok().filter(|it| it.status == 200);
            seen.extend(answer.map(|answer| answer.body));
            seen.len() == count
        });
    }

    /// Requires that `systemctl ORDER web` lets a request in flight finish.
    #[track_caller]
    pub fn drains_at(&self, order: &str, front: SocketAddr) {
        let slow = self.fleet.hold(front, "slow");
        let systemctl = self.systemd.spawn_ctl(&[order, "web"]);
        self.fleet.wait_for_endpoints("shop/web", 0);
        slow.release().unwrap();
        assert!(systemctl.wait().success());
        assert_eq!(self.fleet.drain_outcomes("shop"), ["clean"]);
    }

    fn connection(&self) -> [String; 2] {
        [format!("USHER_COORDINATOR={}", self.fleet.addresses()[0]), "USHER_INSECURE=true".into()]
    }
}

impl Drop for Host {
    /// Before the fleet is dropped, which kills the sandbox.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.systemd.print_journal();
        }
    }
}

/// `$USHER_TEST_DEPLOY` names the `deploy` folder that belongs to `$USHER_TEST_BINARY`.
pub fn deploy(path: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    env::var_os("USHER_TEST_DEPLOY").map_or(own, PathBuf::from).join(path)
}

fn shipped(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}
