//! `examples/shop`, on a real PostgreSQL, gunicorn and HAProxy, under orders that are never retried.

mod customers;
mod stack;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use usher_testkit::{postgres_user, wait};

use self::customers::Customers;
use self::stack::{NODES, Stack};

#[test]
fn the_shop_goes_through_day_two_and_loses_requests_only_while_its_database_is_down() {
    let stack = Stack::install();
    let customers = Customers::start(stack.fronts());

    release(&stack);
    reconfigure(&stack);
    misconfigure(&stack);
    change_the_user(&stack);
    scale(&stack);
    run_one_command(&stack);
    customers.assert_served();

    move_the_database(&stack, &customers);
    for node in 0..NODES.len() {
        drain_and_resume(&stack, &customers, node);
    }

    let acknowledged = customers.stop();
    wait::equal("the worker has caught up", 0, || stack.page()["waiting"].clone());
    let shipped = stack.sql("SELECT id FROM orders WHERE shipped = 1");
    let shipped: BTreeSet<u64> = shipped.lines().map(|id| id.parse().unwrap()).collect();
    let lost: Vec<_> = acknowledged.difference(&shipped).collect();
    assert!(lost.is_empty(), "these orders are gone, or were not shipped once: {lost:?}");

    stack.fleet.run(&["remove", "database"]).expect_code(2).expect_text("needs database/postgres");
    stack.fleet.ok(&["remove", "shop"]);
    stack.fleet.ok(&["remove", "database"]);
}

fn release(stack: &Stack) {
    let untouched = || [stack.pids("database/postgres"), stack.pids("shop/haproxy")];
    let before = untouched();
    assert_eq!(stack.page()["release"], 1);
    stack.apply("shop", &["--var=release=2"]).expect_code(0);
    stack.fleet.ok(&["logs", "shop/migrate"]).expect_text("migrated to schema 2");
    stack.assert_each_web("release", 2);
    assert_eq!(untouched(), before);
}

fn reconfigure(stack: &Stack) {
    let pids = || ["shop/web", "shop/worker", "shop/haproxy"].map(|step| stack.pids(step));
    let before = pids();
    stack.apply("shop", &["--var=greeting=Say \"hi\"", "--var=max_connections=777"]).expect_code(0);
    stack.assert_each_web("greeting", "Say \"hi\"");
    for node in NODES {
        assert!(stack.ask_haproxy(node, "show info").contains("\nMaxconn: 777\n"));
    }
    assert_eq!(pids(), before);
    assert_eq!(stack.sql("SELECT release FROM migrations ORDER BY 1"), "1\n2\n");
}

fn misconfigure(stack: &Stack) {
    const TEMPLATE: &str = "gunicorn.conf.py.j2";
    let (fleet, masters) = (&stack.fleet, stack.pids("shop/web"));
    let files = || stack.files("shop/web", "gunicorn.conf.py");
    let (good_files, good_template) = (files(), fleet.read(TEMPLATE));

    let refusal = stack.apply("shop", &["--var=workers=two"]).expect_code(1);
    refusal.expect_text("`reload.check` exited").expect_text("name 'two' is not defined");

    // The check accepts this, but the database speaks no TLS.
    fleet.write(TEMPLATE, &format!("{good_template}raw_env += ['PGSSLMODE=require']\n"));
    let failure = stack.apply("shop", &[]).expect_code(1);
    failure.expect_text("it has its old files").expect_text("503");
    let log = fleet.ok(&["logs", "shop/web"]).stdout;
    let complaints = log.lines().filter(|line| line.contains("SSL was required"));
    let affected: BTreeSet<_> = complaints.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(affected.len(), 1, "{log}");
    assert_eq!((files(), stack.pids("shop/web")), (good_files, masters));
    assert_eq!(stack.condition("Degraded"), (true, "RunFailed".into()));

    fleet.ok(&["rollback", "shop"]);
    fleet.write(TEMPLATE, &good_template);
    stack.wait_until_well();
    stack.assert_each_web("greeting", "Say \"hi\"");
}

fn change_the_user(stack: &Stack) {
    if postgres_user().is_none() {
        return eprintln!("the shop's user is not changed, as only root can do that");
    }
    let owners = || -> BTreeSet<u32> {
        let owner = |pid| fs::metadata(format!("/proc/{pid}")).unwrap().uid();
        stack.pids("shop/web").iter().map(owner).collect()
    };
    let (before, proxies) = (owners(), stack.pids("shop/haproxy"));
    stack.apply("shop", &["--var=user=daemon"]).expect_code(0);
    assert!(owners().is_disjoint(&before));
    assert_eq!(stack.pids("shop/haproxy"), proxies);
}

fn scale(stack: &Stack) {
    let migrations = || {
        let events = stack.fleet.ok(&["events", "shop"]).stdout;
        events.lines().filter(|event| event.contains("shop/migrate")).count()
    };
    let before = migrations();
    assert!(before > 0);
    for count in [5, 3] {
        stack.fleet.ok(&["scale", "shop/web", &count.to_string()]);
        assert_eq!(stack.fleet.endpoints("shop/web").len(), count);
        stack.assert_each_web("release", 2);
    }
    assert_eq!(migrations(), before);
}

fn run_one_command(stack: &Stack) {
    let (before, script) = (stack.page(), "/usr/bin/python3 $USHER_FILES/shop.py totals");
    let totals = stack.fleet.ok(&["run", "shop/web", "--", "sh", "-c", script]).json();
    assert!(totals["orders"].as_u64() >= before["orders"].as_u64().max(Some(1)), "{totals}");
}

/// From the first node to the second, as the README does it.
fn move_the_database(stack: &Stack, customers: &Customers) {
    let (fleet, masters) = (&stack.fleet, stack.pids("shop/web"));
    let from = format!("--var=moving_from={}", fleet.endpoints("database/postgres")[0]);
    stack.apply("database", &["--var=host=b"]).expect_code(2).expect_text("--move");

    customers.excuse_the_database(|| {
        stack.apply("database", &[&from]).expect_code(0);
        let read_only = stack.page();

        let flags = ["--reuse-vars", "--var=host=b", "--move=postgres"];
        let moving = fleet.spawn(&[&["apply", "database.yaml"], &flags[..]].concat());
        wait::until("the shop is degraded", || stack.condition("Degraded").0);
        assert!(moving.wait().success());
        // From the moment that the shop is said to be well, nothing may have the old address.
        wait::until("the shop is no longer degraded", || !stack.condition("Degraded").0);
        let new = fleet.endpoints("database/postgres")[0].ip();
        assert_eq!(new, stack.fronts()[1].ip());
        for step in ["shop/web", "shop/worker"] {
            for settings in stack.files(step, "database.json") {
                assert!(settings.contains(&format!("\"{new}\"")), "{step}: {settings}");
            }
        }
        stack.wait_until_well();
        assert!(stack.page()["orders"].as_u64() >= read_only["orders"].as_u64());

        stack.apply("database", &["--var=moving_from="]).expect_code(0);
    });
    assert_eq!(stack.pids("shop/web"), masters);
    fs::remove_dir_all(fleet.path("agent-a/state/database")).unwrap();
    customers.assert_served();
}

fn drain_and_resume(stack: &Stack, customers: &Customers, index: usize) {
    let (fleet, node) = (&stack.fleet, NODES[index]);
    let drain = ["node", "drain", node];
    customers.avoid(index, || {
        if stack.nodes("database/postgres") == [node] {
            fleet.run(&drain).expect_code(2).expect_text("only instance of database/postgres");
            customers.excuse_the_database(|| {
                fleet.ok(&[&drain[..], &["--allow-outage"]].concat());
                assert!(!stack.condition("Available").0);
                customers.wait_for_more();
                fleet.ok(&["node", "resume", node]);
                stack.wait_until_well();
            });
        } else {
            fleet.ok(&drain);
            let web = stack.nodes("shop/web");
            assert!(web.len() == 3 && !web.contains(&node.to_owned()), "{web:?}");
            customers.assert_served();
            fleet.ok(&["node", "resume", node]);
        }
    });
    wait::equal("web is spread again", NODES, || stack.nodes("shop/web"));
    customers.assert_served();
}
