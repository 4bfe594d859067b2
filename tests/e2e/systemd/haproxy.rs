//! Debian's `haproxy.service`, configured as the manual says. It never retries.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;

use usher_testkit::{Systemd, wait};

pub const SOCKET: &str = "/run/haproxy/admin.sock";
pub const MASTER_SOCKET: &str = "/run/haproxy-master.sock";
pub const CONFIG: &str = "/etc/haproxy/haproxy.cfg";

/// Starts it with a frontend and an empty backend for each name.
pub fn start(systemd: &Systemd, backends: &[(&str, SocketAddr)]) {
    let mut config = format!(
        "global
    stats socket {SOCKET} mode 660 level admin
    user haproxy
    group haproxy
    maxconn 400

defaults
    mode http
    option idle-close-on-response
    retries 0
    timeout connect 5s
    timeout client 50s
    timeout server 50s
    timeout http-keep-alive 20s
"
    );
    for (name, address) in backends {
        config += &format!(
            "
frontend to-{name}
    bind {address}
    default_backend {name}

backend {name}
    balance roundrobin
"
        );
    }
    systemd.write(CONFIG, &config);
    let unit = std::fs::read_to_string("/lib/systemd/system/haproxy.service");
    systemd.unit("haproxy.service", &unit.expect("the unit of Debian's haproxy package"));
    // The sandbox has no /dev/log, and no tmpfiles.d to make the socket's folder.
    let sandbox = "[Service]\nBindReadOnlyPaths=\nRuntimeDirectory=haproxy\n";
    systemd.unit("haproxy.service.d/sandbox.conf", sandbox);
    systemd.ctl(&["start", "haproxy"]);
}

/// Runs `systemctl reload haproxy`, which only sends a signal, and waits for the new worker.
pub fn reload(systemd: &Systemd) {
    let old = wait::some("HAProxy has a worker", || worker(systemd));
    systemd.ctl(&["reload", "haproxy"]);
    wait::until("HAProxy has a new worker", || worker(systemd).is_some_and(|new| new != old));
}

/// The current worker's pid. The master does not answer while it reloads.
fn worker(systemd: &Systemd) -> Option<u32> {
    let mut master = UnixStream::connect(systemd.path(MASTER_SOCKET)).ok()?;
    master.set_read_timeout(Some(wait::BOUND)).ok()?;
    master.write_all(b"@1 show info\n").ok()?;
    master.shutdown(Shutdown::Write).ok()?;
    let mut info = String::new();
    master.read_to_string(&mut info).ok()?;
    info.lines().find_map(|line| line.strip_prefix("Pid: ")?.parse().ok())
}
