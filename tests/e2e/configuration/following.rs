use usher_testkit::Load;

use super::{answers, fleet, front, web};

/// Restarts the service that `web` calls, under load. Returns the requests that were lost, and whether
/// `web` has the same processes and the new address.
fn move_upstream(keys: &str) -> (u64, bool, bool) {
    let (fleet, address) = (fleet(), usher_testkit::address());
    fleet.write("app.j2", "upstream {{ addrs.api[0] }}");
    fleet.apply(&format!(
        "name: shop
services:
  api: {{run: [server], port: auto, drain: {{deadline: 2m, settle: 1s}}}}
{}    needs: api
    {keys}
{}",
        web(2),
        front(address)
    ));
    let (before, load) = (answers(&fleet), Load::start(address));
    load.wait_for_more();
    fleet.ok(&["restart", "shop/api"]);
    let (after, api) = (answers(&fleet), fleet.endpoints("shop/api")[0]);
    if after.iter().any(|(_, it)| *it != format!("upstream {api}")) {
        usher_testkit::wait::until("a request fails", || load.report().failed > 0);
        return (load.stop().failed, true, false);
    }
    load.wait_for_more();
    let kept = after.iter().all(|(pid, _)| before.iter().any(|(old, _)| old == pid));
    // Only a follower that runs on can still have requests to the old instance.
    assert_eq!(fleet.drain_outcomes("shop").contains(&"assumed".to_owned()), kept);
    (load.stop().failed, kept, true)
}

#[test]
fn a_follower_reloads_before_the_address_that_it_had_is_stopped() {
    assert_eq!(move_upstream("reload: {signal: HUP, settle: 300ms}"), (0, true, true));
}

#[test]
fn a_follower_that_cannot_reload_rolls() {
    assert_eq!(move_upstream(""), (0, false, true));
}

#[test]
fn a_step_that_follows_nothing_keeps_the_dead_address() {
    assert!(matches!(move_upstream("follows: []"), (1.., true, false)));
}

#[test]
fn a_drain_is_not_clean_if_a_follower_keeps_the_address() {
    let (fleet, [port, address]) = (fleet(), [(); 2].map(|()| usher_testkit::address()));
    fleet.write("app.j2", "upstream {{ addrs.api[0] }}");
    fleet.apply(&format!(
        "name: shop
services:
  api: {{run: [server], port: {}, on_node_loss: wait}}
{}    needs: api
routers:
  front: {{service: api, http: {{listen: '{address}'}}}}",
        port.port(),
        web(1)
    ));
    fleet.ok(&["restart", "shop/api"]);
    assert_eq!(fleet.drain_outcomes("shop"), ["unrouted"]);
    fleet.ok(&["events", "shop"]).expect_text("shop/web keeps its address");
}
