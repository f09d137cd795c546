//! The list of chunks that are suspected to be damaged. Reads and checks add to it. Storage only
//! maintains the list: the catch-up subsystem watches it, and repairs the chunks from peers.

use std::sync::Arc;

use tokio::sync::watch;

use super::shared::{AppliedState, StoreShared, Suspect, Suspects};
use crate::model::LogIndex;

/// A chunk is named by its first log index. `None` stands for events or dedupe keys that the
/// catalog counts but that are in no chunk.
#[derive(Clone)]
pub(crate) struct DamageTracker(pub(super) Arc<StoreShared>);

impl DamageTracker {
    pub(crate) fn watch_suspects(&self) -> watch::Receiver<Suspects> {
        self.0.damage.subscribe()
    }

    /// Adds `chunk` to the list. If it is listed already, the earlier report stays.
    pub(crate) fn report(&self, chunk: Option<LogIndex>, problem: String) {
        self.0.damage.send_if_modified(|suspects| {
            !suspects.contains_key(&chunk)
                && suspects
                    .insert(chunk, Suspect { problem, repair_failed: false, has_no_source: false })
                    .is_none()
        });
    }

    /// Removes `chunk` from the list, because it has been repaired or was found to be intact.
    pub(crate) fn clear(&self, chunk: Option<LogIndex>) {
        self.0.damage.send_if_modified(|suspects| suspects.remove(&chunk).is_some());
    }

    /// Records that a repair of `chunk` has failed, so that reads stop waiting for one.
    pub(crate) fn mark_repair_failed(&self, chunk: Option<LogIndex>, has_no_source: bool) {
        self.0.damage.send_if_modified(|suspects| {
            suspects.get_mut(&chunk).is_some_and(|it| {
                it.has_no_source = has_no_source;
                !std::mem::replace(&mut it.repair_failed, true)
            })
        });
    }

    pub(in crate::storage) fn has_no_source(&self, file: LogIndex) -> bool {
        self.0.damage.borrow().get(&Some(file)).is_some_and(|it| it.has_no_source)
    }

    /// Describes the first events or dedupe keys that the catalog counts but that are in no chunk.
    /// `None` if nothing is missing.
    pub(crate) fn describe_missing_data(&self) -> Option<String> {
        let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
        let Some((topic, offsets)) = directory.gaps(catalog).into_iter().next() else {
            let lost = catalog.chunks_with_dedupe_keys().find(|first| !directory.has(*first))?;
            return Some(format!("no index has the dedupe keys of chunk {lost}"));
        };
        Some(format!(
            "no index has the events {} to {} of the topic {}",
            offsets.start,
            offsets.end.0 - 1,
            catalog.topic(topic)?.spec.name
        ))
    }
}
