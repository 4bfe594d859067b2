//! The memory of an agent and its shims, beside supervisord with the same services.

use std::fs::File;
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};
use usher_testkit::{http, pids, tool_path, wait};

use crate::figures::{Bound, Samples, Targets};
use crate::harness::{Fleet, Store};
use crate::usage;

const SERVICES: usize = 20;

/// Each first writes 1 MB of output, which fills whatever buffers carry it to the log.
const SERVICE: &str = "seq 160000; exec server";

/// Time for several probes and heartbeats.
const SETTLE: Duration = Duration::from_secs(10);

pub fn run(targets: &mut Targets) {
    evict(env!("CARGO_BIN_EXE_usher"));
    let fleet = Fleet::on(Store::DurableEtcd);
    let supervisord = start_supervisord(&fleet);
    let agent = fleet.agent("a").pid();
    let service = |index| {
        format!("  web{index}: {{run: '{SERVICE}', port: auto, ready: {{http: /healthz}}}}\n")
    };
    let services: String = (0..SERVICES).map(service).collect();
    fleet.apply(&format!("name: shop\nservices:\n{services}"));
    sleep(SETTLE);

    let shims = pids::children(agent);
    assert_eq!(shims.len(), SERVICES);
    let show = |what, mebibytes| Samples::new("MiB", [mebibytes]).show(what);
    show("supervisord, resident", usage::resident(supervisord));
    show("supervisord, proportional (PSS)", usage::proportional(supervisord));
    let together = shims.iter().chain([&agent]).map(|&pid| usage::proportional(pid)).sum();
    show("the agent and all its shims, proportional (PSS)", together);
    show("the agent, private", usage::private(agent));
    let private = Samples::new("MiB", shims.iter().map(|&shim| usage::private(shim)));
    let largest = private.show("a shim, private").largest();
    targets.judge("the agent, resident", usage::resident(agent), "MiB", Bound::AtMost(15.0));
    targets.judge("the largest shim, private", largest, "MiB", Bound::AtMost(0.7));
}

/// Has a program read from the disk, as after a boot. One that has just been written is cached in
/// large pieces, which recent kernels map whole, and count as resident.
fn evict(program: &str) {
    let file = File::open(program).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}

/// Returns its pid, once all its services answer.
fn start_supervisord(fleet: &Fleet) -> u32 {
    let addresses: Vec<_> = (0..SERVICES).map(|_| usher_testkit::address()).collect();
    let mut config = String::from(
        "[supervisord]
nodaemon = true
childlogdir = %(here)s
[unix_http_server]
file = %(here)s/supervisor.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface\n",
    );
    for port in addresses.iter().map(|address| address.port()) {
        config += &format!(
            "[program:web{port}]\ncommand = /bin/sh -c '{SERVICE}'\nenvironment = PORT={port}\n"
        );
    }
    fleet.write("supervisord.conf", &config);
    let mut command = fleet.program(tool_path("supervisord"));
    let supervisord = fleet.spawn_as("supervisord", command.args(["-c", "supervisord.conf"]));
    for address in addresses {
        wait::ok("supervisord's service answers", || http::get(address, "/healthz"));
    }
    supervisord.pid()
}
