//! Catching up with a leader whose log has moved on: its chunks first, and only then its snapshot.
//! The other order would make a node that can be elected, and has no events.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use openraft::type_config::alias::SnapshotOf;

use super::Group;
use super::machine::{History, meta_of};
use super::service::Failure;
use super::types::Types;
use super::wire::{Fetch, GONE, Snapshot, pack, unpack};
use crate::model::{NodeId, Vote, limits};
use crate::network::{CallError, Lane, Route};
use crate::storage::{Checkpoint, Listed, Part};

/// Gives this node's vote afterwards.
pub(super) async fn receive(
    group: &Group,
    leader: NodeId,
    payload: Bytes,
) -> Result<Vote, Failure> {
    let (Snapshot { vote, chunks }, file) = unpack(payload)?;
    let (checkpoint, store) =
        (Checkpoint::parse(file).ok_or("the checkpoint cannot be read")?, &group.0.store);
    let _only_one = group.0.transfer.lock().await;
    // An install replaces the whole tail, and what follows this seal may have been acknowledged.
    if store.holds(checkpoint.seal) || store.catalog().applied() >= Some(checkpoint.seal) {
        return Ok(store
            .vote()
            .filter(|ours| (ours.term, ours.leader) > (vote.term, vote.leader))
            .unwrap_or(vote));
    }
    let (unsealed, mut missing) = (store.unsealed(), chunks);
    missing.retain(|chunk| chunk.first >= unsealed);
    tracing::info!(chunks = missing.len(), from = %leader, "catching up");
    let fetched = stream::iter(missing)
        .map(|chunk| fetch_chunk(group, leader, chunk))
        .buffered(limits::CHUNKS_AT_ONCE);
    let parts = fetched.try_concat().await?;
    let meta = meta_of(&checkpoint)?;
    let snapshot = SnapshotOf::<Types, History> {
        meta,
        snapshot: History { checkpoint: Some(checkpoint), parts },
    };
    Ok(group.raft()?.install_full_snapshot(vote.into(), snapshot).await?.vote.into())
}

/// The parts that it still has. Retention may take them at any moment, and the log will say so.
async fn fetch_chunk(group: &Group, leader: NodeId, chunk: Listed) -> Result<Vec<Part>, Failure> {
    let (index, segment) = (Part::Index(chunk.first), Part::Segment(chunk.first));
    if !fetch(group, leader, index).await? {
        return if chunk.has_keys {
            Err("keys that the snapshot needs have expired".into())
        } else {
            Ok(Vec::new())
        };
    }
    Ok(if chunk.has_events && fetch(group, leader, segment).await? {
        vec![index, segment]
    } else {
        vec![index]
    })
}

/// False if it is gone.
async fn fetch(group: &Group, leader: NodeId, part: Part) -> Result<bool, Failure> {
    let store = &group.0.store;
    if store.verify(part).await.is_ok() {
        return Ok(true);
    }
    for position in (0..).step_by(limits::PIECE_BYTES) {
        let piece = match group
            .0
            .network
            .call(leader, Lane::Bulk, Route::Fetch, pack(&Fetch { part, position }, []))
            .await
        {
            Err(CallError::Failed(why)) if why == GONE => return Ok(false),
            piece => piece?,
        };
        let is_last = piece.len() < limits::PIECE_BYTES;
        store.stage(part, position, piece).await?;
        if is_last {
            break;
        }
    }
    store.verify(part).await?;
    Ok(true)
}
