//! Has an agent run a command beside an instance, and waits for its answer.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::agent::Ending;
use usher_model::ids::UnitId;
use usher_model::spec::Command;

use super::{Decision, Move};
use crate::State;
use crate::record::Unit;
use crate::state::Topic;

#[derive(Debug, PartialEq)]
pub(crate) struct Ask {
    pub unit: UnitId,
    pub topic: Topic,
    pub command: Command,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
}

impl Ask {
    pub(super) fn new(unit: &Unit, topic: Topic, command: &Command, timeout: Duration) -> Self {
        let (unit, command) = (unit.id.clone(), command.clone());
        Self { unit, topic, command, env: BTreeMap::new(), timeout }
    }

    /// `None` until there is an answer. One that `expires` is believed for so long, and then asked again.
    pub(super) fn answer<'a>(
        self,
        state: &'a State,
        expires: impl Fn(&Ending) -> Option<Duration>,
        decision: &mut Decision,
    ) -> Option<&'a Ending> {
        let node = &state.units[&self.unit].node;
        let stream = state.nodes.stream(node).filter(|_| state.nodes.is_reachable(node));
        if let Some(question) = state.questions.get(&self.unit, self.topic) {
            let lasts = |time: Duration| !state.clock.has_passed(question.since + time);
            match (question.open, question.answer.as_deref()) {
                (None, Some(ending)) if expires(ending).is_none_or(lasts) => return Some(ending),
                // An agent runs one at a time for each instance, and may drop one that waits.
                (Some(open), _)
                    if Some(open) == stream && lasts(self.timeout.saturating_mul(3)) =>
                {
                    return None;
                }
                (None | Some(_), _) => {}
            }
        }
        decision.moves.extend(stream.map(|_| Move::Ask(self)));
        None
    }
}
