use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::reading::Log;
use super::{all_entries, append, open};
use crate::catalog::tests::entry;
use crate::model::{EntryKind, LogIndex, Offset, Timestamp, TopicId};
use crate::storage::{ChunkFile, ChunkRequirement, MemoryDisk, PageRequest, RecordedDisk, Store};

async fn stage(store: &Store, part: ChunkFile, bytes: bytes::Bytes) {
    store.chunks.add_piece(store.chunks.stage(part).await.unwrap(), 0, bytes).await.unwrap();
}

async fn stage_all(store: &Store, peer: &Store) {
    for part in parts() {
        stage(store, part, peer.chunks.piece(part, 0).await.unwrap().unwrap()).await;
    }
}

fn needs(peer: &Store) -> Vec<ChunkRequirement> {
    peer.chunks.listing(LogIndex(10)).iter().map(|it| it.requirement(Timestamp(0))).collect()
}

fn parts() -> Vec<ChunkFile> {
    [0, 7]
        .map(LogIndex)
        .into_iter()
        .flat_map(|first| [ChunkFile::Index(first), ChunkFile::Segment(first)])
        .collect()
}

#[tokio::test]
async fn a_part_that_is_cut_or_changed_is_not_taken() {
    let (peer, (_system, store)) =
        (Log::filled().await.store, open(Arc::new(MemoryDisk::default())).await.unwrap());
    for (part, need) in parts().into_iter().zip([0, 0, 1, 1].map(|at| needs(&peer).swap_remove(at)))
    {
        stage_all(&store, &peer).await;
        assert!(store.chunks.verify(need.clone()).await.unwrap().is_some());
        let whole = peer.chunks.piece(part, 0).await.unwrap().unwrap();
        for at in (0..whole.len()).step_by(5) {
            let mut changed = whole.to_vec();
            changed[at] ^= 1;
            for wrong in [whole.slice(..at), changed.into()] {
                stage(&store, part, wrong).await;
                assert!(store.chunks.verify(need.clone()).await.is_err(), "{part:?} at {at}");
            }
        }
    }
}

#[tokio::test]
async fn a_power_cut_during_an_install_leaves_the_old_log_or_all_of_the_new() {
    let (peer, disk) = (Log::filled().await.store, RecordedDisk::default());
    let (_system, store) = open(Arc::new(disk.clone())).await.unwrap();
    let old = [
        entry(0, EntryKind::Blank, ""),
        entry(1, EntryKind::Seal, ""),
        entry(2, EntryKind::Blank, ""),
    ];
    append(&store, &old).await;
    let start = disk.steps();
    stage_all(&store, &peer).await;
    for need in needs(&peer) {
        store.chunks.verify(need).await.unwrap();
    }
    let checkpoint = peer.chunks.checkpoints().borrow().newer.clone().unwrap();
    store.applier.install(checkpoint, parts()).await.unwrap();

    let (mut luck, end) = (SmallRng::seed_from_u64(1), disk.steps());
    for step in (start..=end).flat_map(|step| [step; 4]) {
        let opened = open(Arc::new(disk.after_power_cut(step, &mut luck))).await;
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
