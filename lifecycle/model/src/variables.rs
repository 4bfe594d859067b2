//! The names of environment variables that usher sets.

use std::collections::BTreeMap;

use crate::ids::{PlanName, StepId, StepName};

pub const ORDINAL: &str = "USHER_ORDINAL";
pub const STATE_DIR: &str = "USHER_STATE_DIR";
pub const FILES: &str = "USHER_FILES";
pub const CANARY_ADDRS: &str = "USHER_CANARY_ADDRS";
/// The main process, for the commands that ask about it.
pub const PID: &str = "USHER_PID";

/// `USHER_PEERS` for the main port, or else `USHER_PEERS_<NAME>`.
pub fn peers(port: &str) -> String {
    if port.is_empty() { "USHER_PEERS".to_owned() } else { format!("USHER_PEERS_{}", word(port)) }
}

/// `PORT` for the main port, or else `PORT_<NAME>`.
pub fn port(name: &str) -> String {
    if name.is_empty() { "PORT".to_owned() } else { format!("PORT_{}", word(name)) }
}

/// `USHER_<STEP>_ADDRS`.
pub fn addresses(service: &StepName) -> String {
    format!("USHER_{}_ADDRS", word(service.as_str()))
}

/// The addresses of what a step of `plan` needs: `USHER_<PLAN>_<STEP>_ADDRS` if that is in another plan.
pub fn addresses_for(plan: &PlanName, need: &StepId) -> String {
    if need.plan == *plan {
        addresses(&need.step)
    } else {
        format!("USHER_{}_{}_ADDRS", word(need.plan.as_str()), word(need.step.as_str()))
    }
}

/// The most of a list of addresses that a variable holds. Linux starts no program with a variable or
/// an argument of 128 KiB.
const ADDRESSES_LIMIT: usize = 128_000;

/// Cuts each `USHER_<STEP>_ADDRS` that is too long after a whole address. Returns the names of those,
/// with all that they held.
pub fn cut_addresses(variables: &mut BTreeMap<String, String>) -> Vec<(String, String)> {
    let long = variables.iter_mut().filter(|(name, list)| {
        name.starts_with("USHER_") && name.ends_with("_ADDRS") && list.len() > ADDRESSES_LIMIT
    });
    let cut = long.map(|(name, list)| {
        let end = list.as_bytes()[..=ADDRESSES_LIMIT].iter().rposition(|byte| *byte == b',');
        let start = list[..end.unwrap_or(0)].to_owned();
        (name.clone(), std::mem::replace(list, start))
    });
    cut.collect()
}

fn word(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}
