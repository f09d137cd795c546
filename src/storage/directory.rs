//! Which sealed chunks there are, and what each holds. It has no entry for a single event.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::format::index::{IndexContents, ROW_BYTES, TopicSpan};
use super::history::ChunkSummary;
use crate::catalog::{Catalog, Chunk, Extent, Row};
use crate::model::{Digest, LogIndex, Offset, Timestamp, TopicId, limits};

#[derive(Default)]
pub(super) struct Directory {
    chunks: BTreeMap<LogIndex, Indexed>,
    /// In order of offset.
    spans: HashMap<TopicId, VecDeque<TopicSpan>>,
    /// Sealed chunks whose index and keys are still being written, oldest first.
    pub(super) unindexed: VecDeque<Arc<Chunk>>,
    /// Whether the table of keys can have any.
    pub(super) has_keys: bool,
}

struct Indexed {
    last: LogIndex,
    digest: Digest,
    /// Of its files.
    bytes: u64,
    shares: Vec<TopicShare>,
    /// Their size, and when the last expires.
    keys: Option<(u64, Timestamp)>,
    thinning: bool,
}

/// A topic, the offset at which its events in a chunk end, and the room that they take.
type TopicShare = (TopicId, Offset, u64);

/// One topic's events in one chunk, wherever their rows are.
pub(super) enum TopicRange<'a> {
    Indexed(TopicSpan),
    InMemory { chunk: LogIndex, extent: Extent, rows: &'a [Row] },
}

/// A chunk that is to give room back.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reclaim {
    Whole(LogIndex),
    /// All but these.
    Thin {
        first: LogIndex,
        topics: Vec<TopicId>,
        keys: bool,
    },
}

impl TopicRange<'_> {
    pub(super) fn extent(&self) -> Extent {
        match self {
            TopicRange::Indexed(TopicSpan { extent, .. }) | TopicRange::InMemory { extent, .. } => {
                *extent
            }
        }
    }
}

fn live<'a>(
    shares: &'a [TopicShare],
    catalog: &'a Catalog,
) -> impl Iterator<Item = &'a TopicShare> {
    shares.iter().filter(|(topic, end, _)| catalog.keeps(*topic, *end))
}

/// A rewrite that frees half costs less, over a chunk's life, than its first writing did.
fn is_worth_thinning(kept: u64, all: u64) -> bool {
    kept * 2 <= all && all - kept >= limits::LEAST_THINNING_BYTES
}

impl Directory {
    /// In place of what was known of that chunk.
    pub(super) fn add(&mut self, contents: IndexContents) {
        let IndexContents { first, last, digest, frames, spans, keys, file_len, .. } = contents;
        self.remove(first);
        self.unindexed.retain(|chunk| chunk.first != first);
        self.has_keys |= keys.is_some();
        let share = |it: &TopicSpan| {
            (
                it.topic,
                it.extent.next,
                it.bytes + it.extent.next.since(it.extent.first) * ROW_BYTES as u64,
            )
        };
        let (shares, keys) = (
            spans.iter().map(|(span, _)| share(span)).collect(),
            keys.map(|it| (it.len, it.expire)),
        );
        self.chunks.insert(
            first,
            Indexed {
                last,
                digest,
                bytes: file_len + frames.unwrap_or(0),
                shares,
                keys,
                thinning: false,
            },
        );
        for (span, _) in spans {
            let all = self.spans.entry(span.topic).or_default();
            all.insert(all.partition_point(|it| it.chunk < first), span);
        }
    }

    fn remove(&mut self, first: LogIndex) {
        for (topic, ..) in self.chunks.remove(&first).into_iter().flat_map(|it| it.shares) {
            let spans = self.spans.entry(topic).or_default();
            if let Ok(at) = spans.binary_search_by_key(&first, |span| span.chunk) {
                spans.remove(at);
            }
            if spans.is_empty() {
                self.spans.remove(&topic);
            }
        }
    }

    /// A topic's stretches in order, from the first that is not `passed`.
    pub(super) fn stretches<'a>(
        &'a self,
        open: &'a Chunk,
        topic: TopicId,
        passed: impl Fn(&Extent) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = TopicRange<'a>> {
        let spans = self.spans.get(&topic).into_iter();
        let spans =
            spans.flat_map(move |all| all.range(all.partition_point(|it| passed(&it.extent))..));
        let in_memory =
            self.unindexed.iter().map(|it| &**it).chain([open]).filter_map(move |chunk| {
                let run = chunk.topics.get(&topic).filter(|run| !passed(&run.extent))?;
                Some(TopicRange::InMemory {
                    chunk: chunk.first,
                    extent: run.extent,
                    rows: &run.rows,
                })
            });
        spans.copied().map(TopicRange::Indexed).chain(in_memory)
    }

    /// The events that the catalog counts, and that no chunk has.
    pub(super) fn gaps(&self, catalog: &Catalog) -> Vec<(TopicId, std::ops::Range<Offset>)> {
        let mut gaps = Vec::new();
        for topic in catalog.topics("") {
            let extents = self
                .stretches(catalog.open_chunk(), topic.id, |it| it.next <= topic.first)
                .map(|it| it.extent());
            let mut reached = topic.first;
            for (first, next) in
                extents.map(|it| (it.first, it.next)).chain([(topic.next, topic.next)])
            {
                gaps.extend((reached < first).then_some((topic.id, reached..first)));
                reached = next;
            }
        }
        gaps
    }

    pub(super) fn has(&self, first: LogIndex) -> bool {
        self.chunks.contains_key(&first) || self.unindexed.iter().any(|it| it.first == first)
    }

    /// Gives up what has expired in the chunks up to `unneeded`: the last entry that neither
    /// consensus nor a replay can ask for. A replay starts no earlier than `replay`, and must find
    /// the same duplicates again, even with a table of keys made anew.
    pub(super) fn sweep(
        &mut self,
        catalog: &Catalog,
        unneeded: LogIndex,
        replay: Timestamp,
    ) -> Vec<Reclaim> {
        let mut waste = Vec::new();
        for (&first, chunk) in self
            .chunks
            .iter_mut()
            .take_while(|(_, it)| it.last <= unneeded)
            .filter(|(_, it)| !it.thinning)
        {
            let keys = chunk.keys.filter(|(_, expire)| *expire > replay);
            let shown =
                || chunk.shares.iter().filter(|(topic, end, _)| catalog.shows(*topic, *end));
            let kept = shown().map(|it| it.2).sum::<u64>() + keys.map_or(0, |it| it.0);
            let has_lost = shown().count() < chunk.shares.len() || keys != chunk.keys;
            if kept == 0 {
                waste.push(Reclaim::Whole(first));
            } else if has_lost && is_worth_thinning(kept, chunk.bytes) {
                chunk.thinning = true;
                waste.push(Reclaim::Thin {
                    first,
                    topics: shown().map(|it| it.0).collect(),
                    keys: keys.is_some(),
                });
            }
        }
        waste.iter().for_each(|it| {
            if let Reclaim::Whole(first) = it {
                self.remove(*first)
            }
        });
        waste
    }

    /// Whether a seal would let room be given back, from the open chunk or from the last sealed one.
    pub(super) fn is_spent(&self, catalog: &Catalog) -> bool {
        let open = Vec::from_iter(
            catalog
                .open_chunk()
                .topics
                .iter()
                .map(|(topic, run)| (*topic, run.extent.next, run.bytes())),
        );
        let newest = self
            .chunks
            .last_key_value()
            .filter(|_| self.unindexed.is_empty())
            .map_or(&[][..], |(_, it)| &it.shares);
        [&open[..], newest].into_iter().filter(|shares| !shares.is_empty()).any(|shares| {
            let kept = live(shares, catalog).map(|it| it.2).sum();
            kept == 0 || is_worth_thinning(kept, shares.iter().map(|it| it.2).sum())
        })
    }

    /// The chunks up to a seal.
    pub(super) fn listing(&self, catalog: &Catalog, seal: LogIndex) -> Vec<ChunkSummary> {
        let list = |(first, it): (&LogIndex, &Indexed)| ChunkSummary {
            first: *first,
            last: it.last,
            digest: it.digest,
            bytes: it.bytes,
            topics: live(&it.shares, catalog).map(|(topic, end, _)| (*topic, *end)).collect(),
            keys_expire: it.keys.map(|(_, expire)| expire),
        };
        self.chunks.range(..=seal).map(list).collect()
    }

    /// The next sealed chunk, and its size.
    pub(super) fn first_from(&self, from: LogIndex) -> Option<(LogIndex, u64)> {
        self.chunks.range(from..).next().map(|(first, it)| (*first, it.bytes))
    }

    /// How many sealed chunks there are, and their size.
    pub(super) fn size(&self) -> (usize, u64) {
        let sizes =
            self.chunks.values().map(|it| it.bytes).chain(self.unindexed.iter().map(|it| it.bytes));
        (self.chunks.len() + self.unindexed.len(), sizes.sum())
    }
}
