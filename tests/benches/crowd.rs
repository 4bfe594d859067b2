//! Agents that speak the real protocol, each with its own certificate and connection, and run no
//! processes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use usher_client::{Client, Link, Patience};
use usher_model::agent::{End, Hello, Order, Report, State, Status};
use usher_model::ids::{Incarnation, Nonce, UnitId};
use usher_proto::v1::AttachRequest;
use usher_proto::{FromAgent, ToAgent};
use usher_testkit::wait;
use usher_tls::Role;

use crate::site::Site;

const QUEUE: usize = 4096;
/// Like a real agent, each hangs up on a leader that takes longer to answer a hello or a heartbeat.
const HELLO_PATIENCE: Duration = Duration::from_secs(5);
const BEAT_PATIENCE: Duration = Duration::from_secs(3);

/// Their own handshakes would else starve these agents, as none with a machine to itself is.
const DIALS_AT_ONCE: usize = 100;

pub struct Crowd {
    ready: watch::Sender<bool>,
    counts: Arc<Counts>,
    agents: JoinSet<()>,
}

#[derive(Default)]
struct Counts {
    welcomes: AtomicUsize,
    running: AtomicUsize,
}

impl Crowd {
    /// Returns once all have joined. Their instances are not ready until they are told to be.
    pub fn join(site: &Site, size: usize) -> Self {
        let mut crowd = Self {
            ready: watch::Sender::new(false),
            counts: Arc::default(),
            agents: JoinSet::new(),
        };
        let dials = Arc::new(Semaphore::new(DIALS_AT_ONCE));
        for number in 0..size {
            let name = format!("node-{number}");
            let hello = Hello {
                level: usher_model::level::Level::OWN,
                node: name.parse().unwrap(),
                journal: Nonce(number as u64 + 1),
                // Nothing connects to it.
                address: Ipv4Addr::from_bits(0x7f01_0000 + number as u32).into(),
                labels: BTreeMap::new(),
                cluster: None,
                guest: None,
                leaving: false,
                units: Vec::new(),
            };
            let (ready, counts) = (crowd.ready.subscribe(), crowd.counts.clone());
            let agent = Agent { hello, units: BTreeMap::new(), ready, counts };
            crowd.agents.spawn_on(
                agent.run(site.client(Role::Agent, &name), dials.clone()),
                site.runtime.handle(),
            );
        }
        wait::matching("all agents have joined", || crowd.welcomes(), |count| *count >= size);
        crowd
    }

    pub fn size(&self) -> usize {
        self.agents.len()
    }

    /// How often a leader has accepted an agent.
    pub fn welcomes(&self) -> usize {
        self.counts.welcomes.load(Ordering::Relaxed)
    }

    /// Installs the plan `fleet`, with services named `s0` and up, as far as starting every instance.
    pub fn start(&self, site: &Site, replicas: &[usize]) {
        let service = |(number, replicas)| {
            format!("  s{number}: {{run: [server], port: auto, replicas: {replicas}}}\n")
        };
        let services: String = replicas.iter().enumerate().map(service).collect();
        site.fleet.write("plan.yaml", &format!("name: fleet\nservices:\n{services}"));
        site.ok(&["apply", "plan.yaml", "--detach"]);
        let running = || self.counts.running.load(Ordering::Relaxed);
        wait::equal("every instance has had its go", replicas.iter().sum::<usize>(), running);
    }

    /// Every instance passes its probe, or fails it, at the same moment.
    pub fn set_ready(&self, ready: bool) {
        self.ready.send_replace(ready);
    }
}

struct Agent {
    hello: Hello,
    units: BTreeMap<UnitId, Status>,
    ready: watch::Receiver<bool>,
    counts: Arc<Counts>,
}

impl Agent {
    async fn run(mut self, client: Client, dials: Arc<Semaphore>) {
        let mut redial = client.redial(Patience::FOREVER);
        loop {
            let turn = dials.acquire().await;
            let link = redial.next().await;
            drop(turn);
            if let Ok(link) = link {
                match self.converse(&link).await {
                    Ok(()) => link.abandon(),
                    Err(status) => drop(link.failed(status)),
                }
            }
        }
    }

    async fn converse(&mut self, link: &Link) -> Result<(), tonic::Status> {
        let (outbox, mut requests) = mpsc::channel::<AttachRequest>(QUEUE);
        let send = |message: FromAgent| drop(outbox.try_send(message.into()));
        let units = self.units.values().cloned().collect();
        send(FromAgent::Hello(Hello { units, ..self.hello.clone() }));
        let requests = stream::poll_fn(move |context| requests.poll_recv(context));
        let (mut service, mut silent_at) = (link.agent(), Some(Instant::now() + HELLO_PATIENCE));
        let Ok(inbox) = timeout(HELLO_PATIENCE, service.attach(requests)).await else {
            return Ok(());
        };
        let mut inbox = inbox?.into_inner();
        let (mut beat, mut pace, mut due) = (0, Duration::ZERO, None);
        loop {
            let wake = due.into_iter().chain(silent_at).min();
            let Some(wake) = wake else { return Ok(()) };
            let changed = tokio::select! {
                biased;
                message = inbox.message() => match message?.map(ToAgent::try_from).transpose()? {
                    Some(ToAgent::Instruction(instruction)) => {
                        silent_at = None;
                        if let Order::Welcome { ttl, .. } = instruction.order {
                            self.counts.welcomes.fetch_add(1, Ordering::Relaxed);
                            (pace, due) = (ttl / 5, Some(Instant::now()));
                        }
                        self.obey(instruction.order).into_iter().collect()
                    }
                    Some(ToAgent::Log(_)) | None => return Ok(()),
                },
                () = sleep_until(wake) => {
                    if silent_at == Some(wake) {
                        return Ok(());
                    }
                    silent_at.get_or_insert(Instant::now() + BEAT_PATIENCE);
                    (beat, due) = (beat + 1, Some(Instant::now() + pace));
                    send(FromAgent::Report(Report::Heartbeat { beat }));
                    Vec::new()
                }
                Ok(()) = self.ready.changed() => self.probe(),
            };
            changed.into_iter().for_each(|status| send(FromAgent::Report(Report::Status(status))));
        }
    }

    fn obey(&mut self, order: Order) -> Option<Status> {
        let status = match order {
            Order::Assign(assignment) => {
                let port = 20_000 + self.units.len() as u16;
                self.units.entry(assignment.unit.clone()).or_insert(Status {
                    unit: assignment.unit,
                    edition: assignment.edition,
                    incarnation: Incarnation(0),
                    state: State::Prepared,
                    pid: None,
                    ports: [(String::new(), port)].into(),
                    failures: 0,
                    last_exit: None,
                    note: String::new(),
                    hung: None,
                    reloaded: None,
                    env_edited: false,
                })
            }
            Order::Start { unit, .. } => {
                let state = self.probed();
                let status = self.units.get_mut(&unit).filter(|it| it.state == State::Prepared)?;
                (status.state, status.incarnation, status.pid) =
                    (state, Incarnation(1), Some(4242));
                self.counts.running.fetch_add(1, Ordering::Relaxed);
                status
            }
            Order::Stop { unit, .. } => {
                let status = self.units.get_mut(&unit)?;
                status.state = State::Ended(End::default());
                status
            }
            Order::Forget { unit } => return self.units.remove(&unit).and(None),
            _ => return None,
        };
        Some(status.clone())
    }

    fn probe(&mut self) -> Vec<Status> {
        let state = self.probed();
        let running = |status: &&mut Status| matches!(status.state, State::Running | State::Ready);
        let change = |status: &mut Status| {
            status.state = state.clone();
            status.clone()
        };
        self.units.values_mut().filter(running).map(change).collect()
    }

    fn probed(&self) -> State {
        if *self.ready.borrow() { State::Ready } else { State::Running }
    }
}
