//! The commands that agents were asked to run beside an instance, and how they ended. None is stored.

use std::sync::Arc;

use usher_model::agent::Ending;
use usher_model::ids::{StepId, UnitId};
use usher_model::time::{Now, Time};

use crate::StreamId;
use crate::track::Groups;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    /// `stop.last`.
    Last,
    /// `stop.permit`.
    Permit,
    /// A canary step's `check`.
    Check,
    /// `diagnose`, of an instance that hangs.
    Diagnose,
}

impl Topic {
    const ALL: [Self; 4] = [Self::Last, Self::Permit, Self::Check, Self::Diagnose];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Question {
    number: u64,
    /// The stream that it was sent on, until it is answered.
    pub open: Option<StreamId>,
    /// When it was asked, or else answered.
    pub since: Time,
    /// The last answer, which stays while the question is put again.
    pub answer: Option<Arc<Ending>>,
}

#[derive(Clone, Default)]
pub(crate) struct Questions {
    rows: Groups<(StepId, Topic), u64, Question>,
    last_number: u64,
}

impl Questions {
    pub fn get(&self, unit: &UnitId, topic: Topic) -> Option<&Question> {
        self.rows.get(&(unit.step.clone(), topic), &unit.serial)
    }

    /// Each with its unit's serial.
    pub fn of(
        &self,
        step: &StepId,
        topic: Topic,
    ) -> impl Iterator<Item = (&u64, &Question)> + use<'_> {
        self.rows.range(&(step.clone(), topic), ..)
    }

    /// Returns its number. The time of day keeps it apart from those of an earlier leader.
    pub fn ask(&mut self, unit: &UnitId, topic: Topic, stream: StreamId, now: Now) -> u64 {
        self.last_number = (self.last_number + 1).max(now.wall.0);
        let answer = self.get(unit, topic).and_then(|earlier| earlier.answer.clone());
        let question =
            Question { number: self.last_number, open: Some(stream), since: now.time, answer };
        self.set(unit, topic, Some(question));
        self.last_number
    }

    pub fn answer(&mut self, unit: &UnitId, number: u64, ending: Ending, now: Time) {
        let is_open = |it: &Question| it.number == number && it.open.is_some();
        if let Some(topic) =
            Topic::ALL.into_iter().find(|it| self.get(unit, *it).is_some_and(is_open))
        {
            let answered =
                Question { number, open: None, since: now, answer: Some(Arc::new(ending)) };
            self.set(unit, topic, Some(answered));
        }
    }

    pub fn clear(&mut self, step: &StepId, topic: Topic) {
        self.rows.clear(&(step.clone(), topic));
    }

    pub fn forget(&mut self, unit: &UnitId) {
        Topic::ALL.into_iter().for_each(|topic| self.set(unit, topic, None));
    }

    fn set(&mut self, unit: &UnitId, topic: Topic, question: Option<Question>) {
        self.rows.set(&(unit.step.clone(), topic), &unit.serial, question);
    }
}
