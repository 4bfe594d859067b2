//! The systemd units, and the packages as a user would unpack them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::harness::{Fleet, Output};

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn sh(fleet: &Fleet, script: &str) -> Output {
    Output::of(fleet.program("sh").args(["-ec", script])).expect_code(0)
}

/// What systemd has against the units in the folder `units`. It only warns of a key it does not know.
fn complaints(fleet: &Fleet, units: &[&str]) -> Vec<String> {
    let mut verify = fleet.program(usher_testkit::tool_path("systemd-analyze"));
    verify.args(["verify", "--man=no"]).args(units);
    let output =
        Output::of(verify.env("SYSTEMD_UNIT_PATH", format!("{}:", fleet.path("units").display())));
    let ours = |line: &&str| line.contains("usher") || line.contains("web.service");
    let found: Vec<String> = output.text().lines().filter(ours).map(str::to_owned).collect();
    assert!(output.succeeded() || !found.is_empty(), "{}", output.text());
    found
}

#[test]
fn systemd_accepts_the_units_and_the_drop_in() {
    let fleet = Fleet::empty();
    let copy = |from: &str, to: &str| {
        let text = fs::read_to_string(checkout("deploy/systemd").join(from)).unwrap();
        // It would look for `usher` only where a package puts it.
        let found = format!("ExecStart={} ", fleet.path("bin/usher").display());
        fleet.write(&format!("units/{to}"), &text.replace("ExecStart=usher ", &found));
    };
    for unit in ["usher-coordinator.service", "usher-agent.service", "usher-router@.service"] {
        copy(unit, unit);
    }
    copy("usher-routers.target", "usher-routers.target");
    fleet.write("units/web.service", "[Service]\nExecStart=/no/such/server\n");
    copy("usher-exec.conf", "web.service.d/usher.conf");
    let units = [
        "usher-coordinator.service",
        "usher-agent.service",
        "usher-router@a.service",
        "web.service",
    ];
    assert_eq!(complaints(&fleet, &units), [""; 0]);

    fleet.write("units/usher-agent.service.d/typo.conf", "[Service]\nKilMode=process\n");
    assert!(complaints(&fleet, &units).concat().contains("KilMode"));
}

#[test]
fn both_packages_are_complete_and_run_their_example_outside_the_checkout() {
    let fleet = Fleet::empty();
    // On a busy machine, compressing a debug binary twice outlasts the bound of other waits.
    let mut pack = fleet.program("timeout");
    pack.arg("600")
        .arg(checkout("deploy/scripts/package"))
        .args([env!("CARGO_BIN_EXE_usher"), "dist"]);
    let packed = pack.env("GZIP_LEVEL", "1").output().unwrap();
    assert!(packed.status.success(), "{packed:?}");
    sh(
        &fleet,
        "dpkg-deb -x dist/*.deb deb; mkdir local; tar -C local --strip-components=1 -xf dist/*.gz",
    );
    sh(&fleet, "dpkg-deb --field dist/*.deb Depends").expect_text("libc6");
    sh(&fleet, "dpkg-deb --info dist/*.deb conffiles").expect_text("/etc/usher/agent.env");

    for prefix in ["deb/usr", "local"] {
        for file in [
            "lib/systemd/system/usher-agent.service",
            "lib/systemd/system/usher-routers.target",
            "share/bash-completion/completions/usher",
            "share/doc/usher/docs/guide/install.md",
            "share/doc/usher/monitoring/alerts.yaml",
            "share/doc/usher/monitoring/dashboard.json",
            "share/man/man1/usher-agent.1.gz",
            "share/man/man1/usher-coordinator.1.gz",
            "share/man/man1/usher-router-run.1.gz",
        ] {
            let size = fleet.path(prefix).join(file).metadata().map_or(0, |file| file.len());
            assert_ne!(size, 0, "{prefix}/{file}");
        }
        let usher = || {
            let mut command = fleet.program(fleet.path(prefix).join("bin/usher"));
            command.env("USHER_DATA_DIR", fleet.path(prefix).join("data"));
            command
        };
        let plan = format!("{prefix}/share/doc/usher/examples/hello.yaml");
        let up = fleet.spawn_as("up", usher().args(["up", &plan]));
        up.wait_until("the job has run", || {
            Output::of(usher().args(["logs", "hello/greet"])).stdout.contains("hello from")
        });
        up.terminate();
    }
}

#[test]
fn an_upgrade_reloads_the_agent_and_only_a_removal_stops_it() {
    let fleet = Fleet::empty();
    // The only systemctl on the scripts' PATH prints its arguments.
    fs::create_dir(fleet.path("fake")).unwrap();
    symlink("/bin/echo", fleet.path("fake/systemctl")).unwrap();
    let calls = |script: &str, args: &[&str]| {
        let mut command = fleet.program("/bin/sh");
        command.arg(checkout("deploy/debian").join(script)).args(args);
        Output::of(command.env("PATH", fleet.path("fake"))).expect_code(0).stdout
    };
    assert_eq!(calls("postinst", &["configure", ""]), "daemon-reload\n");
    let upgrade =
        calls("prerm", &["upgrade", "0.2.0"]) + &calls("postinst", &["configure", "0.1.0"]);
    assert!(upgrade.ends_with("\nreload usher-agent.service\n") && !upgrade.contains("stop"));
    assert_eq!(calls("prerm", &["remove"]).lines().nth(1), Some("stop usher-agent.service"));
}
