//! etcd's authentication is switched on under a fleet that runs.

use usher_testkit::{Etcd, EtcdOptions, Load, Process, wait};

use super::{instances, open_shop};
use crate::harness::Fleet;

fn ctl(etcd: &Etcd, command: &str) {
    etcd.ctl(&command.split(' ').collect::<Vec<_>>());
}

/// With the user `usher`, and authentication still off.
fn etcd() -> Etcd {
    let args = vec!["--bcrypt-cost=4".into()];
    let etcd = Etcd::start_with(1, EtcdOptions { args, ..EtcdOptions::default() });
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add usher:secret",
        "role add usher",
        "role grant-permission usher --prefix readwrite /usher/",
        "user grant-role usher usher",
    ] {
        ctl(&etcd, command);
    }
    etcd
}

/// Has the coordinator store something.
fn write(fleet: &Fleet) {
    fleet.ok(&["lease", "run", "probe", "--ttl=2m", "--", "true"]);
}

fn wait_until_leading(fleet: &Fleet, coordinator: &Process) {
    coordinator.wait_until("it leads", || fleet.run(&["status"]).succeeded());
}

fn terms(coordinator: &Process) -> usize {
    coordinator.stderr().matches(" leading epoch=").count()
}

#[test]
fn a_leader_with_a_user_keeps_its_term_as_authentication_goes_on_and_off() {
    let (fleet, etcd) = (Fleet::empty(), etcd());
    let mut command = fleet.command(&["coordinator", "--etcd-user=usher", "--lease-ttl=20s"]);
    command.env("USHER_ETCD", &etcd.urls()[0]).env("USHER_ETCD_PASSWORD", "secret");
    let coordinator = fleet.spawn_as("coordinator", &mut command);
    wait_until_leading(&fleet, &coordinator);
    for switch in ["auth enable", "--user=root:root auth disable", "auth enable"] {
        ctl(&etcd, switch);
        write(&fleet);
    }
    assert_eq!(terms(&coordinator), 1);
}

#[tokio::test]
async fn a_password_in_a_file_is_changed_within_a_term() {
    let (fleet, etcd) = (Fleet::empty(), etcd());
    ctl(&etcd, "auth enable");
    let url = format!("--etcd={}", etcd.urls()[0]);
    let args =
        ["coordinator", &url, "--etcd-user=usher", "--etcd-password-file=pw", "--lease-ttl=20s"];
    fleet.run(&args).expect_code(2).expect_text("--etcd-password-file pw");
    fleet.write("pw", "secret\n");
    let coordinator = fleet.spawn(&args);
    wait_until_leading(&fleet, &coordinator);

    let root = etcd_client::ConnectOptions::new().with_user("root", "root");
    let mut root = etcd_client::Client::connect(etcd.urls(), Some(root)).await.unwrap();
    fleet.write("pw", "changed\n");
    root.user_change_password("usher", "changed").await.unwrap();
    write(&fleet);
    assert_eq!(terms(&coordinator), 1);
}

#[test]
fn a_leader_that_is_given_a_user_as_it_runs_keeps_its_term_as_authentication_goes_on() {
    let (fleet, etcd) = (Fleet::empty(), etcd());
    let args = ["coordinator", "--etcd", &etcd.urls()[0], "--lease-ttl=20s"];
    fleet.write("data/etcd-login", "secret\n");
    let refused = fleet.run(&args).expect_code(2).expect_text("etcd-login: it must hold");
    assert!(!refused.text().contains("secret"));
    fleet.remove("data/etcd-login");

    let coordinator = fleet.spawn(&args);
    wait_until_leading(&fleet, &coordinator);
    fleet.write("data/etcd-login", "usher:secret\n");
    ctl(&etcd, "auth enable");
    write(&fleet);
    assert_eq!(terms(&coordinator), 1);
}

#[test]
fn a_leader_that_is_locked_out_says_what_to_do_and_takes_up_a_user_with_no_request_lost() {
    let (fleet, etcd) = (Fleet::builder().prepare(), etcd());
    let mut command = fleet.coordinator_command(0);
    let coordinator = fleet.spawn_as("coordinator 0", command.args(["--etcd", &etcd.urls()[0]]));
    fleet.leader();
    let load = Load::start(open_shop(&fleet));
    let before = instances(&fleet);

    ctl(&etcd, "auth enable");
    coordinator.wait_for_log("will keep trying: etcd refused");
    let advice = format!("NAME:PASSWORD to {}", fleet.path("coordinator-0/etcd-login").display());
    coordinator.wait_for_log(&advice);
    fleet.wait_for_text(&["status"], &advice);
    fleet.write("coordinator-0/etcd-login", "usher:wrong");
    coordinator.wait_for_log("invalid user ID or password");

    fleet.write("coordinator-0/etcd-login", "usher:secret");
    wait::until("it leads again", || terms(&coordinator) > 1);
    wait_until_leading(&fleet, &coordinator);
    assert_eq!(instances(&fleet), before);
    fleet.ok(&["restart", "shop/web"]);
    load.stop().assert_no_loss();
}
