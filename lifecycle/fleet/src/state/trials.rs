//! What the leader has seen of each release on trial. A new leader starts from nothing.

use std::time::Duration;

use smart_default::SmartDefault;
use usher_model::ids::{NodeName, StepId};
use usher_model::route::LOOK;
use usher_model::time::{Time, WallTime};

use crate::agenda::Subject;
use crate::judge::{Judge, Standard};
use crate::record::Answers;
use crate::track::Map;

/// Of the leg under way.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Evidence {
    pub started: WallTime,
    /// Since when its new instances have served.
    pub watched: Option<Time>,
    /// A router has lately had requests for the service.
    pub traffic: bool,
    pub judge: Judge,
    /// A new instance has been found to answer nothing.
    pub silent: bool,
    /// By the end of the watch, the new instances had failed nearly every request.
    pub failing: bool,
    /// While new instances have answered no request: since when they have held some, and the most.
    pub unanswered: Option<(Time, u64)>,
    /// The requests that old instances held, added up over the looks.
    pub old_held: u64,
    /// The node of the new instance that failed the most in the last report, and when that came.
    pub scene: Option<(NodeName, Time)>,
    /// That node has been asked for a sign of life.
    pub pinged: bool,
    /// Of new instances that had been ready, in all legs.
    pub crashes: u32,
}

impl Evidence {
    pub fn is_damning(&self) -> bool {
        self.silent || self.failing || self.judge.is_worse() || self.judge.is_over_bound()
    }

    /// How long the old instances take to answer, by Little's law. `None` if they have answered few.
    pub fn old_latency(&self) -> Option<Duration> {
        let answers = Some(self.judge.old.requests).filter(|answers| *answers >= 20)?;
        Duration::try_from_secs_f64(LOOK.as_secs_f64() * self.old_held as f64 / answers as f64).ok()
    }
}

/// One router's report, by side.
#[derive(Debug, Default)]
pub(crate) struct Look {
    pub idle: bool,
    pub new: Answers,
    pub old: Answers,
    pub silent: bool,
    /// Of the new side, and of the old.
    pub unanswered: (u64, u64),
    pub scene: Option<NodeName>,
}

#[derive(Clone, SmartDefault)]
pub(crate) struct Trials {
    /// Apart from the evidence, which changes ten times a second.
    #[default(Map::of(&[Subject::Canaries, Subject::Trial]))]
    open: Map<StepId>,
    evidence: Map<StepId, Evidence>,
}

impl Trials {
    pub fn is_open(&self, step: &StepId) -> bool {
        self.open.has(step)
    }

    pub fn evidence(&self, step: &StepId) -> Option<&Evidence> {
        self.evidence.get(step)
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.open.subjects()
    }

    pub fn begin_leg(&mut self, step: &StepId, started: WallTime) {
        let (traffic, crashes) =
            self.evidence(step).map(|it| (it.traffic, it.crashes)).unwrap_or_default();
        self.open.set(step, Some(()));
        self.evidence
            .set(step, Some(Evidence { started, traffic, crashes, ..Evidence::default() }));
    }

    pub fn close(&mut self, step: &StepId) {
        self.open.set(step, None);
        self.evidence.set(step, None);
    }

    pub fn watch(&mut self, step: &StepId, now: Time) {
        self.evidence.edit(step, |it| it.watched = Some(now));
    }

    /// Evidence that is damning stays as it is.
    pub fn note(&mut self, step: &StepId, look: Look, standard: Standard, now: Time) {
        self.evidence.edit(step, |it| {
            if !it.is_damning() {
                it.traffic |= !look.idle || look.new.requests > 0 || look.old.requests > 0;
                it.silent = look.silent && standard.compare;
                it.scene = look.scene.map(|node| (node, now)).or(it.scene.take());
                it.judge.note(look.new, look.old, standard, now);
                it.old_held = it.old_held.saturating_add(look.unanswered.1);
                let (since, most) = it.unanswered.unwrap_or((now, 0));
                it.unanswered = Some((since, most.max(look.unanswered.0))).filter(|(_, most)| {
                    *most > 0 && it.judge.new.requests == 0 && standard.compare
                });
            }
        });
    }

    pub fn note_silence(&mut self, step: &StepId) {
        self.evidence.edit(step, |it| it.silent = true);
    }

    pub fn note_failing(&mut self, step: &StepId) {
        self.evidence.edit(step, |it| it.failing = true);
    }

    pub fn note_ping(&mut self, step: &StepId) {
        self.evidence.edit(step, |it| it.pinged = true);
    }

    /// The failures were a node's, so the counts start again.
    pub fn acquit(&mut self, step: &StepId) {
        self.evidence.edit(step, |it| {
            let Evidence { started, watched, traffic, crashes, .. } = *it;
            *it = Evidence { started, watched, traffic, crashes, ..Evidence::default() };
        });
    }

    pub fn note_crash(&mut self, step: &StepId) {
        self.evidence.edit(step, |it| it.crashes += 1);
    }
}
