//! What systemd means for a unit's main process, where `usher exec` stands in for the server.

use std::env;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use usher_process::Launch;

use super::relay::{self, Relay};
use crate::driver::Home;

const PATIENCE: Duration = Duration::from_secs(5);
pub(super) const BYPASSED: &str =
    "systemd sent it SIGTERM before it was drained; set KillMode=mixed in its unit";

/// Runs `command` with the sockets and the watchdog that systemd gave to this process.
pub(super) fn home(command: Vec<OsString>, relay: Option<&Relay>) -> Home {
    let own = std::process::id().to_string();
    let names_us = |variable: &&str| env::var(variable).is_ok_and(|pid| pid == own);
    let ours: Vec<_> = ["LISTEN_PID", "WATCHDOG_PID"].into_iter().filter(names_us).collect();
    let mut words = Vec::new();
    if !ours.is_empty() {
        // A server ignores both unless they hold its pid, which is known only after the fork.
        let pids: String = ours.iter().map(|variable| format!(" {variable}=$$")).collect();
        let script = format!("export{pids}; unset LISTEN_PIDFDID; exec \"$@\"");
        words.extend(["/bin/sh", "-c", &script, "usher exec"].map(OsString::from));
    }
    words.extend(command);
    let launch = Launch::argv(words).envs(relay.map(|relay| (relay::VARIABLE, &relay.name)));
    Home::Foreground { launch: Box::new(launch), inherits_port: ours.contains(&"LISTEN_PID") }
}

/// Whether systemd says that it stops this unit by signalling all its processes, as it does by
/// default. Warns unless this is no systemd service, or one whose command is known to be spared.
pub(super) async fn check_kill_mode() -> bool {
    // A desktop's terminals are services too, and hand the variable down.
    if env::var_os("INVOCATION_ID").is_none() || std::io::stdin().is_terminal() {
        return false;
    }
    let mode = show("KillMode").await;
    if let Some(warning) = warning(&mode) {
        tracing::warn!("{warning}");
    }
    mode == "control-group"
}

/// For a SIGTERM in a unit that [`check_kill_mode`] found wanting. The unit may have been mended
/// since, or the signal may be someone else's. No answer means that `systemctl` got the signal too.
pub(super) async fn has_signalled_all() -> bool {
    let (mode, state) = tokio::join!(show("KillMode"), show("ActiveState"));
    matches!(&*mode, "control-group" | "") && matches!(&*state, "deactivating" | "")
}

/// A property of this process's unit. Empty if systemd cannot be asked.
async fn show(property: &str) -> String {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some((manager, unit)) = own_unit(&cgroups) else { return String::new() };
    let show = ["systemctl", manager, "show", "--property", property, "--value", "--", unit];
    // Newer versions of systemctl tell whoever listens how they ended.
    let launch = Launch::argv(show).env(relay::VARIABLE, "");
    launch.run(PATIENCE).await.stdout.trim().to_owned()
}

fn warning(mode: &str) -> Option<&'static str> {
    match mode {
        "mixed" | "process" | "none" => None,
        "control-group" => Some(
            "systemd will send SIGTERM straight to the command, before it is drained; set \
             KillMode=mixed in this unit's [Service] section",
        ),
        _ => Some(
            "cannot ask systemd how it stops this unit; unless it has KillMode=mixed, the command \
             gets SIGTERM before it is drained",
        ),
    }
}

/// The flag that selects its manager, and its name.
fn own_unit(cgroups: &str) -> Option<(&'static str, &str)> {
    let mut paths = cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.find_map(|path| {
        let mut services = path.rsplit('/').filter(|name| name.ends_with(".service"));
        let unit = services.next()?;
        let of_user = services.any(|name| name.starts_with("user@"));
        Some((if of_user { "--user" } else { "--system" }, unit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_is_read_from_either_kind_of_cgroup() {
        let of_user = "0::/user.slice/user-7.slice/user@7.service/app.slice/web@1.service\n";
        assert_eq!(own_unit(of_user), Some(("--user", "web@1.service")));
        let version_1 = "3:cpu:/\n1:name=systemd:/system.slice/web.service/payload\n";
        assert_eq!(own_unit(version_1), Some(("--system", "web.service")));
        assert_eq!(own_unit("0::/\n"), None);
    }

    #[test]
    fn only_a_mode_known_to_spare_the_command_gets_no_warning() {
        let warned = ["mixed", "process", "control-group", ""].map(|mode| warning(mode).is_some());
        assert_eq!(warned, [false, false, true, true]);
    }
}
