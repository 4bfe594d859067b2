//! A needed service with more addresses than a variable can hold.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use tokio::runtime::Runtime;
use usher_testkit::wait;

use super::{greet, pretended};
use crate::harness::Fleet;

const INSTANCES: usize = 6_500;

#[test]
fn a_list_too_long_for_a_variable_is_cut_after_an_address_and_is_whole_in_a_file() {
    let (fleet, runtime) = (Fleet::start(), Runtime::new().unwrap());
    fleet.agent_with("a", &["--label", "role=real"]);
    runtime.spawn(greet(&fleet, &runtime, pretended::hello("crowd")).run(Default::default()));
    fleet.apply(&format!(
        r#"name: shop
services:
  db: {{run: [server], port: auto, replicas: {INSTANCES}, nodes: {{role: pretended}}}}
jobs:
  count:
    needs: db
    nodes: {{role: real}}
    run: printenv USHER_DB_ADDRS > cut; cat "$USHER_DB_ADDRS_FILE" > whole
  other:
    needs: db
    nodes: {{role: real}}
    user: nobody
    dir: /
    run: grep -q , "$USHER_DB_ADDRS_FILE" && echo "$USHER_DB_ADDRS_FILE"
"#
    ));
    let addresses = |file| -> BTreeSet<SocketAddr> {
        fleet.read(file).trim().split(',').map(|address| address.parse().unwrap()).collect()
    };
    let (cut, whole) = (addresses("cut"), addresses("whole"));
    assert_eq!((cut.len(), whole.len()), (5_818, INSTANCES));
    assert!(cut.is_subset(&whole));

    let log = fleet.ok(&["logs", "shop/other"]).stdout;
    let file = log.split_whitespace().find(|word| word.contains("usher-addresses-")).expect(&log);
    assert!(Path::new(file).parent().unwrap().is_dir(), "{file}");
    wait::until("another user's copy is deleted", || !Path::new(file).exists());
}
