//! The `nginx` router through nginx's troubles and its own.

use std::fs;

use usher_testkit::{Nginx, http, wait};

use super::SERVICE;
use crate::harness::{Instance, shop};
use crate::routing::installed;

pub fn plan(nginx: &Nginx) -> String {
    format!(
        "{}routers:\n  front: {{service: web, nginx: {{upstream_file: {}, pid_file: {}}}}}\n",
        shop(1),
        nginx.upstream_file().display(),
        nginx.pid_file().display(),
    )
}

pub fn wait_for_old_workers(nginx: &Nginx) {
    wait::until("only the new worker is left", || nginx.workers().len() == 1);
}

#[test]
fn a_failed_reload_is_in_status_and_holds_the_stop_back() {
    let nginx = Nginx::start();
    let fleet = installed(&plan(&nginx));
    wait_for_old_workers(&nginx);
    let old = Instance::at(nginx.address());
    let good = fs::read(nginx.config_file()).unwrap();
    fs::write(nginx.config_file(), "nonsense").unwrap();

    let restart = fleet.spawn(&["restart", SERVICE]);
    fleet.wait_for_text(&["status", "shop"], "reload failed").expect_text("front");
    assert_eq!(Instance::at(nginx.address()), old);

    fs::write(nginx.config_file(), good).unwrap();
    assert!(restart.wait().success());
    assert_ne!(Instance::at(nginx.address()), old);
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);
}

#[test]
fn a_file_that_cannot_be_written_is_in_status_and_repaired_with_no_coordinator() {
    let nginx = Nginx::start();
    let fleet = installed(&plan(&nginx));
    let written = fs::read_to_string(nginx.upstream_file()).unwrap();
    // Permissions would not stop root. The router may put the file back before the folder is made.
    wait::ok("a folder is in the file's place", || {
        fs::remove_file(nginx.upstream_file())?;
        fs::create_dir(nginx.upstream_file())
    });
    fleet.wait_for_text(&["status", "shop"], "cannot write upstream_file");
    let waited = fleet.ok(&["wait", "shop"]);
    assert!(waited.stderr.contains("is faulty, and may not route shop/web"), "{waited:?}");

    fleet.coordinator(0).kill();
    fs::remove_dir(nginx.upstream_file()).unwrap();
    wait::equal("the file is back", Some(written), || {
        fs::read_to_string(nginx.upstream_file()).ok()
    });
}

#[test]
fn removing_the_plan_leaves_an_upstream_that_nginx_can_start_with() {
    let mut nginx = Nginx::start();
    installed(&plan(&nginx)).ok(&["remove", "shop"]);
    nginx.restart();
    assert_eq!(http::get(nginx.address(), "/").unwrap().status, 502);
    assert!(fs::read_to_string(nginx.upstream_file()).unwrap().contains(" down;"));
}
