//! Which endpoint gets the next request.
//!
//! The weights choose a group of endpoints that weigh the same, so load never shifts a canary's share.
//! In the group they take turns, and one gives its turn up to a random other that has fewer waiting.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::Backend;

/// The weight of the endpoints that are withdrawn for answering nothing.
pub(super) const SILENT: u32 = 0;

/// 2^64 divided by the golden ratio. Its multiples spread evenly over any number of steps.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Rotation<T> {
    /// By weight. None is empty.
    groups: BTreeMap<u32, Group<T>>,
    point: AtomicU64,
    /// A silent endpoint may be owed a request.
    pub retry: AtomicBool,
}

struct Group<T> {
    /// In order of address.
    members: Vec<Backend<T>>,
    turn: AtomicUsize,
}

impl<T> Rotation<T> {
    pub fn new() -> Self {
        Self { groups: BTreeMap::new(), point: AtomicU64::new(0), retry: AtomicBool::new(false) }
    }

    pub fn insert(&mut self, weight: u32, backend: Backend<T>) {
        let empty = || Group { members: Vec::new(), turn: AtomicUsize::new(0) };
        let members = &mut self.groups.entry(weight).or_insert_with(empty).members;
        members.insert(members.partition_point(|it| it.address < backend.address), backend);
    }

    pub fn remove(&mut self, address: SocketAddr) -> Option<Backend<T>> {
        let backend = self.groups.values_mut().find_map(|Group { members, .. }| {
            let index = members.binary_search_by_key(&address, |it| it.address).ok()?;
            Some(members.remove(index))
        });
        self.groups.retain(|_, group| !group.members.is_empty());
        backend
    }

    pub fn all(&self) -> impl Iterator<Item = &Backend<T>> {
        self.groups.values().flat_map(|group| &group.members)
    }

    /// For a request's first attempt.
    pub fn first(&self) -> Option<&Backend<T>> {
        self.retried().or_else(|| Some(self.group()?.next()))
    }

    /// For a later attempt: the heaviest first and the silent last. It uses up nobody's turn, or an
    /// endpoint that is down would get more first attempts than its share.
    pub fn other_than(&self, tried: &[SocketAddr]) -> Option<&Backend<T>> {
        self.groups.values().rev().find_map(|Group { members, .. }| {
            let (before, after) = members.split_at(fastrand::usize(..members.len()));
            after.iter().chain(before).find(|backend| !tried.contains(&backend.address))
        })
    }

    fn retried(&self) -> Option<&Backend<T>> {
        if !self.retry.load(Relaxed) {
            return None;
        }
        let mut silent = self.groups.get(&SILENT).into_iter().flat_map(|group| &group.members);
        let owed = silent.find(|backend| backend.flight.meter().take_owed());
        self.retry.store(owed.is_some(), Relaxed);
        owed
    }

    fn group(&self) -> Option<&Group<T>> {
        if self.groups.len() == 1 {
            return self.groups.values().next();
        }
        let shares = || {
            let groups = self.groups.iter();
            groups.map(|(&weight, it)| (u128::from(weight) * it.members.len() as u128, it))
        };
        let total: u128 = shares().map(|(share, _)| share).sum();
        let point = (u128::from(self.point.fetch_add(STRIDE, Relaxed)) * total) >> 64;
        let mut end = 0;
        shares().find_map(|(share, group)| {
            end += share;
            (point < end).then_some(group)
        })
    }
}

impl<T> Group<T> {
    fn next(&self) -> &Backend<T> {
        let count = self.members.len();
        let turn = self.turn.fetch_add(1, Relaxed) % count;
        let own = &self.members[turn];
        if own.flight.meter().take_owed() || count == 1 {
            return own;
        }
        let other = &self.members[(turn + fastrand::usize(1..count)) % count];
        if other.flight.meter().relieves(own.flight.meter()) { other } else { own }
    }
}
