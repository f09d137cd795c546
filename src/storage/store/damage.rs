//! What is thought to be damaged. Storage only keeps the list; the sync subsystem works it off.

use std::collections::BTreeMap;

use tokio::sync::watch;

use super::{AppliedState, Store};
use crate::model::{LogIndex, limits};
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::Folder;
use crate::storage::inspection;

/// By chunk. `None` stands for events that no chunk has.
pub(crate) type Suspects = BTreeMap<Option<LogIndex>, Suspect>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Suspect {
    pub(crate) problem: String,
    /// Mending has been tried, so no read waits for it.
    pub(crate) stubborn: bool,
}

impl Store {
    pub(crate) fn suspects(&self) -> watch::Receiver<Suspects> {
        self.0.damage.subscribe()
    }

    pub(crate) fn suspect(&self, chunk: Option<LogIndex>, problem: String) {
        self.0.damage.send_if_modified(|all| {
            !all.contains_key(&chunk)
                && all.insert(chunk, Suspect { problem, stubborn: false }).is_none()
        });
    }

    pub(crate) fn acquit(&self, chunk: Option<LogIndex>) {
        self.0.damage.send_if_modified(|all| all.remove(&chunk).is_some());
    }

    pub(crate) fn give_up_on(&self, chunk: Option<LogIndex>) {
        self.0.damage.send_if_modified(|all| {
            all.get_mut(&chunk).is_some_and(|it| !std::mem::replace(&mut it.stubborn, true))
        });
    }

    /// The first sealed chunk from `from` on, and its size.
    pub(crate) fn sealed_from(&self, from: LogIndex) -> Option<(LogIndex, u64)> {
        self.0.applied.read().directory.first_from(from)
    }

    /// Checks every byte of a sealed chunk.
    pub(crate) async fn inspect(&self, first: LogIndex) -> Result<()> {
        self.in_bulk(move |folder| inspection::verify(folder, first).map(drop)).await
    }

    /// The first events or keys that the catalog counts and no chunk has, in words.
    pub(crate) fn gap(&self) -> Option<String> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        let Some((topic, offsets)) = directory.gaps(catalog).into_iter().next() else {
            let lost = catalog.keyed_chunks().find(|first| !directory.has(*first))?;
            return Some(format!("no index has the dedupe keys of chunk {lost}"));
        };
        Some(format!(
            "no index has the events {} to {} of the topic {}",
            offsets.start,
            offsets.end.0 - 1,
            catalog.topic(topic)?.spec.name
        ))
    }

    pub(super) async fn in_chunk<T: Send + 'static>(
        &self,
        chunk: LogIndex,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_disk(job).await.map_err(|error| match error {
            StorageError::Stopped => error,
            other => StorageError::Unreadable { chunk: Some(chunk), problem: other.to_string() },
        })
    }

    /// A read that meets damage reports it, and waits a little for it to be mended.
    pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = tokio::time::Instant::now() + limits::MENDING_WAIT;
        loop {
            let (chunk, problem) = match read().await {
                Err(StorageError::Unreadable { chunk, problem }) => (chunk, problem),
                other => return other,
            };
            self.suspect(chunk, problem.clone());
            let mut suspects = self.suspects();
            let mended = async {
                suspects
                    .wait_for(|all| all.get(&chunk).is_none_or(|it| it.stubborn))
                    .await
                    .is_ok_and(|all| !all.contains_key(&chunk))
            };
            if tokio::time::timeout_at(deadline, mended).await != Ok(true)
                || tokio::time::Instant::now() >= deadline
            {
                return Err(StorageError::Unreadable { chunk, problem });
            }
        }
    }
}
