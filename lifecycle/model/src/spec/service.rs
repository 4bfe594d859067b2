//! A long-running step.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Check, Command, Hook, Port, Ports, Probe, Stop};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub run: Command,
    pub version: Option<String>,
    pub prepare: Option<Command>,
    pub ports: Ports<Port>,
    pub ready: Probe,
    pub restart: Restart,
    pub on_node_loss: OnNodeLoss,
    /// One replica runs, under a lease; any others stand by, prepared.
    pub singleton: bool,
    pub rollout: Rollout,
    pub drain: Drain,
    pub pre_stop: Vec<Hook>,
    pub stop: Stop,
    pub remove_when: Option<RemoveWhen>,
}

impl Service {
    /// With every other key at its default.
    pub fn new(run: Command, ports: Ports<Port>) -> Self {
        Self {
            stop: Stop::default(),
            ready: Probe::new(if ports.contains_key("") { Check::Tcp } else { Check::Up }),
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

/// As written: the defaults depend on whether a spare node exists at the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub surge: Option<Amount>,
    pub max_unavailable: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Rollout {
    /// `(surge, max_unavailable)` for so many replicas. `overlap` says whether an old and a new
    /// instance can run together. A percentage rounds up for the surge and down for
    /// `max_unavailable`, but never to a budget in which nothing can move.
    pub fn budget(self, replicas: usize, overlap: bool) -> (usize, usize) {
        let surge = match self.surge {
            _ if !overlap => 0,
            None => 1,
            Some(Amount::Count(count)) => count as usize,
            Some(Amount::Percent(percent)) => (replicas * percent as usize).div_ceil(100),
        };
        let least = usize::from(surge == 0);
        let unavailable = match self.max_unavailable {
            None => least,
            Some(Amount::Count(count)) => count as usize,
            Some(Amount::Percent(0)) => 0,
            Some(Amount::Percent(percent)) => (replicas * percent as usize / 100).max(least),
        };
        (surge, unavailable)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub deadline: Duration,
    pub settle: Duration,
}

impl Default for Drain {
    fn default() -> Self {
        Self { deadline: Duration::from_secs(30), settle: Duration::from_secs(2) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoveWhen {
    pub run: Command,
    pub interval: Duration,
}
