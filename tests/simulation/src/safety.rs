//! Checks on what is never given up unasked: a wake-up, a pin, a key, and a service's last instance.

use usher_fleet::record::{Cause, EventKind, Installed, Life, Role, Unit};
use usher_fleet::{Batch, Effect};
use usher_model::agent::{Assignment, Work};
use usher_model::ids::{NodeName, UnitId};
use usher_model::level::Level;

use crate::plans::DRAIN_DEADLINE;
use crate::store::Changes;
use crate::world::World;

impl World {
    /// 5: what the leader finds when it decides everything afresh, it should have been woken for.
    pub fn check_review(&mut self, Batch { writes, effects }: &Batch) {
        let news = |it: &&Effect| !matches!(it, Effect::PlanChanged(_) | Effect::NodeChanged(_));
        let keys: Vec<&String> = writes.iter().map(|(key, _)| key).collect();
        let effect = effects.iter().find(news);
        if !keys.is_empty() || effect.is_some() {
            self.violate(5, format_args!("a wake-up was lost, which left {keys:?} and {effect:?}"));
        }
    }

    /// 9: an agent is assigned nothing with a key that it would drop.
    pub fn check_level(&mut self, assignment: &Assignment) {
        let unit = self.store.unit(&assignment.unit).filter(|unit| {
            let usher_model::agent::Work::Task { program, .. } = &assignment.work else {
                return unit.is_replica();
            };
            matches!(**program, usher_model::agent::Program::Kubernetes { .. })
        });
        let lacks = unit.and_then(|unit| {
            let template = self.store.step(&unit.id.step)?.templates.get(&assignment.edition)?;
            self.store.nodes.get(unit.node.as_str())?.level.lacks(&template.spec)
        });
        let is_old = |unit: &Unit| {
            self.store.nodes.get(unit.node.as_str()).is_some_and(|it| it.level == Level(0))
        };
        let prepares = matches!(assignment.work, Work::Task { prepare: Some(_), .. })
            && self.store.unit(&assignment.unit).is_some_and(is_old);
        if let Some(key) = lacks.or(prepares.then_some("prepare")) {
            self.violate(9, format_args!("{} went to an agent that lacks {key}", assignment.unit));
        }
    }

    /// 12: a pinned instance leaves its node's data only by `--move`, or when the node is forgotten.
    pub fn check_pins(&mut self, changes: &Changes) {
        let forgotten = |node: &NodeName| {
            !self.store.nodes.contains_key(node.as_str())
                || changes
                    .events
                    .iter()
                    .any(|it| it.kind == EventKind::NodeForgotten && it.node.as_ref() == Some(node))
        };
        let moved =
            changes.steps.iter().filter(|before| before.current.is_some()).find_map(|before| {
                let after = self.store.step(&before.id)?;
                let mut runs = self.store.runs.values().filter(|run| run.id.plan == before.id.plan);
                let lately = |number| changes.events.iter().any(|event| event.run == Some(number));
                let consented = runs.any(|run| {
                    run.moves.contains(&before.id.step)
                        && (run.ended.is_none() || lately(run.id.number))
                });
                let pinned =
                    after.template()?.spec.is_pinned() && before.template()?.spec.is_pinned();
                // A halted run takes back the pins that it had added.
                let earlier =
                    before.rolling().map_or(&before.pins, |rolling| &rolling.earlier_pins);
                let left = |node: &&NodeName| {
                    !forgotten(node)
                        && before.pins.values().any(|it| it == *node)
                        && !after.pins.values().any(|it| it == *node)
                };
                // After a restore it follows an instance that the backup does not know.
                let followed = self.hosts.iter().any(|host| {
                    let pins =
                        |step: &Installed| step.pins.values().any(|it| *it == host.config.name);
                    let unknown = |id: UnitId| {
                        id.step == before.id && self.ledger.before_restore.contains(&id)
                    };
                    pins(after) && !pins(before) && host.units().any(unknown)
                });
                let node =
                    earlier.values().find(left).filter(|_| pinned && !consented && !followed)?;
                Some(format!("{} lost its pin to {node}", before.id))
            });
        let uprooted =
            changes.units.iter().filter(|before| before.life == Life::Started).find_map(|before| {
                let (step, after) =
                    (self.store.step(&before.id.step)?, self.store.unit(&before.id)?);
                let Life::Draining(draining) = &after.life else { return None };
                let settled = step.current == Some(after.edition)
                    && draining.action.is_none()
                    && changes.steps.is_empty();
                let home = step.template()?.spec.is_pinned()
                    && step.pins.values().any(|pin| *pin == after.node);
                (draining.cause == Cause::Rollout && settled && home)
                    .then(|| format!("{} was drained from its pin", after.id))
            });
        if let Some(text) = moved.or(uprooted) {
            self.violate(12, format_args!("{text}"));
        }
    }

    /// 12: a pinned service that is installed again starts with the pins that it was removed with.
    pub fn check_remains(&mut self, changes: &Changes) {
        // A restored store has the pins of its backup, and prefers the instances that it finds.
        let Self { store, ledger, restores: 0, .. } = self else { return };
        for old in changes.steps.iter().filter(|it| store.step(&it.id).is_none()) {
            if old.current.is_some() && !old.pins.is_empty() {
                ledger.remains.insert(old.id.clone(), old.pins.clone());
            }
        }
        for event in changes.events.iter().filter(|it| it.kind == EventKind::NodeForgotten) {
            let kept = |_: &u32, node: &mut NodeName| Some(&*node) != event.node.as_ref();
            ledger.remains.values_mut().for_each(|pins| pins.retain(kept));
        }
        let mut astray = None;
        ledger.remains.retain(|id, pins| {
            let Some(step) = store.step(id) else { return true };
            let mut runs = store.runs.values().filter(|run| run.id.plan == id.plan);
            let consented = runs.any(|run| run.moves.contains(&id.step) && run.ended.is_none());
            let spec = step.template().map(|it| &it.spec).filter(|it| it.is_pinned());
            let lost = |(slot, node): (&u32, &NodeName)| {
                step.pins.get(slot) != Some(node) && !step.pins.values().any(|it| it == node)
            };
            if spec.is_some() && step.rolling().is_some() && !consented && pins.iter().any(lost) {
                astray = Some(id.clone());
            }
            false
        });
        if let Some(id) = astray {
            self.violate(12, format_args!("{id} came back away from its data"));
        }
    }

    /// 3: while one `usher exec` is on its way out, the last that serves does not follow it early.
    pub fn check_relief(&mut self, changes: &Changes) {
        let began = |id: &UnitId| {
            changes
                .events
                .iter()
                .any(|it| it.kind == EventKind::DrainStarted && it.unit.as_ref() == Some(id))
        };
        let early = |unit: &&Unit| {
            let host = self.hosts.iter().find(|host| host.guest && host.config.name == unit.node);
            let since = host.and_then(|host| host.leaving_since);
            since.is_some_and(|since| self.time < since + DRAIN_DEADLINE / 2)
        };
        let gone =
            changes.units.iter().filter(|unit| unit.is_serving() && began(&unit.id)).filter(early);
        let mut gone = gone.filter(|unit| self.store.unit(&unit.id).is_some_and(Unit::is_ready));
        let Some(last) = gone.next() else { return };
        let others = || {
            self.store
                .units
                .values()
                .chain(&changes.units)
                .filter(|it| it.id.step == last.id.step && it.id != last.id)
                .filter(|it| matches!(it.role, Role::Instance | Role::Guest(_)))
        };
        let leaving = |it: &Unit| matches!(it.life, Life::Draining(_) | Life::Stopping(_));
        let together =
            others().any(|it| leaving(it) && self.store.unit(&it.id).is_some_and(leaving));
        // A plan's own instance goes by its plan's budget, even in the same batch.
        let relieves = |it: &Unit| it.is_serving() && (it.is_replica() || !began(&it.id));
        if together && !others().any(relieves) {
            let id = last.id.clone();
            self.violate(3, format_args!("{id} was the last to serve, and drained at once"));
        }
    }
}
