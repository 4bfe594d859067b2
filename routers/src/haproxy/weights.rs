//! Our servers' weights. They are the user's to set, except while there is a canary.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, io};

use usher_client::route::Targets;

use super::Look;
use super::backend::Server;
use super::config::weight_in;
use crate::weights::{Weights, scaled};

const MAX_WEIGHT: u32 = 256;

#[derive(Debug)]
pub(super) struct Weighing {
    /// The weight in `server_options`.
    option: Option<u32>,
    wanted: Weights,
    /// The last that were wanted. A reload that began before they left the server file brings them back.
    given: Weights,
    /// Servers may have weights of ours.
    is_in_force: bool,
    /// Exists while they may, so that a router that was restarted still puts the user's back.
    marker: Option<PathBuf>,
}

impl Weighing {
    pub fn new(options: &str, marker: Option<PathBuf>) -> Self {
        Self {
            option: weight_in(options.split_whitespace()),
            wanted: Weights::new(),
            given: Weights::new(),
            is_in_force: marker.as_ref().is_some_and(|marker| marker.exists()),
            marker,
        }
    }

    pub fn follow(&mut self, targets: &Targets) {
        self.wanted = scaled(targets, MAX_WEIGHT);
        let Some(&top) = self.wanted.values().max() else { return };
        // `balance random` and consistent hashing follow large weights more closely.
        self.wanted.values_mut().for_each(|weight| *weight *= MAX_WEIGHT / top);
        self.given.clone_from(&self.wanted);
        self.mark(true);
    }

    pub fn wanted(&self, address: &SocketAddr) -> Option<u32> {
        self.wanted.get(address).copied()
    }

    /// The weights to set while there is a canary. A weight of 0 takes a server out of service, which
    /// is for its agent or the user to undo.
    pub fn to_give(&self, look: &Look) -> Vec<(SocketAddr, u32)> {
        differences(look, |address, _| self.wanted(address))
    }

    /// The weights to put back once there is none.
    pub fn to_restore(&self, look: &Look) -> Vec<(SocketAddr, u32)> {
        differences(look, |address, server| {
            let is_loaded = server.weight == server.first_weight
                && self.given.get(address) == Some(&server.weight);
            // `default-server` does not apply to a server that was added at run time.
            let inherited = look.config.default_weight.filter(|_| server.first_weight != 1);
            let is_ours = self.wanted.is_empty() && (self.is_in_force || is_loaded);
            is_ours.then(|| self.option.or(inherited).unwrap_or(1))
        })
    }

    /// The servers and the server file have been seen to be as they should.
    pub fn settle(&mut self) {
        self.mark(!self.wanted.is_empty());
    }

    fn mark(&mut self, is_in_force: bool) {
        let changes = std::mem::replace(&mut self.is_in_force, is_in_force) != is_in_force;
        let Some(marker) = self.marker.as_ref().filter(|_| changes) else { return };
        let write = || -> io::Result<()> {
            marker.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(marker, "")
        };
        if let Err(error) = if is_in_force { write() } else { fs::remove_file(marker) } {
            tracing::warn!(
                "cannot update {}: {error}; once restarted, this router would not know whose the weights are",
                marker.display()
            );
        }
    }
}

fn differences(
    look: &Look,
    wanted: impl Fn(&SocketAddr, &Server) -> Option<u32>,
) -> Vec<(SocketAddr, u32)> {
    let differs = |(address, server): (SocketAddr, &Server)| {
        let weight = wanted(&address, server)?;
        (server.weight != weight && server.weight != 0).then_some((address, weight))
    };
    look.backend.ours().into_iter().filter_map(differs).collect()
}
