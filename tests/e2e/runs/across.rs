//! Plans that need each other.

use super::{conditions, fleet, log};
use crate::harness::Fleet;

const PLATFORM: &str = "name: platform
services:
  db:
    run: echo db starts >> log; exec server
    port: auto
    ready: {run: test ! -e down, interval: 100ms, failures: 1, timeout: 30s}
    pre_stop: [{run: echo db stops >> log}]
";

/// Its hook is slow, so that a database which did not wait for it would stop first.
const SHOP: &str = "name: shop
services:
  web:
    needs: platform/db
    run: echo web starts >> log; echo $USHER_PLATFORM_DB_ADDRS > addresses; exec server
    port: auto
    pre_stop: [{run: sleep 0.5; echo web stops >> log}]
";

fn wait_for_conditions(fleet: &Fleet, wanted: [bool; 3]) {
    let look = || conditions(&fleet.json(&["status", "shop"]));
    usher_testkit::wait::equal("shop has these conditions", wanted, look);
}

#[test]
fn a_plan_starts_after_one_that_it_needs_and_stops_before_it() {
    let fleet = fleet();
    fleet.write("shop.yaml", SHOP);
    let apply = fleet.spawn(&["apply", "shop.yaml"]);
    let wait = "platform/db, which it needs (plan platform is not installed)";
    apply.wait_for_log(wait);
    fleet.ok(&["status", "shop"]).expect_text(wait);
    fleet.apply(PLATFORM);
    assert!(apply.wait().success(), "{}", apply.log());
    let db = fleet.endpoints("platform/db")[0].to_string();
    assert_eq!(fleet.read("addresses").trim(), db);
    fleet.ok(&["run", "shop/web", "--", "printenv", "USHER_PLATFORM_DB_ADDRS"]).expect_text(&db);
    fleet.ok(&["timeline", "shop", "--html", "timeline.html"]);
    assert!(fleet.read("timeline.html").contains(wait));

    let needed = "shop/web needs platform/db";
    fleet.run(&["remove", "platform"]).expect_code(2).expect_text(needed);
    fleet.try_apply(&PLATFORM.replace("  db:", "  sql:"), &[]).expect_code(2).expect_text(needed);
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text(needed);
    let cycle = fleet.try_apply(&format!("{PLATFORM}    needs: shop/web\n"), &[]);
    cycle.expect_code(2).expect_text("in a cycle");

    fleet.write("down", "");
    wait_for_conditions(&fleet, [false, false, true]);
    fleet.ok(&["status", "shop"]).expect_text("nothing is ready of platform/db");
    fleet.remove("down");
    wait_for_conditions(&fleet, [true, false, false]);

    assert!(fleet.process("agent a").terminate().success());
    fleet.agent("a");
    wait_for_conditions(&fleet, [true, false, false]);
    fleet.ok(&["remove", "shop"]);
    fleet.ok(&["remove", "platform"]);
    assert_eq!(log(&fleet), ["db starts", "web starts", "web stops", "db stops"].repeat(2));
}

#[test]
fn usher_up_says_which_plan_is_missing_and_gives_up_at_the_deadline() {
    let fleet = Fleet::empty();
    fleet.write("shop.yaml", &format!("{SHOP}    deadline: 1s\n"));
    let up = fleet.run(&["up", "shop.yaml"]).expect_code(1).expect_text("from another terminal");
    up.expect_text("deadline of 1s passed while it waited for platform/db");
}
