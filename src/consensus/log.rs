//! Implements openraft's log traits on top of this node's storage: [`LogStore`] holds the entries,
//! and [`NodeMetadata`] holds the vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};

use super::types::{RaftTypes, from_raft_entry, to_raft_entry};
use crate::model::{LogIndex, limits};
use crate::storage::{LogStore, NodeMetadata, Store};

#[derive(Clone)]
pub(super) struct RaftLog {
    log: LogStore,
    metadata: NodeMetadata,
}

fn to_half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(first) => *first,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    match range.end_bound() {
        Bound::Included(last) => start..last.saturating_add(1),
        Bound::Excluded(end) => start..*end,
        Bound::Unbounded => start..u64::MAX,
    }
}

impl RaftLog {
    pub(super) fn new(store: &Store) -> Self {
        RaftLog { log: store.log.clone(), metadata: store.metadata.clone() }
    }

    /// Reads entries from the start of `range`, up to `max_bytes` but at least one entry.
    async fn read_entries(
        &self,
        range: Range<u64>,
        max_bytes: usize,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        let entries =
            self.log.entries(LogIndex(range.start)..LogIndex(range.end), max_bytes).await?;
        entries.into_iter().map(to_raft_entry).collect()
    }
}

impl RaftLogReader<RaftTypes> for RaftLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        self.read_entries(to_half_open(range), usize::MAX).await
    }

    // openraft's own limits count entries, but one entry can be large. So this method and
    // `entries_stream` limit each read by bytes.
    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<RaftTypes>>> {
        let entries = self.read_entries(start..end, limits::LOG_READ_BYTES).await?;
        // A stream that openraft has abandoned may still read after a purge. It would send the remaining entries as if
        // they began at `start`. With none, it sends a heartbeat.
        Ok(if entries.first().is_some_and(|it| it.log_id.index == start) {
            entries
        } else {
            Vec::new()
        })
    }

    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<RaftTypes>>> + Send {
        let log = &*self;
        let pages = stream::try_unfold(to_half_open(range), move |range| async move {
            let page = log.read_entries(range.clone(), limits::LOG_READ_BYTES).await?;
            let rest = page.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(page.into_iter().map(Ok)), rest)))
        });
        Box::pin(pages.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<RaftTypes>>> {
        Ok(self.metadata.vote().map(Into::into))
    }
}

impl RaftLogStorage<RaftTypes> for RaftLog {
    type LogReader = RaftLog;

    async fn get_log_state(&mut self) -> io::Result<LogState<RaftTypes>> {
        let (purged, last) = self.log.bounds();
        Ok(LogState {
            last_purged_log_id: purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> RaftLog {
        self.clone()
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<RaftTypes>>> {
        Ok(self.log.committed().map(Into::into))
    }

    async fn save_vote(&mut self, vote: &VoteOf<RaftTypes>) -> io::Result<()> {
        Ok(self.metadata.save_vote((*vote).into()).await?)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<RaftTypes>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<RaftTypes>> + Send,
        I::IntoIter: Send,
    {
        let entries = entries.into_iter().map(from_raft_entry).collect();
        self.log.append(entries, |result| flushed.io_completed(result.map_err(Into::into)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<RaftTypes>>) -> io::Result<()> {
        Ok(self.log.truncate(LogIndex(last.map_or(0, |last| last.index + 1))).await?)
    }

    async fn purge(&mut self, through: LogIdOf<RaftTypes>) -> io::Result<()> {
        self.log.purge(through.into());
        Ok(())
    }
}
