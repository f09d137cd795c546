//! Tests the installation of a peer's sealed chunks and checkpoint. The files are copied to the
//! staging folder, verified, and then moved into the log. The peer is the fixture from `reading`,
//! which has sealed chunks at the log indexes 0 and 7, and its last seal at 10.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::reading::Log;
use super::{all_entries, append, open};
use crate::catalog::tests::entry;
use crate::model::{EntryKind, LogIndex, Offset, Timestamp, TopicId};
use crate::storage::{ChunkFile, ChunkRequirement, MemoryDisk, PageRequest, RecordedDisk, Store};

async fn stage(store: &Store, file: ChunkFile, bytes: bytes::Bytes) {
    store.chunks.write_piece(store.chunks.stage(file).await.unwrap(), 0, bytes).await.unwrap();
}

/// Copies every sealed file of `peer` to the staging folder of `store`. Each fits in one piece.
async fn stage_all(store: &Store, peer: &Store) {
    for file in chunk_files() {
        stage(store, file, peer.chunks.read_piece(file, 0).await.unwrap().unwrap()).await;
    }
}

fn requirements(peer: &Store) -> Vec<ChunkRequirement> {
    peer.chunks.summaries(LogIndex(10)).iter().map(|it| it.requirement(Timestamp(0))).collect()
}

fn chunk_files() -> Vec<ChunkFile> {
    [0, 7]
        .map(LogIndex)
        .into_iter()
        .flat_map(|first| [ChunkFile::Index(first), ChunkFile::Segment(first)])
        .collect()
}

#[tokio::test]
async fn a_truncated_or_altered_staged_file_fails_verification() {
    let peer = Log::filled().await.store;
    let (_system, store) = open(Arc::new(MemoryDisk::default())).await.unwrap();
    for (file, requirement) in
        chunk_files().into_iter().zip([0, 0, 1, 1].map(|at| requirements(&peer).swap_remove(at)))
    {
        stage_all(&store, &peer).await;
        assert!(store.chunks.verify_staged(requirement.clone()).await.unwrap().is_some());
        let intact = peer.chunks.read_piece(file, 0).await.unwrap().unwrap();
        for at in (0..intact.len()).step_by(5) {
            let mut changed = intact.to_vec();
            changed[at] ^= 1;
            for wrong in [intact.slice(..at), changed.into()] {
                stage(&store, file, wrong).await;
                assert!(
                    store.chunks.verify_staged(requirement.clone()).await.is_err(),
                    "{file:?} at {at}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_power_cut_during_an_install_leaves_the_old_log_or_all_of_the_new() {
    let peer = Log::filled().await.store;
    let disk = RecordedDisk::default();
    let (_system, store) = open(Arc::new(disk.clone())).await.unwrap();
    let old = [
        entry(0, EntryKind::Blank, ""),
        entry(1, EntryKind::Seal, ""),
        entry(2, EntryKind::Blank, ""),
    ];
    append(&store, &old).await;
    let start = disk.steps();
    stage_all(&store, &peer).await;
    for requirement in requirements(&peer) {
        store.chunks.verify_staged(requirement).await.unwrap();
    }
    let checkpoint = peer.chunks.checkpoints().borrow().newer.clone().unwrap();
    store.applier.install(checkpoint, chunk_files()).await.unwrap();

    let mut rng = SmallRng::seed_from_u64(1);
    let end = disk.steps();
    // Cut the power after each disk operation, four times, because the unsynced writes that survive
    // are random.
    for step in (start..=end).flat_map(|step| [step; 4]) {
        let opened = open(Arc::new(disk.after_power_cut(step, &mut rng))).await;
        let (system, store) = opened.unwrap_or_else(|error| panic!("step {step}: {error}"));
        let page = store
            .events
            .page(TopicId(0), PageRequest { from: Offset(0), events: 99, bytes: usize::MAX })
            .await
            .unwrap();
        match page {
            Some(page) => assert_eq!(
                (page.events.len(), all_entries(&store).await.len()),
                (7, 0),
                "step {step}"
            ),
            None => assert!(step < end && all_entries(&store).await == old, "step {step}"),
        }
        system.stop().await.unwrap();
    }
}
