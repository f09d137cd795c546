//! Reads rows of the delivery table. The newest changes are in the chunks that have no
//! checkpoint yet, and the rest is in the table's files.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::rows::EventStore;
use super::shared::{AppliedState, StoreShared};
use crate::catalog::{DelayQueue, DelayedRows, InstanceRows, ParkedRows, RowSource, TableRow};
use crate::model::SubscriptionId;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::Folder;
use crate::storage::tables::{TableReader, read_rows};

/// A read that meets damage reports it, and waits for a repair.
#[derive(Clone)]
pub(crate) struct TableStore(pub(super) Arc<StoreShared>);

impl TableStore {
    /// Reads a subscription's retries and dead letters.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        subscription: SubscriptionId,
        job: impl Fn(&mut ParkedRows) -> io::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.read_rows(move |source| job(&mut ParkedRows { subscription, source })).await
    }

    /// Reads a machine's instances.
    pub(crate) async fn read_instances<T: Send + 'static>(
        &self,
        machine: SubscriptionId,
        job: impl Fn(&mut InstanceRows) -> io::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.read_rows(move |source| job(&mut InstanceRows { machine, source })).await
    }

    /// Reads a topic's delayed events, or a machine's timers.
    pub(crate) async fn read_delayed<T: Send + 'static>(
        &self,
        queue: DelayQueue,
        job: impl Fn(&mut DelayedRows) -> io::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.read_rows(move |source| job(&mut DelayedRows { queue, source })).await
    }

    /// Runs `job` on a reader thread. Each of its reads is atomic, but entries may be applied between them.
    async fn read_rows<T: Send + 'static>(
        &self,
        job: impl Fn(&mut dyn RowSource) -> io::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let job = Arc::new(job);
        let attempt = || {
            let (shared, job) = (self.0.clone(), job.clone());
            self.0.run_on_reader(move |folder: &Folder| {
                let mut source = DeliveryTable {
                    shared: &shared,
                    reader: TableReader::new(folder, &shared.block_lists),
                };
                job(&mut source).map_err(|error| error.downcast().unwrap_or_else(StorageError::Io))
            })
        };
        EventStore(self.0.clone()).retry_after_repair(attempt).await
    }
}

struct DeliveryTable<'a> {
    shared: &'a StoreShared,
    reader: TableReader<'a>,
}

impl RowSource for DeliveryTable<'_> {
    fn rows(&mut self, keys: Range<&[u8]>, limit: usize) -> io::Result<Vec<TableRow>> {
        let mut newer = BTreeMap::new();
        let tables = {
            let AppliedState { catalog, directory, tables, .. } = &*self.shared.applied.read();
            let newest_first = [catalog.open_chunk()]
                .into_iter()
                .chain(directory.unindexed.iter().rev().map(|it| &**it));
            for chunk in newest_first {
                // Once one chunk has supplied `limit` rows, no later key can be in the answer.
                let mut found = 0;
                for (key, value) in
                    chunk.rows.starting_at(keys.start).take_while(|(key, _)| *key < keys.end)
                {
                    newer.entry(Bytes::copy_from_slice(key)).or_insert_with(|| {
                        found += usize::from(value.is_some());
                        value.map(Bytes::copy_from_slice)
                    });
                    if found >= limit {
                        break;
                    }
                }
            }
            tables.clone()
        };
        Ok(read_rows(&mut self.reader, &tables.delivery, newer, keys, limit)?)
    }
}
