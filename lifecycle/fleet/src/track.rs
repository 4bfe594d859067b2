//! Maps that note what is read from them and what changes in them.
//!
//! All state that a decision depends on is in these. So what a decision read says exactly what must
//! wake it, and no code has to name that by hand. They are persistent: a copy costs nothing.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering};

use imbl::OrdMap;
use usher_model::time::{Now, Time, WallTime};

use crate::agenda::Subject;

/// The hash of one thing that can be read and can change. A collision only wakes a subject in vain.
pub(crate) type Topic = u64;

#[derive(Clone, Default)]
pub(crate) struct Reads {
    /// Sorted, and each once.
    pub topics: Vec<Topic>,
    /// When the first of the times that it found to be in the future comes.
    pub until: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Changes {
    pub topics: Vec<Topic>,
    /// The subjects of the keys that are new.
    pub new: Vec<Subject>,
}

thread_local! {
    static READS: RefCell<Option<Reads>> = const { RefCell::new(None) };
    static CHANGES: RefCell<Option<Changes>> = const { RefCell::new(None) };
}

pub(crate) fn reading<T>(work: impl FnOnce() -> T) -> (T, Reads) {
    READS.set(Some(Reads { topics: Vec::with_capacity(64), until: None }));
    let (result, mut reads) = (work(), READS.take().unwrap_or_default());
    reads.topics.sort_unstable();
    reads.topics.dedup();
    (result, reads)
}

pub(crate) fn changing(work: impl FnOnce()) -> Changes {
    CHANGES.set(Some(Changes::default()));
    work();
    CHANGES.take().unwrap_or_default()
}

/// Tells one map's topics from another's.
#[derive(Clone, Copy)]
struct Source(u64);

impl Source {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    fn topic(self, what: impl Hash) -> Topic {
        foldhash::quality::FixedState::default().hash_one((self.0, what))
    }

    fn read(self, what: impl Hash) {
        READS.with_borrow_mut(|reads| reads.as_mut().map(|it| it.topics.push(self.topic(what))));
    }

    fn change(self, what: impl Hash) {
        CHANGES.with_borrow_mut(|all| all.as_mut().map(|it| it.topics.push(self.topic(what))));
    }
}

#[derive(Clone, Default)]
pub(crate) struct Clock(Now);

impl Clock {
    pub fn set(&mut self, now: Now) {
        self.0 = now;
    }

    /// To work out a deadline with. To compare with one, use [`Self::has_passed`].
    pub fn now(&self) -> Time {
        self.0.time
    }

    pub fn wall(&self) -> WallTime {
        self.0.wall
    }

    pub fn both(&self) -> Now {
        self.0
    }

    /// If it has not, the decision that asks is made again when it has.
    pub fn has_passed(&self, time: Time) -> bool {
        READS.with_borrow_mut(|reads| {
            if let Some(reads) = reads.as_mut().filter(|_| self.0.time < time) {
                reads.until = Some(reads.until.map_or(time, |until| until.min(time)));
            }
        });
        time <= self.0.time
    }
}

/// Reading one key depends on that key. Walking it, or counting it, depends on all of them.
#[derive(Clone)]
pub(crate) struct Map<K: 'static, V = ()> {
    source: Source,
    rows: OrdMap<K, V>,
    subjects: &'static [fn(K) -> Subject],
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl<K, V> Map<K, V> {
    /// A map whose keys are decided about, from when they appear.
    pub fn of(subjects: &'static [fn(K) -> Subject]) -> Self {
        Self { source: Source::new(), rows: OrdMap::new(), subjects }
    }
}

impl<K: Ord + Clone + Hash, V: Clone + PartialEq> Map<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.source.read(Some(key));
        self.rows.get(key)
    }

    pub fn has(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    fn all(&self) -> &OrdMap<K, V> {
        self.source.read(None::<&K>);
        &self.rows
    }

    pub fn len(&self) -> usize {
        self.all().len()
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> {
        self.all().keys()
    }

    pub fn range<R: RangeBounds<K>>(&self, keys: R) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.all().range(keys)
    }

    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.subjects.iter().flat_map(|subject| self.rows.keys().cloned().map(subject))
    }

    /// `None` removes the key. Returns what was there.
    pub fn set(&mut self, key: &K, value: Option<V>) -> Option<V> {
        let known = self.rows.get(key);
        if known == value.as_ref() {
            return value;
        } else if known.is_none() {
            let new = self.subjects.iter().map(|subject| subject(key.clone()));
            CHANGES.with_borrow_mut(|changes| changes.as_mut().map(|it| it.new.extend(new)));
        }
        self.source.change(Some(key));
        self.source.change(None::<&K>);
        match value {
            Some(value) => self.rows.insert(key.clone(), value),
            None => self.rows.remove(key),
        }
    }

    /// Does nothing if there is no such key.
    pub fn edit(&mut self, key: &K, change: impl FnOnce(&mut V)) {
        if let Some(mut value) = self.rows.get(key).cloned() {
            change(&mut value);
            self.set(key, Some(value));
        }
    }
}

/// What a reader of [`Groups`] depends on.
#[derive(Hash)]
enum Part<'a, K> {
    Member(&'a K),
    AllMembers,
    WhetherEmpty,
}

/// A map for each group, such as a step or a node. A change in one group wakes no reader of another.
#[derive(Clone)]
pub(crate) struct Groups<G, K, V = ()> {
    source: Source,
    groups: OrdMap<G, OrdMap<K, V>>,
}

impl<G, K, V> Default for Groups<G, K, V> {
    fn default() -> Self {
        Self { source: Source::new(), groups: OrdMap::new() }
    }
}

impl<G: Ord + Clone + Hash, K: Ord + Clone + Hash, V: Clone + PartialEq> Groups<G, K, V> {
    fn group(&self, group: &G, part: Part<'_, K>) -> Option<&OrdMap<K, V>> {
        self.source.read((group, part));
        self.groups.get(group)
    }

    pub fn get(&self, group: &G, key: &K) -> Option<&V> {
        self.group(group, Part::Member(key))?.get(key)
    }

    pub fn is_empty(&self, group: &G) -> bool {
        self.group(group, Part::WhetherEmpty).is_none()
    }

    pub fn len(&self, group: &G) -> usize {
        self.group(group, Part::AllMembers).map_or(0, OrdMap::len)
    }

    pub fn range<'a, R: RangeBounds<K>>(
        &'a self,
        group: &G,
        keys: R,
    ) -> impl DoubleEndedIterator<Item = (&'a K, &'a V)> + use<'a, G, K, V, R> {
        self.group(group, Part::AllMembers).map(|rows| rows.range(keys)).into_iter().flatten()
    }

    pub fn keys<'a>(
        &'a self,
        group: &G,
    ) -> impl DoubleEndedIterator<Item = &'a K> + use<'a, G, K, V> {
        self.range(group, ..).map(|(key, _)| key)
    }

    /// For views only: a decision that read it would not be woken.
    pub fn groups(&self) -> impl Iterator<Item = &G> {
        self.groups.keys()
    }

    /// `None` removes the key.
    pub fn set(&mut self, group: &G, key: &K, value: Option<V>) {
        let rows = self.groups.get(group);
        if rows.and_then(|rows| rows.get(key)) == value.as_ref() {
            return;
        }
        let was_empty = rows.is_none();
        let rows = self.groups.entry(group.clone()).or_default();
        match value {
            Some(value) => rows.insert(key.clone(), value),
            None => rows.remove(key),
        };
        let is_empty = rows.is_empty();
        if is_empty {
            self.groups.remove(group);
        }
        self.source.change((group, Part::Member(key)));
        self.source.change((group, Part::<K>::AllMembers));
        if was_empty != is_empty {
            self.source.change((group, Part::<K>::WhetherEmpty));
        }
    }

    pub fn clear(&mut self, group: &G) {
        let rows = self.groups.get(group).cloned().unwrap_or_default();
        rows.keys().for_each(|key| self.set(group, key, None));
    }
}

impl<G: Ord + Clone + Hash, K: Ord + Clone + Hash> Groups<G, K> {
    /// Moves a member of an index from where it was to where it belongs.
    pub fn shift(&mut self, from: Option<(G, K)>, to: Option<(G, K)>) {
        if from != to {
            from.inspect(|(group, key)| self.set(group, key, None));
            to.inspect(|(group, key)| self.set(group, key, Some(())));
        }
    }
}
