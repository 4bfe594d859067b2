//! A long-running step.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Check, Command, Hook, Port, Ports, Probe, Reload, Rollout, Stop};
use crate::keys::keys;

keys! {
    pub struct Service {
        /// The service's process.
        pub run: Command = Command.required(),
        /// Shown in the status; a change rolls the service.
        pub version: Option<String> = Text.optional(),
        /// Run on an instance's node before it starts. Must be repeatable.
        pub prepare: Option<Command> = Command.optional(),
        /// When a process that ended is started again.
        pub restart: Restart = Word(&["always", "on_failure", "never"]).or("always"),
        /// `wait` pins each instance to its node.
        pub on_node_loss: OnNodeLoss = Word(&["replace", "wait"]).or("replace"),
        /// One replica runs, under a lease; any others stand by, prepared.
        pub singleton: bool = Flag.or("false"),
        /// How many instances change at once, and how a release is tried.
        pub rollout: Rollout = Section(&Rollout::SECTION).or(""),
        /// How long routers are waited for.
        pub drain: Drain = Section(&Drain::SECTION).or(""),
        /// How the process is ended.
        pub stop: Stop = Section(&Stop::SECTION).or(""),
        /// Removes the service while a command exits 0.
        pub remove_when: Option<RemoveWhen> = Section(&RemoveWhen::SECTION).optional(),
        ..
        pub ports: Ports<Port>,
        pub ready: Probe,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub live: Option<Probe>,
        pub pre_stop: Vec<Hook>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub reload: Option<Reload>,
    }
}

impl Service {
    /// With every other key at its default.
    pub fn new(run: Command, ports: Ports<Port>) -> Self {
        Self {
            stop: Stop::default(),
            ready: Probe::new(if ports.contains_key("") { Check::Tcp } else { Check::Up }),
            live: None,
            reload: None,
            run,
            version: None,
            prepare: None,
            ports,
            restart: Restart::Always,
            on_node_loss: OnNodeLoss::Replace,
            singleton: false,
            rollout: Rollout::default(),
            drain: Drain::default(),
            pre_stop: Vec::new(),
            remove_when: None,
        }
    }

    pub fn fixed_ports(&self) -> impl Iterator<Item = u16> {
        self.ports.values().filter_map(|port| match port {
            Port::Fixed(number) => Some(*number),
            Port::Auto => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnNodeLoss {
    Replace,
    Wait,
}

keys! {
    #[derive(Copy)]
    pub struct Drain("`drain`", "{deadline: 30s, settle: 2s}") {
        /// The longest wait for routers.
        pub deadline: Duration = PositiveDuration.or("30s"),
        /// The wait after a router that cannot see requests in flight.
        pub settle: Duration = Duration.or("2s"),
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self { deadline: Duration::from_secs(30), settle: Duration::from_secs(2) }
    }
}

keys! {
    pub struct RemoveWhen("`remove_when`", "{run: test -e external}") {
        /// Exit 0 removes the step; exit 1 keeps or installs it.
        pub run: Command = StepCommand.required(),
        /// Between two runs.
        pub interval: Duration = PositiveDuration.or("5s"),
    }
}
