//! The names of the environment variables that are made from a plan's own names.

use crate::ids::StepName;

/// `PORT` for the main port, or else `PORT_<NAME>`.
pub fn port(name: &str) -> String {
    if name.is_empty() { "PORT".to_owned() } else { format!("PORT_{}", word(name)) }
}

/// `USHER_<STEP>_ADDRS`.
pub fn addresses(service: &StepName) -> String {
    format!("USHER_{}_ADDRS", word(service.as_str()))
}

fn word(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}
