//! Getting one chunk from one source.

use super::handle::{ABSENT, FetchRequest};
use super::{ChunkServer, FetchError, Source};
use crate::catalog::to_json;
use crate::model::{NodeId, limits};
use crate::network::{CallError, CallKind, Channel};
use crate::storage::{ChunkFile, ChunkRequirement, StorageError};

fn judged<T>(result: Result<Option<T>, StorageError>) -> Result<T, FetchError> {
    match result {
        Ok(found) => found.ok_or(FetchError::Absent),
        Err(StorageError::Damaged { .. }) => Err(FetchError::Wrong),
        Err(error) => {
            tracing::warn!("a chunk cannot be staged: {error}");
            Err(FetchError::Absent)
        }
    }
}

impl ChunkServer {
    /// `arriving` is told the size of each piece, and then 0.
    pub(super) async fn fetch(
        &self,
        source: Source,
        need: ChunkRequirement,
        arriving: impl Fn(u64),
    ) -> Result<Vec<ChunkFile>, FetchError> {
        let peer = match source {
            Source::Peer(peer) => peer,
            Source::Own(aside) => {
                return match judged(self.chunks.verify(need.clone()).await) {
                    Err(_) if aside => judged(self.chunks.take_back(need).await),
                    staged => staged,
                };
            }
        };
        self.copy(peer, ChunkFile::Index(need.first), need.bytes, &arriving).await?;
        for part in judged(self.chunks.staged_parts(need.clone()).await)?.into_iter().skip(1) {
            self.copy(peer, part, need.bytes, &arriving).await?;
        }
        arriving(0);
        let verified = judged(self.chunks.verify(need).await);
        verified.inspect_err(
            |miss| tracing::warn!(%peer, ?miss, "a peer's copy of a chunk is not taken"),
        )
    }

    /// The next piece is on its way while the last is written.
    async fn copy(
        &self,
        peer: NodeId,
        part: ChunkFile,
        expected: u64,
        arriving: &impl Fn(u64),
    ) -> Result<(), FetchError> {
        let ask = |position| {
            self.network.call(
                peer,
                Channel::Bulk,
                CallKind::Fetch,
                vec![to_json(&FetchRequest { part, position })],
            )
        };
        let (mut next, staged) = (Some(ask(0)), judged(self.chunks.stage(part).await.map(Some))?);
        let mut position = 0;
        while let Some(answer) = next.take() {
            let piece = answer.await.map_err(|error| {
                if error == CallError::Failed(ABSENT.into()) {
                    FetchError::Absent
                } else {
                    FetchError::Silent
                }
            })?;
            let len = piece.len() as u64;
            // Its copy may be whole where that of the list was thin, but it cannot be endless.
            if position > expected.max(limits::LARGEST_CHUNK_BYTES) {
                return Err(FetchError::Wrong);
            }
            next = (piece.len() == limits::PIECE_BYTES).then(|| ask(position + len));
            arriving(len.max(1));
            judged(self.chunks.add_piece(staged.clone(), position, piece).await.map(Some))?;
            position += len;
        }
        Ok(())
    }
}
