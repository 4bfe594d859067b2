//! A driver that does nothing but remember what it was asked.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

pub use usher_model::agent::*;
pub use usher_model::ids::*;
pub use usher_model::spec::*;
use usher_model::time::{Now, Time, WallTime};
use usher_model::trace::Trace;

pub use crate::*;

/// Long enough that no heartbeat falls due unless a test wants one.
pub const TTL: Duration = secs(100_000);
pub const TRACE: Trace = Trace { trace_id: 7, span_id: 9, sampled: true };

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn shell(script: &str) -> Command {
    Command::Shell(script.into())
}

/// `web/1` is `shop/web/1`.
pub fn id(unit: &str) -> UnitId {
    format!("shop/{unit}").parse().unwrap()
}

pub fn assignment(unit: &str, work: Work) -> Assignment {
    let context = Context::default();
    Assignment {
        unit: id(unit),
        edition: Edition(1),
        rank: 0,
        files: Files::new(),
        files_optional: false,
        context,
        work,
        trace: None,
    }
}

/// With an `auto` port, a TCP probe and every default.
pub fn service(unit: &str, change: impl FnOnce(&mut Instance)) -> Assignment {
    let mut instance = Instance {
        program: Program::Command(shell("serve")),
        prepare: None,
        ports: [(String::new(), Port::Auto)].into(),
        ready: Probe::new(Check::Tcp),
        restart: Restart::Always,
        drain: Drain::default(),
        pre_stop: Vec::new(),
        stop: Stop::default(),
        live: None,
        reload: None,
        ordinal: None,
        pinned: false,
    };
    change(&mut instance);
    assignment(unit, Work::Instance(Box::new(instance)))
}

pub fn web() -> Assignment {
    service("web/1", |_| ())
}

pub fn router() -> Program {
    let router = Router {
        forget_with_node: false,
        metrics_listen: None,
        service: id("web/1").step,
        port: String::new(),
        balancer: Balancer::Http(balancers::Http {
            listen: "127.0.0.1:80".parse().unwrap(),
            trusted_proxies: Vec::new(),
        }),
    };
    Program::Router { id: "shop/front@a".parse().unwrap(), router }
}

pub fn task(timeout: Option<Duration>, ready: Option<Probe>) -> Assignment {
    let program = Box::new(Program::Command(shell("migrate")));
    assignment("job/1", Work::Task { program, timeout, ready, prepare: None })
}

pub fn hooks(names: &[&str]) -> Vec<Hook> {
    names.iter().map(|name| Hook { name: (*name).into(), run: shell(name) }).collect()
}

pub fn ending(exit: Exit) -> Ending {
    Ending { exit, output: "last words".into() }
}

pub fn config(boot: &str) -> Config {
    let (name, address) = ("a".parse().unwrap(), Ipv4Addr::LOCALHOST.into());
    Config { name, address, labels: Labels::new(), boot: boot.into() }
}

pub struct Rig {
    pub node: Node,
    pub time: Time,
    pub identity: Identity,
    pub records: BTreeMap<UnitId, Record>,
    pub writes: usize,
    /// Those that no test has taken yet.
    pub actions: Vec<Action>,
    pub epoch: Epoch,
    pub sequence: u64,
    next_port: u16,
}

/// Takes the actions that match a pattern, and makes something of each.
macro_rules! take {
    ($rig:expr, $pattern:pat => $value:expr) => {{
        let mut taken = Vec::new();
        $rig.actions.retain(|action| match action.clone() {
            $pattern => {
                taken.push($value);
                false
            }
            _ => true,
        });
        taken
    }};
}
pub(super) use take;

impl Rig {
    pub fn of(make: impl FnOnce(Now) -> (Node, Effects)) -> Self {
        let time = Time(secs(1000));
        let (node, effects) = make(now(time));
        let mut rig = Self {
            node,
            time,
            identity: Identity::new(Nonce(1)),
            records: BTreeMap::new(),
            writes: 0,
            actions: Vec::new(),
            epoch: Epoch(5),
            sequence: 0,
            next_port: 20_000,
        };
        rig.absorb(effects);
        rig
    }

    /// A new agent that has met no coordinator.
    pub fn alone() -> Self {
        let identity = Identity::new(Nonce(1));
        Self::of(|now| {
            Node::recover(now, config("first"), identity, Vec::new(), |_| Found::Nothing)
        })
    }

    pub fn led() -> Self {
        let mut rig = Self::alone();
        rig.connect(TTL);
        rig
    }

    /// An agent with one instance, which is ready.
    pub fn serving(assignment: Assignment) -> (Self, ProcessId) {
        let mut rig = Self::led();
        let process = rig.serve(assignment);
        (rig, process)
    }

    /// Kills the agent and starts another, which finds all its processes in this state.
    pub fn restart(&mut self, boot: &str, mut found: impl FnMut(&ProcessId) -> Found) {
        self.actions.clear();
        let (identity, records) = (self.identity.clone(), self.records.values().cloned().collect());
        let effects;
        (self.node, effects) =
            Node::recover(now(self.time), config(boot), identity, records, &mut found);
        self.absorb(effects);
    }

    pub fn event(&mut self, event: Event) {
        let effects = self.node.handle(now(self.time), event);
        self.absorb(effects);
    }

    fn absorb(&mut self, effects: Effects) {
        self.writes += effects.writes.len();
        for write in effects.writes {
            match write {
                Write::Identity(identity) => self.identity = identity,
                Write::Unit(record) => drop(self.records.insert(record.unit().clone(), *record)),
                Write::Forget(unit) => drop(self.records.remove(&unit)),
            }
        }
        for action in &effects.actions {
            if let Action::Spawn(launch) = action {
                let journaled = self.records[&launch.process.unit].processes();
                assert!(journaled.contains(&launch.process), "a start that is not in the journal");
            }
        }
        self.actions.extend(effects.actions);
        for (unit, wanted) in take!(self, Action::Reserve { unit, wanted, .. } => (unit, wanted)) {
            self.next_port += 1;
            let ports = Ok(wanted.into_keys().map(|name| (name, self.next_port)).collect());
            self.event(Event::Reserved { unit, ports });
        }
    }

    /// Lets time pass, and wakes the machine exactly when it asks.
    pub fn wait(&mut self, duration: Duration) {
        let until = self.time + duration;
        while let Some(at) = self.node.wake_at().filter(|at| *at <= until) {
            self.time = self.time.max(at);
            self.event(Event::Tick);
            assert!(self.node.wake_at().is_none_or(|next| next > self.time), "a busy loop");
        }
        self.time = until;
    }

    /// How long it is until the machine takes an action of this kind.
    pub fn time_until(&mut self, wanted: impl Fn(&Action) -> bool) -> Duration {
        let start = self.time;
        while !self.actions.iter().any(&wanted) {
            self.wait(self.node.wake_at().expect("it waits for nothing") - self.time);
            assert!(self.time - start < secs(3600), "it never happens");
        }
        self.time - start
    }

    /// Opens a stream and welcomes the agent. Answers its first heartbeat.
    pub fn connect(&mut self, ttl: Duration) -> Hello {
        self.event(Event::Connected);
        let hello = take!(self, Action::Hello(hello) => *hello).pop().expect("a hello");
        self.order(Order::Welcome { cluster: "home".parse().unwrap(), ttl });
        self.renew(Vec::new());
        hello
    }

    pub fn renew(&mut self, leases: Vec<Renewal>) {
        for beat in take!(self, Action::Report(Report::Heartbeat { beat }) => beat) {
            self.order(Order::Renewed { beat, leases: leases.clone() });
        }
    }

    pub fn order(&mut self, order: Order) {
        self.sequence += 1;
        let (epoch, sequence) = (self.epoch, self.sequence);
        self.event(Event::Instruction(Instruction { epoch, sequence, order }));
    }

    pub fn assign(&mut self, assignment: Assignment) {
        self.order(Order::Assign(Box::new(assignment)));
    }

    pub fn go(&mut self, unit: &str, token: Option<Token>) {
        let env = [("USHER_DB_ADDRS".into(), "10.0.0.1:5".into())].into();
        self.order(Order::Start { unit: id(unit), env, token, trace: Some(TRACE) });
    }

    pub fn stop(&mut self, unit: &str) {
        self.order(Order::Stop { unit: id(unit), trace: Some(TRACE) });
    }

    /// Assigns it and gives the go.
    pub fn run(&mut self, assignment: Assignment) -> ProcessId {
        let unit = format!("{}/{}", assignment.unit.step.step, assignment.unit.serial);
        self.assign(assignment);
        self.go(&unit, None);
        self.start().process
    }

    pub fn serve(&mut self, assignment: Assignment) -> ProcessId {
        let process = self.run(assignment);
        self.answer_probes(Ok(()));
        process
    }

    pub fn launches(&mut self) -> Vec<Launch> {
        take!(self, Action::Spawn(launch) => *launch)
    }

    /// Starts the one process that the machine has asked for.
    #[track_caller]
    pub fn start(&mut self) -> Launch {
        let [launch] = <[Launch; 1]>::try_from(self.launches()).expect("exactly one start");
        self.event(Event::Started { process: launch.process.clone(), pid: 42 });
        launch
    }

    pub fn exit(&mut self, process: &ProcessId, exit: Exit) {
        self.event(Event::Exited { process: process.clone(), ending: ending(exit) });
    }

    pub fn answer_probes(&mut self, result: Result<(), &str>) {
        for check in take!(self, Action::Probe { check, .. } => check) {
            self.event(Event::Probed { check, result: result.map_err(str::to_owned) });
        }
    }

    /// Waits for the next probe and answers it. Returns the wait.
    pub fn probe(&mut self, result: Result<(), &str>) -> Duration {
        let waited = self.time_until(|action| matches!(action, Action::Probe { .. }));
        self.answer_probes(result);
        waited
    }

    pub fn signalled(&mut self) -> Vec<ProcessId> {
        take!(self, Action::Signal { process, .. } => process)
    }

    pub fn killed(&mut self) -> Vec<ProcessId> {
        take!(self, Action::Kill(process) => process)
    }

    pub fn reported(&mut self) -> Vec<Status> {
        take!(self, Action::Report(Report::Status(status)) => status)
    }

    pub fn hangups(&mut self) -> Vec<Hangup> {
        take!(self, Action::Disconnect(why) => why)
    }

    pub fn outcome(&mut self) -> Option<Outcome> {
        take!(self, Action::Exit(outcome) => outcome).pop()
    }

    #[track_caller]
    pub fn status(&self, unit: &str) -> Status {
        self.node.statuses().find(|status| status.unit == id(unit)).expect("no such unit")
    }

    #[track_caller]
    pub fn state(&self, unit: &str) -> State {
        self.status(unit).state
    }

    #[track_caller]
    pub fn last_exit(&self, unit: &str) -> Option<Exit> {
        self.status(unit).last_exit.map(|ending| ending.exit)
    }

    #[track_caller]
    pub fn end(&self, unit: &str) -> End {
        let State::Ended(end) = self.state(unit) else { panic!("{unit} has not ended") };
        end
    }
}

pub fn is_spawn(action: &Action) -> bool {
    matches!(action, Action::Spawn(_))
}

pub fn is_signal(action: &Action) -> bool {
    matches!(action, Action::Signal { .. })
}

pub fn is_kill(action: &Action) -> bool {
    matches!(action, Action::Kill(_))
}

/// The wall clock runs backwards, as nothing may depend on it.
fn now(time: Time) -> Now {
    Now { time, wall: WallTime(u64::MAX / 2 - time.0.as_micros() as u64) }
}
