//! Agents that are older than the leader.

use usher_model::spec::{Check, Probe, When};

use super::*;

impl Stage {
    pub fn connect_old(&mut self, node: &str) {
        let (stream, hello) = (StreamId(self.next()), self.hello(node));
        self.agents.insert(stream, node.to_owned());
        self.send(Input::AgentHello(stream, Hello { level: Level(0), ..hello }));
    }

    pub fn assignments(&self) -> usize {
        self.orders.iter().filter(|order| matches!(order, Order::Assign(_))).count()
    }
}

fn listed(service: &mut Service) {
    service.run = Command::Exec(vec!["web".into()]);
}

fn with_headers(service: &mut Service) {
    listed(service);
    let headers = [("Host".to_owned(), "shop".to_owned())].into();
    service.ready = Probe { headers, ..Probe::new(Check::Http("/".into())) };
}

#[test]
fn a_key_that_an_agent_would_drop_waits_for_its_upgrade_and_says_so() {
    let mut stage = Stage::new(&[]);
    stage.connect_old("a");
    stage.run(Intent::Apply(shop(1, listed)));
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));

    stage.run(Intent::Apply(shop(2, with_headers)));
    let waits = stage.fleet.state().status(&web().plan).unwrap().steps.remove(0).waits;
    assert_eq!(waits, [crate::Wait::Upgrade("a".parse().unwrap(), "ready.headers")]);
    assert_eq!((stage.assignments(), stage.stops()), (1, 0));

    stage.connect("a");
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Succeeded));
    assert_eq!((stage.serving().len(), stage.stops()), (2, 0));
}

#[test]
fn new_instances_go_to_the_nodes_that_can_run_them() {
    let mut stage = Stage::new(&["b"]);
    stage.connect_old("a");
    stage.run(Intent::Apply(shop(2, with_headers)));
    assert_eq!((stage.units["a"].len(), stage.serving().len()), (0, 2));
}

#[test]
fn an_agent_that_cannot_cut_a_long_list_of_addresses_gets_it_cut() {
    let mut stage = Stage::new(&[]);
    stage.large = true;
    let stream = StreamId(stage.next());
    let address = "fd00:1111:2222:3333:4444:5555:6666:7777".parse().unwrap();
    let hello = Hello { level: Level(0), address, ..stage.hello("a") };
    stage.agents.insert(stream, "a".to_owned());
    stage.send(Input::AgentHello(stream, hello));
    let many = Step::clone(&shop(2_800, listed).steps[&web().step]);
    stage.run(Intent::Apply(plan([
        ("web", many),
        ("count", needing(job(&[When::Install], 0), &["web"])),
    ])));
    let list = stage.orders.iter().find_map(|order| match order {
        Order::Start { env, .. } => env.get("USHER_WEB_ADDRS"),
        _ => None,
    });
    let addresses = list.unwrap().split(',').map(|it| it.parse::<std::net::SocketAddr>().unwrap());
    assert_eq!(addresses.filter(|it| it.port() > 20_000).count(), 2_666);
}
