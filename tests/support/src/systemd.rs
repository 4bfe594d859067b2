//! A real systemd, as PID 1 of a sandbox that bubblewrap makes. It needs root and a cgroup2 mount.
//!
//! The sandbox has its own processes, cgroups and files, with this machine's `/usr` read-only. It
//! shares the test's network, which it has no capability to change. It knows none of this machine's
//! units: only a journal, and empty targets for other units to be ordered by.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Cgroup, Process, TempDir, pids, temp_dir, tool, tool_path, wait};

const UNITS: &str = "/etc/systemd/system";
const TARGETS: [&str; 5] = ["sysinit", "basic", "network-online", "multi-user", "shutdown"];
/// Enough to run units as other users and in sandboxes of their own.
const CAPABILITIES: &str =
    "CHOWN DAC_OVERRIDE FOWNER KILL SETGID SETUID SETPCAP SYS_ADMIN SYS_CHROOT SYS_PTRACE";
const JOURNAL_SOCKET: &str = "[Socket]
ListenDatagram=/run/systemd/journal/socket
ListenStream=/run/systemd/journal/stdout
PassCredentials=yes";
const JOURNAL_SERVICE: &str = "Requires=systemd-journald.socket
After=systemd-journald.socket
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
FileDescriptorStoreMax=1024
StandardOutput=null";
/// How much of the journal a failing test prints.
const PRINTED_LINES: &str = "--lines=200";

/// Paths and pids that its methods take and return are those inside the sandbox.
#[derive(Debug)]
pub struct Systemd {
    /// Its pid outside the sandbox.
    init: u32,
    _sandbox: Process,
    _group: Cgroup,
    root: TempDir,
}

impl Systemd {
    /// Boots it. Each of `programs` appears in `/usr/local/bin` under its own file name, and the
    /// folder `shared` at its own path.
    #[track_caller]
    pub fn boot(programs: &[PathBuf], shared: &Path) -> Self {
        let root = temp_dir();
        furnish(root.path());
        let group = Cgroup::create(root.path());

        // bubblewrap makes the group that it starts in the root of the sandbox's cgroups.
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#]).arg(&group.0);
        command.env_clear().env("container", "bwrap").env("SYSTEMD_UNIT_PATH", UNITS);
        command.arg(tool_path("bwrap")).args(["--as-pid-1", "--die-with-parent"]);
        command.args(["pid", "ipc", "uts", "cgroup"].map(|kind| format!("--unshare-{kind}")));
        command.args(["--cap-drop", "ALL"]);
        for capability in CAPABILITIES.split(' ') {
            command.arg("--cap-add").arg(format!("CAP_{capability}"));
        }
        command.arg("--bind").arg(root.path()).args(["/", "--ro-bind", "/usr", "/usr"]);
        command.args(["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]);
        for empty in ["/usr/local", "/usr/lib/systemd/system-generators", "/run", "/sys"] {
            command.args(["--tmpfs", empty]);
        }
        command.arg("--bind").arg(&group.0).arg("/sys/fs/cgroup");
        command.arg("--bind").args([shared, shared]).args(["--dir", "/usr/local/bin"]);
        for program in programs {
            let name = program.file_name().expect("a program has a name");
            command.arg("--ro-bind").arg(program).arg(Path::new("/usr/local/bin").join(name));
        }
        let sandbox = Process::spawn("systemd", command.arg("/lib/systemd/systemd"));

        let mut init = None;
        sandbox.wait_until("it listens", || {
            init = pids::children(sandbox.pid()).into_iter().find(|pid| {
                // Until bubblewrap has executed systemd, the root is still this machine's.
                fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "systemd\n")
                    && Path::new(&format!("/proc/{pid}/root/run/systemd/private")).exists()
            });
            init.is_some()
        });
        let init = init.expect("it was waited for");
        let systemd = Self { init, _sandbox: sandbox, _group: group, root };
        wait::until("the journal runs", || {
            systemd.spawn_ctl(&["start", "default.target"]).wait().success()
        });
        systemd
    }

    /// Writes a file that is not under `/usr` or `/run`.
    pub fn write(&self, path: &str, text: &str) {
        write(self.root.path(), path, text);
    }

    /// Writes a unit, or a drop-in such as `web.service.d/usher.conf`. A unit that systemd has
    /// loaded already needs a `daemon-reload`.
    pub fn unit(&self, name: &str, text: &str) {
        self.write(&format!("{UNITS}/{name}"), text);
    }

    /// Where the test can reach one of the sandbox's files or sockets.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    /// A command that runs in the sandbox, outside any unit.
    pub fn command(&self, program: &str) -> Command {
        let mut command = tool("nsenter");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin");
        command.arg(format!("--target={}", self.init));
        command.args(["--mount", "--pid", "--uts", "--root", "--wd", "--", program]);
        command
    }

    /// Runs `systemctl ARGS`, which must succeed, and returns its output.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> String {
        let systemctl = self.spawn_ctl(args);
        assert!(systemctl.wait().success(), "systemctl {args:?} failed");
        systemctl.stdout().trim_end().to_owned()
    }

    /// Starts `systemctl ARGS` in the background.
    pub fn spawn_ctl(&self, args: &[&str]) -> Process {
        let name = format!("systemctl {}", args.join(" "));
        Process::spawn(&name, self.command("systemctl").args(args))
    }

    /// One property of a unit, such as `MainPID` or `ActiveState`.
    #[track_caller]
    pub fn show(&self, unit: &str, property: &str) -> String {
        self.ctl(&["show", "--value", "--property", property, unit])
    }

    /// Begins to stop every unit, in the order of a reboot. The result ends when they have stopped.
    /// systemd itself stays, to be asked how it went.
    pub fn shut_down(&self) -> Process {
        self.spawn_ctl(&["start", "--job-mode=replace-irreversibly", "shutdown.target"])
    }

    /// What a unit has written so far, and what systemd has said of it.
    #[track_caller]
    pub fn journal(&self, unit: &str) -> String {
        let mut command = self.command("journalctl");
        let journal = Process::spawn("journalctl", command.args(["--output=cat", "--unit", unit]));
        journal.wait();
        journal.stdout()
    }

    pub fn is_running(&self, pid: u32) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/root/proc/{pid}/stat", self.init));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    }

    /// Prints the end of the whole journal, for a test that is failing. It does not panic.
    pub fn print_journal(&self) {
        let mut command = self.command("journalctl");
        if let Ok(journal) = command.args(["--output=short-precise", PRINTED_LINES]).output() {
            eprintln!("----- the journal\n{}", String::from_utf8_lossy(&journal.stdout));
        }
    }
}

fn furnish(root: &Path) {
    fs::set_permissions(root, fs::Permissions::from_mode(0o755)).expect("an open root");
    for name in ["bin", "sbin", "lib", "lib64"] {
        symlink(Path::new("usr").join(name), root.join(name)).expect("a link into /usr");
    }
    for name in ["etc", "root", "tmp", "var/lib", "var/tmp"] {
        fs::create_dir_all(root.join(name)).expect("a folder");
    }
    fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777)).expect("a /tmp");
    for name in ["etc/passwd", "etc/group"] {
        fs::copy(Path::new("/").join(name), root.join(name)).expect("the user database");
    }
    // The kernel's log and its auditing are this machine's.
    write(root, "/etc/systemd/journald.conf", "[Journal]\nAudit=\nReadKMsg=no\n");
    let unit = |name: &str, rest: &str| {
        write(
            root,
            &format!("{UNITS}/{name}"),
            &format!("[Unit]\nDefaultDependencies=no\n{rest}\n"),
        );
    };
    TARGETS.iter().for_each(|name| unit(&format!("{name}.target"), ""));
    unit("default.target", "Requires=systemd-journald.service\nAfter=systemd-journald.service");
    unit("systemd-journald.socket", JOURNAL_SOCKET);
    unit("systemd-journald.service", JOURNAL_SERVICE);
}

fn write(root: &Path, path: &str, text: &str) {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().expect("a file is in a folder")).expect("a folder");
    fs::write(path, text).expect("a file in the sandbox");
}
