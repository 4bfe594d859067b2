//! Agents and routers whose every message a test chooses.

use std::net::Ipv4Addr;

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use usher_model::agent::{self, Order, Report, State};
use usher_model::ids::{Edition, Incarnation, Nonce, UnitId};
use usher_model::route::{self, Update};
use usher_model::spec::Drain;
use usher_proto::v1::agent_service_client::AgentServiceClient;
use usher_proto::v1::discovery_service_client::DiscoveryServiceClient;
use usher_proto::v1::{AttachRequest, AttachResponse, RouteRequest};
use usher_proto::{FromAgent, FromRouter, ToAgent};
use usher_testkit::wait;

#[derive(Debug)]
pub struct Agent {
    requests: mpsc::UnboundedSender<AttachRequest>,
    responses: Streaming<AttachResponse>,
}

impl Agent {
    /// Returns once it has been welcomed, and has answered that.
    pub async fn attach(channel: Channel, hello: agent::Hello) -> Result<Self, Status> {
        let (requests, stream) = mpsc::unbounded_channel();
        let mut client = AgentServiceClient::new(channel);
        let responses = client.attach(UnboundedReceiverStream::new(stream)).await?.into_inner();
        let mut agent = Self { requests, responses };
        agent.send(FromAgent::Hello(hello));
        match agent.next().await? {
            ToAgent::Instruction(it) if matches!(it.order, Order::Welcome { .. }) => {
                agent.send(FromAgent::Report(Report::Heartbeat { beat: 0 }));
                Ok(agent)
            }
            other => Err(Status::unknown(format!("{other:?}"))),
        }
    }

    pub fn send(&self, message: FromAgent) {
        self.requests.send(message.into()).unwrap();
    }

    pub fn report(&self, status: agent::Status) {
        self.send(FromAgent::Report(Report::Status(status)));
    }

    pub async fn next(&mut self) -> Result<ToAgent, Status> {
        let message = wait::within("the leader speaks", self.responses.message()).await?;
        Ok(message.expect("the stream ended").try_into().unwrap())
    }

    /// Skips messages up to the first that `pick` takes.
    pub async fn find<T>(&mut self, pick: impl Fn(ToAgent) -> Option<T>) -> Result<T, Status> {
        loop {
            if let Some(found) = pick(self.next().await?) {
                return Ok(found);
            }
        }
    }
}

pub fn node(name: &str) -> agent::Hello {
    agent::Hello {
        level: usher_model::level::Level::OWN,
        node: name.parse().unwrap(),
        journal: Nonce(1),
        address: Ipv4Addr::LOCALHOST.into(),
        labels: Default::default(),
        cluster: None,
        guest: None,
        leaving: false,
        units: Vec::new(),
    }
}

/// A `usher exec` with a ready instance of the service.
pub fn guest(name: &str, service: &str) -> agent::Hello {
    agent::Hello { guest: Some(Drain::default()), units: vec![ready(service)], ..node(name) }
}

pub fn ready(service: &str) -> agent::Status {
    agent::Status {
        unit: UnitId { step: service.parse().unwrap(), serial: UnitId::FIRST_GUEST },
        edition: Edition(1),
        incarnation: Incarnation(1),
        state: State::Ready,
        pid: Some(1),
        ports: [(String::new(), 80)].into(),
        failures: 0,
        last_exit: None,
        note: String::new(),
        hung: None,
        reloaded: None,
        env_edited: false,
    }
}

/// Says hello as a router of `shop/web`, and returns the first answer.
pub async fn route(channel: Channel, id: &str, transient: bool) -> Result<Update, Status> {
    let hello = route::Hello {
        id: id.parse().unwrap(),
        process: Nonce(1),
        service: "shop/web".parse().unwrap(),
        port: String::new(),
        kind: "test".into(),
        transient,
        unit: None,
        cluster: None,
        abilities: Default::default(),
    };
    let (requests, stream) = mpsc::unbounded_channel::<RouteRequest>();
    requests.send(FromRouter::Hello(hello).into()).unwrap();
    let mut client = DiscoveryServiceClient::new(channel);
    let mut updates = client.route(UnboundedReceiverStream::new(stream)).await?.into_inner();
    Ok(updates.message().await?.expect("the stream ended").try_into().unwrap())
}
