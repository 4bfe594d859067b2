//! What each lane waited for, and the chain of lanes that set the run's pace.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{Lane, NOTICEABLE};

/// Lanes by their phase and step.
type Index<'a> = HashMap<(&'a str, &'a str), usize>;

/// Sets each lane's `after`, and returns the critical path. Lanes come by phase and then by level.
pub(super) fn trace(lanes: &mut [Lane]) -> Vec<usize> {
    let keys =
        lanes.iter().map(|Lane { action, .. }| (action.phase.as_str(), action.step.as_str()));
    let index: Index = keys.zip(0..).collect();
    let openers = openers(lanes, &index);
    let path = path(lanes, &index, &openers);
    lanes.iter_mut().zip(openers).for_each(|(lane, opener)| lane.after = opener);
    path
}

/// The lanes of these steps in a lane's own phase.
fn named<'a>(index: &'a Index, lane: &'a Lane, steps: &'a [String]) -> impl Iterator<Item = usize> {
    steps.iter().filter_map(|step| index.get(&(lane.action.phase.as_str(), step)).copied())
}

/// For each lane, of all that it could have been waiting for, what ended last before it started.
fn openers(lanes: &[Lane], index: &Index) -> Vec<Option<usize>> {
    let rank = |lane: usize, needed| lanes[lane].time.map(|it| (it.to, needed, it.length(), lane));
    let together =
        |a: &Lane, b: &Lane| (&a.action.phase, a.action.level) == (&b.action.phase, b.action.level);
    let (mut openers, mut earlier) = (Vec::with_capacity(lanes.len()), BTreeSet::new());
    for level in lanes.chunk_by(together) {
        let first = openers.len();
        openers.extend(level.iter().map(|lane| {
            let start = lane.time?.from;
            let limit = (start, true, Duration::MAX, usize::MAX);
            let needs = named(index, lane, &lane.action.needs).filter_map(|it| rank(it, true));
            let gate = earlier.range(..=limit).next_back().copied();
            needs.filter(|need| *need <= limit).chain(gate).max().map(|(.., lane)| lane)
        }));
        earlier.extend((first..openers.len()).filter_map(|lane| rank(lane, false)));
    }
    openers
}

/// Back from what ended last, through whatever held each lane up.
fn path(lanes: &[Lane], index: &Index, openers: &[Option<usize>]) -> Vec<usize> {
    let ends = lanes.iter().enumerate().filter_map(|(at, lane)| {
        lane.time.map(|time| (time.to, !time.length().is_zero(), lane.action.uses.len(), at))
    });
    let mut next = ends.max().map(|(.., at)| at);
    let (mut path, mut seen) = (Vec::new(), vec![false; lanes.len()]);
    while let Some(at) = next.filter(|&at| !seen[at]) {
        seen[at] = true;
        path.push(at);
        next = held_by(lanes, index, &lanes[at]).or(openers[at]);
    }
    path.reverse();
    // What took no time held nothing up.
    path.retain(|&at| lanes[at].time.is_some_and(|time| !time.length().is_zero()));
    path
}

/// A step that it `uses`, if it was done only once that was.
fn held_by(lanes: &[Lane], index: &Index, lane: &Lane) -> Option<usize> {
    let own = lane.time?;
    let held = |used: &usize| {
        lanes[*used].time.is_some_and(|it| it.to > own.from && it.to.abs_diff(own.to) < NOTICEABLE)
    };
    named(index, lane, &lane.action.uses).filter(held).min()
}
