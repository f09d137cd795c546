//! Which sealed chunks there are, and what each holds. It has no entry for a single event.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::format::index::{Contents, Span};
use super::history::Listed;
use crate::catalog::{Catalog, Chunk, Extent, Row};
use crate::model::{LogIndex, Offset, TopicId};

#[derive(Default)]
pub(super) struct Directory {
    chunks: BTreeMap<LogIndex, Indexed>,
    /// In order of offset.
    spans: HashMap<TopicId, VecDeque<Span>>,
    /// Sealed chunks whose index and keys are still being written, oldest first.
    pub(super) unindexed: VecDeque<Arc<Chunk>>,
    /// Indexes that outlive their segment, and the position of the log at which that went.
    retired: Vec<(LogIndex, LogIndex)>,
    /// Whether the table of keys can have any.
    pub(super) has_keys: bool,
}

struct Indexed {
    last: LogIndex,
    bytes: u64,
    has_keys: bool,
    ends: Vec<(TopicId, Offset)>,
}

/// One topic's events in one chunk, wherever their rows are.
pub(super) enum Stretch<'a> {
    Indexed(Span),
    InMemory { chunk: LogIndex, extent: Extent, rows: &'a [Row] },
}

/// Files that nothing needs any more.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Waste {
    pub(super) segments: Vec<LogIndex>,
    pub(super) indexes: Vec<LogIndex>,
}

impl Waste {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.indexes.is_empty()
    }
}

impl Stretch<'_> {
    pub(super) fn extent(&self) -> Extent {
        match self {
            Stretch::Indexed(Span { extent, .. }) | Stretch::InMemory { extent, .. } => *extent,
        }
    }
}

impl Directory {
    /// Chunks are added in the order of the log.
    pub(super) fn add(&mut self, contents: Contents) {
        let Contents { first, last, bytes, spans, keys, .. } = contents;
        self.unindexed.retain(|chunk| chunk.first != first);
        self.has_keys |= keys > 0;
        let ends = spans.iter().map(|(topic, span)| (*topic, span.extent.next)).collect();
        self.chunks.insert(first, Indexed { last, bytes, has_keys: keys > 0, ends });
        for (topic, span) in spans {
            self.spans.entry(topic).or_default().push_back(span);
        }
    }

    /// A topic's stretches in order, from the first that is not `passed`.
    pub(super) fn stretches<'a>(
        &'a self,
        open: &'a Chunk,
        topic: TopicId,
        passed: impl Fn(&Extent) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = Stretch<'a>> {
        let spans = self.spans.get(&topic).into_iter();
        let spans =
            spans.flat_map(move |all| all.range(all.partition_point(|it| passed(&it.extent))..));
        let in_memory =
            self.unindexed.iter().map(|it| &**it).chain([open]).filter_map(move |chunk| {
                let run = chunk.topics.get(&topic).filter(|run| !passed(&run.extent))?;
                Some(Stretch::InMemory { chunk: chunk.first, extent: run.extent, rows: &run.rows })
            });
        spans.copied().map(Stretch::Indexed).chain(in_memory)
    }

    /// Forgets the chunks whose events are all gone, up to `unneeded`: the last entry that neither
    /// consensus nor a replay from the older checkpoint can ask for.
    pub(super) fn sweep(&mut self, catalog: &Catalog, unneeded: LogIndex) -> Waste {
        let mut waste = Waste::default();
        let dead = |_: &LogIndex, it: &mut Indexed| {
            it.last <= unneeded && catalog.has_dropped(it.ends.iter().copied())
        };
        for (first, chunk) in self.chunks.extract_if(..=unneeded, dead) {
            for (topic, _) in chunk.ends {
                let spans = self.spans.entry(topic).or_default();
                if let Ok(at) = spans.binary_search_by_key(&first, |span| span.chunk) {
                    spans.remove(at);
                }
                if spans.is_empty() {
                    self.spans.remove(&topic);
                }
            }
            waste.segments.push(first);
            // A replay must find the same duplicates again, even with a table of keys made anew.
            self.retired.push((first, if chunk.has_keys { catalog.tip() } else { unneeded }));
        }
        waste
            .indexes
            .extend(self.retired.extract_if(.., |(_, at)| *at <= unneeded).map(|(first, _)| first));
        waste
    }

    pub(super) fn manifest(&self, seal: LogIndex) -> Vec<Listed> {
        let retired = self.retired.iter().map(|(first, _)| Listed {
            first: *first,
            has_events: false,
            has_keys: true,
        });
        let whole = self.chunks.range(..=seal).map(|(first, it)| Listed {
            first: *first,
            has_events: true,
            has_keys: it.has_keys,
        });
        retired.chain(whole).collect()
    }

    /// Whether the last sealed chunk had events and has none left. Only a seal can free it.
    pub(super) fn newest_is_spent(&self, catalog: &Catalog) -> bool {
        let newest = self.chunks.last_key_value().filter(|_| self.unindexed.is_empty());
        newest.is_some_and(|(_, it)| {
            !it.ends.is_empty() && catalog.has_dropped(it.ends.iter().copied())
        })
    }

    /// How many sealed chunks there are, and the size of their frames.
    pub(super) fn size(&self) -> (usize, u64) {
        let sizes =
            self.chunks.values().map(|it| it.bytes).chain(self.unindexed.iter().map(|it| it.bytes));
        (self.chunks.len() + self.unindexed.len(), sizes.sum())
    }
}
