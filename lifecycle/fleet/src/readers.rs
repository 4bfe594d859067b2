//! Which sleepers have read each topic. A large fleet has a million topics, most with a reader or two.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use crate::state::Lookup;
use crate::track::Topic;

/// A sleeper's place in the agenda.
pub(crate) type Place = u32;

const VACANT: Place = Place::MAX;
/// A topic with more readers loses them when it wakes them, so that its next change does not walk
/// them again. Fewer are cheaper to leave, as most decisions read what they read before.
const KEPT: usize = 8;

#[derive(Clone)]
enum Set {
    Few([Place; 3]),
    #[expect(clippy::box_collection, reason = "it keeps every entry at 16 bytes")]
    Many(Box<BTreeSet<Place>>),
}

#[derive(Clone, Default)]
pub(crate) struct Readers(Lookup<Topic, Set>);

impl Readers {
    pub fn add(&mut self, topic: Topic, place: Place) {
        let set = self.0.entry(topic).or_insert(Set::Few([VACANT; 3]));
        match set {
            Set::Many(many) => _ = many.insert(place),
            Set::Few(few) if few.contains(&place) => {}
            Set::Few(few) => match few.iter().position(|it| *it == VACANT) {
                Some(free) => few[free] = place,
                None => *set = Set::Many(Box::new(few.iter().copied().chain([place]).collect())),
            },
        }
    }

    pub fn remove(&mut self, topic: Topic, place: Place) {
        let Entry::Occupied(mut entry) = self.0.entry(topic) else { return };
        let is_empty = match entry.get_mut() {
            Set::Many(many) => many.remove(&place) && many.is_empty(),
            Set::Few(few) => {
                *few = few.map(|it| if it == place { VACANT } else { it });
                *few == [VACANT; 3]
            }
        };
        if is_empty {
            entry.remove();
        }
    }

    /// Adds the topic's readers to `woken`. Returns whether they have been struck off it.
    pub fn wake(&mut self, topic: Topic, woken: &mut Vec<Place>) -> bool {
        let first = woken.len();
        match self.0.get(&topic) {
            None => {}
            Some(Set::Few(few)) => woken.extend(few.iter().filter(|it| **it != VACANT)),
            Some(Set::Many(many)) => woken.extend(many.iter()),
        }
        woken.len() - first > KEPT && self.0.remove(&topic).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set_and_keeps_no_empty_topic() {
        let (mut readers, mut plain) = (Readers::default(), BTreeSet::new());
        for step in 0..20_000_u64 {
            let draw = step.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(step as u32 % 61) >> 8;
            let (topic, place) = (draw % 5, (draw / 5 % (2 + 3 * (draw % 5))) as Place);
            if draw / 1000 % 3 == 0 {
                readers.remove(topic, place);
                plain.remove(&(topic, place));
            } else {
                readers.add(topic, place);
                plain.insert((topic, place));
            }
            let mut woken = Vec::new();
            let struck = readers.wake(topic, &mut woken);
            woken.sort_unstable();
            assert!(woken.iter().eq(plain.iter().filter(|it| it.0 == topic).map(|it| &it.1)));
            plain.retain(|it| !struck || it.0 != topic);
        }
        plain.into_iter().for_each(|(topic, place)| readers.remove(topic, place));
        assert!(readers.0.is_empty());
    }
}
