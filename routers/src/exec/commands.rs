//! Running the user's commands. An endpoint reaches them only through the environment.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_client::route::{Fault, Targets, Traffic};
use usher_model::agent::Exit;
use usher_model::spec::balancers::Exec as Commands;
use usher_model::spec::{Command, Context};
use usher_model::text;
use usher_process::{Launch, Output};

use super::former::Access;

/// Long enough for a command that waits for a cloud's health checks.
const TIMEOUT: Duration = Duration::from_secs(300);

/// How many commands of each key run at once.
const SIDE_BY_SIDE: usize = 16;

/// How long an `add` or `remove` has the balancer to itself. So quick ones, such as a script that
/// edits a file, never overlap.
const HEAD_START: Duration = Duration::from_secs(1);

/// What `drained` exits with to say "not yet". Any other status but 0 is a failure.
const NOT_YET: Exit = Exit::Code(1);

/// What `drained` prints to say that the balancer has let go, but cannot tell what was in flight.
const UNKNOWN: &str = "unknown";

/// A command that is about one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Step {
    Add,
    Remove,
    Drained,
}

#[derive(Debug)]
pub(super) enum Outcome {
    /// It was called off before it could change anything.
    CalledOff,
    Added,
    /// From its own balancer; and from every former one, or not.
    Removed {
        everywhere: bool,
    },
    Drained(Traffic),
    Failed(String),
}

pub(super) struct Runner {
    pub commands: Commands,
    /// For each step, so that hanging commands of one leave room for the others.
    room: [Arc<Semaphore>; 3],
    turn: Arc<Mutex<()>>,
}

impl Step {
    pub fn key(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Drained => "drained",
        }
    }
}

impl Runner {
    pub fn new(commands: Commands) -> Self {
        let room = std::array::from_fn(|_| Arc::new(Semaphore::new(SIDE_BY_SIDE)));
        Self { commands, room, turn: Arc::default() }
    }

    /// Runs a step once, after `pause`. An `add` or `remove` that has begun cannot be called off: a
    /// request of its own could still reach the balancer after it was killed.
    pub fn run(
        &self,
        step: Step,
        address: SocketAddr,
        targets: &Targets,
        formers: Vec<Access>,
        pause: Duration,
        off: CancellationToken,
    ) -> impl Future<Output = Outcome> + use<> {
        let command = match step {
            Step::Add => Some(&self.commands.add),
            Step::Remove => Some(&self.commands.remove),
            Step::Drained => self.commands.drained.as_ref(),
        };
        let launch = command.map(|command| launch_for(command, address, targets));
        let (room, turn) = (Arc::clone(&self.room[step as usize]), Arc::clone(&self.turn));
        async move {
            let Some(launch) = launch else { return Outcome::Drained(Traffic::Unknown) };
            let admitted = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                let room = room.acquire().await;
                (room, if step == Step::Drained { None } else { Some(turn.lock().await) })
            };
            let Some((_room, turn)) = off.run_until_cancelled(admitted).await else {
                return Outcome::CalledOff;
            };
            let mut running = pin!(async {
                let own = judge(step, address, &launch.run(TIMEOUT).await);
                in_formers(own, &formers, address).await
            });
            let outcome = if step == Step::Drained {
                off.run_until_cancelled(running).await
            } else if let Ok(outcome) = timeout(HEAD_START, &mut running).await {
                Some(outcome)
            } else {
                drop(turn);
                Some(running.await)
            };
            outcome.unwrap_or(Outcome::CalledOff)
        }
    }

    /// `None` if there is no `list`.
    pub async fn list(&self) -> Result<Option<BTreeSet<SocketAddr>>, Fault> {
        let Some(list) = &self.commands.list else { return Ok(None) };
        let output = launch(list).run(TIMEOUT).await;
        if !output.succeeded() {
            return Err(Fault(failure("list", &output)));
        }
        parse_list(&output).map(Some)
    }
}

/// Repeats a removal, or a question about a drain, in the former balancers.
async fn in_formers(mut outcome: Outcome, formers: &[Access], address: SocketAddr) -> Outcome {
    for former in formers {
        match &mut outcome {
            Outcome::Removed { everywhere } => *everywhere &= former.remove(address).await,
            Outcome::Drained(traffic) if *traffic != Traffic::Busy => {
                match former.traffic(address).await {
                    Traffic::Idle => {}
                    worse => *traffic = worse,
                }
            }
            _ => {}
        }
    }
    outcome
}

fn launch(command: &Command) -> Launch {
    Launch::new(command, &Context::default()).inherit_env()
}

fn launch_for(command: &Command, address: SocketAddr, targets: &Targets) -> Launch {
    let trace = targets.draining.get(&address).and_then(|endpoint| endpoint.draining?.trace);
    about(launch(command), address).envs(trace.map(|trace| ("TRACEPARENT", trace)))
}

pub(super) fn about(launch: Launch, address: SocketAddr) -> Launch {
    launch
        .env("USHER_ENDPOINT", address)
        .env("USHER_ENDPOINT_HOST", address.ip())
        .env("USHER_ENDPOINT_PORT", address.port())
}

pub(super) fn judge(step: Step, address: SocketAddr, output: &Output) -> Outcome {
    let unknown = output.stdout.trim().lines().last() == Some(UNKNOWN);
    match (step, output.succeeded()) {
        (Step::Add, true) => Outcome::Added,
        (Step::Remove, true) => Outcome::Removed { everywhere: true },
        (Step::Drained, true) if unknown => Outcome::Drained(Traffic::Unknown),
        (Step::Drained, true) => Outcome::Drained(Traffic::Idle),
        (Step::Drained, false) if output.exit == NOT_YET => Outcome::Drained(Traffic::Busy),
        _ => Outcome::Failed(failure(&format!("{} {address}", step.key()), output)),
    }
}

fn failure(what: &str, output: &Output) -> String {
    let said =
        [&output.stderr, &output.stdout].into_iter().find_map(|text| text.trim().lines().last());
    let said = said.map(|line| format!(": {}", text::head(line, 500))).unwrap_or_default();
    format!("the command for `{what}` {}{said}", output.exit)
}

/// One word that is not understood spoils the list: what it stood for might be taken for removed.
fn parse_list(output: &Output) -> Result<BTreeSet<SocketAddr>, Fault> {
    if output.truncated {
        return Err(Fault("the command for `list` printed too much: print only endpoints".into()));
    }
    let parse = |word: &str| {
        word.parse().map_err(|_| {
            Fault(format!(
                "the command for `list` printed {:?}: print only endpoints, as 10.0.0.1:80 or [fd00::1]:80",
                text::head(word, 100)
            ))
        })
    };
    output.stdout.split_whitespace().map(parse).collect()
}
