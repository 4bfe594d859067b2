//! Spreading a service again after `usher node resume`.

use serde_json::Value;
use usher_testkit::Load;

use super::instances;
use crate::harness::{Fleet, Instance, shop};

fn field(fleet: &Fleet, name: &str) -> Vec<String> {
    let text = |it: &Value| it[name].as_str().unwrap().to_owned();
    let mut values: Vec<_> = instances(fleet, "web").iter().map(text).collect();
    values.sort();
    values
}

#[test]
fn what_a_drain_displaced_moves_back_and_no_request_is_lost() {
    let (fleet, front) = (Fleet::start(), usher_testkit::address());
    fleet.agent("a");
    fleet.agent_with("b", &["--label=front=yes"]);
    let router = format!("{{service: web, nodes: {{front: yes}}, http: {{listen: '{front}'}}}}");
    fleet.apply(&format!("{}routers:\n  front: {router}\n", shop(4)));
    let (before, load) = (field(&fleet, "id"), Load::start(front));
    fleet.ok(&["node", "drain", "a"]);
    assert_eq!(field(&fleet, "node"), ["b"; 4]);

    let mut endpoints = fleet.endpoints("shop/web").into_iter();
    let displaced = endpoints.find(|it| !before.contains(&Instance::at(*it).id)).unwrap();
    let displaced = Instance::at(displaced).id;
    let mut tries = (0..100).map(|count| fleet.hold(front, &format!("request{count}")));
    let held = tries.find_map(|held| match held.by.id == displaced {
        true => Some(held),
        false => held.release().map(|()| None).unwrap(),
    });
    let held = held.expect("the displaced instance gets a request");
    let resume = fleet.spawn(&["node", "resume", "a"]);
    fleet.wait_until_withdrawn("shop/web", held.by.address);
    held.release().unwrap();
    assert!(resume.wait().success(), "{}", resume.log());
    load.stop().assert_no_loss();
    usher_testkit::wait::equal("two run on each node", ["a", "a", "b", "b"], || {
        field(&fleet, "node")
    });
    assert_eq!(field(&fleet, "id").iter().filter(|id| before.contains(id)).count(), 2);
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 4]);
}
