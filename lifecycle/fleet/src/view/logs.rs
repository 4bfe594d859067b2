//! Where logs may be.

use std::ops::RangeInclusive;

use usher_model::ids::{NodeName, StepId, UnitId};

use super::LogSource;
use crate::record::{EventKind, Life};
use crate::{Rejection, State, StreamId};

impl State {
    /// Those that have not ended, and the last few that have. Oldest first.
    pub fn log_sources(&self, step: &StepId) -> Vec<LogSource> {
        let past = self.history.past(step).into_iter().flat_map(|past| past.units.iter().cloned());
        let live = self.units.of_step(step).filter(|it| it.has_logs() && it.life != Life::Ended);
        let mut sources: Vec<_> = past
            .map(|(unit, node)| LogSource { unit, node, ended: true })
            .chain(live.map(|u| LogSource {
                unit: u.id.clone(),
                node: u.node.clone(),
                ended: false,
            }))
            .collect();
        sources.sort_by_key(|source| source.unit.serial);
        sources
    }

    /// The step's units that a run made, as far as any record still names them, some of them twice. Nodes
    /// may keep logs of more, which have these serials. Format 1 did not note the serials.
    pub fn logs_of_run(
        &self,
        step: &StepId,
        number: u64,
    ) -> Result<(Vec<LogSource>, Option<RangeInclusive<u64>>), Rejection> {
        let view = self.run(&step.plan, Some(number))?;
        self.check_step(step)?;
        let last = view.run.last_serial.unwrap_or(self.log.last_serial());
        let serials = view.run.first_serial.map(|first| first..=last);

        // A plan that was removed long ago may have had a run of this number.
        let during =
            self.events(0).filter(|it| it.run == Some(number) && it.time >= view.run.started);
        let started = during.filter(|event| event.kind == EventKind::InstanceStarted);
        let started = started.filter_map(|event| event.unit.as_ref().zip(event.node.as_ref()));
        let attempts = view.actions.iter().flat_map(|it| &it.action.attempts);
        let source = |(unit, node): (&UnitId, &NodeName)| LogSource {
            unit: unit.clone(),
            node: node.clone(),
            ended: !self.units.is_on(unit, node),
        };
        let mut sources: Vec<_> =
            started.chain(attempts.map(|it| (&it.unit, &it.node))).map(source).collect();
        if let Some(serials) = &serials {
            sources.extend(self.log_sources(step));
            sources.retain(|source| serials.contains(&source.unit.serial));
        }
        sources.retain(|source| source.unit.step == *step);
        Ok((sources, serials))
    }

    /// Every node with an agent of its own, and its stream if it can be heard.
    pub fn log_keepers(&self) -> Vec<(NodeName, Option<StreamId>)> {
        let names = self.nodes.all().filter(|node| node.guest.is_none()).map(|node| &node.name);
        let stream = |name| self.nodes.stream(name).filter(|_| self.nodes.is_reachable(name));
        names.map(|name| (name.clone(), stream(name))).collect()
    }
}
