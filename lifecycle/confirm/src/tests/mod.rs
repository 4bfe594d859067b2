mod confirming;
mod counting;
mod hangs;
mod retiring;
mod streams;

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use usher_model::ids::{Epoch, Incarnation, Nonce, Revision};
use usher_model::route::{Abilities, Confirmation, Delta, Endpoint, Hello, Update, Withdrawal};
use usher_model::time::Now;

use crate::{Call, Effect, Fault, Input, Profile, Router, Targets, Traffic};

const POLLED: Profile = Profile {
    kind: "test",
    blind: false,
    drift_check: Some(Duration::from_secs(5)),
    poll: Some(Duration::from_millis(80)),
};

/// A router between a leader and a balancer, both played by the test.
struct Rig {
    router: Router,
    now: Now,
    /// Under way.
    call: Option<Call>,
    said: Vec<Confirmation>,
    other: Vec<Effect>,
}

impl Rig {
    fn new(profile: Profile) -> Self {
        let hello = Hello {
            id: "front".parse().unwrap(),
            process: Nonce(1),
            service: "shop/web".parse().unwrap(),
            port: String::new(),
            kind: profile.kind.into(),
            transient: false,
            unit: None,
            cluster: None,
            abilities: Abilities::ALL,
        };
        let router = Router::new(hello, profile);
        Self { router, now: Now::default(), call: None, said: Vec::new(), other: Vec::new() }
    }

    /// It has applied instances 1 and 2, at revision 1.
    fn routing(profile: Profile) -> Self {
        let mut rig = Self::new(profile);
        rig.connect(1, vec![serving(1), serving(2)]);
        rig.apply();
        rig.said();
        rig
    }

    fn input(&mut self, input: Input) {
        for effect in self.router.handle(self.now, input) {
            match effect {
                Effect::Confirm(Confirmation::Heartbeat) => {}
                Effect::Confirm(confirmation) => self.said.push(confirmation),
                Effect::Call(call) => {
                    let dropped = self.call.replace(call);
                    assert!(matches!(dropped, None | Some(Call::Inspect(_))), "{dropped:?}");
                }
                other => self.other.push(other),
            }
        }
    }

    fn update(&mut self, update: Update) {
        self.input(Input::Update(update));
    }

    fn connect(&mut self, revision: u64, endpoints: Vec<Endpoint>) {
        self.input(Input::Connected);
        self.update(snapshot("ours", 2, revision, endpoints));
    }

    fn change(&mut self, revision: u64, endpoint: Endpoint) {
        let (revision, changed) = (Revision(revision), vec![endpoint]);
        self.update(Update::Delta(Delta { revision, changed, removed: Vec::new() }));
    }

    /// Lets the apply under way succeed.
    #[track_caller]
    fn apply(&mut self) -> Targets {
        let Some(Call::Apply(targets, _)) = self.call.take() else {
            panic!("no apply is under way")
        };
        self.input(Input::Applied(Ok(Default::default())));
        Targets::clone(&targets)
    }

    /// Answers the inspection under way, for the instances of these serials.
    #[track_caller]
    fn inspect(&mut self, answers: &[(u16, Traffic)]) {
        assert!(matches!(self.call.take(), Some(Call::Inspect(_))), "no inspection is under way");
        self.input(Input::Inspected(Ok(answers.iter().map(|&(n, is)| (at(n), is)).collect())));
    }

    fn fail(&mut self) {
        let fault = Fault("broken".into());
        let answer = match self.call.take().expect("a call") {
            Call::Apply(..) => Input::Applied(Err(fault)),
            Call::Inspect(_) => Input::Inspected(Err(fault)),
            Call::Release => Input::Released(Err(fault)),
        };
        self.input(answer);
    }

    /// Jumps from timer to timer, with a leader that answers, and returns how long the next call took.
    fn wait_for_call(&mut self) -> Duration {
        let start = self.now.time;
        while self.call.is_none() {
            self.tick();
            self.update(Update::Alive);
            assert!(self.now.time - start < Duration::from_secs(60), "no call came");
        }
        self.now.time - start
    }

    fn tick(&mut self) {
        self.now.time = self.router.wake_at().expect("a timer");
        self.input(Input::Tick);
    }

    /// What it has confirmed since this was last asked.
    fn said(&mut self) -> Vec<Confirmation> {
        mem::take(&mut self.said)
    }
}

fn at(serial: u16) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1], 8000 + serial))
}

fn serving(serial: u16) -> Endpoint {
    Endpoint {
        unit: format!("shop/web/{serial}").parse().unwrap(),
        incarnation: Incarnation(7),
        node: "a".parse().unwrap(),
        address: at(serial).ip(),
        ports: [(String::new(), at(serial).port())].into(),
        draining: None,
        weight: None,
    }
}

fn draining(serial: u16, revision: u64) -> Endpoint {
    let draining = Some(Withdrawal { revision: Revision(revision), trace: None });
    Endpoint { draining, ..serving(serial) }
}

fn snapshot(cluster: &str, epoch: u64, revision: u64, endpoints: Vec<Endpoint>) -> Update {
    let (cluster, epoch) = (cluster.parse().unwrap(), Epoch(epoch));
    Update::Snapshot { cluster, epoch, revision: Revision(revision), endpoints }
}

fn applied(revision: u64) -> Confirmation {
    Confirmation::Applied {
        revision: Revision(revision),
        blind: false,
        pending: Default::default(),
    }
}

fn applied_blind(revision: u64) -> Confirmation {
    Confirmation::Applied { revision: Revision(revision), blind: true, pending: Default::default() }
}

fn drained(serial: u16, revision: u64) -> Confirmation {
    let Endpoint { unit, incarnation, .. } = serving(serial);
    Confirmation::Drained { unit, incarnation, revision: Revision(revision), cut: None }
}

fn broken() -> Confirmation {
    Confirmation::Fault("broken".into())
}
