//! An agent that is older than the leader.

use tokio::runtime::Runtime;
use usher_model::agent::Hello;
use usher_model::level::Level;

use super::{greet, pretended};
use crate::harness::Fleet;

#[test]
fn a_step_with_a_key_that_it_would_drop_waits_and_names_the_node_to_upgrade() {
    let (fleet, runtime) = (Fleet::start(), Runtime::new().unwrap());
    let join = |level| {
        let agent = greet(&fleet, &runtime, Hello { level, ..pretended::hello("old") });
        runtime.spawn(agent.run(Default::default()))
    };
    join(Level(0));
    let web = "{run: [server], port: auto, ready: {http: /, headers: {Host: shop.example}}}";
    fleet.try_apply(&format!("name: shop\nservices:\n  web: {web}"), &["--detach"]).expect_code(0);
    let status = fleet.wait_for_text(&["status", "shop"], "upgraded on node old");
    status.expect_text("`ready.headers`");
    assert_eq!(fleet.endpoints("shop/web"), []);
    fleet.run(&["run", "shop/web", "--", "true"]).expect_code(2).expect_text("too old");

    join(Level::OWN);
    fleet.wait_for_endpoints("shop/web", 1);
}
