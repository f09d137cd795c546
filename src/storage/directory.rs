//! The in-memory list of a node's sealed chunks, with the range of offsets that each topic has in
//! each chunk. Reads use it to find the chunk that holds an event, and retention uses it to choose
//! chunks to remove or compact. It does no I/O, and its size for each chunk is bounded: of a *wide* chunk,
//! which has many topics, it holds only a sample, and reads go to the chunk's index.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::format::index::{IndexContents, ROW_BYTES, TopicSpan};
use super::history::ChunkSummary;
use super::wide_chunk::WideChunk;
use crate::catalog::{Catalog, Chunk, Extent, Row};
use crate::model::{Digest, EventId, LogIndex, Offset, Timestamp, TopicId, limits};

#[derive(Default)]
pub(super) struct Directory {
    /// The chunks that have an index file, by their first log index.
    chunks: BTreeMap<LogIndex, IndexedChunk>,
    /// For each topic, its events in each of those chunks that is not wide, in order of offset.
    spans: HashMap<TopicId, VecDeque<TopicSpan>>,
    wide: BTreeMap<LogIndex, Arc<WideChunk>>,
    /// For each topic, the offsets that any indexed chunk has had. That is one range, unless files are lost.
    covered: HashMap<TopicId, Vec<Range<Offset>>>,
    /// Sealed chunks whose index and keys are still being written, oldest first.
    pub(super) unindexed: VecDeque<Arc<Chunk>>,
    /// Whether the table of dedupe keys may contain any. If not, lookups are skipped.
    pub(super) has_keys: bool,
}

/// A sealed chunk that has an index file.
struct IndexedChunk {
    last: LogIndex,
    digest: Digest,
    /// The size of the chunk's files.
    bytes: u64,
    shares: Vec<TopicShare>,
    /// `shares` is only a sample, whose sizes add up to those of all.
    is_sampled: bool,
    /// The size in bytes of its dedupe keys, and when the last one expires. `None` if it has none.
    keys: Option<(u64, Timestamp)>,
    /// A compaction or a review has been requested, so later sweeps skip this chunk.
    is_compacting: bool,
}

/// One topic's part of a chunk: the topic, the offset after its last event there, and the bytes
/// that its events use.
type TopicShare = (TopicId, Offset, u64);

/// One topic's events in one chunk. The rows that locate them are in an index file, or still in
/// memory if the chunk is open or not yet indexed.
pub(super) enum TopicRange<'a> {
    Indexed(TopicSpan),
    InMemory { chunk: LogIndex, extent: Extent, rows: &'a [Row] },
}

/// How to free the disk space of a chunk's expired events.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reclaim {
    /// Remove the whole chunk that starts at this log index.
    Whole(LogIndex),
    /// Read all topics of this wide chunk, because its sample suggests that space can be freed.
    Review(LogIndex),
    /// Compact the chunk, retaining only `topics`, and the dedupe keys if `keys` is true.
    Compact { first: LogIndex, topics: Vec<TopicId>, keys: bool },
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

/// The shares that still have an unexpired event.
fn unexpired<'a>(
    shares: &'a [TopicShare],
    catalog: &'a Catalog,
) -> impl Iterator<Item = &'a TopicShare> {
    shares.iter().filter(|(topic, end, _)| catalog.retains_event_before(*topic, *end))
}

/// Compaction must free at least half of the bytes. All rewrites of a chunk together then cost less
/// than writing it did in the first place.
fn is_worth_compacting(retained_bytes: u64, total_bytes: u64) -> bool {
    retained_bytes * 2 <= total_bytes
        && total_bytes - retained_bytes >= limits::MIN_COMPACTION_BYTES
}

fn shares_of(contents: &IndexContents) -> Vec<TopicShare> {
    let share = |it: &TopicSpan| {
        (
            it.topic,
            it.extent.next,
            it.bytes + it.extent.next.since(it.extent.first) * ROW_BYTES as u64,
        )
    };
    contents.spans.iter().map(|(span, _)| share(span)).collect()
}

impl IndexedChunk {
    /// Reduces `shares` to a sample if they are too many. A share's chance is in proportion to its size.
    fn sample(&mut self) {
        if self.shares.len() <= limits::LISTED_TOPICS {
            return;
        }
        let step = self.shares.iter().map(|it| it.2).sum::<u64>() / limits::LISTED_TOPICS as u64;
        let mut bytes = 0;
        self.shares.retain_mut(|share| {
            bytes += share.2;
            (bytes >= step).then(|| share.2 = std::mem::take(&mut bytes)).is_some()
        });
        self.shares.last_mut().into_iter().for_each(|last| last.2 += bytes);
        self.shares.shrink_to_fit();
        self.is_sampled = true;
    }
}

/// Adds `new` to `ranges`, which are in order and do not touch.
fn cover(ranges: &mut Vec<Range<Offset>>, mut new: Range<Offset>) {
    for touching in
        Vec::from_iter(ranges.extract_if(.., |it| it.start <= new.end && new.start <= it.end))
    {
        new = new.start.min(touching.start)..new.end.max(touching.end);
    }
    ranges.insert(ranges.partition_point(|it| it.start < new.start), new);
}

impl Directory {
    /// Adds an indexed chunk, replacing any earlier information about it.
    pub(super) fn add(&mut self, contents: IndexContents) {
        let first = contents.first;
        self.remove(first);
        self.unindexed.retain(|chunk| chunk.first != first);
        self.has_keys |= contents.keys.is_some();
        let mut chunk = IndexedChunk {
            last: contents.last,
            digest: contents.digest,
            bytes: contents.file_len + contents.frame_bytes.unwrap_or(0),
            shares: shares_of(&contents),
            is_sampled: false,
            keys: contents.keys.map(|it| (it.len, it.last_expiry)),
            is_compacting: false,
        };
        chunk.sample();
        self.wide.extend(chunk.is_sampled.then(|| (first, WideChunk::new(&contents).into())));
        for (span, _) in contents.spans {
            cover(self.covered.entry(span.topic).or_default(), span.extent.first..span.extent.next);
            if !chunk.is_sampled {
                let topic_spans = self.spans.entry(span.topic).or_default();
                topic_spans.insert(topic_spans.partition_point(|it| it.chunk < first), span);
            }
        }
        self.chunks.insert(first, chunk);
    }

    /// Marks or unmarks a chunk as being compacted. Returns whether it was marked, or `None` if it is gone.
    pub(super) fn set_compacting(&mut self, first: LogIndex, is_compacting: bool) -> Option<bool> {
        Some(std::mem::replace(&mut self.chunks.get_mut(&first)?.is_compacting, is_compacting))
    }

    /// The first log index of each indexed chunk that ends at or before `last`.
    pub(super) fn chunks_through(&self, last: LogIndex) -> Vec<LogIndex> {
        self.chunks.iter().take_while(|(_, it)| it.last <= last).map(|(first, _)| *first).collect()
    }

    /// Lists all topics of a wide chunk until the next sweep, which can then decide exactly.
    pub(super) fn review(&mut self, contents: &IndexContents) {
        if let Some(chunk) = self.chunks.get_mut(&contents.first) {
            (chunk.shares, chunk.is_sampled, chunk.is_compacting) =
                (shares_of(contents), false, false);
        }
    }

    /// The wide chunks that may hold the topic's first range for which `skip` is false, instead of the first
    /// that [`topic_ranges`](Self::topic_ranges) returns.
    pub(super) fn wide_chunks(
        &self,
        topic: TopicId,
        skip: impl Fn(&Extent) -> bool,
    ) -> Vec<Arc<WideChunk>> {
        let none = VecDeque::new();
        let spans = self.spans.get(&topic).unwrap_or(&none);
        let wanted = spans.partition_point(|it| skip(&it.extent));
        let start = wanted.checked_sub(1).map_or(LogIndex(0), |it| spans[it].chunk);
        let end = spans.get(wanted).map_or(LogIndex(u64::MAX), |it| it.chunk);
        self.wide.range(start..end).map(|(_, it)| it.clone()).collect()
    }

    pub(super) fn wide_chunks_that_may_have(&self, id: EventId) -> Vec<Arc<WideChunk>> {
        self.wide.values().filter(|it| it.may_have(id)).cloned().collect()
    }

    fn remove(&mut self, first: LogIndex) {
        self.wide.remove(&first);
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

    /// A topic's ranges in order of offset, including the one in the `open` chunk, but not
    /// those in wide chunks. Ranges for which
    /// `skip` is true are left out. It must be true only for a prefix of the ranges.
    pub(super) fn topic_ranges<'a>(
        &'a self,
        open: &'a Chunk,
        topic: TopicId,
        skip: impl Fn(&Extent) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = TopicRange<'a>> {
        let spans = self.spans.get(&topic).into_iter();
        let spans = spans.flat_map(move |topic_spans| {
            topic_spans.range(topic_spans.partition_point(|it| skip(&it.extent))..)
        });
        let in_memory =
            self.unindexed.iter().map(|it| &**it).chain([open]).filter_map(move |chunk| {
                let run = chunk.topics.get(&topic).filter(|run| !skip(&run.extent))?;
                Some(TopicRange::InMemory {
                    chunk: chunk.first,
                    extent: run.extent,
                    rows: &run.rows,
                })
            });
        spans.copied().map(TopicRange::Indexed).chain(in_memory)
    }

    /// The events that the catalog counts but that are in no chunk, which means that files are
    /// lost.
    pub(super) fn gaps(&self, catalog: &Catalog) -> Vec<(TopicId, Range<Offset>)> {
        let mut gaps = Vec::new();
        for topic in catalog.all_topics() {
            let in_memory = self.unindexed.iter().map(|it| &**it).chain([catalog.open_chunk()]);
            let in_memory = in_memory
                .filter_map(|chunk| chunk.topics.get(&topic.id))
                .map(|run| run.extent.first..run.extent.next);
            let present =
                self.covered.get(&topic.id).into_iter().flatten().cloned().chain(in_memory);
            let mut reached = topic.first;
            for (first, next) in
                present.map(|it| (it.start, it.end)).chain([(topic.next, topic.next)])
            {
                gaps.extend((reached < first).then_some((topic.id, reached..first)));
                reached = reached.max(next);
            }
        }
        gaps
    }

    pub(super) fn has(&self, first: LogIndex) -> bool {
        self.chunks.contains_key(&first) || self.unindexed.iter().any(|it| it.first == first)
    }

    /// Chooses the chunks to remove or compact, and forgets those to remove. The caller changes the
    /// files.
    ///
    /// Only chunks that end at or before `last_unneeded` are considered: neither Raft nor a replay
    /// at startup can ask for their entries. `replay_from` is the earliest log time at which a
    /// replay can start. Dedupe keys that expire after it are retained, because the replay must
    /// detect the same duplicates again, even if the key table has to be rebuilt.
    pub(super) fn sweep(
        &mut self,
        catalog: &Catalog,
        last_unneeded: LogIndex,
        replay_from: Timestamp,
    ) -> Vec<Reclaim> {
        self.covered.retain(|topic, _| catalog.topic(*topic).is_some());
        let mut reclaims = Vec::new();
        for (&first, chunk) in self
            .chunks
            .iter_mut()
            .take_while(|(_, it)| it.last <= last_unneeded)
            .filter(|(_, it)| !it.is_compacting)
        {
            let keys = chunk.keys.filter(|(_, expire)| *expire > replay_from);
            // The topics with events that a reader can still see, possibly at an older log
            // position.
            let readable = || {
                chunk
                    .shares
                    .iter()
                    .filter(|(topic, end, _)| catalog.has_readable_event_before(*topic, *end))
            };
            let retained_bytes = readable().map(|it| it.2).sum::<u64>() + keys.map_or(0, |it| it.0);
            let has_expired_data = readable().count() < chunk.shares.len() || keys != chunk.keys;
            let is_worth_it = has_expired_data && is_worth_compacting(retained_bytes, chunk.bytes);
            let reclaim = match retained_bytes {
                _ if chunk.is_sampled => {
                    (retained_bytes == 0 || is_worth_it).then_some(Reclaim::Review(first))
                }
                0 => Some(Reclaim::Whole(first)),
                _ => is_worth_it.then(|| Reclaim::Compact {
                    first,
                    topics: readable().map(|it| it.0).collect(),
                    keys: keys.is_some(),
                }),
            };
            // After a review, sample only what is left, so that the next review waits until more has expired.
            if !chunk.is_sampled && chunk.shares.len() > limits::LISTED_TOPICS {
                chunk.shares = readable().copied().collect();
                chunk.sample();
                chunk.is_sampled = true;
            }
            chunk.is_compacting = reclaim.is_some();
            reclaims.extend(reclaim);
        }
        reclaims.iter().for_each(|it| {
            if let Reclaim::Whole(first) = it {
                self.remove(*first)
            }
        });
        reclaims
    }

    /// Whether sealing now would let disk space be freed, because enough of the open chunk or of
    /// the newest sealed chunk has expired. Neither can be reclaimed until further seals follow.
    pub(super) fn seal_would_free_space(&self, catalog: &Catalog) -> bool {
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
            let retained_bytes = unexpired(shares, catalog).map(|it| it.2).sum();
            retained_bytes == 0
                || is_worth_compacting(retained_bytes, shares.iter().map(|it| it.2).sum())
        })
    }

    /// Summaries of the indexed chunks up to the seal at `seal`.
    pub(super) fn summaries(&self, catalog: &Catalog, seal: LogIndex) -> Vec<ChunkSummary> {
        let list = |(first, it): (&LogIndex, &IndexedChunk)| {
            let mut topics = Vec::from_iter(
                unexpired(&it.shares, catalog).map(|(topic, end, _)| (*topic, *end)),
            );
            // Topics outside a sample may still have events, so the chunk must not look expired.
            if it.is_sampled && topics.is_empty() {
                topics.extend(it.shares.first().map(|(topic, end, _)| (*topic, *end)));
            }
            let keys_expire = it.keys.map(|(_, expire)| expire);
            ChunkSummary {
                first: *first,
                last: it.last,
                digest: it.digest,
                bytes: it.bytes,
                topics,
                keys_expire,
            }
        };
        self.chunks.range(..=seal).map(list).collect()
    }

    /// The first log index and the size in bytes of the first indexed chunk that starts at or after
    /// `from`.
    pub(super) fn first_from(&self, from: LogIndex) -> Option<(LogIndex, u64)> {
        self.chunks.range(from..).next().map(|(first, it)| (*first, it.bytes))
    }

    /// The number of sealed chunks, and their total size in bytes.
    pub(super) fn size(&self) -> (usize, u64) {
        let sizes =
            self.chunks.values().map(|it| it.bytes).chain(self.unindexed.iter().map(|it| it.bytes));
        (self.chunks.len() + self.unindexed.len(), sizes.sum())
    }
}
