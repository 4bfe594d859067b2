//! A needed service with more addresses than a variable can hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use futures_util::stream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use usher_client::{Address, Client, Config, Patience};
use usher_model::agent::{Hello, Order, Report, State, Status};
use usher_model::ids::{Incarnation, Nonce};
use usher_model::level::Level;
use usher_proto::v1::AttachRequest;
use usher_proto::{FromAgent, ToAgent};

use crate::harness::Fleet;

const INSTANCES: usize = 6_500;

/// The agent of a node whose instances are ready at once, and have no process.
async fn pretend(coordinator: SocketAddr) {
    let coordinators = Address::list(&coordinator.to_string()).unwrap();
    let client = Client::new(Config { coordinators, tls_dir: None, insecure: true }).unwrap();
    let link = client.redial(Patience::FOREVER).next().await.unwrap();
    let (outbox, mut requests) = mpsc::unbounded_channel::<AttachRequest>();
    let send = move |message: FromAgent| drop(outbox.send(message.into()));
    send(FromAgent::Hello(Hello {
        level: Level::OWN,
        node: "crowd".parse().unwrap(),
        journal: Nonce(1),
        address: [127, 100, 100, 100].into(),
        labels: [("role".to_owned(), "crowd".to_owned())].into(),
        cluster: None,
        guest: None,
        leaving: false,
        units: Vec::new(),
    }));
    let requests = stream::poll_fn(move |context| requests.poll_recv(context));
    let mut inbox = link.agent().attach(requests).await.unwrap().into_inner();
    let (mut units, mut beat) = (BTreeMap::new(), 0);
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(500));
    loop {
        let message = tokio::select! {
            message = inbox.message() => message,
            _ = pace.tick() => {
                beat += 1;
                send(FromAgent::Report(Report::Heartbeat { beat }));
                continue;
            }
        };
        let Ok(Some(message)) = message else { return };
        let Ok(ToAgent::Instruction(instruction)) = ToAgent::try_from(message) else { continue };
        let port = 20_000 + units.len() as u16;
        let status = match instruction.order {
            Order::Assign(assignment) => units.entry(assignment.unit.clone()).or_insert(Status {
                unit: assignment.unit,
                edition: assignment.edition,
                incarnation: Incarnation(1),
                state: State::Prepared,
                pid: None,
                ports: [(String::new(), port)].into(),
                failures: 0,
                last_exit: None,
                note: String::new(),
            }),
            Order::Start { unit, .. } => {
                let status = units.get_mut(&unit).unwrap();
                status.state = State::Ready;
                status
            }
            _ => continue,
        };
        send(FromAgent::Report(Report::Status(status.clone())));
    }
}

#[test]
fn a_list_too_long_for_a_variable_is_cut_after_an_address_and_is_whole_in_a_file() {
    let (fleet, runtime) = (Fleet::start(), Runtime::new().unwrap());
    fleet.agent_with("a", &["--label", "role=real"]);
    runtime.spawn(pretend(fleet.addresses()[0]));
    fleet.apply(&format!(
        r#"name: shop
services:
  db: {{run: [server], port: auto, replicas: {INSTANCES}, nodes: {{role: crowd}}}}
jobs:
  count:
    needs: db
    nodes: {{role: real}}
    run: printenv USHER_DB_ADDRS > cut; cat "$USHER_DB_ADDRS_FILE" > whole
"#
    ));
    let addresses = |file| -> BTreeSet<SocketAddr> {
        fleet.read(file).trim().split(',').map(|address| address.parse().unwrap()).collect()
    };
    let (cut, whole) = (addresses("cut"), addresses("whole"));
    assert_eq!((cut.len(), whole.len()), (5_818, INSTANCES));
    assert!(cut.is_subset(&whole));
}
