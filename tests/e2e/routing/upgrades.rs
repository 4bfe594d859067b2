//! Routers moving to a new binary.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use usher_testkit::{Signal, pids};

use super::handover::Clients;
use super::*;
use crate::harness::usher;

/// Points the `usher` on the fleet's `PATH` at another file.
fn install(fleet: &Fleet, binary: &Path) {
    symlink(binary, fleet.path("bin/next")).unwrap();
    fs::rename(fleet.path("bin/next"), fleet.path("bin/usher")).unwrap();
}

/// Another process writes it, as this one's forks could keep it from being executed.
fn copy_of_usher(fleet: &Fleet) -> PathBuf {
    let copy = fleet.path("new-usher");
    assert!(fleet.program("cp").arg(usher()).arg(&copy).status().unwrap().success());
    copy
}

/// The binary of each process of the plan's routers.
fn router_binaries(fleet: &Fleet) -> Vec<PathBuf> {
    let is_router = |pid: &u32| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        words.ends_with(b"\0router\0run\0placed\0")
    };
    let routers = pids::users_of(fleet.dir()).into_iter().filter(is_router);
    routers.filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok()).collect()
}

#[test]
fn after_an_upgrade_a_plans_routers_move_to_the_agents_binary_and_lose_nothing() {
    let (fleet, listen) = (Fleet::start(), usher_testkit::address());
    let mut command = fleet.program(fleet.path("bin/usher"));
    let agent =
        fleet.spawn_as("agent", command.args(["agent", "--node", "a", "--address", "127.0.0.1"]));
    let other =
        "  lb: {service: web, exec: {add: 'echo add >> calls', remove: 'echo remove >> calls'}}\n";
    fleet.apply(&(shop(1) + &front(listen) + other));
    let (clients, held) = (Clients::of(listen), fleet.hold(listen, "slow"));

    let new = copy_of_usher(&fleet);
    install(&fleet, &new);
    agent.signal(Signal::HUP);
    let moved = || router_binaries(&fleet).iter().filter(|binary| **binary == new).count();
    wait::equal("both have a new process, while the old proxy still has its request", 2, moved);
    held.release().unwrap();
    wait::equal("no other is left", [new.clone(), new], || router_binaries(&fleet));
    wait_for_state(&fleet, "shop/lb@a", "live");
    assert!(!fleet.read("calls").contains("remove"));

    fleet.ok(&["restart", "shop/front"]);
    fleet.ok(&["restart", "shop/web"]);
    clients.assert_no_loss();
}

#[test]
fn a_proxy_serves_on_if_the_new_binary_is_broken() {
    let (fleet, listen) = (installed(&shop(1)), usher_testkit::address());
    let mut command = fleet.program(fleet.path("bin/usher"));
    let router = fleet.spawn_as("router", command.args(http_args("edge", &listen.to_string())));
    wait_for_state(&fleet, "edge", "live");
    let clients = Clients::of(listen);
    install(&fleet, Path::new("/bin/false"));
    router.signal(Signal::HUP);
    router.wait_for_log("carrying on as before");

    install(&fleet, &usher());
    router.signal(Signal::HUP);
    router.wait_for_log("executing");
    clients.assert_no_loss();
}

/// A fleet with the agent `a`, whose binary, folder and `tmp` any user can use.
pub fn open_to_all() -> Fleet {
    let fleet = Fleet::start();
    let open = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    fs::create_dir(fleet.path("tmp")).unwrap();
    [fleet.dir(), &fleet.path("tmp")].into_iter().for_each(open);
    let binary = copy_of_usher(&fleet);
    fleet.spawn_as(
        "agent",
        fleet.program(&binary).args(["agent", "--node", "a", "--address", "127.0.0.1"]),
    );
    fleet
}

#[test]
fn another_user_cannot_take_the_port_and_a_proxy_with_a_user_keeps_its_last_set() {
    let (fleet, listen) = (open_to_all(), usher_testkit::address());
    let keys =
        format!("{{user: nobody, env: {{TMPDIR: '{}'}}, service", fleet.path("tmp").display());
    fleet.apply(&(shop(1) + &front(listen).replace("{service", &keys)));
    let clients = Clients::of(listen);
    fleet.ok(&["restart", "shop/front"]);
    fleet.run(&http_args("edge", &listen.to_string())).expect_code(2).expect_text("another user");
    clients.assert_no_loss();

    let first = super::placed::router_pid(&fleet);
    fleet.coordinator(0).kill();
    pids::signal(first, Signal::KILL);
    wait::until("it has ended", || !pids::is_running(first));
    assert_eq!(wait::ok("it answers", || usher_testkit::http::get(listen, "/")).status, 200);
}
