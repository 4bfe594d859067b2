//! An agent whose instances are ready at once and have no process, and whose every word a test chooses.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream;
use tokio::sync::mpsc;
use tonic::Streaming;
use usher_client::{Address, Client, Config, Link, Patience};
use usher_model::agent::{Hello, Order, Report, State, Status};
use usher_model::ids::{Incarnation, Nonce};
use usher_model::level::Level;
use usher_proto::v1::{AttachRequest, AttachResponse};
use usher_proto::{FromAgent, ToAgent};

/// With the label `role=pretended`.
pub fn hello(node: &str) -> Hello {
    Hello {
        level: Level::OWN,
        node: node.parse().unwrap(),
        journal: Nonce(1),
        address: [127, 100, 100, 100].into(),
        labels: [("role".to_owned(), "pretended".to_owned())].into(),
        cluster: None,
        guest: None,
        leaving: false,
        units: Vec::new(),
    }
}

pub async fn link(coordinator: SocketAddr, tls_dir: Option<PathBuf>) -> Link {
    let coordinators = Address::list(&coordinator.to_string()).unwrap();
    let client = Client::new(Config { coordinators, insecure: tls_dir.is_none(), tls_dir });
    client.unwrap().redial(Patience::FOREVER).next().await.unwrap()
}

pub struct Pretended {
    outbox: mpsc::UnboundedSender<AttachRequest>,
    inbox: Streaming<AttachResponse>,
}

impl Pretended {
    /// Says hello and no more. `None` if that is not welcome.
    pub async fn greet(link: &Link, hello: Hello) -> Option<Self> {
        let (outbox, mut requests) = mpsc::unbounded_channel();
        outbox.send(FromAgent::Hello(hello).into()).unwrap();
        let requests = stream::poll_fn(move |context| requests.poll_recv(context));
        let inbox = link.agent().attach(requests).await.ok()?.into_inner();
        let mut agent = Self { outbox, inbox };
        matches!(agent.next().await?, Order::Welcome { .. }).then_some(agent)
    }

    async fn next(&mut self) -> Option<Order> {
        loop {
            let message = self.inbox.message().await.ok()??;
            if let Ok(ToAgent::Instruction(instruction)) = ToAgent::try_from(message) {
                return Some(instruction.order);
            }
        }
    }

    fn report(&self, report: Report) {
        let _ = self.outbox.send(FromAgent::Report(report).into());
    }

    /// Sends heartbeats and obeys. `started` gets the status of each instance that it starts.
    pub async fn run(mut self, started: Arc<Mutex<Vec<Status>>>) {
        let (mut units, mut beat) = (std::collections::BTreeMap::new(), 0);
        let mut pace = tokio::time::interval(Duration::from_millis(500));
        loop {
            let order = tokio::select! {
                order = self.next() => order,
                _ = pace.tick() => {
                    beat += 1;
                    self.report(Report::Heartbeat { beat });
                    continue;
                }
            };
            let port = 20_000 + units.len() as u16;
            let status = match order {
                None => return,
                Some(Order::Assign(it)) => units.entry(it.unit.clone()).or_insert(Status {
                    unit: it.unit,
                    edition: it.edition,
                    incarnation: Incarnation(1),
                    state: State::Prepared,
                    pid: None,
                    ports: [(String::new(), port)].into(),
                    failures: 0,
                    last_exit: None,
                    note: String::new(),
                    hung: None,
                    reloaded: None,
                    env_edited: false,
                }),
                Some(Order::Start { unit, .. }) => {
                    let status = units.get_mut(&unit).unwrap();
                    status.state = State::Ready;
                    started.lock().unwrap().push(status.clone());
                    status
                }
                Some(_) => continue,
            };
            self.report(Report::Status(status.clone()));
        }
    }
}
