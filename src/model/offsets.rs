//! A compact set of event offsets. A subscription's progress uses it to list dead letters, which
//! are often consecutive.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Offset;

/// A set of offsets, stored as runs of consecutive ones. The map goes from a run's start to its
/// exclusive end. Runs never overlap or touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Offsets(BTreeMap<Offset, Offset>);

impl Offsets {
    /// The run that contains `offset`, or that ends just before it.
    fn run_at(&self, offset: Offset) -> Option<Range<Offset>> {
        self.0
            .range(..=offset)
            .next_back()
            .map(|(start, end)| *start..*end)
            .filter(|run| run.end >= offset)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, offset: Offset) -> bool {
        self.run_at(offset).is_some_and(|run| run.end > offset)
    }

    /// Inserts `offset` if `present`, and otherwise removes it. Returns whether the set changed.
    pub(crate) fn set(&mut self, offset: Offset, present: bool) -> bool {
        if self.contains(offset) == present {
            return false;
        }
        let run = self.run_at(offset).unwrap_or(offset..offset);
        let next = offset.plus(1);
        if present {
            let end = self.0.remove(&next).unwrap_or(next);
            self.0.insert(run.start, end);
        } else {
            self.0.remove(&run.start);
            self.0.extend(
                [(run.start, offset), (next, run.end)]
                    .into_iter()
                    .filter(|(start, end)| start < end),
            );
        }
        true
    }

    /// Inserts all of `offsets`.
    pub(crate) fn add(&mut self, offsets: Range<Offset>) {
        if offsets.is_empty() {
            return;
        }
        let start = self.run_at(offsets.start).map_or(offsets.start, |run| run.start);
        let absorbed = self.0.extract_if(start..=offsets.end, |_, _| true);
        let end = absorbed.map(|(_, end)| end).fold(offsets.end, Ord::max);
        self.0.insert(start, end);
    }

    /// The parts of the runs that lie within `offsets`.
    pub(crate) fn within(&self, offsets: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        let from = self.run_at(offsets.start).map_or(offsets.start, |run| run.start);
        let runs = self.0.range(from..).take_while(move |(start, _)| **start < offsets.end);
        runs.map(move |(start, end)| offsets.start.max(*start)..offsets.end.min(*end))
            .filter(|it| !it.is_empty())
    }

    /// The parts of `offsets` that are not in the set.
    pub(crate) fn gaps_within(&self, offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let mut from = offsets.start;
        let runs = self.within(offsets.clone()).chain(std::iter::once(offsets.end..offsets.end));
        runs.map(|run| std::mem::replace(&mut from, run.end)..run.start)
            .filter(|it| !it.is_empty())
            .collect()
    }

    /// Removes the oldest runs beyond `count`.
    pub(crate) fn keep_newest_runs(&mut self, count: usize) {
        while self.0.len() > count {
            self.0.pop_first();
        }
    }

    /// Removes all offsets below `first`.
    pub(crate) fn remove_before(&mut self, first: Offset) {
        while let Some(run) = self.0.first_entry().filter(|run| *run.key() < first) {
            let end = run.remove();
            self.0.extend(Some(end).filter(|end| *end > first).map(|end| (first, end)));
        }
    }

    pub(crate) fn runs(&self) -> impl ExactSizeIterator<Item = Range<Offset>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }

    /// The offsets in the set that are at least `from`, in order.
    pub(crate) fn starting_at(&self, from: Offset) -> impl Iterator<Item = Offset> {
        let runs = self.0.range(self.run_at(from).map_or(from, |run| run.start)..);
        runs.flat_map(move |(start, end)| (start.0.max(from.0)..end.0).map(Offset))
    }
}

impl FromIterator<Range<Offset>> for Offsets {
    fn from_iter<I: IntoIterator<Item = Range<Offset>>>(runs: I) -> Self {
        let mut all = Offsets::default();
        runs.into_iter().for_each(|run| all.add(run));
        all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn behaves_like_a_btree_set_and_merges_adjacent_runs() {
        let mut rng = rand::rngs::SmallRng::seed_from_u64(0);
        let mut runs = Offsets::default();
        let mut expected = BTreeSet::new();
        for round in 0..5000 {
            let offset = Offset(rng.random_range(0..20));
            let present = rng.random();
            assert_eq!(
                runs.set(offset, present),
                if present { expected.insert(offset) } else { expected.remove(&offset) }
            );
            let range = offset..offset.plus(round % 4);
            let offsets_of = |runs: Vec<Range<Offset>>| {
                Vec::from_iter(runs.into_iter().flat_map(|it| it.start.0..it.end.0))
            };
            let (inside, outside): (Vec<_>, Vec<_>) =
                (range.start.0..range.end.0).partition(|it| expected.contains(&Offset(*it)));
            assert_eq!(offsets_of(runs.within(range.clone()).collect()), inside);
            assert_eq!(offsets_of(runs.gaps_within(range.clone())), outside);
            if round % 7 == 0 {
                expected.extend(outside.into_iter().map(Offset));
                runs.add(range);
            }
            if round % 50 == 0 {
                runs.remove_before(Offset(7));
                expected = expected.split_off(&Offset(7));
            }
            assert!(runs.starting_at(offset).eq(expected.range(offset..).copied()));
            assert!(runs.runs().zip(runs.runs().skip(1)).all(|(one, next)| one.end < next.start));
        }
    }
}
