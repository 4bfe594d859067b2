//! `usher plan check` of a large release, and of one ten times as large.

use std::time::Instant;

use crate::figures::{Bound, Samples, Targets};
use crate::harness::Fleet;

const ROUNDS: usize = 5;
/// Of ten objects and 400 kB each.
const OPERATORS: usize = 15;

const OPERATOR: &str = include_str!("operator.yaml");
/// Real releases owe their size to the schemas of their CRDs.
const PROPERTY: &str = "                fieldN:
                  description: |-
                    Selects the pods that this applies to. An empty selector
                    selects all, and a missing one none.
                  type: object
                  properties:
                    name:
                      type: string
                    port:
                      format: int32
                      type: integer
";

pub fn run(targets: &mut Targets) {
    let schema: String = (0..1000).map(|n| PROPERTY.replace('N', &n.to_string())).collect();
    let operator = OPERATOR.replace("SCHEMA\n", &schema);
    let [small, large] = [OPERATORS, 10 * OPERATORS].map(|count| {
        let fleet = Fleet::empty();
        for n in 0..count {
            fleet.write(&format!("release/{n}.yaml"), &operator.replace("NAME", &format!("op{n}")));
        }
        fleet.write(
            "plan.yaml",
            "{name: big, resources: {all: {kubernetes: {manifests: release}}}}",
        );
        let times = (0..ROUNDS).map(|_| {
            let began = Instant::now();
            let output = fleet.ok(&["plan", "check", "plan.yaml"]);
            assert!(output.stderr.is_empty(), "{output:?}");
            began.elapsed()
        });
        let megabytes = (count * operator.len()) as f64 / 1e6;
        Samples::millis(times).show(&format!("{} objects, {megabytes:.1} MB", 10 * count))
    });
    targets.judge("checking 150 objects", small.median(), "ms", Bound::Under(2000.0));
    targets.compare("ten times as many", &large, &small, Bound::AtMost(12.0));
}
