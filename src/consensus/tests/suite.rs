//! Runs openraft's storage test suite against our log and state machine, on disk and in memory.

use std::io;
use std::sync::Arc;

use futures_util::Stream;
use nightdesk_actors::System;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, StorageError};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::consensus::log::RaftLog;
use crate::consensus::machine::CatalogMachine;
use crate::consensus::types::RaftTypes;
use crate::storage::{Disk, MemoryDisk, RealDisk};

type Data = <CatalogMachine as RaftStateMachine<RaftTypes>>::SnapshotData;

/// Our state machine, with fake snapshots. The suite takes snapshots at any log position, but real
/// ones exist only at the end of a chunk.
#[derive(Clone)]
struct FakeSnapshotMachine {
    machine: CatalogMachine,
    snapshot: Arc<Mutex<Option<SnapshotMetaOf<RaftTypes>>>>,
}

impl RaftStateMachine<RaftTypes> for FakeSnapshotMachine {
    type SnapshotData = Data;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<RaftTypes>>, StoredMembershipOf<RaftTypes>)> {
        let applied = self.machine.applied_state().await?;
        let installed = self.snapshot.lock().clone().filter(|it| it.last_log_id > applied.0);
        Ok(installed.map_or(applied, |it| (it.last_log_id, it.last_membership)))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<RaftTypes>>> + Unpin + Send>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        self.machine.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<RaftTypes>,
        _: Data,
    ) -> io::Result<()> {
        *self.snapshot.lock() = Some(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<RaftTypes, Data>>> {
        Ok(self
            .snapshot
            .lock()
            .clone()
            .map(|meta| SnapshotOf::<RaftTypes, Data> { meta, snapshot: Data::default() }))
    }
}

impl RaftSnapshotBuilder<RaftTypes> for FakeSnapshotMachine {
    type SnapshotData = Data;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<RaftTypes, Data>> {
        let (last_log_id, last_membership) = self.applied_state().await?;
        *self.snapshot.lock() = Some(SnapshotMetaOf::<RaftTypes> { last_log_id, last_membership });
        Ok(self.get_current_snapshot().await?.unwrap())
    }
}

struct TestStoreBuilder {
    on_disk: bool,
}

impl StoreBuilder<RaftTypes, RaftLog, FakeSnapshotMachine, (System, TempDir)> for TestStoreBuilder {
    async fn build(
        &self,
    ) -> Result<((System, TempDir), RaftLog, FakeSnapshotMachine), StorageError<RaftTypes>> {
        let folder = TempDir::new().unwrap();
        let disk: Arc<dyn Disk> = if self.on_disk {
            Arc::new(RealDisk(folder.path().into()))
        } else {
            Arc::new(MemoryDisk::default())
        };
        let (system, store) = crate::storage::tests::open(disk).await.unwrap();
        Ok((
            (system, folder),
            RaftLog::new(&store),
            FakeSnapshotMachine { machine: CatalogMachine::new(&store), snapshot: Arc::default() },
        ))
    }
}

#[tokio::test(start_paused = true)]
async fn our_log_passes_on_disk() {
    Suite::test_all(TestStoreBuilder { on_disk: true }).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn our_log_passes_in_memory() {
    Suite::test_all(TestStoreBuilder { on_disk: false }).await.unwrap();
}
