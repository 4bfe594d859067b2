//! A real nginx with one upstream, whose servers are in a file of their own. It never retries, and
//! keeps no client's connection alive, since a reload would close it under the next request.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Process, TempDir, address, http, pids, temp_dir, tool};

#[derive(Debug)]
pub struct Nginx {
    master: Process,
    address: SocketAddr,
    dir: TempDir,
}

impl Nginx {
    /// Starts with no server in the upstream.
    pub fn start() -> Self {
        Self::start_with("", "")
    }

    /// With more directives at the top level, and in the `server` block.
    pub fn start_with(main: &str, server: &str) -> Self {
        let (dir, address) = (temp_dir(), address());
        let config = format!(
            "daemon off;
            user nobody nogroup;
            worker_processes 1;
            pid nginx.pid;
            error_log stderr notice;
            {main}
            events {{}}
            http {{
                access_log off;
                client_body_temp_path temp;
                proxy_temp_path temp;
                fastcgi_temp_path temp;
                uwsgi_temp_path temp;
                scgi_temp_path temp;
                keepalive_timeout 0;
                proxy_http_version 1.1;
                proxy_next_upstream off;
                proxy_read_timeout 120s;
                upstream web {{ include upstream.conf; }}
                server {{
                    listen {address};
                    location = /nginx-worker {{ return 200 $pid; }}
                    location / {{ proxy_pass http://web; }}
                    {server}
                }}
            }}\n"
        );
        fs::write(dir.path().join("nginx.conf"), config).expect("nginx.conf");
        fs::write(dir.path().join("upstream.conf"), "server 127.0.0.1:1 down;\n")
            .expect("upstream.conf");
        Self { master: spawn(&dir, address), address, dir }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir.path().join("nginx.conf")
    }

    pub fn upstream_file(&self) -> PathBuf {
        self.dir.path().join("upstream.conf")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.dir.path().join("nginx.pid")
    }

    pub fn master(&self) -> &Process {
        &self.master
    }

    /// Current and old.
    pub fn workers(&self) -> Vec<u32> {
        pids::children(self.master.pid())
    }

    /// How many reloads the master has attempted.
    pub fn reloads(&self) -> usize {
        self.master.stderr().matches(": reconfiguring").count()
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
        self.master = spawn(&self.dir, self.address);
    }
}

fn spawn(dir: &TempDir, address: SocketAddr) -> Process {
    let mut command = tool("nginx");
    // nginx writes its master's title over its environment, and cuts it short if there is none.
    command.env_clear().env("ROOM_FOR_THE_TITLE", "-".repeat(64));
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
    let master = Process::spawn("nginx", &mut command);
    master.wait_until("it answers", || http::get(address, "/nginx-worker").is_ok());
    master
}
