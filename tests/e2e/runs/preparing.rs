//! `prepare` on jobs and resources.

use super::{fleet, log};

#[test]
fn prepare_comes_before_a_job_and_a_create_and_its_failure_is_told_with_its_output() {
    let fleet = fleet();
    let plan = "name: shop
resources:
  account: {prepare: echo tool >> log, create: echo create >> log, delete: echo delete >> log}
jobs:
  migrate:
    needs: account
    prepare: echo fetch >> log; test -e once || { touch once; exit 1; }
    run: echo migrate >> log
";
    fleet.apply(plan);
    assert_eq!(log(&fleet), ["tool", "create", "fetch", "fetch", "migrate"]);

    fleet.remove("log");
    let broken = plan.replace("echo fetch >> log;", "echo no such release; exit 7;");
    let failure = fleet.try_apply(&broken, &[]).expect_code(1);
    failure.expect_text("the prepare command of shop/migrate/");
    fleet.ok(&["describe", "shop"]).expect_text("no such release");
    fleet.ok(&["remove", "shop"]);
    assert_eq!(log(&fleet), ["delete"]);
}
