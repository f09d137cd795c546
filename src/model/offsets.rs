use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Offset;

/// A set of offsets, as runs from a start to an end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Offsets(BTreeMap<Offset, Offset>);

impl Offsets {
    fn run_at(&self, offset: Offset) -> Option<Range<Offset>> {
        self.0
            .range(..=offset)
            .next_back()
            .map(|(start, end)| *start..*end)
            .filter(|run| run.end >= offset)
    }

    pub(crate) fn contains(&self, offset: Offset) -> bool {
        self.run_at(offset).is_some_and(|run| run.end > offset)
    }

    /// Says whether that changed anything.
    pub(crate) fn set(&mut self, offset: Offset, present: bool) -> bool {
        if self.contains(offset) == present {
            return false;
        }
        let (run, next) = (self.run_at(offset).unwrap_or(offset..offset), offset.plus(1));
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

    pub(crate) fn forget_before(&mut self, first: Offset) {
        while let Some(run) = self.0.first_entry().filter(|run| *run.key() < first) {
            let end = run.remove();
            self.0.extend(Some(end).filter(|end| *end > first).map(|end| (first, end)));
        }
    }

    pub(crate) fn runs(&self) -> impl ExactSizeIterator<Item = Range<Offset>> {
        self.0.iter().map(|(start, end)| *start..*end)
    }

    pub(crate) fn starting_at(&self, from: Offset) -> impl Iterator<Item = Offset> {
        let runs = self.0.range(self.run_at(from).map_or(from, |run| run.start)..);
        runs.flat_map(move |(start, end)| (start.0.max(from.0)..end.0).map(Offset))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_is_a_set() {
        let (mut luck, mut runs, mut plain) =
            (rand::rngs::SmallRng::seed_from_u64(0), Offsets::default(), BTreeSet::new());
        for round in 0..5000 {
            let (offset, present) = (Offset(luck.random_range(0..20)), luck.random());
            assert_eq!(
                runs.set(offset, present),
                if present { plain.insert(offset) } else { plain.remove(&offset) }
            );
            if round % 50 == 0 {
                runs.forget_before(Offset(7));
                plain = plain.split_off(&Offset(7));
            }
            assert!(runs.starting_at(offset).eq(plain.range(offset..).copied()));
            assert!(runs.runs().zip(runs.runs().skip(1)).all(|(one, next)| one.end < next.start));
        }
    }
}
