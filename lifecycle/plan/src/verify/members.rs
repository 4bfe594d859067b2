//! The variables that tell an instance which member of its service it is, and who has them.

use usher_model::spec::{Port, Step};
use usher_model::variables::{self, CANARY_ADDRS, FILES, ORDINAL, PID, STATE_DIR};

use crate::read::places::Purpose;
use crate::report::either;

/// Those that the step's `run` gets.
pub(super) fn given(step: &Step) -> Vec<String> {
    let own = [(ORDINAL, step.service().is_some()), (STATE_DIR, step.is_pinned())];
    let own = own.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned());
    own.chain(peers(step)).collect()
}

fn peers(step: &Step) -> Vec<String> {
    let Some(service) = step.service().filter(|_| step.is_pinned()) else { return Vec::new() };
    let fixed = service.ports.iter().filter(|(_, port)| **port != Port::Auto);
    let mut names: Vec<String> = fixed.map(|(name, _)| variables::peers(name)).collect();
    if names.len() == 1 && service.ports.len() == 1 && !service.ports.contains_key("") {
        names.push(variables::peers(""));
    }
    names
}

/// What to do instead, if this is such a variable and the command would not get it.
pub(super) fn withheld(variable: &str, step: &Step, purpose: Purpose) -> Option<String> {
    let is_peers = variable == variables::peers("") || variable.starts_with("USHER_PEERS_");
    let asks = matches!(purpose, Purpose::Question | Purpose::Check | Purpose::Diagnose);
    let help = match variable {
        FILES if step.files.is_empty() => "only a step with `files` has it",
        _ if !is_peers && ![ORDINAL, STATE_DIR, PID, CANARY_ADDRS].contains(&variable) => {
            return None;
        }
        _ if step.service().is_none() => "only the instances of a service have it",
        _ if purpose == Purpose::RemoveWhen => {
            "it belongs to instances, and `remove_when` runs for none of them"
        }
        CANARY_ADDRS if purpose != Purpose::Check => "only a canary's `check` has it",
        PID if !asks => {
            "only `reload`, `stop.permit`, `stop.last`, `diagnose` and a canary's `check` have it"
        }
        ORDINAL | PID | CANARY_ADDRS => return None,
        _ if !step.is_pinned() => "only a pinned service has it: add `on_node_loss: wait`",
        STATE_DIR if purpose == Purpose::Diagnose => {
            "`diagnose` has it only for an instance that hangs; in a string, write `${USHER_STATE_DIR:?}`"
        }
        STATE_DIR => return None,
        _ if purpose == Purpose::Prepare => {
            "`prepare` runs before the peers are known; use it in `run`"
        }
        _ => {
            return match peers(step).as_slice() {
                [] => Some("peers need a fixed port: give `port` a number".to_owned()),
                names if names.iter().any(|name| name == variable) => None,
                names => Some(format!(
                    "its fixed ports give {}",
                    either(names.iter().map(String::as_str))
                )),
            };
        }
    };
    Some(help.to_owned())
}
