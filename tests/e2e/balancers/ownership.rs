//! Which balancer is whose. An exec router's is a folder with a file for each endpoint.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use usher_testkit::{Haproxy, wait};

use super::{SERVICE, haproxy, run_haproxy_router};
use crate::harness::{Fleet, shop};
use crate::routing::installed;

fn pool(fleet: &Fleet, name: &str) -> Vec<SocketAddr> {
    let files = fs::read_dir(fleet.path(name)).into_iter().flatten();
    let mut pool: Vec<_> =
        files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()).collect();
    pool.sort();
    pool
}

/// `folder` is shell text. `keys` go to the step, and `exec` to its balancer.
fn plan(fleet: &Fleet, folder: &str, keys: &str, exec: &str) -> String {
    let home = fleet.dir().display();
    format!(
        r#"{}routers:
  front:
    service: web
    {keys}
    exec:
      add: cd {home}; mkdir -p {folder}; touch "{folder}/$USHER_ENDPOINT"
      remove: cd {home}; test ! -e "revoked-$TOKEN" && echo >> removals && rm -f "{folder}/$USHER_ENDPOINT"
      drained: cd {home}; test ! -e "busy-{folder}" || {{ touch asked; exit 1; }}
      {exec}
"#,
        shop(2)
    )
}

#[test]
fn the_balancer_that_an_exec_router_was_pointed_away_from_is_drained_before_any_stop() {
    let fleet = installed(&shop(2));
    fleet.agent("b");
    let list = format!("list: cd {}; mkdir -p $LB; ls $LB", fleet.dir().display());
    for name in ["old", "new"] {
        fleet.apply(&plan(&fleet, "$LB", &format!("env: {{LB: {name}}}"), &list));
        assert_eq!(pool(&fleet, name), fleet.endpoints(SERVICE));
    }
    fleet.write("busy-old", "");
    let restart = fleet.spawn(&["restart", SERVICE]);
    wait::until("a drain waits for the old balancer", || fleet.path("asked").exists());
    assert_eq!(fleet.drain_outcomes("shop"), [""; 0]);
    fleet.remove("busy-old");
    assert!(restart.wait().success());
    assert_eq!((pool(&fleet, "old"), pool(&fleet, "new")), (vec![], fleet.endpoints(SERVICE)));
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn the_old_balancer_is_drained_too_if_the_router_moves_as_it_is_pointed_away() {
    let fleet = installed(&shop(2));
    for name in ["old", "new"] {
        fleet.agent_with(name, &["--label", &format!("role={name}")]);
        let keys = format!("env: {{LB: {name}}}\n    nodes: {{role: {name}}}");
        fleet.apply(&plan(&fleet, "$LB", &keys, ""));
    }
    assert_eq!(pool(&fleet, "old"), fleet.endpoints(SERVICE));
    fleet.write("busy-old", "");
    let restart = fleet.spawn(&["restart", SERVICE]);
    wait::until("a drain waits for the old balancer", || fleet.path("asked").exists());
    fleet.remove("busy-old");
    assert!(restart.wait().success());
    assert_eq!((pool(&fleet, "old"), pool(&fleet, "new")), (vec![], fleet.endpoints(SERVICE)));
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn the_old_balancer_is_drained_as_its_own_user_whose_secrets_the_new_one_never_sees() {
    let fleet = crate::routing::upgrades::open_to_all();
    let env = format!("TMPDIR: {:?}", fleet.path("tmp"));
    let plan = |keys: &str| plan(&fleet, "$LB", keys, "").replace("removals", "removals-$LB");
    fleet.apply(&plan(&format!("user: daemon\n    env: {{{env}, LB: old, TOKEN: hunter2}}")));
    fleet.apply(&plan(&format!("user: nobody\n    env: {{{env}, LB: new}}")));
    let router = crate::routing::placed::router_pid(&fleet);
    let environment = fs::read_to_string(format!("/proc/{router}/environ")).unwrap();
    assert!(environment.contains("LB=new") && !environment.contains("hunter2"));
    // Only `daemon` and root can delete from the old pool.
    fleet.ok(&["restart", SERVICE]);
    assert_eq!((pool(&fleet, "old"), pool(&fleet, "new")), (vec![], fleet.endpoints(SERVICE)));
    let owner = |name| fs::metadata(fleet.path(name)).unwrap().uid();
    assert_eq!(owner("removals-old"), owner("old"));
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 2]);
}

#[test]
fn a_new_credential_removes_nothing_and_a_revoked_one_holds_no_drain() {
    let fleet = installed(&shop(2));
    fleet.apply(&plan(&fleet, "pool", "env: {TOKEN: one}", ""));
    fleet.apply(&plan(&fleet, "pool", "env: {TOKEN: two}", ""));
    assert_eq!(fleet.read("removals"), "");
    fleet.write("revoked-one", "");
    fleet.ok(&["restart", SERVICE]);
    assert_eq!(pool(&fleet, "pool"), fleet.endpoints(SERVICE));
    assert_eq!(fleet.drain_outcomes("shop"), ["assumed"; 2]);
    fleet.ok(&["restart", SERVICE]);
    assert_eq!(fleet.drain_outcomes("shop")[2..], ["clean"; 2]);
}

#[test]
fn an_exec_router_on_each_node_empties_its_own_balancer_when_it_retires() {
    let fleet = installed(&shop(2));
    fleet.agent("b");
    let plan = |exec| plan(&fleet, "pool-$USHER_NODE", "replicas: all", exec);
    fleet.try_apply(&plan(""), &[]).expect_code(2).expect_text("`shared: false` if each node");
    fleet.apply(&plan("shared: false"));
    assert_eq!(pool(&fleet, "pool-b"), fleet.endpoints(SERVICE));
    fleet.ok(&["node", "drain", "b"]);
    assert_eq!(
        (pool(&fleet, "pool-a"), pool(&fleet, "pool-b")),
        (fleet.endpoints(SERVICE), vec![])
    );
}

#[test]
fn an_exec_router_on_each_node_leaves_a_shared_balancer_as_it_is() {
    let fleet = installed(&shop(2));
    fleet.agent("b");
    fleet.apply(&plan(&fleet, "pool", "replicas: all", "shared: true"));
    fleet.ok(&["node", "drain", "b"]);
    assert_eq!(fleet.read("removals"), "");
    assert_eq!(pool(&fleet, "pool"), fleet.endpoints(SERVICE));
}

#[test]
fn a_plan_with_two_routers_on_one_backend_is_refused() {
    let fleet = Fleet::empty();
    let check = |second: &str, zone: &str| {
        let router = |name: &str, backend: &str, zone: &str| {
            format!(
                "  {name}: {{service: web, nodes: {{zone: {zone}}}, haproxy: {{socket: admin.sock, backend: {backend}, server_file: none}}}}\n"
            )
        };
        let routers = router("one", "web", "x") + &router("two", second, zone);
        fleet.write("plan.yaml", &format!("{}routers:\n{routers}", shop(1)));
        fleet.run(&["plan", "check", "plan.yaml"])
    };
    check("web", "x").expect_code(2).expect_text("`one` and `two` would drive the same HAProxy");
    check("api", "x").expect_code(0);
    check("web", "y").expect_code(0);
}

#[test]
fn a_backend_refuses_another_services_router_and_takes_its_own_successors() {
    let haproxy = Haproxy::start();
    let fleet = installed(&haproxy::plan(1, &haproxy));
    fleet.ok(&["restart", "shop/front"]);
    std::os::unix::fs::symlink(haproxy.socket(), fleet.path("alias.sock")).unwrap();
    let flags =
        "--service=shop/api --id=rival --socket=alias.sock --backend=web --server-file=none";
    let words: Vec<_> = "router run haproxy".split(' ').chain(flags.split(' ')).collect();
    let rival = fleet.spawn(&words);
    assert_eq!(rival.wait().code(), Some(2));
    assert!(rival.log().contains("router shop/front@a, for shop/web"), "{}", rival.log());
    assert_eq!(haproxy.serving(), fleet.endpoints(SERVICE));

    let relief = run_haproxy_router(&fleet, &haproxy);
    wait::equal("both are on record", 2, || crate::routing::on_record(&fleet).len());
    assert!(relief.is_running());
}
