//! Fetches one chunk (a closed run of log entries) from a peer or from this node's own disk into
//! the staging folder, and verifies it. A chunk's files are an index and, unless the chunk was
//! compacted, a segment with its entries. `ChunkFetcher` runs one such fetch for each attempt.

use super::handle::{ABSENT, FetchRequest};
use super::{ChunkServer, FetchError, Source};
use crate::catalog::to_json;
use crate::model::{NodeId, limits};
use crate::network::{CallError, CallKind, Channel};
use crate::storage::{ChunkFile, ChunkRequirement, FIRST_TABLE_FILE, StorageError};

/// Converts the result of a storage call, in which `None` means that there is no usable copy. A
/// local I/O error also counts as `Absent`.
fn to_fetch_result<T>(result: Result<Option<T>, StorageError>) -> Result<T, FetchError> {
    match result {
        Ok(found) => found.ok_or(FetchError::Absent),
        Err(StorageError::Damaged { .. }) => Err(FetchError::Corrupt),
        Err(error) => {
            tracing::warn!("a chunk cannot be staged: {error}");
            Err(FetchError::Absent)
        }
    }
}

impl ChunkServer {
    /// Returns the chunk's staged files, once they are verified and synced. For a download,
    /// `on_progress` is called with the size of each piece, and then with 0 before verification.
    pub(super) async fn fetch(
        &self,
        source: Source,
        requirement: ChunkRequirement,
        on_progress: impl Fn(u64),
    ) -> Result<Vec<ChunkFile>, FetchError> {
        let peer = match source {
            Source::Peer(peer) => peer,
            Source::Local(may_use_set_aside) => {
                return match to_fetch_result(self.chunks.verify_staged(requirement.clone()).await) {
                    Err(_) if may_use_set_aside && requirement.first < FIRST_TABLE_FILE => {
                        to_fetch_result(self.chunks.stage_from_set_aside(requirement).await)
                    }
                    staged => staged,
                };
            }
        };
        if requirement.first >= FIRST_TABLE_FILE {
            self.download_file(
                peer,
                ChunkFile::Table(requirement.first),
                requirement.bytes,
                &on_progress,
            )
            .await?;
        } else {
            // Download the index first, because it says whether this copy also has a segment.
            self.download_file(
                peer,
                ChunkFile::Index(requirement.first),
                requirement.bytes,
                &on_progress,
            )
            .await?;
            let files = to_fetch_result(self.chunks.staged_files(requirement.clone()).await)?;
            for part in files.into_iter().skip(1) {
                self.download_file(peer, part, requirement.bytes, &on_progress).await?;
            }
        }
        on_progress(0);
        let verified = to_fetch_result(self.chunks.verify_staged(requirement).await);
        verified.inspect_err(
            |error| tracing::warn!(%peer, ?error, "a peer's copy of a chunk was rejected"),
        )
    }

    /// Downloads one file in pieces. It requests the next piece before it writes the current one.
    async fn download_file(
        &self,
        peer: NodeId,
        part: ChunkFile,
        listed_bytes: u64,
        on_progress: &impl Fn(u64),
    ) -> Result<(), FetchError> {
        let request_piece = |position| {
            self.network.call(
                peer,
                Channel::Bulk,
                CallKind::FetchChunk,
                vec![to_json(&FetchRequest { part, position })],
            )
        };
        let mut next = Some(request_piece(0));
        let staged = to_fetch_result(self.chunks.stage(part).await.map(Some))?;
        let mut position = 0;
        while let Some(answer) = next.take() {
            let piece = answer.await.map_err(|error| {
                if error == CallError::Failed(ABSENT.into()) {
                    FetchError::Absent
                } else {
                    FetchError::Unresponsive
                }
            })?;
            let len = piece.len() as u64;
            // The peer's copy may exceed the listed size, if that was the size of a compacted copy.
            // But a peer must not be able to send data without end.
            if position > listed_bytes.max(limits::LARGEST_CHUNK_BYTES) {
                return Err(FetchError::Corrupt);
            }
            next = (piece.len() == limits::PIECE_BYTES).then(|| request_piece(position + len));
            // Report an empty piece as 1 byte, because 0 means that the whole chunk has arrived.
            on_progress(len.max(1));
            to_fetch_result(
                self.chunks.write_piece(staged.clone(), position, piece).await.map(Some),
            )?;
            position += len;
        }
        Ok(())
    }
}
