//! The example on three nodes. Each agent works in a folder of its own, which stands for `/srv/shop`.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use serde_json::Value;
use usher_testkit::{http, port, postgres_path, postgres_user, wait};

use crate::harness::{Fleet, Output};

pub const NODES: [&str; 3] = ["a", "b", "c"];
const HOSTS: [[u8; 4]; 3] = [[127, 0, 0, 2], [127, 0, 0, 3], [127, 0, 0, 4]];
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/shop");

pub struct Stack {
    pub fleet: Fleet,
    port: u16,
}

impl Stack {
    pub fn install() -> Self {
        let stack = Self { fleet: Fleet::start(), port: port() };
        let fleet = &stack.fleet;
        fs::set_permissions(fleet.dir(), Permissions::from_mode(0o755)).unwrap();
        for file in fs::read_dir(EXAMPLE).unwrap().flatten().filter(|it| it.path().is_file()) {
            fs::copy(file.path(), fleet.dir().join(file.file_name())).unwrap();
        }
        for (node, front) in NODES.into_iter().zip(stack.fronts()) {
            let secrets = format!("{node}/secrets.env");
            fleet.write(&secrets, "PGPASSWORD='open \"sesame\"'\n");
            fs::set_permissions(fleet.path(&secrets), Permissions::from_mode(0o600)).unwrap();
            fs::set_permissions(fleet.path(node), Permissions::from_mode(0o755)).unwrap();
            let flags = [&*format!("--address={}", front.ip()), &format!("--label=host={node}")];
            let mut agent = fleet.agent_command(node, &flags);
            fleet.spawn_as(&format!("agent {node}"), agent.current_dir(fleet.path(node)));
            fleet.wait_for_text(&["node", "list"], &format!("host={node}"));
        }

        let own = Output::of(fleet.program("id").arg("-un")).stdout;
        let user = postgres_user().unwrap_or(own.trim());
        let group = Output::of(fleet.program("id").args(["-gn", user])).stdout;
        let (user, group) = (format!("--var=user={user}"), format!("--var=group={}", group.trim()));
        let bin = format!("--var=bin={}", postgres_path("initdb").parent().unwrap().display());
        let [database, shop] = [port(), stack.port].map(|port| format!("--var=port={port}"));
        fleet.ok(&["apply", "database.yaml", "--var=home=.", &user, &database, &bin]);
        fleet.ok(&["apply", "shop.yaml", "--var=home=.", &user, &group, &shop]);
        stack
    }

    /// Where each node's HAProxy listens.
    pub fn fronts(&self) -> [SocketAddr; 3] {
        HOSTS.map(|host| (host, self.port).into())
    }

    pub fn apply(&self, plan: &str, flags: &[&str]) -> Output {
        self.fleet.run(&[&["apply", &format!("{plan}.yaml"), "--reuse-vars"], flags].concat())
    }

    #[track_caller]
    pub fn page(&self) -> Value {
        page(self.fronts()[0])
    }

    #[track_caller]
    pub fn assert_each_web(&self, key: &str, expected: impl Into<Value>) {
        let (endpoints, expected) = (self.fleet.endpoints("shop/web"), expected.into());
        assert!(endpoints.len() >= 3, "{endpoints:?}");
        for endpoint in endpoints {
            assert_eq!(page(endpoint)[key], expected, "{endpoint}");
        }
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        let url = format!("postgres://shop@{}/shop", self.fleet.endpoints("database/postgres")[0]);
        let psql = postgres_path("psql").display().to_string();
        self.fleet.ok(&["run", "database/postgres", "--", &psql, "-XAtc", query, &url]).stdout
    }

    pub fn ask_haproxy(&self, node: &str, command: &str) -> String {
        let path = self.fleet.path(&format!("{node}/haproxy/admin.sock"));
        let (mut socket, mut answer) = (UnixStream::connect(path).unwrap(), String::new());
        socket.set_read_timeout(Some(wait::BOUND)).unwrap();
        socket.write_all(format!("{command}\n").as_bytes()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }

    /// Whether the shop has this condition, and why.
    pub fn condition(&self, name: &str) -> (bool, String) {
        let status = self.fleet.json(&["status", "shop"]);
        let found = status["conditions"].as_array().unwrap().iter().find(|it| it["type"] == name);
        (found.unwrap()["status"] == true, text(&found.unwrap()["reason"]))
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        wait::matching("the shop is well", || self.condition("Degraded"), |(is, _)| !is);
        for front in self.fronts() {
            wait::until("HAProxy has a server", || {
                http::get(front, "/healthz").is_ok_and(|it| it.status == 200)
            });
        }
    }

    pub fn pids(&self, step: &str) -> Vec<Value> {
        self.instances(step).iter().map(|it| it["pid"].clone()).collect()
    }

    /// The node of each instance, sorted.
    pub fn nodes(&self, step: &str) -> Vec<String> {
        let mut nodes: Vec<_> = self.instances(step).iter().map(|it| text(&it["node"])).collect();
        nodes.sort();
        nodes
    }

    /// What each instance has under this name in its `$USHER_FILES`.
    #[track_caller]
    pub fn files(&self, step: &str, name: &str) -> Vec<String> {
        let read = |instance: &Value| {
            let (node, id) = (text(&instance["node"]), text(&instance["id"]).replace('/', "."));
            let path = format!("agent-{node}/files/{node}/{id}/files/{name}");
            fs::read_to_string(self.fleet.path(&path)).expect(&path)
        };
        self.instances(step).iter().map(read).collect()
    }

    /// Those of `PLAN/STEP` that are not on their way out. There is at least one.
    fn instances(&self, step: &str) -> Vec<Value> {
        let (plan, name) = step.split_once('/').unwrap();
        let status = self.fleet.json(&["status", plan]);
        let step = status["steps"].as_array().unwrap().iter().find(|it| it["name"] == name);
        let mut instances = step.unwrap()["instances"].as_array().unwrap().clone();
        instances.retain(|it| it["state"] != "stopping");
        assert!(!instances.is_empty(), "{status}");
        instances
    }
}

#[track_caller]
fn page(at: SocketAddr) -> Value {
    let body = http::get(at, "/").unwrap().body;
    serde_json::from_str(&body).expect(&body)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
