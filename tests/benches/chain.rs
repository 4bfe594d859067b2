//! What usher adds to each step of a plan.

use std::process::Command;
use std::time::Instant;

use usher_testkit::wait;
use usher_tls::Role;

use crate::etcd::Baseline;
use crate::figures::{Bound, Samples, Targets};
use crate::site::Site;

const JOBS: u32 = 200;
const ROUNDS: usize = 7;
const EMPTY: &str = "/bin/true";

pub fn run(targets: &mut Targets) {
    let (site, mut etcd) = (Site::start(1), Baseline::start());
    let args = ["agent", "--node", "a", "--address", "127.0.0.1"];
    site.fleet.spawn_as("agent", &mut site.command(Role::Agent, "a", &args));
    wait::equal("the agent has joined", 1, || site.nodes().len());

    let (mut ours, mut baseline) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let began = Instant::now();
        for _ in 0..JOBS {
            etcd.put();
            assert!(Command::new(EMPTY).status().unwrap().success());
        }
        baseline.push(began.elapsed() / JOBS);

        let job = |n| format!("  j{n}: {{run: [{EMPTY}], needs: [j{}]}}\n", n - 1);
        let rest: String = (1..JOBS).map(job).collect();
        let plan = format!("name: chain{round}\njobs:\n  j0: {{run: [{EMPTY}]}}\n{rest}");
        site.fleet.write("plan.yaml", &plan);
        let mut apply = site.command(Role::Operator, "bench", &["apply", "plan.yaml"]);
        let began = Instant::now();
        let output = apply.output().unwrap();
        ours.push(began.elapsed() / JOBS);
        assert!(output.status.success(), "{output:?}");
    }
    let baseline = Samples::millis(baseline).show("one etcd put and one spawn");
    let ours = Samples::millis(ours).show("`usher apply`, divided by its steps");
    targets.compare("one step in a chain", &ours, &baseline, Bound::AtMost(3.5));
}
