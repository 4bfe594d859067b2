//! Services with data or a quorum, and instances that hang.

mod etcd;
mod folders;
mod hangs;
mod permits;

use std::collections::BTreeMap;

use crate::harness::{Fleet, Instance};

/// The plan `shop`, whose service `db` has these keys too. Each of its processes writes its ordinal
/// to the file `ordinal-PID`.
fn database(keys: &str) -> String {
    format!(
        "name: shop
vars: {{version: 1}}
services:
  db:
    run: echo $USHER_ORDINAL > ordinal-$$; exec server --version ${{{{ version }}}}
    port: auto
    {}
",
        keys.replace('\n', "\n    ")
    )
}

/// The instances of [`database`] by ordinal, once so many are endpoints.
#[track_caller]
fn members(fleet: &Fleet, count: usize) -> BTreeMap<u32, Instance> {
    let all = fleet.wait_for_endpoints("shop/db", count).into_iter().map(Instance::at);
    all.map(|it| (fleet.read(&format!("ordinal-{}", it.pid)).trim().parse().unwrap(), it)).collect()
}
