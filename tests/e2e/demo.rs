//! What `make demo` runs.

use std::path::Path;

use usher_testkit::pids;

use crate::harness::{Fleet, Output};

#[test]
fn the_demo_loses_no_request_and_leaves_nothing_behind() {
    let fleet = Fleet::empty();
    fleet.write("tmp/.keep", "");
    let mut demo = fleet.program(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/scripts/demo"));
    demo.env("DEMO_BUILD_DIR", Path::new(env!("CARGO_BIN_EXE_usher")).parent().unwrap());
    demo.env("DEMO_PORT", usher_testkit::port().to_string()).env("TMPDIR", fleet.path("tmp"));

    let output = Output::of(&mut demo).expect_code(0).expect_text(" sent, 0 failed");

    let drains = output
        .stdout
        .lines()
        .filter(|line| line.starts_with("shop/web/") && line.ends_with(": clean"));
    assert_eq!(drains.count(), 3, "{}", output.text());
    assert_eq!(std::fs::read_dir(fleet.path("tmp")).unwrap().count(), 1);
    usher_testkit::wait::equal("its processes are gone", [0_u32; 0], || {
        pids::users_of(fleet.dir())
    });
}
