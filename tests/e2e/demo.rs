//! What `make demo` runs.

use std::path::Path;

use usher_testkit::pids;

use crate::harness::{Fleet, Output};

#[test]
fn the_demo_passes_a_good_release_stops_a_bad_one_and_leaves_nothing_behind() {
    let fleet = Fleet::empty();
    fleet.write("tmp/.keep", "");
    let mut demo = fleet.program(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/scripts/demo"));
    demo.env("DEMO_BUILD_DIR", Path::new(env!("CARGO_BIN_EXE_usher")).parent().unwrap());
    demo.env("DEMO_PORT", usher_testkit::port().to_string()).env("TMPDIR", fleet.path("tmp"));

    let output = Output::of(&mut demo).expect_code(0).expect_text("traffic): bad; new failed");

    let counts = |line: &str| {
        let (sent, failed) = line.strip_prefix("requests: ")?.split_once(" sent, ")?;
        Some([sent, failed.strip_suffix(" failed")?].map(|it| it.parse::<u64>().unwrap()))
    };
    let loads: Vec<_> = output.stdout.lines().filter_map(counts).collect();
    let as_told = matches!(loads[..], [[good, 0], [sent, failed]] if good.min(sent) >= 3000 && (1..sent / 2).contains(&failed));
    let drains = output.stdout.matches(": clean in ").count();
    // Three old instances, and the bad one.
    assert!(as_told && drains == 4, "{}", output.text());
    assert_eq!(std::fs::read_dir(fleet.path("tmp")).unwrap().count(), 1);
    usher_testkit::wait::equal("its processes are gone", [0_u32; 0], || {
        pids::users_of(fleet.dir())
    });
}
