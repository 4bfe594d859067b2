//! Stories of one situation each. The simulation covers their combinations.

mod barrier;
mod busy;
mod canaries;
mod census;
mod concerns;
mod cost;
mod evidence;
mod foreign;
mod halts;
mod judge;
mod leases;
mod nodes;
mod pins;
mod preparing;
mod reloads;
mod resources;
mod restores;
mod routers;
mod runs;
mod spreading;
mod stateful;
mod steps;
mod storage;
mod together;
mod trials;
mod upgrades;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use usher_model::agent::{End, Hello, Order, Report, State, Status};
use usher_model::ids::{Edition, Epoch, Incarnation, Nonce, StepId, UnitId};
use usher_model::level::Level;
use usher_model::route::{self, Confirmation, Endpoint};
use usher_model::spec::{Command, Kind, Plan, Port, Replicas, Service, Step};
use usher_model::time::{Now, WallTime};

use self::steps::*;
use crate::record::{DrainOutcome, Run, RunOutcome};
use crate::{
    Answer, Caller, Effect, Fleet, Input, Intent, Rejection, Request, RequestId, RunOptions,
    Settings, StreamId,
};

const TTL: Duration = secs(10);
const SETTINGS: Settings = Settings { node_ttl: TTL, singleton_ttl: TTL };

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn web() -> StepId {
    "shop/web".parse().unwrap()
}

fn shop(replicas: u32, change: impl FnOnce(&mut Service)) -> Plan {
    let mut service =
        Service::new(Command::Shell("web".into()), [(String::new(), Port::Auto)].into());
    change(&mut service);
    let step =
        Step { replicas: Replicas::Count(replicas), ..Step::new(Kind::Service(Box::new(service))) };
    let steps = [(web().step, Arc::new(step))].into();
    Plan { name: web().plan, stages: Vec::new(), steps, rollback_on_failure: false }
}

/// A leader, with agents that do at once what they are told, and routers that a test speaks for.
struct Stage {
    fleet: Fleet,
    now: Now,
    records: BTreeMap<String, Vec<u8>>,
    /// All that were ever made, in order.
    writes: Vec<(String, Option<Vec<u8>>)>,
    commits: usize,
    /// What each node runs.
    units: BTreeMap<String, BTreeMap<UnitId, Status>>,
    /// Those that send heartbeats.
    agents: BTreeMap<StreamId, String>,
    routers: Vec<StreamId>,
    orders: Vec<Order>,
    replies: BTreeMap<RequestId, Result<Answer, Rejection>>,
    serial: u64,
    /// Too large to decide everything again after each flush, as a check that no wake-up was lost.
    large: bool,
    /// The steps whose processes do not get ready, or end, until a test says so.
    slow: Vec<&'static str>,
}

fn load(records: &BTreeMap<String, Vec<u8>>, now: Now) -> Fleet {
    Fleet::lead(
        crate::State::load(SETTINGS, "one".parse().unwrap(), records).unwrap(),
        Epoch(1),
        now,
    )
}

impl Stage {
    fn new(nodes: &[&str]) -> Self {
        let now = Now { wall: WallTime(1 << 50), ..Now::default() };
        let mut stage = Self {
            fleet: load(&BTreeMap::new(), now),
            now,
            records: BTreeMap::new(),
            writes: Vec::new(),
            commits: 0,
            units: BTreeMap::new(),
            agents: BTreeMap::new(),
            routers: Vec::new(),
            orders: Vec::new(),
            replies: BTreeMap::new(),
            serial: 0,
            large: false,
            slow: Vec::new(),
        };
        nodes.iter().for_each(|node| stage.connect(node));
        stage
    }

    fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn send(&mut self, input: Input) {
        self.fleet.handle(self.now, input);
        self.flush();
    }

    fn flush(&mut self) {
        let batch = self.fleet.flush(self.now);
        self.commits += usize::from(!batch.writes.is_empty());
        self.writes.extend(batch.writes.clone());
        for (key, value) in batch.writes {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
        if !self.large {
            self.fleet.review();
            let again = self.fleet.flush(self.now);
            let quiet = again
                .effects
                .iter()
                .all(|it| matches!(it, Effect::PlanChanged(_) | Effect::NodeChanged(_)));
            assert!(again.writes.is_empty() && quiet, "a wake-up was lost: {again:?}");
        }
        let mut reports = Vec::new();
        for effect in batch.effects {
            match effect {
                Effect::ToAgent(stream, instruction) => {
                    reports.extend(
                        self.obey(stream, &instruction.order).map(|status| (stream, status)),
                    );
                    self.orders.push(instruction.order);
                }
                Effect::Reply(id, reply) => drop(self.replies.insert(id, reply)),
                _ => {}
            }
        }
        for (stream, status) in reports {
            self.send(Input::AgentReport(stream, Report::Status(status)));
        }
    }

    fn obey(&mut self, stream: StreamId, order: &Order) -> Option<Status> {
        let units = self.units.get_mut(self.agents.get(&stream)?)?;
        let is_slow = |unit: &UnitId| self.slow.contains(&unit.step.step.as_str());
        let (id, state) = match order {
            Order::Assign(assignment) => {
                let unit = assignment.unit.clone();
                let fixed = match &assignment.work {
                    usher_model::agent::Work::Instance(it) => it.ports.get(""),
                    _ => None,
                };
                let port = match fixed {
                    Some(Port::Fixed(port)) => *port,
                    _ => 20_000 + (unit.serial % 40_000) as u16,
                };
                let status = units.entry(unit.clone()).or_insert_with(|| Status {
                    ports: [(String::new(), port)].into(),
                    unit,
                    edition: Edition::default(),
                    incarnation: Incarnation(1),
                    state: State::Prepared,
                    pid: None,
                    failures: 0,
                    last_exit: None,
                    note: String::new(),
                    hung: None,
                    reloaded: None,
                    env_edited: false,
                });
                status.edition = assignment.edition;
                return Some(status.clone());
            }
            Order::Start { unit, .. } if is_slow(unit) => (unit, State::Running),
            Order::Stop { unit, .. } if is_slow(unit) => (unit, State::Stopping),
            Order::Start { unit, .. } => (unit, State::Ready),
            Order::Stop { unit, .. } => (unit, State::Ended(End::default())),
            Order::Forget { unit } => return units.remove(unit).and(None),
            _ => return None,
        };
        let status = units.get_mut(id)?;
        status.state = state;
        Some(status.clone())
    }

    fn hello(&mut self, node: &str) -> Hello {
        Hello {
            level: Level::OWN,
            node: node.parse().unwrap(),
            journal: Nonce(1),
            address: [127, 0, 0, 1].into(),
            labels: BTreeMap::new(),
            cluster: None,
            guest: None,
            leaving: false,
            units: self.units.entry(node.to_owned()).or_default().values().cloned().collect(),
        }
    }

    fn connect(&mut self, node: &str) {
        let (stream, hello) = (StreamId(self.next()), self.hello(node));
        self.agents.insert(stream, node.to_owned());
        self.send(Input::AgentHello(stream, hello));
        self.send(Input::AgentReport(stream, Report::Heartbeat { beat: 0 }));
    }

    /// The node's agent falls silent, with its stream open.
    fn cut(&mut self, node: &str) {
        self.agents.retain(|_, name| name != node);
    }

    /// A new leader takes over. Nobody is connected to it yet.
    fn fail_over(&mut self) {
        self.fleet = load(&self.records, self.now);
        self.agents.clear();
        self.routers.clear();
        self.flush();
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            self.now =
                Now { time: self.now.time + secs(1), wall: WallTime(self.now.wall.0 + 1_000_000) };
            for stream in self.agents.keys() {
                self.fleet
                    .handle(self.now, Input::AgentReport(*stream, Report::Heartbeat { beat: 1 }));
            }
            for stream in &self.routers {
                self.fleet
                    .handle(self.now, Input::RouterConfirmation(*stream, Confirmation::Heartbeat));
            }
            self.flush();
        }
    }

    fn begin(&mut self, request: Request) -> RequestId {
        let id = RequestId(self.next());
        self.send(Input::Request(id, Caller::default(), request));
        id
    }

    fn ask(&mut self, request: Request) -> Result<Answer, Rejection> {
        let id = self.begin(request);
        self.replies.remove(&id).expect("an answer at once")
    }

    fn run(&mut self, intent: Intent) {
        assert!(matches!(
            self.ask(Request::Run(intent, RunOptions::default())),
            Ok(Answer::Run(_))
        ));
    }

    fn last_run(&self) -> &Run {
        self.fleet.state().run(&web().plan, None).unwrap().run
    }

    fn router_hello(id: &str, transient: bool) -> route::Hello {
        let (id, port, kind) = (id.parse().unwrap(), String::new(), "test".to_owned());
        route::Hello {
            id,
            process: Nonce(1),
            service: web(),
            port,
            kind,
            transient,
            unit: None,
            cluster: None,
            abilities: Default::default(),
        }
    }

    /// Registers a router of `shop/web`, or gives it a new stream, and lets it apply the set.
    fn router(&mut self, id: &str, transient: bool) -> StreamId {
        let stream = StreamId(self.next());
        let hello = Self::router_hello(id, transient);
        self.routers.push(stream);
        self.send(Input::RouterHello(stream, hello));
        self.apply(stream, false);
        stream
    }

    fn apply(&mut self, router: StreamId, blind: bool) {
        let revision = self.fleet.state().endpoints(&web()).0;
        self.send(Input::RouterConfirmation(
            router,
            Confirmation::Applied { revision, blind, pending: Default::default() },
        ));
    }

    fn serving(&self) -> Vec<Endpoint> {
        self.fleet
            .state()
            .endpoints(&web())
            .1
            .into_iter()
            .filter(|e| e.draining.is_none())
            .collect()
    }

    /// What a router says when the one draining endpoint has nothing in flight.
    fn drained(&self) -> Confirmation {
        let (_, endpoints) = self.fleet.state().endpoints(&web());
        let Endpoint { unit, incarnation, draining, .. } =
            endpoints.into_iter().find(|endpoint| endpoint.draining.is_some()).expect("a drain");
        Confirmation::Drained { unit, incarnation, revision: draining.unwrap().revision, cut: None }
    }

    fn stops(&self) -> usize {
        self.orders.iter().filter(|order| matches!(order, Order::Stop { .. })).count()
    }

    fn outcomes(&self) -> Vec<DrainOutcome> {
        self.fleet
            .state()
            .events(0)
            .filter_map(|event| Some(event.drain.as_ref()?.outcome))
            .collect()
    }
}
